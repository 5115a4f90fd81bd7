"""The stable 64-bit key of a value. One id has one key, as an integer, a whole float or text in any Unicode form."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from widedeep.batch import Indices, Keys
from widedeep.data.text import composed, composed_column, is_composed
from widedeep.features.cells import Cells, as_text, cell_text
from widedeep.features.key_kernels import MISSING, key_integers, key_texts

__all__ = ["MISSING", "canonical_texts", "integer_keys", "text_keys"]

_BLANKS = "".join(map(chr, range(1, 33)))  # what the kernel trims
_WIDER_THAN_INT64 = (pl.UInt64, pl.Int128, pl.UInt128)


def text_keys(values: Cells) -> Keys:
    """The key of each value, which is the key of its canonical text."""
    if isinstance(values, list):
        return _list_keys(values)
    if values.dtype in _WIDER_THAN_INT64:
        narrow = values.cast(pl.Int64, strict=False)
        values = narrow if narrow.null_count() == values.null_count() else as_text(values)
    if values.dtype.is_integer():
        if not values.has_nulls():
            return integer_keys(values.to_numpy())
        return np.where(values.is_null().to_numpy(), MISSING, integer_keys(values.fill_null(0).to_numpy()))
    if values.dtype.is_float():
        return _float_keys(values.to_numpy())
    return _string_keys(as_text(values))


def integer_keys(values: Indices) -> Keys:
    keys = np.empty(len(values), np.uint64)
    key_integers(np.require(values, np.int64, ["C", "W"]), keys)
    return keys


def canonical_texts(values: Cells) -> pl.Series:
    """One spelling for each key: trimmed, in NFC, "1024" for "1024.0", "true" for "TRUE", null if missing."""
    if isinstance(values, pl.Series) and values.dtype.is_integer():
        return as_text(values).alias("text")
    # Worked out ahead, since Polars would repeat it for each branch below.
    trimmed = composed_column(as_text(values)).str.strip_chars(_BLANKS)
    trimmed = trimmed.str.replace(r"^(-?(?:0|[1-9][0-9]*))\.0+$", "$1")
    text = pl.first()
    respelled = (
        pl.when(text.is_in(["", "NaN", "nan"]))
        .then(None)
        .when(text.str.contains("^(?i-u:true|false)$"))
        .then(text.str.to_lowercase())
        .otherwise(text.replace("-0", "0"))
    )
    return trimmed.to_frame().select(respelled.alias("text")).to_series()


def _string_keys(text: pl.Series) -> Keys:
    text = text.fill_null("") if text.has_nulls() else text
    joined = text.str.join("\0").cast(pl.Binary).item()
    keys = _joined_keys(joined, text)
    if joined.isascii():
        return keys
    # Checking a value's form costs more than keying it, so only the distinct ones are checked.
    firsts = pl.Series(keys).arg_unique().to_numpy()
    distinct = text.gather(firsts)
    if is_composed(distinct):
        return keys
    return pl.Series(keys).replace_strict(keys[firsts], _list_keys(distinct.to_list())).to_numpy(writable=True)


def _list_keys(values: list[Any]) -> Keys:
    try:
        joined = "\0".join(values)
    except TypeError:
        if type(values[0]) is int and set(map(type, values)) == {int}:
            with suppress(OverflowError):
                return integer_keys(np.fromiter(values, np.int64, len(values)))
        values = [value if type(value) is str else cell_text(value) for value in values]
        joined = "\0".join(values)
    return _joined_keys(composed(joined).encode(errors="replace"), values)


def _joined_keys(joined: bytes, texts: Cells) -> Keys:
    keys = np.empty(len(texts), np.uint64)
    if not key_texts(np.frombuffer(joined, np.uint8), keys):
        # Some value contains NUL: give it the two-byte spelling that valid UTF-8 never uses.
        escaped = (composed(text).encode(errors="replace").replace(b"\0", b"\xc0\x80") for text in texts)
        key_texts(np.frombuffer(b"\0".join(escaped), np.uint8), keys)
    return keys


def _float_keys(values: np.ndarray) -> Keys:
    whole = (np.trunc(values) == values) & (np.abs(values) < np.float64(2**63))
    keys = integer_keys(np.where(whole, values, 0))
    if not whole.all():
        distinct, places = np.unique(values[~whole], return_inverse=True)
        keys[~whole] = _list_keys(list(distinct))[places]
    return keys
