"""Labels, weights, groups and times, from a frame to `Targets`."""

from itertools import chain

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Floats, Targets
from widedeep.config import Options
from widedeep.features.cells import BadCell, find_column, match_columns, naming
from widedeep.features.keys import text_keys
from widedeep.features.labels import Labels
from widedeep.features.numbers import decimal_among, fits_both_marks, marks_of, read_numbers, settled
from widedeep.features.schema import DecimalMark, Schema
from widedeep.features.times import read_times, spelling_of

MAX_WEIGHT = 1e30


def target_columns(options: Options) -> list[str]:
    """The columns that `read_targets` reads."""
    named = (*options.label, options.weight, options.group, options.time)
    return list(dict.fromkeys(column for column in named if column is not None))


def read_targets(
    frame: pl.DataFrame,
    labels: Labels,
    options: Options,
    first_serial: int,
    schema: Schema | None = None,
    decimal: DecimalMark | None = None,
) -> Targets:
    """Without their columns, weights are 1, and groups and times are 0.

    `schema` knows how training spelled its times. Without it, each frame must settle that alone.
    `decimal` is `decimal_of` the whole rows, where the frame holds only their targets.
    """
    rows, decimal = frame.height, decimal or decimal_of(frame, options)
    weights, groups, times = np.ones(rows, np.float32), np.zeros(rows, np.uint64), np.zeros(rows)
    if (cells := _cells(frame, options.weight)) is not None:
        with naming(cells.name):
            weights = _weights(cells, decimal)
    if (cells := _cells(frame, options.group)) is not None:
        with naming(cells.name):
            groups = text_keys(cells)
    if (cells := _cells(frame, options.time)) is not None:
        with naming(cells.name):
            times = _times(cells, schema)
    return Targets(labels.encode(frame, decimal), weights, groups, times, np.arange(first_serial, first_serial + rows))


def decimal_of(frame: pl.DataFrame, options: Options) -> DecimalMark | None:
    """The decimal mark that the frame's columns show, if a label or a weight such as 1,234 needs one."""
    targets = (_cells(frame, column) for column in (*options.label, options.weight))
    if not any(cells is not None and fits_both_marks(cells) for cells in targets):
        return None
    # In a list or an id, 3,17 is no number, and so says nothing of how numbers are written.
    others = [*options.categorical, *options.lists, *chain(*options.list_weights.items()), *options.text]
    others += [*chain(*options.shared), *filter(None, (options.user, options.item, options.group))]
    skipped = set(match_columns(others, frame.columns).values())
    return decimal_among(column for column in frame if column.name not in skipped)


def _cells(frame: pl.DataFrame, column: str | None) -> pl.Series | None:
    return None if column is None else find_column(frame, column)


def _weights(cells: pl.Series, decimal: DecimalMark | None) -> Floats:
    weights = read_numbers(cells, settled(marks_of(cells), decimal), "Correct it.")
    wrong = ~((weights >= 0) & (weights <= MAX_WEIGHT))
    if wrong.any():
        raise BadCell(
            f"has a missing, negative or infinite weight, such as {cells[int(wrong.argmax())]!r}. "
            "Give each row a `weight` of 0 or more, or leave those rows out with `where`."
        )
    return weights.astype(np.float32)


def _times(cells: pl.Series, schema: Schema | None) -> Doubles:
    times = read_times(cells, (schema and schema.times) or spelling_of(cells))
    if np.isnan(times).any():
        raise BadCell("has rows with no `time`. Fill them in, or leave them out with `where`.")
    return np.array(times)
