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
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.vector import LANES, load, padded, prefetch, store
from widedeep.network.wiring import ENTRY, ID, LIST, LOOK_AHEAD, NUMBER, OWNER, PLACE, Noise

EMBEDDINGS, WIDE, STATISTICS = range(3)
_LAST_STAMP = 1 << 30


class RowSums(NamedTuple):
    """Gradients summed by table row. Each lane has a set of the rows that it touched.

    A row's stamp is its place in the set, plus a floor that rises with each step. So no step has to clear the stamps.
    """

    stamps: Ids  # [lanes, table rows]
    rows: Ids  # [lanes, room]: the table row at each place
    sums: Floats  # [lanes, room, width]
    sizes: Indices  # [lanes, 16]: places in use; the floor; and the places in use before `collect`


def new_row_sums(lanes: int, touches: int, table_rows: int, width: int) -> RowSums:
    room = padded(min(touches, table_rows) + LOOK_AHEAD)
    totals = RowSums(
        aligned_zeros(lanes, padded(table_rows), dtype=np.int32),
        aligned_zeros(lanes, room, dtype=np.int32),
        aligned_zeros(lanes, room, width),
        aligned_zeros(lanes, 16, dtype=np.int64),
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
    slots: Indices, table: int, batch: Batch, rows: Indices, noise: Noise, stride: int, touches: Ids, scales: Floats
) -> int:
    """Write out what these rows of the batch read from one table, into a chunk of this stride. Return the count.

    A list's items are summed in the wide part and averaged elsewhere, by their weights.
    """
    count, (entries, places, owners) = 0, (touches[ENTRY], touches[PLACE], touches[OWNER])
    for slot in range(len(slots)):
        kind, index, first, column = slots[slot, 0], uint64(slots[slot, 1]), slots[slot, 2], slots[slot, 3]
        begin = uint64(count)
        if kind == LIST:
            for row in range(len(rows)):
                start, stop = batch.spans[rows[row], index, 0], batch.spans[rows[row], index, 1]
                total = float32(1.0 if table == WIDE else 1e-30)
                for item in range(start, start if table == WIDE else stop):
                    total += batch.item_weights[uint64(item)]
                for item in range(start, stop):
                    at, count = uint64(count), count + 1
                    entries[at], owners[at] = first + batch.items[uint64(item)], row
                    scales[at] = batch.item_weights[uint64(item)] / total
        else:
            for row in range(uint64(len(rows))):
                entries[begin + row], owners[begin + row], scales[begin + row] = first, row, 1.0
            for row in range(uint64(len(rows) if kind == ID else 0)):
                entries[begin + row] += batch.ids[uint64(rows[row]), index]
            for row in range(uint64(len(rows) if kind == NUMBER else 0)):
                scales[begin + row] = batch.numbers[uint64(rows[row]), index]
            count += len(rows)
        for touch in range(begin, uint64(count)):
            places[touch] = owners[touch] * stride + column
        if table == EMBEDDINGS and len(noise.rarity):
            for touch in range(begin, uint64(count)):
                seed, entry = noise.seeds[uint64(rows[uint32(owners[touch])])], uint32(entries[touch])
                hidden = uniform(combine(seed, column << 32 | entry)) < noise.rarity[entry]
                entries[touch] = first + UNKNOWN if hidden else np.int64(entry)
    if table == STATISTICS and len(noise.folds):
        for touch in range(count):
            entries[touch] = entries[touch] * noise.fold_count + noise.folds[uint64(rows[uint32(owners[touch])])]
    return count


@inline
def prefetch_row(table: Floats, row: int) -> None:
    prefetch(table, (row, 0))
    if table.shape[1] > LANES:
        for column in range(LANES, table.shape[1], LANES):
            prefetch(table, (row, column))


