"""From raw rows, as a frame or as a request's dicts, to `Keyed` arrays."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Indices, Keyed, spans_of
from widedeep.errors import WideDeepError
from widedeep.features.cells import BadCell, Cells, as_text, match_columns, missing_column, naming
from widedeep.features.keys import MISSING, canonical_texts, text_keys
from widedeep.features.lists import Items, read_list, read_vectors, split_feature
from widedeep.features.numbers import read_numbers
from widedeep.features.schema import Feature, Schema
from widedeep.features.side_tables import SideTable, shared_columns
from widedeep.features.times import part_keys, part_of, read_times

Row = Mapping[str, Any]
Columns = dict[str, Cells]
"""By the sender's names. A column has a cell for each row, or one cell that all rows share."""

_NOT_A_NUMBER = "Correct it, leave it empty, or train with the column named in `categorical`."


class _Plan(NamedTuple):
    """What to do with one set of column names. Services send the same names again and again, so plans are kept."""

    names: dict[str, str]  # the model's name for a column: the sender's
    own: list[str]  # plain categories in a request's rows, which are keyed in one call with...
    shared: list[str]  # ...those in its context
    own_places: Indices
    shared_places: Indices
    rest: list[tuple[int, Feature]]  # the other features, each with its place among its kind


class Parser:
    """Reads rows with a model's roles. Many threads may use one parser at once."""

    def __init__(self, schema: Schema, side_tables: Sequence[SideTable] = ()) -> None:
        if clashes := shared_columns(side_tables):
            raise WideDeepError(f"Both side tables have a column {clashes[0]!r}. Rename it in one of them.")
        self.schema, self.side_tables = schema, tuple(side_tables)
        read = schema.columns
        self._tables = {column: table for table in side_tables for column in table.columns if column in read}
        self._wanted = dict.fromkeys([*read, *(table.key for table in self._tables.values())])
        needed = {self._source(column) for f in schema.features if not f.training_only for column in f.columns}
        self.required = [column for column in self._wanted if column in needed]
        """The columns that callers must send."""
        self.optional = [column for column in self._wanted if column not in needed]
        """The columns that callers may send: those of side tables, and the `training_only` ones."""

        offsets = np.cumsum([0] + [feature.width for feature in schema.vectors]).tolist()
        self._placed = [
            *chain(enumerate(schema.categories), enumerate(schema.lists), enumerate(schema.numbers)),
            *zip(offsets, schema.vectors, strict=False),
        ]
        self._sizes = len(schema.categories), len(schema.lists), len(schema.numbers), offsets[-1]
        self._stored = {
            feature.name: _read(feature, *(table.padded[column] for column in feature.columns))
            for feature in schema.features
            if (table := self._tables.get(feature.column)) and set(feature.columns) <= set(table.columns)
        }
        self._stored_spans = {
            name: spans_of(items.lengths) for name, items in self._stored.items() if isinstance(items, Items)
        }
        self._plan = lru_cache(maxsize=32)(self._make_plan)

    def __reduce__(self) -> tuple[type, tuple[Schema, tuple[SideTable, ...]]]:
        return Parser, (self.schema, self.side_tables)

    def absent(self, columns: Iterable[str]) -> list[Feature]:
        """The `training_only` features that rows with these columns lack."""
        optional = [feature for feature in self.schema.features if feature.training_only]
        names = match_columns(self._wanted, columns) if optional else {}
        return [f for f in optional if f.column not in names and self._source(f.column) not in names]

    def frame(self, frame: pl.DataFrame) -> Keyed:
        plan = self._plan(tuple(frame.columns), (), False)
        return self._parse(plan, {name: frame.get_column(name) for name in plan.names.values()}, frame.height)

    def records(self, rows: Sequence[Row], context: Row | None = None) -> Keyed:
        """What `frame` gives for these rows, each laid over `context`."""
        try:
            shared = {name: [value] for name, value in context.items()} if context else {}
            own = _transpose(rows, context or {}) if len(rows) else {name: [] for name in self._wanted}
        except (AttributeError, TypeError):
            raise WideDeepError("Each row, and the context, must be a mapping from column names to values.") from None
        plan = self._plan(tuple(own), tuple(shared), True)
        return self._parse(plan, shared | own if shared else own, len(rows))

    def texts(self, frame: pl.DataFrame, feature: Feature, positions: Indices) -> pl.Series:
        """The canonical text of a category's rows, or of a list's items counted in row order. Null is MISSING."""
        names = self._plan(tuple(frame.columns), (), False).names
        columns: Columns = {name: frame.get_column(name) for name in names.values()}
        cells = self._cells(feature.column, names, columns, {})
        if len(cells) != frame.height:
            cells = as_text(cells).new_from_index(0, frame.height)
        with naming(feature.column):
            if feature.part:
                cells = pl.Series(part_of(read_times(cells, feature.times), feature.part)).cast(pl.Int8, strict=False)
            elif feature.kind == "list":
                cells = split_feature(feature, cells)[1]
                positions = np.flatnonzero(text_keys(cells) != MISSING)[positions]
            picked = [cells[place] for place in positions] if isinstance(cells, list) else cells.gather(positions)
            return canonical_texts(picked)

    def _source(self, column: str) -> str:
        """The column that a caller sends to supply this one."""
        return self._tables[column].key if column in self._tables else column

    def _make_plan(self, own: tuple[str, ...], shared: tuple[str, ...], batched: bool) -> _Plan:
        names = match_columns(self._wanted, shared) | match_columns(self._wanted, own)
        for column in self.required:
            if column not in names:
                spare = [name for name in own + shared if name not in self._wanted]
                raise missing_column(column, spare or own + shared, "the model needs")
        in_rows: dict[int, str] = {}
        in_context: dict[int, str] = {}
        rest = []
        for place, feature in self._placed:
            plain = feature.kind == "category" and not feature.part and feature.column not in self._tables
            if batched and plain and feature.column in names:
                name = names[feature.column]
                (in_rows if name in own else in_context)[place] = name
            else:
                rest.append((place, feature))
        places = np.array(list(in_rows), np.int64), np.array(list(in_context), np.int64)
        return _Plan(names, list(in_rows.values()), list(in_context.values()), *places, rest)

    def _parse(self, plan: _Plan, columns: Columns, rows: int) -> Keyed:
        categories, lists, numbers, width = self._sizes
        keys, spans = np.empty((categories, rows), np.uint64), np.empty((rows, lists, 2), np.int64)
        values, vectors = np.empty((numbers, rows)), np.empty((rows, width), np.float32)
        if plan.own or plan.shared:
            flat, split = _key_together(columns, plan.own + plan.shared), len(plan.own) * rows
            keys[plan.own_places] = flat[:split].reshape(len(plan.own), rows)
            if plan.shared:
                keys[plan.shared_places] = flat[split:, None]
        items, weights, start = np.empty(0, np.uint64), np.empty(0, np.float32), 0
        parts: list[Items] = []
        table_rows: dict[str, Indices] = {}
        for place, feature in plan.rest:
            read = self._feature(feature, plan.names, columns, table_rows)
            if isinstance(read, Items):
                spans[:, place] = spans_of(read.lengths, start)
                start += len(read.keys)
                parts.append(read)
            elif feature.kind == "vector":
                vectors[:, place : place + feature.width] = read
            else:
                (keys if feature.kind == "category" else values)[place] = read
        if parts:
            items, weights = np.concatenate([p.keys for p in parts]), np.concatenate([p.weights for p in parts])
        return Keyed(keys, spans, items, weights, values, vectors)

    def _feature(
        self, feature: Feature, names: dict[str, str], columns: Columns, table_rows: dict[str, Indices]
    ) -> np.ndarray | Items:
        stored = self._stored.get(feature.name)
        if stored is not None and names.keys().isdisjoint(feature.columns):
            rows = self._table_rows(self._tables[feature.column], names, columns, table_rows)
            return stored.take(rows, self._stored_spans[feature.name]) if isinstance(stored, Items) else stored[rows]
        cells = self._cells(feature.column, names, columns, table_rows)
        if feature.weights is None:
            return _read(feature, cells)
        return _read(feature, *_same_length(cells, self._cells(feature.weights, names, columns, table_rows)))

    def _cells(self, column: str, names: dict[str, str], columns: Columns, table_rows: dict[str, Indices]) -> Cells:
        sent = columns[names[column]] if column in names else None
        if column not in self._tables:
            return [None] if sent is None else sent
        rows = self._table_rows(self._tables[column], names, columns, table_rows)
        if sent is not None and len(sent) != len(rows):
            sent, row_list = _same_length(sent, rows.tolist())
            rows = np.array(row_list, np.int64)
        return self._tables[column].values(column, rows, sent)

    @staticmethod
    def _table_rows(table: SideTable, names: dict[str, str], columns: Columns, found: dict[str, Indices]) -> Indices:
        if table.key not in found:
            found[table.key] = table.rows_of(columns[names[table.key]] if table.key in names else [None])
        return found[table.key]


