"""`widedeep evaluate`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.display import show
from widedeep.cli.flags import AsJson, Cluster, DataFiles, ModelFile, with_flags
from widedeep.config import Reading
from widedeep.errors import WideDeepError
from widedeep.messages import say

if TYPE_CHECKING:
    from widedeep.data.source import Source


@with_flags(Reading)
def evaluate(
    model: ModelFile,
    /,
    *data: DataFiles,
    k: Annotated[int | None, Parameter(name=["-k", "--k"], help="A recommender's list length. Default: 20.")] = None,
    seen: Annotated[bool, Parameter(negative=(), help="For a recommender, count repeats of earlier items.")] = False,
    as_json: AsJson = False,
    cluster: Cluster = None,
    **reading: Any,
) -> None:
    """Measure a model on labelled rows, or a recommender on later interactions, and report unknown values.

    For example:

        widedeep evaluate model.wd test.csv
        widedeep evaluate model.wd logs/ --where "country = 'FR'" --json
        widedeep evaluate shop.wd later-orders.csv -k 10
    """
    loaded = wd.load(model)
    if not isinstance(loaded, wd.Model):
        if cluster is not None:
            raise WideDeepError(f"{model} is a recommender, which is measured on one machine. Leave --cluster out.")
        show(loaded.evaluate(list(data), k=20 if k is None else k, seen=seen, **reading), as_json)
    elif k is not None or seen:
        raise WideDeepError(f"-k and --seen are for a recommender, and {model} predicts a label. Leave them out.")
    elif cluster is not None:
        show(loaded.evaluate(list(data), cluster=cluster, **reading), as_json)
    else:
        source = loaded.open(list(data), reading)
        show(loaded.evaluate(source), as_json)
        _warn_if_learned(loaded, source)


def _warn_if_learned(model: "wd.Model", source: "Source") -> None:
    """Only the first rows are checked, so that a large file is not read twice."""
    from widedeep.features.targets import target_columns
    from widedeep.model.assessment import FLATTERING
    from widedeep.model.reading import open_for

    with suppress(WideDeepError):  # measuring needs no `time`, so one that cannot be read must not fail it
        first = next(open_for(source, model.parser, wanted=target_columns(model.options)))
        if (seen := model.share_seen(first)) >= FLATTERING:
            say(f"The model trained on about {seen:.0%} of the first {len(first):,} rows, so the figures flatter it.")
