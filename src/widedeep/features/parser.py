"""From raw rows, as a frame or as a request's dicts, to `Keyed` arrays."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Indices, Keyed, spans_of
from widedeep.errors import WideDeepError
from widedeep.features.cells import BadCell, Cells, as_text, match_columns, missing_column, naming
from widedeep.features.columns import Columns
from widedeep.features.keys import MISSING, canonical_texts, text_keys
from widedeep.features.lists import Items, split_feature
from widedeep.features.numbers import python_numbers
from widedeep.features.rows import Row, transpose, unread_row
from widedeep.features.schema import Feature, Schema
from widedeep.features.side_tables import SideTable, shared_columns
from widedeep.features.times import part_of

__all__ = ["Parser", "Row"]

Placed = list[tuple[int, Feature]]
"""Features, each with its place among those of its kind."""


class _Group(NamedTuple):
    """Features of one kind whose cells in a request are read in a single call."""

    features: Placed
    names: list[str]  # the sender's: first those in the rows, then those in the context
    row_places: Indices
    context_places: Indices

    def fill(self, out: np.ndarray, columns: Mapping[str, Cells], read: Callable[[Any], np.ndarray | None]) -> bool:
        """False if the features must be read one by one, which is also how a bad cell's column gets named."""
        cells: list[Any] = []
        for name in self.names:
            cells += columns[name]
        try:
            values = read(cells)
        except BadCell:
            return False
        if values is None:
            return False
        in_rows = len(self.row_places) * out.shape[1]
        out[self.row_places] = values[:in_rows].reshape(len(self.row_places), out.shape[1])
        if len(self.context_places):
            out[self.context_places] = values[in_rows:, None]
        return True


class _Plan(NamedTuple):
    """What to do with one set of column names. Services send the same names again and again, so plans are kept."""

    names: dict[str, str]  # the model's name for a column: the sender's
    categories: _Group
    numbers: _Group
    rest: Placed
    constant: frozenset[str]  # the features that read nothing from the rows


