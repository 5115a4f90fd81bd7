"""`widedeep inspect`."""

import widedeep as wd
from widedeep.cli.display import show
from widedeep.cli.flags import AsJson, ModelFile


def inspect(model: ModelFile, /, *, as_json: AsJson = False) -> None:
    """Show a model's roles, vocabulary sizes, crosses, options and history, and what raw data its file holds.

    For example:

        widedeep inspect model.wd
        widedeep inspect model.wd --json
    """
    show(wd.load(model).describe(), as_json)
