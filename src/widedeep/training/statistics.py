"""History statistics: for each id, how its earlier or other rows were labelled, and how many there were.

A training row must never see its own label. So rows fall into folds, and each table row has a version for each
fold: without `time`, counted from the other folds; with it, folds are periods and see only the earlier ones.
Scoring sees everything. Folds must stay few: near leave-one-out, the gap to the full count gives the label away.
"""

import math
from collections.abc import Sequence
from functools import partial
from operator import iadd
from typing import NamedTuple

import numpy as np
from numba import float32, uint64

from widedeep.batch import UNKNOWN, Batch, Doubles, Floats, Ids, Indices, Targets
from widedeep.kernels.hashing import draws
from widedeep.kernels.jit import inline, kernel
from widedeep.kernels.keytable import AHEAD
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.threads import cores, together
from widedeep.kernels.vector import prefetch
from widedeep.network.layout import Layout
from widedeep.network.losses import activate
from widedeep.network.wiring import ID, LIST, wire
from widedeep.training.blocks import Hand, RowSet, Summarise

MOST_OUTPUTS = 16
"""Statistics follow at most this many classes or labels: the commonest."""

FOLDS = 10
_DAY = 86_400
_SATURATION = 2.0**22  # beyond this count float32 sums drift, and the rate is settled anyway


def period_edges(times: Doubles, warm: bool) -> Doubles | None:
    """The times at which a new fold starts. They are midnights if the log is long enough.

    A model is usually served for the day after its data, so a row should not know its own day either. A warm
    start has earlier days to look at; a first run on a short log has to make do with hours.
    """
    if np.ptp(times) < 2 * _DAY and (warm or not np.ptp(times)):
        return np.zeros(0) if warm else None
    edges = np.quantile(times, np.arange(1, FOLDS) / FOLDS, method="higher")
    if np.ptp(times) >= 2 * _DAY:
        edges = np.round(edges / _DAY) * _DAY
    return np.unique(edges[(edges > times.min()) & (edges <= times.max())])


class Folding(NamedTuple):
    """One way to deal rows into folds."""

    edges: Doubles | None  # from `period_edges`, for a log with times
    seed: int
    draw: int = 0

    @property
    def folds(self) -> int:
        return FOLDS if self.edges is None else len(self.edges) + 1

    def of(self, targets: Targets) -> Ids:
        if self.edges is None:
            return (draws(targets.serials, self.seed, 3, self.draw) * FOLDS).astype(np.int32)
        return np.searchsorted(self.edges, targets.times, "right").astype(np.int32)


class Statistics:
    def __init__(self, layout: Layout, edges: Doubles | None, smoothing: float, seed: int, threads: int) -> None:
        self._layout, self._threads = layout, min(threads, cores())
        self.folding, self.by_time = Folding(edges, seed), edges is not None
        priors = activate(np.array([layout.offset], np.float32), layout.task)[0]
        self._outputs = np.sort(np.argsort(-priors, kind="stable")[: max(layout.statistics - 1, 0)])
        self._priors = priors[self._outputs]
        rarer = (
            np.full(len(self._priors), 0.5)
            if layout.task == "regression"
            else np.minimum(priors, 1 - priors)[self._outputs]
        )
        self._smoothing = smoothing / rarer
        rows, width = layout.shapes["statistics"]
        self.by_fold = aligned_zeros(rows * self.folding.folds, width)
        """The deep inputs that each fold sees."""
        self.totals = np.zeros((rows, width), np.float32)
        """Each id's sums of (label - prior), then its count."""
        self.overall = aligned_zeros(rows, width)
        """The deep inputs that scoring sees."""
        self.earlier = np.zeros((0, width), np.float32)
        """Totals from data before this, which every fold sees."""

    def count(self, sets: Sequence[RowSet], summarise: Summarise, draw: int) -> None:
        """Start again from these rows. `draw` picks one of the ways to deal them into folds."""
        self.folding = self.folding._replace(draw=draw)
        if not self._layout.counted:
            return
        del self.by_fold  # so that two are never held at once
        sums = summarise(sets, partial(_sum_by_fold, self._layout, self.folding, self._outputs, self._priors), iadd)
        rule, threads = (self._priors, self._smoothing, self._layout.task != "regression", self.by_time), self._threads
        together(partial(_finish, sums, self.earlier, self.totals, self.overall, *rule, threads), threads)
        self.by_fold = sums.reshape(-1, self._layout.statistics)


def _sum_by_fold(layout: Layout, folding: Folding, outputs: Indices, priors: Floats, hand: Hand) -> Floats:
    """[rows, folds, statistics]: each id's weighted sums of (label - prior) for these outputs, then its count."""
    slots, (rows, width) = wire(layout, False).counted, layout.shapes["statistics"]
    sums = aligned_zeros(rows, folding.folds, width)
    for batch, targets in hand.blocks():
        labels = targets.labels == outputs if layout.task == "multiclass" else targets.labels[:, outputs]
        added = np.ones((len(labels), width), np.float32)
        added[:, :-1] = np.nan_to_num(labels - priors)
        added *= targets.weights[:, None]
        _add_block(sums, slots, batch, added, folding.of(targets), hand.threads)
    return sums


