"""`train` and `load`, which choose between a model of labelled rows and a recommender."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

import msgspec

from widedeep import model, store
from widedeep.config import Precision, parse_options
from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.kernels.threads import cores
from widedeep.model.tensors import is_archived

if TYPE_CHECKING:
    from widedeep.recommend import Recommender

PathName = str | os.PathLike[str]


class _Kind(msgspec.Struct):
    kind: str = "labelled"


def train(
    data: Data,
    *,
    valid: Data | None = None,
    user_table: Data | None = None,
    item_table: Data | None = None,
    warm_start: "model.Model | Recommender | PathName | None" = None,
    checkpoint: PathName | None = None,
    cluster: Any = None,
    **options: Any,
) -> Any:
    """Learn a `Model` from rows with a `label`, or a `Recommender` from a log with only `user` and `item`.

    With `cluster`, a Dask client or a scheduler's address, its workers read the files and share the training.
    `widedeep.config.Options` lists the other options.

    >>> rows = [{"colour": colour, "sold": colour == "red"} for colour in ["red", "blue"] * 200]
    >>> (train(rows, label="sold", verbose=False).predict([{"colour": "red"}, {"colour": "blue"}]) > 0.5).tolist()
    [True, False]
    >>> log = [{"who": who, "what": what} for who in range(9) for what in ("tea", "milk")]
    >>> train(log, user="who", item="what", verbose=False).recommend(history=["tea"])["item"].to_list()
    ['milk']
    """
    earlier = load(warm_start) if isinstance(warm_start, str | os.PathLike) else warm_start
    recommends = options.get("task") == "recommend" or not parse_options({"label": options.get("label")}).label
    if isinstance(earlier, model.Model) or (earlier is None and not recommends):
        from widedeep.training import run

        if options.get("task") == "recommend" or options.get("context"):
            raise WideDeepError("`context` and the task 'recommend' are for a log with no `label`. Leave them out.")
        options |= {"user_table": user_table, "item_table": item_table, "warm_start": earlier, "checkpoint": checkpoint}
        if cluster is not None:
            return import_module("widedeep.integrations.dask").train(cluster, data, valid, **options)
        return run.train(data, valid=valid, **options)

    from widedeep.recommend import Recommender, training

    if not isinstance(earlier, Recommender | None):
        raise WideDeepError(f"`warm_start` takes a model or the path of one, not a {type(earlier).__name__}.")
    if cluster is not None:
        raise WideDeepError("A recommender cannot train on a `cluster`. Name a `label`, or leave `cluster` out.")
    if (earlier or options.get("item")) and (valid is not None or checkpoint is not None):
        raise WideDeepError("A recommender takes neither `valid` nor `checkpoint`. Measure it with `evaluate`.")
    return training.train(data, user_table, item_table, earlier, options)


def load(path: PathName, *, threads: int | None = None, precision: Precision = "float32") -> Any:
    """Open a saved `Model` or `Recommender`, after checking every byte of it. No code in the file is run.

    `precision="bfloat16"` makes a `Model`'s layers about twice as fast, and moves scores in about their third digit.
    """
    threads, file = parse_options({"threads": threads}).threads or cores(), store.File(path, is_archived)
    if file.description(_Kind).kind != "recommender":
        return model.restore(file, threads, precision)
    from widedeep.recommend import recommender

    parse_options({"precision": precision})
    return recommender.restore(file, threads)
