"""Add a tower of your own to a trained model. Here it reads a signal, which widedeep cannot, in simulated rows.

python examples/torch_tower.py
"""

import polars as pl
import torch
from torch import nn

import widedeep as wd
from widedeep.torch import Rows, WideAndDeep, labelled_batches

ROWS, HELD_OUT, BATCH = 5000, 1000, 125

torch.manual_seed(0)
# A machine fails if it is of a weak make, or if its vibration has a spike anywhere.
makes, spiked = torch.randint(10, (ROWS,)), torch.rand(ROWS) < 0.3
vibration = torch.randn(ROWS, 1, 32)
vibration[torch.arange(ROWS), 0, torch.randint(32, (ROWS,))] += 6 * spiked
failed = torch.bernoulli((4 * (makes < 3) + 5 * spiked - 3.0).sigmoid())
table = pl.DataFrame({"make": [f"make{make}" for make in makes.tolist()], "failed": failed.numpy()})

model = wd.train(table[HELD_OUT:], label="failed", verbose=False)


class WithTower(nn.Module):
    """The tower sees the signal beside the deep part's input, and adds to the model's logit."""

    def __init__(self, base: WideAndDeep) -> None:
        super().__init__()
        self.base = base
        self.tower = nn.Sequential(nn.Conv1d(1, 8, 3), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten())
        self.head = nn.Linear(8 + base.layers[0].in_features, 1)

    def forward(self, rows: Rows, signal: torch.Tensor) -> torch.Tensor:
        return self.base(rows) + self.head(torch.cat([self.tower(signal), self.base.deep_input(rows)], 1))


network = WithTower(model.to_torch())
optimiser = torch.optim.Adam(
    [
        {"params": network.base.parameters(), "lr": 1e-4},
        {"params": [*network.tower.parameters(), *network.head.parameters()], "lr": 0.02},
    ]
)
batches = list(labelled_batches(model, table[HELD_OUT:], BATCH))
for _ in range(8):
    for (rows, labels, weights), signal in zip(batches, vibration[HELD_OUT:].split(BATCH), strict=True):
        optimiser.zero_grad()
        network.base.loss(network(rows, signal), labels, weights).backward()
        optimiser.step()

rows, labels, weights = next(labelled_batches(model, table[:HELD_OUT], HELD_OUT))
before = model.evaluate(table[:HELD_OUT])["logloss"]
after = network.base.loss(network(rows, vibration[:HELD_OUT]), labels, weights).item() / HELD_OUT
print(f"Held-out log loss: {before:.3f} alone, {after:.3f} with the tower")
