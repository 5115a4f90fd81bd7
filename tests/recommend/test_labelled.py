"""Recommending with a model of labelled impressions."""

import numpy as np
import polars as pl
import pytest

import widedeep as wd

SMALL = {"label": "click", "hidden": [8], "epochs": 2, "threads": 1, "verbose": False}


@pytest.fixture(scope="module")
def shown():
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {name: random.integers(size, size=2000) for name, size in (("who", 10), ("ad", 12), ("slot", 2))}
    )
    return rows.with_columns(click=pl.col("who") % 3 == pl.col("ad") % 3)


@pytest.fixture(scope="module")
def model(shown):
    ads = pl.DataFrame({"ad": range(13), "kind": [f"k{ad % 3}" for ad in range(13)]})
    return wd.train(shown, user="who", item="ad", item_table=ads, **SMALL)


def test_the_best_items_are_those_that_predict_scores_highest(model):
    best = model.recommend([4], 5, context={"slot": 1}, keep="kind")
    scores = model.predict([{"who": 4, "ad": ad, "slot": 1} for ad in range(13)])
    assert best["item"].to_list() == np.argsort(-scores)[:5].tolist()
    np.testing.assert_allclose(best["score"], np.sort(scores)[::-1][:5], atol=1e-5)
    assert best["kind"].to_list() == [f"k{ad % 3}" for ad in best["item"]]
    assert model.recommend(k=2, context={"slot": 0}).height == 20


def test_lists_narrow_the_catalogue(model):
    best = model.recommend(4, context={"slot": 1}, allow=[1, 2, 3, 12], deny=[2], history=[3])
    assert set(best["item"]) == {1, 12}
    assert model.recommend(4, context={"slot": 1}, candidates=[]).is_empty()


def test_what_is_missing_is_named(model, shown):
    with pytest.raises(wd.WideDeepError, match="also reads slot"):
        model.recommend(4)
    with pytest.raises(wd.WideDeepError, match="`user` and `item`"):
        wd.train(shown, **SMALL).recommend(4)
