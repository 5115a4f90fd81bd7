import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from widedeep import metrics
from widedeep.metrics import Evaluation, auc, row_log_losses


def binary_rows(seed, rows=400, levels=20, groups=15, columns=1):
    """Scores with many ties, labels, weights and scattered groups."""
    random = np.random.default_rng(seed)
    scores = (random.integers(1, levels, (rows, columns)) / levels).astype(np.float32)
    labels = (random.random(scores.shape) < scores).astype(np.float32)
    weights = random.uniform(0.1, 3, rows).astype(np.float32)
    return scores, labels, weights, random.integers(0, groups, rows).astype(np.uint64)


def evaluate(task, arrays, names=("y",), grouped=False, step=97):
    evaluation = Evaluation(task, names, grouped)
    for start in range(0, len(arrays[0]), step):
        evaluation.add(*(array[start : start + step] for array in arrays))
    return evaluation


@given(st.integers(0, 10**6), st.sampled_from([3, 20, 10**6]))
def test_binary_measures_match_scikit_learn(seed, levels):
    arrays = binary_rows(seed, levels=levels)
    scores, labels, weights = arrays[0][:, 0], arrays[1][:, 0], arrays[2]
    expected = {
        "rows": 400,
        "auc": reference.roc_auc_score(labels, scores, sample_weight=weights),
        "logloss": reference.log_loss(labels, scores, sample_weight=weights),
        "calibration": (scores @ weights) / (labels @ weights),
    }
    assert evaluate("binary", arrays).result() == pytest.approx(expected, rel=1e-5)
    assert auc(labels, scores) == pytest.approx(reference.roc_auc_score(labels, scores))


@pytest.mark.parametrize("held_rows", [10**6, 50])
@pytest.mark.parametrize("groups", [1, 15, 150])
def test_group_measures_match_scikit_learn(monkeypatch, held_rows, groups):
    monkeypatch.setattr(metrics, "HELD_ROWS", held_rows)
    arrays = binary_rows(groups, groups=groups)
    aucs, ndcgs = [], []
    for group in np.unique(arrays[3]):
        scores, labels, weights = (array[arrays[3] == group].ravel() for array in arrays[:3])
        if 0 < labels.mean() < 1:
            aucs.append((reference.roc_auc_score(labels, scores, sample_weight=weights), weights.sum()))
        if labels.any():
            ndcgs.append((reference.ndcg_score([labels], [scores]) if len(labels) > 1 else 1, weights.mean()))
    result = evaluate("binary", arrays, grouped=True).result()
    for key, pairs in {"group_auc": aucs, "ndcg": ndcgs}.items():
        values, shares = zip(*pairs, strict=True)
        assert result[key] == pytest.approx(np.average(values, weights=shares), rel=1e-5)


def test_regression_matches_scikit_learn():
    scores, labels, weights, groups = binary_rows(0)
    labels = labels * 7 - 2
    assert evaluate("regression", (scores, labels, weights, groups)).result() == pytest.approx(
        {
            "rows": 400,
            "rmse": reference.root_mean_squared_error(labels, scores, sample_weight=weights),
            "mae": reference.mean_absolute_error(labels, scores, sample_weight=weights),
        },
        rel=1e-5,
    )


def test_multiclass_matches_scikit_learn():
    random = np.random.default_rng(0)
    scores, labels, weights = random.dirichlet([1] * 4, 300), random.integers(0, 4, 300), random.random(300)
    arrays = scores, labels[:, None].astype(np.float32), weights, np.zeros(300, np.uint64)
    assert evaluate("multiclass", arrays).result() == pytest.approx(
        {
            "rows": 300,
            "logloss": reference.log_loss(labels, scores, sample_weight=weights),
            "accuracy": reference.accuracy_score(labels, scores.argmax(1), sample_weight=weights),
        }
    )


