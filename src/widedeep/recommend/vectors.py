"""Learned item vectors, and the search among them.

They come from implicit alternating least squares (Hu et al. 2008), solved by conjugate gradients (Takacs et al. 2011).
A user's vector is never stored: it is solved from a history when asked for.
"""

from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numba import float32

from widedeep.batch import Floats, Ids
from widedeep.errors import needing
from widedeep.kernels.jit import kernel, routine
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.threads import together
from widedeep.messages import say
from widedeep.recommend.sparse import Sparse

SEARCHED_WHOLE = 20_000
"""Up to this many items, every vector is scored. With more, an index picks about half as many to score."""

_WIDTH, _ROUNDS = 64, 8
_CONFIDENCE, _MOST_RIDGE = np.float32(8.0), 35.0
_STEPS, _STEPS_FROM_ZERO = 3, 8
_ITEMS_A_CELL = 1000


class Vectors:
    def __init__(self, items: Floats, searched: Ids, centroids: Floats, ridge: float, threads: int) -> None:
        """`searched` lists the items that a search can find. With `centroids`, it goes through an index."""
        self.items, self.searched, self.centroids, self._threads = items, searched, centroids, threads
        self.ridge, self._gram = ridge, items.T @ items
        self._system = _with_ridge(self._gram, ridge)

    @staticmethod
    def fit(owned: Sparse, popularity: Floats, seed: int, threads: int, indexed: bool) -> "Vectors":
        owners = owned.transposed(len(popularity))
        users, items = aligned_zeros(owned.height, _WIDTH), aligned_zeros(len(popularity), _WIDTH)
        np.random.default_rng([seed, 20]).standard_normal(out=items, dtype=np.float32)
        items *= 0.1 * (popularity > 0)[:, None]
        ridge = min(0.2 * len(owned.columns) ** 0.5, _MOST_RIDGE)  # a short log's vectors would shrink to nothing
        for _ in range(_ROUNDS):
            _solve_all(owned, items, _with_ridge(items.T @ items, ridge), users, _STEPS, threads)
            _solve_all(owners, users, _with_ridge(users.T @ users, ridge), items, _STEPS, threads)
        searched = np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity)].astype(np.int32)
        centroids = np.zeros((0, _WIDTH), np.float32)
        if len(searched) > SEARCHED_WHOLE and indexed and find_spec("faiss"):
            centroids = _cluster(items[searched], seed)
        elif len(searched) > SEARCHED_WHOLE:
            searched = searched[:SEARCHED_WHOLE]
            if indexed:
                say(f"Vector search covers the {SEARCHED_WHOLE:,} commonest items. widedeep[faiss] searches all.")
        return Vectors(items, searched, centroids, ridge, threads)

    def of_histories(self, histories: Sparse) -> Floats:
        """Scaled so that each one's scores over all items have length 1."""
        users = np.zeros((histories.height, self.items.shape[1]), np.float32)
        _solve_all(histories, self.items, self._system, users, _STEPS_FROM_ZERO, self._threads)
        return users / np.sqrt(np.einsum("ij,ij->i", users @ self._gram, users).clip(1e-20))[:, None]

    def at(self, users: Floats, wanted: Sparse) -> Floats:
        """[entries of `wanted`, 2]: the dot product and the cosine."""
        out = np.empty((len(wanted.columns), 2), np.float32)
        _products(users, self.items, wanted, out)
        return out

    def best(self, users: Floats, blocked: Sparse, count: int) -> Sparse:
        """For each user, the items of the highest positive dot products that are not blocked."""
        depth = min(count + min(int(blocked.lengths.max(initial=0)), 10 * count), len(self.searched))
        if len(self.centroids):
            scores, places = self._index.search(users, depth)
        else:
            scores = users @ self._searched_vectors
            places = np.argpartition(scores, -depth, 1)[:, -depth:]
            scores = np.take_along_axis(scores, places, 1)
        found = Sparse(np.arange(len(users) + 1) * depth, self.searched[places.ravel()], scores.ravel())
        return found.where(found.values > 0).without(blocked).best(count)

    @cached_property
    def _searched_vectors(self) -> Floats:
        return np.ascontiguousarray(self.items[self.searched].T)

    @cached_property
    def _index(self) -> Any:
        """Built from plain arrays, so that a model file holds nothing for Faiss to parse."""
        with needing("faiss"):
            import faiss
        cells = faiss.IndexFlatIP(self.centroids.shape[1])
        cells.add(self.centroids)
        index = faiss.IndexIVFFlat(cells, cells.d, cells.ntotal, faiss.METRIC_INNER_PRODUCT)
        for first in range(0, len(self.searched), 65_536):
            index.add(self.items[self.searched[first : first + 65_536]])
        index.nprobe, index.max_codes = min(cells.ntotal, 64), SEARCHED_WHOLE // 2
        return index


