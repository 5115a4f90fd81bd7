import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from widedeep.release.comparison import Sample, auc_terms, compare_calibration, compare_gains, compare_losses


def draw(random, rows, repeats=1):
    """Labels, and two noisy scores of which the first is the worse."""
    truth = random.normal(size=rows)
    positive = random.logistic(size=rows) < 2 * truth - 1
    new, live = (np.round(truth + random.normal(0, noise, rows), 1) for noise in (0.6, 0.4))
    return [np.repeat(each, repeats) for each in (positive, new, live)]


def test_auc_terms_average_to_the_weighted_auc():
    random = np.random.default_rng(0)
    positive, scores, _ = draw(random, 500)
    sample = Sample(weights := random.random(500))
    expected = roc_auc_score(positive, scores, sample_weight=weights)
    assert sample.mean(auc_terms(sample, positive, scores)) == pytest.approx(expected)


@pytest.mark.parametrize("repeats", [1, 5])
def test_the_bound_on_auc_holds_about_95_times_in_100(repeats):
    random = np.random.default_rng(repeats)
    positive, new, live = draw(random, 400_000)
    true_harm, held = roc_auc_score(positive, live) - roc_auc_score(positive, new), 0
    for _ in range(600):
        positive, *scores = draw(random, 600, repeats)
        sample = Sample(np.ones(len(positive)), np.repeat(np.arange(600), repeats))
        held += compare_gains("AUC", sample, *(auc_terms(sample, positive, s) for s in scores), 0).most_harm > true_harm
    assert 0.92 < held / 600 < 0.98


def test_losses_worked_by_hand():
    # The differences are 0, 0, 1 and 1: mean 0.5, standard error 0.2887. The live model's loss is 2.
    losses = Sample(np.ones(4)), np.array([2.0, 2, 3, 3]), np.full(4, 2.0)
    assert compare_losses("loss", *losses, 0)[1:5] == pytest.approx((2.5, 2, 0.25, 0.25 + 1.6449 * 0.2887 / 2), 1e-3)
    assert [compare_losses("loss", *losses, margin).verdict for margin in (0.2, 0.3, 0.5)] == [
        "worse",
        "unsure",
        "pass",
    ]


def test_calibration_counts_an_error_in_either_direction():
    labels, sample = np.arange(10_000) % 5 == 0, Sample(np.ones(10_000))
    for new, harm in ((0.24, 0.2), (0.16, 0.2), (0.2, 0)):
        found = compare_calibration("", sample, labels, np.full(10_000, new), np.full(10_000, 0.2), 0.05)
        assert (found.harm, found.most_harm) == pytest.approx((harm, harm), abs=1e-9)
