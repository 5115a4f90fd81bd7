"""The real data on which accuracy is measured. Each problem has a training and a test table, with a column `label`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

PREPARED = ("adult", "bank", "access", "kdd12", "criteo", "movielens", "retail")


class Problem(NamedTuple):
    name: str
    train: pl.DataFrame
    test: pl.DataFrame
    task: str = "binary"
    time: str | None = None  # the rows are in this column's order, and the test rows are the latest


def prepared(folder: Path, name: str) -> Problem:
    return Problem(name, *(pl.read_parquet(folder / name / f"{part}.parquet") for part in ("train", "test")))


def split(rows: pl.DataFrame, shuffle: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Four fifths to train on, and a fifth to test."""
    if shuffle:
        rows = rows[np.random.default_rng(0).permutation(len(rows))]
    return rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :]


def other_tasks(folder: Path) -> Iterator[Problem]:
    """Chronological splits, regression and multiclass."""
    # The file is in date order but has no dates, so a row's place stands in for its time. `duration` leaks the label.
    bank = pl.read_csv(folder / "raw/bank-additional-full.csv", separator=";", infer_schema_length=None)
    bank = bank.with_columns(pl.col(pl.Int64).cast(pl.Float64)).with_columns(
        label=(pl.col("y") == "yes").cast(pl.Int8), time=1_200_000_000 + pl.int_range(pl.len())
    )
    yield Problem("bank-by-time", *split(bank.drop("y", "duration"), shuffle=False), time="time")

    movies = pl.read_csv(folder / "raw/ml-latest-small/movies.csv")
    ratings = pl.read_csv(folder / "raw/ml-latest-small/ratings.csv").join(movies, "movieId", maintain_order="left")
    ratings = ratings.sort("timestamp", maintain_order=True).select(
        user=pl.col("userId").cast(pl.String),
        movie=pl.col("movieId").cast(pl.String),
        genres=pl.col("genres").str.split("|"),
        year=pl.col("title").str.extract(r"\((\d{4})\)\s*$").cast(pl.Float64),
        time="timestamp",
        label="rating",
    )
    liked = ratings.with_columns((pl.col("label") >= 4).cast(pl.Int8))
    yield Problem("movielens-by-time", *split(liked, shuffle=False), time="time")
    yield Problem("ratings", *split(ratings.drop("time"), shuffle=True), task="regression")

    _, *adult, _, _ = prepared(folder, "adult")
    known = pl.col("occupation").is_not_null() & (pl.col("occupation") != "?")
    tables = (rows.filter(known).with_columns(income=pl.col("label").cast(pl.String)) for rows in adult)
    yield Problem("occupation", *(rows.drop("label").rename({"occupation": "label"}) for rows in tables), "multiclass")


def raw_files(folder: Path, scratch: Path) -> Iterator[tuple[str, Path, Path, str, dict]]:
    """Files whose ids are written as integers, split line by line: name, train, test, label, the true roles."""
    for name, label, numeric in (("access", "ACTION", []), ("kdd12", "click", ["impression", "depth", "position"])):
        header, *lines = filter(str.strip, (folder / "raw" / f"{name}.csv").read_text().splitlines())
        paths = [scratch / f"{name}-{part}.csv" for part in ("train", "test")]
        for path, part in zip(paths, split(pl.DataFrame({"line": lines}), shuffle=True), strict=True):
            path.write_text("\n".join([header, *part["line"], ""]))
        ids = [
            column for column in pl.read_csv(paths[0], infer_schema=False).columns if column not in (label, *numeric)
        ]
        yield f"{name}.csv", *paths, label, {"categorical": ids, "numeric": numeric}
