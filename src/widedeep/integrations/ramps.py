"""The deep part's numeric inputs as one elementwise formula, for runtimes that work on whole arrays."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Floats, Indices
from widedeep.network.layout import Layout


class Ramps(NamedTuple):
    """For each input column: clip(numbers[:, index] * slope - start, -limit, limit)."""

    indices: Indices
    slopes: Floats
    starts: Floats
    limits: Floats


def ramps_of(layout: Layout) -> Ramps:
    """A number without ramps passes unchanged."""
    columns = [
        (slot.index, slot.ramps, ramp + 0.5, 0.5) if slot.ramps else (slot.index, 1, 0, np.inf)
        for slot, _, _, width in layout.numbers
        for ramp in range(width)
    ]
    indices, *rest = np.array(columns, np.float32).reshape(-1, 4).T.copy()
    return Ramps(indices.astype(np.int64), *rest)
