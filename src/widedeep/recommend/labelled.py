"""Recommending with a model that was trained on labelled impressions: it scores every item for each user."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError
from widedeep.model import Model
from widedeep.recommend.ids import listed, narrowed
from widedeep.recommend.known import known_ids
from widedeep.recommend.request import Choices, answer, checked_context, checked_k, kept_columns
from widedeep.recommend.sparse import Sparse


def recommend_frames(model: Model, users: Any, k: int, **choices: Any) -> Iterator[pl.DataFrame]:
    """As `Recommender.recommend`, a user at a time. Scores are those of `predict`.

    Such a model stores no histories, so only the items in `history` count as seen. If it has a list column that
    shares the items' embeddings, `history` fills that too.
    """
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
    items = known_ids(model, "item").names[1:] if candidates is None else listed(candidates, "candidates")
    items = narrowed(items, allow, deny, None if seen else history)
    if users is None:
        users = known_ids(model, "user").names[1:] if history is None else [None]
    users, frame = listed(users, "users"), items.to_frame(item)
    if not (len(users) and len(items)):
        yield answer(users, items, Sparse.of(np.zeros(0, int), np.zeros(0), 0, 0), kept, table)
        return
    for place in range(len(users)):
        best = model.rank({user: users[place]} | sent, frame, k)
        ranked = Sparse(np.array([0, best.height]), best["index"].to_numpy(), best["score"].to_numpy())
        yield answer(users[place : place + 1], items, ranked, kept, table)
