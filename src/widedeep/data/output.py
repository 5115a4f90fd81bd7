"""Writing files: whole or not at all, and no more readable than the data that they came from."""

import os
import secrets
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from widedeep.errors import WideDeepError

MODEL_OPENING = rb'{"__metadata__":{"widedeep":"{\"checksum\":\"'
"""What a model file holds from its ninth byte on, in every format version."""

Content = Literal["model", "table", "other"]
OTHER_TABLES = (".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".feather", ".arrow")
_TABLES = (".csv", ".tsv", ".parquet", ".pq", *OTHER_TABLES)
PACKED = (".gz", ".zst", ".zip")


def checked_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise WideDeepError(f"Give {what} as a path, such as a string. This is of type {type(path).__name__}.")
    return Path(path)


def _check_content(path: Path, content: Content) -> None:
    """Only a model replaces a model, and only a table takes a table's name."""
    if path.exists() and not path.is_file():  # such as /dev/null
        return
    for name in (path, Path(os.path.realpath(path))) if content != "table" else ():
        if (name.with_suffix("") if name.suffix.lower() in PACKED else name).suffix.lower() in _TABLES:
            way_out = "End a model's name in .wd." if content == "model" else "Give it another suffix."
            raise WideDeepError(f"The output {name} is named like a table, and this is not one. {way_out}")
    if content != "model" and is_model(path):
        raise WideDeepError(
            f"The output {path} is a widedeep model, which only a model can replace. Name another file."
        )


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], *, mode: int | None = None, content: Content = "other"
) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` if the block ends well, and otherwise vanishes."""
    target = Path(os.path.realpath(path))  # write through a link, as a shell would
    temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
    mode = 0o666 if mode is None else mode
    try:
        _check_content(Path(path), content)
        if Path(path).exists():
            if not Path(path).is_file():  # such as /dev/null, which must never be replaced
                with Path(path).open("wb") as file:
                    yield file
                return
            mode &= target.stat().st_mode
        if hasattr(os, "getegid") and _new_file_group(target.parent) != os.getegid() and not mode & stat.S_IROTH:
            mode &= ~0o070  # the folder would hand the file to another group than `mode` was meant for
        try:
            descriptor, is_named = _create(temporary, mode)
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
                if not is_named:
                    # Any src_dir_fd makes this linkat, which follows the link in /proc.
                    os.link(f"/proc/self/fd/{descriptor}", temporary, src_dir_fd=descriptor, follow_symlinks=True)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise WideDeepError(f"Cannot write {path}: {error.strerror or error}.") from None


def _create(temporary: Path, mode: int) -> tuple[int, bool]:
    """A descriptor, and whether its file has a name yet. One with no name leaves nothing behind after a kill."""
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(temporary.parent, os.O_TMPFILE | os.O_WRONLY, mode), False
    return os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode), True


def _new_file_group(folder: Path) -> int:
    status = folder.stat()
    return status.st_gid if status.st_mode & stat.S_ISGID or sys.platform != "linux" else os.getegid()


def is_model(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(8 + len(MODEL_OPENING))[8:] == MODEL_OPENING
    return False


def check_output(path: str | os.PathLike[str], inputs: Iterable[Path], content: Content | None = None) -> None:
    """Refuse, before any work, an output that could not be written or would destroy an input.

    With `content`, also refuse now what `atomic_write` would refuse after the work.
    """
    target = checked_path(path, "the output")
    if str(path) == "-":
        raise WideDeepError("Only tables go to standard output. Give the name of a file in place of '-'.")
    folder = Path(os.path.realpath(path)).parent
    try:
        if target.is_dir():
            raise WideDeepError(f"The output {path} is a folder. Give the name of a file.")
        if target.exists() and any(Path(source).exists() and target.samefile(source) for source in inputs):
            raise WideDeepError(f"The output {path} is also an input. Write to another file.")
        if not folder.is_dir():
            raise WideDeepError(f"Cannot write {path}: there is no folder {folder}. Create it first.")
        if (target.is_file() or not target.exists()) and not os.access(folder, os.W_OK | os.X_OK):
            raise WideDeepError(f"Cannot write {path}: the folder {folder} is not writable.")
        if content:
            _check_content(target, content)
    except OSError as error:
        raise WideDeepError(f"Cannot write {path}: {error.strerror}.") from None


def mode_of(paths: Iterable[Path]) -> int:
    """Permission bits for a file derived from these: no one who cannot read them all may read it."""
    mode = 0o666
    for path in paths if os.name == "posix" else ():
        real = Path(os.path.realpath(path))
        try:
            # To read a file, one must also be let through every folder above it.
            gates = [(real.stat(), 0o4), *((folder.stat(), 0o1) for folder in real.parents)]
        except OSError:
            return 0o600
        for status, bit in gates:
            group, others = status.st_mode >> 3 & bit, status.st_mode & bit
            if not (group and others):
                mode &= 0o660 if group and status.st_gid == os.getegid() else 0o600
    return mode
