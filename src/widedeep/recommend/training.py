"""Training a recommender: read the log, fit the sources, and teach the ranker on replays of it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from widedeep.config import Options, parse_options
from widedeep.data.output import mode_of
from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.kernels.threads import cores
from widedeep.messages import say, verbosity
from widedeep.recommend.fitting import fit_ranker
from widedeep.recommend.lessons import period_of
from widedeep.recommend.pipeline import Pipeline, content_of
from widedeep.recommend.planning import pair_schema, plan_crosses
from widedeep.recommend.reading import read_records
from widedeep.recommend.recommender import Recommender
from widedeep.recommend.retrieval import Retrieval
from widedeep.recommend.segments import Segments
from widedeep.recommend.storage import Description

_FOR_LABELS = (
    "label", "positive", "weight", "group", "negatives_kept", "training_only", "shared", "list_weights",
    "numeric_crosses", "scaling", "preset", "wide", "deep", "device",
)  # fmt: skip
_ROLES = ("user", "item", "time", "context", "categorical", "numeric", "lists", "text", "ignore")


def train(
    data: Data, user_table: Data | None, item_table: Data | None, earlier: Recommender | None, given: Mapping[str, Any]
) -> Recommender:
    options = _options(given, earlier)
    threads = options.threads or cores()
    with verbosity(options.verbose):
        before = earlier.pipeline if earlier else None
        records, columns, paths = read_records(
            data, user_table, item_table, options, before.records if before else None
        )
        log, roles = records.log, records.roles
        say(f"Read {records.sizes}.")
        for line in pair_schema(roles).describe():
            say(line)
        say(f"Crosses: {', '.join(' x '.join(cross.features) for cross in plan_crosses(roles, options)) or 'none'}")
        records.check_tables()
        segments, items = Segments.fit(records, log, options.seed), int(log.items.max()) + 1
        retrieval = Retrieval.fit(log, items, period_of(log), segments, options.seed, threads, indexed=True)
        content = content_of(records, retrieval, threads)
        ranker, history, held_out = fit_ranker(
            records, retrieval, content, options, threads, before.ranker if before else None
        )
    description = Description(
        "recommender", options, tuple(columns), roles, ranker.encoder.encoding, ranker.layout, ranker.trust,
        retrieval.vectors.ridge, retrieval.period, log.end, tuple(history), held_out,
    )  # fmt: skip
    mode = mode_of(paths) & (earlier.mode if earlier else 0o666)
    return Recommender(description, Pipeline(records, retrieval, ranker, log.end, threads), paths, mode)


def _options(given: Mapping[str, Any], earlier: Recommender | None) -> Options:
    """A warm start takes the earlier model's options, but for how to run."""
    plain = Options()
    inherited = (
        msgspec.structs.replace(earlier.options, verbose=True, threads=None, precision=None) if earlier else None
    )
    options = parse_options(given, inherited)
    for name in _FOR_LABELS:
        if getattr(options, name) != getattr(plain, name):
            raise WideDeepError(f"`{name}` is for labelled rows, not for recommending from a log. Leave it out.")
    if options.task not in (None, "recommend"):
        raise WideDeepError(f"A {options.task} task needs the column to predict. Name it in `label` (--label).")
    for name in _ROLES:
        if earlier and getattr(options, name) != getattr(earlier.options, name):
            raise WideDeepError(f"`{name}` differs from the warm start's. Leave it out, or train afresh.")
    return options
