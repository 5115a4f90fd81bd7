"""The update rules. Each takes a weight's gradient, summed over the batch, and steps once.

A table's rules take `count` touches: each row to step, and the place of its gradient.
"""

import math
from typing import NamedTuple

from numba import float32, uint32

from widedeep.batch import Floats, Ids
from widedeep.kernels.jit import inline, routine
from widedeep.kernels.keytable import AHEAD
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.vector import LANES, at_least, load, sqrt, store
from widedeep.network.lookups import prefetch_row
from widedeep.network.weights import Weights
from widedeep.network.wiring import ENTRY, PLACE


class Rules(NamedTuple):
    """The optimisers' settings. All but `adam` must be floats, so that one compiled kernel serves them all."""

    wide_rate: float = 0.05
    wide_start: float = 0.1  # what the sums of squared gradients start from
    l1: float = 0.5
    l2: float = 0.0
    embedding_rate: float = 0.05
    embedding_start: float = 0.1
    shrink: float = 0.0  # each step takes this, times its id's rarity, off an embedding
    layer_rate: float = 0.05
    layer_start: float = 0.1
    adam: bool = False  # AdamW for the layers, in place of AdaGrad
    weight_decay: float = 0.0
    averaging: float = 0.0  # the share of the averaged layers that survives a step


class Moments(NamedTuple):
    """The optimisers' memory."""

    embedding_squares: Floats  # sums of squared gradients
    ftrl: Floats  # [wide rows, 2 * outputs]: z and n, side by side
    layer_squares: Floats
    layer_means: Floats
    layer_average: Floats  # the running average of the layers' weights: these are the ones that score


def new_moments(weights: Weights) -> Moments:
    rows, outputs = weights.wide.shape
    squares, means, average = (aligned_zeros(len(weights.layers)) for _ in range(3))
    average[:] = weights.layers
    return Moments(aligned_zeros(*weights.embeddings.shape), aligned_zeros(rows, 2 * outputs), squares, means, average)


@routine
def step_wide(wide: Floats, state: Floats, touches: Ids, count: int, gradients: Floats, rules: Rules) -> None:
    """FTRL-Proximal (McMahan et al. 2013, algorithm 1), in TensorFlow's form. L1 makes weak weights exactly zero."""
    rows, places = touches[ENTRY], touches[PLACE]
    start, per_rate = float32(rules.wide_start), float32(1 / rules.wide_rate)
    l1, l2 = float32(rules.l1), float32(2 * rules.l2)
    for touch in range(count):
        upcoming = rows[touch + AHEAD]
        prefetch_row(wide, upcoming)
        prefetch_row(state, upcoming)
        row, place = uint32(rows[touch]), uint32(places[touch])
        for output in range(wide.shape[1]):
            gradient, z, n = gradients[place, output], state[row, 2 * output], state[row, 2 * output + 1]
            root = math.sqrt(start + n + gradient * gradient)
            z += gradient - gradient * gradient / (root + math.sqrt(start + n)) * per_rate * wide[row, output]
            state[row, 2 * output], state[row, 2 * output + 1] = z, n + gradient * gradient
            wide[row, output] = (min(max(z, -l1), l1) - z) / (root * per_rate + l2)


@inline
def adagrad(weight: float, squares: float, gradient: float, rate: float, start: float) -> tuple[float, float]:
    """AdaGrad (Duchi et al. 2011) on vectors: the new weights and sums of squares."""
    squares = squares + gradient * gradient
    return weight - rate * gradient / sqrt(start + squares), squares


@routine
def step_embeddings(
    table: Floats, squares: Floats, rarity: Floats, touches: Ids, count: int, gradients: Floats, rules: Rules
) -> None:
    """AdaGrad on the rows that the batch touched. Shrinking them here is weight decay without walking the table."""
    rows, places = touches[ENTRY], touches[PLACE]
    rate, start, dim = float32(rules.embedding_rate), float32(rules.embedding_start), table.shape[1]
    for touch in range(count):
        upcoming = rows[touch + AHEAD]
        prefetch_row(table, upcoming)
        prefetch_row(squares, upcoming)
        prefetch_row(gradients, places[touch + AHEAD])
        row, place = uint32(rows[touch]), uint32(places[touch])
        kept = float32(1.0) - float32(rules.shrink) * rarity[row] if len(rarity) else float32(1.0)
        for column in range(0, dim, LANES):
            at, left = (row, column), dim - column
            gradient = load(gradients, (place, column), left)
            weight, total = adagrad(kept * load(table, at, left), load(squares, at, left), gradient, rate, start)
            store(table, at, weight, left)
            store(squares, at, total, left)


@routine
def step_layers(
    layers: Floats, moments: Moments, gradients: Floats, lanes: int, begin: int, end: int, step: int, rules: Rules
) -> None:
    """Step `layers[begin:end]` on the first `lanes` gradients, by AdaGrad or AdamW (Loshchilov and Hutter 2019)."""
    rate, start = float32(rules.layer_rate), float32(rules.layer_start)
    decayed = float32(1 - rules.layer_rate * rules.weight_decay)
    adam_rate = float32(rules.layer_rate * math.sqrt(1 - 0.999 ** float(step + 1)) / (1 - 0.9 ** float(step + 1)))
    survives = float32(min(rules.averaging, step / (step + 9)))
    for at in range(begin, end, LANES):
        gradient, weight = load(gradients, (0, at)), load(layers, at)
        for lane in range(1, lanes):
            gradient += load(gradients, (lane, at))
        if rules.adam:
            # The floor, and adding and removing 1e-20, keep a dead unit's moments from turning into slow denormals.
            mean = 0.9 * load(moments.layer_means, at) + 0.1 * gradient + 1e-20 - 1e-20
            squares = at_least(0.999 * load(moments.layer_squares, at) + 0.001 * gradient * gradient, 1e-30)
            weight = decayed * weight - adam_rate * mean / (sqrt(squares) + 1e-6)
            store(moments.layer_means, at, mean)
        else:
            weight, squares = adagrad(weight, load(moments.layer_squares, at), gradient, rate, start)
        store(layers, at, weight)
        store(moments.layer_squares, at, squares)
        if rules.averaging:
            store(moments.layer_average, at, weight + survives * (load(moments.layer_average, at) - weight))
