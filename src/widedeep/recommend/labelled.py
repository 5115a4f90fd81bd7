"""Recommending with a model that was trained on labelled impressions: it scores every item for each user."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError
from widedeep.model import Model
from widedeep.recommend.ids import IdTable, listed, narrowed
from widedeep.recommend.request import Choices, answer, checked_context, checked_k, kept_columns
from widedeep.recommend.sparse import Sparse

_known: WeakKeyDictionary[Model, dict[str, pl.Series]] = WeakKeyDictionary()


def recommend_with(model: Model, users: Any = None, k: int = 10, **choices: Any) -> pl.DataFrame:
    """As `Recommender.recommend`. Scores are those of `predict`.

    Such a model stores no histories, so only the items in `history` count as seen. If it has a list column that
    shares the items' embeddings, `history` fills that too.
    """
    return pl.concat(frames_with(model, users, k, **choices))


def frames_with(model: Model, users: Any = None, k: int = 10, **choices: Any) -> Iterator[pl.DataFrame]:
    """The same, a user at a time."""
    history, context, candidates, allow, deny, seen, keep = Choices.of(choices)
    user, item, parser = model.options.user, model.options.item, model.parser
    if user is None or item is None:
        raise WideDeepError("To recommend, a model must know its id columns. Train it with `user` and `item`.")
    if model.description.labels.task == "multiclass":
        raise WideDeepError("A multiclass model has no one score to order items by. Use `rank`, with `by`.")
    k, table = checked_k(k), next((table for table in parser.side_tables if table.key == item), None)
    kept = kept_columns(keep, table)
    sent = checked_context(context, [name for name in parser.required + parser.optional if name not in (user, item)])
    if history is not None:
        group = next((names for names in model.description.encoding.vocabularies if item in names), ())
        had = listed(history, "history").to_list()
        sent = {feature.column: had for feature in parser.schema.lists if feature.name in group} | sent
    if absent := [name for name in parser.required if name not in (user, item, *sent)]:
        raise WideDeepError(
            f"The model also reads {', '.join(absent)}. Give what describes the request in `context`. "
            "For what describes an item, train with it in `item_table`, or use `rank`."
        )
    items = _ids(model, item) if candidates is None else listed(candidates, "candidates")
    items = narrowed(items, allow, deny, None if seen else history)
    if users is None:
        users = _ids(model, user) if history is None else [None]
    users, frame = listed(users, "users"), items.to_frame(item)
    if not (len(users) and len(items)):
        yield answer(users, items, Sparse.of(np.zeros(0, int), np.zeros(0), 0, 0), kept, table)
        return
    for place in range(len(users)):
        best = model.rank({user: users[place]} | sent, frame, k)
        ranked = Sparse(np.array([0, best.height]), best["index"].to_numpy(), best["score"].to_numpy())
        yield answer(users[place : place + 1], items, ranked, kept, table)


def _ids(model: Model, column: str) -> pl.Series:
    """Those of the side table, then the vocabulary's others."""
    known = _known.setdefault(model, {})
    if column not in known:
        ids = IdTable.empty(column)
        for table in model.parser.side_tables:
            ids = ids.extended(table.frame[column]) if table.key == column else ids
        for names, vocabulary in zip(model.description.encoding.vocabularies, model.vocabularies(), strict=False):
            ids = ids.extended(vocabulary.names) if column in names else ids
        known[column] = ids.names[1:]
    return known[column]
