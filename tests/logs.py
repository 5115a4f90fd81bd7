"""Small simulated logs with planted structure, and quick ways to train on them."""

import numpy as np
import polars as pl
from sklearn.metrics import roc_auc_score

import widedeep as wd

SMALL = {"label": "y", "hidden": [16], "embedding_dim": 4, "epochs": 4, "threads": 1, "verbose": False}


def fit(data, **options):
    return wd.train(data, **SMALL | options)


def auc(model, frame):
    return roc_auc_score(frame["y"], model.predict(frame))


def names(prefix, numbers):
    return [f"{prefix}{number}" for number in numbers]


def coin(random, logits):
    """Labels drawn with these log-odds."""
    return (random.logistic(size=len(logits)) < logits).astype(int)


def halves(frame):
    return frame[: len(frame) // 2], frame[len(frame) // 2 :]


def clicks(rows=2000, seed=0):
    """The label follows `app`, `age` and the tag t0. `city` is noise."""
    random = np.random.default_rng(seed)
    app, age = random.integers(0, 8, rows), random.normal(40, 10, rows).round(1)
    has = random.random((rows, 6)) < 0.3
    return pl.DataFrame(
        {
            "app": names("a", app),
            "city": names("c", random.integers(0, 5, rows)),
            "age": age,
            "tags": pl.Series([names("t", np.flatnonzero(row)) for row in has], dtype=pl.List(pl.String)),
            "y": coin(random, 2.0 * (app % 2) + (age - 40) / 10 + 1.5 * has[:, 0] - 2),
        }
    )


def flat(frame):
    """With its lists as text, as a CSV file holds them."""
    return frame.with_columns(pl.col(pl.List(pl.String)).list.join("|"))


def noise_columns(random, rows, count, values=6):
    return {f"c{column}": random.integers(0, values, rows) for column in range(count)}


def as_categories(columns, y):
    return pl.DataFrame(columns).select(pl.all().cast(pl.String) + "v").with_columns(y=y)
