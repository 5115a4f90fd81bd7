"""What a source needs from each file or table that it is made of."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from widedeep.errors import WideDeepError


@dataclass(frozen=True)
class Part:
    name: str
    schema: Mapping[str, pl.DataType]  # empty where there is nothing at all, not even a header
    read: Callable[..., Iterator[pl.DataFrame]]  # a list of columns, in frames of any bounded height
    positional: bool = False  # its names come from the order of its columns, not from a header
    height: int = 0  # its rows, if `read` also takes `rows`, a range of them


def folded(name: str) -> str:
    """The form in which column names are compared."""
    return name.strip().casefold()


def refuse_duplicates(names: Iterable[str], place: str) -> None:
    seen = set()
    for name in names:
        if name.strip() in seen:
            raise WideDeepError(f"{place} has two columns named {name.strip()!r}. Rename or remove one.")
        seen.add(name.strip())


def respell(names: Sequence[str], known: Sequence[str], place: str) -> dict[str, str]:
    """Map the spelling that callers see to each of `names`: that of `known`, where only case and spaces differ."""
    exact, present = set(known), {name.strip() for name in names} | set(names)
    spelling = {folded(name): name for name in reversed(known) if name not in present}
    written: dict[str, str] = {}
    for name in names:
        seen_as = name if name in exact else name.strip()
        seen_as = seen_as if seen_as in exact else spelling.get(folded(name), seen_as)
        if seen_as in written:
            raise WideDeepError(
                f"{place} has the columns {written[seen_as]!r} and {name!r}, and either could be {seen_as!r}. "
                "Rename or remove one."
            )
        written[seen_as] = name
    return written
