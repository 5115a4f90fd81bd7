"""The encoder as graph nodes: from raw columns to what a `Batch` holds."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from widedeep.batch import UNKNOWN, Batch, Keyed
from widedeep.features.bins import LARGEST, Scale
from widedeep.features.crosses import FIRST_KEY
from widedeep.features.encoder import Encoder
from widedeep.features.encoding import Column
from widedeep.features.keys import canonical_texts
from widedeep.features.schema import Feature
from widedeep.features.times import DAY, HOUR, NUMBER_PARTS, part_keys
from widedeep.integrations.onnx.graph import Graph, Value
from widedeep.kernels.hashing import GOLDEN, MIX_FACTORS
from widedeep.model import Model

_PADDING = -1
_SPELLINGS = {"": ("NaN", "nan"), "true": ("True", "TRUE"), "false": ("False", "FALSE")}
_HOURS_A_WEEK = 7 * DAY // HOUR


class Bag(NamedTuple):
    """Both are [rows, items]. Padding has no weight; a single value is one item, with no weights."""

    ids: Value
    weights: Value | None = None


class Encoded(NamedTuple):
    """The columns of a `Batch`."""

    ids: list[Bag]
    lists: list[Bag]
    numbers: Value | None  # [rows, numbers]


class _Stored(NamedTuple):
    """Features that are not sent, encoded ahead, and the row of them that each scored row takes."""

    keyed: Keyed
    batch: Batch
    row: Value  # [rows, 1]


def encode(graph: Graph, model: Model, sent: Mapping[str, Value]) -> Encoded:
    features, encoder = _Features(graph, model, sent), model.encoder
    encoding, schema = encoder.encoding, encoder.encoding.schema
    ids = [features.category(place, feature) for place, feature in enumerate(schema.categories)]
    lists = [features.items(place, feature) for place, feature in enumerate(schema.lists)]
    numbers: list[Value] = []
    if schema.numbers:
        values = graph.join([features.number(place, feature) for place, feature in enumerate(schema.numbers)])
        numbers, bins = _encode_numbers(graph, encoder, values)
        ids += bins
    numbers += [features.vector(place, feature) for place, feature in enumerate(schema.vectors)]

    members = {}
    for name, (is_list, index, table) in encoding.members.items():
        bag = (lists if is_list else ids)[index]
        members[name] = bag._replace(ids=graph("Gather", encoder.tables[table], bag.ids))
    for bags, columns in ((ids, encoding.ids), (lists, encoding.lists)):
        bags += [_cross(graph, encoder, column, members) for column in columns if column.role == "cross"]
    return Encoded(ids, lists, graph.join(numbers) if numbers else None)


class _Features:
    """Each feature, from its input, or else from a side table or the constant that stands in for it."""

    def __init__(self, graph: Graph, model: Model, sent: Mapping[str, Value]) -> None:
        self._graph, self._model, self._sent, self._encoding = graph, model, sent, model.encoder.encoding
        self._vocabularies = model.vocabularies()
        self._tables: dict[str | None, _Stored] = {}

    def category(self, place: int, feature: Feature) -> Bag:
        graph, table = self._graph, self._encoding.ids[place].table
        if feature.column not in self._sent:
            stored = self._stored(feature)
            return Bag(graph("Gather", stored.batch.ids[:, place].astype(np.int64), stored.row))
        names = self._vocabularies[table].names
        missing = self._encoding.held.get(feature.name, names.is_null().arg_true()[-1])
        cells = graph("Unsqueeze", self._sent[feature.column], [1])
        if not feature.part:
            return Bag(graph.look_up(cells, *_spellings(names, missing)))
        # The hour of the week tells both parts of a time. One more entry is for a missing time.
        keys = part_keys(np.arange(_HOURS_A_WEEK, dtype=float) * HOUR, feature.part).tolist()
        by_key = {key: index for index, key in enumerate(self._vocabularies[table].keys.tolist())}
        hours = graph.cast(graph("Floor", graph("Div", cells, float(HOUR))), "int64")
        hour = graph("Where", _finite(graph, cells), graph("Mod", hours, _HOURS_A_WEEK), _HOURS_A_WEEK)
        return Bag(graph("Gather", [*(by_key.get(key, UNKNOWN) for key in keys), missing], hour))

    def items(self, place: int, feature: Feature) -> Bag:
        graph = self._graph
        if feature.column not in self._sent:
            return self._stored_items(place, self._stored(feature))
        names = self._vocabularies[self._encoding.lists[place].table].names
        ids = graph.look_up(self._sent[feature.column], *_spellings(names, _PADDING))
        real = graph("Greater", ids, _PADDING)
        weights = graph.cast(real, "float32")
        if feature.weights:
            given = self._sent[feature.weights]
            usable = graph("Where", _finite(graph, given), graph("Relu", given), np.float32(1))
            weights = graph("Mul", weights, usable)
        return Bag(graph("Where", real, ids, UNKNOWN), weights)

    def number(self, place: int, feature: Feature) -> Value:
        """[rows, 1], not finite where missing."""
        graph = self._graph
        if feature.column in self._sent:
            values = graph("Unsqueeze", self._sent[feature.column], [1])
            if feature.part:
                unit, start = NUMBER_PARTS[feature.part]
                values = graph("Add", graph("Div", values, unit), start)
        else:
            stored = self._stored(feature)
            values = graph("Gather", stored.keyed.numbers[place], stored.row)
        held = self._encoding.held_numbers.get(feature.name)
        return values if held is None else graph("Where", _finite(graph, values), values, float(held))

    def vector(self, place: int, feature: Feature) -> Value:
        graph = self._graph
        if feature.column in self._sent:
            given = self._sent[feature.column]
            values = graph("Where", _finite(graph, given), given, np.float32(0))
        else:
            stored, first = self._stored(feature), sum(f.width for f in self._encoding.schema.vectors[:place])
            rows = graph("Squeeze", stored.row, [1])
            values = graph("Gather", stored.keyed.vectors[:, first : first + feature.width], rows)
        return _clipped(graph, graph("Mul", graph.cast(values, "float64"), self._encoding.vector_scales[place]))

    def _stored_items(self, place: int, stored: _Stored) -> Bag:
        graph, batch = self._graph, stored.batch
        starts, stops = batch.spans[:, place].T
        begin, end = starts.min(), stops.max()
        lengths = graph("Gather", stops - starts, stored.row)
        longest = graph("ReduceMax", graph("Concat", lengths, [[1]], axis=0), keepdims=0)
        steps = graph("Range", 0, longest, 1)
        places = graph("Add", graph("Gather", starts - begin, stored.row), steps)
        places = graph("Where", graph("Less", steps, lengths), places, end - begin)  # padding reads one past the end
        ids, weights = np.append(batch.items[begin:end], UNKNOWN), np.pad(batch.item_weights[begin:end], (0, 1))
        return Bag(graph("Gather", ids.astype(np.int64), places), graph("Gather", weights, places))

    def _stored(self, feature: Feature) -> _Stored:
        parser, graph = self._model.parser, self._graph
        tables = (table for table in parser.side_tables if feature.column in table.columns and table.key in self._sent)
        table = next(tables, None)
        key = table.key if table else None
        if key not in self._tables:
            ids = table.padded[table.key] if table else pl.Series([None])
            nothing = pl.repeat(None, len(ids), eager=True)
            keyed = parser.frame(pl.DataFrame({name: ids if name == key else nothing for name in self._sent}))
            if table:
                padding = len(ids) - 1
                row = graph.look_up(self._sent[table.key], *_spellings(canonical_texts(ids), padding), default=padding)
            else:
                row = graph("Expand", 0, graph("Shape", next(iter(self._sent.values())), end=1))
            self._tables[key] = _Stored(keyed, self._uncrossed.encode(keyed), graph("Unsqueeze", row, [1]))
        return self._tables[key]

    @cached_property
    def _uncrossed(self) -> Encoder:
        keys = [vocabulary.keys for vocabulary in self._vocabularies[: len(self._encoding.vocabularies)]]
        return Encoder(replace(self._encoding, crosses=()), keys, self._model.encoder.scales)


def _spellings(names: pl.Series, missing: int) -> tuple[pl.Series, pl.Series]:
    """Every text that stands for one of these distinct names, and that name's place. Null is the `missing` value."""
    known = pl.DataFrame({"text": names, "id": np.arange(len(names))}).drop_nulls()
    known = pl.concat([known, pl.DataFrame({"text": [""], "id": [missing]})])
    special = known.filter(pl.col("text").is_in(list(_SPELLINGS))).rows()
    others = [(other, place) for text, place in special for other in _SPELLINGS[text]]
    known = pl.concat([known, pl.DataFrame(others, known.schema, orient="row")])
    return known["text"], known["id"]


