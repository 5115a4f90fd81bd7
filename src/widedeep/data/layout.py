"""Where the table in a delimited file starts, and what its columns are called."""

import csv
import os
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from widedeep.config import Reading
from widedeep.data.files import MAX_ROW
from widedeep.data.names import folded, refuse_duplicates
from widedeep.data.text import MISSING_WORDS
from widedeep.errors import WideDeepError
from widedeep.messages import say

USUAL_SEPARATORS = (",", "\t", ";", "|")
STAND_IN = "\0"  # parsers take one byte as the separator; this one, never in a text block, stands for the others
HEAD_ROWS = 100
NUMBER = re.compile(r"\s*[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?\s*")

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # one for each field; empty for a field with neither a name nor values
    header: list[str] | None
    skipped_lines: int
    backslash_escapes: bool = False


def one_byte(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else STAND_IN


def doubled_quotes(text: bytes) -> bytes:
    """Spark's \\" as the standard's doubled quote."""
    return re.sub(rb'\\([\\"])', lambda match: b'""' if match[1] == b'"' else match[0], text)


def find_layout(path: Path, head: str, reading: Reading, expected: Sequence[str]) -> Layout:
    """Work out the layout from the file's first lines. The names that the caller expects are the best evidence."""
    given = "\t" if reading.separator in ("\\t", "tab") else reading.separator
    if given is not None and (not given or set(given) & set('"\r\n')):
        raise WideDeepError(f"The separator cannot be {given!r}.")
    escapes = '\\"' in head and _sniff(head)[1]
    head = doubled_quotes(head.encode()).decode() if escapes else head
    splits = {each: _split(head, each) for each in ([given] if given else []) + list(USUAL_SEPARATORS)}

    wanted = {folded(name) for name in (*expected, *reading.columns)}
    numbered = bool(expected) and all(re.fullmatch(r"c\d+", name) for name in expected)
    header_is_optional = numbered or bool(reading.columns)
    separator, header = _header_by_name(splits, wanted, header_is_optional)
    separator = separator or given or _separator(path, head, splits, len(reading.columns or expected))
    rows = splits[separator]
    if not rows:
        return Layout(separator, [], None, 0)
    header = header or _header_by_shape(rows, header_is_optional)
    if header is None:
        rows = _without_titles(rows)
        _refuse_mismatch(path, rows[0], rows[1:])
        names = _positional_names(path, rows, reading, expected if numbered else ())
        return Layout(separator, names, None, rows[0].first_line - 1, escapes)

    below = [row for row in rows if row.first_line > header.last_line]
    _refuse_mismatch(path, header, below)
    names = [cell.replace(STAND_IN, separator).strip() for cell in header.cells]
    if reading.columns and not wanted & {folded(name) for name in names}:
        raise WideDeepError(
            f"{path}, line {header.first_line}: this is a header ({', '.join(names[:4])}), but not with the names "
            f"in `columns` ({', '.join(reading.columns[:4])}). Remove that line, or use the same names."
        )
    for i, name in enumerate(names):
        if not name and any("".join(row.cells[i : i + 1]).strip() for row in below):
            names[i] = f"unnamed_{i}"
    refuse_duplicates(filter(None, names), str(path))
    return Layout(separator, names, header.cells, header.last_line, escapes)


def _split(head: str, separator: str) -> list[Row]:
    """The first rows that are not empty, parsed leniently: they may be titles."""
    lines = (line + "\n" for line in head.replace(separator, one_byte(separator)).split("\n"))
    reader = csv.reader(lines, delimiter=one_byte(separator), skipinitialspace=separator != " ")
    rows: list[Row] = []
    done = 0
    for cells in reader:
        if "".join(cells).strip():
            rows.append(Row(done + 1, reader.line_num, cells))
        if len(rows) == HEAD_ROWS:
            break
        done = reader.line_num
    return rows


def _header_by_name(splits: dict[str, list[Row]], wanted: set[str], is_optional: bool) -> tuple[str | None, Row | None]:
    """The separator and the row that show the most wanted names."""
    best: tuple[str | None, Row | None] = None, None
    best_rank = (0, False, 0)
    for separator, rows in splits.items() if wanted else ():
        width = _usual_width(rows)
        is_first = True
        for i, row in enumerate(rows):
            found = len(wanted.intersection(map(folded, row.cells)))
            # A value may happen to be a column's name, so a row that could be data must show more.
            if is_optional:
                is_header = 2 * found > len(row.cells) or (2 * found > len(wanted) > 1 and not _has_number(row))
            else:
                is_header = found > 1 or (found == 1 and (is_first or _tops_numbers(row, rows[i + 1 :])))
            rank = (found, len(row.cells) == width, len(row.cells))
            if is_header and rank > best_rank:
                best, best_rank = (separator, row), rank
            if len(row.cells) == width and _filled(row) > max(1, width // 2):
                if is_header or _has_number(row) or not is_first:
                    break  # the table has begun, and no row below can be its header
                is_first = False
    return best


def _separator(path: Path, head: str, splits: dict[str, list[Row]], known_width: int) -> str:
    """DuckDB's choice, unless another separator fits every row: it can take decimal commas for separators."""
    fitting = [
        separator
        for separator, rows in splits.items()
        if rows and len(rows[0].cells) > 1 and all(len(row.cells) == len(rows[0].cells) for row in rows)
    ]
    if len(fitting) > 1:
        fitting = [each for each in fitting if len(splits[each][0].cells) == known_width] or fitting
    if len(fitting) == 1:
        return fitting[0]
    if "\t" in fitting:
        return "\t"
    if "," in fitting and ";" in fitting:
        raise WideDeepError(f"{path} could be separated by ',' or by ';'. Say which with `separator` (--separator).")
    # Rows that are too broken for DuckDB must fail at their line, not pass as one column.
    widest = max(splits, key=lambda separator: _usual_width(splits[separator]))
    return _sniff(head)[0] or (widest if _usual_width(splits[widest]) > 2 else ",")


def _sniff(head: str) -> tuple[str | None, bool]:
    """DuckDB's view of the separator, and of whether a backslash escapes quotes."""
    import duckdb

    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with tempfile.TemporaryFile() as sample, duckdb.connect(config=config) as database:  # type: ignore[arg-type]
        sample.write(head.encode())
        name = f"/dev/fd/{sample.fileno()}" if os.name == "posix" else sample.name
        # One ragged row makes the strict search settle for a single column.
        for lenient in ("false", "true"):
            sample.seek(0)
            call = f"sniff_csv('{name}', all_varchar=true, comment='', ignore_errors={lenient})"
            try:
                [(separator, escape, width)] = database.sql(
                    f"SELECT Delimiter, Escape, len(Columns) FROM {call}"
                ).fetchall()
            except duckdb.Error:
                continue
            if width > 1 and separator in USUAL_SEPARATORS:
                return separator, escape == "\\"
    return None, False


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _has_number(row: Row) -> bool:
    return any(map(NUMBER.fullmatch, row.cells))


def _tops_numbers(row: Row, below: list[Row]) -> bool:
    """Whether the row has a word at the top of a column of numbers."""
    for top, *cells in zip(
        row.cells, *(each.cells for each in below if len(each.cells) == len(row.cells)), strict=True
    ):
        values = [cell for cell in cells if folded(cell) not in MISSING_WORDS]
        is_word = folded(top) not in MISSING_WORDS and not NUMBER.fullmatch(top)
        if is_word and len(values) > 1 and all(map(NUMBER.fullmatch, values)):
            return True
    return False


def _header_by_shape(rows: list[Row], is_optional: bool) -> Row | None:
    width = _usual_width(rows)
    for i, row in enumerate(rows):
        filled = _filled(row)
        if len(row.cells) == width and (filled > 1 or width == 1):
            signs = (not _has_number(row), _tops_numbers(row, rows[i + 1 :]))
            return row if (all(signs) if is_optional else any(signs)) else None
        if filled > max(1, width // 2):
            break  # too full for a title
    return None


def _without_titles(rows: list[Row]) -> list[Row]:
    """With no header to mark the start, only a lone piece of text is a title. Any other short row is an error."""
    width = _usual_width(rows)
    for i, (_, _, cells) in enumerate(islice(rows, len(rows) - 1)):
        is_lone = width > 1 and not "".join(cells[1:]).strip() and not NUMBER.fullmatch(cells[0])
        if not (is_lone and (len(cells) < width or _tops_numbers(rows[i], rows[i + 1 :]))):
            return rows[i:]
    return rows[-1:]


def _refuse_mismatch(path: Path, first: Row, below: list[Row]) -> None:
    names, fields = len(first.cells), _usual_width(below)
    if len(below) < 2 or any(len(row.cells) == names for row in below):
        return
    if _has_number(first):
        raise WideDeepError(
            f"{path}, line {first.first_line}: {names} fields, but line {below[0].first_line} has "
            f"{len(below[0].cells)}. Mend or remove the wrong one."
        )
    advice = (
        "Add the missing names; an unnamed index often comes first." if names < fields else "Mend one or the other."
    )
    raise WideDeepError(
        f"{path}: the header on line {first.first_line} has {names} names, but the rows from line "
        f"{below[0].first_line} have {fields} fields. {advice}"
    )


def _positional_names(path: Path, rows: list[Row], reading: Reading, numbered: Sequence[str]) -> list[str]:
    width = len(rows[0].cells)
    names = list(reading.columns) or [f"c{i}" for i in range(width)]
    if not reading.columns and len(numbered) > width and list(numbered) == [f"c{i}" for i in range(len(numbered))]:
        names = list(numbered)  # a model's columns, of which this file lacks some
    refuse_duplicates(names, "The option `columns`")
    if len(names) == width:
        return names
    if len(names) == width - 1 and not any(row.cells[-1].strip() for row in rows):
        return [*names, ""]  # every line ends in a separator
    unlabelled = [name for name in names if folded(name) not in map(folded, getattr(reading, "label", ()))]
    if len(unlabelled) == width:
        say(f"{path} has no header and {width} of the {len(names)} columns. It is read as lacking the label.")
        return unlabelled
    raise WideDeepError(
        f"{path} has no header and {width} fields in a row, but there are {len(names)} column names "
        f"({', '.join(names[:4])}, ...), so it is not clear which is which. Add a header, or name the file's "
        "own columns with `columns` (--columns)."
    )
