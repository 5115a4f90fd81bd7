"""Numbers, however they are written: decimal commas, thousands marks, and words for "missing"."""

from collections.abc import Iterable
from reprlib import repr as short_repr
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from widedeep.batch import Doubles
from widedeep.data.text import MISSING_WORDS
from widedeep.features.cells import BadCell, Cells, as_text
from widedeep.features.schema import DecimalMark, Marks

PLAIN = Marks()

_PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64, np.int32}
_SPACED = r"^[+-]?[0-9]{1,3}(?:[ '\u2019\u00a0\u202f][0-9]{3})+(?:[.,][0-9]+)?$"
_PERCENT = r"([0-9])\s*%(\)?\s*)$"
_NEGATIVE = r"^(?:\(\s*[$€£¥]?\s*([0-9.,][0-9.,' ]*?)\s*[$€£¥]?\s*\)|([0-9.,]*[0-9])-|-[$€£¥]\s*([0-9.,]+))$"
_EVIDENCE_CELLS = 1024
_GROUPED_BY_COMMAS = r"^[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]*)?$"
_GROUPED_BY_POINTS = r"^[+-]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]*)?$"


class Readings(NamedTuple):
    """What each cell is worth under either decimal mark; NaN where that spelling does not fit."""

    text: pl.Series
    point: Doubles
    comma: Doubles
    missing: np.ndarray
    percent: np.ndarray

    @property
    def unreadable(self) -> np.ndarray:
        return np.isnan(self.point) & np.isnan(self.comma) & ~self.missing

    @property
    def ambiguous(self) -> np.ndarray:
        return (self.point < self.comma) | (self.point > self.comma)

    @property
    def marks(self) -> Marks | None:
        """The spelling, if some cells fit only it and none fit only the other."""
        no_point, no_comma = np.isnan(self.point), np.isnan(self.comma)
        points, commas = (no_comma & ~no_point).any(), (no_point & ~no_comma).any()
        if points == commas:
            return None
        return Marks("." if points else ",", bool(self.text.str.contains("," if points else ".", literal=True).any()))


def read_numbers(cells: Cells, marks: Marks = PLAIN, way_out: str = "Correct it or leave it empty.") -> Doubles:
    """The values as floats, NaN where missing or infinite. `marks` is the training data's spelling."""
    if isinstance(cells, list):
        values = _list_numbers(cells, marks, way_out)
    elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        values = cells.cast(pl.Float64).to_numpy()
    else:
        values = _text_numbers(as_text(cells), marks, way_out)
    return _finite(values)


def python_numbers(cells: list[Any]) -> Doubles | None:
    """The quick reading of a request's cells, if each is a number or None."""
    try:
        return _finite(np.array(cells, np.float64)) if _PLAIN_TYPES.issuperset(map(type, cells)) else None
    except OverflowError:
        return None


def marks_of(cells: pl.Series) -> Marks:
    """The marks that a sample of a column uses."""
    if cells.dtype != pl.String or not cells.str.contains("[,%]").any():
        return Marks()
    read = readings_of(cells)
    return replace(read.marks or Marks(), percent=bool(2 * read.percent.sum() > (~read.missing).sum()))


def decimals_shown(columns: Iterable[pl.Series], usual: DecimalMark = ".") -> set[DecimalMark]:
    """The decimal marks that the first cells of these columns of text prove. Plain numbers prove nothing new."""
    heads = [text.head(_EVIDENCE_CELLS) for text in columns]
    if usual == "." and not any(text.str.contains(",", literal=True).any() for text in heads):
        return set()
    return {marks.decimal for text in heads if (marks := readings_of(text).marks)}


def fits_both_marks(cells: pl.Series) -> bool:
    """Whether the column holds numbers such as 1,234, and none that shows which mark is the decimal one."""
    if cells.dtype != pl.String or not cells.str.contains("[0-9][.,][0-9]{3}(?:[^0-9]|$)").any():
        return False
    return readings_of(cells.head(_EVIDENCE_CELLS)).marks is None


def decimal_among(columns: Iterable[pl.Series]) -> DecimalMark | None:
    """The one decimal mark that a table shows in its columns of numbers written as text."""
    readings = (readings_of(column.head(_EVIDENCE_CELLS)) for column in columns if column.dtype == pl.String)
    shown = {marks.decimal for read in readings if (marks := read.marks) and not read.unreadable.any()}
    return shown.pop() if len(shown) == 1 else None


