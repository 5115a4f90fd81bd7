"""The simulated shapes on which speed is measured. Every column is categorical, with Zipf-like ids."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl


class Shape(NamedTuple):
    columns: int
    ids: int  # in all columns together
    hidden: tuple[int, ...]
    batch_size: int
    embedding_dim: int = 16

    @property
    def sizes(self) -> np.ndarray:
        """The columns' vocabulary sizes, spread geometrically: the largest is 1,000 times the smallest."""
        spread = np.geomspace(1, 1000, self.columns)
        return np.diff(np.round(spread.cumsum() / spread.sum() * self.ids), prepend=0).astype(np.int64)

    @property
    def training_flops(self) -> int:
        """Operations per row in the layers' three products: forward, to the inputs, and to the weights."""
        widths = (self.columns * self.embedding_dim, *self.hidden, 1)
        return 3 * 2 * sum(inputs * outputs for inputs, outputs in pairwise(widths))

    def options(self) -> dict:
        """The options of `wd.train` for this shape."""
        return {
            "label": "label",
            "categorical": [f"c{column}" for column in range(self.columns)],
            "preset": "paper",
            "min_count": 1,
            "crosses": [],
            "hidden": self.hidden,
            "embedding_dim": self.embedding_dim,
            "batch_size": self.batch_size,
        }


SHAPES = {
    "small": Shape(10, 20_000, (128, 64), 256),
    "medium": Shape(26, 500_000, (256, 128), 1024),
    "large": Shape(39, 2_000_000, (400, 400, 400), 4096),
}
REQUEST = Shape(38, 200_000, (1024, 512, 256), batch_size=200, embedding_dim=32)
"""One ranking request: 200 candidates, whose first `CONTEXT_COLUMNS` columns are the same."""
CONTEXT_COLUMNS = 26


def simulate(shape: Shape, rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Ids [rows, columns], each counted from 0 within its column, and labels that depend on them.

    An id's chance falls as 1 / rank. Each id is also planted once, as far as the rows allow, so that a vocabulary
    learned from these rows has the shape's size.
    """
    truth, random = np.random.default_rng(0), np.random.default_rng([seed, 1])
    ids = np.empty((shape.columns, rows), np.int32)
    logits = np.full(rows, -1.0)
    for column, size in zip(ids, shape.sizes, strict=True):
        ranks = np.minimum((size + 1.0) ** random.random(rows) - 1, size - 1).astype(np.int32)
        planted = min(size, rows // 2)
        ranks[random.choice(rows, planted, replace=False)] = np.arange(size - planted, size)
        column[:] = truth.permutation(size)[ranks]
        logits += truth.normal(0, 1.5 / np.sqrt(shape.columns), size)[column]
    return np.ascontiguousarray(ids.T), (random.logistic(size=rows) < logits).astype(np.int8)


def as_frame(ids: np.ndarray, labels: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(ids, schema=[f"c{column}" for column in range(ids.shape[1])], orient="row").with_columns(
        label=labels
    )
