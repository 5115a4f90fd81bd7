"""Quality measures over a stream of scored rows, in bounded memory. Weights and ties follow scikit-learn."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import IO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from widedeep.batch import Doubles, Indices, Keys
from widedeep.config import Task

EXACT_ROWS = 4_000_000
"""AUC is exact up to this many rows. Past it, scores whose odds are within about 0.02% count as tied."""
HELD_ROWS = 1_000_000
"""Grouped rows past this many wait on disk."""

_BIN_SHIFT = 11  # of the 31 bits of float32 odds, a bin keeps the exponent and 12 bits of the fraction
_BINS = 1 << (31 - _BIN_SHIFT)
_PARTITION_BITS = 12
_GROUPED_ROW = np.dtype([("group", "u8"), ("score", "f8"), ("weight", "f4"), ("positive", "?")])


def auc(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The chance that a positive row outscores a negative one, a tie counting half. NaN without both classes.

    >>> auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    labels, scores, weights = _labelled(labels, scores, weights)
    if not len(scores) or np.isnan(scores).any():
        return math.nan
    order = scores.argsort()
    ties = _run_starts(scores[order])
    weights = weights[order].astype(np.float64)
    positives = weights * labels[order]
    return _area(np.add.reduceat(positives, ties), np.add.reduceat(weights - positives, ties))


class Evaluation:
    """The measures of one task. `names` are the label columns' names (for multiclass they are not used)."""

    def __init__(self, task: Task, names: Sequence[str], grouped: bool) -> None:
        self._task = task
        self._names = ("",) if task == "multiclass" else tuple(names)
        self._rows = 0
        self._measures = [_Measures(task, grouped) for _ in self._names]

    def add(self, scores: NDArray, labels: NDArray, weights: NDArray, groups: Keys) -> None:
        """Count scores [rows, outputs] against labels [rows, label columns]. NaN labels are skipped."""
        known = ~np.isnan(labels)
        self._rows += int(known.any(1).sum())
        for column, measures in enumerate(self._measures):
            rows = np.flatnonzero(known[:, column] & (weights > 0))
            own_scores = scores[rows] if self._task == "multiclass" else scores[rows, column]
            measures.add(labels[rows, column], own_scores, weights[rows], groups[rows])

    def merge(self, other: "Evaluation") -> None:
        """Count the other's rows too. The other is left as it was."""
        self._rows += other._rows
        for mine, theirs in zip(self._measures, other._measures, strict=True):
            mine.merge(theirs)

    def result(self) -> dict[str, float]:
        """With several labels, a plain key is the mean over the labels that have the measure."""
        results = [measures.result() for measures in self._measures]
        summary: dict[str, float] = {"rows": self._rows}
        for key in results[0]:
            defined = [result[key] for result in results if not math.isnan(result[key])]
            summary[key] = _ratio(sum(defined), len(defined))
        if any(measures.diverged for measures in self._measures):
            summary |= dict.fromkeys(results[0], math.nan)
        if len(results) > 1:
            for name, result in zip(self._names, results, strict=True):
                summary |= {f"{key}/{name}": value for key, value in result.items()}
        return summary


class _Measures:
    """Everything about one label column."""

    def __init__(self, task: Task, grouped: bool) -> None:
        self._task = task
        self._sums = np.zeros(4)  # of the weights, then of the weighted terms that `add` lists
        self._ranking = _Ranking()
        self._groups = _Groups() if grouped and task == "binary" else None

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self._sums).all()

    def add(self, labels: NDArray, scores: NDArray, weights: NDArray, groups: Keys) -> None:
        if self._task == "binary":
            terms = [row_log_losses(labels, scores), scores, labels]
            self._ranking.add(labels > 0, scores, weights)
            if self._groups:
                self._groups.add(np.rec.fromarrays([groups, scores, weights, labels > 0], dtype=_GROUPED_ROW))
        elif self._task == "regression":
            errors = scores.astype(np.float64) - labels
            terms = [errors**2, np.abs(errors)]
        else:
            terms = [row_log_losses(labels, scores), scores.argmax(1) == labels]
        weights = weights.astype(np.float64)
        self._sums[: 1 + len(terms)] += [weights.sum(), *((weights * term).sum() for term in terms)]

    def merge(self, other: "_Measures") -> None:
        self._sums += other._sums
        self._ranking.merge(other._ranking)
        if self._groups and other._groups:
            for rows in other._groups.whole_groups():
                self._groups.add(rows)

    def result(self) -> dict[str, float]:
        first, second, third = (_ratio(total, self._sums[0]) for total in self._sums[1:])
        if self._task == "regression":
            result = {"rmse": math.sqrt(first), "mae": second}
        elif self._task == "multiclass":
            result = {"logloss": first, "accuracy": second}
        else:
            result = {"auc": self._ranking.auc(), "logloss": first, "calibration": _ratio(second, third)}
            if self._groups:
                result |= self._groups.result()
        return dict.fromkeys(result, math.nan) if self.diverged else result


