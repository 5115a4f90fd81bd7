"""Opening the data, settling its columns' roles, and joining side tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import polars as pl

from widedeep.config import Options, Reading
from widedeep.data.source import Data, Source, open_source
from widedeep.errors import WideDeepError
from widedeep.features.parser import Parser
from widedeep.features.roles import infer_schema
from widedeep.features.side_tables import SideTable, keep_apart
from widedeep.features.targets import target_columns
from widedeep.model.reading import frame_rows, open_for, read_side_table


@dataclass
class Inputs:
    source: Source
    frames: Iterator[pl.DataFrame]
    valid: Source | None
    parser: Parser
    options: Options
    paths: list[Path]  # of every file read

    def valid_frames(self) -> Iterator[pl.DataFrame]:
        assert self.valid is not None
        return open_for(self.valid, self.parser, self.options.label, target_columns(self.options))


def open_inputs(
    data: Data, valid: Data | None, user_table: Data | None, item_table: Data | None, options: Options
) -> Inputs:
    if not options.label:
        raise WideDeepError("Name the column to predict in `label` (--label).")
    source = open_source(data, options, expected=_named_columns(options))
    source.require(target_columns(options))
    paths, tables = list(source.paths), []
    for option, key, given in (("user", options.user, user_table), ("item", options.item, item_table)):
        if given is not None:
            if key is None:
                raise WideDeepError(f"`{option}_table` needs `{option}`: the log's column of ids that it is joined on.")
            table_source = open_source(given, Reading(encoding=options.encoding), expected=[key])
            tables.append(read_side_table(key, table_source))
            paths += table_source.paths
    tables = keep_apart(tables)

    wanted = {*target_columns(options), *(table.key for table in tables)}
    columns = [name for name in source.columns if name not in options.ignore or name in wanted]
    frames = source.frames(columns, frame_rows(len(columns)))
    first = list(islice(frames, 2))
    sample = pl.concat(first).with_columns(pl.lit(None).alias(name) for name in source.columns if name not in columns)
    if not sample.height:
        raise WideDeepError(f"There are no rows to learn from in {source.name}. Check it, and `where` if you gave it.")
    schema = infer_schema(_joined(sample, tables), options, _typed(sample, tables))
    parser = Parser(schema, [table.select(schema.columns) for table in tables])

    checked = None if valid is None else open_source(valid, options, expected=source.columns)
    return Inputs(source, chain(first, frames), checked, parser, options, paths + (checked.paths if checked else []))


def _joined(sample: pl.DataFrame, tables: list[SideTable]) -> pl.DataFrame:
    for table in tables:
        sample = table.join(sample)
    return sample


def _typed(sample: pl.DataFrame, tables: list[SideTable]) -> set[str]:
    """The columns that came with their types. A table of nothing but text, as a CSV file is, says nothing of types."""
    frames = [sample.select(pl.exclude(pl.Null)), *(table.frame for table in tables)]
    return {name for frame in frames if set(frame.dtypes) != {pl.String} for name in frame.columns}


def _named_columns(options: Options) -> list[str]:
    groups = [*(options.crosses or ()), *options.numeric_crosses, *options.shared]
    groups += [options.categorical, options.numeric, options.text, options.ignore, options.training_only]
    groups += [options.wide or (), options.deep or (), (*options.lists, *options.list_weights.values())]
    named = [*target_columns(options), options.user, options.item, *(n for g in groups if g != "auto" for n in g)]
    return [name for name in dict.fromkeys(named) if name is not None]
