"""`widedeep serve`."""

from typing import Any

from widedeep.cli.flags import ModelFile, with_flags
from widedeep.serving.settings import Settings


@with_flags(Settings)
def serve(model: ModelFile, /, **settings: Any) -> None:
    """Answer requests over HTTP. When the model file is replaced, check the new one and switch to it.

    For example:

        widedeep serve model.wd
        WIDEDEEP_API_KEY=... widedeep serve model.wd --host 0.0.0.0 --workers 4
    """
    from widedeep.serving import supervisor

    supervisor.serve(model, **settings)
