"""From a survey of the data to a frozen encoder and the network's layout."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from widedeep.batch import Block, Keys, Targets
from widedeep.config import Names, Options
from widedeep.errors import WideDeepError, first_few, near_match
from widedeep.features.bins import fit_scale
from widedeep.features.crosses import MAX_ORDER
from widedeep.features.encoder import Encoder
from widedeep.features.encoding import Cross, Encoding
from widedeep.features.keys import MISSING
from widedeep.features.schema import Schema
from widedeep.features.vocabulary import Census, Vocabulary, Waiting
from widedeep.kernels.threads import map_ahead
from widedeep.messages import say
from widedeep.training.inheritance import Inheritance
from widedeep.training.priors import Priors
from widedeep.training.recipe import Recipe
from widedeep.training.search import search_crosses
from widedeep.training.slots import feeds
from widedeep.training.survey import Survey, cross_census

MAX_CROSSES = 1000


def listed_crosses(schema: Schema, options: Options) -> tuple[Cross, ...]:
    """The crosses that the options spell out, checked."""
    kinds = {feature.name: feature.kind for feature in schema.features}
    crosses = {frozenset(names): Cross(names) for names in reversed(options.crosses or ()) if names != "auto"}
    if len(crosses) > MAX_CROSSES:
        raise WideDeepError(f"`crosses` lists {len(crosses):,} crosses, and the limit is {MAX_CROSSES:,}.")
    for cross in crosses.values():
        if not 2 <= len(cross.features) == len(set(cross.features)) <= MAX_ORDER:
            raise WideDeepError(
                f"Each of `crosses` needs 2 to {MAX_ORDER} different columns, unlike {list(cross.features)}."
            )
        _require(
            cross.features, [name for name, kind in kinds.items() if kind != "vector"], "crosses", "can be crossed"
        )
    for names in options.numeric_crosses:
        if len(names) < 2:
            raise WideDeepError(f"Each of `numeric_crosses` needs at least 2 columns, unlike {list(names)}.")
        _require(names, [feature.name for feature in schema.numbers], "numeric_crosses", "are numbers")
    return tuple(reversed(crosses.values()))


def _require(names: Names, known: list[str], option: str, quality: str) -> None:
    for name in names:
        if name not in known:
            shown = first_few(known, 20) or "none"
            raise WideDeepError(
                f"`{option}` names {name!r}.{near_match(name, known)} The features that {quality}: {shown}."
            )


class Plan(NamedTuple):
    encoder: Encoder
    vocabularies: list[Vocabulary]  # of the values, then of the crosses
    waiting: list[Waiting]


def plan_encoder(survey: Survey, recipe: Recipe, held_out: Callable[[Targets], np.ndarray], threads: int) -> Plan:
    """Freeze the vocabularies and bins, settle the crosses, and count and freeze those too."""
    options, schema, (sample, targets) = survey.options, survey.parser.schema, survey.sample
    vocabularies = _freeze(survey.census, recipe.min_count, "values")
    keys = [vocabulary.keys for vocabulary in vocabularies]
    fit = partial(fit_scale, scaling=options.scaling, even=recipe.even)
    scales = list(map_ahead(fit, sample.numbers, threads))
    numbers = tuple(feature.name for feature in schema.numbers)
    encoding = Encoding(
        schema,
        survey.groups,
        binned=numbers,
        crossable=numbers,
        flagged=tuple(name for name, values in zip(numbers, sample.numbers, strict=True) if np.isnan(values).any()),
        products=options.numeric_crosses,
        scaling=options.scaling,
        vector_scales=vector_scales(schema, sample.vectors),
        held=_held_ids(survey, vocabularies),
        held_numbers={
            feature.name: float(np.nanmedian(values))
            for feature, values in zip(schema.numbers, sample.numbers, strict=True)
            if feature.training_only and not np.isnan(values).all()
        },
    )
    plain = Block(Encoder(encoding, keys, scales).encode(sample), targets)
    _name_giveaways(encoding, plain, survey)

    crosses = listed_crosses(schema, options)
    _remark_on_missing_part(options, bool(crosses and recipe.smoothing))
    if "auto" in options.crosses if options.crosses is not None else options.preset == "auto":
        # A column that scoring holds constant must not hide what the others say, so it is left out of crosses.
        allowed = [
            f.name for f in schema.features if not f.training_only and (options.wide is None or feeds(f, options.wide))
        ]
        given, task = [cross.features for cross in crosses], survey.labels.task
        offset = Priors(task, survey.labels.outputs).add(targets).logits()
        found = search_crosses(encoding, plain, held_out(targets), task, offset, allowed, given, threads)
        crosses += tuple(Cross(names, searched=True) for names in found)
    crossed = {name for cross in crosses for name in cross.features}
    encoding = replace(
        encoding,
        crosses=crosses,
        binned=numbers if options.preset == "auto" else (),
        crossable=tuple(name for name in numbers if name in crossed),
    )
    return _with_crosses(partial(Encoder, encoding, scales=scales), crosses, vocabularies, survey, recipe)


def grow_encoder(survey: Survey, recipe: Recipe, inherited: Inheritance) -> Plan:
    """For a warm start: the bins and the list of crosses stay, and the tables grow and age."""
    vocabularies, crosses = _freeze(survey.census, recipe.min_count, "values"), inherited.model.encoder.encoding.crosses
    return _with_crosses(inherited.encoder, crosses, vocabularies, survey, recipe, inherited.seed_crosses)


def _with_crosses(
    build: Callable[[list[Keys]], Encoder],
    crosses: Sequence[Cross],
    vocabularies: list[Vocabulary],
    survey: Survey,
    recipe: Recipe,
    seed: Callable[[Census, Encoder], None] = lambda *_: None,
) -> Plan:
    """Count and freeze the crosses. `build` makes an encoder from the tables' keys."""
    keys = [vocabulary.keys for vocabulary in vocabularies]
    encoder = build(keys + [np.zeros(1, np.uint64)] * len(crosses))
    if not crosses:
        return Plan(encoder, vocabularies, survey.census.waiting)
    census = cross_census(encoder, survey.options)
    seed(census, encoder)
    survey.count_crosses(census, encoder)
    vocabularies = vocabularies + _freeze(census, recipe.min_count, "crossed values")
    return Plan(build([each.keys for each in vocabularies]), vocabularies, survey.census.waiting + census.waiting)


