"""Logits for encoded rows. Any number of threads may use one scorer at once."""

from collections.abc import Set
from functools import lru_cache

import numpy as np

from widedeep.batch import Batch, Floats, Indices
from widedeep.config import Precision
from widedeep.errors import WideDeepError
from widedeep.kernels.jit import kernel
from widedeep.kernels.threads import cores, together
from widedeep.kernels.tile import HAS_BFLOAT16
from widedeep.kernels.vector import LANES, aligned_zeros, store
from widedeep.network.forward import embedding_sums, layer_sizes, pack_band, read_inputs, run_layers
from widedeep.network.layout import Layout
from widedeep.network.weights import Weights
from widedeep.network.wiring import (
    CHUNK,
    EMBEDDING_SQUARES,
    EMBEDDING_SUM,
    FIRST_LAYER,
    LOGITS,
    NO_NOISE,
    Noise,
    Scratch,
    Wiring,
    most_touches,
    new_carry,
    new_scratch,
    wire,
)

_WORK_FOR_A_THREAD = 12_000_000  # multiply-adds: about what waking one costs, twice over
_WORK_OF_A_SLOT = 1000
_FIRST_ROW = np.zeros(1, np.int64)


def is_paired(precision: Precision) -> bool:
    """Whether products at this precision take their operands in bfloat16 pairs."""
    if precision not in ("float32", "bfloat16"):
        raise WideDeepError(f"`precision` is {precision!r}. Use 'float32' or 'bfloat16'.")
    if precision == "bfloat16" and not HAS_BFLOAT16:
        raise WideDeepError("This processor has no bfloat16 instructions. Leave `precision` out, or use float32.")
    return precision == "bfloat16"


class Scorer:
    def __init__(self, layout: Layout, weights: Weights, paired: bool = False) -> None:
        self.layout, self.weights, self._paired = layout, weights, paired
        self._wiring, self._carry = wire(layout, paired), new_carry(layout)
        self._packed = aligned_zeros(len(weights.layers))
        _pack(self._wiring.layers, weights.layers, self._packed, paired)
        self._work_a_row = len(weights.layers) + _WORK_OF_A_SLOT * len(layout.slots)
        self._idle: list[Scratch] = []
        self._split = lru_cache(32)(lambda shared: _split(layout, paired, shared))

    def logits(self, batch: Batch, threads: int = 1, shared: frozenset[str] = frozenset()) -> Floats:
        """[rows, outputs]. `shared` names features that are the same in every row: their share is computed once."""
        rows, wiring, carry = batch.rows, self._wiring, self._carry
        out, order = np.empty((rows, self.layout.outputs), np.float32), np.arange(rows)
        touches = most_touches(self.layout, batch, order, CHUNK)
        if shared and rows:
            context, wiring = self._split(shared)
            carry = carry.copy()
            self._run(context, carry, batch, _FIRST_ROW, touches, out, True)
        parts = min(threads, cores(), rows * self._work_a_row // _WORK_FOR_A_THREAD, rows // 8)
        if parts <= 1:
            self._run(wiring, carry, batch, order, touches, out, False)
        else:
            share = -(-rows // (8 * parts)) * 8
            together(
                lambda part: self._run(wiring, carry, batch, order[part * share :][:share], touches, out, False), parts
            )
        return out

    def _run(
        self, wiring: Wiring, carry: Floats, batch: Batch, rows: Indices, touches: int, out: Floats, context: bool
    ) -> None:
        try:
            work = self._idle.pop()
        except IndexError:
            work = None
        if work is None or work.scales.shape[2] < touches:
            work = new_scratch(self.layout, 1, 2 * touches)
        _score(wiring, self.weights, self._packed, carry, batch, rows, NO_NOISE, work, out, context)
        self._idle.append(work)


def _split(layout: Layout, paired: bool, shared: Set[str]) -> tuple[Wiring, Wiring]:
    """Wirings for the slots that depend on shared features alone, and for the rest."""
    return (
        wire(layout, paired, lambda slot: shared >= set(slot.features), context=True),
        wire(layout, paired, lambda slot: not shared >= set(slot.features)),
    )


@kernel
def _pack(sizes: Indices, layers: Floats, packed: Floats, paired: bool) -> None:
    for layer in range(len(sizes)):
        depth, units, start, _ = layer_sizes(sizes, layer)
        for band in range(0, depth, LANES):
            pack_band(layers, packed, depth, units, start, band, paired)


@kernel
def _score(
    wiring: Wiring,
    weights: Weights,
    packed: Floats,
    carry: Floats,
    batch: Batch,
    rows: Indices,
    noise: Noise,
    work: Scratch,
    out: Floats,
    context: bool,
) -> None:
    """Write the rows' logits to `out` or, for a `context`, its one row's share of each sum to `carry`."""
    lane = len(work.inputs) - 1
    logits = work.logits[lane]
    for begin in range(0, len(rows), CHUNK):
        chunk = rows[begin : begin + CHUNK]
        read_inputs(wiring, weights, carry, batch, chunk, noise, work, lane)
        run_layers(wiring, weights, packed, carry, chunk, noise, work, lane, context)
        for row in range(len(chunk)):
            for output in range(out.shape[1]):
                out[chunk[row], output] = logits[row, output]
    if context:
        for output in range(out.shape[1]):
            carry[LOGITS, output] = logits[0, output]
        for unit in range(wiring.layers[0, 1] if len(wiring.layers) else 0):
            carry[FIRST_LAYER, unit] = work.sums[lane, 0, unit]
        dim = weights.embeddings.shape[1]
        for step in range(0, dim, LANES):
            total, squares = embedding_sums(wiring.embedded, carry, work.inputs[lane], lane, step, dim - step)
            store(carry, (EMBEDDING_SUM, step), total)
            store(carry, (EMBEDDING_SQUARES, step), squares)
