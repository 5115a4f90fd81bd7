"""What a network has learned, and its starting values."""

from typing import NamedTuple

import numpy as np

from widedeep.batch import Floats
from widedeep.kernels.memory import aligned_zeros
from widedeep.network.layout import Layout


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
    for matrix, _ in layer_views(layout, weights.layers):
        matrix[:] = (2 * random.random(matrix.shape, np.float32) - 1) * np.sqrt(6 / len(matrix))
    embeddings = weights.embeddings
    random.random(out=embeddings, dtype=np.float32)
    embeddings -= 0.5
    embeddings *= embedding_scale * np.sqrt(12)
    return weights


def open_pair_path(layout: Layout, layers: Floats, gain: float) -> None:
    """Tilt the first layer so that the logits start out rising by about `gain` with each value of the pair term.

    The embeddings then learn to match from the first step, as in a factorisation machine. From a random start the
    network sits on a plateau for many epochs before it finds that use for them. It is still free to unlearn it.
    """
    first, *later = (matrix for matrix, _ in layer_views(layout, layers))
    effects = np.ones((layout.outputs, 1), np.float32)
    for matrix in reversed(later):
        effects = 0.5 * matrix @ effects  # half of the units are active
    first[layout.pair_column : layout.learned_width] += gain * effects[:, 0] / np.square(effects).sum()
