"""The one encoder: parsed rows to a `Batch`, alike for training, files, frames and requests."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from widedeep.batch import Batch, Indices, Keyed, Keys, compact
from widedeep.errors import WideDeepError
from widedeep.features import crosses
from widedeep.features.bins import LARGEST, Scale, encode_numbers
from widedeep.features.crosses import MAX_CROSS_ITEMS, Members
from widedeep.features.encoding import Column, Encoding
from widedeep.features.keys import MISSING
from widedeep.features.tables import Tables

_CROSS_ITEMS_AT_ONCE = 4_000_000
_NUMBERS_AT_ONCE = 256


class Encoder:
    """Frozen once built, so many threads may use one at once."""

    def __init__(self, encoding: Encoding, keys: Sequence[Keys], scales: Sequence[Scale]) -> None:
        """`keys` has a table for each vocabulary and then each cross, and `scales` one for each number."""
        self.encoding, self.scales, schema = encoding, list(scales), encoding.schema
        numbers = {feature.name: place for place, feature in enumerate(schema.numbers)}
        bins = [np.arange(scales[numbers[name]].bin_count(level), dtype=np.uint64) for name, level in encoding.bins]
        self.tables = Tables([*keys, *bins])  # a bin's key is its id

        self._categories, self._lists = _tables(encoding.ids, "category"), _tables(encoding.lists, "list")
        self._value_crosses, self._list_crosses = _tables(encoding.ids, "cross"), _tables(encoding.lists, "cross")
        self._value_members, self._list_members = self._members(encoding.ids), self._members(encoding.lists)

        edges = np.array([len(scale.edges) for scale in scales], np.int64)
        self._number_plan = np.full((len(scales), 6), -1, np.int64)
        self._number_plan[:, :3] = np.stack([edges.cumsum() - edges, edges, (edges + 2).cumsum() - edges - 2], 1)
        for column, name in enumerate(encoding.flagged, len(scales)):
            self._number_plan[numbers[name], 3] = column
        for column, (name, level) in enumerate(encoding.bins, len(self._categories)):
            self._number_plan[numbers[name], 4 + level] = column
        empty = Scale(np.zeros(0), np.zeros(0, np.float32), np.zeros((0, 2), np.int32))
        self._ranks = [np.concatenate(arrays) for arrays in zip(empty, *scales, strict=True)]
        self._products = [[numbers[name] for name in names] for names in encoding.products]
        self._vector_scales = np.repeat(encoding.vector_scales, [f.width for f in schema.vectors] or 0)
        self._held = [(encoding.members[name][1], held) for name, held in encoding.held.items()]
        self._held_numbers = [(numbers[name], held) for name, held in encoding.held_numbers.items()]

    def encode(self, keyed: Keyed) -> Batch:
        batch = self._plain(keyed)
        if len(self._value_crosses):
            keys = crosses.value_keys(self._value_members, self.tables.keys, batch)
            self.tables.look_up(keys, self._value_crosses, batch.ids, batch.ids.shape[1] - len(keys))
        if len(self._list_crosses):
            self._cross_items(keyed)
            spans, keys, weights = crosses.item_keys(self._list_members, self.tables.keys, batch)
            items = np.zeros(len(keys), np.int32)
            self.tables.look_up_items(keys, self._list_crosses, spans, items)
            batch = batch._replace(
                spans=np.concatenate([batch.spans, spans + len(batch.items)], 1),
                items=np.concatenate([batch.items, items]),
                item_weights=np.concatenate([batch.item_weights, weights]),
            )
        return batch

    def pieces(self, keyed: Keyed) -> Iterator[tuple[slice, Keyed]]:
        """Runs of rows whose crossed lists are few enough to encode at once."""
        totals = self._cross_items(keyed).cumsum() if len(self._list_crosses) else np.zeros(0)
        if len(totals) == 0 or totals[-1] <= _CROSS_ITEMS_AT_ONCE:
            yield slice(0, keyed.rows), keyed
            return
        for rows in np.split(np.arange(keyed.rows), np.flatnonzero(np.diff(totals // _CROSS_ITEMS_AT_ONCE)) + 1):
            yield slice(rows[0], rows[-1] + 1), compact(keyed.take(rows))

    def cross_keys(self, keyed: Keyed) -> dict[int, tuple[Keys, Callable[[Indices], pl.Series]]]:
        """For counting. By table: the keys in these rows, and a function that names those at given positions."""
        batch = self._plain(keyed)
        found: dict[int, tuple[Keys, Callable[[Indices], pl.Series]]] = {}

        def name(places: Indices, starts: Indices, positions: Indices) -> pl.Series:
            rows = np.searchsorted(starts, positions, "right") - 1 if len(starts) else positions
            combinations = positions - starts[rows] if len(starts) else positions
            return pl.Series(crosses.member_ids(places, batch, rows, combinations))

        for cross, keys in enumerate(crosses.value_keys(self._value_members, self.tables.keys, batch)):
            found[self._value_crosses[cross]] = keys, partial(name, self._value_members.of(cross), np.zeros(0, int))
        if len(self._list_crosses) and batch.rows:
            spans, keys, _ = crosses.item_keys(self._list_members, self.tables.keys, batch)
            for cross, table in enumerate(self._list_crosses):
                first, stop = spans[0, cross, 0], spans[-1, cross, 1]
                found[table] = keys[first:stop], partial(name, self._list_members.of(cross), spans[:, cross, 0] - first)
        return found

    def tensors(self) -> dict[str, np.ndarray]:
        stored = len(self.encoding.vocabularies) + len(self.encoding.crosses)
        return {f"keys/{table}": self.tables[table] for table in range(stored)} | {
            f"{field}/{number}": array
            for number, scale in enumerate(self.scales)
            for field, array in scale._asdict().items()
        }

    @classmethod
    def from_tensors(cls, encoding: Encoding, tensors: Mapping[str, np.ndarray]) -> "Encoder":
        """Raises ValueError or LookupError where the tensors do not fit, since kernels check no bounds."""
        keys = [tensors[f"keys/{table}"] for table in range(len(encoding.vocabularies) + len(encoding.crosses))]
        scales = [
            Scale(*(tensors[f"{field}/{n}"] for field in Scale._fields)) for n in range(len(encoding.schema.numbers))
        ]
        sound = all(table.dtype == np.uint64 and table.ndim == 1 and table[0] == 0 for table in keys) and all(
            [(array.dtype.char, array.shape) for array in scale] == [("d", (n,)), ("f", (n + 2,)), ("i", (n + 2, 2))]
            and 0 <= scale.bins.min() <= scale.bins.max() <= n + 2
            and np.isfinite(scale.scaled).all()
            for scale in scales
            for n in [len(scale.edges)]
        )
        sizes = {column.name: len(keys[column.table]) for column in encoding.ids if column.role == "category"}
        if not sound or not all(0 <= held < sizes.get(name, 0) for name, held in encoding.held.items()):
            raise ValueError("its vocabularies or bins are malformed")
        if len(encoding.vector_scales) != len(encoding.schema.vectors):
            raise ValueError("its vectors do not fit their scales")
        if len(set(encoding.bins)) != len(encoding.bins) or len(set(encoding.flagged)) != len(encoding.flagged):
            raise ValueError("a number is listed twice")
        return cls(encoding, keys, scales)

    def _plain(self, keyed: Keyed) -> Batch:
        """Everything but the crosses, whose ids are left unknown."""
        encoding, rows, values = self.encoding, keyed.rows, keyed.numbers
        ids, items = np.zeros((rows, len(encoding.ids)), np.int32), np.zeros(len(keyed.items), np.int32)
        numbers = np.empty((rows, len(encoding.numbers)), np.float32)
        self.tables.look_up(keyed.keys, self._categories, ids, 0)
        for column, held in self._held:
            ids[keyed.keys[column] == MISSING, column] = held
        if len(self._lists):
            self.tables.look_up_items(keyed.items, self._lists, keyed.spans, items)
        if self._held_numbers:
            values = values.copy()
            for number, value in self._held_numbers:
                values[number, np.isnan(values[number])] = value
        if len(values):
            raw, room = encoding.scaling == "none", np.empty(_NUMBERS_AT_ONCE, np.int64)
            encode_numbers(values, self._number_plan, *self._ranks, raw, numbers, ids, room)
        for column, factors in enumerate(self._products, len(values) + len(encoding.flagged)):
            numbers[:, column] = numbers[:, factors].prod(1, np.float64).clip(-LARGEST, LARGEST)
        if len(self._vector_scales):
            numbers[:, -len(self._vector_scales) :] = (keyed.vectors * self._vector_scales).clip(-LARGEST, LARGEST)
        return Batch(ids, keyed.spans, items, keyed.item_weights, numbers)

    def _members(self, columns: list[Column]) -> Members:
        groups = [column.features for column in columns if column.role == "cross"]
        places = np.array([self.encoding.members[name] for names in groups for name in names], np.int64).reshape(-1, 3)
        places[:, 2] = self.tables.starts[places[:, 2], 0]
        return Members(places, np.array([0, *map(len, groups)], np.int64).cumsum())

    def _cross_items(self, keyed: Keyed) -> np.ndarray:
        """How many items each row's crosses have. Too many in one are refused, before any is made."""
        lengths = self._list_members.lengths(keyed.spans)
        if lengths.size and lengths.max() > MAX_CROSS_ITEMS:
            column = self.encoding.lists[len(self._lists) + lengths.max(0).argmax()]
            raise WideDeepError(
                f"The cross {column.name} has {lengths.max():,.0f} combinations in one row, and the limit is "
                f"{MAX_CROSS_ITEMS:,}. Shorten these lists, or take the cross out of `crosses`."
            )
        return lengths.sum(1)


def _tables(columns: list[Column], role: str) -> Indices:
    return np.array([column.table for column in columns if column.role == role], np.int64)
