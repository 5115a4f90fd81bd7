"""Steady-state training speed through `wd.train`, beside the same model in tuned PyTorch.

python benchmarks/train_speed.py [--shapes small medium large] [--threads 2]
"""

import argparse
import os
import time
from statistics import median

import numpy as np
import torch
from shapes import SHAPES, Shape, as_frame, simulate
from torch import nn

import widedeep as wd
from widedeep.cli.display import table

ROWS = {"small": 1_000_000, "medium": 400_000, "large": 400_000}
EPOCHS = 4  # the first is a warm-up
WINDOWS = 5  # timed stretches of PyTorch steps, after one as a warm-up
WINDOW_SECONDS = 0.5


class TorchWideDeep(nn.Module):
    """One sparse table for all columns' embeddings, and one for their wide weights."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.deep = nn.Embedding(shape.ids, shape.embedding_dim, sparse=True)
        self.wide = nn.Embedding(shape.ids, 1, sparse=True)
        nn.init.normal_(self.deep.weight, std=0.05)
        nn.init.zeros_(self.wide.weight)
        layers, inputs = [], shape.columns * shape.embedding_dim
        for width in shape.hidden:
            layers += [nn.Linear(inputs, width), nn.ReLU(inplace=True)]
            inputs = width
        self.layers = nn.Sequential(*layers, nn.Linear(inputs, 1))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return (self.layers(self.deep(ids).flatten(1)).float() + self.wide(ids).sum(1)).squeeze(1)


def torch_speed(shape: Shape, ids: np.ndarray, labels: np.ndarray, bfloat16: bool) -> float:
    """Rows per second: AdaGrad on the tables, fused Adam on the layers, batches sliced from one tensor."""
    rows = torch.from_numpy(ids + (shape.sizes.cumsum() - shape.sizes))
    targets = torch.from_numpy(labels).float()
    model = TorchWideDeep(shape)
    optimisers = [
        torch.optim.Adagrad([model.deep.weight, model.wide.weight], lr=0.05),
        torch.optim.Adam(model.layers.parameters(), fused=True),
    ]
    speeds, step = [], 0
    for _ in range(1 + WINDOWS):
        started, first_step = time.perf_counter(), step
        while (seconds := time.perf_counter() - started) < WINDOW_SECONDS:
            start = step % (len(rows) // shape.batch_size) * shape.batch_size
            batch = slice(start, start + shape.batch_size)
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                logits = model(rows[batch])
            nn.functional.binary_cross_entropy_with_logits(logits, targets[batch]).backward()
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
            step += 1
        speeds.append((step - first_step) * shape.batch_size / seconds)
    return median(speeds[1:])


def widedeep_speed(shape: Shape, ids: np.ndarray, labels: np.ndarray, threads: int, precision: str | None) -> float:
    """Rows per second of whole epochs, with shuffling, once the rows are encoded."""
    options = {"epochs": EPOCHS, "valid_fraction": 0, "threads": threads, "precision": precision, "verbose": False}
    history = wd.train(as_frame(ids, labels), **shape.options(), **options).describe()["history"]
    return median(epoch["rows"] / epoch["seconds"] for epoch in history[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--threads", type=int, default=min(2, os.cpu_count()))
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="widedeep's; default: its own choice")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()

    results = [["shape", "widedeep", "GFLOP/s", "PyTorch float32", "PyTorch bfloat16", "ratio to the faster"]]
    for name in arguments.shapes:
        shape = SHAPES[name]
        ids, labels = simulate(shape, ROWS[name])
        ours = widedeep_speed(shape, ids, labels, arguments.threads, arguments.precision)
        theirs = [torch_speed(shape, ids, labels, bfloat16) for bfloat16 in (False, True)]
        gigaflops = ours * shape.training_flops / 1e9
        results.append([name, round(ours), round(gigaflops), *map(round, theirs), f"{ours / max(theirs):.2f}x"])
    print(
        f"Training rows per second on simulated data: medians, {arguments.threads} threads, PyTorch {torch.__version__}"
    )
    print(*table(results), sep="\n")


if __name__ == "__main__":
    main()
