"""CSV and its kin, a block at a time, as text.

Polars parses fast, but pads short rows and can lose rows to a stray quote. So it gets only blocks that are shown to be
regular. The standard library's parser takes the others, and either reads them or names the line at fault.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from widedeep.config import Reading
from widedeep.data.files import MAX_ROW, text_blocks
from widedeep.data.layout import NUMBER, STAND_IN, Layout, doubled_quotes, find_layout, one_byte
from widedeep.data.part import Part
from widedeep.errors import WideDeepError

QUOTE, LINE_FEED, SPACE, TAB = b'"\n \t'
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_ROWS_COMPARED = 1000
Parsed = tuple[pl.DataFrame, int, int]  # the rows, and the bytes and lines that they took


def open_delimited(path: Path, head: str, reading: Reading, expected: Sequence[str]) -> Part:
    layout = find_layout(path, head, reading, expected)
    schema: dict[str, pl.DataType] = {name: pl.String() for name in layout.names if name}
    return Part(str(path), schema, partial(_read, path, reading.encoding, layout), positional=layout.header is None)


def _read(path: Path, encoding: str, layout: Layout, columns: list[str]) -> Iterator[pl.DataFrame]:
    place = {name: i for i, name in enumerate(layout.names)}
    nameless = [i for i, name in enumerate(layout.names) if not name]
    fields = sorted([place[name] for name in columns] + nameless)
    separator = one_byte(layout.separator)
    lines_done, rest, block = 0, b"", b""
    for block in text_blocks(path, encoding):
        if not lines_done and not rest:
            block, lines_done = block.split(b"\n", layout.skipped_lines)[-1], layout.skipped_lines
        if separator == STAND_IN:
            block = block.replace(layout.separator.encode(), STAND_IN.encode())
        if layout.backslash_escapes:
            block = doubled_quotes(block)
        block = rest + block
        if not block:
            continue
        parsed = _parse_regular(block, layout, fields) or _parse_any(block, layout, fields, path, lines_done)
        frame, used, lines = parsed
        lines_done, rest = lines_done + lines, block[used:]
        if separator == STAND_IN:
            frame = frame.select(pl.all().str.replace_all(STAND_IN, layout.separator, literal=True))
        for i in nameless:
            if len(stray := frame[str(i)].str.strip_chars().replace("", None).drop_nulls()):
                raise WideDeepError(f"{path}: column {i + 1} has no name, but holds {stray[0]!r}. Give it a name.")
        yield pl.DataFrame({name: frame[str(place[name])] for name in columns})
        if len(rest) > MAX_ROW:
            break
    if rest:
        raise WideDeepError(f"{path}, line {lines_done + 1}: a quote is opened and never closed. Mend that row.")
    if _ends_in_totals(block, separator):
        raise WideDeepError(f"The last row of {path} holds totals, and is not an example. Remove that row.")


def _ends_in_totals(block: bytes, separator: str) -> bool:
    """Whether the last row is a spreadsheet's sums: a word such as Total, and numbers that mostly top those above."""
    *above, last = block.rstrip().rsplit(b"\n", _ROWS_COMPARED)
    rows = (next(csv.reader([line.decode()], delimiter=separator), []) for line in (last, *above[1:]))
    cells = {place: cell.strip() for place, cell in enumerate(next(rows)) if cell.strip()}
    if not cells or not _TOTAL.fullmatch(cells.pop(min(cells))) or not all(map(NUMBER.fullmatch, cells.values())):
        return False
    others = [row for row in rows if len(row) > max(cells, default=0)]
    tops = [all(_whole_part(row[place]) < _whole_part(cell) for row in others) for place, cell in cells.items()]
    return len(others) > 1 and 2 * sum(tops) > len(tops)


def _whole_part(cell: str) -> float:
    """A number's size, whichever marks it is written with: three digits after one are taken for thousands."""
    digits = re.match(r"[\s+-]*([1-9]\d*(?:[.,]\d{3}\b)*)", cell)
    return float(re.sub(r"\D", "", digits[1])) if digits else 0


