"""The points of the quality curves, from labels, scores and weights."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Doubles

_POINTS = 150
_GROUPS = 10


class Ranking(NamedTuple):
    """At each threshold, from the strictest down."""

    false_positive_rate: Doubles
    recall: Doubles
    precision: Doubles


def ranking(labels: Doubles, scores: Doubles, weights: Doubles) -> Ranking:
    """Points spaced evenly along the ROC curve. Tied scores share one. Without both classes there are none."""
    _, ties = np.unique(-scores, return_inverse=True)
    hits, misses = np.bincount(ties, weights * labels).cumsum(), np.bincount(ties, weights * (1 - labels)).cumsum()
    if not (len(hits) and hits[-1] and misses[-1]):
        return Ranking(*np.zeros((3, 0)))
    points = np.array([misses / misses[-1], hits / hits[-1], hits / (hits + misses)])
    kept = np.unique((points[0] + points[1]).searchsorted(np.linspace(0, 2, _POINTS + 1)[1:]))
    return Ranking(*np.concatenate([[[0], [0], points[2, kept[:1]]], points[:, kept]], 1))


def calibration(labels: Doubles, scores: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
    """The mean score and the mean label, in groups of about equal size by score."""
    if not len(scores):
        return scores, labels
    groups = np.quantile(scores, np.arange(1, _GROUPS) / _GROUPS).searchsorted(scores)
    total, predicted, observed = (np.bincount(groups, weights * values) for values in (1, scores, labels))
    return predicted[total > 0] / total[total > 0], observed[total > 0] / total[total > 0]


def error_sizes(labels: Doubles, scores: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
    """Sizes of error, and the share of rows within each. The worst hundredth is left off."""
    shares = np.linspace(0.01, 0.99, 99)
    if not len(scores):
        return scores, labels
    return np.quantile(np.abs(scores - labels), shares, weights=weights, method="inverted_cdf"), shares
