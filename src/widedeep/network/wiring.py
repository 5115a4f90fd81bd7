"""A layout as the arrays that kernels read, and the buffers that they work in.

Every option is a run-time value here, so that one compiled kernel serves every model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widedeep.batch import Batch, Floats, Ids, Indices, Keys
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.vector import LANES, padded
from widedeep.network.layout import Layout, Placed, Slot

CHUNK = 128
"""Rows go through the network this many at a time, so that their activations stay in the cache."""

LOOK_AHEAD = 32
"""How many touches ahead to prefetch. Lists of touches have this much spare room, whatever it holds."""

ENTRY, PLACE, OWNER = range(3)
"""What a touch holds: its table row, its place in the chunk's flat values, and its row of the chunk."""

ID, LIST, NUMBER, BIAS = range(4)
_KINDS = {"id": ID, "list": LIST, "number": NUMBER}


class Wiring(NamedTuple):
    embedded: Indices  # [slots, 4]: kind, index in the batch, first table row, input column
    wide: Indices
    counted: Indices
    numbers: Indices  # [numbers, 3]: index in the batch, input column, ramps
    layers: Indices  # [layers, 4]: inputs, units, start in the weights, first column in `Scratch.kept`
    runs: Indices  # [runs, 2]: the ranges of input columns that these slots can fill
    pair_column: int  # or -1
    learned_width: int
    paired: bool  # products are in bfloat16


class Scratch(NamedTuple):
    """One set of buffers for each lane, along the first axis."""

    inputs: Floats  # [lanes, CHUNK, widest], as `sums` is, so that a touch has one place in both
    sums: Floats  # [lanes, CHUNK, widest]: the latest product
    across: Floats  # [lanes, CHUNK, widest]: the next product's left operand
    kept: Floats  # [lanes, CHUNK, all layers' inputs]: for the weights' gradients; paired by row in bfloat16
    logits: Floats  # [lanes, CHUNK, outputs]
    touches: Ids  # [lanes, 3, 3, room]: for the embeddings, wide part and statistics: ENTRY, PLACE and OWNER
    scales: Floats  # [lanes, 3, room]
    touched: Indices  # [lanes, 16]: how many touches each of the three has


class Noise(NamedTuple):
    """What makes training differ from scoring. An empty array turns its effect off."""

    seeds: Keys  # [rows]
    folds: Ids  # [rows]: which version of the statistics each row sees
    fold_count: int
    rarity: Floats  # [embedding rows]: the chance that the id is hidden as unknown


NO_NOISE = Noise(np.zeros(0, np.uint64), np.zeros(0, np.int32), 1, np.zeros(0, np.float32))

FIRST_LAYER, LOGITS, EMBEDDING_SUM, EMBEDDING_SQUARES = range(4)
"""The rows of a carry: what the slots that a wiring leaves out add to each sum."""


def wire(layout: Layout, paired: bool, keep: Callable[[Slot], bool] = lambda _: True, context: bool = False) -> Wiring:
    """Connect the slots that `keep` picks. A context leaves the bias and the pair term to its candidates."""

    def picked(places: list[Placed]) -> list[Placed]:
        return [placed for placed in places if keep(placed.slot)]

    def lookups(places: list[Placed]) -> list[tuple[int, ...]]:
        return [(_KINDS[p.slot.kind], p.slot.index, p.row, p.column) for p in picked(places)]

    filled = np.zeros(layout.layers[0].inputs if layout.layers else 0, bool)
    for placed in picked(layout.embedded + layout.numbers + layout.counted):
        filled[placed.column : placed.column + placed.width] = True
    filled[layout.pair_column : layout.learned_width] = not context
    runs = LANES * np.flatnonzero(np.diff(filled.reshape(-1, LANES).any(1), prepend=False, append=False))
    kept_columns = np.cumsum([0] + [layer.inputs for layer in layout.layers])
    return Wiring(
        embedded=_table(lookups(layout.embedded), 4),
        wide=_table(lookups(layout.wide) + [(BIAS, 0, 0, 0)] * (bool(layout.wide) and not context), 4),
        counted=_table(lookups(layout.counted), 4),
        numbers=_table([(p.slot.index, p.column, p.slot.ramps) for p in picked(layout.numbers)], 3),
        layers=_table([(*layer, column) for layer, column in zip(layout.layers, kept_columns, strict=False)], 4),
        runs=runs.reshape(-1, 2),
        pair_column=layout.pair_column if layout.pair_term else -1,
        learned_width=padded(layout.learned_width),
        paired=paired,
    )


def _table(rows: list[tuple[int, ...]], width: int) -> Indices:
    return np.array(rows, np.int64).reshape(-1, width)


def widest(layout: Layout) -> int:
    """A row stride that holds any layer."""
    return _stride(max(*layout.widths, layout.outputs, layout.embedding_dim))


def _stride(width: int) -> int:
    """An odd number of cache lines, so that a column's values do not compete for one cache set."""
    return padded(width) | LANES


def new_carry(layout: Layout) -> Floats:
    carry = aligned_zeros(4, widest(layout))
    carry[LOGITS, : layout.outputs] = layout.offset
    return carry


def new_scratch(layout: Layout, lanes: int, touches: int) -> Scratch:
    """`touches` is the most that one chunk makes of one table."""
    inputs = [layer.inputs for layer in layout.layers]
    return Scratch(
        inputs=aligned_zeros(lanes, CHUNK, widest(layout)),
        sums=aligned_zeros(lanes, CHUNK, widest(layout)),
        across=aligned_zeros(lanes, CHUNK, widest(layout)),
        kept=aligned_zeros(lanes, CHUNK, _stride(sum(inputs))),
        logits=aligned_zeros(lanes, CHUNK, padded(layout.outputs)),
        touches=aligned_zeros(lanes, 3, 3, _stride(touches + LOOK_AHEAD), dtype=np.int32),
        scales=aligned_zeros(lanes, 3, padded(touches)),
        touched=aligned_zeros(lanes, 16, dtype=np.int64),
    )


def most_touches(layout: Layout, batch: Batch, order: Indices, rows: int) -> int:
    """A bound on the touches of one table that any `rows` neighbours in `order` make."""
    touches = rows * (len(layout.slots) + 1)
    if batch.spans.size:
        totals = (batch.spans[..., 1] - batch.spans[..., 0]).sum(1)[order].cumsum()
        touches += int(max(totals[:rows].max(initial=0), (totals[rows:] - totals[:-rows]).max(initial=0)))
    return touches
