"""What is popular among requests that share a category's value, such as a country or a device."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Keyed, Keys
from widedeep.features.keys import MISSING
from widedeep.recommend.log import Log
from widedeep.recommend.records import Records
from widedeep.recommend.sparse import Sparse

_FEWEST_USERS = 5  # so that no segment is one person's history
_MOST_ITEMS, _MOST_CELLS = 2000, 5_000_000


class Segments(NamedTuple):
    keys: Keys  # sorted
    table: Sparse  # [segments, items]: log(1 + interactions / (1 + those that overall popularity predicts))

    @staticmethod
    def fit(records: Records, log: Log, seed: int) -> "Segments":
        features = len(records.roles.of_requests.categories)
        if not features:
            return Segments(np.zeros(0, np.uint64), Sparse.of_codes(np.zeros(0, np.int64), 0))
        log = log.take(np.random.default_rng([seed, 25]).permutation(len(log.users))[: _MOST_CELLS // features])
        rows, cells = _cells(records.logged_requests(log.users, log.contexts))
        keys, segments = np.unique(cells, return_inverse=True)
        large = np.flatnonzero(Sparse.of_codes(segments << 32 | log.users[rows], len(keys)).lengths >= _FEWEST_USERS)
        counts = Sparse.of_codes(segments << 32 | log.items[rows], len(keys)).take(large)
        expected = counts.sums()[counts.rows] * np.bincount(log.items)[counts.columns] / len(log.items)
        return Segments(keys[large], counts.weighted(np.log1p(counts.values / (1 + expected))).best(_MOST_ITEMS))

    def of(self, requests: Keyed) -> Sparse:
        """[requests, segments]"""
        rows, cells = _cells(requests)
        places = self.keys.searchsorted(cells)
        known = (places < len(self.keys)) & (np.append(self.keys, np.uint64(0))[places] == cells)
        return Sparse.of(rows[known], places[known], 1, requests.rows)


def _cells(requests: Keyed) -> tuple[np.ndarray, Keys]:
    """The row of each value that is not missing, and its key, made to differ between features."""
    rows, features = np.nonzero(requests.keys.T != MISSING)
    return rows, requests.keys[features, rows] + features.astype(np.uint64)
