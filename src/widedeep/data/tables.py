"""Data that has types: Parquet files, frames, Arrow tables and lists of dicts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from widedeep.data.names import folded, refuse_duplicates
from widedeep.data.part import Part, rows_within
from widedeep.data.records import Fields, cells_of, regular_columns
from widedeep.data.values import column_of
from widedeep.errors import WideDeepError

NAME = "the table"
WINDOW_CELLS = 1 << 23
_WINDOW_BYTES, _FIRST_WINDOW = 1 << 25, 1024


@contextmanager
def _polars_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, UnicodeError) as error:
        reason = str(error).partition("\n")[0]
        raise WideDeepError(f"Cannot read {name}: {reason}") from None


def _by_place(names: Sequence[str], columns: list[str]) -> pl.Expr:
    """Select by position, since Polars takes names such as * and ^a$ for patterns."""
    place = {name: i for i, name in enumerate(names)}
    return pl.nth([place[name] for name in columns])


def open_parquet(path: Path) -> Part:
    name = str(path)
    with _polars_errors(f"{name} as Parquet"):
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        schema, height = dict(scan.collect_schema()), scan.select(pl.len()).collect().item()

    def read(columns: list[str], rows: range = range(height)) -> Iterator[pl.DataFrame]:
        # Slices, because Polars' own streaming runs ahead of a slow reader without bound. Each sizes the next.
        most = max(WINDOW_CELLS // len(columns), 4096)
        if any(schema[column].is_nested() for column in columns):
            most = min(most, 1 << 16)  # later lists may be longer than the first
        window = _FIRST_WINDOW
        with _polars_errors(f"{name} as Parquet"):
            while taken := rows[:window]:
                frame = scan.slice(taken.start, len(taken)).select(_by_place(list(schema), columns)).collect()
                rows, window = rows[window:], rows_within(most, _WINDOW_BYTES, frame)
                yield frame

    return Part(name, schema, read, height=height)


def open_table(data: Any, expected: Sequence[str]) -> Part:
    if isinstance(data, pl.LazyFrame):
        return _open_lazy(data)
    with _polars_errors(NAME):
        frame = _as_polars(data, expected)
    if pl.Object in frame.dtypes:
        frame = frame.with_columns(column_of(each.name, each.to_list()) for each in frame if each.dtype == pl.Object)

    def read(columns: list[str], rows: range = range(frame.height)) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame({name: frame[name] for name in columns}).slice(rows.start, len(rows))

    return Part(NAME, dict(frame.schema), read, height=frame.height)


def _open_lazy(query: pl.LazyFrame) -> Part:
    with _polars_errors(NAME):
        schema = dict(query.collect_schema())

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        with _polars_errors(NAME):
            yield from query.select(_by_place(list(schema), columns)).collect_batches(maintain_order=True)

    return Part(NAME, schema, read)


def _as_polars(data: Any, expected: Sequence[str]) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame):
        return data
    if isinstance(data, list | tuple):
        return _from_dicts(data, expected)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _from_pandas(data, expected)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        refuse_duplicates(getattr(data, "column_names", ()), "The table")
        return pl.DataFrame(_ArrowStream(data))
    hint = " Put one row in a list, as [row], and columns in a frame, as polars.DataFrame(columns)."
    raise WideDeepError(
        f"This {type(data).__name__} cannot be read as data. Give a path, a list of paths, a Polars, pandas or Arrow "
        f"table, or a list of dicts.{hint * isinstance(data, Mapping)}"
    )


class _ArrowStream:
    """Shows Polars only the C interface, which needs no pyarrow."""

    def __init__(self, table: Any) -> None:
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def _from_dicts(rows: Sequence[Any], expected: Sequence[str]) -> pl.DataFrame:
    for i, row in enumerate(rows):
        if not isinstance(row, dict | Mapping):
            raise WideDeepError(f"Row {i} is a {type(row).__name__}. Give a list of dicts, or a list of paths.")
        if not row:
            raise WideDeepError(f"Row {i} is empty. Leave it out, or give it columns.")
    columns = regular_columns(rows) if rows else {}
    if columns is None:
        fields = Fields(rows)
        fields.refuse_misspelt(expected, rows, "Row", 0)
        columns = {keys[0]: cells_of(rows, keys) for keys in fields.spellings()}
    refuse_duplicates(map(str, columns), "The table")
    return pl.DataFrame({str(key): column_of("", cells) for key, cells in columns.items()})


def _from_pandas(frame: Any, expected: Sequence[str]) -> pl.DataFrame:
    absent = set(map(folded, expected)) - {folded(str(name)) for name in frame.columns}
    if levels := [name for name in frame.index.names if name is not None and folded(str(name)) in absent]:
        frame = frame.reset_index(levels)
    refuse_duplicates(map(str, frame.columns), "The table")
    return pl.DataFrame({str(name): _from_pandas_column(column) for name, column in frame.items()})


def _from_pandas_column(column: Any) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(_ArrowStream(column.array.__arrow_array__()))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # Int64 and the other masked types
        return pl.Series(column.to_numpy(dtype.numpy_dtype, na_value=0)).set(pl.Series(column.isna().to_numpy()), None)
    if dtype.kind in "Mm":
        return pl.Series(column.to_numpy(f"{dtype.kind}8[us]"))
    if dtype.name == "category":
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        return _from_pandas_column(dtype.categories.to_series()).gather(codes)
    return column_of("", column.tolist())
