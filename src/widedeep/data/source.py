"""One way to read rows, whatever they came in."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from widedeep.config import Reading
from widedeep.data.delimited import open_delimited
from widedeep.data.files import find_files, first_bytes, text_blocks
from widedeep.data.json_lines import open_json_lines
from widedeep.data.names import respell
from widedeep.data.output import is_model
from widedeep.data.part import Part, rows_within
from widedeep.data.tables import open_parquet, open_table
from widedeep.data.values import common_type, convert
from widedeep.errors import WideDeepError, first_few, near_match

HEAD_SIZE = 1 << 17
_CELLS_A_PIECE = 1 << 24
_FRAME_BYTES = 1 << 22  # of long cells, which take about ten times as much to parse


class ArrowTable(Protocol):
    """pandas and Arrow tables."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Source:
    """Rows that can be streamed, in order, any number of times."""

    def __init__(self, parts: list[Part], paths: list[Path], expected: Sequence[str], where: str | None) -> None:
        self.paths = paths
        self.name = parts[0].name if len(parts) == 1 else f"{parts[0].name} and {len(parts) - 1} more"
        # Each part, with the names that it writes for the columns that callers see.
        self._parts: list[tuple[Part, dict[str, str]]] = []
        columns: dict[str, None] = {}
        for part in parts:
            if part.schema:
                written = respell(list(part.schema), [*expected, *columns], part.name)
                self._parts.append((part, written))
                columns |= dict.fromkeys(written)
        self.columns: list[str] = list(columns or dict.fromkeys(expected))
        _refuse_unequal_widths([part for part in parts if part.positional and part.schema])
        self._types: dict[str, pl.DataType] = {}  # settled beforehand, for a piece of a larger source
        self._condition = None
        if where is not None:
            from widedeep.data.where import Condition

            self._condition = Condition(where, self.columns)
            try:
                self.require(self._condition.columns)
            except WideDeepError as error:
                raise WideDeepError(f"In `where`, text goes in 'single quotes'; the rest are names. {error}") from None

    @property
    def height(self) -> int:
        """The rows that are known without reading, before `where`: those of tables and Parquet files."""
        return sum(part.height for part, _ in self._parts)

    def require(self, columns: Iterable[str]) -> None:
        """Refuse unless every file has all of these columns."""
        columns = list(columns)
        for part, written in self._parts:
            if absent := [name for name in columns if name not in written]:
                others = [name for name in written if name not in columns]
                more = f" (nor {first_few(list(map(repr, absent[1:])), 5)})" * (len(absent) > 1)
                advice = " It has no header: name its columns with `columns` (--columns)." * part.positional
                raise WideDeepError(
                    f"There is no column {absent[0]!r}{more} in {part.name}.{near_match(absent[0], others)} "
                    f"Its columns are {first_few(list(written), 12)}.{advice}"
                )

    def frames(self, columns: Sequence[str] | None = None, rows: int = 65536) -> Iterator[pl.DataFrame]:
        """Frames of one schema and `rows` rows, or fewer where cells are long. With no rows there is one, empty."""
        asked = list(dict.fromkeys(self.columns if columns is None else columns))
        needed = list(dict.fromkeys(asked + (self._condition.columns if self._condition else []))) or self.columns[:1]
        self.require(needed)
        schema = {name: self._types.get(name) or self._type_of(name) for name in needed}
        frames = _in_frames_of(rows, self._read(schema), schema)
        unasked = pl.selectors.by_index(range(len(asked), len(needed)))
        return frames if needed == asked else (frame.drop(unasked) for frame in frames)

    def pieces(self, columns: Sequence[str], count: int) -> list["Source"]:
        """Sources that, one after another, read these columns just as this one does.

        A text file is one piece. Parquet is cut by rows: into at least `count` pieces in all, none of them large.
        """
        needed = [*columns, *(self._condition.columns if self._condition else ())]
        self.require(needed)
        types = {name: self._type_of(name) for name in needed}
        most = max(min(-(-self.height // count), _CELLS_A_PIECE // max(len(types), 1)), 1)
        pieces = []
        for part, written in self._parts:
            for cut in _cut(part, most):
                piece = copy.copy(self)
                piece._parts, piece._types, piece.paths = [(cut, written)], types, []
                pieces.append(piece)
        return pieces or [self]

    def _type_of(self, column: str) -> pl.DataType:
        found = [(part, written[column], part.schema[written[column]]) for part, written in self._parts]
        integers = (frame[name] for part, name, dtype in found if dtype.is_integer() for frame in part.read([name]))
        if (common := common_type([dtype for _, _, dtype in found], integers)) is not None:
            return common
        # A column with no values has whatever type its writer fell back on.
        filled = [(part, dtype) for part, name, dtype in found if any(f[name].count() for f in part.read([name]))]
        if (common := common_type([dtype for _, dtype in filled], ())) is not None:
            return common
        examples = {dtype: f"{dtype} in {part.name}" for part, dtype in reversed(filled)}
        raise WideDeepError(f"Column {column!r} is {' but '.join(examples.values())}. Save it the same way in each.")

    def _read(self, schema: dict[str, pl.DataType]) -> Iterator[pl.DataFrame]:
        for part, written in self._parts:
            for frame in part.read([written[name] for name in schema]):
                frame = pl.DataFrame({name: convert(frame[written[name]], dtype) for name, dtype in schema.items()})
                yield frame.filter(self._condition.holds(frame, part.name)) if self._condition else frame


PathName: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = (
    PathName | Sequence[PathName] | pl.DataFrame | pl.LazyFrame | ArrowTable | Sequence[Mapping[str, Any]] | Source
)


def open_source(data: Data, reading: Reading = Reading(), *, expected: Sequence[str] = ()) -> Source:  # noqa: B008
    """Open files or a table. `expected` holds the column names that the caller is looking for.

    They settle the spelling of names that differ only in case or spaces, and whether a text file has a header.
    If `reading` is a model's `Options`, a file with no header may lack the label.
    """
    if isinstance(data, Source):
        return data
    given: Any = list(data) if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__") else data
    if patterns := paths_in(given):
        paths = [path for each in patterns for path in find_files(each)]
        return Source([_open_file(path, reading, expected) for path in paths], paths, expected, reading.where)
    return Source([open_table(given, expected)], [], expected, reading.where)


def paths_in(data: Data) -> list[PathName]:
    """The paths, folders or globs that `data` is; none if it is a table."""
    given: Any = data if isinstance(data, list | tuple) else [data]
    return list(given) if all(isinstance(each, str | os.PathLike) for each in given) else []


def _cut(part: Part, most: int) -> list[Part]:
    """Even ranges of the part's rows, with at most this many in each, if it can be read in ranges."""
    count = -(-part.height // most)
    ranges = (range(part.height * at // count, part.height * (at + 1) // count) for at in range(count))
    return [replace(part, read=partial(part.read, rows=rows)) for rows in ranges] or [part]


def _open_file(path: Path, reading: Reading, expected: Sequence[str]) -> Part:
    magic = first_bytes(path)
    if magic == b"PAR1" or path.suffix.lower() in (".parquet", ".pq"):
        return open_parquet(path)
    if magic == b"PK\3\4":
        raise WideDeepError(f"{path} is a workbook or a zip archive. Save the table as CSV or Parquet.")
    if is_model(path):
        raise WideDeepError(f"{path} is a model, and not data. To go on training it, give it as `warm_start`.")
    with closing(text_blocks(path, reading.encoding, HEAD_SIZE)) as blocks:
        head = next(blocks, b"").decode()
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if suffixes & {".jsonl", ".ndjson", ".json"} or (head.lstrip().startswith('{"') and ".csv" not in suffixes):
        return open_json_lines(path, reading.encoding, expected)
    return open_delimited(path, head, reading, expected)


def _refuse_unequal_widths(headerless: list[Part]) -> None:
    for part in headerless:
        if len(part.schema) != len(headerless[0].schema):
            raise WideDeepError(
                f"{headerless[0].name} has {len(headerless[0].schema)} columns and {part.name} has "
                f"{len(part.schema)}, with no header to line them up. Add headers, or read them apart."
            )


def _in_frames_of(most: int, frames: Iterable[pl.DataFrame], schema: dict[str, pl.DataType]) -> Iterator[pl.DataFrame]:
    waiting, height, any_yielded = [], 0, False
    for frame in frames:
        if not frame.height:
            continue
        waiting.append(frame)
        height, rows = height + frame.height, rows_within(most, _FRAME_BYTES, frame)
        if height >= rows:
            joined = pl.concat(waiting)
            for start in range(0, height - rows + 1, rows):
                yield joined.slice(start, rows)
            height, any_yielded = height % rows, True
            waiting = [joined.tail(height)] if height else []
    if waiting:
        yield pl.concat(waiting)
    elif not any_yielded:
        yield pl.DataFrame(schema=schema)
