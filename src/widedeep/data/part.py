"""What a source needs from each file or table that it is made of."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

_USUAL_CELL = 32  # bytes


@dataclass(frozen=True)
class Part:
    name: str
    schema: Mapping[str, pl.DataType]  # empty where there is nothing at all, not even a header
    read: Callable[..., Iterator[pl.DataFrame]]  # a list of columns, in frames of any bounded height
    positional: bool = False  # its names come from the order of its columns, not from a header
    height: int = 0  # its rows, if `read` also takes `rows`, a range of them


def rows_within(size: int, sample: pl.DataFrame) -> int:
    """How many rows like these keep their long cells, such as lists and free text, within `size` bytes."""
    long = (column for column in sample if column.dtype == pl.String or column.dtype.is_nested())
    excess = sum(max(int(column.estimated_size()) - _USUAL_CELL * sample.height, 0) for column in long)
    return max(size * sample.height // max(excess, 1), 1)
