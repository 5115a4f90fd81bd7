"""One training step on a device. No shape in it depends on a value there, so the host never waits."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from widedeep.integrations.cuda.noise import hide_rare
from widedeep.integrations.cuda.optimisers import entry_totals, step_embeddings, step_layers, step_wide
from widedeep.network.layout import Layout
from widedeep.network.optimisers import Rules
from widedeep.network.weights import layer_views
from widedeep.torch import Rows, WideAndDeep
from widedeep.training.state import State


class Extras(NamedTuple):
    """What training has for each row, beside its features. Seeds and folds are empty where they are not used."""

    labels: Tensor
    weights: Tensor
    seeds: Tensor
    folds: Tensor


class Steady(NamedTuple):
    """What a step reads that does not depend on its rows: see `Noise`."""

    statistics: Tensor  # by fold
    rarity: Tensor
    fold_count: int


class Stepper:
    """Holds a copy of the state on the device: `arrays`, under the names of `State.arrays`."""

    def __init__(self, layout: Layout, state: State, device: torch.device, paired: bool) -> None:
        self._layout = layout
        self._module = module = WideAndDeep(layout, state.weights._replace(statistics=state.weights.statistics[:0]))
        module.to(device)
        self._precision = torch.autocast(device.type, torch.bfloat16) if paired else nullcontext()
        self.arrays = {"embeddings": module.embeddings.weight.detach(), "wide": module.wide.weight.detach()}
        for name, array in state.arrays().items():
            if name not in self.arrays:
                self.arrays[name] = torch.tensor(array, device=device)
        self.loss = torch.zeros((), dtype=torch.float64, device=device)
        entries = max(len(state.weights.embeddings), len(state.weights.wide))
        self._leaders = torch.empty(entries, dtype=torch.int64, device=device)

        # The layers and their gradients are views of flat arrays, so that one update serves them all.
        self._gradients = torch.zeros_like(self.arrays["layers"])
        self._gradient_views = _views(layout, self._gradients)
        self._parameters = [nn.Parameter(view) for view in _views(layout, self.arrays["layers"])]
        for depth, layer in enumerate(module.layers):
            layer.weight, layer.bias = self._parameters[2 * depth : 2 * depth + 2]

    def step(self, rows: Rows, extras: Extras, steady: Steady, step: int, rules: Rules) -> None:
        module, arrays, count = self._module, self.arrays, len(rows.ids)
        embedded, wide = module.embeddings.touches(rows), module.wide.touches(rows)
        if len(steady.rarity):
            embedded = hide_rare(module.embeddings, embedded, extras.seeds, steady.rarity)
        vectors = arrays["embeddings"].index_select(0, embedded.entries)
        weights = arrays["wide"].index_select(0, wide.entries)
        counted = self._counted(rows, extras.folds, steady)

        # Gradients stop at the touched rows, so none is the size of a table.
        leaves = [vectors.detach().requires_grad_(), weights.detach().requires_grad_(), *self._parameters]
        with torch.enable_grad():
            deep_input = module.join(module.embeddings.pool(leaves[0], embedded, count), rows.numbers, counted)
            with self._precision:
                hidden = module.hidden(deep_input)
            logits = module.logits(module.wide.pool(leaves[1], wide, count), hidden)
            loss = module.loss(logits, extras.labels, extras.weights)
        of_vectors, of_weights, *of_layers = torch.autograd.grad(loss, leaves, materialize_grads=True)
        self.loss += loss.detach()

        totals = entry_totals(embedded.entries, of_vectors, self._leaders)
        table, squares = arrays["embeddings"], arrays["embedding_squares"]
        step_embeddings(table, squares, steady.rarity, embedded.entries, vectors, totals, rules)
        totals = entry_totals(wide.entries, of_weights, self._leaders)
        step_wide(arrays["wide"], arrays["ftrl"], wide.entries, weights, totals, rules)
        for view, gradient in zip(self._gradient_views, of_layers, strict=True):
            view.copy_(gradient)
        step_layers(arrays, self._gradients, step, rules)

    def _counted(self, rows: Rows, folds: Tensor, steady: Steady) -> Tensor:
        """The statistics, as each row's fold sees them."""
        if not self._layout.counted:
            return steady.statistics
        table = self._module.statistics
        touches = table.touches(rows)
        entries = touches.entries * steady.fold_count + folds[touches.rows] if len(folds) else touches.entries
        return table.pool(steady.statistics.index_select(0, entries), touches, len(rows.ids))


def _views(layout: Layout, flat: Tensor) -> list[Tensor]:
    """Each layer's weight, shaped as `nn.Linear` has it, and its bias."""
    return [view for matrix, biases in layer_views(layout, flat) for view in (matrix.T, biases)]
