"""Rows as arrays: `Keyed` after parsing, `Batch` after encoding, and `Targets` for what they should predict.

A list is a span of a flat array of items. Rows can therefore be picked, repeated or made to share a history
without copying any items.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ids = NDArray[np.int32]
Indices = NDArray[np.int64]
Keys = NDArray[np.uint64]

UNKNOWN = 0
"""The id, in every table, of a value that the table lacks. No value has 0 for its key."""


class Keyed(NamedTuple):
    """Parsed rows, before any vocabulary: each value is its stable 64-bit key. Arrays are C-ordered and writable."""

    keys: Keys  # [category features, rows]
    spans: Indices  # [rows, list features, 2]: start and stop in `items`
    items: Keys  # [items]
    item_weights: Floats  # [items], finite and not negative
    numbers: Doubles  # [number features, rows]; NaN where missing, never infinite
    vectors: Floats  # [rows, the vector features' widths in all]; finite

    @property
    def rows(self) -> int:
        return len(self.spans)

    def take(self, rows: Indices) -> "Keyed":
        return self._replace(
            keys=self.keys.take(rows, 1),
            spans=self.spans[rows],
            numbers=self.numbers.take(rows, 1),
            vectors=self.vectors[rows],
        )

    @staticmethod
    def join(parts: Sequence["Keyed"]) -> "Keyed":
        return Keyed(
            np.concatenate([part.keys for part in parts], 1),
            *_join_lists(parts),
            np.concatenate([part.numbers for part in parts], 1),
            np.concatenate([part.vectors for part in parts]),
        )


class Batch(NamedTuple):
    """Encoded rows, as the network reads them. An id counts from the start of its slot's table."""

    ids: Ids  # [rows, single slots]
    spans: Indices  # [rows, list slots, 2]: start and stop in `items`
    items: Ids  # [items]
    item_weights: Floats  # [items]
    numbers: Floats  # [rows, numbers], scaled and finite

    @property
    def rows(self) -> int:
        return len(self.ids)

    def take(self, rows: Indices) -> "Batch":
        return self._replace(ids=self.ids.take(rows, 0), spans=self.spans[rows], numbers=self.numbers.take(rows, 0))

    @staticmethod
    def join(parts: Sequence["Batch"]) -> "Batch":
        ids, numbers = np.concatenate([p.ids for p in parts]), np.concatenate([p.numbers for p in parts])
        return Batch(ids, *_join_lists(parts), numbers)


class Targets(NamedTuple):
    """What is known about labelled rows, beside their features."""

    labels: Floats  # [rows, label columns]: 0 or 1, a standardised value, or a class's index; NaN where missing
    weights: Floats  # [rows]
    groups: Keys  # [rows]; 0 without `group`
    times: Doubles  # [rows], seconds since 1970; 0 without `time`
    serials: Indices  # [rows]: the row's place in the data, from which its random draws are hashed

    def take(self, rows: Indices) -> "Targets":
        return Targets._make(array.take(rows, 0) for array in self)

    @staticmethod
    def join(parts: Sequence["Targets"]) -> "Targets":
        return Targets(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


class Block(NamedTuple):
    """As many labelled rows as training holds at once."""

    batch: Batch
    targets: Targets

    @property
    def rows(self) -> int:
        return self.batch.rows

    def take(self, rows: Indices) -> "Block":
        """A copy of these rows that holds no other row's items."""
        return Block(compact(self.batch.take(rows)), self.targets.take(rows))

    @staticmethod
    def join(parts: Sequence["Block"]) -> "Block":
        if len(parts) == 1:
            return parts[0]
        return Block(Batch.join([part.batch for part in parts]), Targets.join([part.targets for part in parts]))


Rows = TypeVar("Rows", Keyed, Batch)


def span_positions(spans: Indices) -> Indices:
    """The position in `items` of every item that the spans cover, in the spans' order."""
    starts, stops = spans.reshape(-1, 2).T
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)


def spans_of(lengths: Indices, start: int = 0) -> Indices:
    """The spans of lists of these lengths, laid end to end."""
    stops = start + lengths.cumsum().reshape(lengths.shape)
    return np.stack([stops - lengths, stops], -1)


def compact(rows: Rows) -> Rows:
    """The same rows, holding only the items that they use."""
    used = span_positions(rows.spans)
    spans = spans_of(rows.spans[..., 1] - rows.spans[..., 0])
    return rows._replace(spans=spans, items=rows.items[used], item_weights=rows.item_weights[used])


def _join_lists(parts: Sequence[Keyed] | Sequence[Batch]) -> tuple[Indices, NDArray, Floats]:
    starts = np.cumsum([0] + [len(part.items) for part in parts])
    return (
        np.concatenate([parts[place].spans + starts[place] for place in range(len(parts))]),
        np.concatenate([part.items for part in parts]),
        np.concatenate([part.item_weights for part in parts]),
    )
