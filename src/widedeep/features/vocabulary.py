"""Counting values, within a budget of entries, and freezing the counts into vocabularies."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Ids, Indices, Keys
from widedeep.features.tables import Tables
from widedeep.kernels import keytable

FORGOTTEN = 0.2
"""Counts fade with each warm start, and an entry is dropped once its count is below this."""

_SLACK = 1.5  # counters are pruned to the budget when they pass this many times it
_KEYS_A_CALL = 1 << 16


class Vocabulary(NamedTuple):
    """Entry 0 is "unknown": its key is 0, its name is null, and its count is that of all the values left out."""

    keys: Keys
    counts: Doubles
    names: pl.Series  # the value's text, null for a missing one; for a cross, an array of its members' ids

    def take(self, entries: Indices) -> "Vocabulary":
        """These entries, after an unknown one that takes the others' counts."""
        entries = np.concatenate([[0], entries])
        counts = self.counts[entries]
        counts[0] += self.counts.sum() - counts.sum()
        return Vocabulary(self.keys[entries], counts, self.names.rechunk().gather(entries))

    def names_as_bytes(self) -> np.ndarray:
        buffer = io.BytesIO()
        self.names.rechunk().to_frame("name").write_ipc(buffer, compat_level=pl.CompatLevel.oldest())
        return np.frombuffer(buffer.getbuffer(), np.uint8)

    @staticmethod
    def names_from_bytes(stored: np.ndarray) -> pl.Series:
        return pl.read_ipc(stored.tobytes()).to_series()


class Waiting(NamedTuple):
    """Values that are still too rare for a vocabulary. Their counts are kept, so that they can get in later."""

    keys: Keys
    counts: Doubles


class Counter:
    """How often each key has been seen, and what it stands for."""

    def __init__(self, name_type: pl.DataType) -> None:
        self.restart(Vocabulary(np.zeros(1, np.uint64), np.zeros(1), pl.Series([None], dtype=name_type)))

    def restart(self, held: Vocabulary, room: int = 0) -> None:
        self.size = len(held.keys)
        self._slots = keytable.index(held.keys, self.size + room)
        self._keys, self._counts = np.zeros(len(self._slots) // 2, np.uint64), np.zeros(len(self._slots) // 2)
        self._keys[: self.size], self._counts[: self.size], self._names = held.keys, held.counts, [held.names]

    def add(self, keys: Keys, name: Callable[[Indices], pl.Series]) -> Ids:
        """Count `keys`, and return their entries. `name` is given the positions of new ones, and must name them."""
        places, new = np.empty(len(keys), np.int32), []
        for begin in range(0, len(keys), _KEYS_A_CALL):
            seen = keys[begin : begin + _KEYS_A_CALL]
            if self.size + len(seen) > len(self._keys):
                self.restart(self.held(), len(seen))
            firsts, before = np.empty(len(seen), np.int64), self.size
            self.size = keytable.tally(self._slots, self._keys, self._counts, before, seen, places[begin:], firsts)
            new.append(begin + firsts[: self.size - before])
        if sum(map(len, new)):
            self._names.append(name(np.concatenate(new)))
        return places

    def merge(self, other: Vocabulary) -> None:
        """Add what another counter held."""
        places = self.add(other.keys, other.names.rechunk().gather)
        self._counts[places] += other.counts - 1

    def credit(self, waiting: Waiting) -> Waiting:
        """Add earlier counts to the keys that have come again, and return the others."""
        places = _places(waiting.keys, self._keys[: self.size])
        again = places > 0
        self._counts[places[again]] += waiting.counts[again]
        return Waiting(waiting.keys[~again], waiting.counts[~again])

    def held(self) -> Vocabulary:
        return Vocabulary(self._keys[: self.size], self._counts[: self.size], pl.concat(self._names, rechunk=False))


class Census:
    """Counters that share a budget. Past it the rarest entries are dropped, so memory does not follow the rows."""

    def __init__(self, counters: Sequence[Counter], budget: int) -> None:
        self.counters, self._budget = list(counters), budget
        self.floor = 0.0
        """The highest count that the budget has pushed out."""
        self._incumbents = [np.zeros(1, np.uint64) for _ in counters]
        self.waiting = [Waiting(np.zeros(0, np.uint64), np.zeros(0)) for _ in counters]

    def inherit(self, vocabularies: Sequence[Vocabulary], waiting: Sequence[Waiting]) -> None:
        """Start from an earlier census. Its entries stay until they are forgotten, whatever the minimum count."""
        for counter, vocabulary in zip(self.counters, vocabularies, strict=True):
            counter.restart(vocabulary)
        self._incumbents, self.waiting = [vocabulary.keys for vocabulary in vocabularies], list(waiting)

    def trim(self) -> None:
        """Call after each chunk of rows."""
        if sum(counter.size for counter in self.counters) > _SLACK * self._budget + len(self.counters):
            for counter, kept in zip(self.counters, self._commonest(), strict=True):
                counter.restart(counter.held().take(kept))

    def freeze(self, min_count: float) -> list[Vocabulary]:
        """The entries seen at least `min_count` times, as far as the budget goes, commonest first.

        The rest are left `waiting`, and the counters are let go.
        """
        absent = [counter.credit(waiting) for counter, waiting in zip(self.counters, self.waiting, strict=True)]
        vocabularies = []
        for table, kept in enumerate(self._commonest()):
            held = self.counters[table].held()
            kept = kept[np.argsort(-held.counts[kept], kind="stable")]
            admitted = held.counts[kept] >= min_count
            admitted[~admitted] = _places(held.keys[kept[~admitted]], self._incumbents[table]) > 0
            vocabularies.append(held.take(kept[admitted]))
            keys = np.append(held.keys[kept[~admitted]], absent[table].keys)
            counts = np.append(held.counts[kept[~admitted]], absent[table].counts)
            remembered = np.flatnonzero(counts >= FORGOTTEN)[: self._budget]
            self.waiting[table] = Waiting(keys[remembered], counts[remembered])
        self.counters = []
        return vocabularies

    def _commonest(self) -> list[Indices]:
        """Each counter's entries within the budget. Keys break ties, so that no column is favoured."""
        held = [counter.held() for counter in self.counters]
        ranks = [each.counts[1:] + (each.keys[1:] >> np.uint64(40)) * 2.0**-34 for each in held]
        floor = FORGOTTEN
        if sum(map(len, ranks)) > self._budget:
            floor = max(floor, np.partition(np.concatenate(ranks), -self._budget)[-self._budget])
            self.floor = max(self.floor, floor)
        return [1 + np.flatnonzero(rank >= floor) for rank in ranks]


def _places(wanted: Keys, keys: Keys) -> Ids:
    """Each wanted key's entry among a vocabulary's `keys`, or 0. NumPy's set operations would sort both."""
    return Tables([keys]).places(wanted) if len(wanted) else np.zeros(0, np.int32)
