"""Scoring and measuring on a cluster: each task runs the model's own code on a piece of the data."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import polars as pl

from widedeep.data.source import Data, Source
from widedeep.features.targets import target_columns
from widedeep.integrations.dask.crew import connect
from widedeep.model import Model
from widedeep.model.assessment import Assessment, Scored


def predict_frames(
    cluster: Any, model: Model, data: Data, keep: Sequence[str], reading: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    with connect(cluster) as crew:
        source = model.open(crew.files(data), reading, keep)
        source.require([*model.parser.required, *keep])
        for frames in crew.stream(_predict, crew.share((_light(model), keep)), crew.pieces(source, model.parser, keep)):
            yield from frames


def assess(cluster: Any, model: Model, data: Data, reading: Mapping[str, Any]) -> Assessment:
    with connect(cluster) as crew:
        source, shared = model.open(crew.files(data), reading), crew.share(_light(model))
        source.require([*model.parser.required, *model.options.label])
        pieces = crew.pieces(source, model.parser, target_columns(model.options))
        if model.options.group in source.columns:  # a group's rows may be in any piece, so their scores come here
            return Assessment(model.description.labels, True, chain.from_iterable(crew.stream(_score, shared, pieces)))
        return crew.total([crew.submit(_assess, shared, piece) for piece in pieces], Assessment.merge)


def _light(model: Model) -> Model:
    """Without what only training needs, and on one thread, since a worker runs a task on each of its own."""
    parts = model.description, model.parser, model.encoder, model.weights
    return Model(*parts, archive={}, threads=1, precision=model.precision)


def _score(model: Model, piece: Source) -> list[Scored]:
    return list(model.scored(piece))


def _assess(model: Model, piece: Source) -> Assessment:
    return Assessment(model.description.labels, False, model.scored(piece))


def _predict(job: tuple[Model, Sequence[str]], piece: Source) -> list[pl.DataFrame]:
    model, keep = job
    return list(model.predict_frames(piece, keep))
