"""Dates and times, however they are written, as seconds since 1970. A time with no zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from reprlib import repr as short_repr

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Keys
from widedeep.data.text import MISSING_WORDS
from widedeep.features.cells import BadCell, Cells, cell_text, trimmed
from widedeep.features.keys import MISSING, integer_keys
from widedeep.features.numbers import plain_numbers, python_numbers, read_numbers
from widedeep.features.schema import TimeSpelling

HOUR, DAY = 3600, 86400
NUMBER_PARTS = {"year": (365.2425 * DAY, 1970.0), "clock": (float(HOUR), 0.0)}
"""The parts of a time that are numbers: the seconds in a unit, and the value at the start of 1970."""
EARLIEST_EPOCH = 1e8  # March 1973: a smaller number is more likely a count of days or steps

_WAY_OUT = "Write times as 2024-01-31 or 2024-01-31 14:30:00."
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATES = {  # pattern: format, in which {0} and {1} are the day and the month in an order yet to be settled
    r"\d{4}([-/.])\d\d?[-/.]\d\d?": r"%Y\1%m\1%d",
    r"\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"\d\d?([-/])\d\d?[-/]\d{4}": r"{0}\1{1}\1%Y",
    r"\d\d?/\d\d?/\d\d": "{0}/{1}/%y",
    r"\d\d\.\d\d\.\d\d": "%d.%m.%y",
    rf"\d\d?([-/ ]){_MONTH}[-/ ]\d{{4}}": r"%d\1%B\1%Y",
    rf"\d\d?([-/ ]){_MONTH}[-/ ]\d\d": r"%d\1%B\1%y",
    rf"{_MONTH} \d\d?(,?) \d{{4}}": r"%B %d\1 %Y",
}
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*(,? )", re.I)
_CLOCK = re.compile(
    r"(T|,? +|:|)\d\d?:\d\d(:\d\d(?:\.\d+)?)?( ?[ap]m)?(?:( ?)(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?))?", re.I | re.A
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?")
_NO_TIME = MISSING_WORDS | {"0000-00-00", "0000-00-00 00:00:00"}  # the last two are MySQL's
_NO_DATE = "1970-01-01 "
_LATEST_NANOSECOND = 2.0**63
_COMPACT_DIGITS = (8, 10, 12, 14)


def format_of(text: str) -> str | None:
    """The strptime format that this text has the shape of, if any."""
    weekday = _WEEKDAY.match(text)
    prefix, text = ("%A" + weekday[1], text[weekday.end() :]) if weekday else ("", text)
    for pattern, template in _DATES.items():
        if (date := re.match(pattern, text, re.I)) and (clock := _clock_format(text[date.end() :])) is not None:
            return prefix + date.expand(template) + clock
    return _clock_format(text) or None


def are_times(cells: list[str]) -> bool:
    """Whether most of these cells are real dates or times, unlike a code such as 12-34-5678."""
    form = next(filter(None, map(format_of, cells[:4])), None)
    if form is None:
        return False
    text = pl.Series(cells)
    read = np.fmax(_parse(text, form.format("%d", "%m")), _parse(text, form.format("%m", "%d")))
    if "%d" not in form and "{" not in form:  # 47:10 among clocks makes them all durations
        return not np.isnan(read).any()
    forms = list(map(format_of, cells))
    return bool(np.isfinite(read).sum() >= 0.9 * forms.count(form)) and 10 * forms.count(None) <= len(forms)


def read_times(cells: Cells, spelling: TimeSpelling) -> Doubles:
    """Seconds since 1970, NaN where missing. `spelling` is the training data's, for what these cells leave open."""
    if spelling == "plain":
        return read_numbers(cells)
    if isinstance(cells, list):
        if (numbers := python_numbers(cells)) is not None:
            return _number_times(numbers, spelling)
        if (seconds := _iso_times(cells)) is not None:
            return seconds
    elif cells.dtype in (pl.Date, pl.Datetime):
        return _seconds(cells)
    elif cells.dtype.is_numeric():
        return _number_times(read_numbers(cells), spelling)
    elif spelling == "epoch" and cells.dtype == pl.String and (numbers := plain_numbers(cells)) is not None:
        return _number_times(numbers, spelling)
    return _text_times(trimmed(cells), spelling)[0]


def spelling_of(cells: pl.Series) -> TimeSpelling:
    """How a sample of a column writes its times."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return "unambiguous"
    numbers = read_numbers(cells) if cells.dtype.is_numeric() else plain_numbers(trimmed(cells))
    if numbers is None:
        return _text_times(trimmed(cells), "unambiguous")[1]
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return "unambiguous"
    if _compact_times(numbers) is not None:
        return "compact"
    return "epoch" if (numbers >= EARLIEST_EPOCH).mean() >= 0.5 else "plain"


def part_keys(seconds: Doubles, part: str) -> Keys:
    """The keys of the hours (0 to 23) or the weekdays (1 to 7)."""
    return np.where(np.isnan(seconds), MISSING, integer_keys(np.nan_to_num(part_of(seconds, part)).astype(np.int64)))


def part_of(seconds: Doubles, part: str) -> Doubles:
    """Monday is weekday 1. The year and the clock have fractions: July 2024 starts near 2024.5, and 14:30 is 14.5."""
    if part in NUMBER_PARTS:
        unit, start = NUMBER_PARTS[part]
        return seconds / unit + start
    return seconds // HOUR % 24 if part == "hour" else (seconds // DAY + 3) % 7 + 1  # 1970 began on a Thursday


def _iso_times(cells: list[object]) -> Doubles | None:
    """The quick reading of a request's cells, if each is a time in ISO 8601."""
    texts = [cell_text(cell) for cell in cells]
    if all(map(_ISO.fullmatch, texts)):
        with suppress(ValueError):
            times = map(datetime.fromisoformat, texts)
            return np.array([time.replace(tzinfo=time.tzinfo or UTC).timestamp() for time in times])
    return None


