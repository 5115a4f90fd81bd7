"""The update rules of `network.optimisers`, on tensors.

A table is stepped once for each touch. All the touches of an entry carry its whole gradient, so they write the same
values, and the entries need not be made distinct: that would wait for the GPU to say how many there are.
"""

import math

import torch
from torch import Tensor

from widedeep.network.optimisers import Rules


def entry_totals(entries: Tensor, gradients: Tensor, leaders: Tensor) -> Tensor:
    """For each touch, the sum of its entry's gradients. `leaders` is scratch space, one integer for each entry."""
    leaders[entries] = torch.arange(len(entries), device=entries.device)  # whichever touch writes last
    places = leaders[entries]
    return torch.zeros_like(gradients).index_add_(0, places, gradients).index_select(0, places)


def step_wide(wide: Tensor, state: Tensor, entries: Tensor, weights: Tensor, gradients: Tensor, rules: Rules) -> None:
    """FTRL-Proximal on the entries, whose `weights` have been read already."""
    z, n = state.index_select(0, entries).unflatten(1, (-1, 2)).unbind(2)
    squares, before = gradients.square(), rules.wide_start + n
    root = (before + squares).sqrt()
    z = z + (gradients - squares / (root + before.sqrt()) / rules.wide_rate * weights)
    state[entries] = torch.stack([z, n + squares], 2).flatten(1)
    wide[entries] = (z.clamp(-rules.l1, rules.l1) - z) / (root / rules.wide_rate + 2 * rules.l2)


def step_embeddings(
    table: Tensor, squares: Tensor, rarity: Tensor, entries: Tensor, weights: Tensor, gradients: Tensor, rules: Rules
) -> None:
    """AdaGrad on the entries, after shrinking them by their rarity."""
    if len(rarity):
        weights = weights * (1 - rules.shrink * rarity[entries, None])
    totals = squares.index_select(0, entries).addcmul_(gradients, gradients)
    squares[entries] = totals
    table[entries] = weights.addcdiv(gradients, (rules.embedding_start + totals).sqrt_(), value=-rules.embedding_rate)


def step_layers(arrays: dict[str, Tensor], gradients: Tensor, step: int, rules: Rules) -> None:
    """AdaGrad or AdamW on all the layers at once, and then their running average."""
    layers, squares, means = arrays["layers"], arrays["layer_squares"], arrays["layer_means"]
    if rules.adam:
        rate = rules.layer_rate * math.sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
        means.lerp_(gradients, 0.1)
        squares.mul_(0.999).addcmul_(gradients, gradients, value=0.001).clamp_(min=1e-30)
        layers.mul_(1 - rules.layer_rate * rules.weight_decay).addcdiv_(means, squares.sqrt().add_(1e-6), value=-rate)
    else:
        squares.addcmul_(gradients, gradients)
        layers.addcdiv_(gradients, (rules.layer_start + squares).sqrt_(), value=-rules.layer_rate)
    if rules.averaging:
        arrays["layer_average"].lerp_(layers, 1 - min(rules.averaging, step / (step + 9)))
