"""The exported graph, run by ONNX Runtime, against `predict`."""

import json
import os

import numpy as np
import onnx
import polars as pl
import pytest
from integrations.cases import CASES, NEW_ROWS, TRAINING_ROWS, simulated, trained

import widedeep as wd
from widedeep.cli import main
from widedeep.integrations.onnx import graph, inputs

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def session_of(model, folder):
    model.export(folder / "m.onnx")
    return onnxruntime.InferenceSession(folder / "m.onnx")


def assert_same_scores(session, model, rows):
    np.testing.assert_allclose(session.run(None, inputs(model, rows))[0], model.predict(rows), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_scores_match(case, tmp_path, capfd):
    model = trained(case)
    session, rows = session_of(model, tmp_path), NEW_ROWS.select(model.parser.required)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert np.ptp(model.predict(rows)) > 0.01
    for some in (rows, rows[:1], rows[:0], rows.clear(3)):
        assert_same_scores(session, model, some)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize("name", ["adult", "bank", "access", "kdd12", "criteo", "movielens", "retail"])
def test_scores_match_on_public_data(name, preset, shared_data, tmp_path):
    train, test = (pl.read_parquet(shared_data / name / f"{part}.parquet", n_rows=3000) for part in ("train", "test"))
    model = wd.train(train, label="label", preset=preset, epochs=1, valid_fraction=0, verbose=False)
    gapped = test.select(pl.when(pl.int_range(pl.len()).shuffle(n) > 200).then(c) for n, c in enumerate(test.columns))
    assert_same_scores(session_of(model, tmp_path), model, gapped)


def test_inputs_are_spelled_as_predict_reads_them(tmp_path):
    rows = {"dish": ["cr\u00e8me", "th\u00e9"] * 50, "size": [1200, 950] * 50, "rate": [0.5, 1.5] * 50}
    model = wd.train(pl.DataFrame(rows | {"y": [1, 0] * 50}), label="y", verbose=False)
    written = pl.DataFrame({"dish": ["cre\u0300me"], "size": ["1.200"], "rate": ["0,5"]})
    assert {name: array[0] for name, array in inputs(model, written).items()} == {n: rows[n][0] for n in rows}
    assert_same_scores(session_of(model, tmp_path), model, written)


def test_inputs_written_by_hand(tmp_path):
    model = trained("two labels")
    rows = {
        "colour": ["ç1", "never seen", "nan"],
        "user_id": ["8", "", "008"],
        "shown": ["t0", "t1", ""],
        "member": ["true", "False", ""],
        "size": [1e12, np.inf, -np.inf],
        "count": [2.0, np.nan, 2.5],
        "tags": [["t0", "", "t1"], ["", "", ""], ["t2", "t2", "new"]],
        "strengths": [[2.0, 9.0, np.nan], [1.0, 1.0, 1.0], [0.0, 0.5, 3.0]],
        "seen": [[], [], []],
        "when": [1.7e9, np.nan, 1.7e9 + 3 * 86_400 + 0.5],
        "look": [[1.0, np.nan, 2.0], [0.0, 0.0, 0.0], [np.inf, 1.0, -1.0]],
    }
    session = session_of(model, tmp_path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["widedeep"])
    fed = {each["name"]: np.array(rows[each["name"]], each["type"].replace("string", "O")) for each in about["inputs"]}
    assert fed.keys() == rows.keys()
    assert (about["task"], about["labels"]) == ("binary", ["clicked", "bought"])
    np.testing.assert_allclose(session.run([about["output"]], fed)[0], model.predict(pl.DataFrame(rows)), atol=1e-5)


def test_values_on_the_edges_of_ranks(tmp_path):
    model = trained("auto")
    edges = model.encoder.scales[0].edges
    values = np.concatenate([edges, np.nextafter(edges, -np.inf)])
    rows = NEW_ROWS.sample(len(values), with_replacement=True, seed=0).with_columns(size=values)
    assert_same_scores(session_of(model, tmp_path), model, rows)


def test_the_helper_reads_a_file_as_predict_does(tmp_path):
    model, path = trained("auto"), tmp_path / "rows.csv"
    NEW_ROWS.select(model.parser.required).with_columns(
        pl.col("tags", "seen").list.join(" | "),
        pl.col("look").cast(pl.List(pl.String)).list.join(","),
        pl.col("user_id").cast(pl.Float64),
        colour=pl.format(" {} ", "colour"),
    ).write_csv(path)
    assert_same_scores(session_of(model, tmp_path), model, path)
    with pytest.raises(wd.WideDeepError, match="size"):
        inputs(model, NEW_ROWS.drop("size"))


def test_a_warm_started_model_with_a_fresh_side_table(tmp_path):
    model = wd.train(NEW_ROWS, warm_start=trained("side table"), verbose=False)
    model = model.with_tables(user_table=CASES["side table"]["user_table"].with_columns(pl.col("user_id") + 30))
    assert_same_scores(session_of(model, tmp_path), model, simulated(200, 2, values=20))


def test_the_helper_names_columns_that_the_graph_does_not_read(capsys):
    assert "shown" not in inputs(trained("training only"), NEW_ROWS)
    assert "'shown'" in capsys.readouterr().err


def test_only_standard_operators(tmp_path):
    trained("side table").export(tmp_path / "m.onnx")
    assert {node.domain for node in onnx.load(tmp_path / "m.onnx").graph.node} == {"", "ai.onnx.ml"}


def test_a_column_named_score(tmp_path):
    rows = TRAINING_ROWS.select("clicked", score="size")
    model = wd.train(rows, label="clicked", epochs=1, verbose=False)
    session = session_of(model, tmp_path)
    assert [output.name for output in session.get_outputs()] == ["score_"]
    assert_same_scores(session, model, rows)


def test_text_is_refused_by_name(tmp_path):
    model = wd.train(TRAINING_ROWS.select("clicked", "colour"), label="clicked", text="colour", epochs=1, verbose=False)
    with pytest.raises(wd.WideDeepError, match="'colour' is `text`"):
        model.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_too_large_a_graph_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    trained("auto").export(path)
    before = path.read_bytes()
    monkeypatch.setattr(graph, "MOST_BYTES", len(before) - 1)
    with pytest.raises(wd.WideDeepError, match="max_entries"):
        trained("auto").export(path)
    assert path.read_bytes() == before


def test_the_command_keeps_a_private_model_private_and_whole(tmp_path, capsys):
    saved, exported = tmp_path / "m.wd", tmp_path / "m.onnx"
    trained("paper").save(saved)
    saved.chmod(0o600)
    assert main(["export", str(saved), "-o", str(exported)]) == 0
    assert exported.stat().st_mode & 0o777 == 0o600
    assert main(["export", str(saved), "-o", str(saved)]) == 2
    assert "is a widedeep model" in capsys.readouterr().err
    assert_same_scores(onnxruntime.InferenceSession(exported), wd.load(saved), NEW_ROWS)


def test_never_over_the_training_data_or_the_model(tmp_path):
    TRAINING_ROWS.select("clicked", "colour").write_csv(tmp_path / "log.csv")
    model = wd.train(tmp_path / "log.csv", label="clicked", epochs=1, verbose=False)
    with pytest.raises(wd.WideDeepError, match="also an input"):
        model.export(tmp_path / "log.csv")
    model.save(tmp_path / "m.wd")
    with pytest.raises(wd.WideDeepError, match="is a widedeep model"):
        wd.load(tmp_path / "m.wd").export(tmp_path / "m.wd")
    for _ in range(2):  # an earlier graph may be replaced
        model.export(tmp_path / "m.onnx")
