"""A column of raw values, from a frame or from a request, and its values as text."""

import datetime as dt
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from reprlib import repr as short_repr
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError, near_match

Cells = pl.Series | list[Any]
"""A request's column is a plain list, since one call into Polars costs as much as scoring a small request."""


class BadCell(WideDeepError):
    """A value that cannot be read. The message goes on from "Column 'x' ", which `naming` puts before it."""

    def about(self, column: str) -> WideDeepError:
        return WideDeepError(f"Column {column!r} {self}")


@contextmanager
def naming(column: str) -> Iterator[None]:
    try:
        yield
    except BadCell as error:
        raise error.about(column) from None


def match_columns(wanted: Collection[str], present: Iterable[Any]) -> dict[str, str]:
    """Each wanted column that is present, with its name there, which may differ in letter case and outer spaces."""
    names = set(present)
    found = {column: column for column in wanted if column in names}
    if len(found) < len(wanted):
        spare = sorted(name for name in names.difference(found) if isinstance(name, str))
        folded = {name.strip().casefold(): name for name in spare}
        for column in wanted:
            if column not in found and column.strip().casefold() in folded:
                found[column] = folded[column.strip().casefold()]
    return found


def find_column(frame: pl.DataFrame, column: str) -> pl.Series | None:
    name = match_columns([column], frame.columns).get(column)
    return None if name is None else frame.get_column(name)


def missing_column(column: str, present: Iterable[Any], purpose: str) -> WideDeepError:
    names = [str(name) for name in present]
    shown = ", ".join(short_repr(name) for name in names[:12]) + (", ..." if len(names) > 12 else "")
    hint = near_match(column, names) or f" It has: {shown or 'no columns'}."
    return WideDeepError(f"The data has no column {column!r}, which {purpose}.{hint}")


def is_null(value: Any) -> bool:
    """None, NaN, or one of pandas' missing values."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def cell_text(value: Any) -> str:
    """One value as text; empty if it is missing. A whole float is written as an integer."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        if isinstance(value, np.timedelta64):  # which NumPy counts as an integer
            return cell_text(value / np.timedelta64(1, "s"))
        return str(value) if -(2**63) <= value < 2**63 else format(Decimal(int(value)), "f")
    if is_null(value):
        return ""
    if isinstance(value, float | np.floating):
        return str(int(value)) if value.is_integer() and abs(float(value)) < 2**63 else str(value)
    if isinstance(value, np.datetime64):
        return cell_text(value.astype("datetime64[us]").item())
    if isinstance(value, dt.timedelta):
        return cell_text(value.total_seconds())
    if isinstance(value, Decimal):
        return format(value, "f") if abs(value.adjusted()) < 100 else str(value)
    if isinstance(value, dt.date | dt.time | UUID):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    raise BadCell(f"holds a {type(value).__name__} where a single value belongs. Send text, a number or null.")


def as_text(cells: Cells) -> pl.Series:
    """The values as a String series, spelled as `cell_text` spells them. Missing values are null or empty."""
    if isinstance(cells, pl.Series):
        dtype = cells.dtype
        if dtype == pl.String:
            return cells
        if dtype.is_integer() or dtype in (pl.Boolean, pl.Categorical, pl.Enum, pl.Null, pl.Decimal, pl.Date):
            return cells.cast(pl.String)
        cells = list(cells.to_numpy()) if dtype == pl.Float32 else cells.to_list()
    return pl.Series([cell_text(value).encode(errors="replace") for value in cells], dtype=pl.Binary).cast(pl.String)


def trimmed(cells: Cells) -> pl.Series:
    """The values as text without outer spaces; null if nothing is left."""
    text = pl.first().str.strip_chars()
    return as_text(cells).to_frame().select(pl.when(text != "").then(text)).to_series()
