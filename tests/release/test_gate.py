import json
import shutil

import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep.cli import main
from widedeep.release import gate, promote

QUICK = {"preset": "paper", "hidden": [8], "epochs": 3, "verbose": False}


def log(rows, seed):
    random = np.random.default_rng(seed)
    a, b, noise = random.integers(8, size=rows), random.integers(8, size=rows), random.logistic(size=rows)
    columns = {"a": a.astype(str), "b": b.astype(str), "x": random.random(rows)}
    return pl.DataFrame(
        columns
        | {
            "y": noise < (a + b - 8) / 2,
            "z": noise < a - b,
            "spent": a + b + noise,
            "c": (a + b + noise > 5) + (b > 4) * 1,
        }
    )


TRAINING, HOLDOUT = log(20_000, 0), log(20_000, 1)


def trained(path, rows, label="y", **options):
    wd.train(rows.select("a", "b", "x", label), label=label, **QUICK | options).save(path)
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    variants = {"good": {}, "twin": {"seed": 1}, "poor": {"ignore": "b"}, "shy": {"negatives_kept": 0.7}}
    variants |= {"numeric": {"numeric": "a"}, "flipped": {"positive": "false"}, "other": {"label": "z"}}
    return {name: trained(folder / f"{name}.wd", TRAINING, **options) for name, options in variants.items()}


@pytest.fixture
def live(models, tmp_path):
    return shutil.copy(models["good"], tmp_path / "live.wd")


def test_an_equal_model_replaces_the_live_one_which_is_kept(models, live):
    rehearsal = promote(models["twin"], live, HOLDOUT, dry_run=True)
    assert rehearsal.passed and not rehearsal.replaced and list(live.parent.iterdir()) == [live]
    figures = {each.measure: each.new for each in rehearsal.comparisons}
    expected = wd.load(models["twin"]).evaluate(HOLDOUT)
    assert figures == pytest.approx(
        {"AUC": expected["auc"], "log loss": expected["logloss"], "calibration": expected["calibration"]}
    )
    for _ in range(2):  # running it again must not lose the way back
        assert promote(models["twin"], live, HOLDOUT).passed
        assert live.read_bytes() == models["twin"].read_bytes()
        assert live.with_name("live.previous.wd").read_bytes() == models["good"].read_bytes()


@pytest.mark.parametrize(
    ("name", "rows", "options", "reason"),
    [
        ("poor", HOLDOUT, {}, "AUC is worse"),
        ("shy", HOLDOUT, {}, "calibration is worse"),
        ("twin", HOLDOUT.head(20), {}, "too little data"),
        ("twin", HOLDOUT.head(0), {}, "too little data"),
        ("twin", HOLDOUT, {"where": "y"}, "too little data"),
        ("poor", HOLDOUT.head(300), {"auc_margin": 0.11, "loss_margin": 1}, "too little data"),
        ("twin", TRAINING, {}, "trained on"),
        ("twin", pl.concat([HOLDOUT, TRAINING[5000:9000]]), {}, "trained on"),
        ("numeric", HOLDOUT, {}, "requests that the live model accepts"),
        ("flipped", HOLDOUT, {}, "positive class"),
        ("other", HOLDOUT, {}, "cannot be compared"),
        ("twin", HOLDOUT, {"max_latency": 0}, "`max_latency`"),
    ],
)
def test_failures_leave_the_live_model(models, live, name, rows, options, reason):
    verdict = promote(models[name], live, rows, **options)
    assert not verdict.passed and reason in " ".join(verdict.reasons)
    assert live.read_bytes() == models["good"].read_bytes() and list(live.parent.iterdir()) == [live]


def test_with_no_live_model_the_dry_run_decides(models, tmp_path):
    (tmp_path / "cut.wd").write_bytes(models["good"].read_bytes()[:-5])
    assert "damaged" in promote(tmp_path / "cut.wd", tmp_path / "live.wd").reasons[0]
    assert not (tmp_path / "live.wd").exists()
    assert promote(models["poor"], tmp_path / "live.wd").replaced


def test_a_holdout_with_no_live_model_is_checked_and_said_to_be_unused(models, tmp_path):
    with pytest.raises(wd.WideDeepError, match=r"absent\.csv"):
        promote(models["good"], tmp_path / "live.wd", tmp_path / "absent.csv")
    assert not (tmp_path / "live.wd").exists()
    verdict = promote(models["good"], tmp_path / "live.wd", HOLDOUT)
    assert verdict.replaced and "not measured on `data`" in verdict.reasons[1]


def test_mistakes_are_errors_and_not_verdicts(models, live):
    for arguments, message in (
        (("absent.wd", live, HOLDOUT), "absent.wd"),
        ((live, live, HOLDOUT), "also an input"),
        ((models["twin"], live), "--data"),
        ((models["twin"], live, HOLDOUT.drop("y")), "'y'"),
    ):
        with pytest.raises(wd.WideDeepError, match=message):
            promote(*arguments)


def test_a_live_model_that_changes_meanwhile_is_left(models, live, monkeypatch):
    monkeypatch.setattr(gate, "_compare", lambda *_: shutil.copy(models["poor"], live) and [])
    with pytest.raises(wd.WideDeepError, match="replaced during"):
        promote(models["twin"], live, HOLDOUT)
    assert live.read_bytes() == models["poor"].read_bytes()


@pytest.mark.parametrize(
    ("label", "task", "loss"), [("spent", "regression", "squared error"), ("c", "multiclass", "log loss")]
)
def test_other_tasks_compare_their_own_losses(models, tmp_path, label, task, loss):
    good = trained(tmp_path / "good.wd", TRAINING, label, task=task)
    poor = trained(tmp_path / "poor.wd", TRAINING, label, task=task, deep=["a", "x"], wide=["a", "x"])
    verdict, expected = promote(poor, good, HOLDOUT), wd.load(poor).evaluate(HOLDOUT)
    assert f"{loss} is worse" in verdict.reasons[0]
    assert verdict.comparisons[0].new == pytest.approx(expected.get("logloss") or expected["rmse"] ** 2, 1e-4)
    assert "expect binary scores" in promote(good, models["good"], HOLDOUT).reasons[0]


def test_recommenders_are_compared_on_ndcg(tmp_path):
    random = np.random.default_rng(0)
    who = random.integers(300, size=6000)
    orders = pl.DataFrame({"who": who, "what": who % 5 * 30 + random.integers(30, size=6000)})
    orders = orders.unique(maintain_order=True)
    earlier, later = orders.head(3000), orders.slice(3000)
    good, poor = tmp_path / "good.wd", tmp_path / "poor.wd"
    wd.train(earlier, user="who", item="what", verbose=False).save(good)
    wd.train(earlier.head(150), user="who", item="what", verbose=False).save(poor)
    assert "NDCG@20 is worse" in promote(poor, good, later).reasons[0]
    assert "trained on" in promote(good, poor, earlier).reasons[0]
    assert promote(good, poor, later).replaced


def test_the_command_exits_with_its_verdict(models, live, capsys):
    HOLDOUT.write_parquet(holdout := live.with_name("holdout.parquet"))
    assert main(["promote", str(models["poor"]), str(live), "--data", str(holdout)]) == 1
    assert "FAIL\nIts AUC is worse" in capsys.readouterr().out
    assert main(["promote", str(models["twin"]), str(live), "--data", str(holdout), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["previous"] == str(live.with_name("live.previous.wd"))
