"""How kernels are compiled and cached.

Kernels release the GIL and allocate nothing: callers pass every buffer in. That lets them run without Numba's
reference counts, which threads would fight over.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile

from widedeep.messages import say

_SETTINGS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp"},  # the other flags would make `isnan` false
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled function that Python calls. It is compiled on first use and cached on disk."""
    dispatcher = njit(**_SETTINGS)(function)
    with suppress(RuntimeError):  # no writable folder: compile in each process
        dispatcher._cache = _SourcesCache(function)
    return dispatcher


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled function that only kernels call."""
    return njit(**_SETTINGS, no_cpython_wrapper=True)(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A routine small enough to be copied into its callers' loops."""
    return njit(**_SETTINGS, no_cpython_wrapper=True, forceinline=True)(function)


class _SourcesCache(FunctionCache):
    """Numba's cache watches a kernel's own file. This one also watches the files that it can call into."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _digest(Path(__file__).parent) + _digest(Path(function.__code__.co_filename).parent)
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own method first imports all that compiling needs, with SciPy if it is installed.
        compiled = None
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(sig, target_context)
        if compiled is None:
            _announce()
        return compiled


@cache
def _digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(b"".join(text for text in sources if b"numba" in text or b"kernels.jit" in text)).hexdigest()


@cache
def _announce() -> None:
    say("Compiling for this processor. This happens once; later runs start at once.")


def has_compiled() -> bool:
    """Whether this process has had to compile a kernel."""
    return _announce.cache_info().currsize > 0