def _finite(graph: Graph, values: Value) -> Value:
    return graph("Not", graph("Or", graph("IsNaN", values), graph("IsInf", values)))


def _clipped(graph: Graph, doubles: Value) -> Value:
    return graph.cast(graph("Clip", doubles, -LARGEST, LARGEST), "float32")


def _encode_numbers(graph: Graph, encoder: Encoder, values: Value) -> tuple[list[Value], list[Bag]]:
    """The scaled numbers, the flags and the products; and the bins."""
    encoding, present = encoder.encoding, _finite(graph, values)
    places = {feature.name: place for place, feature in enumerate(encoding.schema.numbers)}
    ranks = _ranks(graph, encoder.scales, values, present)
    scaled = graph("Gather", np.concatenate([scale.scaled for scale in encoder.scales]), ranks)
    if encoding.scaling == "none":
        scaled = graph("Where", present, _clipped(graph, values), scaled)
    numbers = [scaled]
    if encoding.flagged:
        numbers.append(graph.pick(graph.cast(graph("Not", present), "float32"), [places[n] for n in encoding.flagged]))
    for names in encoding.products:
        factors = [graph.cast(graph.pick(scaled, [places[name]]), "float64") for name in names]
        product = factors[0]
        for factor in factors[1:]:
            product = graph("Mul", product, factor)
        numbers.append(_clipped(graph, product))
    bins = [graph.constant(ids.astype(np.int64)) for ids in np.concatenate([s.bins for s in encoder.scales]).T]
    return numbers, [Bag(graph("Gather", bins[level], graph.pick(ranks, [places[n]]))) for n, level in encoding.bins]


