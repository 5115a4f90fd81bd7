"""Reading just the columns that a model needs."""

from collections.abc import Iterable, Iterator

import polars as pl

from widedeep.data.source import Source
from widedeep.features.parser import Parser
from widedeep.features.side_tables import SideTable

_ROWS, _CELLS = 65_536, 1 << 23


def frame_rows(columns: int) -> int:
    """How many rows to read at a time."""
    return min(_ROWS, _CELLS // max(columns, 1))


def open_for(
    source: Source, parser: Parser, needed: Iterable[str] = (), wanted: Iterable[str] = ()
) -> Iterator[pl.DataFrame]:
    """Frames with the parser's columns, the `needed` ones, and those of `wanted` that the source has."""
    present = [name for name in (*parser.optional, *wanted) if name in source.columns]
    columns = [*parser.required, *needed, *present] or source.columns[:1]
    return source.frames(columns, frame_rows(len(columns)))


def read_side_table(key: str, source: Source) -> SideTable:
    return SideTable.build(key, pl.concat(source.frames()))
