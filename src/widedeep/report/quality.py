"""The cards that say how good a model is."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from widedeep.batch import Doubles
from widedeep.explain.privacy import MIN_ROWS
from widedeep.model import Model
from widedeep.report import curves
from widedeep.report.charts import COLOURS, Line, chart
from widedeep.report.markup import Html, bar, card, figure, percent, short, table, tag
from widedeep.report.sample import Sample
from widedeep.report.slices import Slice

METRICS = {
    "auc": "AUC",
    "logloss": "log loss",
    "calibration": "predicted / observed",
    "group_auc": "group AUC",
    "ndcg": "NDCG",
    "accuracy": "accuracy",
    "rmse": "RMSE",
    "mae": "MAE",
}
_MOST_LINES = 12


class _Output(NamedTuple):
    name: str
    rows: tuple[Doubles, Doubles, Doubles]  # labels, scores, weights


def curve_cards(model: Model, sample: Sample) -> Iterator[Html]:
    outputs, task = _outputs(model, sample), model.description.labels.task
    which = ""
    if task == "multiclass":
        which = " Each class against the rest" + (", for the commonest." if len(model.classes) > COLOURS else ".")
    elif len(model.classes) > COLOURS:
        which = f" The first {COLOURS} labels."

    if task == "regression":  # labels have units of their own, so each has its own axes
        for output in outputs:
            yield _calibration_card([output], "prediction", which)
            errors = chart([Line(output.name, *curves.error_sizes(*output.rows))], "absolute error", "share of rows")
            yield card("Errors", "The share of rows predicted to within each distance.", errors, size="third")
        return
    rankings = [(output.name, curves.ranking(*output.rows)) for output in outputs]
    lines = [Line(name, each.false_positive_rate, each.recall) for name, each in rankings]
    roc = chart(lines, "false positive rate", "true positive rate", Line("chance", [0, 1], [0, 1]))
    yield card("ROC", "Positives found, against negatives let in." + which, roc, size="third")
    lines = [Line(name, each.recall, each.precision) for name, each in rankings]
    base_rate = rankings[0][1].precision[-1:].repeat(2)
    guide = Line("chance", [0, 1], base_rate) if len(lines) == 1 and len(base_rate) else None
    precision = chart(lines, "recall", "precision", guide)
    yield card("Precision and recall", "How pure the top of the ranking is." + which, precision, size="third")
    yield _calibration_card(outputs, "score", which)


def label_cards(model: Model, measured: Mapping[str, float]) -> Iterator[Html]:
    """For a model with several labels."""
    columns = model.description.labels.columns
    if len(columns) > 1:
        keys = [key for key in METRICS if key in measured]
        rows = ([short(name), *(figure(measured[f"{key}/{name}"]) for key in keys)] for name in columns)
        body = table(["label", *(METRICS[key] for key in keys)], rows)
        yield card("Quality by label", "The figures at the top are the means of these.", body, size="whole")


def slices_card(title: str, note: str, model: Model, sample: Sample, features: Sequence[Sequence[Slice]]) -> Html:
    measured = [[(each.name, sample.measure(model, each.rows)) for each in slices] for slices in features]
    if not measured:
        return card(title, note, tag("p", f"No feature has two such groups of {MIN_ROWS} rows.", class_="empty"))
    keys = [key for key in METRICS if key in measured[0][0][1]]
    rows = (
        [
            tag("span", short(name), class_="first") if place == 0 else short(name),
            f"{result['rows']:,}",
            *(figure(result[key]) for key in keys),
        ]
        for slices in measured
        for place, (name, result) in enumerate(slices)
    )
    return card(title, note, table(["", "rows", *(METRICS[key] for key in keys)], rows))


def unknown_card(rates: Mapping[str, float]) -> Html:
    worst = sorted(rates.items(), key=lambda pair: -pair[1])
    rows = [[short(name), bar(("warning", rate)), percent(rate)] for name, rate in worst[:_MOST_LINES]]
    note = "The share of values that the model does not know. A rise means that it is time to retrain."
    if len(worst) > _MOST_LINES:
        note += f" The highest {_MOST_LINES} of {len(worst):,} features."
    empty = tag("p", "This model has no categories or lists.", class_="empty")
    return card("Unknown values", note, table(["feature", "", "unknown"], rows) if rows else empty)


def _calibration_card(outputs: Sequence[_Output], score: str, which: str) -> Html:
    lines = [Line(output.name, *curves.calibration(*output.rows)) for output in outputs]
    values = np.concatenate([np.ravel([line.x, line.y]) for line in lines])
    ends = [values.min(), values.max()] if len(values) else []
    picture = chart(lines, f"mean {score}", "mean label", Line("ideal", ends, ends))
    return card("Calibration", f"Rows in ten groups by {score}." + which, picture, size="third")


def _outputs(model: Model, sample: Sample) -> list[_Output]:
    """As many as there are colours: the first labels, or the commonest classes."""
    weights = sample.weights.astype(np.float64)
    if model.description.labels.task == "multiclass":
        classes = sample.labels[:, 0].astype(int)
        counts = np.bincount(classes)
        shown = [index for index in np.argsort(-counts, kind="stable")[:COLOURS] if counts[index]]
        return [_Output(model.classes[i], (1.0 * (classes == i), sample.scores[:, i], weights)) for i in shown]
    names = model.classes[:COLOURS] if len(model.classes) > 1 else ["model"]
    return [
        _Output(name, (labels[known], scores[known], weights[known]))
        for name, labels, scores in zip(names, sample.labels.T, sample.scores.T, strict=False)
        for known in [~np.isnan(labels)]
    ]
