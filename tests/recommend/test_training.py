"""What training learns, what it must never see, and what it says."""

import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep.recommend.lessons import cuts_of, past_requests


def test_it_beats_popularity_and_its_own_retrieval(shop, orders):
    result = shop.evaluate(orders[8000:])
    assert result["ndcg"] > 1.2 * result["retrieval"]["ndcg"] > 3 * result["popularity"]["ndcg"]
    assert shop.describe()["crosses"][0]["columns"] == ["product.history", "product"]


def test_it_learns_with_no_time_and_no_tables(fit, orders):
    result = fit(orders[:8000]).evaluate(orders[8000:])
    assert result["ndcg"] > 3 * result["popularity"]["ndcg"]


def test_a_user_table_serves_users_with_no_history(fit, orders):
    people = pl.DataFrame({"customer": [f"{user:04}" for user in range(508)]})
    people = people.with_columns(club=pl.format("c{}", pl.col("customer").cast(int) % 8), note=pl.lit("secret"))
    model = fit(orders, user_table=people, ignore=["note"])
    assert model.describe()["side_tables"] == {"customer": ["club"]}
    best = model.recommend([f"{user:04}" for user in range(500, 508)], 5)
    assert (best["item"] % 8 == best["user"].cast(int) % 8).mean() > 0.7
    assert (model.recommend("stranger", 5, context={"club": "c3"})["item"] % 8 == 3).mean() > 0.5


