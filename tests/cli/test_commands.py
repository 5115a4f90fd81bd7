"""The commands from end to end, against the Python interface."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import widedeep as wd
from widedeep.cli import main
from widedeep.simulate import AppStore


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A simulated log, and the model that the command learns from it."""
    folder = tmp_path_factory.mktemp("commands")
    log, model = str(folder / "log.csv"), str(folder / "m.wd")
    rows = AppStore(users=300, apps=40).log(20_000)
    rows.with_columns(pl.col("installed").list.join("|"), pl.col("user").str.replace("u", "00")).write_csv(log)
    flags = "--label label --lists installed=| --crosses installed,app --hidden 16 --epochs 2 --preset paper"
    assert main(["train", log, "-o", model, *flags.split()]) == 0
    return model, log


def test_train_learns_what_python_does(files):
    model, log = files
    options = {"lists": {"installed": "|"}, "crosses": [["installed", "app"]], "hidden": [16], "epochs": 2}
    expected = wd.train(log, label="label", preset="paper", **options).predict(log)
    np.testing.assert_array_equal(wd.load(model).predict(log), expected)


def test_predict_keeps_order_and_columns_as_written(files, tmp_path, capfd):
    model, log = files
    assert main(["predict", model, log, "--keep", "user,app"]) == 0
    printed = pl.read_csv(capfd.readouterr().out.encode(), infer_schema=False)
    assert main(["predict", model, log, "--keep", "user", "--keep", "app", "-o", str(tmp_path / "s.parquet")]) == 0
    for scored in (printed, pl.read_parquet(tmp_path / "s.parquet")):
        assert scored.drop("score").equals(pl.read_csv(log, infer_schema=False).select("user", "app"))
        np.testing.assert_allclose(scored["score"].cast(pl.Float32), wd.load(model).predict(log), atol=1e-6)


def test_predict_will_not_write_over_its_inputs(files, capsys):
    for path in files:
        assert main(["predict", *files, "-o", path]) == 2
        assert path in capsys.readouterr().err


