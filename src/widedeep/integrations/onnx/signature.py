"""The graph's inputs: what each one is, and how to fill them from a table."""

from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl

from widedeep.batch import Indices
from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.features.cells import naming
from widedeep.features.keys import canonical_texts
from widedeep.features.lists import read_vectors, split
from widedeep.features.numbers import read_numbers
from widedeep.features.schema import Feature
from widedeep.features.times import read_times
from widedeep.messages import say
from widedeep.model import Model

Role = Literal["category", "number", "time", "list", "weights", "vector"]
_FORMS: dict[Role, tuple[str, str]] = {
    "category": (
        "string",
        'Text in Unicode NFC, without outer spaces; a whole number as "1024"; "" if missing.',
    ),
    "number": ("float64", "NaN if missing."),
    "time": ("float64", "Seconds since 1970 in UTC; NaN if missing."),
    "list": ("string", 'The items, each spelled as a category is, padded with "".'),
    "weights": ("float32", "A weight of 0 or more for each item of the list, in the same shape; NaN for 1."),
    "vector": ("float32", "NaN or 0 where missing."),
}


class Input(msgspec.Struct, frozen=True):
    name: str
    role: Role
    type: str
    shape: tuple[str | int, ...]
    meaning: str


def signature(model: Model) -> list[Input]:
    """One input for each column that scoring requires. What the graph cannot compute is refused here."""
    found = []
    for name, (role, feature) in _roles(model).items():
        across: tuple[str | int, ...] = ()
        if role in ("list", "weights", "vector"):
            across = (feature.width or f"{feature.column}_items",)
        found.append(Input(name, role, _FORMS[role][0], ("rows", *across), _FORMS[role][1]))
    return found


def inputs(model: Model, data: Data, **reading: Any) -> dict[str, np.ndarray]:
    """The arrays that the exported graph takes for these rows, read as `predict` reads them."""
    roles, source = _roles(model), model.open(data, reading)
    if unread := [name for name in model.parser.optional if name in source.columns]:
        say(f"The graph has no input for {', '.join(map(repr, unread))}, and scores as `predict` does without them.")
    frame = pl.concat(source.frames(list(roles)))
    keyed = model.parser.frame(frame)  # what `predict` refuses is refused, in the same words
    numbers = dict(zip(model.parser.schema.numbers, keyed.numbers, strict=True))
    arrays = {}
    for name, (role, feature) in roles.items():
        with naming(name):
            arrays[name] = numbers[feature] if role == "number" else _read(role, feature, frame, name)
    return arrays


def _roles(model: Model) -> dict[str, tuple[Role, Feature]]:
    required = model.parser.required
    if not required:
        raise WideDeepError("Every column is `training_only`, so the graph would have no input.")
    roles: dict[str, tuple[Role, Feature]] = {name: ("category", Feature(name, name, "category")) for name in required}
    for feature in model.parser.schema.features:
        if roles.keys().isdisjoint(feature.columns):
            continue
        if feature.words:
            raise WideDeepError(
                f"Column {feature.column!r} is `text`, which ONNX cannot split into words as widedeep does. "
                "Split it yourself and train on it as one of `lists`, or name it in `categorical` or `ignore`."
            )
        if not roles.keys() >= set(feature.columns):
            raise WideDeepError(
                f"Of the list {feature.column!r} and its weights {feature.weights!r}, only one is in a side table, "
                "which cannot be exported. Keep both in the same table."
            )
        roles[feature.column] = "time" if feature.part else feature.kind, feature
        if feature.weights:
            roles[feature.weights] = "weights", feature
    return roles


def _read(role: Role, feature: Feature, frame: pl.DataFrame, column: str) -> np.ndarray:
    cells = frame[column]
    if role == "category":
        return _texts(cells)
    if role == "time":
        return read_times(cells, feature.times)
    if role == "vector":
        return read_vectors(feature, cells)
    lengths, items = split(cells, feature.separator)
    if role == "list":
        return _padded(_texts(items), lengths, lengths.max(initial=1), "")
    weights = read_numbers(items).clip(max=np.finfo(np.float32).max).astype(np.float32)
    return _padded(weights, lengths, split(frame[feature.column], feature.separator)[0].max(initial=1), np.nan)


def _texts(cells: Any) -> np.ndarray:
    return canonical_texts(cells).fill_null("").to_numpy().astype(object)


def _padded(items: np.ndarray, lengths: Indices, width: int, fill: object) -> np.ndarray:
    padded = np.full((len(lengths), width), fill, items.dtype)
    padded[np.arange(width) < lengths[:, None]] = items
    return padded
