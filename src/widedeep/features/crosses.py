"""A cross's key is its members' keys, combined in order. A cross with an unknown member is itself unknown.

A cross with list members has an item for each combination, the last member varying fastest.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from widedeep.batch import Batch, Floats, Ids, Indices, Keys, spans_of
from widedeep.kernels.hashing import combine
from widedeep.kernels.jit import inline, kernel

MAX_ORDER = 8
MAX_CROSS_ITEMS = 1_000_000  # in one row
FIRST_KEY = np.uint64(1)
"""What the first member's key is combined with."""


class Members(NamedTuple):
    """The members of several crosses."""

    places: Indices  # [members, 3]: 1 for a list, its column in the batch, the start of its table's keys
    starts: Indices  # [crosses + 1]: in `places`

    def of(self, cross: int) -> Indices:
        return self.places[self.starts[cross] : self.starts[cross + 1]]

    def lengths(self, spans: Indices) -> np.ndarray:
        """[rows, crosses]: the count of combinations, as floats, which cannot overflow."""
        sizes = np.ones((len(spans), len(self.places)))
        lists = self.places[:, 0] == 1
        sizes[:, lists] = (spans[..., 1] - spans[..., 0])[:, self.places[lists, 1]]
        return np.multiply.reduceat(sizes, self.starts[:-1], axis=1)


def value_keys(members: Members, keys: Keys, batch: Batch) -> Keys:
    """[crosses, rows], for crosses of single values."""
    out = np.empty((len(members.starts) - 1, batch.rows), np.uint64)
    _value_keys(members, keys, batch.ids, out)
    return out


def item_keys(members: Members, keys: Keys, batch: Batch) -> tuple[Indices, Keys, Floats]:
    """Spans [rows, crosses, 2], keys and weights, for crosses with lists. One cross's items lie together."""
    lengths = members.lengths(batch.spans).astype(np.int64)
    spans = np.ascontiguousarray(spans_of(lengths.T).transpose(1, 0, 2))
    out, weights = np.empty(lengths.sum(), np.uint64), np.empty(lengths.sum(), np.float32)
    _item_keys(members, keys, batch, spans, out, weights)
    return spans, out, weights


def member_ids(places: Indices, batch: Batch, rows: Indices, combinations: Indices) -> Ids:
    """[rows, members]: the ids that make up the given combination of each row."""
    ids = np.empty((len(rows), len(places)), np.int32)
    for member, (is_list, column, _) in reversed(list(enumerate(places))):
        if is_list:
            starts, stops = batch.spans[rows, column].T
            combinations, item = np.divmod(combinations, stops - starts)
            ids[:, member] = batch.items[starts + item]
        else:
            ids[:, member] = batch.ids[rows, column]
    return ids


@inline
def _extend(key: int, member: int) -> int:
    return combine(key, member) * uint64((key != 0) & (member != 0))


@kernel
def _value_keys(members: Members, keys: Keys, ids: Ids, out: Keys) -> None:
    for begin in range(0, len(ids), 512):
        rows = range(uint64(begin), uint64(min(begin + 512, len(ids))))
        for cross in range(len(out)):
            for row in rows:
                out[cross, row] = FIRST_KEY
            for member in range(members.starts[cross], members.starts[cross + 1]):
                column, start = uint64(members.places[member, 1]), members.places[member, 2]
                for row in rows:
                    out[cross, row] = _extend(out[cross, row], keys[uint64(start + ids[row, column])])


@kernel
def _item_keys(members: Members, keys: Keys, batch: Batch, spans: Indices, out: Keys, weights: Floats) -> None:
    for cross in range(spans.shape[1]):
        for row in range(len(spans)):
            first, count = spans[row, cross, 0], 1
            if first == spans[row, cross, 1]:
                continue
            out[first], weights[first] = FIRST_KEY, 1.0
            for member in range(members.starts[cross], members.starts[cross + 1]):
                column, start = members.places[member, 1], members.places[member, 2]
                if members.places[member, 0] == 0:
                    for place in range(first, first + count):
                        out[place] = _extend(out[place], keys[start + batch.ids[row, column]])
                    continue
                begin, length = batch.spans[row, column, 0], batch.spans[row, column, 1] - batch.spans[row, column, 0]
                for earlier in range(count - 1, -1, -1):  # from the back, so that nothing unread is overwritten
                    key, weight = out[first + earlier], weights[first + earlier]
                    for item in range(length):
                        place = first + earlier * length + item
                        out[place] = _extend(key, keys[start + batch.items[begin + item]])
                        weights[place] = min(weight * batch.item_weights[begin + item], 1e12)
                count *= length
