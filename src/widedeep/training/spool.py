"""A list of things that keeps what fits a budget in memory, and the rest in a file that has no name."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Any, Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError

Thing = TypeVar("Thing")


class _OnDisk(NamedTuple):
    start: int
    sizes: list[int]  # of the pickle, and of each array's bytes after it


def size_of(thing: Any) -> int:
    """The bytes that arrays, frames and tuples of them hold."""
    if isinstance(thing, tuple):
        return sum(map(size_of, thing))
    return int(thing.estimated_size()) if isinstance(thing, pl.DataFrame) else getattr(thing, "nbytes", 0)


class Spool(Generic[Thing]):
    """The file is private to this process and unlinked from the start, so even a killed run leaves nothing."""

    def __init__(self, budget: float) -> None:
        self._room, self._lock = budget, threading.Lock()
        self._entries: list[Any] = []
        self._file: IO[bytes] | None = None

    @property
    def in_memory(self) -> bool:
        return self._file is None

    def append(self, thing: Thing) -> None:
        self._room -= size_of(thing)
        self._entries.append(thing if self._room >= 0 else self._write(thing))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Thing:
        entry = self._entries[index]
        if not isinstance(entry, _OnDisk):
            return entry
        assert self._file is not None
        parts = [np.empty(size, np.uint8) for size in entry.sizes]
        with self._lock:
            self._file.seek(entry.start)
            for part in parts:
                self._file.readinto(part)  # type: ignore[attr-defined]
        return pickle.loads(parts[0].data, buffers=parts[1:])

    def take(self, index: int) -> Thing:
        """The thing, which the spool then lets go of."""
        thing, self._entries[index] = self[index], None
        return thing

    def __iter__(self) -> Iterator[Thing]:
        return (self[index] for index in range(len(self)))

    def _write(self, thing: Thing) -> _OnDisk:
        buffers: list[pickle.PickleBuffer] = []
        parts = [memoryview(pickle.dumps(thing, 5, buffer_callback=buffers.append))]
        parts += [buffer.raw() for buffer in buffers]
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the spool
                    weakref.finalize(self, self._file.close)
                start = self._file.seek(0, os.SEEK_END)
                self._file.writelines(parts)
                self._file.flush()
        except OSError as error:
            raise WideDeepError(
                f"Cannot keep the rows in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room, or raise `memory`."
            ) from None
        return _OnDisk(start, [part.nbytes for part in parts])
