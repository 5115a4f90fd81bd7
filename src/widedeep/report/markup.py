"""HTML from values. Every string is escaped unless it is `Html`, which only these functions make."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

_LONGEST = 200  # characters of a value that are shown


class Html(str):
    """Text that is already markup."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """An element. In an attribute's name an underscore stands for a dash, and a trailing one is dropped."""
    written = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(str(v))}"' for key, v in attributes.items())
    return Html(f"<{name}{written}>{join(children)}</{name}>")


def join(children: Iterable[object]) -> Html:
    return Html("".join(child if isinstance(child, Html) else escape(str(child)) for child in children))


def stylesheet() -> Html:
    """Every rule applies only inside an element of class "widedeep", so that a notebook keeps its own look."""
    return tag("style", Html(files(__package__).joinpath("style.css").read_text(encoding="utf-8")))


def short(text: str, length: int = _LONGEST) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def figure(value: float) -> str:
    """About four significant digits."""
    if not math.isfinite(value):
        return "n/a"
    if value == 0 or 0.01 <= abs(value) < 10:
        return f"{value:.3f}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "n/a"
    return f"{share:.3%}" if 0 < share < 0.001 else f"{share:.1%}"


def card(title: str, note: str, *body: object, size: str = "half") -> Html:
    """`size` is the share of the page's width: third, half or whole."""
    return tag("section", tag("h2", title), tag("p", note, class_="note"), *body, class_=f"card {size}")


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], words: int = 1) -> Html:
    """The first `words` columns are text, and the rest are figures."""

    def line(kind: str, cells: Sequence[object]) -> Html:
        return tag("tr", *(tag(kind, c, class_="words" if i < words else "figures") for i, c in enumerate(cells)))

    body = tag("tbody", *(line("td", cells) for cells in rows))
    return tag("div", tag("table", tag("thead", line("th", heading)), body), class_="scrolls")


def bar(*segments: tuple[str, float]) -> Html:
    """Segments side by side: each a colour's class, and a share of the full width."""
    return tag("span", *(tag("i", class_=name, style=f"width:{share:.2%}") for name, share in segments), class_="bar")


def legend(entries: Iterable[tuple[str, str]]) -> Html:
    """Each entry is a colour's class and its meaning."""
    return tag("p", *(tag("span", tag("i", class_=name), text) for name, text in entries), class_="legend")