def test_each_label_skips_its_own_missing_rows():
    scores, labels, weights, groups = binary_rows(1, columns=2)
    labels[:100, 0] = labels[:10, 1] = np.nan
    result = evaluate("binary", (scores, labels, weights, groups), ["click", "buy"]).result()
    click = reference.roc_auc_score(labels[100:, 0], scores[100:, 0], sample_weight=weights[100:])
    buy = reference.roc_auc_score(labels[10:, 1], scores[10:, 1], sample_weight=weights[10:])
    assert [result[key] for key in ("rows", "auc/click", "auc/buy", "auc")] == pytest.approx(
        [390, click, buy, (click + buy) / 2]
    )


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_no_rows_give_nan(task):
    evaluation = Evaluation(task, ["y"], True)
    evaluation.add(*(array[:0] for array in binary_rows(0)))
    for result in (evaluation.result(), Evaluation(task, ["y"], True).result()):
        assert result.pop("rows") == 0
        assert np.isnan(list(result.values())).all()


def test_one_class_has_a_loss_but_no_auc():
    scores, labels, weights, groups = binary_rows(0)
    result = evaluate("binary", (scores, 0 * labels, weights, groups), grouped=True).result()
    assert result["logloss"] == pytest.approx(np.average(-np.log(1 - scores[:, 0]), weights=weights), rel=1e-5)
    assert np.isnan([result[key] for key in ("auc", "calibration", "group_auc", "ndcg")]).all()


@pytest.mark.parametrize("exact_rows", [10**6, 50])
def test_a_nan_score_is_never_averaged_away(monkeypatch, exact_rows):
    monkeypatch.setattr(metrics, "EXACT_ROWS", exact_rows)
    arrays = binary_rows(0, columns=2)
    arrays[0][5, 1] = np.nan
    result = evaluate("binary", arrays, ["a", "b"], grouped=True).result()
    assert np.isnan([result[key] for key in ("auc", "logloss", "auc/b")]).all()


def test_certain_mistakes_have_a_finite_loss():
    assert np.isfinite(row_log_losses(np.array([1, 0]), np.float32([0, 1]))).all()


@pytest.mark.parametrize("limit", [10**6, 150])
def test_merged_parts_equal_the_whole(monkeypatch, limit):
    arrays = binary_rows(2)
    whole = evaluate("binary", arrays, grouped=True).result()
    monkeypatch.setattr(metrics, "EXACT_ROWS", limit)
    monkeypatch.setattr(metrics, "HELD_ROWS", limit)
    first, second = (
        evaluate("binary", [array[part] for array in arrays], grouped=True) for part in (slice(100), slice(100, None))
    )
    before = second.result()
    first.merge(second)
    assert first.result() == pytest.approx(whole)
    assert second.result() == before


@pytest.mark.parametrize("centre", [-12, 0, 6])
def test_binned_auc_is_close_at_any_rate(monkeypatch, centre):
    monkeypatch.setattr(metrics, "EXACT_ROWS", 1000)
    _, labels, weights, groups = binary_rows(0, rows=20_000)
    logits = centre + 0.1 * (labels + np.random.default_rng(1).normal(size=labels.shape))
    scores = (1 / (1 + np.exp(-logits))).astype(np.float32)
    scores[:2, 0] = 0, 1
    result = evaluate("binary", (scores, labels, weights, groups), step=700).result()
    assert result["auc"] == pytest.approx(reference.roc_auc_score(labels, scores, sample_weight=weights), abs=2e-5)


def test_memory_does_not_follow_the_rows(monkeypatch):
    monkeypatch.setattr(metrics, "EXACT_ROWS", 50_000)
    monkeypatch.setattr(metrics, "HELD_ROWS", 50_000)
    peaks = []
    for rows in (100_000, 1_000_000):
        arrays = binary_rows(0, rows=rows, groups=rows // 10)
        tracemalloc.start()
        evaluate("binary", arrays, grouped=True, step=10_000).result()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
