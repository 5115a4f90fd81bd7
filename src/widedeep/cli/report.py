"""`widedeep report`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from widedeep.cli.flags import DataFiles, ModelFile, with_flags
from widedeep.config import Reading
from widedeep.messages import say


@with_flags(Reading)
def report(
    model: ModelFile,
    /,
    *data: DataFiles,
    output: Annotated[Path, Parameter(alias="-o", help="The HTML file to write.")],
    **reading: Any,
) -> None:
    """Write one HTML page on what a model learned, and on its quality on labelled rows that it did not train on.

    For example:

        widedeep report model.wd test.csv -o report.html
        widedeep report model.wd logs/ --where "country = 'FR'" -o france.html
    """
    from widedeep.report import write_report

    write_report(model, list(data), output, **reading)
    say(f"Wrote {str(output)!r}.")
