import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from logs import auc, clicks, fit, flat
from reference import Reference
from sklearn.metrics import log_loss

import widedeep as wd


@pytest.fixture(scope="module")
def log():
    return clicks(1000)


@pytest.fixture(scope="module")
def model(log):
    return fit(log, crosses=[["tags", "app"], ["age", "city"]], threads=2)


def test_scores_are_the_reference_network_s(model, log):
    logits = Reference(model.description.layout, model.weights).logits(model.encoder.encode(model.parser.frame(log)))
    np.testing.assert_allclose(model.predict(log), 1 / (1 + np.exp(-logits[:, 0])), atol=1e-5)


def test_evaluate_measures_the_scores_that_predict_gives(model, log):
    result, scores = model.evaluate(log), model.predict(log)
    assert result["auc"] == pytest.approx(auc(model, log), abs=1e-5)
    assert result["logloss"] == pytest.approx(log_loss(log["y"], scores))
    assert result["calibration"] == pytest.approx(scores.mean() / log["y"].mean())


def test_many_threads_score_at_once(model, log):
    expected, rows = model.predict(log), log.to_dicts()

    def score(size):
        return model.predict(rows[:size] if size % 2 else log[:size])

    sizes = [1, 2, 7, 300, 999, 1000] * 10
    with ThreadPoolExecutor(12) as pool:
        for size, scores in zip(sizes, pool.map(score, sizes), strict=True):
            np.testing.assert_allclose(scores, expected[:size], atol=1e-6)


def test_a_pickled_or_loaded_model_scores_and_saves_the_same(model, log, tmp_path):
    model.save(tmp_path / "first.wd")
    loaded = wd.load(tmp_path / "first.wd")
    for copy in (
        loaded,
        *(pickle.loads(pickle.dumps(each, protocol)) for each in (model, loaded) for protocol in (4, 5)),
    ):
        np.testing.assert_array_equal(copy.predict(log), model.predict(log))
        copy.save(tmp_path / "second.wd")
        assert (tmp_path / "second.wd").read_bytes() == (tmp_path / "first.wd").read_bytes()


def test_a_loaded_model_outlives_its_file(model, log, tmp_path):
    model.save(tmp_path / "m.wd")
    loaded = wd.load(tmp_path / "m.wd")
    fit(log, seed=1, epochs=1).save(tmp_path / "m.wd")
    np.testing.assert_array_equal(loaded.predict(log), model.predict(log))
    loaded.save(tmp_path / "m.wd")
    np.testing.assert_array_equal(wd.load(tmp_path / "m.wd").predict(log), model.predict(log))


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("private", ["log", "valid", "items"])
def test_a_model_file_is_no_more_readable_than_any_of_its_data(private, log, tmp_path):
    paths = {name: tmp_path / f"{name}.csv" for name in ("log", "valid", "items")}
    items = pl.DataFrame({"app": ["a0", "a1"], "price": [1.5, 2.5]})
    for (name, path), frame in zip(paths.items(), (flat(log), flat(log), items), strict=True):
        frame.write_csv(path)
        path.chmod(0o600 if name == private else 0o644)
    fit(paths["log"], valid=paths["valid"], item="app", item_table=paths["items"], epochs=1).save(tmp_path / "m.wd")
    wd.load(tmp_path / "m.wd").save(tmp_path / "copy.wd")
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in ("m.wd", "copy.wd")] == [0, 0]


def test_a_model_file_holds_no_values_of_unused_columns(log, tmp_path):
    items = pl.DataFrame({"app": ["a0", "a1"], "price": [1.5, 2.5], "owner": ["private-a", "private-b"]})
    log = log.with_columns(email="private-" + pl.col("city"))
    fit(log, ignore=["email", "owner"], item="app", item_table=items, epochs=1).save(tmp_path / "m.wd")
    assert b"private-" not in (tmp_path / "m.wd").read_bytes()
    assert wd.load(tmp_path / "m.wd").describe()["side_tables"] == {"app": ["price"]}


def test_a_fresh_side_table_must_share_ids_with_the_old_one(log, tmp_path, capsys):
    items = pl.DataFrame({"id": ["a0", "a1", "a2"], "maker": ["é", "è", "é"]})
    model = fit(log, item="app", item_table=items, epochs=1)
    (tmp_path / "items.csv").write_text("id,maker\na0,é\na1,è\na9,é\n", "latin-1")
    fresh = model.with_tables(item_table=tmp_path / "items.csv", encoding="latin-1")
    assert "2 of the model's 3 ids, in its column 'id', and 1 more" in capsys.readouterr().err
    assert fresh.parser.side_tables[0].frame["maker"].to_list() == ["é", "è", "é"]
    numbered = items.with_row_index()  # as pandas saves it: the first column is no longer the ids
    with pytest.raises(wd.WideDeepError, match=r"0 of the model's 3 ids, in its column 'index'.*check=False"):
        model.with_tables(item_table=numbered)
    assert model.with_tables(item_table=numbered, check=False).parser.side_tables[0].frame.height == 3


def test_a_fresh_side_table_may_have_a_column_named_after_its_key(log):
    items = pl.DataFrame({"app": ["a0", "a1"], "app.maker": ["x", "y"]})  # as flattened JSON names it
    model = fit(log, item="app", item_table=items, epochs=1)
    fresh = model.with_tables(item_table=items.with_columns(pl.col("app.maker").reverse()))
    assert fresh.parser.side_tables[0].frame.to_dict(as_series=False) == {"app": ["a0", "a1"], "app.maker": ["y", "x"]}


def test_a_warm_start_reads_its_side_table_in_the_given_encoding(log, tmp_path):
    model = fit(log, item="app", item_table=pl.DataFrame({"app": ["a0", "a1"], "maker": ["é", "è"]}), epochs=1)
    (tmp_path / "items.csv").write_text("app,maker\na2,é\na3,è\n", "latin-1")
    later = fit(clicks(300, 1), warm_start=model, item_table=tmp_path / "items.csv", encoding="latin-1")
    assert later.parser.side_tables[0].frame.rows() == [("a2", "é"), ("a3", "è")]


@pytest.mark.parametrize("ids", [["a1", "a2"], (1, 2)])
def test_bare_ids_as_candidates_are_shown_the_way(model, ids):
    with pytest.raises(wd.WideDeepError, match=r"a row, such as \{'app': \.\.\.\}"):
        model.rank({"city": "c1", "age": 30, "tags": []}, ids)


def test_a_labelled_model_says_why_it_cannot_forget(model):
    with pytest.raises(wd.WideDeepError, match="Train afresh"):
        model.forget(["u1"])


def test_one_of_a_thing_is_singular(model, log):
    assert repr(model).endswith("4 features, 2 crosses>")
    assert repr(fit(log, crosses=[["tags", "app"]], epochs=1)).endswith("4 features, 1 cross>")
