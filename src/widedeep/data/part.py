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


def rows_within(most: int, size: int, sample: pl.DataFrame) -> int:
    """How many rows like these, up to `most`, keep their long cells (lists and free text) within `size` bytes."""
    excess = sum(max(int(column.estimated_size()) - _USUAL_CELL * sample.height, 0) for column in sample)
    return max(min(size * sample.height // max(excess, 1), most), 1)
