"""Simulated inputs for everything.py: a usual log, and kinds of data that nothing was tuned to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl


class Case(NamedTuple):
    rows: int
    make: Callable[[int], pl.DataFrame]
    options: dict[str, Any] = {}  # noqa: RUF012
    convert: Callable[[pl.DataFrame], Any] = lambda frame: frame  # to what Python callers hold
    refused: tuple[str, ...] = ()  # the features that do not take such data


def zipf(seed: int, size: int, rows: int) -> np.ndarray:
    """Ids whose chance falls as 1 / rank."""
    return ((size + 1.0) ** np.random.default_rng([seed, 1]).random(rows) - 1).astype(np.int64)


def named(prefix: str, ids: np.ndarray) -> pl.Series:
    return prefix + pl.Series(ids).cast(pl.String)


def mixed(rows: int, categories: int = 8, numbers: int = 4, prefix: str = "v") -> pl.DataFrame:
    """Categories of 10 to 50,000 values, numbers, and a label that depends on them all."""
    random = np.random.default_rng(0)
    ids = [zipf(seed, size, rows) for seed, size in enumerate(np.geomspace(10, 50_000, categories))]
    values = random.normal(size=(numbers, rows))
    logits = (sum(np.sin(column) for column in ids) + values.sum(0)) * 2 / np.sqrt(categories + numbers) - 1
    return pl.DataFrame(
        {f"c{place}": named(prefix, column) for place, column in enumerate(ids)}
        | {f"n{place}": column for place, column in enumerate(values)}
        | {"label": (random.logistic(size=rows) < logits).astype(np.int8)}
    )


def with_lists(rows: int, length: int = 5) -> pl.DataFrame:
    tags = named("t", zipf(99, 5000, rows * length)).reshape((rows, length)).arr.to_list()
    return mixed(rows).with_columns(tags=tags)


def with_text(rows: int) -> pl.DataFrame:
    words = named("слово", zipf(99, 20_000, rows * 30)).reshape((rows, 30)).arr.join(" ")
    return mixed(rows).with_columns(review=words + " 商品の説明")


def distinct_ids(rows: int, columns: int = 10) -> pl.DataFrame:
    """No id comes twice."""
    ids = np.random.default_rng(0).permutation(rows * columns).reshape(columns, rows)
    return mixed(rows, 1, 0).select("label", **{f"c{place}": column for place, column in enumerate(ids)})


def interactions(rows: int) -> pl.DataFrame:
    """A log in time order, with 25 rows a user. Each of 20 groups of users has its own favourite items."""
    users, items = np.random.default_rng(0).integers(rows // 25, size=rows), 100 + rows // 50
    chosen = (zipf(0, items, rows) + users % 20 * (items // 20)) % items
    return pl.DataFrame({"user": named("u", users), "item": named("i", chosen), "time": 1.7e9 + 60 * np.arange(rows)})


ALL_IDS = {"preset": "paper", "categorical": [f"c{place}" for place in range(10)], "min_count": 1, "embedding_dim": 8}
UNTUNED = {
    "usual": Case(20_000, with_lists),
    "200-columns": Case(20_000, lambda rows: mixed(rows, 100, 100)),
    "all-numbers": Case(20_000, lambda rows: mixed(rows, 0, 30)),
    "long-lists": Case(20_000, lambda rows: with_lists(rows, 200)),
    "long-strings": Case(20_000, lambda rows: mixed(rows, prefix="https://example.com/" + "section/" * 22)),
    "non-ascii": Case(20_000, lambda rows: mixed(rows, prefix="商品🛒ёж")),
    "free-text": Case(20_000, with_text, {"text": ["review"]}, refused=("export",)),
    "odd-widths": Case(20_000, with_lists, {"hidden": [251, 131], "embedding_dim": 17}),
    "pandas": Case(20_000, with_lists, convert=pl.DataFrame.to_pandas),
    "10M-ids": Case(1_000_000, distinct_ids, ALL_IDS | {"max_entries": 10_000_000, "hidden": [64, 32]}),
}
