"""Training and scoring on a real scheduler and worker processes, all on 127.0.0.1."""

import json
import os
import signal
import socket
from pathlib import Path

import dask
import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from logs import SMALL, auc, clicks, fit, flat

import widedeep as wd
from widedeep.cli import main
from widedeep.data import source
from widedeep.integrations.dask import crew, rounds
from widedeep.training import blocks, checkpoint

TEST = clicks(4000, seed=1)
CROSSES = [["app", "city"], ["tags", "app"]]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


def start(workers):
    """Without a host, Dask finds its own address by opening a socket towards a public one."""
    with dask.config.set({"distributed.worker.multiprocessing-method": "spawn"}):
        return LocalCluster(n_workers=workers, threads_per_worker=1, **LOOPBACK)


@pytest.fixture(scope="module")
def two():
    with start(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def four():
    with start(4) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def save(tmp_path):
    """Write each frame to a Parquet file of a new folder."""

    def write(*frames):
        folder = tmp_path / f"data{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        for number, frame in enumerate(frames):
            frame.write_parquet(folder / f"{number}.parquet")
        return folder

    return write


def timed(rows):
    return clicks(rows).with_columns(t=1.7e9 + 60 * pl.int_range(rows))


def assert_same_counts(model, alone):
    """All that is counted rather than learned is one machine's."""
    assert model.description.rows == alone.description.rows
    assert model.description.encoding == alone.description.encoding
    for ours, theirs in zip(model.vocabularies(), alone.vocabularies(), strict=True):
        assert ours.names.to_list() == theirs.names.to_list()
        np.testing.assert_allclose(ours.counts, theirs.counts)
    for name in ("training/totals", "training/tallies"):
        np.testing.assert_allclose(model.archive[name], alone.archive[name], rtol=1e-3, atol=0.05)
    np.testing.assert_allclose(model.description.layout.offset, alone.description.layout.offset)


@pytest.mark.parametrize(
    "options",
    [
        {"crosses": ["auto", *CROSSES]},
        {"time": "t"},
        {"preset": "paper", "crosses": CROSSES, "where": "age > 30", "learning_rate": 0.1},
    ],
    ids=["auto", "time", "paper"],
)
def test_the_model_is_one_machines_kind(options, two, save, tmp_path):
    rows, test = timed(12_000), TEST.with_columns(t=1.7e9)
    data = save(rows[:100], rows[:0], rows[100:])
    model, alone = fit(data, cluster=two, **options), fit(data, **options)
    assert_same_counts(model, alone)
    assert auc(model, test) > auc(alone, test) - 0.005
    assert model.share_seen(rows.filter(pl.col("age") > 30)) > 0.99
    model.save(tmp_path / "m.wd")
    assert b"127.0.0.1" not in (tmp_path / "m.wd").read_bytes()
    np.testing.assert_array_equal(wd.load(tmp_path / "m.wd").predict(test), model.predict(test))


@pytest.mark.parametrize(("label", "measure"), [("age", "rmse"), ("app", "logloss")])
def test_other_tasks_with_validation_files(label, measure, two, save):
    data, valid = save(clicks(6000)), save(clicks(500, seed=2))
    model, alone = (fit(data, label=label, valid=valid, cluster=cluster) for cluster in (two, None))
    assert model.evaluate(TEST)[measure] == pytest.approx(alone.evaluate(TEST)[measure], rel=0.02)


@pytest.mark.parametrize("parts", ["wide", "deep"])
def test_one_part_and_a_side_table(parts, two, save):
    apps = [{"app": f"a{number}", "odd": "yes" if number % 2 else "no"} for number in range(8)]
    options = {"parts": parts, "item": "app", "item_table": apps}
    data = save(clicks(6000))
    assert auc(fit(data, cluster=two, **options), TEST) > auc(fit(data, **options), TEST) - 0.01


def test_files_that_each_hold_one_label_train_as_shuffled_ones(two, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 1 << 17)  # several blocks a worker, as large data has
    rows = flat(clicks(10_000))
    for (label,), part in rows.group_by("y"):
        part.write_csv(tmp_path / f"{label}.csv")
    monkeypatch.chdir(tmp_path)  # the workers' folder is another
    model = fit("*.csv", cluster=two, lists={"tags": "|"})
    assert model.evaluate(flat(TEST))["logloss"] < fit(rows, lists={"tags": "|"}).evaluate(flat(TEST))["logloss"] + 0.01


def test_fewer_rows_than_workers(four, save):
    rows = pl.DataFrame({"colour": ["red", "blue", "red"], "y": [1, 0, 1]})
    model = fit(save(rows), cluster=four)
    assert [check.rows for check in model.description.history] == [3] * 4
    assert model.predict(save(rows), cluster=four) == pytest.approx(model.predict(rows), abs=1e-6)


def test_a_warm_start_skips_the_rows_that_were_learned(two, save):
    rows = clicks(9000)
    first = fit(save(rows[:6000]), cluster=two, crosses=CROSSES)
    assert wd.train(save(rows[:6000]), warm_start=first, cluster=two, verbose=False).weights is first.weights
    data = save(rows[:2000], rows[2000:2030], rows[2030:])
    model, alone = (wd.train(data, warm_start=first, cluster=cluster, verbose=False) for cluster in (two, None))
    assert model.description.rows == 0.95 * 6000 + 3000
    assert_same_counts(model, alone)
    assert auc(model, TEST) > auc(alone, TEST) - 0.005


def test_a_stopped_run_resumes_to_the_same_model(two, save, tmp_path, monkeypatch):
    data, write = save(clicks(4000)), checkpoint.Checkpoint.save
    whole = fit(data, cluster=two, epochs=2)

    def stop(self, state):
        write(self, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Checkpoint, "save", stop)
        fit(data, cluster=two, epochs=2, checkpoint=tmp_path / "run")
    resumed = fit(data, cluster=two, epochs=2, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(resumed.predict(TEST), whole.predict(TEST))


@pytest.mark.parametrize("group", [None, "city"])
def test_scores_and_measures_are_one_machines(group, two, save, monkeypatch):
    monkeypatch.setattr(source, "_CELLS_A_PIECE", 2000)
    model = fit(clicks(), group=group)
    data = save(TEST[:3000], TEST[3000:].with_columns(app=pl.lit("new"), y=pl.when(pl.col("age") > 35).then("y")))
    np.testing.assert_allclose(model.predict(data, cluster=two), model.predict(data), atol=1e-6)
    ours, theirs = (model.evaluate(data, cluster=cluster, where="age < 60") for cluster in (two, None))
    assert ours.pop("unknown") == theirs.pop("unknown")
    assert ours == pytest.approx(theirs) and ours["unlabelled"] and ("ndcg" in ours) == bool(group)


def test_ids_have_one_type_in_all_pieces(two, save):
    rows = clicks().with_columns(app=pl.col("app").str.slice(1).cast(pl.Int8))
    data, model = save(rows, rows.cast({"app": pl.String})), fit(rows, categorical="app")
    ours, theirs = (pl.concat(model.predict_frames(data, ["app"], cluster=cluster)) for cluster in (two, None))
    assert ours["app"].equals(theirs["app"], check_dtypes=True)


def test_the_commands_take_an_address(two, save, tmp_path, capsys):
    data, path, flag = str(save(clicks())), str(tmp_path / "m.wd"), ["--cluster", two.scheduler.address]
    assert not main(["train", data, "--label", "y", "--epochs", "2", "-o", path, *flag])
    assert not main(["predict", path, data, "--keep", "app", "-o", str(tmp_path / "scores.csv"), *flag])
    capsys.readouterr()
    assert not main(["evaluate", path, data, "--json", *flag])
    scores, model = pl.read_csv(tmp_path / "scores.csv"), wd.load(path)
    assert scores["app"].equals(clicks()["app"])
    np.testing.assert_allclose(scores["score"], model.predict(data), atol=1e-5)
    assert json.loads(capsys.readouterr().out)["auc"] == pytest.approx(model.evaluate(data)["auc"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": TEST}, "data must be files, not a DataFrame"),
        ({"valid": TEST.to_dicts()}, "`valid`.* must be files"),
        ({"device": "cuda"}, "`device`"),
        ({"memory": 2}, "`memory`"),
        ({"label": None, "user": "city", "item": "app"}, "recommender cannot train on a `cluster`"),
        ({"cluster": True}, "`cluster` takes"),
        ({"cluster": ""}, "`cluster` takes"),
        ({"numeric": "city", "categorical": "age"}, "'city'"),  # found by a worker
        ({"where": "age > 1000"}, "no rows"),
        ({"learning_rate": 1e30}, "diverged"),
    ],
)
def test_what_cannot_be_done_is_named(options, message, two, save):
    with pytest.raises(wd.WideDeepError, match=message):
        wd.train(**{"data": save(clicks()), "cluster": two} | SMALL | options)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:abc", "http://127.0.0.1:1"])
def test_a_malformed_address_starts_no_client(address, save, monkeypatch):
    monkeypatch.setattr(Client, "__init__", lambda *_, **__: pytest.fail("a half-built client holds up the exit"))
    with pytest.raises(wd.WideDeepError, match="tcp://HOST:PORT"):
        fit(save(clicks()), cluster=address)


def test_a_cluster_that_cannot_work_is_named(save, monkeypatch):
    data = save(clicks())
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(wd.WideDeepError, match="Cannot reach a Dask scheduler"):
            fit(data, cluster=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    monkeypatch.setattr(crew, "_PATIENCE", 0.2)
    with start(0) as empty, pytest.raises(wd.WideDeepError, match="no worker"):
        fit(data, cluster=empty)


@pytest.mark.parametrize(("preset", "epochs", "seeds"), [("auto", None, 1), ("paper", 2, 3)])
def test_retail_is_as_accurate_as_on_one_machine(preset, epochs, seeds, two, four, shared_data):
    """After its second epoch `paper` moves by up to 0.01 with the seed. The benchmark runs enough seeds for that."""

    def score(cluster):
        options = {"label": "label", "preset": preset, "epochs": epochs, "cluster": cluster, "threads": 1}
        models = (wd.train(shared_data / "retail/train.parquet", seed=seed, **options) for seed in range(seeds))
        return np.mean([model.evaluate(shared_data / "retail/test.parquet")["auc"] for model in models])

    alone, *shared = scores = [score(cluster) for cluster in (None, two, four)]
    print("Test AUC on one machine, 2 workers and 4:", scores)
    assert min(shared) > alone - 0.002


def test_a_killed_worker_costs_no_rows(two, save, monkeypatch):
    """It dies in the second leg, with its rows and its copy of the state. The model is the same, bit for bit."""
    data, submit, killed = save(clicks(20_000)), rounds.Rounds._submit, []
    whole, processes = fit(data, cluster=two, epochs=1), two.run(os.getpid)

    def submit_then_kill(self, course, state, *rest):
        last, submitted = submit(self, course, state, *rest)
        if state.position.legs == 1 and not killed:
            two.gather(submitted[0][1])
            killed.append(min(processes.values()))
            os.kill(killed[0], signal.SIGKILL)
        return last, submitted

    monkeypatch.setattr(rounds.Rounds, "_submit", submit_then_kill)
    model = fit(data, cluster=two, epochs=1)
    assert killed[0] not in two.run(os.getpid).values()
    assert_same_counts(model, whole)
    np.testing.assert_array_equal(model.predict(TEST), whole.predict(TEST))


@pytest.mark.parametrize("victims", [1, 2])
def test_workers_killed_between_legs_cost_nothing(victims, two, save, monkeypatch):
    """The state stays on one worker after a leg. It dies then, alone or with every other copy."""
    data, teach, killed = save(clicks(8000)), rounds.Rounds.__call__, []
    two.wait_for_workers(2)
    whole = fit(data, cluster=two, epochs=1, preset="paper")

    def teach_then_kill(self, course, state, *rest):
        loss = teach(self, course, state, *rest)
        if state.position.legs == 1 and not killed:
            (holders,) = two.who_has(self._held[course, 2]).values()
            killed.extend(two.run(os.getpid, workers=list(holders) if victims == 1 else None).values())
            for process in killed:
                os.kill(process, signal.SIGKILL)
        return loss

    monkeypatch.setattr(rounds.Rounds, "__call__", teach_then_kill)
    model = fit(data, cluster=two, epochs=1, preset="paper")
    assert len(killed) == victims
    np.testing.assert_array_equal(model.predict(TEST), whole.predict(TEST))


def test_the_guides_example(two, tmp_path):
    guide = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text()
    for folder, rows in {"clicks": clicks(4000), "today": TEST.drop("y"), "holdout": TEST}.items():
        (tmp_path / folder).mkdir()
        rows.rename({"y": "clicked"}, strict=False).write_parquet(tmp_path / folder / "rows.parquet")
    names = {"wd": wd, "client": two}
    exec(guide.split("```python\n")[1].split("```")[0].replace("/data", tmp_path.as_posix()), names)
    assert auc(names["model"], TEST) > 0.75
