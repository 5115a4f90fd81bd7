"""What a network has learned, and its starting values."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Floats
from widedeep.kernels.memory import aligned_zeros
from widedeep.network.layout import Layout

_QUIET_STATISTICS = 0.4
"""An id seen once has statistics only when it is scored, so their first weights may never train. They start small."""


class Weights(NamedTuple):
    embeddings: Floats  # [rows, embedding_dim]
    wide: Floats  # [rows, outputs]
    layers: Floats  # flat, and padded with zeros: see `layer_views`
    statistics: Floats  # [rows, statistics]: counted, not trained. In training each row has a version for each fold.


def layer_views(layout: Layout, flat: Floats) -> list[tuple[Floats, Floats]]:
    """Each layer's weights [inputs, units] and biases, as views of `flat` without the padding."""
    views = []
    for layer, inputs, units in zip(layout.layers, layout.widths, layout.widths[1:], strict=False):
        block = flat[layer.start : layer.stop].reshape(-1, layer.units)
        views.append((block[:inputs, :units], block[-1, :units]))
    return views


def initial_weights(layout: Layout, seed: int, embedding_scale: float) -> Weights:
    """Small uniform embeddings, layers that keep their inputs' scale (He et al. 2015), and a wide part of zeros."""
    weights = Weights(**{name: aligned_zeros(*shape) for name, shape in layout.shapes.items()})
    random = np.random.default_rng(seed)
    for depth, (matrix, _) in enumerate(layer_views(layout, weights.layers), 1):
        variance = (2 if depth < len(layout.layers) else 1) / len(matrix)  # a ReLU halves it
        matrix[:] = (2 * random.random(matrix.shape, np.float32) - 1) * np.sqrt(3 * variance)
    if layout.counted:
        layer_views(layout, weights.layers)[0][0][layout.counted[0].column :] *= _QUIET_STATISTICS
    embeddings = weights.embeddings
    random.random(out=embeddings, dtype=np.float32)
    embeddings -= 0.5
    embeddings *= embedding_scale * np.sqrt(12)
    return weights


def open_pair_path(layout: Layout, layers: Floats, gain: float) -> None:
    """Tilt the first layer so that the logits start out rising with each value of the pair term.

    The embeddings then learn to match from the first step, as in a factorisation machine. From a random start the
    network sits on a plateau for many epochs before it finds that use for them. It is still free to unlearn it.
    The slope is `gain` for two embeddings, and less for more, since each pair is then less likely to matter.
    """
    first, *later = (matrix for matrix, _ in layer_views(layout, layers))
    effects = np.ones((layout.outputs, 1), np.float32)
    for matrix in reversed(later):
        effects = 0.5 * matrix @ effects  # half of the units are active
    slope = gain / (len(layout.embedded) - 1)
    first[layout.pair_column : layout.learned_width] += slope * effects[:, 0] / np.square(effects).sum()
