"""Items as their side features: how well one matches a history, which is all that is known of a new one."""

from functools import cached_property

import numpy as np

from widedeep.batch import Floats, Ids, Keyed, span_positions
from widedeep.features.keys import MISSING
from widedeep.features.schema import Schema
from widedeep.recommend.sparse import Multiplier, Sparse, repeated

MOST_AFFINITIES = 6  # features beyond these share one
_BINS, _TASTES, _NEW_A_TOKEN, _NEW_A_REQUEST = 10, 32, 200, 20


class Content:
    """A *token* is a category's value, a list's item, a number's decile or a vector's dimension."""

    def __init__(self, schema: Schema, keyed: Keyed, new: np.ndarray, threads: int) -> None:
        """`keyed` has a row for each item, and its first category is the id. `new` marks those that no one has had."""
        self.items, self._new = keyed.rows, new
        features = _tokens(schema, keyed)
        self.affinities = min(len(features), MOST_AFFINITIES)
        widths = [int(tokens.columns.max(initial=0)) + 1 for tokens in features]
        self._groups: Ids = np.repeat(np.arange(len(features), dtype=np.int32) % MOST_AFFINITIES, widths)
        self._by_token, self._by_item = Multiplier(sum(widths), threads), Multiplier(self.items, threads)
        if features:
            rows = np.concatenate([tokens.rows for tokens in features])
            firsts, order = np.cumsum([0, *widths]), np.argsort(rows, kind="stable")
            columns = np.concatenate([t.columns + first for t, first in zip(features, firsts, strict=False)])
            values = np.concatenate([tokens.values for tokens in features])
            self._tokens = Sparse.of(rows[order], columns[order], values[order], self.items)

    def affinity(self, histories: Sparse, pairs: Sparse) -> Floats:
        """[pairs, affinities]: for each feature, the item's mean cosine with the history's items."""
        if not self.affinities:
            return np.zeros((len(pairs.columns), 0), np.float32)
        return self._by_token.overlap(_means(histories), self._tokens, pairs, self._groups, self.affinities)

    def new_items(self, histories: Sparse, blocked: Sparse) -> Sparse:
        """The new items that share most with each history."""
        nothing = repeated(np.zeros(0), histories.height)
        if not self.affinities:
            return nothing
        tastes = self._by_token.best(_means(histories), self._tokens, nothing, _TASTES)
        return self._by_item.best(tastes, self._new_by_token, blocked, _NEW_A_REQUEST)

    @cached_property
    def _new_by_token(self) -> Sparse:
        """The last in the table are taken for the newest."""
        tokens = self._tokens
        return tokens.where(np.repeat(self._new, tokens.lengths)).transposed(len(self._groups)).last(_NEW_A_TOKEN)


def _means(histories: Sparse) -> Sparse:
    return histories.weighted(1 / np.repeat(histories.lengths, histories.lengths))


def _tokens(schema: Schema, keyed: Keyed) -> list[Sparse]:
    """For each feature, the items as rows of length 1."""
    items, features = np.arange(keyed.rows), []
    for keys in keyed.keys[1:]:
        features.append(_by_rarity(items[keys != MISSING], keys[keys != MISSING], keyed.rows))
    for spans in keyed.spans.transpose(1, 0, 2):
        owners = np.repeat(items, spans[:, 1] - spans[:, 0])
        features.append(_by_rarity(owners, keyed.items[span_positions(spans)], keyed.rows))
    for values in keyed.numbers:
        present = np.flatnonzero(~np.isnan(values))
        deciles = np.sort(values[present]).searchsorted(values[present]) * _BINS // max(len(present), 1)
        features.append(Sparse.of(present, deciles, 1, keyed.rows))
    for vectors in np.split(keyed.vectors, np.cumsum([f.width for f in schema.vectors], dtype=int), 1)[:-1]:
        features.append(repeated(np.arange(vectors.shape[1]), keyed.rows).weighted(vectors.ravel()))
    lengths = (np.sqrt(np.bincount(f.rows, np.square(f.values, dtype=np.float64), f.height)) for f in features)
    return [f.weighted(f.values / length.clip(1e-30)[f.rows]) for f, length in zip(features, lengths, strict=True)]


def _by_rarity(owners: np.ndarray, keys: np.ndarray, items: int) -> Sparse:
    """Weighted by inverse document frequency."""
    _, tokens, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return Sparse.of(owners, tokens, np.log1p(items / counts[tokens]), items)
