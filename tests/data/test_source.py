import datetime
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from widedeep.config import Reading
from widedeep.data import tables
from widedeep.data.source import open_source
from widedeep.errors import WideDeepError

TABLE = pl.DataFrame({"id": ["007", None], "n": [2**53 + 1, 2], "tags": [["a", "b"], []], "x": [None, 0.5]})


def whole(data, expected=()):
    return pl.concat(open_source(data, expected=expected).frames())


@pytest.mark.parametrize("form", ["lazy", "to_dicts", "to_arrow", "to_pandas"])
def test_every_kind_of_table_is_the_same(form):
    pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    table = whole(getattr(TABLE, form)(), ["ID"])
    assert table.equals(TABLE.rename({"id": "ID"}))
    assert table.dtypes == TABLE.dtypes


@pytest.mark.parametrize(
    ("values", "right"),
    [
        ([1024, 1024.0, "1024", float("nan")], ["1024", "1024", "1024", None]),
        ([10**19 + 1, 7], ["10000000000000000001", "7"]),
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([2**53 + 1, float("nan")], [2**53 + 1, None]),
        ([np.int32(1), 0.5], [1.0, 0.5]),
        ([True, 2], ["true", "2"]),
        ([[1, "007"], "a", None, [], np.array([3])], [["1", "007"], ["a"], None, [], ["3"]]),
        ([[], None], [[], None]),
        ([[0.5, 1]], [[0.5, 1.0]]),
        ([{"k": 1}, np.str_("a")], ['{"k": 1}', "a"]),
        ([datetime.datetime.fromisoformat("2024-01-01T02:00+02:00")], [datetime.datetime(2024, 1, 1)]),
        ([None, None], [None, None]),
    ],
)
def test_mixed_values_lose_nothing(values, right):
    pandas = pytest.importorskip("pandas")
    for data in ([{0: value} for value in values], pandas.DataFrame({0: pandas.Series(values, dtype=object)})):
        assert whole(data)["0"].to_list() == right