class Parser:
    """Reads rows with a model's roles. Many threads may use one parser at once.

    `required` lists the columns that callers must send. `optional` lists those that they may send: the side
    tables' and the `training_only` ones.
    """

    def __init__(self, schema: Schema, side_tables: Sequence[SideTable] = ()) -> None:
        if clashes := shared_columns(side_tables):
            raise WideDeepError(f"Both side tables have a column {clashes[0]!r}. Rename it in one of them.")
        self.schema, self.side_tables = schema, tuple(side_tables)
        read = dict.fromkeys(schema.columns)
        self._tables = {column: table for table in side_tables for column in table.columns if column in read}
        self._wanted = read | dict.fromkeys(table.key for table in self._tables.values())
        needed = {self._source(column) for f in schema.features if not f.training_only for column in f.columns}
        self.required = [column for column in self._wanted if column in needed]
        self.optional = [column for column in self._wanted if column not in needed]

        offsets = np.cumsum([0] + [feature.width for feature in schema.vectors]).tolist()
        self._placed: Placed = [
            *chain(enumerate(schema.categories), enumerate(schema.lists), enumerate(schema.numbers)),
            *zip(offsets, schema.vectors, strict=False),
        ]
        self._numbers = [feature for feature in schema.numbers if not feature.part]
        self._sizes = len(schema.categories), len(schema.lists), len(schema.numbers), offsets[-1]
        self._stored = {name: read for table in side_tables for name, read in self._read_table(table).items()}
        self._stored_spans = {
            name: spans_of(items.lengths) for name, items in self._stored.items() if isinstance(items, Items)
        }
        self._plan = lru_cache(maxsize=32)(self._make_plan)

    def __reduce__(self) -> tuple[type, tuple[Schema, tuple[SideTable, ...]]]:
        return Parser, (self.schema, self.side_tables)

    def frame(self, frame: pl.DataFrame) -> Keyed:
        return self.request(frame, None)[0]

    def records(self, rows: Sequence[Row], context: Row | None = None) -> Keyed:
        """What `frame` gives for these rows, each laid over `context`."""
        return self.request(rows, context)[0]

    def request(self, rows: Sequence[Row] | pl.DataFrame, context: Row | None) -> tuple[Keyed, frozenset[str]]:
        """The rows, each laid over `context`, and the names of the features that are therefore the same in all."""
        try:
            shared = {name: [value] for name, value in context.items()} if context else {}
            if isinstance(rows, pl.DataFrame):
                own: dict[str, Any] = rows.to_dict()
            else:
                own = transpose(rows, context or {}, self._wanted, self.required)
        except (AttributeError, KeyError, TypeError):
            raise WideDeepError("Rows must be a list of mappings from column to value, and a context one.") from None
        plan = self._plan(tuple(own), tuple(shared), isinstance(rows, pl.DataFrame))
        sent: dict[str, Any] = shared | own if shared else own
        return self._parse(plan, sent, len(rows)), plan.constant

    def texts(self, frame: pl.DataFrame, feature: Feature, positions: Indices) -> pl.Series:
        """The canonical text of a category's rows, or of a list's items counted in row order. Null is MISSING."""
        columns = Columns(self._plan(tuple(frame.columns), (), True).names, frame.to_dict(), self._tables)
        cells: Cells
        with naming(feature.column):
            if feature.part:
                cells = pl.Series(part_of(columns.seconds(feature), feature.part)).cast(pl.Int8, strict=False)
            else:
                cells = columns.cells(feature.column)
            if feature.kind == "list":
                cells = split_feature(feature, cells)[1]
                positions = np.flatnonzero(text_keys(cells) != MISSING)[positions]
            elif len(cells) != frame.height:
                cells = as_text(cells).new_from_index(0, frame.height)
            picked = [cells[place] for place in positions] if isinstance(cells, list) else cells.gather(positions)
            return canonical_texts(picked)

    def _source(self, column: str) -> str:
        """The column that a caller sends to supply this one."""
        return self._tables[column].key if column in self._tables else column

    def _read_table(self, table: SideTable) -> dict[str, np.ndarray | Items]:
        """The features that the table supplies, parsed once so that each call only gathers them."""
        names = {column: column for column in table.columns}
        columns = Columns(names, table.padded.to_dict(), {})
        return {f.name: columns.read(f) for f in self.schema.features if all(column in names for column in f.columns)}

    def _make_plan(self, own: tuple[str, ...], shared: tuple[str, ...], is_frame: bool) -> _Plan:
        """`own` holds the rows' names, and `shared` the context's."""
        varying = match_columns(self._wanted, own)
        names = match_columns(self._wanted, shared) | varying
        for column in self.required:
            if column not in names:
                sent = own + shared
                raise missing_column(column, [n for n in sent if n not in self._wanted] or sent, "the model needs")
        if own and shared and not varying:
            raise unread_row(0, own, self._wanted)
        groups: dict[str, Placed] = {"category": [], "number": []}
        rest: Placed = []
        for place, feature in self._placed:
            in_series = is_frame and feature.column in varying
            plain = not in_series and feature.column in names and feature.column not in self._tables
            (groups.get(feature.kind, rest) if plain and not feature.part else rest).append((place, feature))
        constant = frozenset(
            feature.name
            for feature in self.schema.features
            if not any(column in varying or self._source(column) in varying for column in feature.columns)
        )
        categories, numbers = (_group(group, names, set(own)) for group in groups.values())
        return _Plan(names, categories, numbers, rest, constant)

    def _parse(self, plan: _Plan, sent: Mapping[str, Cells], rows: int) -> Keyed:
        categories, lists, numbers, width = self._sizes
        keys, spans = np.empty((categories, rows), np.uint64), np.empty((rows, lists, 2), np.int64)
        values, vectors = np.empty((numbers, rows)), np.empty((rows, width), np.float32)
        rest = plan.rest
        if plan.categories.names and not plan.categories.fill(keys, sent, text_keys):
            rest = rest + plan.categories.features
        if plan.numbers.names and not plan.numbers.fill(values, sent, python_numbers):
            rest = rest + plan.numbers.features

        columns = Columns(plan.names, sent, self._tables, self._numbers)
        items, weights, start = [np.empty(0, np.uint64)], [np.empty(0, np.float32)], 0
        for place, feature in rest:
            read = self._read(feature, plan, columns)
            if isinstance(read, Items):
                spans[:, place] = spans_of(read.lengths, start)
                start += len(read.keys)
                items.append(read.keys)
                weights.append(read.weights)
            elif feature.kind == "vector":
                vectors[:, place : place + feature.width] = read
            else:
                (keys if feature.kind == "category" else values)[place] = read
        return Keyed(keys, spans, np.concatenate(items), np.concatenate(weights), values, vectors)

    def _read(self, feature: Feature, plan: _Plan, columns: Columns) -> np.ndarray | Items:
        stored = self._stored.get(feature.name)
        if stored is None or not plan.names.keys().isdisjoint(feature.columns):
            return columns.read(feature)
        rows = columns.table_rows(feature.column)
        return stored.take(rows, self._stored_spans[feature.name]) if isinstance(stored, Items) else stored[rows]


def _group(features: Placed, names: dict[str, str], in_rows: Collection[str]) -> _Group:
    own = {place: names[f.column] for place, f in features if names[f.column] in in_rows}
    shared = {place: names[f.column] for place, f in features if place not in own}
    return _Group(features, [*own.values(), *shared.values()], np.array([*own], int), np.array([*shared], int))
