import numpy as np
import polars as pl
import pytest

import widedeep as wd


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("shop") / "shop.wd"
    who = random.integers(200, size=3000)
    orders = pl.DataFrame({"who": who, "what": who % 4 * 20 + random.integers(20, size=3000)})
    orders = orders.with_columns(pl.format("00{}", "what").alias("what"), place=random.choice(["web", "app"], 3000))
    titles = orders.select(pl.col("what").unique(maintain_order=True)).with_columns(title="The " + pl.col("what"))
    wd.train(orders, user="who", item="what", context="place", item_table=titles, verbose=False).save(path)
    return path


def items(table):
    return table.select("item", "score").to_dicts()


def test_a_recommender_answers_as_in_python(start, shop, files):
    model = wd.load(shop)
    with start(shop) as server:
        for choices in (
            {"user": 7},
            {"user": "a stranger", "context": {"place": "web"}},
            {"history": ["001", "002"], "deny": ["003"]},
            {"user": 7, "allow": ["001", "0061"], "seen": True},
            {"user": 7, "candidates": ["001", "new"]},
        ):
            status, answer = server.ask("/v1/recommend", choices | {"k": 3})
            assert (status, answer["items"]) == (200, items(model.recommend(choices.pop("user", None), 3, **choices)))
        metrics = server.ask("/metrics")[1]
        assert 'widedeep_unknown_rate{column="who"} 0.25' in metrics  # the stranger, of four users
        assert (
            'widedeep_unknown_rate{column="what"} 0.25' in metrics
        )  # "new", of two items in a history and two candidates
        kept = server.ask("/v1/recommend", {"user": 7, "keep": ["title"]})[1]["items"]
        assert len(kept) == 10 and all(each["title"] == f"The {each['item']}" for each in kept)
        assert "title" in server.ask("/v1/recommend", {"user": 7, "keep": ["price"]})[1]["error"]
        assert server.ask("/v1/model")[1]["columns"] == {"place": {"kind": "category", "required": False}}
        assert "/v1/rank" not in server.ask("/openapi.json")[1]["paths"]
        assert server.ask("/v1/recommend", {"k": 3})[0] == 400  # not every user's list
        assert server.ask("/v1/recommend", {"user": 7, "k": 10**6})[0] == 413
        assert "/v1/recommend" in server.ask("/v1/predict", {"rows": []})[1]["error"]
        server.replace(files["first"])
        server.wait_for("Still serving .*expect recommendations")


def test_a_labelled_model_recommends_too(start, log, tmp_path):
    model = wd.train(log.drop("installed", "hour"), label="label", user="user", item="app", epochs=1, verbose=False)
    model.save(tmp_path / "model.wd")
    with start(tmp_path / "model.wd") as server:
        answer = server.ask("/v1/recommend", {"user": "u1", "k": 4, "context": {"device": "phone"}})[1]
        assert 'widedeep_values_total{column="user"} 1.0' in server.ask("/metrics")[1]
    assert answer["items"] == items(model.recommend(["u1"], 4, context={"device": "phone"}))