def test_evaluate_agrees_with_scikit_learn(files, capsys):
    model, log = files
    rows = pl.read_csv(log).with_columns(score=wd.load(model).predict(log)).filter(pl.col("hour") >= 12)
    assert main(["evaluate", model, log, "--where", "hour >= 12", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["rows"], result["auc"]) == pytest.approx((len(rows), roc_auc_score(rows["label"], rows["score"])))
    assert main(["evaluate", model, log]) == 0
    assert "20,000" in capsys.readouterr().out


def test_evaluate_remarks_on_learned_rows_and_on_none(files, tmp_path, capsys):
    model, log = files
    AppStore(users=300, apps=40).log(2000, day=1).write_parquet(tmp_path / "later.parquet")
    remarks = []
    for arguments in [log], [str(tmp_path / "later.parquet")], [log, "--where", "hour > 99"]:
        assert main(["evaluate", model, *arguments]) == 0
        remarks.append(capsys.readouterr().err)
    assert "trained on about 100% of the first 20,000 rows" in remarks[0]
    assert "trained on" not in remarks[1] + remarks[2]
    assert "no rows to measure on" in remarks[2]


def test_a_model_given_as_data_and_an_unknown_device_are_named(files, tmp_path, capsys):
    model, log = files
    for arguments, message in ([model], "is a model, and not data"), ([log, "--device", "gpu"], "takes cpu, cuda"):
        assert main(["train", *arguments, "--label", "label", "-o", str(tmp_path / "new.wd")]) == 2
        assert message in capsys.readouterr().err


def test_inspect_shows_the_crosses(files, capsys):
    assert main(["inspect", files[0], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["crosses"][0]["columns"] == ["installed", "app"]
    assert main(["inspect", files[0]]) == 0
    assert "installed, app" in capsys.readouterr().out


def test_swapped_arguments_are_a_mistake(files, capsys):
    assert main(["evaluate", *reversed(files)]) == 2
    assert "log.csv is not a widedeep model" in capsys.readouterr().err


def test_a_closed_pipe_is_quiet(files):
    command = [sys.executable, "-m", "widedeep", "predict", *files, "--keep", "installed"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_no_command_writes_over_another_kind_of_file(files, tmp_path, capsys):
    model, log = files
    live, table = tmp_path / "live.wd", tmp_path / "test.csv"
    wd.load(model).save(live)
    table.write_text("a\n1\n")
    assert main(["predict", model, log, "-o", str(live)]) == main(["report", model, log, "-o", str(live)]) == 2
    assert main(["train", log, "--label", "label", "-o", str(table)]) == 2
    assert capsys.readouterr().err.count("Error: The output") == 3
    assert wd.load(live).options.label == ("label",) and table.read_text() == "a\n1\n"


def test_a_dash_is_standard_output(files, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["predict", *files, "-o", "-"]) == 0
    assert capfd.readouterr().out.startswith("score\n")
    assert main(["report", *files, "-o", "-"]) == 2
    assert not list(tmp_path.iterdir())


def test_values_after_a_space_get_a_hint(files, tmp_path, capsys):
    assert main(["train", files[1], "--ignore", "user", "device", "-o", str(tmp_path / "m.wd")]) == 2
    assert "join the values with commas" in capsys.readouterr().err


def test_what_is_not_a_path_is_refused(files):
    from widedeep.release import promote

    model = wd.load(files[0])
    for call in (
        lambda: wd.load(model),
        lambda: model.save(None),
        lambda: promote(model, model),
        lambda: wd.train(files[1], label="label", checkpoint=True),
    ):
        with pytest.raises(wd.WideDeepError, match="as a path"):
            call()


def test_scores_are_printed_with_the_digits_that_they_have(files, tmp_path, capfd):
    assert main(["predict", *files]) == 0
    printed = capfd.readouterr().out.split()[1:]
    assert max(len(text.partition("e")[0].lstrip("0.")) for text in printed) <= 10
    np.testing.assert_allclose(np.array(printed, float), wd.load(files[0]).predict(files[1]), rtol=2e-7)

    # float32 would round all of these labels to one number.
    rows = pl.DataFrame({"x": np.arange(400) % 5, "due": 1.7e9 + np.arange(400) % 5 * 2.5})
    rows.write_parquet(data := tmp_path / "rows.parquet")
    (model := wd.train(rows, label="due", verbose=False)).save(tmp_path / "m.wd")
    assert main(["predict", str(tmp_path / "m.wd"), str(data)]) == 0
    np.testing.assert_allclose(np.array(capfd.readouterr().out.split()[1:], float), model.predict(rows), 0, 1e-5)


def test_a_missing_or_stray_argument_is_named(files, capsys):
    for arguments, message in (
        (["train", files[1], "--label", "label"], "--output or -o is missing. The model file to write."),
        (["evaluate"], "MODEL is missing"),
        (["train", files[1], "--label"], "--label requires an argument"),
        (["promote", "new.wd", "live.wd", "holdout.csv"], "'holdout.csv' is one argument too many"),
    ):
        assert main(arguments) == 2
        assert message in capsys.readouterr().err


def test_a_report_takes_a_model_or_its_file(files, tmp_path):
    from widedeep.report import write_report

    write_report(files[0], files[1], tmp_path / "of-file.html")
    write_report(wd.load(files[0]), files[1], tmp_path / "of-model.html")
    assert (tmp_path / "of-file.html").read_bytes() == (tmp_path / "of-model.html").read_bytes()


def test_a_missing_key_file_is_named(files, tmp_path, capsys):
    assert main(["serve", files[0], "--port", "0", "--api-key-file", str(tmp_path / "key")]) == 2
    assert "Cannot read the API key in" in capsys.readouterr().err
