"""What a cluster's tasks compute, with no cluster: the merge rule, and the summaries of pieces."""

import math
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from widedeep.batch import Targets
from widedeep.config import Reading
from widedeep.data.source import open_source
from widedeep.integrations.dask.merging import added, copy_of, difference, merged
from widedeep.model.fingerprints import RUN, Printer, compare
from widedeep.network.optimisers import Rules
from widedeep.network.weights import Weights
from widedeep.training.state import State

RULES = Rules(l1=0.2, l2=0.5)
ROWS = 12


def blank():
    return State.start(Weights(*(np.zeros(shape, np.float32) for shape in [(ROWS, 3), (ROWS, 2), 16, (0, 0)])))


def learn(state, rows, target, steps):
    """A copy of the state after AdaGrad and FTRL steps, as in their papers, towards a noisy target."""
    state, random = copy_of(state), np.random.default_rng([steps, *rows])
    (embeddings, wide, layers, _), moments = state.weights, state.moments
    for _ in range(steps):
        gradient = embeddings[rows] - target + random.normal(size=(len(rows), 3))
        moments.embedding_squares[rows] += gradient**2
        embeddings[rows] -= 0.05 * gradient / np.sqrt(0.1 + moments.embedding_squares[rows])
        gradient = wide[rows] - target + random.normal(size=(len(rows), 2))
        z, n = moments.ftrl[rows, ::2], moments.ftrl[rows, 1::2]
        z = z + gradient - (np.sqrt(0.1 + n + gradient**2) - np.sqrt(0.1 + n)) / 0.05 * wide[rows]
        moments.ftrl[rows, ::2], moments.ftrl[rows, 1::2] = z, n + gradient**2
        wide[rows] = -np.sign(z) * np.maximum(abs(z) - 0.2, 0) / (np.sqrt(0.1 + n + gradient**2) / 0.05 + 1)
    layers += target
    moments.layer_squares[:] += 1
    return state


def merge(state, *learned, rules=RULES):
    return merged(state, rules, *(difference(state, each, rules, 0.0) for each in learned))


def test_a_row_that_one_worker_saw_is_not_diluted():
    state = learn(blank(), list(range(ROWS)), 1.0, 20)
    before, shares = copy_of(state), [[0, 5], [1], [2, 3, 11], []]
    learned = [learn(state, rows, -1.0, 5) for rows in shares]
    result = merge(state, *learned)
    for name in ("embeddings", "embedding_squares", "wide", "ftrl"):
        for rows, own in [*zip(shares, learned, strict=True), ([4, 10], before)]:
            np.testing.assert_allclose(result.arrays()[name][rows], own.arrays()[name][rows], rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(state.arrays()[name], before.arrays()[name])  # a task may be run again


def test_a_row_that_every_worker_settles_is_not_overshot():
    state = learn(blank(), [0], 0.3, 1000)
    result = merge(state, *(learn(state, [0], 0.5, 2000 + worker) for worker in range(4)))
    assert result.weights.embeddings[0] == pytest.approx(0.5, abs=0.05)  # summing gives about 1


def test_the_scale_between_them_is_as_worked_by_hand():
    state = blank()
    state.moments.embedding_squares[0, 0] = 63.9
    own = copy_of(state)
    own.weights.embeddings[0, 0], own.moments.embedding_squares[0, 0] = 1, 99.9  # a pace of 0.05 * 36 / 10
    result = merge(state, own, own)
    assert result.weights.embeddings[0, 0] == pytest.approx(1 + math.exp(-0.18))
    assert result.moments.embedding_squares[0, 0] == pytest.approx(135.9)


def test_a_settled_wide_weight_is_not_inflated():
    state = learn(blank(), [0], 0.3, 1000)
    learned = [learn(state, [0], 0.3, 500 + worker) for worker in range(16)]
    z, n = (state.moments.ftrl[0] + sum(each.moments.ftrl[0] - state.moments.ftrl[0] for each in learned))[:2]
    assert -z / (np.sqrt(n) / 0.05) > 0.4  # what summing z and n would give
    assert merge(state, *learned).weights.wide[0] == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(("adam", "squares"), [(True, 1), (False, 2)])
def test_layers_are_averaged(adam, squares):
    state = blank()
    result = merge(state, learn(state, [0], 1.0, 1), learn(state, [0], 4.0, 1), rules=RULES._replace(adam=adam))
    assert (result.weights.layers == 2.5).all() and (result.moments.layer_squares == squares).all()


def test_a_tree_of_merges_gives_the_same_state():
    state, random = blank(), np.random.default_rng(0)
    learned = [learn(state, np.flatnonzero(random.random(ROWS) < 0.4).tolist(), 1.0, 3 + n) for n in range(7)]
    changes = [difference(state, each, RULES, 0.0) for each in learned]
    tree = merged(state, RULES, added(*changes[:4]), added(*changes[4:]))
    for name, array in merge(state, *learned).arrays().items():
        np.testing.assert_allclose(tree.arrays()[name], array, rtol=1e-5, atol=1e-6)


def printed(hashes, edges, known=()):
    total = Printer(known)
    for begin, end in pairwise(edges):
        rows, printer = np.arange(begin, end), Printer(known)
        printer.add(hashes[rows], Targets(None, np.ones(len(rows), np.float32), None, np.zeros(len(rows)), rows))
        total.merge(printer)
    return total


@pytest.mark.parametrize("seed", range(5))
def test_rows_are_recognised_however_they_were_cut(seed):
    random = np.random.default_rng(seed)
    hashes = random.integers(2**64, size=30_000, dtype=np.uint64)

    def edges(rows):
        cuts = random.integers(rows - 2 * RUN, size=4)
        return np.sort([0, rows, *cuts, *(cuts + random.integers(2 * RUN, size=4))])

    whole, cut = printed(hashes, [0, 20_000]), printed(hashes, edges(20_000))
    assert (cut.rows, cut.order) == (whole.rows, whole.order)
    for field in ("sample", "whole", "facts"):
        np.testing.assert_array_equal(getattr(cut.finish(), field), getattr(whole.finish(), field))
    prints = [cut.finish()]
    overlap = compare(prints, printed(hashes, edges(30_000), prints), lambda _: 0)
    np.testing.assert_array_equal(overlap.covers(np.arange(30_000), np.zeros(30_000)), np.arange(30_000) < 20_000)


@pytest.mark.parametrize("count", [1, 3, 50])
def test_pieces_read_what_the_whole_reads(count, tmp_path):
    rows = pl.DataFrame({"id": range(20), "kept": [1, 0] * 10})
    rows[:17].write_parquet(tmp_path / "0.parquet", row_group_size=5)
    rows[:0].write_parquet(tmp_path / "1.parquet")
    rows[17:].write_csv(tmp_path / "2.csv")
    pieces = open_source(tmp_path, Reading(where="kept = 1")).pieces(["id"], count)
    assert len(pieces) == min(count, 17) + 2
    read = pl.concat(frame for piece in pieces for frame in piece.frames(["id"]))
    assert read["id"].to_list() == [str(number) for number in range(0, 20, 2)]
