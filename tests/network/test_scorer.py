from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from networks import SHAPES, scoring_problem
from reference import Reference

from widedeep.kernels.tile import HAS_BFLOAT16
from widedeep.network.scorer import Scorer

PRECISIONS = [(False, 1e-5), *[(True, 0.03)] * HAS_BFLOAT16]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("paired", "tolerance"), PRECISIONS)
def test_logits_match_the_reference(shape, paired, tolerance):
    layout, weights, (batch, _), _ = scoring_problem(rows=300, **SHAPES[shape])
    scorer, expected = Scorer(layout, weights, paired), Reference(layout, weights).logits(batch)
    for rows in (1, 300, 0, 7, 129):
        np.testing.assert_allclose(scorer.logits(batch.take(np.arange(rows))), expected[:rows], atol=tolerance)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("paired", "tolerance"), PRECISIONS)
def test_shared_features_give_the_same_logits(shape, paired, tolerance):
    layout, weights, (batch, _), _ = scoring_problem(rows=140, **SHAPES[shape])
    scorer, shared = Scorer(layout, weights, paired), set()
    for feature in ("installed", "age", "user", "app", "price"):
        shared.add(feature)
        for slot in layout.slots:
            if shared >= set(slot.features):
                column = {"id": batch.ids, "list": batch.spans, "number": batch.numbers}[slot.kind][:, slot.index]
                column[:] = column[3]
        expected = Reference(layout, weights).logits(batch)
        np.testing.assert_allclose(scorer.logits(batch, shared=frozenset(shared)), expected, atol=tolerance)
        np.testing.assert_allclose(scorer.logits(batch), expected, atol=tolerance)


def test_many_threads_share_one_scorer():
    layout, weights, (batch, _), _ = scoring_problem(rows=5000, extras=True)
    scorer = Scorer(layout, weights)
    expected = scorer.logits(batch)
    picks = [np.random.default_rng(size).permutation(5000)[:size] for size in (1, 9, 130, 4999, 5000) * 12]
    with ThreadPoolExecutor(8) as pool:
        for rows, logits in zip(picks, pool.map(lambda rows: scorer.logits(batch.take(rows), 4), picks), strict=True):
            np.testing.assert_array_equal(logits, expected[rows])