@routine
def _add_rows(
    out: Floats, to: Ids, to_step: int, source: Floats, at: Ids, at_step: int, scales: Floats, count: int, width: int
) -> None:
    """For each touch, add `scale` times the `width` values at `at` to those at `to`, which count in these steps."""
    if width == 1:
        for touch in range(count):
            prefetch(source, (0, at[touch + LOOK_AHEAD] * at_step))
            out[0, uint64(to[touch] * to_step)] += scales[touch] * source[0, uint64(at[touch] * at_step)]
    elif width == LANES:
        for touch in range(count):
            prefetch(source, (0, at[touch + LOOK_AHEAD] * at_step))
            place = 0, to[touch] * to_step
            store(out, place, load(out, place) + scales[touch] * load(source, (0, at[touch] * at_step)))
    else:
        for touch in range(count):
            for step in range(0, width, LANES):
                prefetch(source, (0, at[touch + LOOK_AHEAD] * at_step + step))
                place, left = (0, to[touch] * to_step + step), width - step
                added = scales[touch] * load(source, (0, at[touch] * at_step + step), left)
                store(out, place, load(out, place, left) + added, left)


@inline
def gather(table: Floats, touches: Ids, scales: Floats, count: int, out: Floats) -> None:
    width = table.shape[1]
    _add_rows(out, touches[PLACE], np.int64(1), table, touches[ENTRY], width, scales, count, width)


@inline
def clear(totals: RowSums, lane: int) -> None:
    totals.sizes[lane, 1] += totals.sizes[lane, 0]
    totals.sizes[lane, 0] = totals.sizes[lane, 2] = 0


@routine
def scatter(totals: RowSums, lane: int, touches: Ids, scales: Floats, count: int, source: Floats, step: int) -> None:
    """Add each touch's share of `source`, in which its place counts in this step, to the sum for its table row.

    The touches' entries are used up: they become places among the sums.
    """
    stamps, rows, sums = totals.stamps[lane], totals.rows[lane], totals.sums[lane]
    entries, width = touches[ENTRY], sums.shape[1]
    size, floor = totals.sizes[lane, 0], totals.sizes[lane, 1]
    for touch in range(count):
        prefetch(stamps, entries[touch + LOOK_AHEAD])
        row = uint32(entries[touch])
        # Whether a row is new is a coin toss, so it is handled by arithmetic and not by a branch.
        place = stamps[row] - floor
        new = place >> 63
        place += new & size - place
        stamps[row], rows[uint64(size)], entries[touch] = floor + place, row, place
        size -= new
    for fresh in range(totals.sizes[lane, 0] * width, size * width, LANES):  # the last may spill into spare room
        store(sums, (0, fresh), 0.0)
    totals.sizes[lane, 0] = size
    _add_rows(sums, entries, width, source, touches[PLACE], step, scales, count, width)


@inline
def hand_over(totals: RowSums, lane: int) -> None:
    """Say how much of its set the lane has filled, before `collect` makes it grow."""
    totals.sizes[lane, 2] = totals.sizes[lane, 0]


@routine
def collect(totals: RowSums, lane: int, touches: Ids, scales: Floats) -> int:
    """Add to a lane's set what the others hold for the table rows that it owns. List those rows, and return how many.

    Rows are owned in runs of 16, so that no two lanes write to one cache line of a table. While a lane adds to the
    rows that it owns, the others read the rest of its set.
    """
    entries, places, lanes, count = touches[ENTRY], touches[PLACE], len(totals.rows), np.int64(0)
    for turn in range(1, lanes + 1):
        source = (lane + turn) % lanes  # its own set comes last
        rows, sums, count = totals.rows[source], totals.sums[source], np.int64(0)
        for place in range(totals.sizes[source, 0 if source == lane else 2]):
            entries[uint64(count)], places[uint64(count)], scales[uint64(count)] = rows[place], place, 1.0
            count += np.int64(uint32((rows[place] >> 4) * 0x9E3779B1)) * lanes >> 32 == lane
        if source != lane:
            scatter(totals, lane, touches, scales, count, sums, sums.shape[1])
    return count
