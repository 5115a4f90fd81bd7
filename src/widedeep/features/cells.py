"""A column of raw values, from a frame or from a request, and its values as text."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from reprlib import repr as short_repr
from typing import Any

import numpy as np
import polars as pl

from widedeep.data.names import folded
from widedeep.data.text import column_text, string_column, value_text
from widedeep.errors import WideDeepError, first_few, near_match

Cells = pl.Series | list[Any]
"""A request's column is a plain list, since one call into Polars costs as much as scoring a small request."""

_COLLECTIONS = (list, tuple, set, frozenset, dict, np.ndarray, pl.Series)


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
    """Each wanted column that is present, with its name there, which may differ as `folded` allows."""
    names = set(present)
    found = {column: column for column in wanted if column in names}
    if len(found) < len(wanted):
        spare = sorted(name for name in names.difference(found) if isinstance(name, str))
        spelling = {folded(name): name for name in spare}
        for column in wanted if spare else ():
            if column not in found and folded(column) in spelling:
                found[column] = spelling[folded(column)]
    return found


def find_column(frame: pl.DataFrame, column: str) -> pl.Series | None:
    name = match_columns([column], frame.columns).get(column)
    return None if name is None else frame.get_column(name)


def missing_column(column: str, present: Iterable[Any], purpose: str) -> WideDeepError:
    names = [str(name) for name in present]
    hint = near_match(column, names) or f" It has: {first_few(list(map(short_repr, names)), 12) or 'no columns'}."
    return WideDeepError(f"The data has no column {column!r}, which {purpose}.{hint}")


def cell_text(value: Any) -> str:
    """One value as text; empty if it is missing."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    kind: Any = type(value)
    if issubclass(kind, _COLLECTIONS) or kind.__repr__ is object.__repr__:  # which shows only an address
        raise BadCell(f"holds a {kind.__name__} where a single value belongs. Send text, a number or null.")
    return value_text(value) or ""


def as_text(cells: Cells) -> pl.Series:
    """The values as a String series. Missing values are null or empty."""
    if isinstance(cells, pl.Series) and not cells.dtype.is_nested():
        return column_text(cells)
    return string_column(list(map(cell_text, cells if isinstance(cells, list) else cells.to_list())))


def trimmed(cells: Cells) -> pl.Series:
    """The values as text without outer spaces; null if nothing is left."""
    text = pl.first().str.strip_chars()
    return as_text(cells).to_frame().select(pl.when(text != "").then(text)).to_series()
