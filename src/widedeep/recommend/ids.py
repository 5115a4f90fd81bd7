"""Ids as they were written, and the numbers that stand for them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from widedeep.batch import Ids, Keys
from widedeep.errors import WideDeepError
from widedeep.features.cells import as_text, naming
from widedeep.features.keys import MISSING, text_keys
from widedeep.features.tables import Tables


class IdTable:
    """Number 0 is the unknown id, whose name is null. Each id keeps the spelling that it first came in."""

    def __init__(self, names: pl.Series) -> None:
        self.names, self.keys = names.rechunk(), keys_of(names)
        self.keys[0] = 0
        self._tables = Tables([self.keys])

    @staticmethod
    def empty(name: str) -> "IdTable":
        return IdTable(pl.Series(name, [None]))

    def __len__(self) -> int:
        return len(self.keys)

    def numbers(self, ids: pl.Series) -> Ids:
        return self._tables.places(keys_of(ids))

    def extended(self, ids: pl.Series) -> "IdTable":
        """This table, and then those of `ids` that it lacks."""
        keys = keys_of(ids)
        lacking = np.flatnonzero((self._tables.places(keys) == 0) & (keys != MISSING))
        if not len(lacking):
            return self
        firsts = pl.Series(keys[lacking]).arg_unique().to_numpy()
        return IdTable(joined(self.names, ids.gather(lacking[firsts])))


def keys_of(ids: pl.Series) -> Keys:
    with naming(ids.name):
        return text_keys(ids) if len(ids) else np.zeros(0, np.uint64)


def joined(first: pl.Series, second: pl.Series) -> pl.Series:
    """In the first's type where the second's values lose nothing by it, and otherwise as text."""
    if first.null_count() == len(first):
        first = second.clear(len(first)).alias(first.name)
    if first.dtype.is_numeric() and not second.dtype.is_nested():
        alike = (
            second.cast(first.dtype, strict=False) if second.dtype.is_numeric() or second.dtype == pl.String else second
        )
        second = alike if (keys_of(alike) == keys_of(second)).all() else second
    if first.dtype != second.dtype:
        with naming(first.name):
            first, second = as_text(first).alias(first.name), as_text(second)
    return pl.concat([first, second])


def listed(ids: Any, argument: str) -> pl.Series:
    """One id, or any collection of them, as a series."""
    if isinstance(ids, pl.Series):
        return ids.alias(argument)
    if isinstance(ids, dict | pl.DataFrame) or hasattr(ids, "columns"):
        raise WideDeepError(f"`{argument}` takes an id or a list of ids, not a {type(ids).__name__}.")
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    values = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    kinds = set(map(type, values))
    if not values or (kinds == {str} and all(map(str.isascii, values))):
        return pl.Series(argument, values, pl.String)
    if kinds == {float} or (kinds == {int} and min(values) >= -(2**63) and max(values) < 2**63):
        return pl.Series(argument, values)
    with naming(argument):
        return as_text(values).replace("", None).alias(argument)


def narrowed(candidates: pl.Series, allow: Any, deny: Any, history: Any) -> pl.Series:
    """The distinct candidates that the lists let through. They are compared as ids, since the model may lack them."""
    table = IdTable.empty("candidates").extended(candidates)
    passes = np.full(len(table), allow is None)
    for argument, ids in (("allow", allow), ("deny", deny), ("history", history)):
        if ids is not None:
            passes[table.numbers(listed(ids, argument))] = argument == "allow"
    passes[0] = False
    return table.names.filter(passes)
