"""Python values to columns, and columns of different types to one type, with nothing lost."""

import datetime
import json
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

MISSING_WORDS = frozenset(["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"])
EXACT_IN_FLOAT = 2**53
SEQUENCES = (list, tuple, set, frozenset, np.ndarray, pl.Series)
PLAIN_TYPES = {str: pl.String, bool: pl.Boolean, float: pl.Float64, datetime.date: pl.Date}


def column_of(name: str, values: list[Any]) -> pl.Series:
    """A typed column where the values share a type that holds them exactly; else text, or lists of text."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 or not kinds <= {str, int, float, list}:
        values = [_plain(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pl.Series(name, values, pl.Null)
    if list in kinds:
        return list_column(name, values)
    if len(kinds) == 1 and (dtype := PLAIN_TYPES.get(next(iter(kinds)))):
        column = pl.Series(name, values, dtype)
        return column.fill_nan(None) if dtype == pl.Float64 else column
    if kinds == {datetime.datetime}:
        return pl.Series(name, values, pl.Datetime("us"))
    if kinds == {datetime.timedelta}:
        return pl.Series(name, values, pl.Duration("us"))
    if kinds <= {int, float}:
        whole = [value for value in values if type(value) is int]
        largest = max(max(whole), -min(whole))
        if kinds == {int} and largest < 2**63:
            return pl.Series(name, values, pl.Int64)
        if largest <= EXACT_IN_FLOAT:
            return pl.Series(name, values, pl.Float64)
    return text_column(name, values)


def text_column(name: str, values: list[Any]) -> pl.Series:
    texts = [str(each) if type(each) in (str, int) else None if each is None else _text(each) for each in values]
    return pl.Series(name, texts, pl.String)


def list_column(name: str, values: list[Any], *, as_text: bool = False) -> pl.Series:
    """A column of lists, in which a lone value is a list of one."""
    lists = [value if type(value) is list else [] if value is None or value == "" else [value] for value in values]
    flat = list(chain.from_iterable(lists))
    items = text_column(name, flat) if as_text else column_of(name, flat)
    if items.dtype.is_nested() or items.dtype == pl.Null:
        items = text_column(name, flat)
    # Polars builds lists from Python one Series at a time; grouping the flat items is far quicker.
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    owners = pl.Series(np.repeat(np.arange(len(lists)), lengths)).set_sorted()
    grouped = pl.DataFrame({"row": owners, "items": items}).group_by("row", maintain_order=True).agg("items")["items"]
    choices = pl.concat([pl.Series("items", [None, []], grouped.dtype), grouped])
    is_present = np.fromiter((value is not None for value in values), bool, len(values))
    return choices.gather(np.where(lengths > 0, np.cumsum(lengths > 0) + 1, is_present)).alias(name)


def _plain(value: Any) -> Any:
    """Python's own form of a value, with every kind of "missing" as None and times in UTC."""
    if type(value) in (str, int):
        return value
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]")
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        value = value.item()
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value):
        return None
    if isinstance(value, SEQUENCES):
        return sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, datetime.datetime):
        value = value.astimezone(datetime.UTC) if value.tzinfo else value
        return datetime.datetime.combine(value.date(), value.time())
    return value


def _text(value: Any) -> str | None:
    value = _plain(value)
    if value is None:
        return None
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**64:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str.__str__(value) if isinstance(value, str) else str(value)


def as_text(column: pl.Series) -> pl.Series:
    """A column of single values as text, in which 1024.0 is the same as 1024."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        return text_column(column.name, column.to_list())
    return column.cast(pl.String)


def common_type(dtypes: Sequence[pl.DataType], integers: Iterable[pl.Series]) -> pl.DataType | None:
    """A type that holds all of these, if there is one. `integers`, their values, are read only if they decide it."""
    dtypes = [dtype for dtype in dict.fromkeys(dtypes) if dtype != pl.Null] or [pl.Null()]
    if len(dtypes) == 1:
        return dtypes[0]
    if all(isinstance(dtype, pl.List | pl.Array) for dtype in dtypes):
        inner = [dtype.inner for dtype in dtypes]  # type: ignore[attr-defined]
        could_be_any = [pl.Series([EXACT_IN_FLOAT]) for dtype in inner if dtype.is_integer()]
        return pl.List(item_type) if (item_type := common_type(inner, could_be_any)) else None
    if any(dtype.is_nested() for dtype in dtypes):
        return None
    if all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes):
        return pl.Datetime("us")
    if all(dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128) for dtype in dtypes):
        return pl.Int64()
    if all(dtype.is_integer() or dtype.is_float() for dtype in dtypes) and all(
        column.cast(pl.Float64).abs().lt(EXACT_IN_FLOAT).all() for column in integers
    ):
        return pl.Float64()
    return pl.String()


def convert(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The column in the type that `common_type` chose."""
    if column.dtype == dtype:
        return column
    return as_text(column) if dtype == pl.String else column.cast(dtype)
