"""Deciding whether a new model may take the live one's place."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widedeep.release.gate import Verdict, promote

__all__ = ["Verdict", "promote"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'widedeep.release' has no attribute {name!r}")
    from widedeep.release import gate

    return getattr(gate, name)
