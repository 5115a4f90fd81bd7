"""Writing the tables of `predict` and `recommend`."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from widedeep.data.output import check_output
from widedeep.data.writing import write_frames
from widedeep.model import Model


def checked_output(output: Path | None, inputs: Iterable[Path]) -> Path | None:
    """None for standard output, which `-` stands for."""
    if output is None or str(output) == "-":
        return None
    check_output(output, inputs, "table")
    return output


def write_scores(model: Any, frames: Iterable[pl.DataFrame], scores: pl.Expr, output: Path | None, mode: int) -> None:
    """The `scores` columns keep only the digits that a float32 network gives them."""
    if isinstance(model, Model) and model.description.labels.task == "regression":
        # The digits count from the label's spread, which may be tiny beside its mean.
        scores = scores.round(max(7 - math.floor(math.log10(min(model.description.labels.scale))), 0))
    else:
        scores = scores.cast(pl.Float32)
    write_frames((frame.with_columns(scores) for frame in frames), output, mode=mode)