def _cluster(vectors: Floats, seed: int) -> Floats:
    import faiss

    cells = len(vectors) // _ITEMS_A_CELL
    means = faiss.Kmeans(_WIDTH, cells, niter=5, spherical=True, seed=seed % 2**31, max_points_per_centroid=64)
    means.train(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20))
    return np.asarray(means.centroids)


def _with_ridge(gram: Floats, ridge: float) -> Floats:
    return gram + np.float32(ridge) * np.eye(len(gram), dtype=np.float32)


def _solve_all(rows: Sparse, fixed: Floats, system: Floats, solved: Floats, steps: int, threads: int) -> None:
    parts = max(min(threads, rows.height // 16), 1)
    work = aligned_zeros(parts, 4, fixed.shape[1])
    together(partial(_solve, rows, fixed, system, solved, steps, _CONFIDENCE, work, parts), parts)


@routine
def _dot(first: Floats, second: Floats) -> float:
    total = float32(0)
    for column in range(len(first)):
        total += first[column] * second[column]
    return total


@routine
def _apply(
    rows: Sparse, row: int, fixed: Floats, system: Floats, confidence: float, given: Floats, target: float, out: Floats
) -> None:
    """out = A @ given - target * b, where A x = b are this row's normal equations."""
    for column in range(len(out)):
        out[column] = _dot(system[column], given)
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        other, extra = fixed[rows.columns[entry]], confidence * rows.values[entry]
        scale = extra * _dot(other, given) - float32(target) * (float32(1) + extra)
        for column in range(len(out)):
            out[column] += scale * other[column]


@kernel
def _solve(
    rows: Sparse, fixed: Floats, system: Floats, solved: Floats, steps: int, confidence: float,
    work: Floats, parts: int, part: int,
) -> None:  # fmt: skip
    gradient, direction, applied = work[part, 0], work[part, 1], work[part, 2]
    for row in range(part, len(solved), parts):
        if rows.starts[row] == rows.starts[row + 1]:
            continue
        vector, before = solved[row], float32(np.inf)
        _apply(rows, row, fixed, system, confidence, vector, 1.0, gradient)
        for _ in range(steps):
            size = _dot(gradient, gradient)
            if size < 1e-16:
                break
            for column in range(len(vector)):
                direction[column] = gradient[column] + size / before * direction[column]
            _apply(rows, row, fixed, system, confidence, direction, 0.0, applied)
            length, before = size / _dot(direction, applied), size
            for column in range(len(vector)):
                vector[column] -= length * direction[column]
                gradient[column] -= length * applied[column]


@kernel
def _products(users: Floats, items: Floats, wanted: Sparse, out: Floats) -> None:
    for row in range(len(users)):
        length = _dot(users[row], users[row])
        for entry in range(wanted.starts[row], wanted.starts[row + 1]):
            item = items[wanted.columns[entry]]
            out[entry, 0] = _dot(users[row], item)
            out[entry, 1] = out[entry, 0] / np.sqrt(length * _dot(item, item) + float32(1e-20))