def test_pandas_needs_no_pyarrow():
    pytest.importorskip("pandas")
    script = """
import sys; sys.modules["pyarrow"] = None
import pandas as pd
from widedeep.data.source import open_source
frame = pd.DataFrame({
    "s": ["a", None], "i": pd.array([2**53 + 1, None], "Int64"), "c": pd.Categorical([None, "z"]),
    "t": pd.to_datetime(["2024-01-01T02:00+02:00", None]), "user": [5, 6],
}).set_index("user")
[table] = open_source(frame, expected=["user"]).frames()
print(table.write_csv(datetime_format="%F %R"), "duckdb" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed == "user,s,i,c,t\n5,a,9007199254740993,,2024-01-01 00:00\n6,,,z,\n False\n"


def test_small_files_are_merged_in_natural_order(tmp_path):
    for day in range(12):
        (tmp_path / f"day{day}.csv").write_text(f"A,b\n{day},x\n" if day % 2 else f"B,a\nx,{day}\n")
    (tmp_path / "day12.csv").touch()
    (tmp_path / "README.txt").write_text("About these files")
    (tmp_path / "_SUCCESS").touch()
    for data in (tmp_path, tmp_path / "day*.csv", [str(tmp_path / f"day{day}.csv") for day in range(12)]):
        source = open_source(data)
        assert source.columns == ["B", "a"]
        assert [frame.height for frame in source.frames(rows=5)] == [5, 5, 2]
        assert pl.concat(source.frames(["a"]))["a"].to_list() == list(map(str, range(12)))
        assert open_source(source) is source


def test_parquet_streams_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "WINDOW_CELLS", 1)
    pl.DataFrame({"*": range(10_000), "^a$": 1}).write_parquet(tmp_path / "t[1].parquet", row_group_size=3000)
    frames = list(open_source(tmp_path / "t[1].parquet").frames(["*"], rows=2500))
    assert [frame.shape for frame in frames] == [(2500, 1)] * 4
    assert pl.concat(frames)["*"].to_list() == list(range(10_000))


@pytest.mark.parametrize(
    ("first", "second", "right"),
    [
        ([1], [0.5], [1.0, 0.5]),
        ([2**53 + 1], [7.0], ["9007199254740993", "7"]),
        ([7], ["007"], ["7", "007"]),
        ([1e16], ["a"], ["10000000000000000", "a"]),
        ([datetime.datetime(2024, 1, 2)], ["a"], ["2024-01-02 00:00:00", "a"]),
        ([None], [["a"]], [None, ["a"]]),
        (pl.Series([None], dtype=pl.String), [["a"]], [None, ["a"]]),
        ([[1]], [["a"]], [["1"], ["a"]]),
        ([datetime.date(2024, 1, 1)], [datetime.datetime(2024, 1, 2)], [datetime.datetime(2024, 1, d) for d in (1, 2)]),
    ],
)
def test_types_that_differ_between_files(tmp_path, first, second, right):
    pl.DataFrame({"x": first}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"x": second}).write_parquet(tmp_path / "2.parquet")
    assert whole(tmp_path)["x"].to_list() == right


def test_files_that_cannot_be_lined_up(tmp_path):
    (tmp_path / "1.csv").write_text("price,tags\n1,a|b\n")
    pl.DataFrame({"prize": [1], "tags": [["a"]]}).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(WideDeepError, match=r"no column 'price' in .*2\.parquet. Did you mean 'prize'"):
        open_source(tmp_path).frames(["price"])
    with pytest.raises(WideDeepError, match=r"'tags' is .*2\.parquet.*1\.csv"):
        open_source(tmp_path).frames(["tags"])
    (tmp_path / "a.tsv").write_text("1\t2\n")
    (tmp_path / "b.tsv").write_text("1\t2\t3\n")
    with pytest.raises(WideDeepError, match="no header to line them up"):
        open_source(tmp_path / "*.tsv")


@pytest.mark.parametrize("data", [[], TABLE.clear(), TABLE.clear().lazy(), TABLE])
def test_no_rows_give_one_empty_frame(data):
    [frame] = open_source(data, Reading(where="n < 0"), expected=["id", "n"]).frames(["id"])
    assert frame.shape == (0, 1)


@pytest.mark.parametrize("form", ["frame", "t.parquet", "t.csv"])
def test_frames_of_long_lists_have_few_rows(form, tmp_path):
    items = (pl.int_range(1_500_000, eager=True) + 10**7).cast(pl.String)
    table = items.reshape((3000, 500)).arr.to_list().to_frame("tags").with_columns(id=pl.lit("a"))
    if form == "t.csv":
        table = table.with_columns(pl.col("tags").list.join("|"))
    if form != "frame":
        (table.write_csv if form == "t.csv" else table.write_parquet)(tmp_path / form)
    frames = list(open_source(table if form == "frame" else tmp_path / form).frames())
    assert max(frame.height for frame in frames) < 1100 and pl.concat(frames).equals(table)


def test_json_lines(tmp_path):
    filler = '{"id": "007", "tags": null}\n' * 50_000
    last = '{"id": 123456789012345678901, "tags": ["a", 1], "late": 1e345678}\n'
    (tmp_path / "t.jsonl").write_text('{"id": 9007199254740993}\n\n{"id": NaN}\n' + filler + last)
    table = whole(tmp_path / "t.jsonl")
    assert table["id"][:3].to_list() == ["9007199254740993", None, "007"]
    assert table.row(-1) == ("123456789012345678901", ["a", "1"], "1e345678")
    (tmp_path / "t.jsonl").write_text(filler + '{"id": ')
    with pytest.raises(WideDeepError, match=r"t\.jsonl, line 50001"):
        whole(tmp_path / "t.jsonl")


def test_what_is_not_data(tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 cut short")
    (tmp_path / "empty").mkdir()
    for data, message in [
        (tmp_path / "cut.parquet", "as Parquet"),
        (tmp_path / "cat.parquet", "Did you mean 'cut.parquet'"),
        (tmp_path / "empty", "holds no data"),
        (f"file://{tmp_path}/cut.parquet", "URL"),
        (np.zeros((2, 2)), "ndarray cannot be read"),
        ([[1, 2]], "Row 0 is a list"),
    ]:
        with pytest.raises(WideDeepError, match=message):
            whole(data)


def test_durations_keep_their_type():
    import pandas as pd

    frame = pd.DataFrame({"wait": pd.to_timedelta([90.5, None], unit="s")})
    for data in (frame, frame.to_dict("records"), [{"wait": each} for each in np.array(frame["wait"])]):
        assert next(open_source(data).frames())["wait"].to_list() == [datetime.timedelta(seconds=90.5), None]


def test_a_lone_dict_and_an_empty_row_are_refused_with_a_way_out():
    with pytest.raises(WideDeepError, match="Put one row in a list"):
        open_source({"a": 1})
    with pytest.raises(WideDeepError, match="Row 1 is empty"):
        open_source([{"a": 1}, {}])


def test_json_lines_fields_in_another_letter_case_are_one_field(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_text('{"app": "a", "n": 1, "N": 2}\n{"APP": "b", "n": 3}\n{"App ": "c"}\n')
    (frame,) = open_source(path).frames()
    assert frame["app"].to_list() == ["a", "b", "c"]
    assert frame.drop("app").rows() == [("1", "2"), ("3", None), (None, None)]
