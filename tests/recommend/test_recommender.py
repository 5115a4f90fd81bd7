"""Asking for items, measuring them, and keeping the model."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import ndcg_score

import widedeep as wd
from widedeep import store
from widedeep.recommend.storage import Description


def bought(orders, user):
    return orders[:8000].filter(pl.col("customer") == user)["product"].to_list()


def test_the_answer_is_ranked_and_has_ids_as_written(shop, orders):
    best = shop.recommend(["0007", "0002"], 5, keep="code")
    assert best.schema == {
        "user": pl.String,
        "item": pl.Int64,
        "rank": pl.Int64,
        "score": pl.Float64,
        "code": pl.String,
    }
    assert best["user"].to_list() == ["0007"] * 5 + ["0002"] * 5
    assert best["rank"].to_list() == [1, 2, 3, 4, 5] * 2
    assert best["score"][:5].is_sorted(descending=True)
    assert best["code"].to_list() == [f"={item}" for item in best["item"]]
    assert (best["item"] % 8).to_list() == [7] * 5 + [2] * 5
    assert shop.recommend(7, 5)["item"].equals(shop.recommend("stranger", 5)["item"])  # 7 is not 0007
    assert shop.recommend([]).is_empty()


def test_a_user_gets_the_same_alone_among_all_and_from_threads(shop):
    everyone = shop.recommend(k=3)
    assert everyone.height == 500 * 3
    with ThreadPoolExecutor(4) as pool:
        alone = pl.concat(pool.map(lambda user: shop.recommend(user, 3), everyone["user"][:150:3]))
    assert_frame_equal(alone, everyone[:150], abs_tol=1e-4)


def test_seen_items_are_left_out_unless_asked_for(shop, orders):
    had = set(bought(orders, "0005"))
    assert set(shop.recommend("0005", 10_000)["item"]) == set(range(1000, 1648)) - had
    assert had & set(shop.recommend("0005", 10, seen=True)["item"])


def test_a_history_stands_in_for_a_user(shop):
    best = shop.recommend(history=[1003, "1011", 1019.0, "unheard of"], k=5)
    assert best["user"].null_count() == 5
    assert (best["item"] % 8 == 3).all()
    assert not {1003, 1011, 1019} & set(best["item"])
    assert shop.recommend("0001", 5, history=[1003, 1011, 1019])["item"].equals(best["item"])
    assert shop.recommend(history=[])["item"].equals(shop.recommend("stranger")["item"])


def test_an_unknown_user_gets_popular_items(shop):
    assert (shop.recommend("stranger")["item"] < 1100).mean() >= 0.8


def test_context_changes_the_order(shop):
    for shift, half in (("morning", 0), ("evening", 1)):
        best = shop.recommend(k=3, context={"Shift": shift})
        assert ((best["item"] - 1000) // 8 % 2 == half).mean() > 0.9


def test_allow_deny_and_candidates(shop, orders):
    usual, had = shop.recommend("0004", 30), bought(orders, "0004")[0]
    denied = shop.recommend("0004", 5, deny=usual["item"][:3])
    assert_frame_equal(denied.drop("rank"), usual[3:8].drop("rank"), abs_tol=1e-4)
    assert shop.recommend("0004", 20, deny=range(1000, 1628))["item"].n_unique() == 20
    first, last = usual["item"][0], usual["item"][-1]
    allowed = shop.recommend("0004", allow=[last, first, first, had, 1001, 77], deny=[1001])
    assert_frame_equal(allowed.drop("rank"), usual[[0, -1]].drop("rank"), abs_tol=1e-4)
    own = shop.recommend("0004", candidates=["x", str(had), "y", str(first), "x"], deny=["y"])
    assert own["item"].to_list() == [str(first), "x"]
    assert shop.recommend("0004", candidates=[had, first], allow=[had], seen=True)["item"].to_list() == [had]
    assert shop.recommend("0004", allow=[]).is_empty()
    assert shop.recommend("0004", candidates=[]).is_empty()


def test_a_new_item_goes_to_those_who_like_its_kind(shop, products):
    best = shop.recommend(k=1, allow=range(1640, 1648))
    assert (best["item"] % 8 == best["user"].cast(int) % 8).mean() > 0.95
    fresh = shop.with_tables(
        item_table=pl.concat(
            [products[:640], pl.DataFrame({"id": 9, "aisle": "a2", "code": "new"})], how="vertical_relaxed"
        )
    )
    assert fresh.recommend(["0002", "0003"], 80, keep="code").filter(item=9).select("user", "code").rows() == [
        ("0002", "new")
    ]
    assert fresh.describe()["items"] == 641


def test_measures_agree_with_scikit_learn(shop, orders):
    later = orders[8000:8300].select("customer", "product")
    lists, gains, recalls = shop.recommend(later["customer"].unique(), 10), {}, []
    for (user,), rows in later.group_by("customer"):
        if relevant := set(rows["product"]) - set(bought(orders, user)):
            best, truth, scores = lists.filter(user=user), np.zeros(648), np.zeros(648)
            truth[np.array([*relevant]) - 1000], scores[best["item"] - 1000] = 1, 11 - best["rank"]
            gains[user] = ndcg_score([truth], [scores], k=10)
            recalls.append(len(relevant & set(best["item"])) / len(relevant))
    result = shop.evaluate(later, 10)
    assert dict(shop.user_scores(later, 10).select("user", "ndcg").rows()) == pytest.approx(gains)
    assert (result["ndcg"], result["recall"]) == pytest.approx((np.mean([*gains.values()]), np.mean(recalls)))
    assert result["coverage"] == lists.filter(pl.col("user").is_in([*gains]))["item"].n_unique() / 648
    assert result["recall"] < result["shortlist_recall"] <= 1
    assert 0 < result["diversity"] < result["popularity"]["diversity"] < 2


def test_unknown_ids_count_and_training_rows_do_not(shop, orders):
    result = shop.evaluate([{"customer": "stranger", "product": "unheard of"}])
    assert (result["ndcg"], result["unknown"]) == (0, {"customer": 1, "product": 1})
    with pytest.raises(wd.WideDeepError, match="later rows"):
        shop.evaluate(orders[:100])
    assert shop.evaluate(orders[:100], seen=True)["ndcg"] > 0.1


def test_it_survives_a_file_and_a_pickle(shop, tmp_path):
    shop.save(tmp_path / "m.wd")
    for copy in (wd.load(tmp_path / "m.wd", threads=1), pickle.loads(pickle.dumps(shop))):
        assert isinstance(copy, wd.Recommender)
        assert copy.recommend(context={"shift": "evening"}).equals(shop.recommend(context={"shift": "evening"}))
        assert copy.describe() == shop.describe()


def test_its_file_is_private_and_repeats(fit, orders, tmp_path):
    orders[:2000].write_csv(tmp_path / "log.csv")
    (tmp_path / "log.csv").chmod(0o600)
    for name in "ab":
        model = fit(tmp_path / "log.csv", threads=2)
        model.save(tmp_path / name)
    assert (tmp_path / "a").stat().st_mode & 0o077 == 0
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    with pytest.raises(wd.WideDeepError, match="input"):
        model.save(tmp_path / "log.csv")


@pytest.mark.parametrize(
    "name", ["log/items", "table0/columns", "table1/starts", "vectors/searched", "ranker/wide", "users"]
)
def test_a_malformed_file_is_refused(shop, tmp_path, name):
    shop.save(tmp_path / "m.wd")
    description, tensors = store.read(tmp_path / "m.wd", Description)
    tensors[name] = tensors[name][:-1] if name in ("ranker/wide", "users") else tensors[name] + 10**6
    store.write(tmp_path / "m.wd", description, tensors)
    with pytest.raises(wd.WideDeepError, match="damaged"):
        wd.load(tmp_path / "m.wd")


def test_a_forgotten_user_is_gone_from_the_file(fit, orders, tmp_path):
    log = orders[:2000].with_columns(shift=pl.when(customer="0003").then(pl.lit("only theirs")).otherwise("shift"))
    people = [{"customer": user, "town": town} for user, town in (("0003", "Ely"), ("0004", "Rye"), ("0005", "Rye"))]
    model = fit(log, user_table=people, context="shift")
    model.forget(["0003", "never known"]).save(tmp_path / "m.wd")
    after = wd.load(tmp_path / "m.wd")
    records = after.pipeline.records
    assert "0003" not in records.users.names.to_list() + records.user_table.frame["customer"].to_list()
    assert "only theirs" not in records.contexts["shift"].to_list()
    assert after.share_seen(log) == pytest.approx((log["customer"] != "0003").mean())
    assert after.recommend("0003")["item"].equals(after.recommend("stranger")["item"])
    assert after.recommend("0004").equals(model.recommend("0004"))
    assert model.share_seen(log) == 1


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"k": 0}, "`k`"),
        ({"k": 2.5}, "`k`"),
        ({"context": {"shfit": 1}}, "Did you mean 'shift'"),
        ({"context": "evening"}, "`context` maps"),
        ({"keep": "title"}, "not in the model's item table"),
        ({"history": [[1, 2]]}, "'history'"),
        ({"deny": {"a": 1}}, "`deny` takes"),
    ],
)
def test_mistakes_are_named(shop, keywords, words):
    with pytest.raises(wd.WideDeepError, match=words):
        shop.recommend("0001", **keywords)


def test_methods_for_labels_say_so(shop, orders):
    for method in (shop.predict, shop.explain, shop.export, shop.rank):
        with pytest.raises(wd.WideDeepError, match="this one is a recommender"):
            method(orders)


def test_a_table_with_none_of_the_old_ids_is_refused(shop, products):
    with pytest.raises(wd.WideDeepError, match="0 of the model's 648 ids"):
        shop.with_tables(item_table=products.with_columns(pl.format("p{}", "id").alias("id")))


def test_forgetting_says_what_went(shop, capsys):
    shop.forget(["0003", "a slip"])
    assert re.search("had .* 500 users.* has .* 499 users", capsys.readouterr().err)


def test_measuring_recalls_the_training_condition(fit, orders, capsys):
    model = fit(orders[:2000], where="quantity > 1")
    model.evaluate(orders[2000:2500], where="quantity > 1")
    assert "where" not in capsys.readouterr().err
    model.evaluate(orders[2000:2500])
    assert "give `where`: quantity > 1" in capsys.readouterr().err


def test_keep_may_be_none_and_must_name_columns(shop):
    assert shop.recommend("0003", keep=None).equals(shop.recommend("0003"))
    with pytest.raises(wd.WideDeepError, match="`keep` names '3'"):
        shop.recommend("0003", keep=[3])
