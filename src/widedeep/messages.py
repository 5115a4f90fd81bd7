"""Progress and remarks for the user. They go to stderr, so that stdout holds only results."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_verbose = ContextVar("verbose", default=True)


@contextmanager
def verbosity(verbose: bool) -> Iterator[None]:
    """Silence the enclosed work, unless `verbose`. What an outer caller silenced stays silent."""
    token = _verbose.set(verbose and _verbose.get())
    try:
        yield
    finally:
        _verbose.reset(token)


def printable(text: str) -> str:
    """The text, with control characters spelled out as in Python, so that a terminal obeys none of them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def say(text: str) -> None:
    if _verbose.get():
        print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. It is drawn only on a terminal or in a notebook."""
    if not (_verbose.get() and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)
