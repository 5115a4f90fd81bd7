"""Steady-state training speed through `wd.train`, beside the same model in tuned PyTorch.

python benchmarks/train_speed.py [--shapes small medium large] [--threads 2] [--scaling | --avx2 | --peers]

The contenders take turns in short rounds, so that a change in the machine's speed hits them all.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
import torch
from shapes import SHAPES, Shape, as_frame, simulate
from torch import nn

import widedeep as wd
from widedeep.cli.display import table

ROWS = {"small": 1_024_000, "medium": 409_600, "large": 409_600}  # whole batches
PYTORCH = ["PyTorch float32", "PyTorch bfloat16"]
# Each environment's peers, and its installs in order. PyTorch comes first, or DeepCTR-Torch would choose the release.
ENVIRONMENTS = {
    "tensorflow": (["TensorFlow estimator"], [["tensorflow-cpu==2.15.*"]]),
    "deepctr": (["DeepCTR-Torch float32", "DeepCTR-Torch bfloat16"], [["torch==2.13.0"], ["deepctr-torch==0.3.0"]]),
}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",  # or Numba would keep this processor's features
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
Round = Callable[[], float]  # trains for a moment, and returns rows per second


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


def widedeep_round(shape: Shape, frame: pl.DataFrame, threads: int, precision: str | None) -> float:
    """A whole epoch, with shuffling, once the rows are encoded and an epoch has run as a warm-up."""
    options = {"epochs": 2, "valid_fraction": 0, "threads": threads, "precision": precision, "verbose": False}
    epoch = wd.train(frame, **shape.options(), **options).describe()["history"][-1]
    return epoch["rows"] / epoch["seconds"]


def environment(folder: Path, installs: list[list[str]]) -> Path:
    """The Python of a virtual environment, which is made if it is not yet complete."""
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        print(f"Making {folder}...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for requirements in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        complete.touch()
    return python


@contextmanager
def peer_rounds(pythons: dict[str, Path], shape: Shape, ids, labels, threads: int) -> Iterator[dict[str, Round]]:
    """Each peer waits in a process of its own, warmed up, and trains only when asked."""

    def one_round(name: str, ask: str = "\n") -> float:
        print(end=ask, file=peers[name].stdin, flush=True)
        if not (line := peers[name].stdout.readline()):
            sys.exit(f"{name} failed:\n{(folder / name).read_text()}")
        return float(line)

    with ExitStack() as stack:
        folder, peers = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        np.savez(folder / "rows.npz", **shape._asdict(), rows=ids, labels=np.float32(labels), sizes=shape.sizes)
        for name, python in pythons.items():
            command = [python, Path(__file__).with_name("train_peer.py"), name, folder / "rows.npz", str(threads)]
            log = stack.enter_context((folder / name).open("w"))
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)
            peers[name] = stack.enter_context(process)
        for name in peers:
            one_round(name, ask="")  # the warm-up
        yield {name: partial(one_round, name) for name in peers}


def take_turns(contenders: dict[str, Round], rounds: int) -> list[list]:
    """For each contender: its median speed, and the first one's speed over its own, round by round."""
    speeds = np.array([[one_round() for one_round in contenders.values()] for _ in range(rounds)]).T
    return [
        [name, round(median(own)), f"{median(ratios):.2f}x", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        for name, own, ratios in zip(contenders, speeds, speeds[0] / speeds, strict=True)
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="default: all; with --scaling, large")
    parser.add_argument("--threads", type=int, default=min(2, os.cpu_count()))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], help="widedeep's; default: its own choice")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--scaling", action="store_true", help="against widedeep on one thread")
    modes.add_argument("--avx2", action="store_true", help="in float32, with both held to AVX2")
    modes.add_argument("--peers", action="store_true", help="also TensorFlow 2.15 (needs Python 3.11), DeepCTR-Torch")
    parser.add_argument("--environments", type=Path, help="a folder that keeps the peers' environments for next time")
    return parser.parse_args()


def compare(arguments: argparse.Namespace, environments: Path) -> Iterator[list]:
    pythons = {} if arguments.scaling else dict.fromkeys(PYTORCH, Path(sys.executable))
    if arguments.avx2:
        os.environ.update(AVX2)  # widedeep has not yet imported Numba
        arguments.precision = "float32"
        del pythons["PyTorch bfloat16"]
    if arguments.peers:
        for folder, (names, installs) in ENVIRONMENTS.items():
            pythons |= dict.fromkeys(names, environment(environments / folder, installs))
    for name in arguments.shapes or (["large"] if arguments.scaling else SHAPES):
        shape = SHAPES[name]
        ids, labels = simulate(shape, ROWS[name])
        ours = partial(widedeep_round, shape, as_frame(ids, labels), precision=arguments.precision)
        with peer_rounds(pythons, shape, ids, labels, arguments.threads) as others:
            if arguments.scaling:
                others["widedeep, one thread"] = partial(ours, 1)
            lines = take_turns({"widedeep": partial(ours, arguments.threads), **others}, arguments.rounds)
        for contender, speed, *ratios in lines:
            yield [name, contender, speed, round(speed * shape.training_flops / 1e9), *ratios]


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        lines = list(compare(arguments, arguments.environments or Path(temporary)))
    print(f"Training on simulated data, {arguments.threads} threads: medians of {arguments.rounds} rounds")
    print(*table([["shape", "trainer", "rows/s", "GFLOP/s", "widedeep's ratio", "its range"], *lines]), sep="\n")


if __name__ == "__main__":
    main()
