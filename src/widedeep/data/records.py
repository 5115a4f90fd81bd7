"""Rows that each bring their own keys: dicts and JSON objects."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain
from operator import itemgetter
from typing import Any

from widedeep.data.names import folded
from widedeep.errors import WideDeepError

Record = Mapping[Any, Any]
_STRANGERS_CHECKED = 32  # each row may bring names of its own
_SERIAL = re.compile(r"\d+|(?<=[ _.-])[a-z]$")


def regular_columns(records: Sequence[Record]) -> dict[Any, list[Any]] | None:
    """The columns, if every record has the same keys."""
    names = list(records[0].keys())
    if names and sum(map(len, records)) == len(records) * len(names):
        with suppress(KeyError):
            picked = map(itemgetter(*names), records)
            cells = list(chain.from_iterable(picked) if len(names) > 1 else picked)
            return {name: cells[place :: len(names)] for place, name in enumerate(names)}
    return None


def cells_of(records: Sequence[Record], spellings: Sequence[Any]) -> list[Any]:
    """Each record's value under any of these keys, or else None."""
    cells = [record.get(spellings[0]) for record in records]
    for other in spellings[1:]:
        cells = [record.get(other, cell) for record, cell in zip(records, cells, strict=True)]
    return cells


class Fields:
    """The keys of all the records so far."""

    def __init__(self, records: Sequence[Collection[Any]] = ()) -> None:
        self._counts: Counter[Any] = Counter()
        self._records = 0
        self._apart: set[str] = set()  # folded names that one record spells in two ways
        self.add(records)

    def add(self, records: Sequence[Collection[Any]]) -> None:
        self._counts.update(chain.from_iterable(records))
        self._records += len(records)
        if len(set(map(_name, self._counts))) < len(self._counts):
            for keys in set(map(tuple, records)):
                self._apart.update(name for name, count in Counter(map(_name, keys)).items() if count > 1)

    def spellings(self) -> list[list[Any]]:
        """The keys of each column. Records that write a key in another letter case mean the same column."""
        alike: dict[Any, list[Any]] = {}
        for key in self._counts:
            alike.setdefault(key if _name(key) in self._apart else _name(key), []).append(key)
        return list(alike.values())

    def refuse_misspelt(self, wanted: Iterable[str], records: Iterable[Collection[Any]], row: str, first: int) -> None:
        """A key is taken for a slip if it is nearly the name of a wanted column that only the other records have.

        `records` are read again only if there is a suspect. The message calls them `row`, counting from `first`.
        """
        counts: Counter[str] = Counter()
        for key, count in self._counts.items():
            counts[_name(key)] += count
        known = {folded(name): name for name in wanted}
        sparse = [name for name in known if 0 < counts[name] < self._records]
        strangers = sorted((key for key in self._counts if _name(key) not in known), key=self._counts.__getitem__)
        suspects = {
            key: close for key in strangers[:_STRANGERS_CHECKED] if (close := _near_spellings(_name(key), sparse))
        }
        places: dict[Any, int] = {}
        for place, record in enumerate(records if suspects else (), first):
            for key in suspects.keys() & record:
                places.setdefault(key, place)
                beside = set(map(_name, record))
                suspects[key] = [name for name in suspects[key] if name not in beside]
                if not suspects[key]:
                    del suspects[key]
            if not suspects:
                return
        for key, close in suspects.items():
            raise WideDeepError(
                f"{row} {places[key]} has {key!r} where other rows have {known[close[0]]!r}. "
                f"Correct it, or send {known[close[0]]!r} too, as null."
            )


def _near_spellings(name: str, others: list[str]) -> list[str]:
    """Names of one series, as sensor_1 and sensor_2 or score_a and score_b are, differ on purpose."""
    series = _SERIAL.sub("#", name)
    return get_close_matches(name, [other for other in others if _SERIAL.sub("#", other) != series], cutoff=0.8)


def _name(key: Any) -> str:
    return folded(str(key))
