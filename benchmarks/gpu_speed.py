"""Steady-state training speed on a GPU through `wd.train`, beside the same model in tuned PyTorch on the same card.

python benchmarks/gpu_speed.py [--shape large] [--batch-size 16384] [--rows 8000000] [--device cuda]

With `--device cpu` the GPU engine runs on PyTorch's CPU device, which only checks that the benchmark works.
"""

import argparse
import time
from contextlib import nullcontext
from itertools import product
from statistics import median
from unittest import mock

import numpy as np
import torch
from shapes import SHAPES, Shape, as_frame, simulate
from train_speed import TorchWideDeep

import widedeep as wd
from widedeep.cli.display import table
from widedeep.integrations import cuda

TARGET_RATIO, TARGET_SPEED = 2, 10_000_000  # the second is for the large shape at batch 16,384 on an H100
EPOCHS = 4


def torch_speed(shape: Shape, ids: np.ndarray, labels: np.ndarray, device: str, sparse: bool, bfloat16: bool) -> float:
    """Rows per second, with all rows on the device. A GPU walks a table quickly, so dense ones are tried too."""
    rows = torch.tensor(ids + (shape.sizes.cumsum() - shape.sizes), device=device).split(shape.batch_size)
    targets = torch.tensor(labels, dtype=torch.float32, device=device).split(shape.batch_size)
    model = TorchWideDeep(shape).to(device)
    model.deep.sparse = model.wide.sparse = sparse
    tables = torch.optim.Adagrad([model.deep.weight, model.wide.weight], lr=0.05)
    layers = torch.optim.Adam(model.layers.parameters(), fused=True)
    seconds = []
    for _ in range(EPOCHS):
        started = time.perf_counter()
        for batch, target in zip(rows, targets, strict=True):
            with torch.autocast(batch.device.type, torch.bfloat16, enabled=bfloat16):
                loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), target)
            model.zero_grad()
            loss.backward()
            tables.step()
            layers.step()
        model.wide.weight[0].item()  # waits for the device
        seconds.append(time.perf_counter() - started)
    return len(ids) / median(seconds[1:])


def widedeep_speed(shape: Shape, ids: np.ndarray, labels: np.ndarray, device: str) -> float:
    """Rows per second of whole epochs: shuffling, and moving rows and weights to and from the device, included."""
    engine = cuda.TorchEngine
    on_cpu = mock.patch.multiple(cuda, check_device=mock.Mock(), TorchEngine=lambda *plan: engine(*plan[:2], "cpu"))
    options = {"epochs": EPOCHS, "valid_fraction": 0, "memory": 16, "verbose": False} | shape.options()
    with on_cpu if device == "cpu" else nullcontext():
        model = wd.train(as_frame(ids, labels), device="cuda" if device == "cpu" else device, **options)
    return median(check.rows / check.seconds for check in model.description.history[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, default="large")
    parser.add_argument("--batch-size", type=int, default=16_384)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    device, shape = arguments.device, SHAPES[arguments.shape]._replace(batch_size=arguments.batch_size)
    if device != "cpu":
        try:
            cuda.check_device(device)
        except wd.WideDeepError as error:
            parser.error(str(error))
    torch.sparse.check_sparse_tensor_invariants.disable()

    ids, labels = simulate(shape, arguments.rows)
    ours = widedeep_speed(shape, ids, labels, device)
    torch.set_float32_matmul_precision("high")
    theirs = {
        f"PyTorch, {tables} tables, {precision}": torch_speed(
            shape, ids, labels, device, tables == "sparse", precision == "bfloat16"
        )
        for tables, precision in product(("sparse", "dense"), ("float32", "bfloat16"))
    }
    card = "PyTorch's CPU device" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"Training on simulated data: the {arguments.shape} shape at batch {shape.batch_size:,}, on {card}")
    speeds = [[name, round(speed)] for name, speed in ({"widedeep": ours} | theirs).items()]
    print(*table([["engine", "rows/s"], *speeds]), sep="\n")
    print(f"Ratio to the fastest PyTorch: {ours / max(theirs.values()):.2f}x")
    print(f"Targets: {TARGET_RATIO}x; and {TARGET_SPEED:,} rows/s for the large shape at batch 16,384 on an H100")


if __name__ == "__main__":
    main()
