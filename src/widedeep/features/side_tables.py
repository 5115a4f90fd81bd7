"""A table of facts about users or items, stored in the model so that a request needs only their ids."""

import io
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from widedeep.batch import Indices
from widedeep.data.text import is_null
from widedeep.errors import WideDeepError
from widedeep.features.cells import Cells, as_text, find_column, match_columns, missing_column, naming
from widedeep.features.keys import MISSING, text_keys
from widedeep.messages import say

_LEAST_MATCHED = 0.01


class SideTable:
    """`frame` has one row for each id. Its first column holds the ids, and is named `key`, as in the log.

    `written` is the name that the user's table gave that column.
    """

    def __init__(self, key: str, frame: pl.DataFrame, written: str | None = None) -> None:
        self.key, self.frame, self.written = key, frame, written
        with naming(key):
            keys = text_keys(frame[key])
        order = np.argsort(keys)
        self._keys = keys[order]
        self._rows = np.append(order, len(keys))
        if (repeated := self._keys[1:] == self._keys[:-1]).any():
            value = frame[key][int(order[repeated.argmax()])]
            raise WideDeepError(
                f"The side table for {key!r} has more than one row for {value!r}. Keep one for each id."
            )
        self.padded = pl.concat([frame, frame.clear(1)], rechunk=True)
        """`frame`, and then the row of nulls that unknown ids get."""

    @staticmethod
    def build(key: str, frame: pl.DataFrame) -> "SideTable":
        """Key `frame` by its column named `key`, or else by its first. Rows without an id are left out."""
        if not frame.width:
            raise WideDeepError(f"The side table for {key!r} has no columns.")
        own = match_columns([key], frame.columns).get(key, frame.columns[0])
        ids = frame[own].alias(key)
        with naming(own):
            return SideTable(key, pl.DataFrame([ids, *frame.drop(own)]).filter(text_keys(ids) != MISSING), own)

    @property
    def columns(self) -> list[str]:
        """The columns that the table adds."""
        return self.frame.columns[1:]

    def select(self, columns: Collection[str]) -> "SideTable":
        """The table with only its ids and those of these columns that it has."""
        names = match_columns(columns, self.columns)
        kept = [self.frame[name].alias(column) for column, name in names.items() if column != self.key]
        return SideTable(self.key, pl.DataFrame([self.frame[self.key], *kept]), self.written)

    def rows_of(self, ids: Cells) -> Indices:
        """Each id's row in `padded`."""
        with naming(self.key):
            keys = text_keys(ids)
        places = self._keys.searchsorted(keys)
        if len(self._keys):
            places[self._keys.take(places, mode="clip") != keys] = len(self._keys)
        return self._rows[places]

    def check_matches(self, ids: pl.Series, option: str) -> None:
        """Say how many of a log's ids the table has, and refuse if that is next to none."""
        with naming(self.key):
            keys = text_keys(ids)
        present = np.flatnonzero(keys != MISSING)
        distinct, counts = np.unique(keys[present], return_counts=True)
        if not len(distinct):
            return
        found = np.isin(distinct, self._keys, assume_unique=True)
        share = counts[found].sum() / len(present)
        column = "its id column" if self.written is None else f"its column {self.written!r}"
        matched = f"`{option}` has {found.sum():,} of the {len(distinct):,} ids seen in {self.key!r}, in {column}"
        # A small table whose own ids are mostly in the log has the right key, however little of the log it covers.
        if max(share, found.mean()) < _LEAST_MATCHED and 2 * found.sum() <= self.frame.height:
            ours = repr(self.frame[self.key][0]) if self.frame.height else "none"
            raise WideDeepError(
                f"{matched}. The log has ids such as {ids[int(present[0])]!r}, and the table {ours}. "
                f"Name the table's column of ids {self.key!r}, or put it first, and write the ids alike in both."
            )
        say(f"{matched}: {share:.1%} of the rows that have one.")

    def values(self, column: str, rows: Indices, sent: Cells | None = None) -> Cells:
        """A column's stored values at these rows, except where a value was sent."""
        stored = self.padded[column].gather(rows)
        if sent is None:
            return stored
        if isinstance(sent, pl.Series):
            sent = sent.fill_nan(None) if sent.dtype.is_float() else sent
            if sent.null_count() == len(sent):
                return stored
            if not sent.has_nulls():
                return sent
            if sent.dtype == stored.dtype:
                return sent.zip_with(sent.is_not_null(), stored)
            sent = sent.to_list()
        return [old if is_null(new) else new for new, old in zip(sent, stored.to_list(), strict=True)]

    def join(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame with this table's columns. Its own values, where it has them, win."""
        ids = find_column(frame, self.key)
        if ids is None:
            raise missing_column(self.key, frame.columns, "keys a side table")
        rows, names = self.rows_of(ids), match_columns(self.columns, frame.columns)
        joined = []
        for column in self.columns:
            with naming(column):
                values = self.values(column, rows, frame[names[column]] if column in names else None)
                joined.append((values if isinstance(values, pl.Series) else _mixed(values)).alias(column))
        return frame.rename({name: column for column, name in names.items()}).with_columns(joined)

    def to_bytes(self) -> NDArray[np.uint8]:
        buffer = io.BytesIO()
        self.frame.write_parquet(buffer)
        return np.frombuffer(buffer.getbuffer(), np.uint8)

    @staticmethod
    def from_bytes(data: NDArray[np.uint8]) -> "SideTable":
        try:
            frame = pl.read_parquet(io.BytesIO(data.tobytes()))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise WideDeepError(f"A stored side table is damaged: {error}") from None
        return SideTable.build(frame.columns[0] if frame.width else "", frame)


def keep_apart(tables: Sequence[SideTable]) -> list[SideTable]:
    """The tables, with a column that two of them have named after its key: `user.country` and `item.country`."""
    shared = shared_columns(tables)
    return [
        SideTable(t.key, t.frame.rename({c: f"{t.key}.{c}" for c in t.columns if c in shared}), t.written)
        for t in tables
    ]


def shared_columns(tables: Sequence[SideTable]) -> list[str]:
    uses = Counter(column for table in tables for column in table.frame.columns)
    return [column for table in tables for column in table.columns if uses[column] > 1]


def _mixed(values: list[object]) -> pl.Series:
    """One series for values of several types: text, or lists of text."""
    if not any(isinstance(value, list) for value in values):
        return as_text(values)
    lists = [value if isinstance(value, list) else [value] for value in values]
    return pl.Series([as_text(items) for items in lists], dtype=pl.List(pl.String))
