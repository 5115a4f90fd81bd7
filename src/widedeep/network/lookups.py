"""Reading table rows, and summing their gradients.

A *touch* says: add `scale` times this table row to that place of the chunk. Embeddings, wide weights and
statistics are all read this way, and a gradient follows the same touches backwards.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, uint32, uint64

from widedeep.batch import UNKNOWN, Batch, Floats, Ids, Indices
from widedeep.kernels.hashing import combine, uniform
from widedeep.kernels.jit import inline, routine
from widedeep.kernels.keytable import AHEAD
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.vector import LANES, load, padded, prefetch, store
from widedeep.network.wiring import ID, LIST, NUMBER, Noise

EMBEDDINGS, WIDE, STATISTICS = range(3)
_LAST_STAMP = 1 << 30


class RowSums(NamedTuple):
    """Gradients summed by table row. Each lane has two sets: what its rows touched, and the rows that it updates.

    A row's stamp is its place in the set, plus a floor that rises with each step. So no step has to clear the stamps.
    """

    stamps: Ids  # [lanes + 1, table rows]. The second sets share the last, since no two hold the same row.
    rows: Ids  # [2 * lanes, room]: the table row at each place
    sums: Floats  # [2 * lanes, room, width]
    sizes: Indices  # [2 * lanes, 16]: places in use, and the floor


def new_row_sums(lanes: int, touches: int, table_rows: int, width: int) -> RowSums:
    room = padded(min(touches, table_rows) + 1)
    totals = RowSums(
        aligned_zeros(lanes + 1, padded(table_rows), dtype=np.int32),
        aligned_zeros(2 * lanes, room, dtype=np.int32),
        aligned_zeros(2 * lanes, room, width),
        aligned_zeros(2 * lanes, 16, dtype=np.int64),
    )
    totals.sizes[:, 1] = 1
    return totals


def rewind(totals: RowSums) -> int:
    """Lower the floors if they have grown high. Return how many steps can be taken before the next call."""
    if totals.sizes[:, 1].max() > _LAST_STAMP // 2:
        totals.stamps[:], totals.sizes[:, 0], totals.sizes[:, 1] = 0, 0, 1
    return _LAST_STAMP // totals.rows.shape[1]


@routine
def list_touches(
    slots: Indices, table: int, batch: Batch, rows: Indices, noise: Noise, touches: Ids, scales: Floats
) -> int:
    """Write out what these rows of the batch read from one table, and return the count.

    A list's items are summed in the wide part and averaged elsewhere, by their weights.
    """
    count = 0
    for slot in range(len(slots)):
        kind, index, first, column = slots[slot, 0], uint64(slots[slot, 1]), slots[slot, 2], slots[slot, 3]
        begin = count
        if kind == ID:
            for row in range(len(rows)):
                _touch(touches, scales, count + row, first + batch.ids[uint64(rows[row]), index], row, column, 1.0)
            count += len(rows)
        elif kind == LIST:
            for row in range(len(rows)):
                start, stop = batch.spans[rows[row], index, 0], batch.spans[rows[row], index, 1]
                total = float32(1.0)
                if table != WIDE:
                    total = float32(1e-30)
                    for item in range(start, stop):
                        total += batch.item_weights[uint64(item)]
                for item in range(start, stop):
                    scale = batch.item_weights[uint64(item)] / total
                    _touch(touches, scales, count, first + batch.items[uint64(item)], row, column, scale)
                    count += 1
        else:
            for row in range(len(rows)):
                value = batch.numbers[uint64(rows[row]), index] if kind == NUMBER else float32(1.0)
                _touch(touches, scales, count + row, first, row, column, value)
            count += len(rows)
        if table == EMBEDDINGS and len(noise.rarity):
            for touch in range(uint64(begin), uint64(count)):
                seed, row = noise.seeds[uint64(rows[uint32(touches[touch, 1])])], uint32(touches[touch, 0])
                hidden = uniform(combine(seed, column << 32 | row)) < noise.rarity[row]
                touches[touch, 0] = first + UNKNOWN if hidden else np.int64(row)
    if table == STATISTICS and len(noise.folds):
        for touch in range(count):
            fold = noise.folds[uint64(rows[uint32(touches[touch, 1])])]
            touches[touch, 0] = touches[touch, 0] * noise.fold_count + fold
    return count


@inline
def _touch(touches: Ids, scales: Floats, place: int, table_row: int, row: int, column: int, scale: float) -> None:
    at = uint64(place)
    touches[at, 0], touches[at, 1], touches[at, 2], scales[at] = table_row, row, column, scale


@inline
def prefetch_row(table: Floats, row: int) -> None:
    prefetch(table, (row, 0))
    if table.shape[1] > LANES:
        for column in range(LANES, table.shape[1], LANES):
            prefetch(table, (row, column))


@inline
def _blend(out: Floats, to: tuple, keep: float, source: Floats, at: tuple, scale: float, width: int) -> None:
    """out[to] = keep * out[to] + scale * source[at], over `width` columns."""
    if width == 1:
        place = uint32(to[0]), uint32(to[1])
        out[place] = keep * out[place] + scale * source[uint32(at[0]), uint32(at[1])]
    elif width == LANES:
        store(out, to, keep * load(out, to) + scale * load(source, at))
    else:
        for step in range(0, width, LANES):
            place, count = (to[0], to[1] + step), width - step
            added = scale * load(source, (at[0], at[1] + step), count)
            store(out, place, keep * load(out, place, count) + added, count)


@routine
def gather(table: Floats, touches: Ids, scales: Floats, count: int, out: Floats) -> None:
    for touch in range(count):
        prefetch_row(table, touches[uint64(min(touch + 2 * AHEAD, count - 1)), 0])
        to, at = (touches[touch, 1], touches[touch, 2]), (touches[touch, 0], np.int32(0))
        _blend(out, to, float32(1.0), table, at, scales[touch], table.shape[1])


@inline
def clear(totals: RowSums, which: int) -> None:
    totals.sizes[which, 1] += totals.sizes[which, 0]
    totals.sizes[which, 0] = 0


@routine
def scatter(totals: RowSums, which: int, touches: Ids, scales: Floats, count: int, gradients: Floats) -> None:
    """Add each touch's share of `gradients` to the sum for its table row. The touches are used up.

    Places are found in one pass and added to in another, so that each pass can prefetch for itself.
    """
    stamps, rows, sums = totals.stamps[min(which, len(totals.stamps) - 1)], totals.rows[which], totals.sums[which]
    size, floor, last = totals.sizes[which, 0], totals.sizes[which, 1], uint64(count - 1)
    for touch in range(uint64(count)):
        prefetch(stamps, touches[min(touch + uint64(3 * AHEAD), last), 0])
        row = uint32(touches[touch, 0])
        # Whether a row is new is a coin toss, so it is handled by arithmetic and not by a branch.
        place = stamps[row] - floor
        new = place >> 63
        place += new & size - place
        stamps[row], rows[uint64(size)], touches[touch, 0] = floor + place, row, 2 * place + 1 + new
        size -= new
    totals.sizes[which, 0] = size
    for touch in range(uint64(count)):
        prefetch_row(sums, touches[min(touch + uint64(AHEAD), last), 0] >> 1)
        to, at = (touches[touch, 0] >> 1, 0), (touches[touch, 1], touches[touch, 2])
        _blend(sums, to, float32(touches[touch, 0] & 1), gradients, at, scales[touch], sums.shape[1])


@routine
def collect(totals: RowSums, lane: int, lanes: int, active: int, touches: Ids, scales: Floats) -> int:
    """Sum what the `active` lanes hold for the table rows that `lane` owns, and return which set has the result.

    Rows are owned in runs of 16, so that no two lanes write to one cache line.
    """
    if lanes == 1:
        return 0
    clear(totals, lanes + lane)
    for source in range(active):
        rows, sums, size = totals.rows[source], totals.sums[source], totals.sizes[source, 0]
        piece = min(len(scales), 512)
        for begin in range(0, size, piece):
            count = 0
            for place in range(begin, min(begin + piece, size)):
                row = rows[uint64(place)]
                _touch(touches, scales, count, row, place, 0, 1.0)
                count += np.int64(uint32((row >> 4) * 0x9E3779B1)) * lanes >> 32 == lane
            for touch in range(count):
                prefetch_row(sums, touches[touch, 1])
            scatter(totals, lanes + lane, touches, scales, count, sums)
    return lanes + lane
