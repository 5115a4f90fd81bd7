"""Frames out, as Parquet, or as CSV that a spreadsheet can safely open."""

import io
import queue
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from widedeep.data.output import OTHER_TABLES, PACKED, atomic_write
from widedeep.data.text import column_text
from widedeep.errors import WideDeepError

FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001 - spreadsheets run the full-width forms too
PLAIN_NUMBER = r"^\s*[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?\s*$"


def write_frames(frames: Iterable[pl.DataFrame], path: Path | None, *, mode: int | None = None) -> int:
    """Stream frames to Parquet, TSV or CSV by the suffix, or as CSV to stdout. Return the number of rows."""
    if path is None:
        return _write_stdout(frames)
    suffix = Path(path).suffix.lower()
    if suffix in (*PACKED, *OTHER_TABLES):
        raise WideDeepError(f"Cannot write {path}: name the output .csv, .tsv or .parquet.")
    rows = 0
    with atomic_write(path, mode=mode, content="table") as file:
        if suffix in (".parquet", ".pq"):
            return _write_parquet(iter(frames), file)
        for i, frame in enumerate(frames):
            file.write(_csv(frame, "\t" if suffix == ".tsv" else ",", with_header=i == 0))
            rows += frame.height
    return rows


def _write_stdout(frames: Iterable[pl.DataFrame]) -> int:
    rows = 0
    try:
        sys.stdout.flush()
        for i, frame in enumerate(frames):
            text = _csv(frame, ",", with_header=i == 0)
            if hasattr(sys.stdout, "buffer"):
                while text:  # an unbuffered stream may take only a part
                    text = text[sys.stdout.buffer.write(text) :]
            else:
                sys.stdout.write(text.decode())
            rows += frame.height
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # the reader has had enough, as `head` does; the command ends quietly
    except OSError as error:
        raise WideDeepError(f"Cannot write to standard output: {error.strerror}.") from None
    return rows


def _csv(frame: pl.DataFrame, separator: str, *, with_header: bool) -> bytes:
    table = pl.DataFrame({str(i): _cells(column) for i, column in enumerate(frame)})
    text = io.BytesIO()
    if with_header:
        names = pl.DataFrame([tuple(_escaped(pl.Series(frame.columns, dtype=pl.String)))], orient="row")
        names.write_csv(text, separator=separator, include_header=False)
    table.write_csv(text, separator=separator, include_header=False)
    return text.getvalue()


def _cells(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return column
    if isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested():
        items = column.cast(pl.List(pl.String))
        return _escaped(items.list.join("|"))
    return _escaped(column_text(column))


def _escaped(text: pl.Series) -> pl.Series:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    is_formula = text.str.contains(FORMULA)
    if not is_formula.any():
        return text
    return ("'" + text).zip_with(is_formula & ~text.str.contains(PLAIN_NUMBER), text)


def _write_parquet(frames: Iterator[pl.DataFrame], file: BinaryIO) -> int:
    """Polars only pulls frames, so it pulls on a second thread: they are still made, and interrupted, on this one."""
    from polars.io.plugins import register_io_source

    first = next(frames, pl.DataFrame())
    waiting: queue.Queue[pl.DataFrame | None] = queue.Queue(1)

    def handed_over(*_: object) -> Iterator[pl.DataFrame]:
        while (frame := waiting.get()) is not None:
            yield frame

    source = register_io_source(handed_over, schema=first.schema)
    rows = 0
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(source.sink_parquet, file, maintain_order=True)

        def hand_over(frame: pl.DataFrame | None) -> None:
            while not writing.done():
                with suppress(queue.Full):
                    return waiting.put(frame, timeout=0.05)
            return None

        try:
            for frame in chain([first], frames):
                if writing.done():
                    break
                hand_over(frame)
                rows += frame.height
        finally:
            hand_over(None)
        try:
            writing.result()
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error)) from None
    return rows
