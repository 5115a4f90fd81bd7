"""What users can do with a recommender."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import numpy as np
import polars as pl

from widedeep import store
from widedeep.config import Options
from widedeep.data.output import check_output, mode_of
from widedeep.data.source import Data, Source
from widedeep.errors import WideDeepError
from widedeep.messages import say
from widedeep.model.reading import check_overlap, open_like
from widedeep.model.tensors import Tensors, writable
from widedeep.recommend.evaluation import Measured, measure
from widedeep.recommend.ids import IdTable, listed, narrowed
from widedeep.recommend.log import Histories, Log
from widedeep.recommend.pipeline import PAIRS_AT_ONCE, Pipeline
from widedeep.recommend.reading import are_in, read_interactions, read_tables, times_of, with_tables
from widedeep.recommend.request import Choices, answer, checked_context, checked_k, kept_columns
from widedeep.recommend.retrieval import short_list_size
from widedeep.recommend.sparse import repeated, union
from widedeep.recommend.storage import Description, pack, unpack
from widedeep.recommend.summary import summarise


class Recommender:
    """Get one from `widedeep.train` or `widedeep.load`. It never changes, so many threads may use it at once."""

    def __init__(
        self, description: Description, pipeline: Pipeline, sources: Sequence[Path] = (), mode: int = 0o666
    ) -> None:
        self.description, self.pipeline = description, pipeline
        self.sources, self.mode = [path.resolve() for path in sources], mode

    @property
    def options(self) -> Options:
        return self.description.options

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        context: Mapping[str, Any] | None = None,
        candidates: Any = None,
        allow: Any = None,
        deny: Any = None,
        seen: bool = False,
        keep: str | Sequence[str] = (),
    ) -> pl.DataFrame:
        """The best `k` items for each user, or for all users: user, item, rank (from 1) and score.

        `history` lists items, oldest first, that stand in for the stored ones; with it, `users` may be left out.
        `candidates` takes the short list's place, and may name unknown items. Only items in `allow`, and none in
        `deny`, are returned; nor, without `seen`, those in the history. `keep` adds columns of the item table.
        """
        choices = Choices(history, context, candidates, allow, deny, seen, keep)
        return pl.concat(self.recommend_frames(users, k, **choices._asdict()))

    def recommend_frames(self, users: Any = None, k: int = 10, **choices: Any) -> Iterator[pl.DataFrame]:
        """The same, a few hundred users at a time."""
        history, context, candidates, allow, deny, seen, keep = Choices.of(choices)
        pipeline, records = self.pipeline, self.pipeline.records
        k, kept = checked_k(k), kept_columns(keep, records.item_table)
        context = checked_context(context, records.request_columns)
        if users is None:
            users = records.users.names[1:] if history is None else records.users.names[:1]
        users, names, own = listed(users, "users"), records.items.names, None
        had = None if history is None else records.items.numbers(listed(history, "history"))
        denied = records.items.numbers(listed(() if deny is None else deny, "deny"))
        if candidates is not None:
            names = narrowed(listed(candidates, "candidates"), allow, deny, None if seen else history)
            own, denied = records.items.numbers(names), denied[:0]
        elif allow is not None:
            own = np.unique(records.items.numbers(listed(allow, "allow")))
            own = own[own > 0]
            names = names.gather(own)

        size = short_list_size(k) if own is None else len(own)
        step = max(PAIRS_AT_ONCE // (1 + size + len(denied) + (0 if had is None else len(had))), 1)
        for first in range(0, max(len(users), 1), step):
            some = users[first : first + step]
            numbers, requests = records.users.numbers(some), records.live_requests(some, context)
            histories = pipeline.histories(numbers) if had is None else Histories.of_items(had[had > 0], len(some))
            blocked = repeated(denied[denied > 0], len(some))
            blocked = blocked if seen else union(blocked, histories.seen)
            if own is None:
                pairs = places = pipeline.short_list(requests, histories, blocked, k)
            else:
                pairs = repeated(own, len(some))
                free = blocked.find(pairs) < 0
                pairs, places = pairs.where(free), repeated(np.arange(len(own)), len(some)).where(free)
            scores, _ = pipeline.scores(requests, histories, pairs)
            yield answer(some, names, places.weighted(scores).best(k), kept, records.item_table)

    def evaluate(self, data: Data, k: int = 20, *, seen: bool = False, **reading: Any) -> dict[str, Any]:
        """NDCG, recall, coverage and diversity at `k`; the same for retrieval's order and for popularity.

        Items that a user had in training are neither recommended nor counted, unless `seen`.
        """
        return self._measure(data, k, seen, reading).summary

    def user_scores(self, data: Data, k: int = 20, *, seen: bool = False, **reading: Any) -> pl.DataFrame:
        """What `evaluate` averages: user, ndcg and recall."""
        return self._measure(data, k, seen, reading).by_user

    def share_seen(self, data: Data, **reading: Any) -> float:
        """The share of these interactions that are in the model's log: by user, item and, if both have it, time."""
        records, roles = self.pipeline.records, self.description.roles
        frame, log = self._read(data, reading), records.log
        if roles.time in frame.columns:
            times = times_of(frame, roles)
        else:
            times, log = np.zeros(frame.height), log._replace(times=np.zeros(len(log.users)))
        users, items = records.users.numbers(frame[roles.user]), records.items.numbers(frame[roles.item])
        return float(are_in(Log(users, items, times, users), log).mean())

    def forget(self, users: Any) -> "Recommender":
        """A copy without these users' ids, histories and rows of the user table. What items learned from them stays."""
        before = self.pipeline.records
        after = before.without(listed(users, "users"))
        say(f"The model had {before.sizes}, and the copy has {after.sizes}.")
        return Recommender(self.description, replace(self.pipeline, records=after), self.sources, self.mode)

    def with_tables(
        self,
        user_table: Data | None = None,
        item_table: Data | None = None,
        *,
        encoding: str = "utf-8",
        check: bool = True,
    ) -> "Recommender":
        """As `Model.with_tables`. The item table's new items can be recommended."""
        records, roles = self.pipeline.records, self.description.roles
        tables, paths = read_tables({roles.user: user_table, roles.item: item_table}, encoding, records)
        for option, key, data in (("user_table", roles.user, user_table), ("item_table", roles.item, item_table)):
            if check and data is not None:
                check_overlap(tables[key], records.tables[key], option)
        records = replace(records, items=IdTable(records.items.names[: self.pipeline.retrieval.items]))
        pipeline = replace(self.pipeline, records=with_tables(records, tables))
        pipeline.records.check_tables()
        return Recommender(self.description, pipeline, self.sources + paths, self.mode & mode_of(paths))

    def open(self, data: Data, reading: Mapping[str, Any]) -> Source:
        """Open interactions to measure on."""
        if self.options.where and not (reading.get("where") or isinstance(data, Source)):
            say(f"Every row counts as a liking. To pick rows as training did, give `where`: {self.options.where}")
        return open_like(self.options, data, reading, self.description.columns)

    def describe(self) -> dict[str, Any]:
        """Roles, sizes, options and history, and what raw data the file holds, as plain values."""
        return summarise(self.description, self.pipeline)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. It is no more widely readable than the data that the model came from."""
        check_output(path, self.sources)
        store.write(path, self.description, pack(self.pipeline), self.mode)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise WideDeepError(
            "This needs a model trained with a `label`, and this one is a recommender, which only orders items. "
            "It can `recommend` (with `candidates`, among items of your own), be evaluated and be served."
        )

    predict = predict_frames = rank = explain = importance = rules = embeddings = export = to_torch = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (msgspec.json.encode(self.description), pack(self.pipeline), self.mode, self.pipeline.threads)

    def __repr__(self) -> str:
        return f"<widedeep.Recommender: {self.pipeline.records.sizes}>"

    def _read(self, data: Data, reading: Mapping[str, Any]) -> pl.DataFrame:
        roles, source = self.description.roles, self.open(data, reading)
        others = [name for name in (roles.time, *roles.context) if name in source.columns]
        return read_interactions(source, [roles.user, roles.item, *map(str, others)], roles.user, roles.item)

    def _measure(self, data: Data, k: int, seen: bool, reading: Mapping[str, Any]) -> Measured:
        return measure(self.pipeline, self._read(data, reading), checked_k(k), seen)


def restore(file: store.File, threads: int) -> Recommender:
    description = file.description(Description)
    with file.checking():
        return Recommender(description, unpack(description, file.tensors, threads), mode=mode_of([file.path]))


def _unpickle(described: bytes, tensors: Tensors, mode: int, threads: int) -> Recommender:
    description = msgspec.json.decode(described, type=Description)
    return Recommender(description, unpack(description, writable(tensors), threads), mode=mode)
