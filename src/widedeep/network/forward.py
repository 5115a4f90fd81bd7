"""The forward pass over one chunk of rows, shared by training and scoring."""

from numba import float32, uint64

from widedeep.batch import Batch, Floats, Indices
from widedeep.kernels.jit import inline, routine
from widedeep.kernels.tile import ROW_STEP, matmul
from widedeep.kernels.vector import (
    LANES,
    address,
    at_least,
    at_most,
    lane_numbers,
    load,
    pair,
    prefetch,
    store,
    store_halves,
)
from widedeep.network.lookups import WIDE, gather, list_touches
from widedeep.network.weights import Weights
from widedeep.network.wiring import (
    EMBEDDING_SQUARES,
    EMBEDDING_SUM,
    FIRST_LAYER,
    LOGITS,
    Noise,
    Scratch,
    Wiring,
)


@inline
def whole_steps(rows: int) -> int:
    return (rows + ROW_STEP - 1) // ROW_STEP * ROW_STEP


@routine
def read_inputs(
    wiring: Wiring, weights: Weights, carry: Floats, batch: Batch, rows: Indices, noise: Noise, work: Scratch, lane: int
) -> None:
    """Fill the deep part's input, all but the pair term, and start the logits with the wide sum."""
    inputs, logits = work.inputs[lane], work.logits[lane]
    for row in range(len(rows)):
        prefetch(batch.ids, (rows[row], 0))
        prefetch(batch.ids, (rows[row], batch.ids.shape[1] - 1))
    for row in range(whole_steps(len(rows))):
        for run in range(len(wiring.runs)):
            for column in range(wiring.runs[run, 0], wiring.runs[run, 1], LANES):
                store(inputs, (row, column), 0.0)
        for column in range(0, logits.shape[1], LANES):
            store(logits, (row, column), load(carry, (LOGITS, column)))
    slots, tables = (
        (wiring.embedded, wiring.wide, wiring.counted),
        (weights.embeddings, weights.wide, weights.statistics),
    )
    for table in range(3):
        touches, scales = work.touches[lane, table], work.scales[lane, table]
        out = logits if table == WIDE else inputs
        count = list_touches(slots[table], table, batch, rows, noise, out.shape[1], touches, scales)
        work.touched[lane, table] = count
        gather(tables[table], touches, scales, count, out)
    for row in range(len(rows)):
        for number in range(len(wiring.numbers)):
            value = batch.numbers[uint64(rows[row]), uint64(wiring.numbers[number, 0])]
            column, ramps = wiring.numbers[number, 1], wiring.numbers[number, 2]
            if ramps == 0:
                inputs[row, uint64(column)] = value
            for ramp in range(0, ramps, LANES):
                rise = value * float32(ramps) - lane_numbers(ramp)
                store(inputs, (row, column + ramp), at_most(at_least(rise, 0.0), 1.0) - 0.5, ramps - ramp)


@inline
def embedding_sums(embedded: Indices, carry: Floats, inputs: Floats, row: int, step: int, count: int) -> tuple:
    """The sum of a row's embeddings and of their squares, from dimension `step` on."""
    total, squares = load(carry, (EMBEDDING_SUM, step)), load(carry, (EMBEDDING_SQUARES, step))
    for slot in range(len(embedded)):
        embedding = load(inputs, (row, embedded[slot, 3] + step), count)
        total, squares = total + embedding, squares + embedding * embedding
    return total, squares


@inline
def add_pair_term(wiring: Wiring, carry: Floats, inputs: Floats, rows: int, dim: int) -> None:
    share = float32(0.5 * dim / wiring.pair_column)
    for row in range(rows if wiring.pair_column >= 0 else 0):
        for step in range(0, dim, LANES):
            total, squares = embedding_sums(wiring.embedded, carry, inputs, row, step, dim - step)
            store(inputs, (row, wiring.pair_column + step), share * (total * total - squares), dim - step)