class _Ranking:
    """The rows themselves while they are few, then each class's weight in fine bins of the odds."""

    def __init__(self) -> None:
        self._held: list[tuple[NDArray, NDArray, NDArray]] = []
        self._rows = 0
        self._bins: Doubles | None = None  # [bins, 2]: negative, positive

    def add(self, positive: NDArray, scores: NDArray, weights: NDArray) -> None:
        self._held.append((positive, scores, weights))
        self._rows += len(scores)
        if self._rows > EXACT_ROWS:
            self._fold()

    def merge(self, other: "_Ranking") -> None:
        if other._bins is not None:
            bins = self._fold()
            bins += other._bins
        for rows in other._held:
            self.add(*rows)

    def auc(self) -> float:
        if self._bins is not None:
            negatives, positives = self._fold().T
            return _area(positives, negatives)
        return auc(*map(np.concatenate, zip(*self._held, strict=True))) if self._held else math.nan

    def _fold(self) -> Doubles:
        if self._bins is None:
            self._bins = np.zeros((_BINS, 2))
        for positive, scores, weights in self._held:
            with np.errstate(divide="ignore"):
                odds = np.abs(scores / (1 - scores)).astype(np.float32)
            # The bits of a float that is not negative sort as its value does.
            cells = 2 * (odds.view(np.int32) >> _BIN_SHIFT) + positive
            np.add.at(self._bins.reshape(-1), cells, weights.astype(np.float64))
        self._held, self._rows = [], 0
        return self._bins


