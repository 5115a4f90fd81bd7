import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from widedeep.report import curves
from widedeep.report.charts import Line, chart


def test_every_point_lies_on_scikit_learns_curves():
    random = np.random.default_rng(0)
    scores, weights = random.random(5000).round(3), random.random(5000)
    labels = 1.0 * (random.random(5000) < scores)
    false_rate, recall, precision = curves.ranking(labels, scores, weights)
    roc = np.array(roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)[:2]).T
    pure = np.array(precision_recall_curve(labels, scores, sample_weight=weights)[:2]).T
    for ours, theirs in ((np.c_[false_rate, recall], roc), (np.c_[precision, recall][1:], pure)):
        assert np.abs(ours[:, None] - theirs).sum(2).min(1).max() < 1e-9
    assert (false_rate[-1], recall[-1]) == (1, 1)
    assert 100 < len(recall) < 200

    observed, predicted = calibration_curve(labels, scores, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(curves.calibration(labels, scores, np.ones(5000)), [predicted, observed])


def test_error_sizes_heed_weights():
    sizes, shares = curves.error_sizes(np.zeros(2), np.array([-1.0, 5.0]), np.array([3.0, 1.0]))
    assert shares[sizes == 1].max() == pytest.approx(0.75, abs=0.011)
    assert set(sizes) == {1, 5}


@given(st.lists(st.floats(width=32), max_size=5))
def test_any_values_can_be_charted(values):
    picture = chart([Line("line", range(len(values)), values)], "x", "y")
    assert "nan" not in picture and "inf" not in picture
    assert ("<svg" in picture) == np.isfinite(values).any()