def _ranks(graph: Graph, scales: list[Scale], values: Value, present: Value) -> Value:
    """Each value's rank, among all the scales' laid end to end. ONNX has no search, so a bisection is unrolled."""
    counts = np.array([len(scale.edges) for scale in scales], np.int64)
    firsts = (counts + 2).cumsum() - counts - 2
    # Padded so that the place of a rank holds the edge below it.
    edges = graph.constant(np.concatenate([np.pad(scale.edges, 1) for scale in scales]))
    ranks, left = graph.constant(firsts), counts + 1
    while left.max() > 1:
        middle = graph("Add", ranks, left // 2)
        ranks = graph("Where", graph("LessOrEqual", graph("Gather", edges, middle), values), middle, ranks)
        left = left - left // 2
    return graph("Where", present, ranks, firsts + counts + 1)


def _cross(graph: Graph, encoder: Encoder, column: Column, members: Mapping[str, Bag]) -> Bag:
    """`members` hold keys. An unknown member's key is 0, which makes a key that no table has."""

    def each_pair(operator: str, first: Value, second: Value) -> Value:
        return graph("Flatten", graph(operator, graph("Unsqueeze", first, [2]), graph("Unsqueeze", second, [1])))

    keys, weights = graph.constant(FIRST_KEY), None
    for name in column.features:
        own_keys, own_weights = members[name]
        spread = graph("Mul", graph("Add", keys, np.uint64(1)), GOLDEN)
        if weights is not None and own_weights is not None:
            keys = each_pair("Add", spread, own_keys)
            weights = graph("Min", each_pair("Mul", weights, own_weights), np.float32(1e12))
        else:
            keys, weights = graph("Add", spread, own_keys), weights or own_weights
        keys = _mix(graph, keys)
    known = pl.Series(encoder.tables[column.table].view(np.int64))
    return Bag(graph.look_up(graph.cast(keys, "int64"), known, pl.int_range(len(known), eager=True)), weights)


def _mix(graph: Graph, bits: Value) -> Value:
    """`hashing.mix`."""

    def fold(bits: Value, shift: int) -> Value:
        return graph("BitwiseXor", bits, graph("BitShift", bits, np.uint64(shift), direction="RIGHT"))

    bits = graph("Mul", fold(bits, 30), MIX_FACTORS[0])
    return fold(graph("Mul", fold(bits, 27), MIX_FACTORS[1]), 31)
