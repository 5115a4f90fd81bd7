"""Sparse rows, and products whose cost follows the entries that they touch, never the number of columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numba import float32, uint32, uint64

from widedeep.batch import Floats, Ids, Indices, span_positions
from widedeep.kernels.jit import inline, kernel, routine
from widedeep.kernels.threads import together

_ROWS_A_THREAD = 16
_BLOCKED = np.float32(-1e30)


class Sparse(NamedTuple):
    """Compressed rows. Most often a row is a request and its columns are items."""

    starts: Indices  # [rows + 1]
    columns: Ids
    values: Floats

    @staticmethod
    def of(rows: np.ndarray, columns: np.ndarray, values: np.ndarray | float, height: int) -> "Sparse":
        """From entries that are sorted by row."""
        starts = np.zeros(height + 1, np.int64)
        np.cumsum(np.bincount(rows, minlength=height), out=starts[1:])
        return Sparse(starts, columns.astype(np.int32), np.full(len(columns), values, np.float32))

    @staticmethod
    def stacked(parts: Sequence["Sparse"]) -> "Sparse":
        lengths, columns, values = map(np.concatenate, zip(*((p.lengths, *p[1:]) for p in parts), strict=True))
        return Sparse(np.append(0, lengths.cumsum()), columns, values)

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Indices:
        return self.starts[1:] - self.starts[:-1]

    @property
    def rows(self) -> Indices:
        """Each entry's row."""
        return np.repeat(np.arange(self.height), self.lengths)

    @property
    def spans(self) -> Indices:
        return np.stack([self.starts[:-1], self.starts[1:]], 1)

    @property
    def codes(self) -> Indices:
        """Each entry's row and column as one number, which sorts as they do."""
        return self.rows << 32 | self.columns

    @staticmethod
    def of_codes(codes: Indices, height: int) -> "Sparse":
        """The distinct entries, with columns in order and the number of repeats for values."""
        codes = np.sort(codes)
        firsts = np.flatnonzero(np.diff(codes, prepend=-1))
        return Sparse.of(codes[firsts] >> 32, codes[firsts] & 0xFFFFFFFF, np.diff(firsts, append=len(codes)), height)

    def weighted(self, values: np.ndarray) -> "Sparse":
        return self._replace(values=values.astype(np.float32))

    def where(self, kept: np.ndarray) -> "Sparse":
        return Sparse(np.append(0, kept.cumsum())[self.starts], self.columns[kept], self.values[kept])

    def take(self, rows: np.ndarray) -> "Sparse":
        starts, stops = self.starts[rows], self.starts[rows + 1]
        entries = span_positions(np.stack([starts, stops], 1))
        return Sparse(np.append(0, (stops - starts).cumsum()), self.columns[entries], self.values[entries])

    def places(self) -> Indices:
        """Each entry's place in its row, from 0."""
        return np.arange(len(self.columns)) - np.repeat(self.starts[:-1], self.lengths)

    def last(self, count: int) -> "Sparse":
        """The last `count` entries of each row."""
        lengths = self.lengths
        return (
            self
            if lengths.max(initial=0) <= count
            else self.where(np.repeat(lengths, lengths) - self.places() <= count)
        )

    def sums(self) -> np.ndarray:
        return np.bincount(self.rows, self.values, self.height)

    def transposed(self, width: int) -> "Sparse":
        order = np.argsort(self.columns, kind="stable")
        return Sparse.of(self.columns[order], self.rows[order], self.values[order], width)

    def find(self, wanted: "Sparse") -> Indices:
        """Where each entry of `wanted` is here, or -1."""
        own, sought = self.codes, wanted.codes
        if not len(own):
            return np.full(len(sought), -1)
        order = np.argsort(own)
        places = order[np.searchsorted(own[order], sought).clip(max=len(own) - 1)]
        return np.where(own[places] == sought, places, -1)

    def without(self, others: "Sparse") -> "Sparse":
        return self.where(others.find(self) < 0)

    def best(self, count: int) -> "Sparse":
        """The highest values of each row, in order. Ties keep their order."""
        chosen = np.full((self.height, min(count, int(self.lengths.max(initial=0)))), -1, np.int32)
        _best_places(self, chosen, np.full(chosen.shape, -np.inf, np.float32))
        rows, places = np.nonzero(chosen >= 0)[0], chosen[chosen >= 0]
        order = np.lexsort((places, -self.values[places], rows))
        return Sparse.of(rows, self.columns[places[order]], self.values[places[order]], self.height)

    def check(self, height: int, width: int) -> None:
        """Kernels check no bounds, so what was read from a file is checked here. Raises ValueError."""
        shapes = [("i8", (height + 1,)), ("i4", (self.starts[-1],)), ("f4", (self.starts[-1],))]
        if (
            [(array.dtype.str[1:], array.shape) for array in self] != shapes
            or self.starts[0]
            or (self.lengths < 0).any()
        ):
            raise ValueError("a table of neighbours is malformed")
        if not (self.columns.view(np.uint32) < width).all() or not np.isfinite(self.values).all():
            raise ValueError("a table of neighbours is out of range")


