"""`train`, with the rows on a cluster."""

from functools import partial
from typing import Any

from widedeep.data.source import Data
from widedeep.errors import WideDeepError
from widedeep.integrations.dask.crew import connect
from widedeep.integrations.dask.site import ClusterSite
from widedeep.model import Model
from widedeep.training import run


def train(cluster: Any, data: Data, valid: Data | None, **options: Any) -> Model:
    if options.get("device") not in (None, "cpu"):
        raise WideDeepError("A `cluster` trains on its workers' processors. Leave `device` or `cluster` out.")
    if options.get("memory") is not None:
        raise WideDeepError("On a `cluster`, Dask's memory limit decides which rows wait on disk. Leave `memory` out.")
    with connect(cluster) as crew:
        files, checked = crew.files(data), None if valid is None else crew.files(valid, "validation data (`valid`)")
        return run.train(files, valid=checked, make_site=partial(ClusterSite, crew), **options)
