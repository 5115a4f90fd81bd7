"""Python values to columns, and columns of different types to one type, with nothing lost."""

import datetime
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from widedeep.data.text import column_text, plain, values_text
from widedeep.errors import WideDeepError

EXACT_IN_FLOAT = 2**53
_TYPES = {
    str: pl.String(),
    bool: pl.Boolean(),
    float: pl.Float64(),
    np.float32: pl.Float32(),  # as a double, 0.1 would gain digits and so another key
    datetime.date: pl.Date(),
    datetime.datetime: pl.Datetime("us"),
    datetime.timedelta: pl.Duration("us"),
}
_PERIOD = "pandas.period"


def column_of(name: str, values: list[Any]) -> pl.Series:
    """A typed column where the values share a type that holds them exactly; else text, or lists of text."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 or not kinds <= {str, int, float, np.float32, list}:
        values = list(map(plain, values))
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pl.Series(name, values, pl.Null)
    if list in kinds:
        return list_column(name, values)
    if len(kinds) == 1 and (dtype := _TYPES.get(next(iter(kinds)))):
        column = pl.Series(name, values, dtype)
        return column.fill_nan(None) if dtype.is_float() else column
    if kinds == {Decimal} and _fit_one_decimal([value for value in values if value is not None]):
        return pl.Series(name, values)
    if kinds <= {int, float}:
        whole = [value for value in values if type(value) is int]
        largest = max(max(whole), -min(whole))
        if kinds == {int} and largest < 2**63:
            return pl.Series(name, values, pl.Int64)
        if largest <= EXACT_IN_FLOAT:
            return pl.Series(name, values, pl.Float64)
    return values_text(values).alias(name)


def _fit_one_decimal(values: list[Decimal]) -> bool:
    """Whether they have one scale, as a database's column does, and so keep their spelling in Polars' 38 digits."""
    first = values[0]
    alike = first.is_finite() and all(value.same_quantum(first) and value.adjusted() < 20 for value in values)
    return alike and -18 <= int(first.as_tuple().exponent) <= 0


def list_column(name: str, values: list[Any], *, as_text: bool = False) -> pl.Series:
    """A column of lists, in which a lone value is a list of one."""
    lists = [value if type(value) is list else [] if value is None or value == "" else [value] for value in values]
    flat = list(chain.from_iterable(lists))
    items = values_text(flat) if as_text else column_of(name, flat)
    if items.dtype.is_nested() or items.dtype == pl.Null:
        items = values_text(flat)
    # Polars builds lists from Python one Series at a time; grouping the flat items is far quicker.
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    owners = pl.Series(np.repeat(np.arange(len(lists)), lengths)).set_sorted()
    grouped = pl.DataFrame({"row": owners, "items": items}).group_by("row", maintain_order=True).agg("items")["items"]
    choices = pl.concat([pl.Series("items", [None, []], grouped.dtype), grouped])
    is_present = np.fromiter((value is not None for value in values), bool, len(values))
    return choices.gather(np.where(lengths > 0, np.cumsum(lengths > 0) + 1, is_present)).alias(name)


def common_type(dtypes: Sequence[pl.DataType], integers: Iterable[pl.Series]) -> pl.DataType | None:
    """A type that holds all of these, if there is one. `integers`, their values, are read only if they decide it."""
    dtypes = [dtype for dtype in dict.fromkeys(map(_plain_type, dtypes)) if dtype != pl.Null] or [pl.Null()]
    if len(dtypes) == 1:
        return dtypes[0]
    if all(isinstance(dtype, pl.List | pl.Array) for dtype in dtypes):
        inner = [dtype.inner for dtype in dtypes]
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
    if isinstance(column.dtype, pl.BaseExtension):
        column = _periods_as_text(column) if column.dtype.ext_name() == _PERIOD else column.ext.storage()
    if column.dtype == dtype:
        return column
    return column_text(column) if dtype == pl.String else column.cast(dtype)


def _plain_type(dtype: pl.DataType) -> Any:
    """The type that an Arrow extension is read as."""
    if not isinstance(dtype, pl.BaseExtension):
        return dtype
    return pl.String() if dtype.ext_name() == _PERIOD else dtype.ext_storage()


def _periods_as_text(column: Any) -> pl.Series:
    """Arrow and Parquet hold a pandas period as a count from 1970, which only pandas can spell."""
    try:
        from pandas import PeriodIndex
    except ModuleNotFoundError:
        raise WideDeepError(
            f"Column {column.name!r} holds pandas periods. Install pandas, or save it as text."
        ) from None
    counts, frequency = column.ext.storage(), json.loads(column.dtype.ext_metadata())["freq"]
    distinct = counts.drop_nulls().unique()
    texts = PeriodIndex.from_ordinals(distinct.to_numpy(), freq=frequency).map(str).tolist()
    return pl.Series(counts.replace_strict(distinct, texts, default=None, return_dtype=pl.String))
