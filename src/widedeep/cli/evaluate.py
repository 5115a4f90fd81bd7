"""`widedeep evaluate`."""

from typing import Any

import widedeep as wd
from widedeep.cli.display import show
from widedeep.cli.flags import AsJson, DataFiles, ModelFile, with_flags
from widedeep.config import Reading


@with_flags(Reading)
def evaluate(model: ModelFile, /, *data: DataFiles, as_json: AsJson = False, **reading: Any) -> None:
    """Measure a model on labelled rows, and report each feature's share of values that it does not know.

    For example:

        widedeep evaluate model.wd test.csv
        widedeep evaluate model.wd logs/ --where "country = 'FR'" --json
    """
    show(wd.load(model).evaluate(list(data), **reading), as_json)
