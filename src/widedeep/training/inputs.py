"""Opening the data, settling its columns' roles, and joining side tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from pathlib import Path

import polars as pl

from widedeep.config import Options, Reading
from widedeep.data.source import Data, Source, open_source
from widedeep.errors import WideDeepError
from widedeep.features.cells import find_column
from widedeep.features.parser import Parser
from widedeep.features.roles import SAMPLE_ROWS, came_typed, infer_schema, named_columns
from widedeep.features.side_tables import SideTable, keep_apart
from widedeep.features.targets import target_columns
from widedeep.model import Model
from widedeep.model.reading import frame_rows, open_for, read_side_table

_SAMPLE_BYTES = 1 << 28


@dataclass
class Inputs:
    source: Source
    frames: Iterator[pl.DataFrame]
    valid: Source | None
    parser: Parser
    options: Options
    paths: list[Path]  # of every file read
    previous: Model | None

    def valid_frames(self) -> Iterator[pl.DataFrame]:
        assert self.valid is not None
        return open_for(self.valid, self.parser, self.options.label, target_columns(self.options))


def open_inputs(
    data: Data,
    valid: Data | None,
    user_table: Data | None,
    item_table: Data | None,
    options: Options,
    previous: Model | None,
) -> Inputs:
    """With a `previous` model, the roles and side tables are its own."""
    if not options.label:
        raise WideDeepError("Name the column to predict in `label` (--label).")
    expected = [*(previous.description.columns if previous else ()), *chain(*named_columns(options).values())]
    source = open_source(data, options, expected=list(dict.fromkeys(expected)))
    source.require(target_columns(options))
    if previous:
        previous = previous.with_tables(user_table, item_table, encoding=options.encoding, check=False)
        parser, paths = previous.parser, previous.sources
        frames = open_for(source, parser, target_columns(options))
        keys = [key for key, given in ((options.user, user_table), (options.item, item_table)) if given is not None]
        if fresh := [table for table in parser.side_tables if table.key in keys]:
            first = next(frames)
            _check_matches(first, fresh, options)
            frames = chain([first], frames)
    else:
        tables, paths = _side_tables(user_table, item_table, options)
        parser, frames = _settle_roles(source, tables, options)
    checked = None if valid is None else open_source(valid, options, expected=source.columns)
    paths = [*source.paths, *paths, *(checked.paths if checked else ())]
    return Inputs(source, frames, checked, parser, options, paths, previous)


def _side_tables(
    user_table: Data | None, item_table: Data | None, options: Options
) -> tuple[list[SideTable], list[Path]]:
    tables, paths = [], []
    for option, key, given in (("user", options.user, user_table), ("item", options.item, item_table)):
        if given is not None:
            if key is None:
                raise WideDeepError(f"`{option}_table` needs `{option}`: the log's column of ids that it is joined on.")
            source = open_source(given, Reading(encoding=options.encoding), expected=[key])
            tables.append(read_side_table(key, source))
            paths += source.paths
    return keep_apart(tables), paths


def _settle_roles(source: Source, tables: list[SideTable], options: Options) -> tuple[Parser, Iterator[pl.DataFrame]]:
    """A parser from the first rows, and all the frames."""
    wanted = {*target_columns(options), *(table.key for table in tables)}
    columns = [name for name in source.columns if name not in options.ignore or name in wanted]
    frames = source.frames(columns, frame_rows(len(columns)))
    first = _first_frames(frames)
    sample = pl.concat(first).with_columns(pl.lit(None).alias(name) for name in source.columns if name not in columns)
    if not sample.height:
        raise WideDeepError(f"There are no rows to learn from in {source.name}. Check it, and `where` if you gave it.")
    _check_matches(sample, tables, options)
    joined = reduce(lambda frame, table: table.join(frame), tables, sample)
    typed = {name for frame in (sample, *(t.frame for t in tables)) if came_typed(frame) for name in frame.columns}
    schema = infer_schema(joined, options, typed)
    return Parser(schema, [table.select(schema.columns) for table in tables]), chain(iter(first), frames)


def _first_frames(frames: Iterator[pl.DataFrame]) -> list[pl.DataFrame]:
    """Enough to infer roles from."""
    first, rows, size = [], 0, 0.0
    for frame in frames:
        first.append(frame)
        rows, size = rows + frame.height, size + frame.estimated_size()
        if rows >= SAMPLE_ROWS or size >= _SAMPLE_BYTES:
            break
    return first


def _check_matches(sample: pl.DataFrame, tables: list[SideTable], options: Options) -> None:
    for table in tables:
        if (ids := find_column(sample, table.key)) is not None:
            table.check_matches(ids, "user_table" if table.key == options.user else "item_table")
