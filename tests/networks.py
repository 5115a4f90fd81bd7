"""Random networks and encoded rows that use every kind of slot."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Batch, Block, Targets, spans_of
from widedeep.network.layout import Layout, Slot
from widedeep.network.weights import Weights, initial_weights, layer_views
from widedeep.network.wiring import NO_NOISE, Noise


class Problem(NamedTuple):
    layout: Layout
    weights: Weights
    block: Block
    noise: Noise


def problem(
    rows=60, task="binary", outputs=1, hidden=(19, 7), dim=5, parts="both", extras=False, noisy=False, longest=4, seed=0
):
    """`extras` adds ramps, the pair term and statistics; `noisy` adds folds and hidden ids.

    The last id of each table is never used.
    """
    random, wide, deep = np.random.default_rng(seed), parts != "deep", parts != "wide"
    counted = deep and extras
    slots = (
        Slot("user", ("user",), "id", 0, 70, 0, wide, deep, counted),
        Slot("app", ("app",), "id", 1, 12, 1, wide, deep, counted),
        Slot("user x app", ("user", "app"), "id", 2, 150, 2, wide, False, counted),
        Slot("installed", ("installed",), "list", 0, 12, 1, wide, deep, counted),
        Slot("installed x app", ("installed", "app"), "list", 1, 90, 3, wide, False, counted),
        Slot("age", ("age",), "number", 0, wide=wide, deep=deep, ramps=18 * extras),
        Slot("price", ("price",), "number", 1, wide=wide, deep=deep, ramps=3 * extras),
        Slot("age * price", ("age", "price"), "number", 2, wide=wide),
        Slot("flag", ("price",), "number", 3, deep=deep),
    )
    offset = tuple(random.normal(0, 0.5, outputs).tolist())
    layout = Layout(slots, task, offset, hidden, dim, counted, (1 + min(outputs, 16)) * counted)

    lengths = random.integers(0, longest + 1, (rows, 2))
    sizes = np.repeat(np.tile([11, 89], rows), lengths.ravel())
    batch = Batch(
        random.integers(0, [69, 11, 149], (rows, 3)).astype(np.int32),
        spans_of(lengths),
        random.integers(0, sizes).astype(np.int32),
        random.choice([0, 0.3, 1, 1, 2], len(sizes)).astype(np.float32),
        random.random((rows, 4), np.float32),
    )
    if task == "multiclass":
        labels = (batch.ids[:, 1:2] + random.integers(0, outputs, (rows, 1)) // 2) % outputs * 1.0
    else:
        labels = batch.ids[:, 1:2] % 2 - batch.numbers[:, :1] + random.normal(0, 0.5, (rows, outputs))
        labels = (labels > 0) * 1.0 if task == "binary" else labels
        labels[random.random(labels.shape) < 0.2 * (outputs > 1)] = np.nan
    row_weights = random.uniform(0.2, 2, rows).astype(np.float32)
    targets = Targets(labels.astype(np.float32), row_weights, np.zeros(rows, "u8"), np.zeros(rows), np.arange(rows))

    weights, noise = initial_weights(layout, seed, 0.3), NO_NOISE
    for _, biases in layer_views(layout, weights.layers):
        biases[:] = random.normal(0, 0.1, biases.shape)
    if noisy:
        noise = Noise(
            seeds=random.integers(0, 2**64, rows, np.uint64),
            folds=random.integers(0, 3, rows, np.int32),
            fold_count=3,
            rarity=random.random(len(weights.embeddings), np.float32) / 2,
        )
    shape = len(weights.statistics) * noise.fold_count, layout.statistics
    weights = weights._replace(statistics=random.standard_normal(shape, np.float32))
    return Problem(layout, weights, Block(batch, targets), noise)


def scoring_problem(**sizes):
    """A problem whose wide weights are not zero."""
    made = problem(**sizes)
    made.weights.wide[:] = np.random.default_rng(1).normal(0, 0.3, made.weights.wide.shape)
    return made


SHAPES = {
    "paper": {},
    "extras": {"extras": True},
    "dim 1": {"dim": 1, "extras": True},
    "dim 16": {"dim": 16, "hidden": (64, 16), "extras": True},
    "dim 20": {"dim": 20, "hidden": (81, 33, 1), "extras": True},
    "no hidden layer": {"hidden": (), "extras": True},
    "wide only": {"parts": "wide"},
    "deep only": {"parts": "deep"},
    "empty lists": {"longest": 0, "extras": True},
    "long lists": {"longest": 25, "extras": True},
    "three labels": {"outputs": 3, "extras": True},
    "regression": {"task": "regression", "extras": True},
    "two regressions": {"task": "regression", "outputs": 2},
    "multiclass": {"task": "multiclass", "outputs": 4, "extras": True},
    "37 classes": {"task": "multiclass", "outputs": 37, "extras": True},
    "37 classes, wide only": {"task": "multiclass", "outputs": 37, "parts": "wide"},
}
