"""The dry run that a model must pass before it serves, on requests made up from its columns."""

import time
from typing import Any

import numpy as np

from widedeep.errors import WideDeepError
from widedeep.features.labels import Labels
from widedeep.features.schema import Feature
from widedeep.model import Model

_REQUEST_ROWS = 100  # of the request whose latency is measured
_STRANGER = "a value never seen"

Columns = dict[str, tuple[Feature, bool]]


def columns_of(model: Any) -> Columns:
    """Each column that a request may hold: how it is read, and whether it is required."""
    if isinstance(model, Model):
        schema, names = model.parser.schema, model.parser.required + model.parser.optional
        required = set(model.parser.required)
    else:
        records = model.pipeline.records
        schema, names, required = records.roles.of_requests, records.request_columns, set()
    features = {f.weights: Feature(f.weights, f.weights, "list") for f in schema.lists if f.weights}
    features |= {feature.column: feature for feature in schema.features}
    return {name: (features.get(name) or Feature(name, name, "category"), name in required) for name in names}


def dry_run(model: Any, live: Any = None) -> float:
    """Raise unless `model` gives finite scores, and can stand in for `live`. Return a request's latency in seconds."""
    if live is not None:
        if (own := _outputs(model)) != (expected := _outputs(live)):
            raise WideDeepError(f"It gives {own}, and callers of the live model expect {expected}.")
        if isinstance(model, Model) and _swaps_classes(model.description.labels, live.description.labels):
            raise WideDeepError("Its positive class is the live model's negative one. Train it with `positive`.")
        try:
            _try_requests(model, live)
        except WideDeepError as error:
            raise WideDeepError(f"It fails on requests that the live model accepts. {error}") from None
    warm_up(model)
    rows, times = _rows(columns_of(model), _REQUEST_ROWS if isinstance(model, Model) else 1), []
    for _ in range(3):
        started = time.perf_counter()
        _scores(model, rows)
        times.append(time.perf_counter() - started)
    return min(times)


def warm_up(model: Any) -> None:
    """Run every kernel that a request can need."""
    _try_requests(model, model)
    if not isinstance(model, Model):
        items = model.recommend([_STRANGER])["item"]
        model.recommend(history=items[:1], deny=items[1:2])
        model.recommend(history=items[:1], candidates=items)


def _try_requests(model: Any, like: Any) -> None:
    """Requests with the fewest and the most columns that `like` accepts, with values and with nulls."""
    columns = columns_of(like)
    for some in ({name: column for name, column in columns.items() if column[1]}, columns):
        if not np.isfinite(_scores(model, [*_rows(some, 4), dict.fromkeys(some)])).all():
            raise WideDeepError("It gives scores that are not finite.")


def _scores(model: Any, rows: list[dict[str, Any]]) -> np.ndarray:
    if isinstance(model, Model):
        return model.predict(rows)
    return np.concatenate([model.recommend([_STRANGER], context=row)["score"] for row in rows])


def _outputs(model: Any) -> str:
    if not isinstance(model, Model):
        return "recommendations"
    labels = model.description.labels
    return f"{labels.task} scores" + (f" for {', '.join(labels.names)}" if labels.outputs > 1 else "")


def _swaps_classes(new: Labels, live: Labels) -> bool:
    pairs = zip(new.codes, live.codes, strict=False)
    return any(code != theirs.get(value, code) for ours, theirs in pairs for value, code in ours.items())


def _rows(columns: Columns, count: int) -> list[dict[str, Any]]:
    weights = {feature.weights for feature, _ in columns.values()}
    return [
        {name: [1.0, 2.0] if name in weights else _value(feature, row) for name, (feature, _) in columns.items()}
        for row in range(count)
    ]


def _value(feature: Feature, row: int) -> Any:
    number = (0.0, 1.5, -1e12, 1e12)[row % 4]
    if feature.part:
        return "2024-01-31T12:00:00Z"
    if feature.kind == "vector":
        return [number] * feature.width
    if feature.kind == "list" and not feature.words:
        return [_STRANGER, row]
    return number if feature.kind == "number" else row if row % 2 else _STRANGER
