"""Numbers by rank: one search places a value among the training quantiles, and tables give its scale and bins."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from widedeep.batch import Doubles, Floats, Ids, Indices
from widedeep.kernels.jit import inline, kernel

FINE, COARSE = range(2)
"""Fine bins stand for a number alone, and coarse ones for it in a cross."""

MISSING_BIN, FIRST_BIN = 1, 2
LARGEST = 1e9  # unscaled numbers are clipped here, so that scores stay finite
_QUANTILES = 1024
_OWN_VALUES, _BINS = (255, 12), (32, 12)  # by level: the most values that get a bin each, and else how many bins


class Scale(NamedTuple):
    """A value's rank is the count of `edges` at or below it. One more rank, the last, is for a missing value."""

    edges: Doubles  # [ranks - 2]
    scaled: Floats  # [ranks]; the last is the median's
    bins: Ids  # [ranks, 2]: by level

    def bin_count(self, level: int) -> int:
        return int(self.bins[:, level].max()) + 1


def fit_scale(sample: Doubles, scaling: str, even: bool) -> Scale:
    """With "quantile" scaling a value gets the share of values below it, counting half of its ties, on 0 to 1.

    With `even`, heavy ties take less of the range (each rank's share is its root), which leaves more for the rest.
    """
    values = np.sort(sample[~np.isnan(sample)])
    if not len(values):
        values = np.zeros(1)
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    if len(firsts) > _QUANTILES:
        picked = values[np.arange(_QUANTILES) * len(values) // _QUANTILES]
        firsts = np.unique(np.searchsorted(values, picked))
    # Edges lie between neighbouring values, so that a value rounded to float32 keeps its rank.
    edges = values[firsts[1:]] / 2 + values[firsts[1:] - 1] / 2
    shares = np.diff(firsts, append=len(values)) / len(values)
    middles = shares.cumsum() - shares / 2

    bins = np.full((len(firsts) + 1, 2), MISSING_BIN, np.int32)
    for level in (FINE, COARSE):
        groups = firsts if len(firsts) <= _OWN_VALUES[level] else (middles * _BINS[level]).astype(int)
        bins[:-1, level] = FIRST_BIN + np.unique(groups, return_inverse=True)[1]

    spacing = np.sqrt(shares).cumsum() - np.sqrt(shares) / 2 if even else middles
    scaled = (spacing - spacing[0]) / (np.ptp(spacing) or 1)
    median = values[len(values) // 2]
    fill = np.clip(median, -LARGEST, LARGEST) if scaling == "none" else scaled[np.searchsorted(edges, median, "right")]
    return Scale(edges, np.append(scaled, fill).astype(np.float32), bins)


@kernel
def encode_numbers(
    values: Doubles, plan: Indices, edges: Doubles, scaled: Floats, bins: Ids, raw: bool, numbers: Floats, ids: Ids,
    ranks: Indices,
) -> None:  # fmt: skip
    """Write each number's scaled value, missing flag and bins. `ranks` is room for the rows that are done at once.

    A row of `plan` is: first edge, count of edges, first rank, the flag's column and the columns of the two bins,
    each -1 for none.
    """
    for begin in range(0, values.shape[1], len(ranks)):
        for number in range(len(values)):
            first_edge, count, first_rank, flag = plan[number, 0], plan[number, 1], plan[number, 2], plan[number, 3]
            block = values[number, begin : begin + len(ranks)]
            _search(edges[first_edge : first_edge + count], block, ranks)
            for row in range(begin, begin + len(block)):
                value, rank = block[row - begin], ranks[row - begin]
                missing = np.isnan(value)
                place = uint64(first_rank + (count + 1 if missing else rank))
                numbers[row, number] = min(max(value, -LARGEST), LARGEST) if raw and not missing else scaled[place]
                if flag >= 0:
                    numbers[row, flag] = missing
                for level in range(2):
                    if plan[number, 4 + level] >= 0:
                        ids[row, plan[number, 4 + level]] = bins[place, level]


@inline
def _search(edges: Doubles, values: Doubles, ranks: Indices) -> None:
    """Count the edges at or below each value. All bisections advance together, so that none waits on its own loads."""
    for row in range(len(values)):
        ranks[row] = 0
    left = len(edges) + 1
    while left > 1:
        half = left >> 1
        for row in range(len(values)):
            ranks[row] += half & -int64(edges[uint64(ranks[row] + half - 1)] <= values[row])
        left -= half
