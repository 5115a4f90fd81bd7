import csv
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from widedeep import store
from widedeep.config import Reading
from widedeep.data.output import atomic_write, check_output, mode_of
from widedeep.data.writing import write_frames
from widedeep.errors import WideDeepError


@pytest.fixture(params=["unnamed", "named"])
def previous(request, tmp_path, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (tmp_path / "out").write_bytes(b"old")
    return tmp_path / "out"


def test_the_file_is_replaced_at_the_end_and_is_private_throughout(previous):
    with atomic_write(previous, mode=0o600) as file:
        file.write(b"new")
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600
        assert previous.read_bytes() == b"old"
    assert (previous.read_bytes(), previous.stat().st_mode & 0o777) == (b"new", 0o600)
    assert list(previous.parent.iterdir()) == [previous]


@pytest.mark.parametrize(("failure", "seen"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, WideDeepError)])
def test_a_failure_leaves_the_previous_file_alone(previous, failure, seen):
    with pytest.raises(seen), atomic_write(previous) as file:
        file.write(b"new")
        raise failure
    assert previous.read_bytes() == b"old"
    assert list(previous.parent.iterdir()) == [previous]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_running_out_of_room(tmp_path, name):
    (tmp_path / name).write_bytes(b"old")
    script = f"""
import resource, polars as pl
from widedeep.data.writing import write_frames
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_frames([pl.DataFrame({{"x": range(100_000)}})] * 20, {name!r})
"""
    run = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "WideDeepError: Cannot write" in run.stderr.splitlines()[-1]
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_outputs_that_are_refused(tmp_path):
    data = tmp_path / "data.csv"
    data.touch()
    (tmp_path / "soft").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data)
    check_output(tmp_path / "new.csv", [data])
    refusals = {"data.csv": "input", "soft": "input", "hard": "input", ".": "is a folder", "no/x": "no folder"}
    for name, message in refusals.items():
        with pytest.raises(WideDeepError, match=message):
            check_output(tmp_path / name, [data])


def test_modes_follow_the_inputs_and_their_folders(tmp_path, monkeypatch):
    data = tmp_path / "inner" / "data.csv"
    data.parent.mkdir()
    data.touch()
    # pytest's own folders are private, so show only ours.
    monkeypatch.setattr(Path, "parents", property(lambda path: [path.parent]))
    assert mode_of([]) == 0o666
    for file, folder, right in [
        (0o644, 0o755, 0o666),
        (0o640, 0o755, 0o660),
        (0o600, 0o755, 0o600),
        (0o604, 0o755, 0o600),
        (0o644, 0o700, 0o600),
        (0o644, 0o750, 0o660),
    ]:
        data.chmod(file)
        data.parent.chmod(folder)
        assert mode_of([data]) == right
    monkeypatch.setattr(os, "getegid", lambda: data.stat().st_gid + 1)
    assert mode_of([data]) == 0o600


@pytest.mark.parametrize("heights", [[0], [3, 0, 70_000, 1]])
def test_parquet_keeps_order_and_types(tmp_path, heights):
    frames = [pl.DataFrame({"n": range(height)}).with_columns(t=pl.lit(["=a"]), e=None) for height in heights]
    assert write_frames(iter(frames), tmp_path / "o.parquet") == sum(heights)
    assert pl.read_parquet(tmp_path / "o.parquet").equals(pl.concat(frames))


@pytest.mark.parametrize("name", ["o.csv", "o.parquet"])
@pytest.mark.parametrize("failure", [WideDeepError, KeyboardInterrupt])
def test_a_failure_among_the_frames_leaves_no_file(tmp_path, name, failure):
    def frames():
        yield from [pl.DataFrame({"n": [1]})] * 3
        raise failure("bad row")

    with pytest.raises(failure, match=r"^bad row$"):
        write_frames(frames(), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "separator"), [("o.csv", ","), ("o.tsv", "\t")])
def test_formulas_are_escaped_and_numbers_are_not(tmp_path, name, separator):
    formulas, plain = ["=1+1", "+A1", "-2+3", "@x", " =1", "\tx"], ["-5", "+1.5e3", "007", "a=b", 'a,"b"\nc', None]
    frame = pl.DataFrame({"=h": formulas + plain, "tags": [["=a", "b"]] * 12, "score": -0.5})
    assert write_frames([frame[:3], frame[3:].cast({"=h": pl.Categorical})], tmp_path / name) == 12
    with (tmp_path / name).open(newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["'=h", "tags", "score"]
    assert rows == [[cell or "", "'=a|b", "-0.5"] for cell in ["'" + cell for cell in formulas] + plain]


def test_stdout(capsys):
    frame = pl.DataFrame({"id": ["007"], "nested": [{"k": [1]}]})
    assert write_frames([frame, frame], None) == 2
    assert capsys.readouterr().out == "id,nested\n" + '007,"{""k"": [1]}"\n' * 2


def test_only_a_model_replaces_a_model_and_only_a_table_takes_a_tables_name(tmp_path):
    model, notes, table = tmp_path / "live", tmp_path / "notes.txt", tmp_path / "test.parquet"
    notes.write_text("anything")
    write_frames([pl.DataFrame({"a": [1]})], table)
    (tmp_path / "link.wd").symlink_to(table)
    for path in (model, model, notes, os.devnull):
        store.write(path, Reading(), {})
    before = model.read_bytes(), table.read_bytes()
    assert notes.read_bytes() == before[0]
    with pytest.raises(WideDeepError, match="is a widedeep model"):
        write_frames([pl.DataFrame({"a": [1]})], model)
    for path, message in ((model, "is a widedeep model"), (table, "named like a table")):
        with pytest.raises(WideDeepError, match=message):
            check_output(path, [], "other")
        with pytest.raises(WideDeepError, match=message), atomic_write(path):
            pass
    for name in ("test.parquet", "link.wd", "new.CSV.gz"):
        with pytest.raises(WideDeepError, match="named like a table"):
            store.write(tmp_path / name, Reading(), {})
    assert (model.read_bytes(), table.read_bytes()) == before
