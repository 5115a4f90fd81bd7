"""`widedeep evaluate`."""

from typing import Annotated, Any

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.display import show
from widedeep.cli.flags import AsJson, Cluster, DataFiles, ModelFile, with_flags
from widedeep.config import Reading
from widedeep.errors import WideDeepError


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
        reading |= {"k": 20 if k is None else k, "seen": seen}
    elif k is not None or seen:
        raise WideDeepError(f"-k and --seen are for a recommender, and {model} predicts a label. Leave them out.")
    else:
        reading["cluster"] = cluster
    show(loaded.evaluate(list(data), **reading), as_json)
