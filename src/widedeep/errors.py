"""The one exception that users can cause, and help with wording it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class WideDeepError(Exception):
    """A problem with the data, the options or a file. The message names the cause and the way out."""


def near_match(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise WideDeepError(f"This needs {error.name}: install widedeep with its extra, widedeep[{extra}].") from None
