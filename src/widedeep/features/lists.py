"""Cells that hold several values: lists, free text and vectors."""

import json
from itertools import chain
from reprlib import repr as short_repr
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Floats, Indices, Keys, span_positions, spans_of
from widedeep.features.cells import BadCell, Cells, as_text, cell_text, naming, trimmed
from widedeep.features.keys import MISSING, text_keys
from widedeep.features.numbers import read_numbers
from widedeep.features.schema import MAX_LIST_LENGTH, Feature

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
BRACKETED = r"""^\[(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\[\]"'])*\]$"""
"""A list as JSON, Python or NumPy prints it."""

_BRACKETED_ITEM = r""""(?:[^"\\]|\\.)*"|'[^']*'|[^,\s\[\]]+"""
_WORD = rf"[{UNSPACED_SCRIPTS}]+|[\w--[{UNSPACED_SCRIPTS}]]+|\p{{Extended_Pictographic}}"
_SEQUENCES = (list, tuple, np.ndarray, pl.Series)
_LARGEST = float(np.finfo(np.float32).max)


class Items(NamedTuple):
    """One list feature's rows, end to end."""

    lengths: Indices  # [rows]
    keys: Keys  # [items]
    weights: Floats  # [items]

    def take(self, rows: Indices, spans: Indices) -> "Items":
        """`spans` is `spans_of(self.lengths)`, which a caller that takes often keeps."""
        used = span_positions(spans[rows])
        return Items(self.lengths[rows], self.keys[used], self.weights[used])


def read_list(feature: Feature, cells: Cells, weight_cells: Cells | None = None) -> Items:
    """The keys and weights of the items. Empty items are left out."""
    lengths, items = split_feature(feature, cells)
    keys = text_keys(items)
    weights = np.ones(len(keys), np.float32)
    if weight_cells is not None and feature.weights is not None:
        with naming(feature.weights):
            _fill_weights(weights, lengths, weight_cells, feature)
    kept = keys != MISSING
    if kept.all():
        return Items(lengths, keys, weights)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return Items(np.bincount(rows[kept], minlength=len(lengths)), keys[kept], weights[kept])


def read_vectors(feature: Feature, cells: Cells) -> Floats:
    """[rows, width], with 0 for whatever is missing."""
    lengths, items = split(cells, feature.separator or ",")
    wrong = (lengths != feature.width) & (lengths > 0)
    if wrong.any():
        raise BadCell(f"holds a vector of {lengths[wrong][0]} numbers. Send {feature.width}, or leave the cell empty.")
    vectors = np.zeros((len(lengths), feature.width), np.float32)
    vectors[lengths > 0] = np.nan_to_num(read_numbers(items)).clip(-_LARGEST, _LARGEST).reshape(-1, feature.width)
    return vectors


def split_feature(feature: Feature, cells: Cells) -> tuple[Indices, Cells]:
    return split_words(cells) if feature.words else split(cells, feature.separator)


def split(cells: Cells, separator: str) -> tuple[Indices, Cells]:
    """Each cell's number of items, and all the items. A cell is a list, delimited text or a single value."""
    if isinstance(cells, list):
        lists = [cell if type(cell) is list else _split_cell(cell, separator) for cell in cells]
        return _checked(np.fromiter(map(len, lists), np.int64, len(lists))), list(chain.from_iterable(lists))
    if cells.dtype == pl.Array:
        cells = cells.arr.to_list()
    if cells.dtype == pl.List:
        return _flatten(cells)
    text = trimmed(cells)
    if not text.str.starts_with("[").any():
        return _flatten(_split_text(text, separator))
    bracketed = text.str.contains(BRACKETED).fill_null(False)
    plain = _split_text(text.set(bracketed, None), separator)
    lengths, items = _flatten(text.str.extract_all(_BRACKETED_ITEM).zip_with(bracketed, plain))
    return lengths, _unquote(items).zip_with(pl.Series(np.repeat(bracketed.to_numpy(), lengths)), items)


def split_words(cells: Cells) -> tuple[Indices, pl.Series]:
    """Lower-case words. In scripts without spaces, pairs of characters, and the two ends of each run."""
    text = pl.first().str.normalize("NFKC").str.to_lowercase()
    # Doubling each character round a space turns "abc" into "a ab bc c".
    words = text.str.replace_all(f"[{UNSPACED_SCRIPTS}]", "$0 $0").str.extract_all(_WORD)
    # The streaming engine shares one column's rows among the cores.
    return _flatten(as_text(cells).to_frame().lazy().select(words).collect(engine="streaming").to_series())


def _split_text(text: pl.Series, separator: str) -> pl.Series:
    if separator.isspace():
        return text.str.replace_all(f"(?:{pl.escape_regex(separator)})+", separator).str.split(separator)
    if not separator and (doubtful := text.filter(text.str.contains("^[^|]*[,;][^|]*$"))).len():
        raise BadCell(f"holds {short_repr(doubtful[0])} where training had lists. Send a list, or join items with '|'.")
    return text.str.split(separator or "|")


def _split_cell(cell: Any, separator: str) -> Any:
    if isinstance(cell, _SEQUENCES) and getattr(cell, "ndim", 1) > 0:
        return cell
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    text = cell_text(cell).strip()
    if not text:
        return ()
    if text[0] == "[" or separator.isspace() or not (separator or "|" in text or {",", ";"}.isdisjoint(text)):
        return list(split(as_text([text]), separator)[1])
    return text.split(separator or "|")


def _unquote(items: pl.Series) -> pl.Series:
    bare = items.str.replace(r"""^(?s:"(.*)"|'(.*)'|null|None)$""", "$1$2")
    escaped = items.str.contains(r'^".*\\').arg_true()
    try:
        return bare.scatter(escaped, as_text([json.loads(item) for item in items.gather(escaped)]))
    except ValueError as error:
        raise BadCell(f"holds a list with a bad escape ({error}). Write it as JSON.") from None


def _flatten(lists: pl.Series) -> tuple[Indices, pl.Series]:
    lengths = _checked(lists.list.len().fill_null(0).to_numpy().astype(np.int64))
    return lengths, lists.explode(empty_as_null=False, keep_nulls=False)


def _checked(lengths: Indices) -> Indices:
    if (longest := lengths.max(initial=0)) > MAX_LIST_LENGTH:
        raise BadCell(f"holds a cell of {longest:,} items, and the limit is {MAX_LIST_LENGTH:,}. Shorten it.")
    return lengths


def _fill_weights(weights: Floats, lengths: Indices, cells: Cells, feature: Feature) -> None:
    """Set the weights that are given. A missing one stays 1."""
    counts, items = split(cells, feature.separator)
    wrong = (counts != lengths) & (counts > 0)
    if wrong.any():
        raise BadCell(
            f"has {counts[wrong][0]} weights in a row where {feature.column!r} has {lengths[wrong][0]} items. "
            "Give one weight for each item."
        )
    given = read_numbers(items)
    if (given < 0).any():
        raise BadCell(f"holds the weight {given[given < 0][0]:g}. Weights cannot be negative.")
    weights[span_positions(spans_of(lengths)[counts > 0])] = np.nan_to_num(given, nan=1).clip(max=_LARGEST)
