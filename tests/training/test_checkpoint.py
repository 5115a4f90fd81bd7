import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep.training import checkpoint

SMALL = {"label": "y", "hidden": [16], "embedding_dim": 4, "verbose": False}


def log(seed=0, rows=6000):
    random = np.random.default_rng(seed)
    a, b = random.integers(30, size=(2, rows))
    return pl.DataFrame({"a": a, "b": b}).cast(pl.String).with_columns(y=random.logistic(size=rows) < (a + b) % 3 - 1)


def saved(model, path):
    model.save(path)
    return path.read_bytes()


def stop_after(monkeypatch, legs):
    save, done = checkpoint.Checkpoint.save, []

    def save_then_stop(self, state):
        save(self, state)
        done.append(1)
        if len(done) == legs:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "_MOST_OVERHEAD", 1e9)
    monkeypatch.setattr(checkpoint.Checkpoint, "save", save_then_stop)
    return done


@pytest.mark.parametrize("options", [{}, {"preset": "paper"}, {"valid_fraction": 0, "epochs": 3}, {"valid": log(1)}])
def test_a_run_stopped_after_every_leg_ends_as_an_unbroken_one(options, tmp_path, monkeypatch):
    unbroken, stops = saved(wd.train(log(), **SMALL, **options), tmp_path / "a.wd"), 0
    done = stop_after(monkeypatch, 1)
    while True:
        try:
            model = wd.train(log(), checkpoint=tmp_path / "folder", **SMALL, **options)
            break
        except KeyboardInterrupt:
            done.clear()
            stops += 1
    assert stops >= 3
    assert saved(model, tmp_path / "b.wd") == unbroken


def test_another_run_takes_the_folder_only_once_the_first_has_finished(tmp_path, monkeypatch):
    stop_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        wd.train(log(), checkpoint=tmp_path, **SMALL)
    for data, more in ((log(2), {}), (log().reverse(), {}), (log(), {"seed": 1})):
        with pytest.raises(wd.WideDeepError, match="unfinished run with other data or options"):
            wd.train(data, checkpoint=tmp_path, **SMALL, **more)
    wd.train(log(), checkpoint=tmp_path, **SMALL)
    other = wd.train(log(2), checkpoint=tmp_path, **SMALL)
    assert saved(other, tmp_path / "a.wd") == saved(wd.train(log(2), **SMALL), tmp_path / "b.wd")


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(("how", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM), (9, -9)])
def test_a_killed_command_leaves_the_old_model_and_resumes(how, status, tmp_path):
    log(rows=50_000).write_parquet(tmp_path / "log.parquet")
    (tmp_path / "m.wd").write_bytes(b"yesterday")
    options = {"label": "y", "preset": "paper", "epochs": 30, "valid_fraction": 0.0}
    command = [sys.executable, "-m", "widedeep", "train", "log.parquet", "-o", "m.wd", "--checkpoint", "folder"]
    command += ["--hidden=16", *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.DEVNULL, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        while not (tmp_path / "folder" / "checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(how)
    assert process.returncode == status
    assert (tmp_path / "m.wd").read_bytes() == b"yesterday"
    assert "Resuming" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    unbroken = wd.train(tmp_path / "log.parquet", hidden=[16], **options)
    assert (tmp_path / "m.wd").read_bytes() == saved(unbroken, tmp_path / "unbroken.wd")
