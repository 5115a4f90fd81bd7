"""Measuring a recommender on later interactions, against the whole catalogue."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widedeep.errors import WideDeepError
from widedeep.recommend.ids import IdTable
from widedeep.recommend.measures import diversity, ndcg_and_recall
from widedeep.recommend.pipeline import PAIRS_AT_ONCE, Pipeline
from widedeep.recommend.records import number_contexts
from widedeep.recommend.retrieval import short_list_size
from widedeep.recommend.sparse import Sparse

_ORDERS = ("ranker", "retrieval", "popularity")


class Measured(NamedTuple):
    by_user: pl.DataFrame  # user, ndcg, recall
    summary: dict[str, Any]


def measure(pipeline: Pipeline, frame: pl.DataFrame, k: int, seen: bool) -> Measured:
    """One request for each user and context. Items that the model lacks count as missed."""
    records, roles = pipeline.records, pipeline.records.roles
    people = IdTable.empty(roles.user).extended(frame[roles.user])
    items = records.items.extended(frame[roles.item]).numbers(frame[roles.item])
    contexts, numbers = frame.select(name for name in roles.context if name in frame.columns), np.zeros(1, np.int32)
    if contexts.width:
        contexts, numbers = number_contexts(contexts)
    codes, owners = np.unique(people.numbers(frame[roles.user]).astype(np.int64) << 32 | numbers, return_inverse=True)
    wanted, users = Sparse.of_codes(owners << 32 | items, len(codes)), records.users.numbers(people.names)

    parts, varieties = [], []
    shown = {order: np.zeros(len(records.items), bool) for order in _ORDERS}
    step = max(PAIRS_AT_ONCE // short_list_size(k), 1)
    for first in range(0, len(codes), step):
        rows = np.arange(first, min(first + step, len(codes)))
        histories = pipeline.histories(users[codes[rows] >> 32])
        blocked = histories.nothing if seen else histories.seen
        relevant = wanted.take(rows).without(blocked)
        if not len(live := np.flatnonzero(relevant.lengths)):
            continue
        histories, blocked, relevant = histories.take(live), blocked.take(live), relevant.take(live)
        asked = codes[rows[live]]
        own = contexts[asked & 0xFFFFFFFF] if contexts.width else contexts
        requests = records.requests(people.names.gather(asked >> 32), own)
        listed = pipeline.short_list(requests, histories, blocked, k)
        scores = pipeline.scores(requests, histories, listed)
        lists = [listed.weighted(each).best(k) for each in scores]
        lists.append(pipeline.retrieval.leading(pipeline.retrieval.popular, blocked, k, len(records.items)))
        part = {
            "person": asked >> 32,
            "listed": relevant.weighted(listed.find(relevant) >= 0).sums() / relevant.lengths,
        }
        for order, ranked in zip(_ORDERS, lists, strict=True):
            figures = ndcg_and_recall(ranked, relevant.find(ranked) >= 0, relevant.lengths, k)
            part[f"{order} ndcg"], part[f"{order} recall"] = figures
            shown[order][ranked.columns] = True
        varieties.append([diversity(ranked, pipeline.retrieval.vectors.items) for ranked in lists])
        parts.append(pl.DataFrame(part))
    if not parts:
        raise WideDeepError(
            "Each of these rows names an item that its user had in training, and such items are not recommended. "
            "Measure on later rows, or count repeats with `seen` (--seen)."
        )
    table = pl.concat(parts).group_by("person", maintain_order=True).mean()
    means, figures_of = table.mean().row(0, named=True), {}
    for order, variety in zip(_ORDERS, map(np.concatenate, zip(*varieties, strict=True)), strict=True):
        figures_of[order] = {
            "ndcg": means[f"{order} ndcg"],
            "recall": means[f"{order} recall"],
            "coverage": float(shown[order][1:].mean()),
            "diversity": float(variety.mean()) if len(variety) else float("nan"),
        }
    summary = figures_of.pop("ranker") | {
        "shortlist_recall": means["listed"],
        "k": k,
        "rows": frame.height,
        "users": table.height,
        "unknown": {
            roles.user: float((users[table["person"].to_numpy()] == 0).mean()),
            roles.item: float((items >= len(records.items)).mean()),
        },
    }
    by_user = {
        "user": people.names.gather(table["person"]),
        "ndcg": table["ranker ndcg"],
        "recall": table["ranker recall"],
    }
    return Measured(pl.DataFrame(by_user), summary | figures_of)
