"""JSON Lines, as text and lists of text, so that every id stays as it was written."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from widedeep.data.files import text_blocks
from widedeep.data.part import Part
from widedeep.data.records import Fields, cells_of
from widedeep.data.text import values_text
from widedeep.data.values import list_column
from widedeep.errors import WideDeepError

_FAST = msgspec.json.Decoder(dict[str, Any], float_hook=str)
_LENIENT = json.JSONDecoder(parse_float=str)  # takes the NaN that Python and pandas write


def open_json_lines(path: Path, encoding: str, expected: Sequence[str]) -> Part:
    """A field may first appear, or first be a list, on the last line. So this reads the whole file once."""
    fields, lists = Fields(), set[str]()
    for records in _records(path, encoding):
        fields.add(records)
        if list in map(type, chain.from_iterable(map(dict.values, records))):
            lists |= {name for record in records for name, value in record.items() if type(value) is list}
    fields.refuse_misspelt(expected, chain.from_iterable(_records(path, encoding)), f"{path}, object", 1)
    spellings = {keys[0]: keys for keys in fields.spellings()}
    lists = {name for name, keys in spellings.items() if not lists.isdisjoint(keys)}
    schema = {name: pl.List(pl.String) if name in lists else pl.String() for name in spellings}
    return Part(str(path), schema, partial(_read, path, encoding, lists, spellings))


def _read(
    path: Path, encoding: str, lists: set[str], spellings: dict[str, list[str]], columns: list[str]
) -> Iterator[pl.DataFrame]:
    for records in _records(path, encoding):
        cells = {name: cells_of(records, spellings[name]) for name in columns}
        yield pl.DataFrame(
            {
                name: list_column(name, values, as_text=True) if name in lists else values_text(values)
                for name, values in cells.items()
            }
        ).with_columns(pl.col(pl.String).replace("", None))


def _records(path: Path, encoding: str) -> Iterator[list[dict[str, Any]]]:
    lines_done = 0
    for block in text_blocks(path, encoding, 1 << 20):
        try:
            records = _FAST.decode_lines(block)
        except (msgspec.MsgspecError, RecursionError):
            lines = enumerate(block.decode().split("\n"), lines_done + 1)
            records = [_record(line, f"{path}, line {number}") for number, line in lines if line.strip()]
        lines_done += block.count(b"\n")
        yield records


def _record(line: str, place: str) -> dict[str, Any]:
    try:
        record = _LENIENT.decode(line)
        json.dumps(record, ensure_ascii=False).encode()  # half of a surrogate pair is not text
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise WideDeepError(f"{place}: bad JSON ({reason}). JSON Lines has one whole object on each line.") from None
    if not isinstance(record, dict):
        raise WideDeepError(f"{place}: this is not an object. JSON Lines has one {{...}} on each line.")
    return record
