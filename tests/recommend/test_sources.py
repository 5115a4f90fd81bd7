"""Each piece of arithmetic, against a dense reference."""

import numpy as np
import pytest
from numba import njit

from widedeep.network.losses import RANKING, differentiate
from widedeep.recommend import neighbours, vectors
from widedeep.recommend.log import Log
from widedeep.recommend.sparse import Multiplier, Sparse, repeated
from widedeep.recommend.vectors import Vectors


def sparse(matrix):
    return Sparse.of(*np.nonzero(matrix), matrix[matrix != 0], len(matrix))


def dense(rows, width):
    matrix = np.zeros((rows.height, width))
    matrix[rows.rows, rows.columns] = rows.values
    return matrix


def scattered(seed, height, width, share=0.2):
    random = np.random.default_rng(seed)
    return random.normal(size=(height, width)) * (random.random((height, width)) < share)


@pytest.mark.parametrize("seed", range(4))
def test_products_match_dense_ones(seed):
    left, right, wanted = scattered(seed, 40, 30), scattered(seed + 9, 30, 30), scattered(seed + 20, 40, 30)
    product, multiplier = left @ right, Multiplier(30, threads=2)
    values, peaks = multiplier.at(sparse(left), sparse(right), sparse(wanted), sparse(left))
    np.testing.assert_allclose(values, product[wanted != 0], atol=1e-5)
    np.testing.assert_allclose(peaks, (product * (left == 0)).max(1).clip(0), atol=1e-5)

    free = product * (wanted == 0)
    best = free * (free >= np.sort(free, 1)[:, [-3]]) * (free > 0)
    found = multiplier.best(sparse(left), sparse(right), sparse(wanted), 3)
    np.testing.assert_allclose(dense(found, 30), best, atol=1e-5)

    groups = np.arange(30, dtype=np.int32) % 2
    overlaps = multiplier.overlap(sparse(left), sparse(right), sparse(wanted), groups, 2)
    np.testing.assert_allclose(overlaps[:, 1], (product * groups @ right.T)[wanted != 0], atol=1e-4)


def test_best_is_in_order_and_ties_keep_theirs():
    rows = Sparse.of(np.array([0, 0, 0, 0, 2]), np.array([9, 8, 7, 6, 5]), np.array([1, -2, 3, 1, -4]), 3).best(2)
    assert (rows.starts.tolist(), rows.columns.tolist()) == ([0, 2, 2, 3], [7, 9, 5])


def test_a_history_is_distinct_items_with_the_latest_last():
    log = Log(np.int32([1, 1, 1, 2]), np.int32([5, 6, 5, 7]), np.array([1.0, 2, 3, 4]), np.zeros(4, np.int32))
    seen, ages = log.histories(log.spans(np.int32([2, 0, 1])), 10.0)
    assert [array.tolist() for array in (*seen, ages)] == [[0, 1, 1, 3], [7, 6, 5], [1, 1, 2], [6, 8, 7]]


def test_each_item_is_a_ridge_regression_on_the_others():
    owned = (scattered(0, 300, 120) != 0).astype(float)
    table = dense(neighbours.regression_neighbours(sparse(owned), owned.sum(0), 1.0), 120)
    weighted = owned / owned.sum(1, keepdims=True) ** 0.25
    others = weighted[:, 1:]
    expected = np.linalg.solve(others.T @ others + neighbours._RIDGE * np.eye(119), others.T @ weighted[:, 0])
    np.testing.assert_allclose(table[:, 0], [0, *expected], atol=1e-5)


def test_walks_step_from_item_to_user_to_item():
    owned = (scattered(1, 60, 15, 0.5) != 0).astype(float)
    to_users = owned.T / (1 + owned.sum(0))[:, None]
    to_items = owned / owned.sum(1, keepdims=True) / (1 + owned.sum(0)) ** neighbours._POPULARITY_PENALTY
    table = dense(neighbours.walk_neighbours(sparse(owned), Multiplier(15, 1), 15), 15)
    np.testing.assert_allclose(table, to_users @ to_items * (1 - np.eye(15)), atol=1e-6)


def test_a_history_s_vector_solves_the_normal_equations():
    items, history = scattered(2, 50, 6, 1).astype(np.float32), (scattered(3, 1, 50) != 0).astype(float)
    solved = Vectors(items, np.arange(50, dtype=np.int32), items[:0], 5.0, 1).of_histories(sparse(history))[0]
    confidence = 1 + vectors._CONFIDENCE * history[0]
    system = items.T * confidence @ items + 5 * np.eye(6)
    expected = np.linalg.solve(system, items.T @ (confidence * history[0]))
    np.testing.assert_allclose(solved, expected / np.linalg.norm(items @ expected), atol=1e-5)


def test_the_index_finds_what_a_whole_search_does(monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(vectors, "SEARCHED_WHOLE", 2000)
    monkeypatch.setattr(vectors, "_ITEMS_A_CELL", 100)
    users = np.repeat(np.arange(1500), 30)
    owned = Sparse.of_codes(
        users << 32 | np.random.default_rng(0).integers(300, size=len(users)) * 10 + users % 10, 1500
    )
    indexed = Vectors.fit(owned, np.bincount(owned.columns).astype(np.float32), 0, 1, indexed=True)
    whole = Vectors(indexed.items, indexed.searched, indexed.centroids[:0], indexed.ridge, 1)
    histories = owned.take(np.arange(50))
    found, exact = (each.best(each.of_histories(histories), histories, 10) for each in (indexed, whole))
    assert len(indexed.centroids) == 30
    assert (exact.find(found) >= 0).mean() > 0.9
    assert (histories.find(found) < 0).all()
    assert (exact.lengths == 10).all()
    assert indexed.best(np.zeros((1, 64), np.float32), repeated(np.zeros(0), 1), 5).lengths.tolist() == [0]


def test_the_ranking_loss_is_a_corrected_softmax_over_each_group():
    random = np.random.default_rng(0)
    labels = np.float32([[0, 1, 0, 0, 1, 0, 0, 0], -random.random(8)]).T.copy()
    weights, logits = np.float32(random.random(8)), np.float32(random.normal(size=(8, 16)))
    expected, gradient = 0.0, np.zeros(8)
    for group in (slice(1, 4), slice(4, 8)):
        shares = np.exp(logits[group, 0] - labels[group, 1]) / np.exp(logits[group, 0] - labels[group, 1]).sum()
        expected -= weights[group.start] * np.log(shares[0])
        gradient[group] = weights[group.start] * (shares - labels[group, 0])
    loss = njit(lambda *arrays: differentiate(RANKING, 1, *arrays))(labels, weights, np.arange(8), logits)
    assert loss == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(logits[:, 0], gradient, atol=1e-6)