@inline
def put_rows(
    across: Floats, down: Floats, row: int, column: int, down_column: int, upper: float, lower: float, paired: bool
) -> None:
    """Store vectors of rows `row` and `row + 1` as operands. In bfloat16, `across` pairs columns and `down` rows."""
    if paired:
        store_halves(across, (row, column >> 1), upper)
        store_halves(across, (row + 1, column >> 1), lower)
        store(down, (row >> 1, down_column + column), pair(upper, lower))
    else:
        store(down, (row, down_column + column), upper)
        store(down, (row + 1, down_column + column), lower)


@inline
def left_operand(across: Floats, down: Floats, column: int, down_column: int, paired: bool) -> tuple[int, int, int]:
    """What `put_rows` stored, from `column` on."""
    if paired:
        return address(across, (0, column >> 1)), across.shape[1], 1
    return address(down, (0, down_column + column)), down.shape[1], 1


@routine
def run_layers(
    wiring: Wiring,
    weights: Weights,
    packed: Floats,
    carry: Floats,
    rows: Indices,
    work: Scratch,
    lane: int,
    context: bool,
) -> None:
    """Add the deep part to the logits. For a `context`, stop at the first product, and leave out the pair term."""
    if len(wiring.layers) == 0:
        return
    inputs, sums, across, kept = work.inputs[lane], work.sums[lane], work.across[lane], work.kept[lane]
    height, paired = whole_steps(len(rows)), wiring.paired
    if not context:
        add_pair_term(wiring, carry, inputs, len(rows), weights.embeddings.shape[1])
    for row in range(0, height, 2):
        for run in range(len(wiring.runs)):
            for column in range(wiring.runs[run, 0], wiring.runs[run, 1], LANES):
                put_rows(
                    across, kept, row, column, 0, load(inputs, (row, column)), load(inputs, (row + 1, column)), paired
                )

    out, shift = (address(sums, (0, 0)), sums.shape[1]), int(paired)
    for layer in range(len(wiring.layers)):
        depth, units, start, source = layer_sizes(wiring.layers, layer)
        for run in range(max(len(wiring.runs), 1) if layer == 0 else 1):
            begin, end = 0, depth if layer else 0
            if layer == 0 and len(wiring.runs):
                begin, end = wiring.runs[run, 0], wiring.runs[run, 1]
            right = address(packed, start + (begin >> shift) * LANES), depth * LANES, LANES
            left = left_operand(across, kept, begin, source, paired)
            matmul(out, left, right, height, (end - begin) >> shift, units, paired, run > 0)
        if context:
            return
        last, biases = layer == len(wiring.layers) - 1, start + depth * units
        carried, logits = float32(layer == 0), work.logits[lane]
        for row in range(0, height, 2):
            for column in range(0, units, LANES):
                bias = load(weights.layers, biases + column) + carried * load(carry, (FIRST_LAYER, column))
                upper, lower = load(sums, (row, column)) + bias, load(sums, (row + 1, column)) + bias
                if last:
                    store(logits, (row, column), load(logits, (row, column)) + upper)
                    store(logits, (row + 1, column), load(logits, (row + 1, column)) + lower)
                    continue
                put_rows(across, kept, row, column, source + depth, at_least(upper, 0.0), at_least(lower, 0.0), paired)


@inline
def layer_sizes(layers: Indices, layer: int) -> tuple[int, int, int, int]:
    return layers[layer, 0], layers[layer, 1], layers[layer, 2], layers[layer, 3]


@routine
def pack_band(layers: Floats, packed: Floats, depth: int, units: int, start: int, band: int, paired: bool) -> None:
    """Copy 16 rows of a layer's weights into strips of 16 columns, which a product reads straight through."""
    for column in range(0, units, LANES):
        strip = start + column * depth
        for row in range(band, band + LANES, 2):
            upper, lower = load(layers, start + row * units + column), load(layers, start + (row + 1) * units + column)
            if paired:
                store(packed, strip + (row >> 1) * LANES, pair(upper, lower))
            else:
                store(packed, strip + row * LANES, upper)
                store(packed, strip + (row + 1) * LANES, lower)
