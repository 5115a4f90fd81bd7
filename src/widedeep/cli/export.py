"""`widedeep export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.flags import ModelFile
from widedeep.messages import say


def export(model: ModelFile, /, *, output: Annotated[Path, Parameter(alias="-o", help="The file to write.")]) -> None:
    """Write a model as one ONNX graph, from raw columns to scores. Needs the onnx extra.

    For example:

        widedeep export model.wd -o model.onnx
    """
    wd.load(model).export(output)
    say(f"Wrote {str(output)!r}.")
