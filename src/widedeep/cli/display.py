"""Results as plain text. Nothing here reads markup, and nothing that a terminal would obey gets through."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from widedeep.messages import printable

INDENT = "  "


def show(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a result of any shape that JSON can hold."""
    if as_json:
        import json

        import msgspec

        # msgspec turns NaN into null, which is valid JSON. The json module escapes all but printable ASCII.
        print(json.dumps(msgspec.json.decode(msgspec.json.encode(result)), indent=2))
    else:
        print("\n".join(_outline(result)).strip("\n"))


def table(rows: Iterable[Sequence[Any]]) -> list[str]:
    """Lines of aligned columns."""
    from rich.cells import cell_len

    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def _outline(fields: Mapping[str, Any]) -> Iterator[str]:
    """Short values side by side with their names, then each long one under its name."""
    sections = {name: lines for name, value in fields.items() if (lines := _section(value))}
    yield from table(pair for pair in fields.items() if pair[0] not in sections)
    for name, lines in sections.items():
        yield from ["", _cell(name), *((INDENT + line).rstrip() for line in lines)]


def _section(value: Any) -> list[str]:
    """The lines of a value that needs more than a cell: a mapping, records or sentences."""
    if isinstance(value, Mapping):
        return [line for line in _outline(value) if line]
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, Mapping) for item in value):
            columns = list(dict.fromkeys(name for item in value for name in item))
            return table([columns, *([item.get(name) for name in columns] for item in value)])
        if all(isinstance(item, str) and item.endswith(".") for item in value):
            return [printable(item) for item in value]
    return []


def _cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.5g}"
        case list() | tuple():
            items = (f"({_cell(item)})" if isinstance(item, list | tuple) else _cell(item) for item in value)
            return ", ".join(items) or "none"
        case Mapping():
            return ", ".join(f"{_cell(name)}={_cell(item)}" for name, item in value.items()) or "none"
    return printable(str(value))
