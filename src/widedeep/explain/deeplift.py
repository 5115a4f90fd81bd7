"""DeepLIFT's rescale rule (Shrikumar et al. 2017, arXiv 1704.02685) for the deep part.

It is a backward pass in which a ReLU's slope is that of the chord between the reference and the row. An input's
contribution is its difference from the reference times its multiplier, and these sum to the output's difference.
"""

import numpy as np

from widedeep.batch import Floats
from widedeep.explain.products import Matrix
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
        layout, rows = self._layout, len(inputs)
        multipliers = self._last[None]  # [rows or 1, outputs, units]
        hidden = zip(self._transposed, self._forward(inputs), self._reference_sums, strict=False)
        for matrix, sums, usual in reversed(list(hidden)):
            # The chord's slope, in a form that is also right where the row and the reference are equal.
            slopes = np.maximum(sums, 0)
            slopes += np.maximum(usual, 0)
            slopes /= np.abs(sums) + np.maximum(np.abs(usual), 1e-30)
            multipliers = matrix.times(multipliers * slopes[:, None])
        changes = inputs - self._reference
        contributions = multipliers * changes[:, None]
        if layout.pair_term:
            # A quadratic's chord has the slope of its midpoint, so each pair's product is split evenly (as by Shapley).
            ends = self._embeddings(inputs) + self._embeddings(self._reference)
            others = (ends.sum(1, keepdims=True) - ends) * np.float32(0.5 / len(layout.embedded))
            others *= self._embeddings(changes)
            shares = others[:, None] * multipliers[:, :, None, layout.pair_column : layout.learned_width]
            contributions[..., : layout.pair_column] += shares.reshape(rows, layout.outputs, -1)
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
