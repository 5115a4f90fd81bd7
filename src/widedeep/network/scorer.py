"""Logits for encoded rows. Any number of threads may use one scorer at once."""

import threading

import numpy as np

from widedeep.batch import Batch, Floats, Indices
from widedeep.config import Precision
from widedeep.errors import WideDeepError
from widedeep.kernels.jit import kernel, routine
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.threads import cores, together
from widedeep.kernels.tile import HAS_BFLOAT16, WIDE_REGISTERS
from widedeep.kernels.vector import LANES, store
from widedeep.network.forward import embedding_sums, layer_sizes, pack_band, read_inputs, run_layers
from widedeep.network.layout import Layout
from widedeep.network.shortcuts import Picks, Products, Shortcuts, new_picks, run_short_layers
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
_MOST_ROWS_A_SHARE = 16 * CHUNK
_FIRST_ROW = np.zeros(1, np.int64)
_SPLITS_KEPT = 32
_Route = tuple[Wiring, Shortcuts | None]


def is_paired(precision: Precision) -> bool:
    """Whether products at this precision take their operands in bfloat16 pairs."""
    if precision not in ("float32", "bfloat16"):
        raise WideDeepError(f"`precision` is {precision!r}. Use 'float32' or 'bfloat16'.")
    if precision == "bfloat16" and not HAS_BFLOAT16:
        raise WideDeepError("This processor has no bfloat16 instructions. Leave `precision` out, or use float32.")
    return precision == "bfloat16"


class Scorer:
    def __init__(self, layout: Layout, weights: Weights, paired: bool = False, shortcuts: bool = True) -> None:
        """The `shortcuts` take some milliseconds to prepare, which a scorer that is used once does not win back."""
        self.layout, self.weights, self._paired = layout, weights, paired
        wiring, self._carry = wire(layout, paired), new_carry(layout)
        self._packed = aligned_zeros(len(weights.layers))
        _pack(wiring.layers, weights.layers, self._packed, paired)
        # The shortcuts pay only with 32 registers of 16 lanes, and not against bfloat16's doubled rate.
        short = shortcuts and WIDE_REGISTERS and layout.layers and not paired
        self._products = Products(layout, weights, self._packed, new_picks(layout)) if short else None
        self._whole = self._route(wiring)
        self._work_a_row = len(weights.layers) + _WORK_OF_A_SLOT * len(layout.slots)
        self._buffers = threading.local()  # each thread's stay in its core's cache
        self._splits: dict[frozenset[str], tuple[_Route, _Route]] = {}

    def logits(self, batch: Batch, threads: int = 1, shared: frozenset[str] = frozenset()) -> Floats:
        """[rows, outputs]. `shared` names features that are the same in every row: their share is computed once."""
        rows, route, carry = batch.rows, self._whole, self._carry
        out, order = np.empty((rows, self.layout.outputs), np.float32), np.arange(rows)
        touches = most_touches(self.layout, batch, order, CHUNK)
        if shared and rows:
            context, route = self._splits.get(shared) or self._split(shared)
            carry = carry.copy()
            self._run(context, carry, batch, _FIRST_ROW, touches, out, True)
        parts = min(threads, cores(), rows * self._work_a_row // _WORK_FOR_A_THREAD, rows // 8)
        if parts <= 1:
            self._run(route, carry, batch, order, touches, out, False)
        else:
            # Threads take shares as they come free, so that one that joins late holds no one up.
            share = min(-(-rows // (8 * parts)) * 8, _MOST_ROWS_A_SHARE)
            starts = iter(range(0, rows, share))

            def take_shares(_: int) -> None:
                for start in starts:
                    self._run(route, carry, batch, order[start : start + share], touches, out, False)

            together(take_shares, parts)
        return out

    def _run(
        self, route: _Route, carry: Floats, batch: Batch, rows: Indices, touches: int, out: Floats, context: bool
    ) -> None:
        work, picks = getattr(self._buffers, "own", (None, None))
        if work is None or work.scales.shape[2] < touches:
            work, picks = self._buffers.own = new_scratch(self.layout, 1, 2 * touches), new_picks(self.layout)
        wiring, shortcuts = route
        given = wiring, self.weights, self._packed, carry, batch, rows, NO_NOISE, work, out, context
        if shortcuts is None:
            score_rows(*given)
        else:
            _score_short(*given, shortcuts, picks)

    def _route(self, wiring: Wiring) -> _Route:
        return self._products.shorten(wiring) if self._products else (wiring, None)

    def _split(self, shared: frozenset[str]) -> tuple[_Route, _Route]:
        """Routes for the slots that depend on shared features alone, and for the rest."""
        if len(self._splits) >= _SPLITS_KEPT:
            self._splits.clear()
        routes = self._splits[shared] = (
            self._route(wire(self.layout, self._paired, lambda slot: shared >= set(slot.features), context=True)),
            self._route(wire(self.layout, self._paired, lambda slot: not shared >= set(slot.features))),
        )
        return routes


@kernel
def _pack(sizes: Indices, layers: Floats, packed: Floats, paired: bool) -> None:
    for layer in range(len(sizes)):
        depth, units, start, _ = layer_sizes(sizes, layer)
        for band in range(0, depth, LANES):
            pack_band(layers, packed, depth, units, start, band, paired)


@kernel
def score_rows(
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
    for begin in range(0, len(rows), CHUNK):
        chunk = rows[begin : begin + CHUNK]
        read_inputs(wiring, weights, carry, batch, chunk, noise, work, lane)
        run_layers(wiring, weights, packed, carry, chunk, work, lane, context)
        _hand_in(wiring, weights, carry, chunk, work, out, context)


@kernel
def _score_short(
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
    shortcuts: Shortcuts,
    picks: Picks,
) -> None:
    """`score_rows` by the shortcuts. It is a kernel of its own so that only the one in use gets compiled."""
    for begin in range(0, len(rows), CHUNK):
        chunk = rows[begin : begin + CHUNK]
        read_inputs(wiring, weights, carry, batch, chunk, noise, work, len(work.inputs) - 1)
        run_short_layers(wiring, shortcuts, weights, packed, carry, batch, chunk, work, picks, context)
        _hand_in(wiring, weights, carry, chunk, work, out, context)


@routine
def _hand_in(
    wiring: Wiring, weights: Weights, carry: Floats, chunk: Indices, work: Scratch, out: Floats, context: bool
) -> None:
    lane = len(work.inputs) - 1
    logits = work.logits[lane]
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
