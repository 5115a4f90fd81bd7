"""The Wide & Deep network that orders a short list, and what it reads for a pair of request and item."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Batch, Floats, Ids, Indices, Keyed, compact
from widedeep.features.encoder import Encoder
from widedeep.features.keys import MISSING
from widedeep.network.layout import Layout
from widedeep.network.scorer import Scorer
from widedeep.network.weights import Weights
from widedeep.recommend.retrieval import ORDER
from widedeep.recommend.sparse import Sparse

HISTORY = 12
"""The network reads this many of the latest items. The sources' scores speak for the rest."""

_ORDER_SLOPE = 2.0  # about how far a logit moves with retrieval's order


class Pairs(NamedTuple):
    requests: Keyed
    history: Indices  # [requests, 2]: spans of `history_items`
    history_items: Ids
    rows: Indices  # [pairs]: the request
    items: np.ndarray  # [pairs]

    @staticmethod
    def of(requests: Keyed, seen: Sparse, pairs: Sparse) -> "Pairs":
        history = seen.last(HISTORY)
        return Pairs(requests, history.spans, history.columns, pairs.rows, pairs.columns)

    def keyed(self, catalogue: Keyed, as_new: np.ndarray | None = None) -> Keyed:
        """The item's features, then the request's, then its history. A request's pairs share its lists."""
        items, asking = compact(catalogue.take(self.items)), self.requests.take(self.rows)
        if as_new is not None:
            items.keys[0, as_new] = MISSING
        history, before = catalogue.keys[0, self.history_items], len(items.items) + len(asking.items)
        return Keyed(
            np.concatenate([items.keys, asking.keys]),
            np.concatenate([items.spans, asking.spans + len(items.items), self.history[self.rows, None] + before], 1),
            np.concatenate([items.items, asking.items, history]),
            np.concatenate([items.item_weights, asking.item_weights, np.ones(len(history), np.float32)]),
            np.concatenate([items.numbers, asking.numbers]),
            np.concatenate([items.vectors, asking.vectors], 1),
        )


def encode(encoder: Encoder, standard: Floats, keyed: Keyed, signals: Floats) -> Batch:
    """The signals follow the encoder's numbers. `standard` has a row of their means and one of their factors."""
    batch = Batch.join([encoder.encode(piece) for _, piece in encoder.pieces(keyed)])
    return batch._replace(
        numbers=np.concatenate([batch.numbers, ((signals - standard[0]) * standard[1]).clip(-6, 6)], 1)
    )


def blend(logits: Floats, signals: Floats, trust: float) -> Floats:
    return trust * logits + (1 - trust) * _ORDER_SLOPE * signals[:, ORDER]


class Ranker:
    def __init__(self, encoder: Encoder, standard: Floats, layout: Layout, weights: Weights, trust: float) -> None:
        """`trust` is the network's share of a score, as held-out users bore out. Retrieval's order has the rest."""
        self.encoder, self.standard, self.layout, self.weights, self.trust = encoder, standard, layout, weights, trust
        self._scorer = Scorer(layout, weights)

    def score(self, keyed: Keyed, signals: Floats, threads: int) -> Floats:
        if not (self.trust and keyed.rows):
            return blend(signals[:, ORDER], signals, 0.0)
        logits = self._scorer.logits(encode(self.encoder, self.standard, keyed, signals), threads)
        return blend(logits[:, 0], signals, self.trust)