def repeated(columns: np.ndarray, height: int) -> Sparse:
    """The same columns in every row."""
    tiled = np.tile(columns.astype(np.int32), height)
    return Sparse(np.arange(height + 1) * len(columns), tiled, np.ones(len(tiled), np.float32))


def union(*parts: Sparse) -> Sparse:
    return Sparse.of_codes(np.concatenate([part.codes for part in parts]), parts[0].height)


class Multiplier:
    """Products `left @ right` of one width. Its buffers are reused, and many threads may use it at once."""

    def __init__(self, width: int, threads: int) -> None:
        self._width, self._threads = width, threads
        self._idle: list[tuple[Floats, Ids]] = []

    def best(self, left: Sparse, right: Sparse, blocked: Sparse, count: int) -> Sparse:
        """For each row, the highest positive entries that are not blocked, in no order."""
        columns = np.zeros((left.height, min(count, self._width)), np.int32)
        values = np.zeros(columns.shape, np.float32)
        self._run(_best_of, left, right, blocked, columns, values)
        return Sparse(np.arange(left.height + 1) * columns.shape[1], columns.ravel(), values.ravel()).where(
            values.ravel() > 0
        )

    def at(self, left: Sparse, right: Sparse, wanted: Sparse, blocked: Sparse) -> tuple[Floats, Floats]:
        """The product at the entries of `wanted`, and each row's highest value that is not blocked."""
        values, peaks = np.empty(len(wanted.columns), np.float32), np.empty(left.height, np.float32)
        self._run(_values_at, left, right, wanted, blocked, values, peaks)
        return values, peaks

    def overlap(self, left: Sparse, right: Sparse, wanted: Sparse, groups: Ids, count: int) -> Floats:
        """[entries of `wanted`, count]: `left @ right @ right.T` there, summed apart for each group of columns."""
        values = np.zeros((len(wanted.columns), count), np.float32)
        self._run(_overlap, left, right, wanted, groups, values)
        return values

    def _run(self, product: object, left: Sparse, *arguments: object) -> None:
        parts = max(min(self._threads, left.height // _ROWS_A_THREAD), 1)

        def run(part: int) -> None:
            with self._buffers() as buffers:
                product(left, *arguments, *buffers, part, parts)  # type: ignore[operator]

        together(run, parts)

    @contextmanager
    def _buffers(self) -> Iterator[tuple[Floats, Ids]]:
        try:
            buffers = self._idle.pop()
        except IndexError:
            buffers = np.zeros(self._width, np.float32), np.empty(self._width + 1, np.int32)
        yield buffers
        self._idle.append(buffers)


@routine
def _spread(left: Sparse, row: int, right: Sparse, sums: Floats, touched: Ids) -> int:
    """Add one row of the product to `sums`, which are zero, listing the columns touched. Return their count."""
    count = 0
    for entry in range(left.starts[row], left.starts[row + 1]):
        middle, weight = left.columns[entry], left.values[entry]
        for place in range(uint64(right.starts[middle]), uint64(right.starts[middle + 1])):
            column = uint32(right.columns[place])
            before = sums[column]
            touched[uint64(count)] = column
            count += before == 0
            after = before + weight * right.values[place]
            sums[column] = after if after != 0 else float32(1e-30)  # zero means untouched
    return count


@inline
def _clear(sums: Floats, touched: Ids, count: int) -> None:
    for place in range(count):
        sums[uint32(touched[place])] = 0


@inline
def _block(blocked: Sparse, row: int, sums: Floats) -> None:
    for entry in range(blocked.starts[row], blocked.starts[row + 1]):
        if sums[blocked.columns[entry]] != 0:
            sums[blocked.columns[entry]] = _BLOCKED


@inline
def _below(value: float, name: int, other_value: float, other_name: int) -> bool:
    """Of equal values, the one with the lower name is the better."""
    return (value < other_value) | ((value == other_value) & (name > other_name))


@inline
def _offer(names: Ids, values: Floats, row: int, name: int, value: float) -> None:
    """Keep the best offers in one row, a heap with its worst first."""
    if not _below(values[row, 0], names[row, 0], value, name):
        return
    hole, last = 0, names.shape[1] - 1
    while 2 * hole < last:
        child, other = 2 * hole + 1, min(2 * hole + 2, last)
        child += _below(values[row, other], names[row, other], values[row, child], names[row, child])
        if not _below(values[row, child], names[row, child], value, name):
            break
        values[row, hole], names[row, hole], hole = values[row, child], names[row, child], child
    values[row, hole], names[row, hole] = value, name


@kernel
def _best_of(
    left: Sparse, right: Sparse, blocked: Sparse, columns: Ids, values: Floats,
    sums: Floats, touched: Ids, part: int, parts: int,
) -> None:  # fmt: skip
    for row in range(part, len(columns) if columns.shape[1] else 0, parts):
        count = _spread(left, row, right, sums, touched)
        _block(blocked, row, sums)
        for place in range(count):
            _offer(columns, values, row, touched[place], sums[uint32(touched[place])])
        _clear(sums, touched, count)


@kernel
def _values_at(
    left: Sparse, right: Sparse, wanted: Sparse, blocked: Sparse, values: Floats, peaks: Floats,
    sums: Floats, touched: Ids, part: int, parts: int,
) -> None:  # fmt: skip
    for row in range(part, len(peaks), parts):
        count, peak = _spread(left, row, right, sums, touched), float32(0)
        for entry in range(wanted.starts[row], wanted.starts[row + 1]):
            values[entry] = sums[wanted.columns[entry]]
        _block(blocked, row, sums)
        for place in range(count):
            peak = max(peak, sums[uint32(touched[place])])
        peaks[row] = peak
        _clear(sums, touched, count)


@kernel
def _overlap(
    left: Sparse, right: Sparse, wanted: Sparse, groups: Ids, values: Floats,
    sums: Floats, touched: Ids, part: int, parts: int,
) -> None:  # fmt: skip
    for row in range(part, len(left.starts) - 1, parts):
        count = _spread(left, row, right, sums, touched)
        for entry in range(wanted.starts[row], wanted.starts[row + 1]):
            other = wanted.columns[entry]
            for place in range(right.starts[other], right.starts[other + 1]):
                column = uint32(right.columns[place])
                values[entry, groups[column]] += sums[column] * right.values[place]
        _clear(sums, touched, count)


@kernel
def _best_places(given: Sparse, places: Ids, values: Floats) -> None:
    for row in range(len(places) if places.shape[1] else 0):
        for entry in range(given.starts[row], given.starts[row + 1]):
            _offer(places, values, row, entry, given.values[entry])
