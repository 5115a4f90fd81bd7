"""`widedeep predict`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.flags import DataFiles, ModelFile, file_or_stdout, files_of, split_names, with_flags
from widedeep.config import Reading


@with_flags(Reading)
def predict(
    model: ModelFile,
    /,
    *data: DataFiles,
    output: Annotated[Path | None, Parameter(alias="-o", help="A CSV or Parquet file. Default: CSV on stdout.")] = None,
    keep: Annotated[list[str], Parameter(metavar="A,B", help="Columns to copy beside the scores.")] = [],  # noqa: B006
    cluster: Annotated[
        str | None, Parameter(metavar="ADDRESS", help="A Dask scheduler whose workers score the rows.")
    ] = None,
    **reading: Any,
) -> None:
    """Score rows, in the order that they come.

    For example:

        widedeep predict model.wd new.csv
        widedeep predict model.wd 'logs/*.parquet' --keep user,item -o scores.parquet
    """
    from widedeep.data.output import check_output, mode_of, write_frames

    inputs = files_of(data)
    if output := file_or_stdout(output):
        check_output(output, [Path(model), *inputs], "table")
    frames = wd.load(model).predict_frames(list(data), keep=split_names(keep), cluster=cluster, **reading)
    write_frames(frames, output, mode=mode_of(inputs))