def _parse_regular(block: bytes, layout: Layout, fields: list[int]) -> Parsed | None:
    """Parse with Polars, if quotes stand only round whole fields and every row has the right number of fields."""
    separator, width = one_byte(layout.separator), len(layout.names)
    text = np.frombuffer(block, np.uint8)
    line_ends = row_ends = np.flatnonzero(text == LINE_FEED)
    is_separator = text == ord(separator)
    if has_quotes := b'"' in block:
        is_quote = text == QUOTE
        inside = np.logical_xor.accumulate(is_quote)  # true from an opening quote up to its closing one
        is_plain = ~(is_separator | is_quote | (text == LINE_FEED))
        if (is_quote[1:] & inside[1:] & is_plain[:-1]).any() or (is_quote[:-1] & ~inside[:-1] & is_plain[1:]).any():
            return None
        is_separator &= ~inside
        row_ends = line_ends[~inside[line_ends]]
        if not len(row_ends):
            return None
    row_starts = np.concatenate(([0], row_ends[:-1] + 1))
    is_ragged = np.diff(_count_before(is_separator, row_ends), prepend=0) != width - 1

    # Empty rows and repeats of the header are rare, so only rows that begin and end like one are looked at.
    filler = bytes([ord(separator), SPACE, TAB, LINE_FEED] + [QUOTE] * (width > 1))
    is_filler = np.zeros(256, bool)
    is_filler[list(filler)] = True
    suspect = is_filler[text[row_starts]] & is_filler[text[row_ends - 1]]
    suspect &= is_filler[text[np.minimum(row_starts + 1, row_ends)]]
    headers = _header_lines(layout)
    for header in headers:
        suspect |= (row_ends - row_starts == len(header)) & (text[row_starts] == header[0])
    pieces: list[bytes | memoryview] = [separator.join(map(str, range(width))).encode() + b"\n"]
    start, used = 0, int(row_ends[-1]) + 1
    for row in np.flatnonzero(suspect).tolist():
        line = block[row_starts[row] : row_ends[row]]
        if line in headers or not line.strip(filler):
            pieces.append(memoryview(block)[start : row_starts[row]])
            start, is_ragged[row] = row_ends[row] + 1, False
    if is_ragged.any():
        return None
    pieces.append(memoryview(block)[start:used])
    frame = pl.read_csv(b"".join(pieces), separator=separator, columns=fields, infer_schema=False)
    if has_quotes and b'""' in block:
        frame = _empty_as_null(frame)
    return frame, used, int(np.searchsorted(line_ends, used))


def _header_lines(layout: Layout) -> list[bytes]:
    """The header as it recurs in files that were joined with `cat`."""
    if not layout.header or len(layout.header) == 1:
        return []
    separator = one_byte(layout.separator)
    return [separator.join(quote + name + quote for name in layout.header).encode() for quote in ("", '"')]


def _count_before(flags: NDArray[np.bool_], places: NDArray[np.intp]) -> NDArray[np.int64]:
    """How many flags are set before each place. Counting 64 at a time is many times faster than a running sum."""
    packed = np.packbits(flags, bitorder="little")
    words = np.concatenate((packed, np.zeros(-len(packed) % 8, np.uint8))).view("<u8")
    through_word = np.cumsum(np.bitwise_count(words), dtype=np.int64)[places >> 6]
    return through_word - np.bitwise_count(words[places >> 6] >> (places & 63).astype(np.uint64))


def _parse_any(block: bytes, layout: Layout, fields: list[int], path: Path, lines_done: int) -> Parsed:
    """Parse row by row, up to a quoted field that runs past the block."""
    separator, width = one_byte(layout.separator), len(layout.names)
    lines = block.split(b"\n")[:-1]
    spaced_quotes = separator != " " and f'{separator} "'.encode() in block
    text = (line.decode() + "\n" for line in lines)
    reader = csv.reader(text, delimiter=separator, strict=True, skipinitialspace=spaced_quotes)
    rows, done = [], 0
    while done < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            if "unexpected end of data" in str(error):
                break
            cells = lines[done].decode().split(separator)
            # Files with tabs or a separator of their own are often written with no quoting: "Heat" (1995)
            if separator in ",;" or reader.line_num > done + 1 or len(cells) != width:
                raise WideDeepError(
                    f"{path}, line {lines_done + done + 1}: a quoted field is not closed, or text follows its closing "
                    'quote. Mend that row; a quote inside a quoted field is written twice ("").'
                ) from None
        is_empty = not "".join(cells).strip() and not (width == 1 and cells == [""])
        if not is_empty and (width == 1 or cells != layout.header):
            if len(cells) != width:
                raise WideDeepError(
                    f"{path}, line {lines_done + done + 1}: {len(cells)} fields, but the table has {width} columns. "
                    f"Mend or remove that row; a value that holds {layout.separator!r} needs quotes."
                )
            rows.append(cells)
        done = reader.line_num
    frame = pl.DataFrame([pl.Series(str(i), [row[i] for row in rows], pl.String) for i in fields])
    return _empty_as_null(frame), sum(map(len, lines[:done])) + done, done


def _empty_as_null(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(pl.when(pl.all() != "").then(pl.all()))
