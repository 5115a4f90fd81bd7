"""Simulated rows with every kind of column, and small models of them that between them use every option."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl

import widedeep as wd


def simulated(rows, seed, values=12):
    """With more `values` than in training, some are unknown. Every column is sometimes missing."""
    random = np.random.default_rng(seed)

    def gaps(cells):
        return [None if random.random() < 0.08 else cell for cell in cells]

    def ids(count):
        return (random.random(count) ** 2 * values).astype(int).tolist()

    colours, sizes, lengths = np.array(ids(rows)), random.normal(size=rows), random.integers(5, size=rows)
    signal = colours % 3 - 1 + sizes + random.normal(0, 0.5, rows)
    start = datetime(1969, 12, 20)
    return pl.DataFrame(
        {
            "colour": gaps(f"ç{index}" for index in colours),
            "user_id": gaps(np.multiply(ids(rows), 7) + random.integers(7, size=rows)),
            "shown": gaps(f"t{index}" for index in ids(rows)),
            "member": gaps((random.random(rows) < 0.5).tolist()),
            "size": gaps(sizes.tolist()),
            "count": gaps(random.poisson(2, rows).astype(float).tolist()),
            "tags": gaps([f"t{index}" for index in ids(length)] for length in lengths),
            "seen": gaps([f"s{index}" for index in ids(length)] for length in random.integers(4, size=rows)),
            "when": gaps(start + timedelta(minutes=int(minute)) for minute in random.integers(40_000, size=rows)),
            "look": gaps(random.normal(size=(rows, 3)).tolist()),
            "strengths": [random.random(length).tolist() for length in lengths],
            "clicked": signal > 0,
            "bought": gaps((signal > 1).tolist()),
            "spent": 3 * signal + 5,
            "grade": np.array(["low", "mid", "high"])[np.digitize(signal, [-0.7, 0.7])],
            "worth": random.random(rows) + 0.1,
        }
    ).with_columns(strengths=pl.when(pl.col("tags").is_not_null()).then("strengths"))


def _users():
    users = simulated(60, 5).select(
        tier="colour", age="size", likes="tags", liking="strengths", joined="when", taste="look"
    )
    return users.with_columns(user_id=np.arange(60), bio=pl.format("Fond of {}, and more", "tier"))


CROSSES = [["colour", "shown"], ["size", "member", "user_id"], ["tags", "shown"], ["colour", "tags", "seen", "count"]]
CASES = {
    "auto": {"crosses": [*CROSSES, ["when.hour", "member"]], "weight": "worth"},
    "paper": {"preset": "paper", "crosses": CROSSES, "numeric_crosses": [["size", "count"]]},
    "regression": {"label": "spent", "scaling": "none", "numeric_crosses": [["size", "count"]]},
    "multiclass": {"label": "grade", "crosses": CROSSES, "shared": [["tags", "shown"]], "embedding_dim": 5},
    "two labels": {"label": ["clicked", "bought"], "list_weights": {"tags": "strengths"}, "crosses": CROSSES},
    "wide only": {"parts": "wide", "crosses": CROSSES, "negatives_kept": 0.2},
    "deep only": {"parts": "deep", "deep": ["colour", "shown"], "preset": "paper", "hidden": []},
    "numbers only": {"wide": ["size"], "deep": ["size", "count"]},
    "training only": {"training_only": ["shown", "size", "seen", "when", "look"], "crosses": CROSSES},
    "side table": {
        "user": "user_id",
        "user_table": _users(),
        "text": ["bio"],
        "list_weights": {"likes": "liking"},
        "crosses": [["likes", "tags"], ["tier", "age"]],
    },
}
TRAINING_ROWS, NEW_ROWS = simulated(1500, 0), simulated(300, 1, values=16)


def options_of(case):
    options = {"label": "clicked", "crosses": [], "hidden": [24, 10], "epochs": 2, "verbose": False} | CASES[case]
    used = [*np.atleast_1d(options["label"]), options.get("weight"), *options.get("list_weights", {}).values()]
    others = ["strengths", "clicked", "bought", "spent", "grade", "worth"]
    return options | {"ignore": [name for name in others if name not in used], "valid_fraction": 0, "threads": 1}


@cache
def trained(case):
    return wd.train(TRAINING_ROWS, **options_of(case))
