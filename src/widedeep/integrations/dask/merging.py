"""The merge rule: how what several workers learned from one state becomes one state again.

The layers are averaged. A table row is not, since that would dilute a rare row by the workers that never saw it; nor
is it summed, since each worker takes a common row all the way to its optimum. A worker whose gradients had the
squares `added` closes about the share 1 - exp(-pace) of a row's gap, where pace = rate * added / sqrt(all squares),
because squared gradients estimate the curvature. One machine would have closed 1 - exp(-the sum of the paces). So the
workers' moves are summed, and scaled by the ratio of the two: 1 for a rare row, and 1 / workers for a common one.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from numba import float32

from widedeep.batch import Floats, Ids
from widedeep.kernels.jit import kernel
from widedeep.kernels.memory import aligned_zeros
from widedeep.network.optimisers import Moments, Rules
from widedeep.network.weights import Weights
from widedeep.training.state import State

_LAYERS = ("layers", "layer_squares", "layer_means", "layer_average")


class Touched(NamedTuple):
    rows: Ids  # rising
    sums: Floats  # [rows, 2 * width + 2]: the move, the squares added, the pace, and the share of the gap closed


class Change(NamedTuple):
    """What some workers did in one round. Every field is a sum over them."""

    embeddings: Touched
    wide: Touched
    layers: Floats  # [_LAYERS, weights]
    workers: int
    loss: float


def copy_of(state: State) -> State:
    """Of the arrays that steps write to."""
    arrays = {"statistics": state.weights.statistics[:0]}
    for name, array in state.arrays().items():
        arrays[name] = aligned_zeros(*array.shape)
        arrays[name][:] = array
    return State(Weights(*map(arrays.pop, Weights._fields)), Moments(**arrays))


def difference(before: State, after: State, rules: Rules, loss: float) -> Change:
    embeddings = ((state.weights.embeddings, state.moments.embedding_squares) for state in (before, after))
    wide = (_unanchored(state.moments.ftrl, before.weights.wide, rules) for state in (before, after))
    return Change(
        _touched(*embeddings, rate=rules.embedding_rate, start=rules.embedding_start),
        _touched(*wide, rate=rules.wide_rate, start=rules.wide_start),
        np.stack([after.arrays()[name] - before.arrays()[name] for name in _LAYERS]),
        1,
        loss,
    )


def added(*changes: Change) -> Change:
    embeddings, wide, layers, workers, losses = zip(*changes, strict=True)
    return Change(reduce(_union, embeddings), reduce(_union, wide), reduce(np.add, layers), sum(workers), sum(losses))


def merged(state: State, rules: Rules, *changes: Change) -> State:
    """A new state: this one, after the changes that workers made to their copies of it."""
    state, (embeddings, wides, layers, workers, _) = copy_of(state), zip(*changes, strict=True)
    weights, moments, (rows, sums) = state.weights, state.moments, reduce(_union, wides)
    for name, total in zip(_LAYERS, reduce(np.add, layers), strict=True):
        is_sum = name == "layer_squares" and not rules.adam  # AdaGrad's are a sum over rows, and Adam's a mean
        state.arrays()[name] += total if is_sum else total / np.float32(sum(workers))
    _move(weights.embeddings, moments.embedding_squares, *embeddings)

    wide, ftrl = weights.wide.take(rows, 0), moments.ftrl.take(rows, 0)
    pull, squares = _unanchored(ftrl, wide, rules)
    _move(pull, squares, Touched(np.arange(len(rows), dtype=np.int32), sums))
    stiffness = _stiffness(squares, rules)
    z = pull - wide * stiffness
    ftrl[:, ::2], ftrl[:, 1::2] = z, squares
    moments.ftrl[rows], weights.wide[rows] = ftrl, (z.clip(-rules.l1, rules.l1) - z) / (stiffness + 2 * rules.l2)
    return state


def _move(values: Floats, squares: Floats, *changes: Touched) -> None:
    paces = np.zeros((len(values), 2), np.float32)
    for rows, sums in changes:
        paces[rows] += sums[:, -2:]
    for rows, sums in changes:
        _apply(values, squares, rows, sums, paces)


def _unanchored(ftrl: Floats, wide: Floats, rules: Rules) -> tuple[Floats, Floats]:
    """FTRL's z, less the part that only holds the weights at `wide`; and its n.

    That part grows as sqrt(n). Summed over workers it would outgrow the merged sqrt(n), and so inflate the weights.
    """
    squares = ftrl[:, 1::2].copy()
    return ftrl[:, ::2] + wide * _stiffness(squares, rules), squares


def _stiffness(squares: Floats, rules: Rules) -> Floats:
    return np.sqrt(rules.wide_start + squares) / rules.wide_rate


def _touched(*tables: tuple[Floats, Floats], rate: float, start: float) -> Touched:
    """`tables` are the values and the squares, before and after."""
    before, after = tables
    rows, sums = _room(len(before[0]), 2 * before[0].shape[1] + 2)
    count = _subtract(*before, *after, rate, start, rows, sums)
    return Touched(rows[:count], sums[:count])


def _union(first: Touched, second: Touched) -> Touched:
    rows, sums = _room(len(first.rows) + len(second.rows), first.sums.shape[1])
    count = _add(*first, *second, rows, sums)
    return Touched(rows[:count], sums[:count])


def _room(rows: int, width: int) -> Touched:
    """Pages that are never written take no memory."""
    return Touched(np.empty(rows, np.int32), np.empty((rows, width), np.float32))


@kernel
def _subtract(
    old: Floats, old_squares: Floats, new: Floats, squares: Floats, rate: float, start: float, rows: Ids, sums: Floats
) -> int:
    count, width = 0, old.shape[1]
    for row in range(len(old)):
        changed = False
        for column in range(width):
            changed |= (new[row, column] != old[row, column]) | (squares[row, column] != old_squares[row, column])
        if changed:
            pace = float32(0)
            for column in range(width):
                sums[count, column] = new[row, column] - old[row, column]
                sums[count, width + column] = squares[row, column] - old_squares[row, column]
                pace += sums[count, width + column] / math.sqrt(float32(start) + squares[row, column])
            pace *= float32(rate)
            rows[count], sums[count, 2 * width], sums[count, 2 * width + 1] = row, pace, -math.expm1(-pace)
            count += 1
    return count


@kernel
def _add(first_rows: Ids, first: Floats, second_rows: Ids, second: Floats, rows: Ids, sums: Floats) -> int:
    count = left = right = 0
    while left < len(first) or right < len(second):
        in_first = right == len(second) or (left < len(first) and first_rows[left] <= second_rows[right])
        in_second = left == len(first) or (right < len(second) and second_rows[right] <= first_rows[left])
        rows[count] = first_rows[left] if in_first else second_rows[right]
        for column in range(sums.shape[1]):
            sums[count, column] = first[left, column] if in_first else float32(0)
        for column in range(sums.shape[1] if in_second else 0):
            sums[count, column] += second[right, column]
        count, left, right = count + 1, left + in_first, right + in_second
    return count


@kernel
def _apply(values: Floats, squares: Floats, rows: Ids, sums: Floats, paces: Floats) -> None:
    width = values.shape[1]
    for place in range(len(rows)):
        pace, closed = paces[rows[place], 0], paces[rows[place], 1]
        scale = -math.expm1(-pace) / closed if closed > 1e-9 else float32(1)
        for column in range(width):
            values[rows[place], column] += scale * sums[place, column]
            squares[rows[place], column] += sums[place, width + column]
