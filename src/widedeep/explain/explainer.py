"""Splitting logits among terms. A term is a feature, a cross or a product, with all the slots that it feeds."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from widedeep.batch import Batch, Doubles, Floats, Keyed
from widedeep.explain.deeplift import DeepLift
from widedeep.explain.inputs import InputReader
from widedeep.kernels.threads import map_ahead
from widedeep.network.layout import Slot

if TYPE_CHECKING:
    from widedeep.model import Model

BIAS = "bias"
_CELLS, _MOST_ROWS = 1 << 20, 1024  # of the largest array in one step


class Parts(NamedTuple):
    """Contributions, [rows, outputs, terms]. A regression's are in the label's units."""

    wide: Doubles
    deep: Doubles


class Explainer:
    """`bias` [outputs] plus a row's parts is its logit or, for regression, its prediction."""

    def __init__(self, model: "Model") -> None:
        layout, labels, weights = model.description.layout, model.description.labels, model.weights
        self._encoder, self._threads, self.task = model.encoder, model.threads, labels.task
        order = {feature.name: place for place, feature in enumerate(model.parser.schema.features)}
        slots = sorted(layout.slots, key=lambda slot: order[slot.name] if len(slot.features) == 1 else len(order))
        terms = {key: place for place, key in enumerate(dict.fromkeys((slot.name, slot.features) for slot in slots))}
        self.names = _distinct([name for name, _ in terms])
        self.features = [features for _, features in terms]

        def term_of(slot: Slot) -> int:
            return terms[slot.name, slot.features]

        self._reader = InputReader(layout, weights, term_of, len(terms))
        self._step = max(1, min(_MOST_ROWS, _CELLS // (layout.outputs * max(len(terms), *layout.widths, 1))))
        self._deep = DeepLift(layout, weights.layers, self._typical_input(model)) if layout.widths else None
        columns = sorted(
            (term_of(placed.slot), column)
            for placed in layout.embedded + layout.numbers + layout.counted
            for column in range(placed.column, placed.column + placed.width)
        )
        owners, self._columns = np.array(columns, np.int64).reshape(-1, 2).T
        self._deep_terms, self._first_columns = np.unique(owners, return_index=True)

        bias = np.array(layout.offset) + weights.wide[0] + (self._deep.at_reference if self._deep else 0)
        self.bias = model.in_units(bias + math.log(model.options.negatives_kept))
        self._units = np.array(labels.scale)[:, None] if labels.task == "regression" else np.ones(1)

    def parts(self, keyed: Keyed) -> Iterator[Parts]:
        """The contributions of these rows, a few at a time and in order."""
        batches = (self._encoder.encode(piece) for _, piece in self._encoder.pieces(keyed))
        steps = (
            batch.take(np.arange(start, min(start + self._step, batch.rows)))
            for batch in batches
            for start in range(0, batch.rows, self._step)
        )
        return map_ahead(self._split, steps, self._threads)

    def _split(self, batch: Batch) -> Parts:
        wide, inputs = self._reader.read(batch)
        deep = np.zeros(wide.shape)
        if self._deep:
            by_term = self._deep.contributions(inputs).take(self._columns, 2)
            deep[..., self._deep_terms] = np.add.reduceat(by_term, self._first_columns, 2)
        return Parts(wide * self._units, deep * self._units)

    def _typical_input(self, model: "Model") -> Floats:
        """The reference: each number at its training median, and each embedding and statistic at its training mean."""
        layout, encoding, archive = model.description.layout, model.encoder.encoding, model.archive
        numbers = np.zeros((1, len(encoding.numbers)), np.float32)
        numbers[0, : len(model.encoder.scales)] = [scale.scaled[-1] for scale in model.encoder.scales]
        ids, spans = np.zeros((1, len(encoding.ids)), np.int32), np.zeros((1, len(encoding.lists), 2), np.int64)
        blank = Batch(ids, spans, np.zeros(0, np.int32), np.zeros(0, np.float32), numbers)
        typical = self._reader.read(blank)[1]
        for slot, row, column, width in layout.embedded:
            counts = archive[f"counts/{slot.table}"]
            typical[0, column : column + width] = _mean(model.weights.embeddings[row : row + slot.size], counts)
        totals = archive["training/totals"]
        for slot, row, column, width in layout.counted:
            counts = totals[row : row + slot.size, -1]
            typical[0, column : column + width] = _mean(model.weights.statistics[row : row + slot.size], counts)
        return typical


_EXPLAINERS: "WeakKeyDictionary[Model, Explainer]" = WeakKeyDictionary()


def explainer_of(model: "Model") -> Explainer:
    """Finding the reference reads every embedding, so it is done once for each model."""
    if model not in _EXPLAINERS:
        _EXPLAINERS[model] = Explainer(model)
    return _EXPLAINERS[model]


def _mean(table: Floats, counts: np.ndarray) -> Floats:
    return np.einsum("r,rd->d", counts / (counts.sum() or 1), table, dtype=np.float64)


def _distinct(names: list[str]) -> list[str]:
    """A column may be called "bias", or be spelled like a cross. Such a name gets a trailing underscore."""
    taken, used, distinct = {BIAS, *names}, {BIAS}, []
    for name in names:
        if name in used:
            while name in taken:
                name += "_"
        taken.add(name)
        used.add(name)
        distinct.append(name)
    return distinct
