"""The last step of training: check that the weights make sense, and set the bias so that scores are calibrated.

The last few batches leave the mean score a few per cent off. One more number, fitted on many rows, removes that.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from widedeep.batch import Block, Doubles, Floats, Targets
from widedeep.errors import WideDeepError
from widedeep.network.layout import Layout
from widedeep.network.losses import activate
from widedeep.network.scorer import Scorer
from widedeep.network.weights import Weights
from widedeep.training.blocks import Hand, RowSet, Summarise
from widedeep.training.statistics import Folding, Statistics

_ENOUGH_CURVATURE = 10_000  # about the count of the rarer class at which the bias is known within 1%
_MOST_SCORES, _MOST_BLOCKS = 4_000_000, 16
_MOST_LOSS = 3.0  # times a constant's, plus one


def diverged() -> WideDeepError:
    return WideDeepError(
        "Training diverged: the model fits worse than a constant. Lower `learning_rate`, `embedding_rate` or "
        "`wide_rate`, or if `scaling` is 'none', scale the numbers."
    )


class Fit:
    """A model's logits on rows that it has learned. Each row sees the statistics that it saw in training."""

    def __init__(
        self, layout: Layout, weights: Weights, statistics: Statistics, sets: Sequence[RowSet], summarise: Summarise
    ) -> None:
        self._layout, share = layout, _enough(layout) / sum(blocks.rows for blocks in sets)
        work = partial(_score, layout, weights._replace(statistics=statistics.by_fold), statistics.folding, share)
        logits, targets = zip(*summarise(sets, work, list.extend), strict=True)
        self.logits, joined = np.concatenate(logits), Targets.join(targets)
        labels = joined.labels == np.arange(layout.outputs) if layout.task == "multiclass" else joined.labels
        self._labels, self._weights = (
            np.nan_to_num(labels).astype(np.float32),
            joined.weights[:, None] * ~np.isnan(labels),
        )

    def check(self) -> None:
        constant = np.broadcast_to(np.array(self._layout.offset, np.float32), self.logits.shape)
        if not self._loss(self.logits) <= _MOST_LOSS * self._loss(constant) + 1:
            raise diverged()

    def shift(self, stiffness: float) -> Doubles:
        """What to add to the logits, by Newton's method. `stiffness` is the precision of a belief that it is 0."""
        shift, task = np.zeros(self._layout.outputs), self._layout.task
        for _ in range(1 if task == "regression" else 6):
            scores = activate(self.logits + shift, task)
            curvature = self._weights * (1 if task == "regression" else scores * (1 - scores))
            slope = (self._weights * (scores - self._labels)).sum(0) + stiffness * shift
            # A softmax's logits move each other, so a full step on each would overshoot.
            shift -= (slope / (curvature.sum(0) + stiffness)).clip(-1, 1) * (0.6 if task == "multiclass" else 1)
        return shift

    def _loss(self, logits: Floats) -> float:
        if not np.isfinite(logits).all():
            return np.inf
        scores, task = activate(logits, self._layout.task), self._layout.task
        if task == "regression":
            losses = np.square(scores - self._labels) / 2
        else:
            losses = -self._labels * np.log(scores + 1e-30) - (task == "binary") * (1 - self._labels) * np.log(
                1 - scores + 1e-30
            )
        return float((self._weights * losses).sum() / self._weights.max(1).sum())


def _enough(layout: Layout) -> float:
    """How many rows it takes to know the bias well."""
    priors = activate(np.array([layout.offset], np.float32), layout.task)[0]
    curvature = 0.25 if layout.task == "regression" else np.median(priors * (1 - priors))
    return min(_ENOUGH_CURVATURE / curvature, _MOST_SCORES / layout.outputs)


def _score(
    layout: Layout, weights: Weights, folding: Folding, share: float, hand: Hand
) -> list[tuple[Floats, Targets]]:
    """The logits and targets of a share of the rows. The statistics in `weights` are by fold."""
    scored = []
    for block in _share_of(hand, share):
        folds = folding.of(block.targets) if layout.counted else np.zeros(block.rows, int)
        for fold in np.unique(folds):
            rows, seen = np.flatnonzero(folds == fold), weights.statistics[fold :: folding.folds].copy()
            scorer = Scorer(layout, weights._replace(statistics=seen), shortcuts=False)
            scored.append((scorer.logits(block.batch.take(rows), hand.threads), block.targets.take(rows)))
    return scored


def _share_of(hand: Hand, share: float) -> Iterator[Block]:
    """The same share of each set, spread over several of its blocks."""
    for blocks, rows in zip(hand.sets, hand.rows, strict=True):
        wanted = int(np.ceil(min(share, 1) * rows))
        for block in blocks:
            taken = min(wanted, block.rows, int(np.ceil(max(share * block.rows, share * rows / _MOST_BLOCKS))))
            yield block if taken == block.rows else block.take(np.arange(taken) * block.rows // taken)
            if not (wanted := wanted - taken):
                break
