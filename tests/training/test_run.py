import os
import subprocess
import sys
import tempfile

import numpy as np
import polars as pl
import pytest
from logs import auc, clicks, coin, fit, halves, names

from widedeep.training import blocks

both_presets = pytest.mark.parametrize("preset", ["auto", "paper"])


@both_presets
@pytest.mark.parametrize("threads", [1, 2, 16])
def test_the_same_seed_and_threads_give_the_same_file(preset, threads, tmp_path):
    log, files = clicks(), []
    for seed in (5, 5, 6):
        model = fit(log, preset=preset, threads=threads, seed=seed, batch_size=128, crosses=[["tags", "app"], "auto"])
        model.save(tmp_path / "m.wd")
        files.append((tmp_path / "m.wd").read_bytes())
    assert files[0] == files[1] != files[2]
    assert auc(model, log) > 0.7


@both_presets
def test_rows_on_disk_give_the_same_model_and_leave_no_file(preset, tmp_path, monkeypatch):
    opened, real = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 1 << 18)
    log = clicks(8000)
    held = fit(log, preset=preset, crosses=[["tags", "app"]])
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **where: opened.append(real(**where)) or opened[-1])
    spilled = fit(log, preset=preset, crosses=[["tags", "app"]], memory=1e-6)
    assert opened and not list(tmp_path.iterdir())
    for one, other in zip(held.weights, spilled.weights, strict=True):
        np.testing.assert_array_equal(one, other)


@both_presets
def test_early_stop_returns_the_best_weights(preset):
    random = np.random.default_rng(0)
    ids = random.integers(0, 300, 3000)
    log = pl.DataFrame({"k": names("k", ids), "y": ids % 2})
    contrary = log.with_columns(y=coin(random, 0.4 * (ids % 2) - 0.2))
    model = fit(log, valid=contrary, preset=preset, epochs=50)
    history = model.describe()["history"]
    losses = [check["valid_loss"] for check in history]
    assert history[-1]["epoch"] < 25 and losses[-1] > min(losses) + 1e-3
    assert model.evaluate(contrary)["logloss"] == pytest.approx(min(losses), abs=2e-4)


@both_presets
def test_unlabelled_rows_do_not_change_what_a_few_labelled_ones_teach(preset):
    log = clicks(60_000)
    log, test = log.with_columns(pl.when(pl.int_range(pl.len()) < 600).then("y")), clicks(seed=1)
    among, alone = (fit(frame, preset=preset, epochs=10).evaluate(test) for frame in (log, log[:600]))
    assert among["logloss"] < alone["logloss"] + 0.02


def test_without_validation_every_epoch_runs():
    history = fit(clicks(), valid_fraction=0, epochs=3).describe()["history"]
    assert history[-1]["epoch"] == 3 and sum(check["rows"] for check in history) == 6000
    assert not any("valid_loss" in check for check in history)


@both_presets
def test_the_newest_rows_are_held_out_and_then_learned(preset):
    random = np.random.default_rng(0)
    at, k = random.permutation(10_000), random.integers(0, 10, 10_000)
    k[(at >= 9200) & (k < 4)] = 11
    log = pl.DataFrame({"k": names("k", k), "at": 1.7e9 + 600 * at, "y": coin(random, np.where(k > 7, 3, -3.0))})
    reversed_lately = log.with_columns(y=np.where(at >= 9000, 1 - log["y"], log["y"]))
    history = fit(reversed_lately, time="at", preset=preset).describe()["history"]
    assert history[-1]["valid_auc"] < 0.5
    assert fit(log, time="at", preset=preset).predict(log.filter(k="k11")).mean() > 0.7


@both_presets
@pytest.mark.parametrize("column", ["y", "user"])
def test_a_sorted_file_trains_as_a_shuffled_one(preset, column, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 1 << 20)  # several blocks, as a large file has
    random = np.random.default_rng(0)
    user, item = random.integers(0, 200, (2, 200_000))
    y = coin(random, random.normal(size=200)[user] + random.normal(size=200)[item] - 1)
    log = pl.DataFrame({"user": user, "item": item, "y": y})
    options = {"preset": preset, "categorical": ["user", "item"], "epochs": 1, "memory": 1e-3, "crosses": []}
    train, test = log[:170_000], log[170_000:]
    shuffled, ordered = (fit(frame, **options).evaluate(test) for frame in (train, train.sort(column)))
    assert ordered["auc"] == pytest.approx(shuffled["auc"], abs=0.002)
    assert ordered["logloss"] == pytest.approx(shuffled["logloss"], abs=0.004)


def test_the_run_prints_roles_and_crosses_unless_silenced(capsys):
    train, _ = halves(clicks())
    fit(train)
    assert capsys.readouterr() == ("", "")
    fit(train, preset="paper", verbose=True)
    out, said = capsys.readouterr()
    assert not out and all(text in said for text in ("Categories: app, city", "Numbers: age", "Crosses: none"))


FIRST_RUN = "import widedeep as wd; wd.train([{'k': k, 'y': k == 'a'} for k in 'ab' * 50], label='y', preset='paper')"
LATER_RUN = """
import pickle, sys
import numba.core.event, polars as pl, widedeep as wd
from logs import clicks, fit, flat

log, path = clicks(600).with_row_index("at").with_columns(v=pl.concat_list("age", -pl.col("age") / 7)), sys.argv[1]
flat(log.drop("v")).write_csv(path + ".csv")
with numba.core.event.install_recorder("numba:compile") as compiled:
    for options in [
        {}, {"preset": "paper", "precision": "float32", "threads": 3, "batch_size": 128}, {"parts": "wide"},
        {"parts": "deep", "hidden": []}, {"crosses": [["tags", "app"], ["age", "city"]], "memory": 1e-6},
        {"label": "city", "time": "at"}, {"label": "age", "group": "city", "l1": 1}, {"valid": log, "weight": "age"},
        {"scaling": "none", "categorical": "at", "max_entries": 9}, {"ignore": ["app", "city", "tags"]},
    ]:
        model = fit(log, **options | {"verbose": True, "epochs": 1})
        model.save(path)
        for each in (model, wd.load(path), pickle.loads(pickle.dumps(model))):
            for rows in (log, log[:1], log[:0], log.to_pandas(), log.to_arrow(), log[:3].to_dicts()):
                each.predict(rows)
            each.evaluate(log)
    fit(path + ".csv", verbose=True).predict(path + ".csv")
print({(event.data["dispatcher"].__name__, event.data["args"]) for _, event in compiled.buffer} or "nothing")
"""


def test_after_one_run_nothing_compiles_whatever_the_options(tmp_path, cache):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": str(cache.mkdir("first-run"))}
    for script in (FIRST_RUN, LATER_RUN):
        ran = subprocess.run([sys.executable, "-c", script, tmp_path / "m.wd"], env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr[-3000:]
    assert ran.stdout.strip() == "nothing"
    assert "Compiling" not in ran.stderr


@both_presets
def test_a_table_too_small_to_validate_is_not_overfitted(preset):
    model = fit(clicks(150), preset=preset, hidden=None, embedding_dim=None, epochs=None)
    assert model.evaluate(clicks(seed=1))["logloss"] < 0.66  # a constant has 0.69
