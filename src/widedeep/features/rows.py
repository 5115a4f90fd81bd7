"""A request's rows as columns. Each row's keys are matched on their own, whatever its neighbours hold."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from widedeep.errors import WideDeepError, near_match
from widedeep.features.cells import match_columns

Row = Mapping[str, Any]
_Matches = dict[tuple[str, ...], dict[str, str]]  # for each set of keys, what `match_columns` gives
_STRANGERS_CHECKED = 32  # each row may bring names of its own


def transpose(
    rows: Sequence[Row], context: Row, wanted: Collection[str], required: Collection[str]
) -> dict[str, list[Any]]:
    """The rows' columns. A row that lacks one takes the context's value, or else null."""
    if len(rows) <= 1:
        return {name: [value] for name, value in rows[0].items()} if len(rows) else {name: [] for name in wanted}
    names = list(rows[0].keys())
    if names and sum(map(len, rows)) == len(rows) * len(names):
        try:
            picked = map(itemgetter(*names), rows)
            cells = list(chain.from_iterable(picked) if len(names) > 1 else picked)
            return {name: cells[place :: len(names)] for place, name in enumerate(names)}
        except KeyError:
            pass
    shapes = [tuple(row.keys()) for row in rows]
    matches = {shape: match_columns(wanted, shape) for shape in dict.fromkeys(shapes)}
    shared = {column: context[name] for column, name in match_columns(wanted, context).items()}
    columns: dict[str, list[Any]] = {name: [] for shape in matches for name in shape}
    sent = dict.fromkeys(chain.from_iterable(matches.values()))
    if all(column in sent or column in shared for column in required):  # or else the caller names what is absent
        _refuse_unread(shapes, matches, wanted, all(column in shared for column in required))
        _refuse_misspelt(shapes, matches, sent)
    found = [matches[shape] for shape in shapes]
    for column in sent:
        columns[column] = [
            row[own[column]] if column in own else shared.get(column) for row, own in zip(rows, found, strict=True)
        ]
    return columns


def unread_row(place: int, keys: Sequence[Any], wanted: Collection[str]) -> WideDeepError:
    hint = f"It has {keys[0]!r}.{near_match(str(keys[0]), wanted)}" if keys else "It is empty."
    return WideDeepError(
        f"Row {place} has no column that the model reads. {hint} Send some of: {', '.join(islice(wanted, 12))}."
    )


def _refuse_unread(
    shapes: list[tuple[str, ...]], matches: _Matches, wanted: Collection[str], may_be_empty: bool
) -> None:
    for shape, found in matches.items():
        if not found and (shape or not may_be_empty):
            raise unread_row(shapes.index(shape), shape, wanted)


def _refuse_misspelt(shapes: list[tuple[str, ...]], matches: _Matches, sent: Collection[str]) -> None:
    """A key is taken for a slip if it is nearly the name of a column that only the rows without that key have."""
    strangers: dict[str, list[tuple[str, ...]]] = {}
    for shape, found in matches.items():
        if len(found) < len(shape):
            for name in sorted(set(shape).difference(found.values()), key=str):
                strangers.setdefault(name, []).append(shape)
    for name, holders in islice(strangers.items(), _STRANGERS_CHECKED):
        lacked = {column.casefold(): column for column in set(sent).difference(*map(matches.__getitem__, holders))}
        if close := get_close_matches(str(name).casefold(), lacked, n=1, cutoff=0.8):
            raise WideDeepError(
                f"Row {shapes.index(holders[0])} has {name!r} where other rows have {lacked[close[0]]!r}. "
                f"Correct it, or send {lacked[close[0]]!r} too, as null."
            )
