"""The layers in float32 with less arithmetic than their products call for, for scoring only.

Two things are skipped. A ReLU leaves half or more of its outputs zero, so a later layer sums only the rows of its
weights that the others pick. And an id's share of the first layer never changes, so small tables keep it.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import float32, types, uint64
from numba.core import cgutils

from widedeep.batch import Batch, Floats, Ids, Indices
from widedeep.kernels.jit import kernel, routine
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.tile import matmul
from widedeep.kernels.vector import (
    FLOATS,
    LANES,
    WORDS,
    Arguments,
    address,
    at_least,
    call,
    instruction,
    lane_sum,
    load,
    padded,
    prefetch,
    splat,
    spread,
    store,
)
from widedeep.network.forward import add_pair_term, layer_sizes, whole_steps
from widedeep.network.layout import Layout
from widedeep.network.weights import Weights
from widedeep.network.wiring import CHUNK, FIRST_LAYER, Scratch, Wiring, widest

_PRODUCT_BYTES = 16 << 20  # past the processor's last cache, fetching a product costs as much as computing it
_BAND = 64  # rows of weights: 128 columns of them stay in the first cache while a whole chunk reads them
_ROWS_AHEAD, _STRIP = 2, 4 * LANES
_FEW_OUTPUTS = 4  # these are cheaper one by one than as a vector of 16


class Shortcuts(NamedTuple):
    products: Floats  # [ids, first layer's units]: an embedding times its slot's weights
    slots: Indices  # [slots with products, 2]: index in the batch, first row in `products`
    runs: Indices  # [runs, 2]: the ranges of input columns that must still be multiplied
    last: (
        Floats  # [outputs, inputs + 1]: the last layer's weights and bias where it has few outputs, and otherwise empty
    )


class Picks(NamedTuple):
    """For each pair of rows, the inputs that either has. One row alone would wait on its loads."""

    values: Floats  # [CHUNK, widest]
    places: Ids  # [CHUNK, widest]: where each one's weights start in a strip
    starts: Ids  # [CHUNK, bands + 1]: how many come before each band


def new_picks(layout: Layout) -> Picks:
    width = widest(layout)
    places, starts = (aligned_zeros(CHUNK, columns, dtype=np.int32) for columns in (width, width // _BAND + 2))
    return Picks(aligned_zeros(CHUNK, width), places, starts)


class Products:
    """The first layer's products for the smallest tables, as far as they fit."""

    def __init__(self, layout: Layout, weights: Weights, packed: Floats, picks: Picks) -> None:
        self._layout, self._first_rows = layout, {}
        depth, units, _ = layout.layers[0]
        chosen, rows = [], 0
        for placed in sorted(layout.embedded, key=lambda placed: placed.slot.size):
            fits = (rows + placed.slot.size) * units * 4 <= _PRODUCT_BYTES
            if fits and placed.slot.kind == "id" and placed.width % LANES == 0:
                chosen.append(placed)
                self._first_rows[placed.column], rows = rows, rows + padded(placed.slot.size)
        self._products = aligned_zeros(rows + _STRIP // LANES, units)  # `_start_sums` reads past a row's end
        last = layout.layers[-1]
        outputs = layout.outputs if layout.outputs <= _FEW_OUTPUTS and len(layout.layers) > 1 else 0
        self._last = weights.layers[last.start : last.stop].reshape(-1, last.units)[:, :outputs].T.copy()
        for slot, row, column, _ in chosen:
            out = self._products[self._first_rows[column] :][: padded(slot.size)]
            embeddings = aligned_zeros(len(out), layout.embedding_dim)
            embeddings[: slot.size] = weights.embeddings[row : row + slot.size]
            _multiply(out, embeddings, packed[column * LANES :], depth, picks)

    def shorten(self, wiring: Wiring) -> tuple[Wiring, Shortcuts]:
        """The wiring without the slots that have products, unless the pair term reads them too."""
        kept = np.isin(wiring.embedded[:, 3], list(self._first_rows))
        multiplied = np.zeros(self._layout.layers[0].inputs, bool)
        for begin, end in wiring.runs:
            multiplied[begin:end] = True
        for column in wiring.embedded[kept, 3]:
            multiplied[column : column + self._layout.embedding_dim] = False
        runs = np.flatnonzero(np.diff(multiplied, prepend=False, append=False)).reshape(-1, 2)
        slots = [(index, self._first_rows[column]) for _, index, _, column in wiring.embedded[kept]]
        if not self._layout.pair_term:
            wiring = wiring._replace(embedded=wiring.embedded[~kept], runs=runs)
        return wiring, Shortcuts(self._products, np.array(slots, np.int64).reshape(-1, 2), runs, self._last)


@instruction(types.int64)
def _keep_nonzero(builder: Any, given: Arguments) -> Any:
    """_keep_nonzero(values, index, values, index, places, index, upper, lower, first place)

    Write side by side the lanes in which either vector is not zero, and their places. Return how many.
    """
    upper, lower = given.vector(6), given.vector(7)
    mask = builder.or_(*(builder.fcmp_unordered("!=", vector, FLOATS(None)) for vector in (upper, lower)))
    places = builder.add(spread(builder, given.cast(8, types.int32)), WORDS([LANES * lane for lane in range(LANES)]))
    for argument, vector in ((0, upper), (2, lower), (4, places)):
        words = builder.bitcast(vector, WORDS)
        kept = call(builder, "llvm.experimental.vector.compress.v16i32", WORDS, words, mask, words)
        builder.store(builder.bitcast(kept, FLOATS), given.vector_pointer(argument), align=4)
    return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(LANES))), cgutils.intp_t)


