"""One call's columns, joined to the side tables, and each feature's values in them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Indices
from widedeep.features.cells import BadCell, Cells, as_text
from widedeep.features.keys import text_keys
from widedeep.features.lists import Items, read_list, read_vectors
from widedeep.features.numbers import decimals_shown, read_numbers, settled
from widedeep.features.schema import DecimalMark, Feature
from widedeep.features.side_tables import SideTable
from widedeep.features.times import part_keys, part_of, read_times

_NOT_A_NUMBER = "Correct it, leave it empty, or train with the column named in `categorical`."


class Columns:
    """A column has a cell for each row, or one that all rows share. `names` gives the sender's name for each."""

    def __init__(
        self,
        names: dict[str, str],
        sent: Mapping[str, Cells],
        tables: dict[str, SideTable],
        numbers: Sequence[Feature] = (),
    ) -> None:
        self._names, self._sent, self._tables, self._numbers = names, sent, tables, numbers
        self._table_rows: dict[str, Indices] = {}
        self._seconds: dict[str, Doubles] = {}

    def read(self, feature: Feature) -> np.ndarray | Items:
        try:
            if feature.part:
                return (part_of if feature.kind == "number" else part_keys)(self.seconds(feature), feature.part)
            cells = self.cells(feature.column)
            if feature.kind == "category":
                return text_keys(cells)
            if feature.kind == "number":
                decimal = None if feature.column in self._tables else self._decimal
                return read_numbers(cells, settled(feature.marks, decimal), _NOT_A_NUMBER)
            if feature.kind == "vector":
                return read_vectors(feature, cells)
            if feature.weights is None:
                return read_list(feature, cells)
            return read_list(feature, *_same_length(cells, self.cells(feature.weights)))
        except BadCell as error:
            raise error.about(feature.column) from None

    @cached_property
    def _decimal(self) -> DecimalMark | None:
        """The one decimal mark that the sent numbers show, unless the training data itself mixed the two."""
        own = [feature for feature in self._numbers if feature.column not in self._tables]
        written = [
            cells if isinstance(cells, pl.Series) else as_text([cell for cell in cells if isinstance(cell, str)])
            for cells in (self.cells(feature.column) for feature in own)
            if (cells.dtype == pl.String if isinstance(cells, pl.Series) else str in map(type, cells))
        ]
        if len(written) < 2 or len(usual := {feature.marks.decimal for feature in own}) > 1:
            return None
        shown = decimals_shown(written, usual.pop())
        return shown.pop() if len(shown) == 1 else None

    def seconds(self, feature: Feature) -> Doubles:
        if feature.column not in self._seconds:
            self._seconds[feature.column] = read_times(self.cells(feature.column), feature.times)
        return self._seconds[feature.column]

    def cells(self, column: str) -> Cells:
        sent = self._sent[self._names[column]] if column in self._names else None
        if column not in self._tables:
            return [None] if sent is None else sent
        rows = self.table_rows(column)
        if sent is not None and len(sent) != len(rows):
            sent, repeated = _same_length(sent, rows.tolist())
            rows = np.array(repeated, np.int64)
        return self._tables[column].values(column, rows, sent)

    def table_rows(self, column: str) -> Indices:
        table = self._tables[column]
        if table.key not in self._table_rows:
            self._table_rows[table.key] = table.rows_of(self.cells(table.key))
        return self._table_rows[table.key]


def _same_length(first: Cells, second: Cells) -> tuple[Cells, Cells]:
    """The two columns, with a single shared cell repeated to match the other."""
    if len(first) == len(second):
        return first, second
    return ([first[0]] * len(second), second) if len(first) == 1 else (first, [second[0]] * len(first))
