"""The arguments and the answer of `recommend`, alike for a recommender and a labelled model."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError, near_match
from widedeep.features.cells import match_columns
from widedeep.features.side_tables import SideTable
from widedeep.model.reading import column_names
from widedeep.recommend.sparse import Sparse

_ANSWER = ("user", "item", "rank", "score")


class Choices(NamedTuple):
    """The keywords of `Recommender.recommend`, which says what they mean."""

    history: Any = None
    context: Mapping[str, Any] | None = None
    candidates: Any = None
    allow: Any = None
    deny: Any = None
    seen: bool = False
    keep: str | Sequence[str] = ()

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Choices":
        for name in given.keys() - Choices._fields:
            raise WideDeepError(f"`recommend` has no option {name!r}.{near_match(name, Choices._fields)}")
        if not isinstance(seen := given.get("seen", False), bool | np.bool_):
            raise WideDeepError(f"`seen` is True or False, not {seen!r}.")
        return Choices(**given)


def checked_k(k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise WideDeepError(f"`k` is the number of items for each user: a whole number of 1 or more, not {k!r}.")
    return min(int(k), 2**30)


def checked_context(context: Any, known: Collection[str]) -> dict[str, Any]:
    """With the model's spelling of each name."""
    if context is None:
        return {}
    if not isinstance(context, Mapping):
        raise WideDeepError(f"`context` maps column names to values, and cannot be a {type(context).__name__}.")
    names = match_columns(known, context)
    for name in context.keys() - names.values():
        raise WideDeepError(
            f"`context` names {name!r}, which the model does not read.{near_match(str(name), known)} "
            f"It reads: {', '.join(known) or 'no context'}."
        )
    return {column: context[name] for column, name in names.items()}


def kept_columns(keep: str | Sequence[str], table: SideTable | None) -> dict[str, str]:
    """For each name in `keep`, the item table's column."""
    keep, kept = column_names(keep), {}
    columns = {name.removeprefix(f"{table.key}."): name for name in table.columns} if table else {}
    found = match_columns(keep, columns)
    for name in keep:
        if name in _ANSWER or name not in found:
            cause = "a column of the answer" if name in _ANSWER else "not in the model's item table"
            usable = ", ".join(column for column in columns if column not in _ANSWER) or "nothing"
            raise WideDeepError(f"`keep` names {name!r}, which is {cause}. It can name: {usable}.")
        kept[name] = columns[found[name]]
    return kept


def answer(
    users: pl.Series, items: pl.Series, ranked: Sparse, kept: Mapping[str, str], table: SideTable | None
) -> pl.DataFrame:
    """The rows and columns of `ranked` are places in `users` and `items`."""
    items = items.gather(ranked.columns)
    columns = users.gather(ranked.rows), items, ranked.places() + 1, ranked.values.astype(np.float64)
    frame = dict(zip(_ANSWER, columns, strict=True))
    if table and kept:
        rows = table.rows_of(items)
        frame |= {name: table.padded[column].gather(rows) for name, column in kept.items()}
    return pl.DataFrame(frame)
