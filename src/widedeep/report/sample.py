"""A bounded, even sample of the labelled rows, scored and explained."""

from typing import NamedTuple

import msgspec
import numpy as np

from widedeep.batch import Doubles, Floats, Ids, Indices, Keyed
from widedeep.data.source import Source
from widedeep.errors import WideDeepError
from widedeep.explain.contributions import Spread
from widedeep.explain.explainer import explainer_of
from widedeep.features.targets import read_targets, target_columns
from widedeep.kernels.hashing import draws
from widedeep.metrics import Evaluation
from widedeep.model import Model
from widedeep.model.fingerprints import labelled_rows
from widedeep.model.reading import open_for

MOST_ROWS = 250_000
_MOST_CELLS = 1 << 23
_EXPLAINED_LOGITS, _LEAST_EXPLAINED = 50_000, 200


class Sample(NamedTuple):
    scores: Doubles  # [rows, outputs]
    labels: Doubles  # [rows, label columns], in the labels' units
    weights: Floats
    ids: Ids  # [rows, categories]
    numbers: Doubles  # [rows, numbers], as written

    def measure(self, model: Model, rows: Indices) -> dict[str, float]:
        """The task's metrics on these rows."""
        evaluation = Evaluation(model.description.labels.task, model.classes, grouped=False)
        evaluation.add(self.scores[rows], self.labels[rows], self.weights[rows], np.zeros(len(rows), np.uint64))
        return evaluation.result()


def draw_sample(model: Model, source: Source, labelled: int) -> tuple[Sample, Spread]:
    """`labelled` is how many labelled rows the source has. Explaining costs more than scoring, so it gets fewer."""
    labels, schema = model.description.labels, model.parser.schema
    options = msgspec.structs.replace(model.options, time=None, group=None)
    share = min(MOST_ROWS, _MOST_CELLS // (labels.outputs + len(schema.features))) / max(labelled, 1)
    explained = max(_EXPLAINED_LOGITS // labels.outputs, _LEAST_EXPLAINED) / max(labelled, 1)
    parts, spread, seen = [], Spread(explainer_of(model)), 0
    for frame in open_for(source, model.parser, options.label, target_columns(options)):
        targets = read_targets(frame, labels, options, seen)
        seen += frame.height
        chances = draws(targets.serials, 0, 0, 0)
        rows = labelled_rows(targets)
        rows = rows[chances[rows] < share]
        if not len(rows):
            continue
        keyed = model.parser.frame(frame).take(rows)
        scores, ids = _score(model, keyed)
        values = model.in_units(targets.labels[rows].astype(np.float64))
        parts.append(Sample(scores, values, targets.weights[rows], ids, keyed.numbers.T))
        spread.add([keyed.take(np.flatnonzero(chances[rows] < explained))])
    if not parts:
        raise WideDeepError(f"{source.name} has no labelled row with any weight. A report needs some.")
    return Sample(*map(np.concatenate, zip(*parts, strict=True))), spread


def _score(model: Model, keyed: Keyed) -> tuple[Doubles, Ids]:
    """The rows' scores, and their categories' ids."""
    ids: list[Ids] = []
    scores = model.score(keyed, model.threads, watch=lambda batch: ids.append(batch.ids[:, : len(keyed.keys)]))
    return scores, np.concatenate(ids)
