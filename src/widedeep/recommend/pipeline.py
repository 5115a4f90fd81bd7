"""Retrieval, then ranking, for numbered users and items."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widedeep.batch import Floats, Keyed
from widedeep.recommend.content import Content
from widedeep.recommend.log import Histories
from widedeep.recommend.ranker import Pairs, Ranker
from widedeep.recommend.records import Records
from widedeep.recommend.retrieval import ORDER, Retrieval
from widedeep.recommend.sparse import Sparse

PAIRS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Pipeline:
    records: Records
    retrieval: Retrieval
    ranker: Ranker
    now: float  # when the log ends
    threads: int

    @cached_property
    def content(self) -> Content:
        return content_of(self.records, self.retrieval, self.threads)

    def histories(self, users: np.ndarray) -> Histories:
        return self.records.log.histories(self.records.log.spans(users), self.now)

    def short_list(self, requests: Keyed, histories: Histories, blocked: Sparse, k: int) -> Sparse:
        return self.retrieval.short_list(requests, histories, self.content, blocked, k)

    def scores(self, requests: Keyed, histories: Histories, pairs: Sparse) -> tuple[Floats, Floats]:
        """The ranker's score of each pair, and retrieval's."""
        scores, orders = np.empty((2, len(pairs.columns)), np.float32)
        for first in range(0, len(scores), PAIRS_AT_ONCE):
            part = slice(first, first + PAIRS_AT_ONCE)
            some = Sparse((pairs.starts - first).clip(0, PAIRS_AT_ONCE), pairs.columns[part], pairs.values[part])
            signals = self.retrieval.signals(requests, histories, self.content, some)
            new = self.retrieval.is_new(some.columns)
            keyed = Pairs.of(requests, histories.seen, some).keyed(self.records.catalogue, new)
            scores[part], orders[part] = self.ranker.score(keyed, signals, self.threads), signals[:, ORDER]
        return scores, orders


def content_of(records: Records, retrieval: Retrieval, threads: int) -> Content:
    new = retrieval.is_new(np.arange(len(records.items), dtype=np.int32))
    return Content(records.roles.of_items, records.catalogue, new, threads)
