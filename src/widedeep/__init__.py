"""Wide & Deep learning: from a raw log to a ranker.

Names are imported on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widedeep.errors import WideDeepError

if TYPE_CHECKING:
    from widedeep.api import load, train
    from widedeep.model import Model
    from widedeep.recommend import Recommender

__all__ = ["Model", "Recommender", "WideDeepError", "load", "train"]
_HOMES = {"Model": "model", "Recommender": "recommend", "load": "api", "train": "api"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("widedeep")
    if name not in _HOMES:
        raise AttributeError(f"module 'widedeep' has no attribute {name!r}")
    return getattr(import_module(f"widedeep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