def tally_wide(layout: Layout, hand: Hand) -> Floats:
    """[wide rows, 2]: the sum of the first label over each entry's rows, and their count. Rules are worded from these.

    Row 0, the bias's, counts every row. For multiclass the sum is of rows in the commonest class.
    """
    slots = wire(layout, False).wide
    slots, sums = slots[slots[:, 0] <= LIST], np.zeros((layout.shapes["wide"][0], 1, 2), np.float32)
    for batch, targets in hand.blocks():
        labels = (
            targets.labels[:, 0] == np.argmax(layout.offset) if layout.task == "multiclass" else targets.labels[:, 0]
        )
        added = np.stack([np.nan_to_num(labels), ~np.isnan(targets.labels[:, 0])], 1).astype(np.float32)
        _add_block(sums, slots, batch, added, np.zeros(batch.rows, np.int32), hand.threads)
        sums[0, 0] += added.sum(0, np.float64)
    return sums[:, 0]


def _add_block(sums: Floats, slots: Indices, batch: Batch, added: Floats, folds: Ids, threads: int) -> None:
    latest, threads = np.zeros(len(sums) if len(batch.items) else 0, np.int32), min(threads, cores())
    together(partial(_add_rows, sums, slots, batch, added, folds, latest, threads), threads)


@kernel
def _add_rows(
    sums: Floats, slots: Indices, batch: Batch, added: Floats, folds: Ids, latest: Ids, parts: int, part: int
) -> None:
    """`latest` starts as zeros, and marks the last row to have each list item: a row counts once for an item."""
    for begin in range(0, len(folds), 4096):
        for slot in range(part, len(slots), parts):
            index, first = uint64(slots[slot, 1]), slots[slot, 2]
            for row in range(begin, min(begin + 4096, len(folds))):
                if slots[slot, 0] == ID:
                    later = uint64(min(row + AHEAD, len(folds) - 1))
                    prefetch(sums, (first + batch.ids[later, index], folds[later], 0))
                    _add(sums, first, batch.ids[row, index], folds[row], added, row)
                else:
                    for item in range(batch.spans[row, index, 0], batch.spans[row, index, 1]):
                        if latest[first + batch.items[item]] != row + 1:
                            latest[first + batch.items[item]] = row + 1
                            _add(sums, first, batch.items[item], folds[row], added, row)


@inline
def _add(sums: Floats, first: int, id_: int, fold: int, added: Floats, row: int) -> None:
    at, version, last = uint64(first + id_), uint64(fold), uint64(sums.shape[2] - 1)
    if id_ != UNKNOWN and sums[at, version, last] < _SATURATION:
        for column in range(last):
            sums[at, version, column] += added[uint64(row), column]
        sums[at, version, last] += added[uint64(row), last]


@kernel
def _finish(
    sums: Floats,
    earlier: Floats,
    totals: Floats,
    overall: Floats,
    priors: Doubles,
    smoothing: Doubles,
    odds: bool,
    periods: bool,
    parts: int,
    part: int,
) -> None:
    """Replace each fold's own sums by the inputs that it sees: the smoothed rate against the prior, and the count."""
    rows, folds, width = sums.shape
    last = width - 1
    for row in range(part * rows // parts, (part + 1) * rows // parts):
        for column in range(width):  # the counts come last, since the other columns read them
            total = earlier[row, column] if len(earlier) else float32(0)
            count = earlier[row, last] if len(earlier) else float32(0)
            for fold in range(folds):
                total, count = total + sums[row, fold, column], count + sums[row, fold, last]
            totals[row, column] = total
            seen = overall[row, column] = _input(total, count, priors, smoothing, column, odds)
            for fold in range(folds - 1, -1, -1):
                own, own_count = sums[row, fold, column], sums[row, fold, last]
                if own_count > 0:
                    seen = _input(total - own, count - own_count, priors, smoothing, column, odds)
                    if periods:
                        total, count = total - own, count - own_count
                sums[row, fold, column] = seen if periods or own_count > 0 else overall[row, column]


@inline
def _input(total: float, count: float, priors: Doubles, smoothing: Doubles, column: int, odds: bool) -> float:
    if count < 1e-4:  # exactly nothing, where rounding could leave a trace of the row's own label
        return float32(0)
    if column == len(priors):
        return math.log(float32(1) + count) * float32(0.25)
    lift, prior = total / (count + smoothing[column]), priors[column]
    if not odds:
        return float32(lift)
    return math.log(float32(max(prior + lift, 1e-9) * (1 - prior) / (max(1 - prior - lift, 1e-9) * prior)))
