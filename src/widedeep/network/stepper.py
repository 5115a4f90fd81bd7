"""Training steps on this machine's cores, many in a row without returning to Python.

A step has two phases. First each lane takes its share of the batch forward and backward, summing gradients of
its own. Then each lane updates its share of the layers and of the touched table rows. No two lanes write one weight.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from widedeep.batch import Batch, Block, Floats, Indices
from widedeep.kernels.jit import kernel
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.threads import await_phase, claim, cores, finish, new_board, together
from widedeep.kernels.vector import LANES, prefetch
from widedeep.network.backward import Gradients, run_backward, transpose_band
from widedeep.network.forward import layer_sizes, pack_band, read_inputs, run_layers, whole_steps
from widedeep.network.layout import Layout
from widedeep.network.lookups import EMBEDDINGS, WIDE, clear, collect, hand_over, new_row_sums, rewind, scatter
from widedeep.network.losses import LOSSES, differentiate
from widedeep.network.optimisers import Moments, Rules, step_embeddings, step_layers, step_wide
from widedeep.network.weights import Weights
from widedeep.network.wiring import CHUNK, Noise, Scratch, Wiring, most_touches, new_carry, new_scratch, widest, wire

_FEWEST_ROWS_A_LANE = 32
_SECONDS_A_CALL = 0.1  # how long Ctrl-C and the progress bar wait


class _Job(NamedTuple):
    batch: Batch
    labels: Floats
    row_weights: Floats
    order: Indices
    loss: int
    batch_size: int
    first_step: int


class Stepper:
    """The buffers for training one layout. It holds no state of the run: that is all in its arguments."""

    def __init__(self, layout: Layout, batch_size: int, threads: int, paired: bool, loss: int | None = None) -> None:
        """`loss` is one of those in `losses`; by default, the task's."""
        self._loss = LOSSES[layout.task] if loss is None else loss
        self._layout, self._batch_size = layout, batch_size
        # Each lane has a gradient of the layers to add up, so many more lanes than cores would only be slower.
        self._lanes = max(min(threads, max(cores(), 8), batch_size // _FEWEST_ROWS_A_LANE), 1)
        self._wiring, self._carry = wire(layout, paired), new_carry(layout)
        self._packed = aligned_zeros(2, *layout.shapes["layers"])
        self._room, self._steps_a_call = 0, 1

    def run(
        self,
        weights: Weights,
        moments: Moments,
        rules: Rules,
        step: int,
        block: Block,
        order: Indices,
        noise: Noise,
        advance: Callable[[int], None] = lambda _: None,
    ) -> float:
        """Train on these rows of the block, in this order, after `step` earlier steps. Return the summed loss."""
        layout, size = self._layout, self._batch_size
        self._reserve(most_touches(layout, block.batch, order, min(size, len(order))))
        job = _Job(
            block.batch,
            block.targets.labels,
            block.targets.weights,
            order,
            self._loss,
            size,
            step,
        )
        self._gradients.losses[:] = 0
        done = 0
        while done < len(order):
            steps = min(self._steps_a_call, rewind(self._gradients.embeddings), rewind(self._gradients.wide))
            rows = order[done : done + steps * size]
            began = time.perf_counter()
            self._call(weights, moments, rules, noise, job._replace(order=rows, first_step=step + done // size))
            pace = -(-len(rows) // size) / (time.perf_counter() - began)
            self._steps_a_call = max(int(pace * _SECONDS_A_CALL), 1)
            done += len(rows)
            advance(len(rows))
        return float(self._gradients.losses.sum())

    def _call(self, weights: Weights, moments: Moments, rules: Rules, noise: Noise, job: _Job) -> None:
        board, threads = new_board(self._lanes), min(self._lanes, cores())
        shared = self._wiring, weights, moments, rules, self._packed, self._carry, noise, job
        together(
            lambda thread: _train(*shared, self._scratch, self._gradients, board, thread * self._lanes // threads),
            threads,
        )

    def _reserve(self, touches: int) -> None:
        """Make room for batches that touch one table this often."""
        if touches <= self._room:
            return
        layout, lanes, self._room = self._layout, self._lanes, touches + touches // 4
        self._scratch = new_scratch(layout, lanes, self._room)
        embeddings, wide = (layout.shapes[table] for table in ("embeddings", "wide"))
        self._gradients = Gradients(
            layers=aligned_zeros(lanes, *layout.shapes["layers"]),
            embeddings=new_row_sums(lanes, self._room, *embeddings),
            wide=new_row_sums(lanes, self._room, *wide),
            deltas=aligned_zeros(lanes, CHUNK, widest(layout)),
            losses=aligned_zeros(lanes, 16, dtype=np.float64),
        )


@kernel
def _train(
    wiring: Wiring,
    weights: Weights,
    moments: Moments,
    rules: Rules,
    packed: Floats,
    carry: Floats,
    noise: Noise,
    job: _Job,
    work: Scratch,
    gradients: Gradients,
    board: Indices,
    home: int,
) -> None:
    """Phase 0 packs the layers. After it, odd phases sum gradients and even ones apply them."""
    lanes, size, totals = len(board) - 1, job.batch_size, (gradients.embeddings, gradients.wide)
    for phase in range(1 + 2 * ((len(job.order) + size - 1) // size)):
        step = max(phase - 1, 0) // 2
        rows = job.order[step * size : (step + 1) * size]
        share = whole_steps((len(rows) + lanes - 1) // lanes)
        active = (len(rows) + share - 1) // share
        for turn in range(lanes):
            lane = (home + turn) % lanes
            if not claim(board, lane, phase):
                continue
            if phase % 2:
                mine = rows[lane * share : (lane + 1) * share]
                for table in range(2):
                    clear(totals[table], lane)
                for begin in range(0, len(mine), CHUNK):
                    chunk, logits = mine[begin : begin + CHUNK], work.logits[lane]
                    for row in range(len(chunk)):
                        prefetch(job.labels, (chunk[row], 0))
                        prefetch(job.row_weights, chunk[row])
                    read_inputs(wiring, weights, carry, job.batch, chunk, noise, work, lane)
                    run_layers(wiring, weights, packed[0], carry, chunk, work, lane, phase < 0)
                    outputs, dim = weights.wide.shape[1], weights.embeddings.shape[1]
                    gradients.losses[lane, 0] += differentiate(
                        job.loss, outputs, job.labels, job.row_weights, chunk, logits
                    )
                    run_backward(
                        wiring, packed[1], carry, len(chunk), dim,
                        work, gradients.layers[lane], gradients.deltas[lane], lane, begin > 0,
                    )  # fmt: skip
                    for table in range(2):
                        touches, scales = work.touches[lane, table], work.scales[lane, table]
                        source = logits if table == WIDE else work.sums[lane]
                        scatter(totals[table], lane, touches, scales, work.touched[lane, table], source, np.int64(1))
                        hand_over(totals[table], lane)
            else:
                for layer in range(len(wiring.layers)):
                    depth, units, start, _ = layer_sizes(wiring.layers, layer)
                    bands = depth // LANES + 1  # the last holds the biases
                    first, stop = lane * bands // lanes * LANES, (lane + 1) * bands // lanes * LANES
                    for band in range(first, stop, LANES):
                        begin, end = start + band * units, start + min(band + LANES, depth + 1) * units
                        if phase:
                            step_layers(
                                weights.layers,
                                moments,
                                gradients.layers,
                                active,
                                begin,
                                end,
                                job.first_step + step,
                                rules,
                            )
                        if band < depth:
                            pack_band(weights.layers, packed[0], depth, units, start, band, wiring.paired)
                        if band < (depth if layer else wiring.learned_width):
                            transpose_band(weights.layers, packed[1], units, start, band, wiring.paired)
                for table in range(2 if phase else 0):
                    owned, sums = work.touches[lane, 0], totals[table].sums[lane]
                    count = collect(totals[table], lane, owned, work.scales[lane, 0])
                    if table == EMBEDDINGS:
                        squares = moments.embedding_squares
                        step_embeddings(weights.embeddings, squares, noise.rarity, owned, count, sums, rules)
                    else:
                        step_wide(weights.wide, moments.ftrl, owned, count, sums, rules)
            finish(board)
        await_phase(board, phase)
