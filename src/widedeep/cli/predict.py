"""`widedeep predict`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.flags import Cluster, DataFiles, ModelFile, TableFile, files_of, split_names, with_flags
from widedeep.config import Reading


@with_flags(Reading)
def predict(
    model: ModelFile,
    /,
    *data: DataFiles,
    output: TableFile = None,
    keep: Annotated[list[str], Parameter(metavar="A,B", help="Columns to copy beside the scores.")] = [],  # noqa: B006
    cluster: Cluster = None,
    **reading: Any,
) -> None:
    """Score rows, in the order that they come.

    For example:

        widedeep predict model.wd new.csv
        widedeep predict model.wd 'logs/*.parquet' --keep user,item -o scores.parquet
    """
    import polars as pl

    from widedeep.cli.scores import checked_output, write_scores
    from widedeep.data.output import mode_of

    inputs = files_of(data)
    output, loaded = checked_output(output, [Path(model), *inputs]), wd.load(model)
    frames = loaded.predict_frames(list(data), keep=split_names(keep), cluster=cluster, **reading)
    write_scores(loaded, frames, pl.nth(range(-len(loaded.classes), 0)), output, mode_of(inputs))
