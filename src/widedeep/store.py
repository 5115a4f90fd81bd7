"""The model file: safetensors, with a description, a format version and a checksum in one JSON metadata key.

The layout is written and read here because the safetensors library needs either a mapped path or a whole copy of
the file in memory. Any safetensors reader opens these files.
"""

import math
import mmap
import os
import shutil
import stat
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from widedeep.data.output import MODEL_OPENING, atomic_write, checked_path
from widedeep.errors import WideDeepError
from widedeep.kernels.memory import CACHE_LINE, aligned_zeros

FORMAT_VERSION = 1

# The file: the header's length (8 bytes), the header, the tensors. The header opens with `MODEL_OPENING`.
# The checksum comes next, and covers every byte of the file but its own.
_CHECKSUM = slice(8 + len(MODEL_OPENING), 8 + len(MODEL_OPENING) + 32)
_MOST_HEADER_BYTES = 100_000_000  # safetensors' own limit
_PIECE_BYTES = 1 << 20  # small enough to be hashed while it is still in cache
_DTYPES: dict[str, np.dtype] = {
    "BOOL": np.dtype("?"),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

T = TypeVar("T")


class _Envelope(msgspec.Struct):
    checksum: str
    format: int
    description: msgspec.Raw


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    data_offsets: tuple[int, int]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * _DTYPES[self.dtype].itemsize

    def view(self, stored: NDArray[np.uint8]) -> NDArray:
        return stored.view(_DTYPES[self.dtype]).reshape(self.shape)


def write(
    path: str | os.PathLike[str], description: msgspec.Struct, tensors: Mapping[str, NDArray], mode: int | None = None
) -> None:
    """Replace `path` atomically. The same input gives the same bytes."""
    # Whole cache lines first, so that mapped embeddings start on one. Then the widest types, so that each tensor
    # starts on a multiple of its item size.
    ordered = dict(sorted(tensors.items(), key=lambda p: (p[1].nbytes % CACHE_LINE > 0, -p[1].itemsize, p[0])))
    header = _header(description, ordered)
    checksum = _start_checksum(header)
    for piece in _pieces(ordered):
        checksum.update(piece)
    header[_CHECKSUM] = checksum.hexdigest().encode()
    with atomic_write(path, mode=mode, content="model") as file:
        file.write(header)
        for piece in _pieces(ordered):
            file.write(piece)


def read(path: str | os.PathLike[str], kind: type[T]) -> tuple[T, dict[str, NDArray]]:
    """A file's description and all its tensors."""
    file = File(path)
    return file.description(kind), file.tensors


class Snapshot(os.PathLike[str]):
    """Stands for `path`, but is read from `descriptor`: a private copy that no one will write to.

    Its tensors are mapped instead of copied, so processes that read one snapshot share their memory.
    """

    def __init__(self, path: str | os.PathLike[str], descriptor: int) -> None:
        self._path = os.fspath(path)
        if os.fstat(descriptor).st_size == 0:
            raise WideDeepError(f"The model file {path} is empty. Copy it again, or train again.")
        # Copy-on-write, since kernels would compile a second time for read-only arrays.
        self.mapping = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
        self.descriptor = os.dup(descriptor)
        weakref.finalize(self, os.close, self.descriptor)

    @classmethod
    def take(cls, path: str | os.PathLike[str]) -> "Snapshot":
        """Copy `path` to a file with no name, which vanishes with the last process that holds it."""
        try:
            if not stat.S_ISREG(Path(path).stat().st_mode):
                raise WideDeepError(f"{path} is not a widedeep model file. Check the path.")
            with Path(path).open("rb") as source, tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(source, copy, _PIECE_BYTES)
                copy.flush()
                return cls(path, copy.fileno())
        except OSError as error:
            raise WideDeepError(f"Cannot read or copy the model file {path}: {error.strerror}.") from None

    def __fspath__(self) -> str:
        return self._path

    def __str__(self) -> str:
        return self._path

    @property
    def version(self) -> str:
        """The start of the checksum that the file states. Reading verifies it."""
        return self.mapping[_CHECKSUM][:16].decode(errors="replace")


class File:
    """A file whose every byte has been verified.

    `tensors` are private and aligned. Those whose names are `deferred` are not held: `rest` reads each when asked.
    """

    def __init__(self, path: str | os.PathLike[str], deferred: Callable[[str], bool] = lambda _: False) -> None:
        self.path = checked_path(path, "the model to load")
        self.tensors: dict[str, NDArray]
        self.rest: Mapping[str, NDArray]
        with _naming_faults(self.path):
            if isinstance(path, Snapshot):
                self._envelope, entries, checksum = _read_header(path.mapping, len(path.mapping), self.path)
                mapped = _map_tensors(path.mapping, entries, checksum)
                self.rest = {name: mapped.pop(name) for name in entries if deferred(name)}
                self.tensors = mapped
            else:
                self.rest = disk = _OnDisk(self.path)
                self._envelope, entries, checksum = _read_header(disk.file, disk.size, self.path)
                self.tensors = disk.read_through(entries, deferred, checksum)
            if checksum.hexdigest() != self._envelope.checksum:
                raise ValueError("its checksum does not match")

    def description(self, kind: type[T]) -> T:
        with self.checking():
            return msgspec.json.decode(self._envelope.description, type=kind)

    def checking(self) -> AbstractContextManager[None]:
        """Wrap the checks of what the file holds, so that one that fails is reported as damage."""
        return _naming_faults(self.path)


class _OnDisk(Mapping[str, NDArray]):
    """Tensors that are read at each use. The file is held open, so its name may go to another file meanwhile."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self.file = path, threading.Lock(), path.open("rb")
        weakref.finalize(self, self.file.close)
        self.size = os.fstat(self.file.fileno()).st_size
        # For each: where it starts, and the file's running checksum before it and after it.
        self._places: dict[str, tuple[_Entry, int, xxh3_128, bytes]] = {}

    def read_through(
        self, entries: Mapping[str, _Entry], deferred: Callable[[str], bool], checksum: xxh3_128
    ) -> dict[str, NDArray]:
        """Hash every tensor, and return those that are not deferred."""
        tensors, scratch, first = {}, np.empty(_PIECE_BYTES, np.uint8), self.file.tell()
        for name, entry in entries.items():
            place = first + entry.data_offsets[0]
            if deferred(name):
                before = checksum.copy()
                for start in range(0, entry.size, _PIECE_BYTES):
                    self._fill(place + start, scratch[: entry.size - start], checksum)
                self._places[name] = entry, place, before, checksum.digest()
            else:
                tensors[name] = self._read(place, entry, checksum)
        return tensors

    def __getitem__(self, name: str) -> NDArray:
        entry, place, before, after = self._places[name]
        with _naming_faults(self._path):
            tensor = self._read(place, entry, checksum := before.copy())
        if checksum.digest() != after:
            raise WideDeepError(f"{self._path} was overwritten after this model was loaded. Load it again.")
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def _read(self, place: int, entry: _Entry, checksum: xxh3_128) -> NDArray:
        stored = aligned_zeros(entry.size, dtype=np.uint8)
        for start in range(0, entry.size, _PIECE_BYTES):
            self._fill(place + start, stored[start : start + _PIECE_BYTES], checksum)
        return entry.view(stored)

    def _fill(self, place: int, piece: NDArray[np.uint8], checksum: xxh3_128) -> None:
        """A file that has been cut short fills too little, and then fails the checksum."""
        checksum.update(piece[: self._read_at(place, piece)].data)

    def _read_at(self, place: int, piece: NDArray[np.uint8]) -> int:
        if sys.platform != "win32":
            return os.preadv(self.file.fileno(), [piece.data], place)  # forked processes share the file's position
        with self._lock:
            self.file.seek(place)
            return self.file.readinto(piece.data)


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WideDeepError(f"Cannot read the model file {path}: {error.strerror}. Check the path.") from None
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise WideDeepError(f"The model file {path} is damaged ({error}). Copy it again, or train again.") from None


def _header(description: msgspec.Struct, tensors: Mapping[str, NDArray]) -> bytearray:
    described = msgspec.json.encode(description)
    msgspec.json.decode(described, type=type(description))  # JSON has no NaN: fail now rather than at loading
    envelope = _Envelope("0" * 32, FORMAT_VERSION, msgspec.Raw(described))
    fields: dict[str, object] = {"__metadata__": {"widedeep": msgspec.json.encode(envelope).decode()}}
    offset = 0
    for name, tensor in tensors.items():
        fields[name] = _Entry(_DTYPE_NAMES[tensor.dtype], tensor.shape, (offset, offset + tensor.nbytes))
        offset += tensor.nbytes
    header = msgspec.json.encode(fields)
    header += b" " * (-(8 + len(header)) % CACHE_LINE)
    if len(header) > _MOST_HEADER_BYTES:
        raise WideDeepError("The model's description is over 100 MB, too large to save. Use fewer columns or classes.")
    return bytearray(len(header).to_bytes(8, "little") + header)


def _pieces(tensors: Mapping[str, NDArray]) -> Iterator[memoryview]:
    """The tensors' bytes in C order. A strided tensor is copied a piece at a time."""
    for tensor in tensors.values():
        rows = np.atleast_1d(tensor)
        step = max(1, _PIECE_BYTES // max(1, rows[:1].nbytes))
        for start in range(0, len(rows), step):
            yield np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data


def _start_checksum(header: bytes | bytearray) -> xxh3_128:
    return xxh3_128(header[: _CHECKSUM.start] + header[_CHECKSUM.stop :])


def _read_header(
    file: BufferedReader | mmap.mmap, size: int, path: Path
) -> tuple[_Envelope, dict[str, _Entry], xxh3_128]:
    """With the checksum so far. The file is left at the first tensor."""
    file.seek(0)
    header = file.read(_CHECKSUM.start)
    if header[8:] != MODEL_OPENING:
        raise WideDeepError(f"{path} is not a widedeep model file, or its start is damaged. Check the path.")
    header_bytes = int.from_bytes(header[:8], "little")
    if not len(MODEL_OPENING) < header_bytes <= min(_MOST_HEADER_BYTES, size - 8):
        raise ValueError("its header is cut short")
    header += file.read(header_bytes - len(MODEL_OPENING))
    fields = msgspec.json.decode(header[8:], type=dict[str, msgspec.Raw])
    metadata = msgspec.json.decode(fields.pop("__metadata__"), type=dict[str, str])
    envelope = msgspec.json.decode(metadata["widedeep"], type=_Envelope)
    if envelope.format > FORMAT_VERSION:
        raise WideDeepError(
            f"{path} has format {envelope.format}, newer than the format {FORMAT_VERSION} that this version "
            "of widedeep reads. Upgrade widedeep."
        )
    entries = {name: msgspec.json.decode(field, type=_Entry) for name, field in fields.items()}
    _check_layout(entries, size - len(header))
    return envelope, entries, _start_checksum(header)


def _check_layout(entries: Mapping[str, _Entry], tensor_bytes: int) -> None:
    """Nothing is allocated until the tensors are known to fill the file exactly."""
    offset = 0
    for name, entry in entries.items():
        stop = offset + entry.size
        if entry.data_offsets != (offset, stop):
            raise ValueError(f"the tensor {name!r} does not fit its place")
        offset = stop
    if offset != tensor_bytes:
        raise ValueError("it is cut short" if offset > tensor_bytes else "it has extra bytes at the end")


def _map_tensors(mapping: mmap.mmap, entries: Mapping[str, _Entry], checksum: xxh3_128) -> dict[str, NDArray]:
    body = np.frombuffer(mapping, np.uint8)[mapping.tell() :]
    checksum.update(body.data)
    return {name: np.require(each.view(body[slice(*each.data_offsets)]), None, "A") for name, each in entries.items()}