def _clock_format(text: str) -> str | None:
    clock = _CLOCK.fullmatch(text)
    if clock is None:
        return None if text else ""
    gap, seconds, half, zone_gap, zone = clock.groups("")
    hours, suffix = ("%I", half[:-2] + "%p") if half else ("%H", "")
    offset = "%#z" if zone[:1] in ("+", "-") else zone
    return f"{gap}{hours}:%M{':%S%.f' if seconds else ''}{suffix}{zone_gap}{offset}"


def _seconds(times: pl.Series) -> Doubles:
    return times.dt.epoch("us").to_numpy() / 1e6


def _parse(text: pl.Series, form: str) -> Doubles:
    if "%d" not in form:
        text, form = _NO_DATE + text, "%Y-%m-%d " + form
    seconds = _seconds(text.str.to_datetime(form, strict=False, time_unit="us"))
    if "%Y" in form:  # %Y would also take "11" as the year 11
        return np.where(text.str.contains("[0-9]{4}").fill_null(False).to_numpy(), seconds, np.nan)
    return seconds


def _text_times(text: pl.Series, spelling: TimeSpelling) -> tuple[Doubles, TimeSpelling]:
    """Each round reads every cell that is shaped like the first unread one."""
    seconds = np.full(len(text), np.nan)
    unread = np.flatnonzero(~text.str.to_lowercase().is_in(_NO_TIME).fill_null(True).to_numpy())
    while len(unread):
        rest = text.gather(unread)
        form = format_of(rest[0])
        if form is None:
            read = _number_times(rest.cast(pl.Float64, strict=False).to_numpy(), spelling)
        elif "{" in form:
            read, spelling = _settle_order(rest, form, spelling)
        else:
            read = _parse(rest, form)
        if np.isnan(read[0]):
            raise BadCell(f"holds {short_repr(rest[0])}, which cannot be read as a time. {_WAY_OUT}")
        seconds[unread] = read
        unread = unread[np.isnan(read)]
    return seconds, spelling


def _settle_order(text: pl.Series, form: str, spelling: TimeSpelling) -> tuple[Doubles, TimeSpelling]:
    """Day or month first: a day past the 12th tells, or else the training data does."""
    by_day, by_month = _parse(text, form.format("%d", "%m")), _parse(text, form.format("%m", "%d"))
    only_day, only_month = np.isnan(by_month) & ~np.isnan(by_day), np.isnan(by_day) & ~np.isnan(by_month)
    if only_day.any() and only_month.any():
        first, second = text[int(only_day.argmax())], text[int(only_month.argmax())]
        raise BadCell(f"puts the day first in {first!r} and the month first in {second!r}. {_WAY_OUT}")
    if only_day.any() or only_month.any():
        spelling = "day_first" if only_day.any() else "month_first"
    elif spelling not in ("day_first", "month_first") and (differ := np.abs(by_day - by_month) > 0).any():
        raise BadCell(f"holds {text[int(differ.argmax())]!r}, where the day or the month could be first. {_WAY_OUT}")
    return by_month if spelling == "month_first" else by_day, spelling


def _number_times(numbers: Doubles, spelling: TimeSpelling) -> Doubles:
    numbers = np.where(np.abs(numbers) < _LATEST_NANOSECOND, numbers, np.nan)
    size = np.abs(numbers)
    if (spelling != "epoch" or not (size >= EARLIEST_EPOCH).any()) and (times := _compact_times(numbers)) is not None:
        return times
    doubtful = size < (np.inf if spelling == "compact" else EARLIEST_EPOCH)
    if spelling != "epoch" and doubtful.any():
        raise BadCell(f"holds {numbers[doubtful][0]:.15g} or other numbers that cannot be read as times. {_WAY_OUT}")
    # Seconds, or thousandths, millionths or billionths of one: for any date after 1973, the size tells which.
    return numbers / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], size, "right")


def _compact_times(numbers: Doubles) -> Doubles | None:
    """The times, if every number is a date such as 20240131, perhaps followed by hours, minutes and seconds."""
    present = numbers[~np.isnan(numbers)]
    for digits in _COMPACT_DIGITS:
        century = 10.0 ** (digits - 2)
        if len(present) and ((present >= 19 * century) & (present < 21 * century) & (present % 1 == 0)).all():
            padded = pl.Series(numbers * 10.0 ** (14 - digits)).cast(pl.Int64, strict=False).cast(pl.String)
            seconds = _parse(padded, "%Y%m%d%H%M%S")
            return seconds if np.isfinite(seconds).sum() == len(present) else None
    return None
