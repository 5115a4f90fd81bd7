"""The backward pass over one chunk of rows: from the logits' gradients to those of every weight."""

from typing import NamedTuple

from numba import float32

from widedeep.batch import Doubles, Floats
from widedeep.kernels.jit import routine
from widedeep.kernels.tile import matmul
from widedeep.kernels.vector import LANES, address, load, pair, splat, store, transpose, where_nonzero
from widedeep.network.forward import embedding_sums, layer_sizes, left_operand, put_rows, whole_steps
from widedeep.network.lookups import RowSums
from widedeep.network.wiring import Scratch, Wiring


class Gradients(NamedTuple):
    """Each lane's sums over its rows of the batch."""

    layers: Floats  # [lanes, as the weights]
    embeddings: RowSums
    wide: RowSums
    deltas: Floats  # [lanes, CHUNK, widest]: the gradient of the current layer's output; paired by row in bfloat16
    losses: Doubles  # [lanes, 16]


@routine
def run_backward(
    wiring: Wiring,
    transposed: Floats,
    carry: Floats,
    rows: int,
    dim: int,
    work: Scratch,
    gradients: Floats,
    deltas: Floats,
    lane: int,
    add: bool,
) -> None:
    """Turn the logits' gradients into the layers' (adding to them with `add`), and the input's, left in `work.sums`."""
    sums, across, kept = work.sums[lane], work.across[lane], work.kept[lane]
    height, paired, shift = whole_steps(rows), wiring.paired, int(wiring.paired)
    # A unit passes a gradient if it was active. In bfloat16, two rows' activations share a word.
    upper_bits, lower_bits = (0x7FFF, 0x7FFF0000) if paired else (0x7FFFFFFF, 0x7FFFFFFF)
    for layer in range(len(wiring.layers) - 1, -1, -1):
        depth, units, start, source = layer_sizes(wiring.layers, layer)
        last, biases = layer == len(wiring.layers) - 1, start + depth * units
        incoming = work.logits[lane] if last else sums
        for column in range(0, units, LANES):
            total = load(gradients, biases + column) if add else splat(0.0)
            for row in range(0, height, 2):
                upper, lower = load(incoming, (row, column)), load(incoming, (row + 1, column))
                if not last:
                    active = source + depth + column
                    upper = where_nonzero(upper, load(kept, (row >> shift, active)), upper_bits)
                    lower = where_nonzero(lower, load(kept, (row + 1 >> shift, active)), lower_bits)
                total += upper + lower
                put_rows(across, deltas, row, column, 0, upper, lower, paired)
            store(gradients, biases + column, total)

        activations = address(kept, (0, source)), 1, kept.shape[1]
        right = address(deltas, (0, 0)), LANES, deltas.shape[1]
        matmul((address(gradients, start), units), activations, right, depth, height >> shift, units, paired, add)
        left, right = left_operand(across, deltas, 0, 0, paired), (address(transposed, start), units * LANES, LANES)
        out, width = (address(sums, (0, 0)), sums.shape[1]), depth if layer else wiring.learned_width
        matmul(out, left, right, height, units >> shift, width, paired, layer < 0)

    if wiring.pair_column >= 0:
        inputs, share = work.inputs[lane], float32(dim / wiring.pair_column)
        for row in range(rows):
            for step in range(0, dim, LANES):
                count = dim - step
                total, _ = embedding_sums(wiring.embedded, carry, inputs, row, step, count)
                outer = share * load(sums, (row, wiring.pair_column + step), count)
                for column in range(step, wiring.pair_column, dim):
                    others = total - load(inputs, (row, column), count)
                    store(sums, (row, column), load(sums, (row, column), count) + outer * others, count)


@routine
def transpose_band(layers: Floats, transposed: Floats, units: int, start: int, band: int, paired: bool) -> None:
    """Copy 16 rows of a layer's weights into one strip of the transposed matrix."""
    strip = start + band * units
    for column in range(0, units, LANES):
        square = strip + (column >> int(paired)) * LANES
        transpose(transposed, square, layers, strip + column, units)
        if paired:
            for row in range(0, LANES * LANES, 2 * LANES):
                words = pair(load(transposed, square + row), load(transposed, square + row + LANES))
                store(transposed, square + (row >> 1), words)