def _remark_on_missing_part(options: Options, counts_crosses: bool) -> None:
    """Such options are allowed, so that `parts` can be compared with all else the same."""
    if options.parts == "wide" and options.deep:
        say("The model has no deep part, so `deep` is not used.")
    if options.parts == "deep":
        for option in ("wide", "numeric_crosses"):
            if getattr(options, option):
                say(f"The model has no wide part, so `{option}` is not used.")
        if counts_crosses:
            say("The model has no wide part, so `crosses` get no weights. The deep part sees their label statistics.")


def _freeze(census: Census, min_count: int, what: str) -> list[Vocabulary]:
    vocabularies = census.freeze(min_count)
    if census.floor > min_count:
        say(f"There are more {what} than `max_entries`, so the rarest count as unknown.")
    return vocabularies


def vector_scales(schema: Schema, vectors: np.ndarray) -> tuple[float, ...]:
    """Factors that give each vector's values the spread of a scaled number."""
    parts = np.split(vectors, np.cumsum([feature.width for feature in schema.vectors], dtype=int), 1)[:-1]
    return tuple(0.3 / (float(np.sqrt(np.square(part, dtype=np.float64).mean())) or 0.3) for part in parts)


def _held_ids(survey: Survey, vocabularies: Sequence[Vocabulary]) -> dict[str, int]:
    """For each `training_only` category, the id of its commonest value."""
    held = {}
    for feature, keys in zip(survey.parser.schema.categories, survey.sample[0].keys, strict=True):
        if feature.training_only and (keys != MISSING).any():
            values, counts = np.unique(keys[keys != MISSING], return_counts=True)
            table = next(table for table, names in enumerate(survey.groups) if feature.name in names)
            held[feature.name] = int((vocabularies[table].keys == values[counts.argmax()]).argmax())
    return held


def _name_giveaways(encoding: Encoding, sample: Block, survey: Survey) -> None:
    """Name each column from which the other rows' labels predict a row's almost exactly."""
    ids, labels = sample.batch.ids[:20_000], sample.targets.labels[:20_000]
    if survey.labels.task == "multiclass":
        labels = labels == np.argsort(-np.bincount(labels[:, 0].astype(int)))[:2]
    named: dict[str, None] = {}
    for label in np.nan_to_num(labels - np.nan_to_num(labels).mean(0)).T if len(ids) >= 50 else ():
        for column, cells in zip(encoding.ids, ids.T, strict=True):
            others = (np.bincount(cells, label)[cells] - label) / np.maximum(np.bincount(cells)[cells] - 1, 1)
            if np.square(label - others).sum() < 0.1 * np.square(label).sum():
                named[column.name] = None
    for name in named:
        say(
            f"Column {name!r} alone predicts the label almost exactly. If it is not known at the time of scoring, "
            "leave it out with `ignore`."
        )
