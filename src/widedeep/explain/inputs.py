"""What the network reads for some rows, taken from the engine itself."""

from collections.abc import Callable

import numpy as np

from widedeep.batch import Batch, Floats
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.vector import padded
from widedeep.network.layout import Layout, Slot
from widedeep.network.scorer import score_rows
from widedeep.network.weights import Weights
from widedeep.network.wiring import CHUNK, NO_NOISE, most_touches, new_carry, new_scratch, wire


class InputReader:
    """Runs the scoring kernel with no layers, and with each term's wide sum wired to outputs of its own."""

    def __init__(self, layout: Layout, weights: Weights, term_of: Callable[[Slot], int], terms: int) -> None:
        self._layout, self._weights, self._terms = layout, weights, terms
        wiring = wire(layout, paired=False, context=True)  # a context has no bias
        wiring.wide[:, 3] = [term_of(placed.slot) * layout.outputs for placed in layout.wide]
        self._wiring = wiring._replace(layers=wiring.layers[:0])
        self._carry = aligned_zeros(len(new_carry(layout)), padded(terms * layout.outputs))

    def read(self, batch: Batch) -> tuple[Floats, Floats]:
        """The wide sums, [rows, outputs, terms], and the deep input, [rows, width], whose pair term is left at zero."""
        layout, weights, starts = self._layout, self._weights, range(0, batch.rows, CHUNK)
        order = np.arange(batch.rows)
        work = new_scratch(layout, 1, most_touches(layout, batch, order, CHUNK))
        work = work._replace(logits=aligned_zeros(1, CHUNK, self._carry.shape[1]))
        inputs = aligned_zeros(len(starts), *work.inputs.shape[1:])
        wide = np.empty((batch.rows, self._terms * layout.outputs), np.float32)
        for chunk, start in enumerate(starts):
            picked, own = order[start : start + CHUNK], work._replace(inputs=inputs[chunk : chunk + 1])
            score_rows(self._wiring, weights, weights.layers, self._carry, batch, picked, NO_NOISE, own, wide, False)
        deep = inputs.reshape(-1, inputs.shape[2])[: batch.rows, : sum(layout.widths[:1])]
        return wide.reshape(batch.rows, self._terms, -1).transpose(0, 2, 1), deep
