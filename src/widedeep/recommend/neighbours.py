"""Item-to-item tables: row i says how much having item i speaks for each other item."""

import numpy as np
from numba import uint32

from widedeep.batch import Floats, Indices
from widedeep.kernels.jit import kernel
from widedeep.recommend.sparse import Multiplier, Sparse

_RIDGE = 20.0
_MOST_HEAD, _REGRESSION_NEIGHBOURS = 6144, 512
_REGRESSION_ITEMS = 1000  # the latest of each user's
_WALK_USERS, _WALK_ITEMS = 200, 300  # the latest ones that a walk steps to, which keeps its cost linear
_POPULARITY_PENALTY = 0.4
_ROWS_AT_ONCE = 32_768


def regression_neighbours(owned: Sparse, popularity: np.ndarray, reach: float) -> Sparse:
    """EASE (Steck 2019): each item regressed on all the others, among the most popular ones.

    Their number grows as the cube root of the log's length, up to a limit, so time grows as the log does.
    """
    owned = owned.last(_REGRESSION_ITEMS)
    size = min(int(reach * 42 * len(owned.columns) ** (1 / 3)), _MOST_HEAD)
    head = np.sort(np.argsort(-popularity, kind="stable")[: min(size, np.count_nonzero(popularity))])
    place_of = np.full(len(popularity), -1, np.int32)
    place_of[head] = np.arange(len(head))
    places = place_of[owned.columns]
    gram = np.zeros((len(head), len(head)), np.float32)
    weights = np.sqrt(owned.values / np.sqrt(np.repeat(owned.sums(), owned.lengths)))  # heavy users count for less
    _count_pairs(owned._replace(columns=places).weighted(weights).where(places >= 0), gram)
    gram[np.diag_indices(len(head))] += _RIDGE
    _invert(gram)
    gram /= -np.diag(gram)
    np.fill_diagonal(gram, 0)
    weakest = max(len(head) - _REGRESSION_NEIGHBOURS, 0)
    floors = [np.partition(np.abs(row), weakest)[weakest] for row in gram]
    rows, columns = _strongest(gram, np.maximum(floors, 1e-6, dtype=np.float32))
    return Sparse.of(head[rows], head[columns], gram[rows, columns], len(popularity))


def walk_neighbours(owned: Sparse, multiplier: Multiplier, items: int) -> Sparse:
    """RP3-beta (Paudel et al. 2016): the chance of walking from an item to a user to an item, less popularity."""
    owned = owned.last(_WALK_ITEMS)
    mass = np.bincount(owned.columns, owned.values, items)
    to_items = owned.weighted(
        owned.values / np.repeat(owned.sums(), owned.lengths) / (1 + mass[owned.columns]) ** _POPULARITY_PENALTY
    )
    owners = owned.transposed(items)
    count, parts = int(np.clip(16 * len(owned.columns) // items, 16, 128)), []
    for first in range(0, items, _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, items))
        to_users = owners.take(rows).best(_WALK_USERS)
        to_users = to_users.weighted(to_users.values / np.repeat(1 + to_users.sums(), to_users.lengths))
        parts.append(multiplier.best(to_users, to_items, Sparse.of(rows - first, rows, 1, len(rows)), count))
    return Sparse.stacked(parts)


def _strongest(weights: Floats, floors: Floats) -> tuple[Indices, Indices]:
    return np.divmod(np.flatnonzero(np.abs(weights) >= floors[:, None]), len(weights))


def _invert(matrix: Floats) -> None:
    """Invert a positive definite matrix in place, by halves. NumPy's own works in float64, five times slower."""
    half = len(matrix) // 2
    if half < 48:
        matrix[:] = np.linalg.inv(matrix)
        return
    first, across, second = matrix[:half, :half], matrix[:half, half:], matrix[half:, half:]
    _invert(first)
    solved = first @ across
    second -= across.T @ solved
    _invert(second)
    across[:] = -solved @ second
    first -= across @ solved.T
    matrix[half:, :half] = across.T


@kernel
def _count_pairs(owned: Sparse, gram: Floats) -> None:
    for user in range(len(owned.starts) - 1):
        start, stop = owned.starts[user], owned.starts[user + 1]
        items, weights = owned.columns[start:stop], owned.values[start:stop]
        for first in range(len(items)):
            row, weight = gram[items[first]], weights[first]
            for second in range(len(items)):
                row[uint32(items[second])] += weight * weights[second]