def settled(marks: Marks, decimal: DecimalMark | None) -> Marks:
    """The marks, once a table's other columns have shown its decimal mark. The other is then a thousands mark."""
    return marks if decimal is None else replace(marks, decimal=decimal, thousands=True)


def plain_numbers(text: pl.Series) -> Doubles | None:
    """The quick reading, if every cell is null or a number as a program writes it."""
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        text = text.str.strip_chars()
        values = text.cast(pl.Float64, strict=False)
        if not text.filter(values.is_null()).str.to_lowercase().is_in(MISSING_WORDS).all():
            return None
    return values.to_numpy()


def readings_of(text: pl.Series) -> Readings:
    cell = pl.first()
    percent = text.str.contains(_PERCENT).fill_null(False)
    bare = cell.str.replace(_PERCENT, "$1$2") if percent.any() else cell
    bare = bare.str.replace_all(r"^\s*[$€£¥]?\s*|\s*[$€£¥]?\s*$", "").str.replace("\u2212", "-").str.to_lowercase()
    bare = bare.str.replace(_NEGATIVE, "-$1$2$3")  # as accounts write them: (1.5), 1.5- and -$1.5
    unspaced = pl.when(cell.str.contains(_SPACED)).then(cell.str.replace_all("[^0-9.,+-]", ""))
    clean = unspaced.otherwise(cell.replace({"true": "1", "false": "0"}))
    point = pl.when(cell.str.contains(_GROUPED_BY_COMMAS)).then(cell.str.replace_all(",", "")).otherwise(cell)
    comma = pl.when(cell.str.contains(_GROUPED_BY_POINTS) | ~cell.str.contains(".", literal=True)).then(
        cell.str.replace_all(".", "", literal=True).str.replace(",", ".")
    )
    spelled: list[pl.Expr] = [point, comma]
    if percent.any():  # an exponent gives exactly the float that 0.125 does, and a division does not
        spelled = [each + pl.when(percent).then(pl.lit("e-2")).otherwise(pl.lit("")) for each in spelled]
    read = (
        text.to_frame()
        .select(bare)
        .select(clean)
        .select(
            point=spelled[0].cast(pl.Float64, strict=False),
            comma=spelled[1].cast(pl.Float64, strict=False),
            missing=cell.fill_null("").is_in(MISSING_WORDS),
        )
    )
    return Readings(text, *(column.to_numpy() for column in (*read, percent)))


def _finite(values: Doubles) -> Doubles:
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _text_numbers(text: pl.Series, marks: Marks, way_out: str) -> Doubles:
    may_be_plain = marks.decimal == "." or not text.str.contains(".", literal=True).any()
    if may_be_plain and (values := plain_numbers(text)) is not None:
        return values
    read = readings_of(text)
    # Where training saw no percent signs, 5% could stand for 5 or for 0.05.
    if (unreadable := read.unreadable | (read.percent & (not marks.percent))).any():
        raise BadCell(f"holds {short_repr(text[int(unreadable.argmax())])}, which is not a number. {way_out}")
    shown = read.marks
    if shown is None and not marks.thousands:
        doubtful = read.ambiguous & ~text.str.contains(marks.decimal, literal=True).fill_null(True).to_numpy()
        if doubtful.any():
            row = int(doubtful.argmax())
            raise BadCell(
                f"holds {text[row]!r}, which could mean {read.point[row]:g} or {read.comma[row]:g}. "
                f"Write it with no thousands mark, and with {marks.decimal!r} as the decimal mark."
            )
    first, second = (read.point, read.comma) if (shown or marks).decimal == "." else (read.comma, read.point)
    return np.where(np.isnan(first), second, first)


def _list_numbers(cells: list[Any], marks: Marks, way_out: str) -> Doubles:
    if (plain := python_numbers(cells)) is not None:
        return plain
    # Only what arrived as text can be spelled with other marks.
    written = np.array([isinstance(cell, str) for cell in cells])
    values = np.empty(len(cells))
    for chosen, spelling in ((written, marks), (~written, PLAIN)):
        if chosen.any():
            values[chosen] = _text_numbers(as_text([cells[row] for row in np.flatnonzero(chosen)]), spelling, way_out)
    return values
