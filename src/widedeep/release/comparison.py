"""Paired comparisons of two models on the same rows.

A measure is a mean of one term for each row, or is nearly so (for AUC, DeLong et al. 1988). The standard error of a
difference follows from the terms' differences, summed by cluster where rows are not independent.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from widedeep.batch import Doubles, Indices

CONFIDENCE = 0.95
FEWEST = 30
"""With fewer clusters than this, in all or with either class, a normal approximation is not to be trusted."""
_Z = NormalDist().inv_cdf(CONFIDENCE)


class Comparison(NamedTuple):
    """`harm` is how much worse NEW is, in the margin's units. With `CONFIDENCE`, it is at most `most_harm`."""

    measure: str
    new: float
    live: float
    harm: float
    most_harm: float
    margin: float

    @property
    def verdict(self) -> str:
        return "pass" if self.most_harm <= self.margin else "worse" if self.harm > self.margin else "unsure"


class Sample:
    """The rows' weights, and the cluster of each."""

    def __init__(self, weights: np.ndarray, clusters: np.ndarray | None = None) -> None:
        self.shares: Doubles = weights / weights.sum(dtype=np.float64)
        self.clusters: Indices = np.arange(len(weights))
        if clusters is not None:
            self.clusters = np.unique(clusters, return_inverse=True)[1]

    def size(self, rows: np.ndarray | slice = slice(None)) -> float:
        """How many independent rows of equal weight these are worth (Kish's effective size)."""
        totals = np.bincount(self.clusters[rows], self.shares[rows])
        return float(totals.sum() ** 2 / (totals @ totals)) if len(totals) else 0.0

    def mean(self, terms: np.ndarray) -> float:
        return float(self.shares @ terms)

    def reach(self, terms: np.ndarray) -> float:
        """How far the confidence bound on the terms' mean lies from that mean."""
        totals = np.bincount(self.clusters, self.shares * (terms - self.mean(terms)))
        return _Z * float(np.sqrt(totals @ totals * len(totals) / max(len(totals) - 1, 1)))


def compare_gains(measure: str, sample: Sample, new: Doubles, live: Doubles, margin: float) -> Comparison:
    """For terms of which more is better."""
    harm, reach = sample.mean(live - new), sample.reach(live - new)
    return Comparison(measure, sample.mean(new), sample.mean(live), harm, harm + reach, margin)


def compare_losses(measure: str, sample: Sample, new: Doubles, live: Doubles, margin: float) -> Comparison:
    """Harm is a share of the live model's loss."""
    scale = max(sample.mean(live), 1e-300)
    harm, reach = sample.mean(new - live) / scale, sample.reach(new - live) / scale
    return Comparison(measure, sample.mean(new), sample.mean(live), harm, harm + reach, margin)


def auc_terms(sample: Sample, positive: np.ndarray, scores: Doubles) -> Doubles:
    """Terms whose mean is the AUC, and which vary as it does: each is the AUC plus that row's influence on it."""
    places = np.unique(scores, return_inverse=True)[1]
    rate = sample.mean(positive)
    positives = np.bincount(places, sample.shares * positive) / rate
    negatives = np.bincount(places, sample.shares * ~positive) / (1 - rate)
    beaten, beating = negatives.cumsum() - negatives / 2, 1 - positives.cumsum() + positives / 2
    area = positives @ beaten
    return area + np.where(positive, (beaten[places] - area) / rate, (beating[places] - area) / (1 - rate))


def compare_calibration(
    measure: str, sample: Sample, labels: np.ndarray, new: Doubles, live: Doubles, margin: float
) -> Comparison:
    """Calibration is the mean score over the rate of positives. Harm is how much further from 1 it lies."""
    means, rate = (sample.mean(new), sample.mean(live)), sample.mean(labels)
    reach = sample.reach(labels - (new + live) / 2)
    # The harm moves one way with the true rate, so its bound lies at one of the rate's.
    harms = [(abs(means[0] - true) - abs(means[1] - true)) / rate for true in (rate, rate - reach, rate + reach)]
    return Comparison(measure, means[0] / rate, means[1] / rate, harms[0], max(harms), margin)
