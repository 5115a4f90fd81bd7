"""A widedeep network as a PyTorch module."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from widedeep.integrations.ramps import ramps_of
from widedeep.model import Model
from widedeep.network.layout import Layout
from widedeep.network.weights import Weights, layer_views
from widedeep.torch.rows import Rows
from widedeep.torch.tables import Table


class WideAndDeep(nn.Module):
    """logits = offset + wide + deep (Cheng et al. 2016). Get one from `Model.to_torch`, and its rows from `batches`.

    >>> import widedeep as wd
    >>> from widedeep.torch import batches
    >>> rows = [{"colour": colour, "sold": colour == "red"} for colour in ["red", "blue"] * 200]
    >>> model = wd.train(rows, label="sold", verbose=False)
    >>> (model.to_torch().score(next(batches(model, rows[:2]))) > 0.5).tolist()
    [True, False]
    """

    offset: Tensor
    score_scale: Tensor
    score_shift: Tensor
    _indices: Tensor
    _slopes: Tensor
    _starts: Tensor
    _limits: Tensor

    def __init__(self, layout: Layout, weights: Weights) -> None:
        """The weights are copied."""
        super().__init__()
        self.layout = layout
        self.embeddings = Table(layout.embedded, weights.embeddings)
        self.wide = Table(layout.wide, weights.wide, wide=True)
        self.statistics = Table(layout.counted, weights.statistics, trained=False)
        self.layers = nn.ModuleList()
        for matrix, biases in layer_views(layout, weights.layers):
            layer = nn.Linear(*matrix.shape, device="meta")  # with no values, so that no random numbers are drawn
            layer.weight, layer.bias = nn.Parameter(torch.tensor(matrix.T.copy())), nn.Parameter(torch.tensor(biases))
            self.layers.append(layer)
        self.register_buffer("offset", torch.tensor(layout.offset, dtype=torch.float32))
        self.register_buffer("score_scale", torch.ones(layout.outputs))
        self.register_buffer("score_shift", torch.zeros(layout.outputs))
        for name, array in ramps_of(layout)._asdict().items():
            self.register_buffer(f"_{name}", torch.tensor(array), persistent=False)

    def forward(self, rows: Rows) -> Tensor:
        """The logits, [rows, outputs]."""
        return self.logits(self.wide(rows), self.hidden(self.deep_input(rows)))

    def score(self, rows: Rows) -> Tensor:
        """What `Model.predict` gives: probabilities, corrected for `negatives_kept`, or values in the label's units."""
        scores = self(rows) * self.score_scale + self.score_shift
        if self.layout.task != "regression":
            scores = scores.sigmoid() if self.layout.task == "binary" else scores.softmax(1)
        return scores.squeeze(1)

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """The loss that widedeep trains on: weighted, and summed over the rows. A missing label adds nothing."""
        shares, labels = weights[:, None] * ~labels.isnan(), labels.nan_to_num()
        if self.layout.task == "multiclass":
            losses = -logits.log_softmax(1).gather(1, labels.long())
        elif self.layout.task == "binary":
            losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        else:
            losses = (logits - labels).square() / 2
        return (shares * losses).sum()

    def deep_input(self, rows: Rows) -> Tensor:
        """What the first layer reads, [rows, layers[0].in_features]."""
        return self.join(self.embeddings(rows), rows.numbers, self.statistics(rows))

    def join(self, embedded: Tensor, numbers: Tensor, counted: Tensor) -> Tensor:
        """The deep input from its parts: embeddings, their pair term, numbers and statistics."""
        parts = [embedded.flatten(1)]
        if self.layout.pair_term:
            parts.append((embedded.sum(1).square() - embedded.square().sum(1)) * (0.5 / embedded.shape[1]))
        if self.layout.numbers:
            risen = numbers.index_select(1, self._indices) * self._slopes - self._starts
            parts.append(risen.clamp(-self._limits, self._limits))
        if self.layout.counted:
            parts.append(counted.flatten(1))
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def hidden(self, deep_input: Tensor) -> Tensor:
        """The last hidden layer's activations."""
        values = deep_input
        for depth in range(len(self.layers) - 1):
            values = self.layers[depth](values).relu()
        return values

    def logits(self, wide: Tensor, hidden: Tensor) -> Tensor:
        logits = self.offset + wide.sum(1)
        return logits + self.layers[-1](hidden.to(logits.dtype)) if self.layers else logits


def from_model(model: Model) -> WideAndDeep:
    """A module with a copy of the model's weights."""
    module, labels = WideAndDeep(model.description.layout, model.weights), model.description.labels
    module.score_scale = torch.tensor(labels.scale, dtype=torch.float32)
    module.score_shift = torch.tensor(labels.center, dtype=torch.float32) + math.log(model.options.negatives_kept)
    return module