def _make_sum(vectors: int) -> Any:
    @instruction(types.void)
    def add_rows(builder: Any, given: Arguments) -> None:
        """add_rows(out, index, out, index, values, index, values, index, places, index, weights, index, strip, count)

        For two rows, out += values[i] * weights[places[i]], over `vectors` strips that lie `strip` apart.
        """
        number, places = cgutils.intp_t, given.pointer(8)
        cells = [(row, vector) for row in range(2) for vector in range(vectors)]
        outs = {(row, v): builder.gep(given.vector_pointer(2 * row), [number(v)]) for row, v in cells}
        sums = {cell: cgutils.alloca_once_value(builder, builder.load(outs[cell], align=4)) for cell in cells}
        values = [given.pointer(4), given.pointer(6)]
        steps = [builder.mul(number(vector), given.cast(12, types.intp)) for vector in range(vectors)]
        strips = [builder.gep(given.pointer(10), [step]) for step in steps]
        with cgutils.for_range(builder, given.cast(13, types.intp)) as loop:
            factors = [spread(builder, builder.load(builder.gep(row, [loop.index]))) for row in values]
            place = builder.zext(builder.load(builder.gep(places, [loop.index])), number)
            for vector, strip in enumerate(strips):
                words = builder.load(builder.bitcast(builder.gep(strip, [place]), FLOATS.as_pointer()), align=4)
                for row, factor in enumerate(factors):
                    total = sums[row, vector]
                    builder.store(
                        call(builder, "llvm.fmuladd.v16f32", FLOATS, factor, words, builder.load(total)), total
                    )
        for cell in cells:
            builder.store(builder.load(sums[cell]), outs[cell], align=4)

    return add_rows


_add_eight, _add_four, _add_one = map(_make_sum, (8, 4, 1))


@routine
def _pick(picks: Picks, source: Floats, rows: int, begin: int, end: int, floor: float) -> None:
    """List the values of source[:rows, begin:end] that are not zero, once raised to `floor`."""
    values, places = picks.values, picks.places
    for row in range(0, rows, 2):
        count = 0
        for band, first in enumerate(range(begin, end, _BAND)):
            for column in range(first, min(first + _BAND, end), LANES):
                upper = at_least(load(source, (row, column)), floor)
                lower = at_least(load(source, (row + 1, column)), floor)
                at = row, count
                count += _keep_nonzero(values, at, values, (row + 1, count), places, at, upper, lower, column * LANES)
            picks.starts[row, band + 1] = count


