import datetime

import duckdb
import polars as pl
import pytest

from widedeep.config import Reading
from widedeep.data.source import open_source
from widedeep.errors import WideDeepError

TYPED = pl.DataFrame(
    {
        "row": range(6),
        "rating": [4.0, 3.5, 10.0, None, -1.0, 0.1],
        "count": [9, 10, 2, 4, None, 0],
        "country": ["UK", "France", "UK", None, "uk", "O'Hare"],
        "id": [2**53, 2**53 + 1, 7, 8, 9, 10],
        "paid": [True, False, None, True, False, True],
        "seen": [datetime.datetime(2024, 1, day, 12 * (day % 2)) for day in (1, 2, 9, 10, 30, 31)],
    }
)


def picked(data, where):
    return [int(row) for row in pl.concat(open_source(data, Reading(where=where)).frames(["row"]))["row"]]


@pytest.mark.parametrize(
    "where",
    [
        "rating >= 4 AND country = 'UK'",
        "RATING < 4 or Country <> 'UK'",
        "NOT (rating > 3.5)",
        "4 <= rating",
        "rating = 0.1 OR rating = -1",
        "rating >= '4'",
        "rating = '4'",
        "rating > count",
        "rating * 2 + 1 > count / 2",
        "id % 2 = 0 AND id < 100",
        "count BETWEEN 2 AND 9",
        "count NOT IN (9, 2)",
        "country IN ('UK', 'O''Hare')",
        "country IS NULL",
        "rating IS NOT NULL",
        "country LIKE 'U_'",
        "country NOT ILIKE 'u%'",
        "lower(country) = 'uk'",
        "id = 9007199254740993",
        "id IN (9007199254740992, 7)",
        "paid",
        "NOT paid",
        "paid = false",
        "paid IS NOT TRUE",
        "seen >= '2024-01-10'",
        "seen = DATE '2024-01-02'",
        "seen < TIMESTAMP '2024-01-09 12:00:01'",
        "1 = 1",
        "rating > 100",
    ],
)
def test_text_and_typed_data_give_the_rows_that_a_database_gives(tmp_path, where):
    TYPED.write_csv(tmp_path / "t.csv")
    TYPED.write_ndjson(tmp_path / "t.jsonl")
    TYPED.write_parquet(tmp_path / "t.parquet")
    right = [row for (row,) in duckdb.sql(f"SELECT row FROM '{tmp_path}/t.parquet' WHERE {where}").fetchall()]
    narrow = TYPED.cast({"rating": pl.Float32, "country": pl.Categorical})
    for data in (TYPED, narrow, TYPED.to_dicts(), tmp_path / "t.csv", tmp_path / "t.jsonl"):
        assert picked(data, where) == right


def test_values_as_people_write_them(tmp_path):
    (tmp_path / "t.csv").write_text("row;emp.rate;home town\n0; 4,5 ; Bath \n1;?;Bath\n2;3,5;Bath\n3;5;Hull\n")
    assert picked(tmp_path / "t.csv", "emp.rate >= 4 AND \"Home Town\" = 'Bath'") == [0]


@pytest.mark.parametrize(
    ("value", "where"), [("1,234", "x > 2"), ("many", "x > 2"), ("01/02/2024", "x > '2024-01-15'")]
)
def test_a_value_that_cannot_be_compared_is_named(value, where):
    with pytest.raises(WideDeepError, match=value):
        picked([{"row": 0, "x": value}], where)


@pytest.mark.parametrize(
    "where",
    [
        "row IN (SELECT row FROM read_csv('{}'))",
        "EXISTS (FROM '{}')",
        "length(read_text('{}')) > 0",
        "row > 0); COPY (SELECT 1) TO '{}'; (1",
        "row > avg(row)",
        "row >",
        "row = NULL",
        "",
    ],
)
def test_anything_but_a_condition_on_the_row_is_refused_at_once(tmp_path, where):
    (tmp_path / "other.csv").write_text("row\n1\n")
    with pytest.raises(WideDeepError, match="where"):
        open_source(TYPED, Reading(where=where.format(tmp_path / "other.csv")))
    assert (tmp_path / "other.csv").read_text() == "row\n1\n"


def test_an_unknown_column_is_named_with_its_near_match():
    with pytest.raises(WideDeepError, match=r"`where`.*'ratng'.*Did you mean 'rating'"):
        picked(TYPED, "ratng > 1")


def test_a_date_without_quotes_is_not_taken_for_a_subtraction():
    with pytest.raises(WideDeepError, match="Put a date in quotes"):
        open_source([{"ts": 1_700_000_000}], Reading(where="ts >= 2024-01-31"))
