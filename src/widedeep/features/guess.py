"""The role of one column that the options leave open, and the spelling of one whose role they give."""

import re
from itertools import filterfalse, islice

import numpy as np
import polars as pl
from msgspec.structs import replace

from widedeep.batch import Doubles
from widedeep.data.text import MISSING_WORDS
from widedeep.features import clues
from widedeep.features.cells import BadCell, as_text, trimmed
from widedeep.features.lists import BRACKETED, split
from widedeep.features.numbers import marks_of, plain_numbers, read_numbers, readings_of
from widedeep.features.schema import Feature, TimeSpelling
from widedeep.features.times import DAY, EARLIEST_EPOCH, are_times, read_times, spelling_of

Role = list[Feature] | str
"""A column's features, or the reason to drop it."""

ROW_ID, RAGGED = "a row id", "lists of numbers, of varying length"
_PROBE_CELLS = 256
_ROWS_TO_CALL_UNIQUE = 50  # in fewer rows, real ids too may never repeat
_STRAY_SHARE, _STRAY_WORDS, _MANY_NUMBERS = 0.01, 3, 32
_NUMBER_LIKE = re.compile(
    r"[(-]?[$€£¥]?\s*[+\u2212-]?(?:[.,]?\d[\d.,'\u2019\s]*(?:e[+-]?\d+)?|inf|infinity)\s*[$€£¥%]?[)-]?", re.I
)
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!")
_FLOATS = re.compile(r"[-+.\de]+([,; ])[-+.\de,; ]+")
_FRACTION = re.compile(r"[.,]0*[1-9]\d*[\s%)-]*$")
_PADDED = r"^\s*0[0-9]+\s*$"
_LATEST_EPOCH = 4.2e9  # 2103


def guess_role(cells: pl.Series, typed: bool) -> Role:
    """`typed` says that the column's type was chosen by its writer, so that text means text."""
    dtype = cells.dtype
    if dtype in (pl.List, pl.Array):
        return _list_role(cells, "", typed)
    if dtype.is_nested():
        return "nested values"
    if dtype == pl.Duration:
        return [Feature(cells.name, cells.name, "number")]
    if dtype.is_temporal():
        return time_features(cells, spelling_of(cells))
    if dtype.is_numeric():
        return _number_role(cells, read_numbers(cells), dtype.is_integer())
    if dtype in (pl.Boolean, pl.Null, pl.Categorical, pl.Enum):
        return [category(cells)]
    return _text_role(as_text(cells).alias(cells.name), typed)


def category(cells: pl.Series) -> Feature:
    return Feature(cells.name, cells.name, "category")


def number(cells: pl.Series) -> Feature:
    """The feature of a column of numbers, with the marks that it uses."""
    return Feature(cells.name, cells.name, "number", marks=marks_of(cells))


def given_number(cells: pl.Series) -> Feature:
    """The feature of a column that `numeric` names, which may hold dates or times."""
    is_text = cells.dtype == pl.String
    if cells.dtype in (pl.Date, pl.Datetime, pl.Time) or (is_text and are_times(_probe(cells)[:64])):
        return time_features(cells, spelling_of(cells))[-1]
    return number(cells)


def time_features(cells: pl.Series, spelling: TimeSpelling) -> list[Feature]:
    """Hour and weekday, or the one of them that the column tells; and last, the time itself as a number."""
    if spelling == "plain":
        return []
    seconds = read_times(cells, spelling)
    seconds = seconds[~np.isnan(seconds)]
    dates_only = cells.dtype == pl.Date or (len(seconds) > 0 and not (seconds % DAY).any())
    clocks_only = len(seconds) > 0 and bool(((seconds >= 0) & (seconds < DAY)).all())
    hour = Feature(f"{cells.name}.hour", cells.name, "category", part="hour", times=spelling)
    weekday = replace(hour, name=f"{cells.name}.weekday", part="weekday")
    whole = replace(hour, name=cells.name, kind="number", part="clock" if clocks_only else "year")
    return [hour, whole] if clocks_only else [weekday, whole] if dates_only else [hour, weekday, whole]