class _Groups:
    """Rows whose groups arrive in any order. They spill to an unlinked file, in runs sorted by the group's hash."""

    def __init__(self) -> None:
        self._held = [np.empty(0, _GROUPED_ROW)]
        self._rows = 0
        self._file: IO[bytes] | None = None
        self._runs: list[Indices] = []  # for each run, the row of the file at which each partition starts

    def add(self, rows: NDArray) -> None:
        self._held.append(rows)
        self._rows += len(rows)
        if self._rows > HELD_ROWS:
            self._spill()

    def result(self) -> dict[str, float]:
        sums = sum((_group_sums(rows) for rows in self.whole_groups() if len(rows)), np.zeros(4))
        return {"group_auc": _ratio(sums[0], sums[1]), "ndcg": _ratio(sums[2], sums[3])}

    def whole_groups(self) -> Iterator[NDArray]:
        """All rows, about `HELD_ROWS` at a time, with no group split."""
        if self._file is None:
            yield np.concatenate(self._held)
            return
        if self._rows:
            self._spill()
        rows_before = sum(run - run[0] for run in self._runs)
        edges = [*_run_starts(np.asarray(rows_before)[:-1] // HELD_ROWS), 1 << _PARTITION_BITS]
        for first, last in pairwise(edges):
            stored = bytearray()
            for run in self._runs:
                self._file.seek(run[first] * _GROUPED_ROW.itemsize)
                stored += self._file.read((run[last] - run[first]) * _GROUPED_ROW.itemsize)
            yield np.frombuffer(stored, _GROUPED_ROW)

    def _spill(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as this object
            weakref.finalize(self, self._file.close)
        rows = np.concatenate(self._held)
        hashes = rows["group"] * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads small keys too
        partitions = (hashes >> np.uint64(64 - _PARTITION_BITS)).astype(np.uint16)
        start = self._file.seek(0, os.SEEK_END) // _GROUPED_ROW.itemsize
        self._file.write(rows.take(partitions.argsort(kind="stable")).tobytes())
        self._runs.append(np.cumsum([start, *np.bincount(partitions, minlength=1 << _PARTITION_BITS)]))
        self._held, self._rows = [], 0


def _group_sums(rows: NDArray) -> Doubles:
    """The numerator and denominator of group AUC, then those of NDCG.

    Group AUC is the mean over groups with both classes, each by its total weight (Zhou et al. 2018, arXiv 1706.06978).
    NDCG is over whole lists: the mean over groups with a positive, each by its rows' mean weight.
    """
    rows = rows.take(_by_group_then_best(rows["group"], rows["score"]))
    groups, ties = _run_starts(rows["group"]), _run_starts(rows["group"], rows["score"])
    first_ties = ties.searchsorted(groups)
    sizes = np.diff(groups, append=len(rows))
    weights = rows["weight"].astype(np.float64)

    tied_positives = np.add.reduceat(weights * rows["positive"], ties)
    tied_negatives = np.add.reduceat(weights * ~rows["positive"], ties)
    above = tied_positives.cumsum() - tied_positives
    above -= above[first_ties].repeat(np.diff(first_ties, append=len(ties)))
    pairs_won = np.add.reduceat(tied_negatives * (above + tied_positives / 2), first_ties)
    positives, negatives = np.add.reduceat(tied_positives, first_ties), np.add.reduceat(tied_negatives, first_ties)
    totals = positives + negatives
    mixed = (positives > 0) & (negatives > 0)
    aucs = pairs_won[mixed] / (positives * negatives)[mixed]

    discounts = 1 / np.log2(2 + np.arange(sizes.max()))
    tied_discounts = np.add.reduceat(discounts[np.arange(len(rows)) - groups.repeat(sizes)], ties)
    tied_hits = np.add.reduceat(rows["positive"].astype(np.int64), ties)
    gains = np.add.reduceat(tied_discounts * tied_hits / np.diff(ties, append=len(rows)), first_ties)
    hits = np.add.reduceat(tied_hits, first_ties)
    ndcgs = gains[hits > 0] / discounts.cumsum()[hits[hits > 0] - 1]
    shares = (totals / sizes)[hits > 0]
    return np.array([(aucs * totals[mixed]).sum(), totals[mixed].sum(), (ndcgs * shares).sum(), shares.sum()])


def _by_group_then_best(groups: Keys, scores: NDArray) -> Indices:
    """As `np.lexsort`, but through unstable sorts, which are vectorised."""
    best_first = (-scores).argsort()
    numbers = np.unique(groups[best_first], return_inverse=True)[1]
    return best_first[np.sort(numbers * len(groups) + np.arange(len(groups))) % len(groups)]


def _labelled(labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None) -> tuple[NDArray, NDArray, NDArray]:
    labels, scores = np.asarray(labels, np.float32), np.asarray(scores)
    weights = np.ones(len(labels), np.float32) if weights is None else np.asarray(weights)
    known = ~np.isnan(labels)
    return (labels, scores, weights) if known.all() else (labels[known], scores[known], weights[known])


def row_log_losses(labels: NDArray, scores: NDArray) -> Doubles:
    """Each row's log loss. A probability is kept above the scores' rounding error, so that the loss is finite."""
    if scores.ndim == 2:
        given = scores[np.arange(len(labels)), labels.astype(np.int64)].astype(np.float64)
    else:
        given = np.abs(1 - labels.astype(np.float64) - scores)
    return -np.log(np.maximum(given, np.finfo(np.result_type(scores, np.float32)).eps))


def _area(positives: Doubles, negatives: Doubles) -> float:
    """AUC from each class's weight at each distinct score, lowest first."""
    return _ratio((positives * (negatives.cumsum() - negatives / 2)).sum(), positives.sum() * negatives.sum())


def _run_starts(*columns: NDArray) -> Indices:
    """Where each run of equal rows starts."""
    changes = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(np.concatenate([[True], changes]))


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else math.nan
