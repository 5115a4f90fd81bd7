"""How good ranked lists are."""

import numpy as np

from widedeep.batch import Doubles, Floats, Indices
from widedeep.recommend.sparse import Sparse


def ndcg_and_recall(ranked: Sparse, hits: np.ndarray, relevant: Indices, k: int) -> tuple[Doubles, Doubles]:
    """For each list of up to `k` items. The ideal list starts with min(k, relevant) hits."""
    gains = np.bincount(ranked.rows, hits / np.log2(ranked.places() + 2), ranked.height)
    ideal = np.cumsum(1 / np.log2(np.arange(min(k, relevant.max())) + 2))
    return gains / ideal[np.minimum(relevant, k) - 1], np.bincount(ranked.rows, hits, ranked.height) / relevant


def diversity(ranked: Sparse, vectors: Floats) -> Doubles:
    """For each list with two or more items that have vectors: one less the mean cosine between them."""
    ranked = ranked.where(ranked.columns < len(vectors))
    ranked = ranked.where(np.count_nonzero(vectors[ranked.columns], axis=1) > 0)
    ranked = ranked.take(np.flatnonzero(ranked.lengths > 1))
    if not ranked.height:
        return np.zeros(0)
    units = vectors[ranked.columns].astype(np.float64)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    sizes = ranked.lengths
    return 1 - (np.square(np.add.reduceat(units, ranked.starts[:-1])).sum(1) - sizes) / (sizes * (sizes - 1))