def _probe(cells: pl.Series) -> list[str]:
    """A few cells that are not missing, from all over the column."""
    present = cells.drop_nulls() if cells.has_nulls() else cells
    for _ in range(2):
        spread = present.gather_every(len(present) // _PROBE_CELLS + 1).to_list()
        probe = [text for cell in spread if (text := cell.strip()).lower() not in MISSING_WORDS]
        if 2 * len(probe) >= len(spread):
            break
        present = present.filter(~present.str.strip_chars().str.to_lowercase().is_in(MISSING_WORDS))
    return probe


def _text_role(cells: pl.Series, typed: bool) -> Role:
    probe = _probe(cells)
    if not probe:
        return [category(cells)]
    distinct = list(dict.fromkeys(probe))
    # Typed text of digits is a category. Fractions or a spreadsheet's errors in it show numbers that the reader of
    # some file did not know.
    may_be_numbers = _look_like_numbers(distinct) and (
        not typed or _are_fractions(distinct) or cells.is_in(_SPREADSHEET_ERRORS).any()
    )
    if may_be_numbers and (role := _written_number_role(cells)) is not None:
        return role
    if are_times(distinct[:: len(distinct) // 64 + 1]):
        try:
            return time_features(cells, spelling_of(cells))
        except BadCell as error:
            raise BadCell(f"{error} Or name the column in `categorical` or `ignore`.") from None
    if all(cell[0] == "[" and re.match(BRACKETED, cell) for cell in distinct):
        return _list_role(cells, ",", typed=False)
    if separator := clues.separator_of(probe):
        return _list_role(cells, separator, typed=False)
    if (floats := _FLOATS.fullmatch(distinct[0])) and (role := _vector_role(cells, floats[1])) is not None:
        return role
    words = clues.mean_words(probe)
    if words < 1.5 and len(distinct) < len(probe):
        return [category(cells)]
    values, filled = cells.n_unique(), len(cells) - cells.null_count()
    varied = values > 0.3 * filled and (values >= 20 or words >= 4)
    if (words >= 1.5 and varied) or (words >= 8 and values >= 100):
        return [Feature(cells.name, cells.name, "list", words=True)]
    return ROW_ID if filled == values == len(cells) >= _ROWS_TO_CALL_UNIQUE else [category(cells)]


def _look_like_numbers(cells: list[str]) -> bool:
    """Whether nine in ten do. It stops early, since most columns of text do not."""
    others = (cell for cell in filterfalse(_NUMBER_LIKE.fullmatch, cells) if cell not in _SPREADSHEET_ERRORS)
    return next(islice(others, len(cells) // 10, None), None) is None and any(cell[0] != "(" for cell in cells)


def _are_fractions(cells: list[str]) -> bool:
    if not any(map(_FRACTION.search, cells[:8])):
        return False
    fractions = [cell for cell in cells if _FRACTION.search(cell)]
    return 2 * len(fractions) > len(cells) and (len(fractions) > _MANY_NUMBERS or "," in fractions[0])


def _are_mistakes(strays: pl.Series, values: Doubles) -> bool:
    """Whether the cells that are not numbers are mistakes among many that are, which parsing will then name."""
    if len(np.unique(values)) <= _MANY_NUMBERS:
        return False
    words = strays.filter(~strays.is_in(_SPREADSHEET_ERRORS))
    if len(words) <= _STRAY_SHARE * len(values) and words.n_unique() <= _STRAY_WORDS:
        return True
    # Measurements seldom repeat, unlike codes such as 250.01. A stray such as 1.2.3 shows versions or lists.
    some = values[np.isfinite(values)]
    some = some[:: len(some) // _PROBE_CELLS + 1]
    are_measurements = 2 * len(np.unique(some[some % 1 > 0])) > len(some)
    return are_measurements and not any(map(_NUMBER_LIKE.fullmatch, words.head(_PROBE_CELLS)))


def _written_number_role(cells: pl.Series) -> Role | None:
    """The role of text that looks like numbers, or None if it is not."""
    values = plain_numbers(cells)
    if values is None:
        read = readings_of(cells)
        values = np.where(np.isnan(read.point), read.comma, read.point)
        if read.unreadable.any() and not _are_mistakes(cells.filter(read.unreadable), values):
            return None
    if cells.str.contains(_PADDED).any() and not (values % 1 > 0).any() and not clues.named_as_quantity(cells.name):
        return None
    if np.isinf(values).any() and cells.filter(np.isinf(values)).str.contains("[0-9]").any():  # hex, as in 1e345678
        return None
    hashes = 2 * int((values >= clues.SMALLEST_HASH).sum()) > len(values)  # often written as 1.07E19
    role = _number_role(cells, values, hashes or not cells.str.contains("[.,%]").any())
    return [number(cells)] if isinstance(role, list) and role[0].kind == "number" else role


def _number_role(cells: pl.Series, values: Doubles, integers: bool) -> Role:
    """`integers` is false for whole numbers that are stored or written as floats."""
    name = cells.name
    as_number = [Feature(name, name, "number")]
    as_id, as_time = clues.named_as_id(name), clues.named_as_time(name)
    if not (integers or as_id or as_time):
        return as_number
    values = values[np.isfinite(values)]
    if not len(values):
        return [category(cells)] if as_id else as_number
    if as_time and not as_id and (spelling := _time_spelling(cells, values)):
        return time_features(cells, spelling)
    if not (integers or as_id) or (np.trunc(values) != values).any():
        return as_number
    are_ids = as_id or (not clues.named_as_quantity(name) and clues.valued_as_ids(values))
    if len(values) == len(cells) >= _ROWS_TO_CALL_UNIQUE:
        counts_rows = values[-1] - values[0] == len(values) - 1 and bool((np.diff(values) == 1).all())
        if counts_rows and not clues.named_as_quantity(name):
            return ROW_ID
        if (are_ids or clues.named_as_row_id(name)) and _all_differ(cells):
            return ROW_ID
    return [category(cells)] if are_ids else as_number


def _all_differ(cells: pl.Series) -> bool:
    return all(part.n_unique() == len(part) for part in (cells.head(1024), cells))


def _time_spelling(cells: pl.Series, values: Doubles) -> TimeSpelling | None:
    """How numbers stand for dates, if they do. A duration in milliseconds does not."""
    if values.min() < 1.9e7 and np.median(values) < EARLIEST_EPOCH:
        return None
    try:
        spelling = spelling_of(cells)
        typical = np.nanquantile(read_times(cells, spelling), [0.1, 0.9])
    except BadCell:
        return None
    plausible = spelling == "epoch" and typical[0] > 5 * EARLIEST_EPOCH and typical[1] < _LATEST_EPOCH
    return spelling if plausible or spelling == "compact" else None


def _list_role(cells: pl.Series, separator: str, typed: bool) -> Role:
    inner = getattr(cells.dtype, "inner", pl.String)
    if inner.is_nested():
        return "nested values"
    if (inner.is_float() or not typed) and (role := _vector_role(cells, separator)) is not None:
        return role
    return [Feature(cells.name, cells.name, "list", separator=separator)]


def _vector_role(cells: pl.Series, separator: str) -> Role | None:
    """The role of lists of floats, or None for any other lists."""
    if clues.named_as_id(cells.name):
        return None
    present = trimmed(cells).drop_nulls() if separator else cells.drop_nulls()
    lengths, items = split(present.head(_PROBE_CELLS), separator)
    assert isinstance(items, pl.Series)
    is_text = items.dtype == pl.String
    values = plain_numbers(items) if is_text else read_numbers(items)
    if values is None or not len(values) or (is_text and not items.str.contains(".", literal=True).any()):
        return None
    widths = np.unique(lengths[lengths > 0])
    if len(widths) == 1:
        return [Feature(cells.name, cells.name, "vector", separator=separator, width=int(widths[0]))]
    return RAGGED if (values[np.isfinite(values)] % 1).any() else None
