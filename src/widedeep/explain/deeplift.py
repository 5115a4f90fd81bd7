"""DeepLIFT's rescale rule (Shrikumar et al. 2017, arXiv 1704.02685) for the deep part.

It is a backward pass in which a ReLU's slope is that of the chord between the reference and the row. An input's
contribution is its difference from the reference times its multiplier, and these sum to the output's difference.
"""

import numpy as np
from numba import float32

from widedeep.batch import Floats
from widedeep.explain.products import Matrix
from widedeep.kernels.jit import kernel
from widedeep.network.layout import Layout
from widedeep.network.weights import layer_views


class DeepLift:
    def __init__(self, layout: Layout, layers: Floats, reference: Floats) -> None:
        """`reference` is one deep input, [1, width]."""
        self._layout, self._reference, views = layout, reference, layer_views(layout, layers)
        self._layers = [(Matrix(matrix), biases) for matrix, biases in views]
        self._transposed, self._last = [Matrix(matrix.T) for matrix, _ in views[:-1]], views[-1][0].T.copy()
        *self._reference_sums, output = self._forward(reference)
        self.at_reference: Floats = output[0]

    def contributions(self, inputs: Floats) -> Floats:
        """[rows, outputs, width]. The pair term's columns are to be ignored: its share goes to the embeddings."""
        layout, multipliers = self._layout, self._last[None]  # [rows or 1, outputs, units]
        inputs = np.ascontiguousarray(inputs)  # so that the kernels compile for one layout
        hidden = zip(self._transposed, self._forward(inputs), self._reference_sums, strict=False)
        for matrix, sums, usual in reversed(list(hidden)):
            rescaled = np.empty((len(inputs), *multipliers.shape[1:]), np.float32)
            _rescale(multipliers, sums, usual[0], rescaled)
            multipliers = np.ascontiguousarray(matrix.times(rescaled))
        contributions = np.empty((len(inputs), *multipliers.shape[1:]), np.float32)
        slots, ends = len(layout.embedded) * layout.pair_term, np.empty(layout.embedding_dim, np.float32)
        _share_out(multipliers, inputs, self._reference[0], slots, ends, contributions)
        return contributions

    def _forward(self, inputs: Floats) -> list[Floats]:
        """Each layer's sums, before any ReLU. The pair term is written into `inputs`."""
        layout = self._layout
        if layout.pair_term:
            embeddings = self._embeddings(inputs)
            pairs = np.square(np.einsum("rsd->rd", embeddings)) - np.einsum("rsd,rsd->rd", embeddings, embeddings)
            inputs[:, layout.pair_column : layout.learned_width] = pairs * (0.5 / len(layout.embedded))
        sums: list[Floats] = []
        for matrix, biases in self._layers:
            sums.append(matrix.times(np.maximum(sums[-1], 0) if sums else inputs) + biases)
        return sums

    def _embeddings(self, inputs: Floats) -> Floats:
        """[rows, slots, dimensions]."""
        return inputs[:, : self._layout.pair_column].reshape(len(inputs), -1, self._layout.embedding_dim)


@kernel
def _rescale(multipliers: Floats, sums: Floats, usual: Floats, out: Floats) -> None:
    """Times each ReLU's chord's slope, in a form that is also right where the row and the reference are equal."""
    for row in range(len(out)):
        own = sums[row]
        for output in range(out.shape[1]):
            given, into = multipliers[row % len(multipliers), output], out[row, output]
            for unit in range(len(into)):
                rise = max(own[unit], float32(0)) + max(usual[unit], float32(0))
                into[unit] = given[unit] * rise / (abs(own[unit]) + max(abs(usual[unit]), float32(1e-30)))


@kernel
def _share_out(multipliers: Floats, inputs: Floats, reference: Floats, slots: int, ends: Floats, out: Floats) -> None:
    """Each input's change times its multiplier. The first `slots` embeddings also act through the pair term.

    A quadratic's chord has the slope of its midpoint, so each pair's product is split evenly (as by Shapley).
    """
    width = len(ends)
    for row in range(len(out)):
        own = inputs[row]
        ends[:] = 0
        for slot in range(slots):
            here, usual = own[slot * width :], reference[slot * width :]
            for place in range(width):
                ends[place] += here[place] + usual[place]
        for output in range(out.shape[1]):
            given, into = multipliers[row % len(multipliers), output], out[row, output]
            for column in range(len(into)):
                into[column] = given[column] * (own[column] - reference[column])
            of_pairs = given[slots * width :]
            for slot in range(slots):
                here, usual, share = own[slot * width :], reference[slot * width :], into[slot * width :]
                for place in range(width):
                    others = (ends[place] - here[place] - usual[place]) * float32(0.5 / slots)
                    share[place] += of_pairs[place] * others * (here[place] - usual[place])
