"""Column names, which match whatever their letter case, outer spaces and Unicode form."""

from collections.abc import Iterable, Sequence

from widedeep.data.text import composed
from widedeep.errors import WideDeepError


def folded(name: str) -> str:
    """The form in which names are compared."""
    return _tidy(name).casefold()


def _tidy(name: str) -> str:
    return composed(name.strip())


def refuse_duplicates(names: Iterable[str], place: str) -> None:
    seen = set()
    for name in map(_tidy, names):
        if name in seen:
            raise WideDeepError(f"{place} has two columns named {name!r}. Rename or remove one.")
        seen.add(name)


def respell(names: Sequence[str], known: Sequence[str], place: str) -> dict[str, str]:
    """Map the spelling that callers see to each of `names`: that of `known`, where one matches."""
    exact, present = set(known), {*names, *map(_tidy, names)}
    spelling = {folded(name): name for name in reversed(known) if name not in present}
    written: dict[str, str] = {}
    for name in names:
        seen_as = name if name in exact else _tidy(name)
        seen_as = seen_as if seen_as in exact else spelling.get(folded(name), seen_as)
        if seen_as in written:
            raise WideDeepError(
                f"{place} has the columns {written[seen_as]!r} and {name!r}, and either could be {seen_as!r}. "
                "Rename or remove one."
            )
        written[seen_as] = name
    return written
