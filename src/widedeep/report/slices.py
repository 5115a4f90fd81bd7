"""The subsets of a sample on which quality is measured."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from widedeep.batch import UNKNOWN, Doubles, Indices
from widedeep.explain.privacy import MIN_ROWS, personal_features
from widedeep.explain.wording import condition, interval
from widedeep.features.vocabulary import Vocabulary
from widedeep.model import Model
from widedeep.report.sample import Sample

_FEATURES, _VALUES = 4, 4  # shown
_ID_LIKE = 30  # a category with fewer values has no rare ones to speak of
_QUARTERS, _RARITIES = (0.25, 0.5, 0.75), (0.1, 0.5)


class Slice(NamedTuple):
    name: str
    rows: Indices


def segments(
    model: Model, vocabularies: Sequence[Vocabulary], sample: Sample, ranked: Sequence[str]
) -> list[list[Slice]]:
    """For the first few `ranked` features: a category's commonest values, or a number's quarters."""
    hidden, encoder = personal_features(model, vocabularies), model.encoder
    numbers = {feature.name: place for place, feature in enumerate(model.parser.schema.numbers)}

    def cut(name: str) -> Iterator[Slice]:
        if name in numbers:
            values = sample.numbers[:, numbers[name]]
            yield from _bands(name, values, _QUARTERS)
            yield Slice(f"{name} is missing", np.flatnonzero(np.isnan(values)))
        elif place := _category(model, name):
            ids = sample.ids[:, place[0]]
            counts = np.bincount(ids, minlength=1)
            counts[UNKNOWN] = 0
            for entry in np.argsort(-counts, kind="stable")[:_VALUES].tolist():
                if counts[entry]:
                    yield Slice(condition(encoder, vocabularies, name, place[1], entry), np.flatnonzero(ids == entry))

    people = [place[0] for name in hidden if (place := _category(model, name))]

    def is_one_person(rows: Indices) -> bool:
        ids = sample.ids[:, people][rows]
        return bool(((ids == ids[:1]) & (ids != UNKNOWN)).all(0).any())

    shown = (name for name in ranked if name not in hidden)
    return _first_few((each for each in cut(name) if not is_one_person(each.rows)) for name in shown)


def by_frequency(
    model: Model, vocabularies: Sequence[Vocabulary], sample: Sample, ranked: Sequence[str]
) -> list[list[Slice]]:
    """For the first few `ranked` categories that have many values: rows by how often training saw their value."""

    def cut(name: str) -> Iterator[Slice]:
        if (place := _category(model, name)) and len(counts := vocabularies[place[1]].counts) > _ID_LIKE:
            ids = sample.ids[:, place[0]]
            yield Slice(f"{name}: unknown", np.flatnonzero(ids == UNKNOWN))
            for band in _bands("count", np.where(ids == UNKNOWN, np.nan, counts[ids].round()), _RARITIES):
                yield Slice(f"{name}: {band.name.replace('count is present', 'known')}", band.rows)

    return _first_few(map(cut, ranked))


def _category(model: Model, name: str) -> tuple[int, int] | None:
    """Its column in the sample's ids, and its table."""
    is_list, column, table = model.encoder.encoding.members.get(name, (True, 0, 0))
    return None if is_list or column >= len(model.parser.schema.categories) else (column, table)


def _bands(name: str, values: Doubles, shares: Sequence[float]) -> Iterator[Slice]:
    """The rows that have a value, cut at these quantiles."""
    present = values[~np.isnan(values)]
    if len(present):
        edges = np.quantile(present, shares, method="higher")
        # Where the lowest value fills a band, it gets one of its own.
        edges[edges == present.min()] = present[present > present.min()].min(initial=math.inf)
        for low, high in pairwise(np.unique([-math.inf, *edges, math.inf])):
            yield Slice(interval(name, low, high), np.flatnonzero((values >= low) & (values < high)))


def _first_few(features: Iterator[Iterator[Slice]]) -> list[list[Slice]]:
    """Small slices are dropped, and then the features with nothing left to compare."""
    large = ([each for each in slices if len(each.rows) >= MIN_ROWS] for slices in features)
    return list(islice((slices for slices in large if len(slices) > 1), _FEATURES))
