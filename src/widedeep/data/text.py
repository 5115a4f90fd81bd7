"""Values as text, in one spelling whether they came from Python, pandas, Arrow or Parquet."""

import datetime as dt
import json
from decimal import Decimal
from typing import Any
from unicodedata import is_normalized
from uuid import UUID

import numpy as np
import polars as pl

MISSING_WORDS = frozenset(
    ["", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "missing", "unknown"]
)
"""In lower case, what stands for no value among numbers or times."""

_FLOATS, _NUMPY = (float, np.floating), (np.ndarray, np.generic)


def composed(text: str) -> str:
    """The text in Unicode's NFC, where é is one character and not an e and an accent."""
    if is_normalized("NFC", text):
        return text
    # Python's own `normalize` takes quadratic time on a long run of accents.
    return str(string_column([text]).str.normalize("NFC").item())


def composed_column(text: pl.Series) -> pl.Series:
    return text if is_composed(text) else text.str.normalize("NFC")


def is_composed(text: pl.Series) -> bool:
    """Checking is many times quicker than normalising."""
    return is_normalized("NFC", text.str.join("\0").item())


def string_column(texts: list[str]) -> pl.Series:
    """Half of a surrogate pair, which Python allows and Polars does not, becomes a question mark."""
    return pl.Series([text.encode(errors="replace") for text in texts], dtype=pl.Binary).cast(pl.String)


def is_null(value: Any) -> bool:
    """None, NaN, or one of pandas' missing values."""
    if isinstance(value, _FLOATS):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def plain(value: Any) -> Any:
    """Python's own form of a value, with every kind of "missing" as None, collections as lists, and times in UTC."""
    if type(value) in (str, int, list):
        return value
    if isinstance(value, _NUMPY):
        kind = value.dtype.kind
        value = (value.astype(f"{kind}8[us]") if kind in "Mm" else value).tolist()  # nanoseconds would give integers
        if type(value) is list:
            return value
    if is_null(value):
        return None
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, list | tuple | pl.Series):
        return list(value)
    if isinstance(value, dt.timedelta):
        return dt.timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, dt.datetime):
        value = value.astimezone(dt.UTC) if value.tzinfo else value
        return dt.datetime.combine(value.date(), value.time())
    return value


def value_text(value: Any) -> str | None:
    """None if it is missing. A whole float is written as an integer, a duration in seconds, and a list as JSON."""
    if type(value) is int and value.bit_length() <= 64:
        return str(value)
    if isinstance(value, _FLOATS) and value == value:
        return str(int(value)) if value.is_integer() and abs(float(value)) < 2**63 else str(value)
    match value := plain(value):
        case None:
            return None
        case str():
            return str.__str__(value)  # of an enumeration, the value and not the name
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False, default=str)
        case int():
            return format(Decimal(value), "f")  # `str` has a limit of digits
        case Decimal() if abs(value.adjusted()) < 100:
            return format(value, "f")
        case dt.timedelta():
            return value_text(value.total_seconds())
        case bytes():
            # Polars reads Parquet's and Arrow's UUIDs as bare bytes.
            is_uuid = len(value) == 16 and not value.decode(errors="surrogateescape").isprintable()
            return str(UUID(bytes=value)) if is_uuid else value.decode(errors="backslashreplace")
    return str(value)


def values_text(values: list[Any]) -> pl.Series:
    texts = [str(each) if type(each) in (str, int) else None if each is None else value_text(each) for each in values]
    return pl.Series(texts, dtype=pl.String)


def column_text(column: pl.Series) -> pl.Series:
    """The column's values as `value_text` spells them."""
    dtype = column.dtype
    if dtype == pl.String:
        return column
    if dtype.is_integer() or dtype in (pl.Boolean, pl.Categorical, pl.Enum, pl.Null, pl.Decimal, pl.Date):
        return column.cast(pl.String)
    if dtype == pl.Datetime:
        return column.dt.convert_time_zone("UTC").dt.to_string("%F %T%.6f").str.strip_suffix(".000000")
    values = list(column.to_numpy()) if dtype == pl.Float32 else column.to_list()  # as a double, 0.1 gains digits
    return values_text(values).alias(column.name)
