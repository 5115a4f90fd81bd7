"""Reading for a trained model: just the columns that it needs, and fresh side tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from widedeep.config import Options, Reading, parse_options
from widedeep.data.source import Data, Source, open_source
from widedeep.errors import WideDeepError
from widedeep.features.parser import Parser
from widedeep.features.side_tables import SideTable
from widedeep.messages import say

_FEWEST_ROWS, _ROWS, _CELLS = 8192, 65_536, 1 << 23
_LEAST_KEPT = 0.01  # of a side table's ids: with fewer, the fresh table is taken to be keyed wrongly


def frame_rows(columns: int) -> int:
    """How many rows to read at a time."""
    return min(_ROWS, _CELLS // max(columns, 1))


def column_names(given: str | Iterable[object] | None) -> list[str]:
    """One name, several or none, as a list without repeats."""
    return [given] if isinstance(given, str) else list(dict.fromkeys(map(str, () if given is None else given)))


def open_like(trained: Options, data: Data, reading: Mapping[str, Any], expected: Sequence[str]) -> Source:
    """Open rows to score or to measure on. Of the training options only the column names carry over."""
    if strangers := reading.keys() - set(Reading.__struct_fields__):
        raise WideDeepError(
            f"Scoring has no option {strangers.pop()!r}. It has {', '.join(Reading.__struct_fields__)}."
        )
    options = parse_options(reading, Options(columns=trained.columns, label=trained.label))
    return open_source(data, options, expected=list(dict.fromkeys(expected)))


def open_for(
    source: Source, parser: Parser, needed: Iterable[str] = (), wanted: Iterable[str] = (), threads: int = 1
) -> Iterator[pl.DataFrame]:
    """Frames with the parser's columns, the `needed` ones, and those of `wanted` that the source has.

    Where the count of rows is known, they are cut so that each of several `threads` gets as many.
    """
    present = [name for name in (*parser.optional, *wanted) if name in source.columns]
    columns = [*parser.required, *needed, *present] or source.columns[:1]
    rows = frame_rows(len(columns))
    if threads > 1 and source.height:
        frames = threads * math.ceil(source.height / (threads * rows))
        rows = min(max(math.ceil(source.height / frames), _FEWEST_ROWS), rows)
    return source.frames(columns, rows)


def read_side_table(key: str, source: Source) -> SideTable:
    return SideTable.build(key, pl.concat(source.frames()))


def refreshed(old: SideTable | None, data: Data, option: str, encoding: str) -> tuple[SideTable, list[Path]]:
    """A table to take the place of `old`, with the same columns; and the files that it was read from."""
    if old is None:
        raise WideDeepError(f"This model was trained without `{option}`, so it cannot use one. Train afresh.")
    # `keep_apart` may have put the key before a name, or the user may have.
    bare = {column: column.removeprefix(f"{old.key}.") for column in old.columns}
    source = open_source(data, Reading(encoding=encoding), expected=[old.key, *dict.fromkeys([*bare, *bare.values()])])
    written = {column if column in source.columns else bare[column]: column for column in old.columns}
    source.require(written)
    table = read_side_table(old.key, source)
    return SideTable(old.key, table.select(written).frame.rename(written), table.written), source.paths


def check_overlap(fresh: SideTable, old: SideTable, option: str) -> None:
    """Say how many of the old table's ids the fresh one has, and refuse if that is next to none."""
    ours, theirs = fresh.frame[fresh.key], old.frame[old.key]
    kept = int((fresh.rows_of(theirs) < len(ours)).sum())
    found = f"`{option}` has {kept:,} of the model's {len(theirs):,} ids, in its column {fresh.written!r}"
    if len(theirs) and kept <= _LEAST_KEPT * min(len(ours), len(theirs)):
        raise WideDeepError(
            f"{found}. The model has ids such as {theirs[0]!r}, and the table {ours.first()!r}. Name the table's "
            f"column of ids {old.key!r}, and write the ids alike. If they are all new, pass `check=False`."
        )
    say(f"{found}, and {len(ours) - kept:,} more.")
