import pickle

import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep import store
from widedeep.kernels.tile import HAS_BFLOAT16
from widedeep.network import scorer
from widedeep.simulate import AppStore

STORE = AppStore(users=300, apps=60)
LOG = STORE.log(4000).select("user", "installed", "device", "app", "hour", "label")
CONTEXT = {"user": "u1", "installed": ["netflix", "chess"], "device": "phone", "hour": 20.0}
APPS = [{"app": app} for app in [*STORE.apps, "never seen", None]]
QUICK = {"epochs": 1, "verbose": False}


@pytest.fixture(scope="module", params=["auto", "paper"])
def model(request):
    return wd.train(LOG, label="label", preset=request.param, crosses=[["installed", "app"]], **QUICK)


def in_order(ranking):
    return ranking.sort("index")["score"].to_numpy()


@pytest.mark.parametrize("seed", range(8))
def test_any_split_between_context_and_candidates_scores_as_the_joined_rows(model, seed):
    random = np.random.default_rng(seed)
    columns = random.permutation(LOG.drop("label").columns).tolist()
    cut = random.integers(len(columns))
    context, table = LOG.select(columns).row(seed, named=True), LOG.select(columns[cut:]).head(150)
    expected = model.predict([context | row for row in table.to_dicts()])
    for candidates in (table.to_dicts(), table, table.to_pandas()):
        ranking = model.rank(context, candidates)
        assert ranking["score"].is_sorted(descending=True)
        np.testing.assert_allclose(in_order(ranking), expected, atol=1e-5)


def test_a_candidate_may_override_the_context(model):
    candidates = [{"app": "pandora"}, {"app": "pandora", "installed": []}, {"app": "timer", "hour": 3}]
    expected = model.predict([CONTEXT | row for row in candidates])
    np.testing.assert_allclose(in_order(model.rank(CONTEXT, candidates)), expected, atol=1e-5)


def test_k_and_ties(model):
    assert model.rank(CONTEXT, [{"app": "timer"}] * 40, k=30)["index"].to_list() == list(range(30))
    assert model.rank(CONTEXT, APPS, k=5).equals(model.rank(CONTEXT, APPS).head(5))
    assert model.rank(CONTEXT, APPS, k=1000).height == len(APPS)
    assert model.rank(CONTEXT, []).schema == {"index": pl.Int64, "score": pl.Float64}


def test_threads_do_not_change_a_ranking(model):
    assert model.rank(CONTEXT, APPS * 100, threads=1).equals(model.rank(CONTEXT, APPS * 100, threads=2))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((CONTEXT, APPS, -1), {}, "`k`"),
        ((CONTEXT, APPS, 2.5), {}, "`k`"),
        ((["u1"], APPS), {}, "context is a list"),
        ((CONTEXT, [{"ap": "timer"}]), {}, "'app'.*Did you mean 'ap'"),
        ((CONTEXT, [{"app": "timer"}, 3]), {}, "mappings"),
        ((CONTEXT, APPS), {"precision": "half"}, "`precision`"),
        ((CONTEXT, APPS), {"threads": 0}, "threads"),
    ],
)
def test_mistakes_are_named(model, arguments, keywords, message):
    with pytest.raises(wd.WideDeepError, match=message):
        model.rank(*arguments, **keywords)


def test_side_tables_supply_both_sides():
    users = LOG.select("user", "installed", "device").unique("user", maintain_order=True)
    apps = pl.DataFrame({"app": STORE.apps, "size": np.arange(60.0), "genre": list("abc") * 20})
    log = LOG.drop("installed", "device")
    model = wd.train(log, label="label", user="user", item="app", user_table=users, item_table=apps, **QUICK)
    for context in ({"user": "u1", "hour": 3}, {"user": "u1", "hour": 3, "genre": "b", "device": "tablet"}):
        expected = model.predict([context | row for row in APPS])
        np.testing.assert_allclose(in_order(model.rank(context, APPS)), expected, atol=1e-5)
        np.testing.assert_allclose(in_order(model.rank(context, pl.DataFrame(APPS))), expected, atol=1e-5)


def test_several_outputs():
    rows = [CONTEXT | row for row in APPS]
    both = wd.train(LOG.with_columns(late=pl.col("hour") > 17), label=["label", "late"], **QUICK)
    for by, column in ((None, 0), ("late", 1)):
        np.testing.assert_allclose(in_order(both.rank(CONTEXT, APPS, by=by)), both.predict(rows)[:, column], atol=1e-5)
    devices = wd.train(LOG.drop("label"), label="device", **QUICK)
    expected = devices.predict(rows)[:, devices.classes.index("tablet")]
    np.testing.assert_allclose(in_order(devices.rank(CONTEXT, APPS, by="tablet")), expected, atol=1e-5)
    with pytest.raises(wd.WideDeepError, match=r"`by`.*'phone'"):
        devices.rank(CONTEXT, APPS)


@pytest.mark.skipif(not HAS_BFLOAT16, reason="needs a processor with bfloat16")
def test_bfloat16_is_close_and_is_kept(model, tmp_path):
    model.save(tmp_path / "model.wd")
    rough = wd.load(tmp_path / "model.wd", precision="bfloat16")
    scores = in_order(rough.rank(CONTEXT, APPS))
    assert 0 < np.abs(scores - in_order(model.rank(CONTEXT, APPS))).max() < 0.01
    assert (in_order(pickle.loads(pickle.dumps(rough)).rank(CONTEXT, APPS)) == scores).all()
    assert (model.predict(LOG, precision="bfloat16") == rough.predict(LOG)).all()


def test_bfloat16_is_refused_where_the_processor_lacks_it(model, monkeypatch):
    monkeypatch.setattr(scorer, "HAS_BFLOAT16", False)
    with pytest.raises(wd.WideDeepError, match="no bfloat16"):
        model.predict(LOG, threads=3, precision="bfloat16")


def test_a_snapshot_is_mapped_and_verified(model, tmp_path):
    path = tmp_path / "model.wd"
    model.save(path)
    with path.open("rb") as file:
        snapshot = store.Snapshot(path, file.fileno())
    mapped = wd.load(snapshot)
    assert np.shares_memory(mapped.weights.embeddings, np.frombuffer(snapshot.mapping, np.uint8))
    assert (mapped.predict(LOG) == model.predict(LOG)).all()
    assert mapped.vocabularies()[0].counts.tolist() == model.vocabularies()[0].counts.tolist()
    snapshot.mapping[-1] ^= 1
    with pytest.raises(wd.WideDeepError, match=r"model\.wd is damaged"):
        wd.load(snapshot)
