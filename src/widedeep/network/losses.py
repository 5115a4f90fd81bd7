"""From logits to scores, and to the loss and its gradient."""

import math

import numpy as np
from numba import float32

from widedeep.batch import Doubles, Floats, Indices
from widedeep.config import Task
from widedeep.kernels.jit import routine
from widedeep.network.forward import whole_steps

BINARY, REGRESSION, MULTICLASS, RANKING = range(4)
LOSSES = {"binary": BINARY, "regression": REGRESSION, "multiclass": MULTICLASS}


def activate(logits: Floats, task: Task) -> Doubles:
    """Probabilities, or for regression the standardised values."""
    scores = logits.astype(np.float64)
    if task == "binary":
        return 1 / (1 + np.exp(-np.maximum(scores, -700.0)))
    if task == "multiclass":
        scores = np.exp(scores - scores.max(1, keepdims=True))
        scores /= scores.sum(1, keepdims=True)
    return scores


@routine
def _rank(labels: Floats, weights: Floats, rows: Indices, logits: Floats) -> float:
    """Sampled softmax (Bengio and Senecal 2008) over each group: a positive row and the negatives that follow it.

    `labels` has two columns: 1 for a positive, and the log of the chance that the row's item is drawn as a negative.
    """
    total, begin = 0.0, 0
    while begin < len(rows):
        end = begin + 1
        while end < len(rows) and labels[rows[end], 0] == 0:
            end += 1
        weight = weights[rows[begin]] * labels[rows[begin], 0]  # negatives cut off from their positive teach nothing
        top, mass = float32(-1e30), float32(0.0)
        for row in range(begin, end):
            logits[row, 0] -= labels[rows[row], 1]
            top = max(top, logits[row, 0])
        total += weight * (top - logits[begin, 0])
        for row in range(begin, end):
            logits[row, 0] = math.exp(max(logits[row, 0] - top, float32(-30.0)))
            mass += logits[row, 0]
        total += weight * math.log(mass)
        for row in range(begin, end):
            logits[row, 0] = weight * (logits[row, 0] / mass - float32(row == begin))
        begin = end
    return total


@routine
def differentiate(loss: int, outputs: int, labels: Floats, weights: Floats, rows: Indices, logits: Floats) -> float:
    """Replace the logits by the gradient of the weighted, summed loss, and return that loss.

    For every loss the gradient is weight * (score - label). A missing label has none.
    """
    total = _rank(labels, weights, rows, logits) if loss == RANKING else 0.0
    for row in range(0 if loss == RANKING else len(rows)):
        weight = weights[rows[row]]
        if loss == MULTICLASS:
            label, top, mass = int(labels[rows[row], 0]), logits[row, 0], float32(0.0)
            for output in range(outputs):
                top = max(top, logits[row, output])
            total += weight * (top - logits[row, label])
            for output in range(outputs):
                logits[row, output] = math.exp(logits[row, output] - top)
                mass += logits[row, output]
            total += weight * math.log(mass)
            for output in range(outputs):
                logits[row, output] = weight * (logits[row, output] / mass - float32(output == label))
            continue
        for output in range(outputs):
            logit, target = logits[row, output], labels[rows[row], output]
            if math.isnan(target):
                logits[row, output] = 0.0
            elif loss == BINARY:
                odds = math.exp(-abs(logit))
                score = (float32(1.0) if logit >= 0 else odds) / (float32(1.0) + odds)
                logits[row, output] = weight * (score - target)
                total += weight * (math.log(float32(1.0) + odds) + (logit if logit > 0 else 0) - logit * target)
            else:
                logits[row, output] = weight * (logit - target)
                total += weight * 0.5 * (logit - target) ** 2
    for row in range(len(rows), whole_steps(len(rows))):
        for output in range(outputs):
            logits[row, output] = 0.0
    return total