@pytest.mark.parametrize("timed", [False, True])
def test_no_request_sees_what_it_must_predict(fit, timed):
    """Each row has an item of its own, which tells when it happened. Users come and go, in baskets of 4."""
    random, rows = np.random.default_rng(0), np.arange(2000)
    users = np.repeat(np.arange(500) // 10 + random.integers(1, 5, 500), 4).astype(np.int32)
    when = np.append(0, rows // 4 * float(timed))
    pipeline = fit(pl.DataFrame({"customer": users, "product": rows, "t": when[1:]}), time="t", epochs=1).pipeline
    log, knows_all = pipeline.records.log, pipeline.retrieval
    cuts = cuts_of(log, 0)
    assert sum(cut.held.astype(int) for cut in cuts).max() == 1
    for cut in cuts:
        assert not (cut.known & cut.held).any()
        assert not timed or log.times[cut.known].max() < log.times[cut.held].min()
        asked = past_requests(pipeline.records, cut, knows_all, 1000, random)
        assert len(asked.histories.seen.columns)
        for request in np.arange(len(asked.users))[:, None]:
            had, chosen = asked.histories.seen.take(request).columns, asked.chosen.take(request).columns
            assert set(chosen) <= set(log.items[cut.held])
            assert when[had].max(initial=-1) < when[chosen].min() if timed else set(had) <= set(log.items[cut.known])


def test_nothing_is_learned_from_baskets_of_noise(fit):
    random = np.random.default_rng(0)
    log = pl.DataFrame({"customer": np.repeat(random.integers(400, size=1500), 6), "t": np.repeat(np.arange(1500), 6)})
    model = fit(log.with_columns(product=random.integers(400, size=9000)), time="t", valid_fraction=0.4)
    assert model.describe()["held_out"]["ndcg"] < 0.06  # chance gives about 0.035


def test_a_mistaken_date_does_not_move_the_present(fit, orders):
    log = orders[:3000].with_columns(t=pl.int_range(3000))
    clean, mistaken = (
        fit(rows, time="t", epochs=1).description
        for rows in (log, log.with_columns(log["t"].clone().scatter(5, 10**7)))
    )
    assert (mistaken.now, mistaken.period) == pytest.approx((clean.now, clean.period), abs=2)


def test_other_columns_are_left_out_and_named(fit, orders, capsys):
    log = orders[:1500].with_columns(price=pl.col("product") * 1.5)
    log = pl.concat([log, log[:7].with_columns(customer=pl.lit(None, pl.String))])
    model = fit(log, verbose=True)
    said = capsys.readouterr().err
    for words in ("7 of 1,507 rows have no customer", "Left out: when, shift, quantity, price", "quantity > 0"):
        assert words in said
    assert model.recommend().equals(fit(orders[:1500].select("customer", "product")).recommend())


@pytest.mark.parametrize("time", [None, "t"])
@pytest.mark.parametrize("rows", [1, 2, 3, 9, 60])
def test_tiny_logs_work(fit, rows, time, tmp_path):
    log = pl.DataFrame({"customer": np.arange(rows) % 4, "product": np.arange(rows) % 7, "t": np.arange(rows) // 2})
    fit(log, time=time).save(tmp_path / "m.wd")
    best = wd.load(tmp_path / "m.wd").recommend([0, 99], seen=True)
    assert best.height == 2 * min(rows, 7)
    assert best["score"].is_finite().all()


@pytest.mark.parametrize(
    "options",
    [
        {"parts": "wide"},
        {"parts": "deep"},
        {"crosses": [], "valid_fraction": 0, "threads": 3, "batch_size": 100, "hidden": [5], "embedding_dim": 3},
        {"context": ["quantity", "when"], "time": "when", "crosses": [["quantity", "product"], "auto"]},
    ],
)
def test_options_reach_the_ranker(fit, orders, options, tmp_path):
    model = fit(orders[:4000], epochs=1, **options)
    model.save(tmp_path / "m.wd")
    assert len(model.describe()["history"]) == 1
    assert wd.load(tmp_path / "m.wd").evaluate(orders[4000:4500])["ndcg"] > 0.1


def test_every_kind_of_side_feature(fit, orders, products):
    random = np.random.default_rng(0)
    table = products.with_columns(
        price=pl.Series(random.random(648)).scatter([0, 5], None),
        tags=pl.format("x{}|y{}", pl.col("id") % 3, pl.col("id") % 5),
        picture=pl.Series(np.eye(8)[products["id"].to_numpy() % 8].tolist()),
    )
    model = fit(orders[:4000], item_table=table[3:], ignore=["aisle"], epochs=2)
    assert {"price": "number", "tags": "list", "picture": "vector"}.items() <= model.describe()["roles"].items()
    assert model.recommend("0003", 1, allow=range(1640, 1648))["item"].to_list() == [1643]


def test_a_warm_start_adds_rows_and_counts_none_twice(shop, orders, tmp_path):
    before = shop.recommend("0001")
    shop.save(tmp_path / "m.wd")
    late = orders[:1].with_columns(customer=pl.lit("late"), product=pl.lit(5), shift=pl.lit("night"))
    model = wd.train(
        pl.concat([orders[7000:8500], late], how="vertical_relaxed"), warm_start=tmp_path / "m.wd", verbose=False
    )
    assert model.describe()["rows"] == 8501
    assert (model.share_seen(orders[:8500]), model.share_seen(late), shop.share_seen(orders[7000:])) == (1, 1, 0.5)
    assert model.describe()["history"][0]["train_loss"] < shop.describe()["history"][0]["train_loss"] - 0.05
    assert model.evaluate(orders[8500:])["ndcg"] > 0.95 * shop.evaluate(orders[8500:])["ndcg"]
    assert shop.recommend("0001").equals(before)
    with pytest.raises(wd.WideDeepError, match="`item` differs"):
        wd.train(orders, warm_start=shop, item="quantity")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"item": None}, "`label`.*`user` and `item`"),
        ({"item": "produkt"}, "Did you mean 'product'"),
        ({"item": "customer"}, "a column each"),
        ({"weight": "quantity"}, "`weight` is for labelled rows"),
        ({"task": "binary"}, "needs the column to predict"),
        ({"label": "quantity", "task": "recommend"}, "`label` is for labelled rows"),
        ({"label": "quantity", "context": "shift"}, "no `label`"),
        ({"categorical": ["quantity"]}, "not in a side table or in `context`"),
        ({"where": "quantity > 9"}, "No row"),
        ({"checkpoint": "folder"}, "neither `valid` nor `checkpoint`"),
        ({"context": "shift", "item_table": [{"product": 1, "shift": 2}]}, "is in the item table"),
        ({"time": "shift"}, "Column 'shift'"),
        ({"learning_rate": 1e20}, "diverged"),
    ],
)
def test_mistakes_are_named(fit, orders, options, words):
    with pytest.raises(wd.WideDeepError, match=words):
        fit(orders[:3000], **options)


def test_item_vectors_far_from_zero_are_scaled_by_their_size():
    """They are not centred, so a scale from their spread alone would give the layers inputs in the tens."""
    random = np.random.default_rng(0)
    log = pl.DataFrame({"user": random.integers(40, size=900), "item": random.integers(30, size=900)})
    items = pl.DataFrame({"item": range(30), "picture": random.normal(5, 0.1, (30, 8)).tolist()})
    model = wd.train(log, user="user", item="item", item_table=items, epochs=1, verbose=False)
    assert model.description.encoding.vector_scales == pytest.approx([0.3 / 5], rel=0.02)
