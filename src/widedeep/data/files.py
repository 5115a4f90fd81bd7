"""From what the user typed to files, and from a file to its text."""

import glob
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from widedeep.errors import WideDeepError, near_match
from widedeep.messages import say

TABLE_NAME = re.compile(r"\.(csv|tsv|parquet|pq|jsonl|ndjson)(\.(gz|zst|zstd))?$", re.IGNORECASE)
MAX_ROW = 1 << 26  # characters


def find_files(given: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, a folder or a glob stands for, with day_2 before day_10."""
    text = os.fspath(given)
    if re.match(r"\w\w+://", text) or (isinstance(given, Path) and re.match(r"(https?|s3|gs|hf):/", text)):
        raise WideDeepError(f"{text} is a URL. Download it, and give the path of the file.")
    if not text:
        raise WideDeepError("The path of the data is empty.")
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on a name such as ~data.csv
    with reading_errors(path):
        if path.is_file():
            return [path]
        if path.is_dir():
            return _in_folder(path)
        if path.exists():
            raise WideDeepError(f"{path} is a pipe or a device, and data is read more than once. Save it to a file.")
        matches = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207 - may be absolute
        files = {file for match in matches for file in (_in_folder(match) if match.is_dir() else [match])}
        if not files:
            beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
            raise WideDeepError(f"No file matches {text}.{near_match(path.name, beside)}")
    return sorted(files, key=_natural_order)


def _in_folder(folder: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        # Spark and its kin keep their own records under names that start with _ or a dot.
        folders[:] = [name for name in folders if name[0] not in "._"]
        files += [Path(parent, name) for name in names if name[0] not in "._"]
    if not files:
        raise WideDeepError(f"The folder {folder} holds no data files.")
    files.sort(key=_natural_order)
    tables = [file for file in files if TABLE_NAME.search(file.name)]
    if others := [file.name for file in files if tables and not TABLE_NAME.search(file.name)]:
        say(f"Files in {folder} that are not named as tables are left out ({len(others)}): {', '.join(others[:5])}")
    return tables or files


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", str(path)))], str(path)


@contextmanager
def reading_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise WideDeepError(f"Cannot read {getattr(error, 'filename', None) or path}: {reason}.") from None


def first_bytes(path: Path) -> bytes:
    with reading_errors(path), path.open("rb") as file:
        return file.read(4)


@contextmanager
def _decompressed(path: Path) -> Iterator[Any]:
    magic = first_bytes(path)
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        try:
            with zstd.open(path) as file:
                yield file
        except zstd.ZstdError as error:
            raise OSError(str(error)) from None
    else:
        with gzip.open(path) if magic.startswith(b"\x1f\x8b") else path.open("rb") as stream:
            yield stream


def text_blocks(path: Path, encoding: str, size: int = 1 << 22) -> Generator[bytes, None, None]:
    """The file as blocks of whole lines, in UTF-8 with no byte-order mark, every line ending in a line feed."""
    advice = "Name its encoding with `encoding` (--encoding), such as cp1252, latin-1 or utf-16."
    with reading_errors(path), _decompressed(path) as stream:
        try:
            # A bad byte becomes a surrogate, so that encoding the block finds its exact place.
            file = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        except LookupError:
            raise WideDeepError(f"There is no text encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
        blocks = 0
        try:
            while text := file.read(size):
                ending = file.readline(MAX_ROW)
                if len(ending) == MAX_ROW:
                    raise WideDeepError(f"{path} has a line of over {MAX_ROW:,} characters, which is the limit.")
                if "\0" in text:
                    raise WideDeepError(f"{path} holds NUL bytes: it is damaged, or not {encoding} text. {advice}")
                text = (text if blocks else text.removeprefix("\ufeff")) + ending
                yield (text if text.endswith("\n") else text + "\n").encode()
                blocks += 1
        except UnicodeEncodeError as error:
            earlier = zip(range(blocks), text_blocks(path, encoding, size), strict=False)
            line = 1 + sum(block.count(b"\n") for _, block in earlier) + error.object.count("\n", 0, error.start)
            raise WideDeepError(f"{path}, line {line}: this is not {encoding} text. {advice}") from None
        except UnicodeError:
            raise WideDeepError(f"{path} is not {encoding} text. {advice}") from None