def _read(feature: Feature, cells: Cells, weights: Cells | None = None) -> np.ndarray | Items:
    try:
        if feature.kind == "category":
            return part_keys(read_times(cells, feature.times), feature.part) if feature.part else text_keys(cells)
        if feature.kind == "number":
            return read_numbers(cells, feature.marks, _NOT_A_NUMBER)
        return read_list(feature, cells, weights) if feature.kind == "list" else read_vectors(feature, cells)
    except BadCell as error:
        raise error.about(feature.column) from None


def _key_together(columns: Columns, names: Collection[str]) -> np.ndarray:
    cells: list[Any] = []
    for name in names:
        cells += columns[name]
    try:
        return text_keys(cells)
    except BadCell:
        for name in names:
            with naming(name):
                text_keys(columns[name])
        raise


def _same_length(first: Cells, second: Cells) -> tuple[Cells, Cells]:
    """The two columns, with a single shared cell repeated to match the other."""
    if len(first) == len(second):
        return first, second
    return ([first[0]] * len(second), second) if len(first) == 1 else (first, [second[0]] * len(first))


def _transpose(rows: Sequence[Row], context: Row) -> dict[str, Any]:
    """The rows' columns. A row that lacks one takes the context's value, or else null."""
    if len(rows) == 1:
        return {name: [value] for name, value in rows[0].items()}
    names = list(rows[0].keys())
    if len(names) > 1 and sum(map(len, rows)) == len(rows) * len(names):
        try:
            cells = list(chain.from_iterable(map(itemgetter(*names), rows)))
            return {name: cells[place :: len(names)] for place, name in enumerate(names)}
        except KeyError:
            pass
    every_name = dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name, context.get(name)) for row in rows] for name in every_name}
