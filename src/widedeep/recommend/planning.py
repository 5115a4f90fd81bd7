"""The ranker's recipe, encoder and layout, and its starting weights."""

import msgspec
import numpy as np

from widedeep.batch import Keyed, Keys, span_positions
from widedeep.config import Options
from widedeep.features.bins import fit_scale
from widedeep.features.encoder import Encoder
from widedeep.features.encoding import Cross, Encoding
from widedeep.features.keys import MISSING
from widedeep.features.schema import Feature, Schema
from widedeep.network.layout import Layout, Slot
from widedeep.network.optimisers import Rules
from widedeep.network.weights import initial_weights
from widedeep.recommend.log import Log
from widedeep.recommend.ranker import HISTORY, Pairs, Ranker
from widedeep.recommend.records import Records, Roles
from widedeep.training.plan import listed_crosses, vector_scales
from widedeep.training.recipe import Recipe
from widedeep.training.slots import plan_layout
from widedeep.training.state import State

_SAMPLE_ROWS = 100_000
_MOST_CONTEXT_CROSSES = 8
RECIPE = Recipe(
    hidden=(64, 32),
    embedding_dim=8,
    batch_size=1024,
    epochs=6,
    min_count=5,
    rules=Rules(
        wide_rate=0.02, wide_start=1.0, l1=2.0, l2=5.0, embedding_rate=0.02, embedding_start=1.0, shrink=0.5,
        layer_rate=4e-3, adam=True, weight_decay=0.05, averaging=0.995,
    ),
    embedding_scale=0.02,
    patience=2,
    hide_rare=10.0,
    ramps=8,
    pair_term=True,
)  # fmt: skip


def pair_schema(roles: Roles) -> Schema:
    """In the order of `Pairs.keyed`."""
    history = Feature(f"{roles.item}.history", f"{roles.item}.history", "list")
    return Schema([*roles.of_items.features, *roles.of_requests.features, history])


def plan_crosses(roles: Roles, options: Options) -> tuple[Cross, ...]:
    """By default the paper's own, history x item, and each category of the request x item."""
    schema, crosses = pair_schema(roles), options.crosses
    if crosses is None or "auto" in crosses:
        firsts = [schema.features[-1], *roles.of_requests.categories[-_MOST_CONTEXT_CROSSES:]]
        crosses = (*(crosses or ()), *((feature.name, roles.item) for feature in firsts))
    return listed_crosses(schema, msgspec.structs.replace(options, crosses=crosses))


def fit_encoder(records: Records, base: Log, options: Options, recipe: Recipe, earlier: Ranker | None) -> Encoder:
    """Vocabularies and crosses are counted on `base`, the rows that the ranker is never asked to predict."""
    rows = np.sort(np.random.default_rng([options.seed, 22]).permutation(len(base.users))[:_SAMPLE_ROWS])
    history = np.stack([np.maximum(base.spans(base.users[rows])[:, 0], rows - HISTORY), rows], 1)
    requests = records.logged_requests(base.users[rows], base.contexts[rows])
    sample = Pairs(requests, history, base.items, np.arange(len(rows)), base.items[rows]).keyed(records.catalogue)

    schema, crosses = pair_schema(records.roles), plan_crosses(records.roles, options)
    features = schema.categories + schema.lists
    groups = ((features[0].name, features[-1].name), *((feature.name,) for feature in features[1:-1]))
    numbers, crossed = [f.name for f in schema.numbers], {name for cross in crosses for name in cross.features}
    scales = earlier.encoder.scales if earlier else [fit_scale(values, "quantile", True) for values in sample.numbers]
    encoding = Encoding(
        schema,
        groups,
        crosses,
        crossable=tuple(name for name in numbers if name in crossed),
        flagged=tuple(numbers),
        vector_scales=vector_scales(schema, sample.vectors),
    )
    budget = options.max_entries // len(groups)
    keys = [_common(values, recipe.min_count, budget) for values in _values(sample)]
    counting = Encoder(encoding, keys + [np.zeros(1, np.uint64)] * len(crosses), scales)
    found = [counting.cross_keys(piece) for _, piece in counting.pieces(sample)]
    for table in range(len(groups), len(groups) + len(crosses)):
        values = np.concatenate([part[table][0] for part in found])
        keys.append(_common(values, recipe.min_count, options.max_entries // len(crosses)))
    return Encoder(encoding, keys, scales)


def _values(sample: Keyed) -> list[Keys]:
    """Of each category and list but the history, which shares the items' vocabulary."""
    return [*sample.keys, *(sample.items[span_positions(spans)] for spans in sample.spans.transpose(1, 0, 2)[:-1])]


def _common(values: Keys, min_count: int, budget: int) -> Keys:
    keys, counts = np.unique(values[(values != 0) & (values != MISSING)], return_counts=True)
    order = np.argsort(-counts, kind="stable")[: min(budget, np.count_nonzero(counts >= min_count))]
    return np.append(np.uint64(0), keys[order])


def ranker_layout(encoder: Encoder, options: Options, recipe: Recipe, signals: int) -> Layout:
    """The history alone says nothing about which item to put first, so in the wide part only its cross stands."""
    layout, first = plan_layout(encoder, options, recipe, "binary", (0.0,)), len(encoder.encoding.numbers)
    history = (encoder.encoding.schema.features[-1].name,)
    slots = [msgspec.structs.replace(slot, wide=slot.wide and slot.features != history) for slot in layout.slots]
    wide, deep = options.parts != "deep", options.parts != "wide"
    slots += [Slot(f"signal {n}", (f"signal {n}",), "number", first + n, wide=wide, deep=deep) for n in range(signals)]
    return msgspec.structs.replace(layout, slots=tuple(slot for slot in slots if slot.wide or slot.deep))


def starting_state(layout: Layout, encoder: Encoder, recipe: Recipe, seed: int, earlier: Ranker | None) -> State:
    """From `earlier` come the layers, and the embeddings and wide weights of the values that both know."""
    weights = initial_weights(layout, seed, recipe.embedding_scale)
    if (
        earlier is None
        or earlier.layout.widths != layout.widths
        or earlier.layout.embedding_dim != layout.embedding_dim
    ):
        return State.start(weights)
    weights.layers[:] = earlier.weights.layers
    for part, name in (("embedded", "embeddings"), ("wide", "wide")):
        before = {(p.slot.name, p.slot.kind, p.slot.index): p for p in getattr(earlier.layout, part)}
        for slot, row, *_ in getattr(layout, part):
            if old := before.get((slot.name, slot.kind, slot.index)):
                here = there = np.zeros(1, np.int64)
                if slot.table >= 0:
                    tables = encoder.tables[slot.table], earlier.encoder.tables[old.slot.table]
                    _, here, there = np.intersect1d(*tables, assume_unique=True, return_indices=True)
                getattr(weights, name)[row + here] = getattr(earlier.weights, name)[old.row + there]
    state, rules = State.start(weights), recipe.rules
    # FTRL recomputes a weight from z at each step, so z must stand for it.
    slope = np.sqrt(rules.wide_start) / rules.wide_rate + 2 * rules.l2
    state.moments.ftrl[:, :1] = -slope * weights.wide - rules.l1 * np.sign(weights.wide)
    return state
