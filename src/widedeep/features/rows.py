"""A request's rows as columns. Each row's keys are matched on their own, whatever its neighbours hold."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from widedeep.data.records import Fields, regular_columns
from widedeep.errors import WideDeepError, near_match
from widedeep.features.cells import match_columns

Row = Mapping[str, Any]
_Matches = dict[tuple[str, ...], dict[str, str]]  # for each set of keys, what `match_columns` gives


def transpose(
    rows: Sequence[Row], context: Row, wanted: Collection[str], required: Collection[str]
) -> dict[str, list[Any]]:
    """The rows' columns. A row that lacks one takes the context's value, or else null."""
    if len(rows) <= 1:
        return {name: [value] for name, value in rows[0].items()} if len(rows) else {name: [] for name in wanted}
    if (regular := regular_columns(rows)) is not None:
        return regular
    shapes = [tuple(row.keys()) for row in rows]
    matches = {shape: match_columns(wanted, shape) for shape in dict.fromkeys(shapes)}
    shared = {column: context[name] for column, name in match_columns(wanted, context).items()}
    columns: dict[str, list[Any]] = {name: [] for shape in matches for name in shape}
    sent = dict.fromkeys(chain.from_iterable(matches.values()))
    if all(column in sent or column in shared for column in required):  # or else the caller names what is absent
        _refuse_unread(shapes, matches, wanted, all(column in shared for column in required))
        Fields(list(matches)).refuse_misspelt(wanted, shapes, "Row", 0)
    found = [matches[shape] for shape in shapes]
    for column in sent:
        columns[column] = [
            row[own[column]] if column in own else shared.get(column) for row, own in zip(rows, found, strict=True)
        ]
    return columns


def unread_row(place: int, keys: Sequence[Any], wanted: Collection[str]) -> WideDeepError:
    hint = f"It has {keys[0]!r}.{near_match(str(keys[0]), wanted)}" if keys else "It is empty."
    return WideDeepError(
        f"Row {place} has no column that the model reads. {hint} Send some of: {', '.join(islice(wanted, 12))}."
    )


def _refuse_unread(
    shapes: list[tuple[str, ...]], matches: _Matches, wanted: Collection[str], may_be_empty: bool
) -> None:
    for shape, found in matches.items():
        if not found and (shape or not may_be_empty):
            raise unread_row(shapes.index(shape), shape, wanted)