@routine
def _add_picked(out: Floats, picks: Picks, rows: int, width: int, weights: Floats, depth: int, units: int) -> None:
    """out[:rows] += picked @ weights, for picks from `width` columns. The weights are packed in strips."""
    column, values = 0, picks.values
    while column < units:
        left = (units - column) // LANES
        vectors = 8 if left >= 8 else 4 if left >= 4 else 1
        for band in range((width + _BAND - 1) // _BAND):
            for row in range(0, rows, 2):
                first = np.int64(picks.starts[uint64(row), uint64(band)])
                count = picks.starts[uint64(row), uint64(band + 1)] - first
                sums = out, (row, column), out, (row + 1, column)
                picked = values, (row, first), values, (row + 1, first), picks.places, (row, first)
                given = (*sums, *picked, weights, column * depth, depth * LANES, count)
                if vectors == 8:
                    _add_eight(*given)
                elif vectors == 4:
                    _add_four(*given)
                else:
                    _add_one(*given)
        column += vectors * LANES


@kernel
def _multiply(out: Floats, embeddings: Floats, weights: Floats, depth: int, picks: Picks) -> None:
    for begin in range(0, len(out), CHUNK):
        rows, dim = min(CHUNK, len(out) - begin), embeddings.shape[1]
        _pick(picks, embeddings[begin:], rows, np.int64(0), dim, float32(-np.inf))
        _add_picked(out[begin:], picks, rows, dim, weights, depth, out.shape[1])


@routine
def _start_sums(sums: Floats, shortcuts: Shortcuts, batch: Batch, rows: Indices, places: Ids) -> None:
    """Add each row's products to the biases in sums[0], which is written last. `places` is room to work in."""
    products, slots, last = shortcuts.products, shortcuts.slots, len(rows) - 1
    for row in range(len(rows)):
        for slot in range(len(slots)):
            places[row, slot] = slots[slot, 1] + batch.ids[uint64(rows[row]), uint64(slots[slot, 0])]
    units = products.shape[1]
    for row in range(last | 1, -1, -1):  # whole pairs
        now, soon = places[min(row, last)], places[max(row - _ROWS_AHEAD, 0)]
        for column in range(0, units, _STRIP):  # four vectors at a time, of which the last may lie past the row
            first, second = load(sums, (0, column)), load(sums, (0, column + LANES))
            third, fourth = load(sums, (0, column + 2 * LANES)), load(sums, (0, column + 3 * LANES))
            for slot in range(len(slots)):
                for step in range(0, _STRIP, LANES):
                    prefetch(products, (soon[slot], column + step))
                first += load(products, (now[slot], column))
                second += load(products, (now[slot], column + LANES))
                third += load(products, (now[slot], column + 2 * LANES))
                fourth += load(products, (now[slot], column + 3 * LANES))
            for vector, total in enumerate((first, second, third, fourth)):
                store(sums, (row, column + vector * LANES), total, units - column - vector * LANES)


@routine
def run_short_layers(
    wiring: Wiring,
    shortcuts: Shortcuts,
    weights: Weights,
    packed: Floats,
    carry: Floats,
    batch: Batch,
    rows: Indices,
    work: Scratch,
    picks: Picks,
    context: bool,
) -> None:
    """What `forward.run_layers` does, without noise, in a scratch of one lane."""
    inputs, sums, logits, runs = work.inputs[0], work.sums[0], work.logits[0], shortcuts.runs
    depth, units, start, _ = layer_sizes(wiring.layers, 0)
    if not context:
        add_pair_term(wiring, carry, inputs, len(rows), weights.embeddings.shape[1])
    for column in range(0, units, LANES):
        bias = load(weights.layers, start + depth * units + column) + load(carry, (FIRST_LAYER, column))
        store(sums, (0, column), float32(not context) * bias)
    _start_sums(sums, shortcuts, batch, rows, picks.places)
    for run in range(len(runs)):
        begin, end = runs[run, 0], runs[run, 1]
        if context:  # a tile would compute eight rows for this one
            _pick(picks, inputs, len(rows), begin, end, float32(-np.inf))
            _add_picked(sums, picks, len(rows), end - begin, packed, depth, units)
        else:
            out, left = (address(sums, (0, 0)), sums.shape[1]), (address(inputs, (0, begin)), inputs.shape[1], 1)
            right = address(packed, start + begin * LANES), depth * LANES, LANES
            matmul(out, left, right, whole_steps(len(rows)), end - begin, units, wiring.paired, not context)
    if context:
        return
    last = shortcuts.last
    for layer in range(1, len(wiring.layers) - (len(last) > 0)):
        depth, units, start, _ = layer_sizes(wiring.layers, layer)
        _pick(picks, sums, len(rows), np.int64(0), depth, float32(0.0))
        for row in range(len(rows) + len(rows) % 2):
            for column in range(0, units, LANES):
                store(sums, (row, column), load(weights.layers, start + depth * units + column))
        _add_picked(sums, picks, len(rows), depth, packed[start:], depth, units)
    for row in range(len(rows)):
        for output in range(len(last)):
            total = splat(0.0)
            for column in range(0, units, LANES):
                total += at_least(load(sums, (row, column)), 0.0) * load(last, (output, column))
            logits[row, output] += lane_sum(total) + last[output, units]
        for column in range(0, 0 if len(last) else units, LANES):
            store(logits, (row, column), load(logits, (row, column)) + load(sums, (row, column)))
