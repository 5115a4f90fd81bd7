"""Scoring from raw values, beside ONNX Runtime on ids that are already encoded, with the same weights.

python benchmarks/scoring_speed.py [--cases request row small medium large] [--models FOLDER]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from shapes import CONTEXT_COLUMNS, REQUEST, SHAPES, Shape, as_frame, simulate

import widedeep as wd
from widedeep.cli.display import table
from widedeep.kernels.tile import HAS_BFLOAT16
from widedeep.network.weights import layer_views

BATCH_ROWS = 200_000
PEER_BATCHES = (256, 1024, 4096)  # ONNX Runtime gets the fastest of these
ROUNDS = 15


def training_rows(shape: Shape) -> int:
    """Enough to hold every id."""
    return max(2 * int(shape.sizes.max()), 100_000)


def model_file(name: str, folder: Path) -> Path:
    """A model of this shape, trained for one epoch on simulated rows unless the folder has it."""
    path, shape = folder / f"{name}.wd", REQUEST if name == "request" else SHAPES[name]
    if not path.exists():
        frame = as_frame(*simulate(shape, training_rows(shape)))
        wd.train(frame, **shape.options(), epochs=1, valid_fraction=0, verbose=False).save(path)
    return path


def onnx_graph(model: wd.Model) -> bytes:
    """As an expert would write it: one gather for the embeddings, one for the wide weights, and fused layers."""
    layout, weights = model.description.layout, model.weights
    assert [each.row + 1 for each in layout.embedded] == [each.row for each in layout.wide]
    arrays = {"embeddings": weights.embeddings, "wide": weights.wide[1:, 0], "axis": np.array([1])}
    nodes = [
        helper.make_node("Gather", ["embeddings", "ids"], ["gathered"]),
        helper.make_node("Flatten", ["gathered"], ["in0"]),
        helper.make_node("Gather", ["wide", "ids"], ["weights"]),
        helper.make_node("ReduceSum", ["weights", "axis"], ["wide_sum"]),
    ]
    for layer, (matrix, bias) in enumerate(layers := layer_views(layout, weights.layers)):
        last = layer == len(layers) - 1
        arrays |= {f"w{layer}": matrix, f"b{layer}": bias + np.float32(last * (layout.offset[0] + weights.wide[0, 0]))}
        nodes.append(helper.make_node("Gemm", [f"in{layer}", f"w{layer}", f"b{layer}"], [f"out{layer}"]))
        nodes.append(
            helper.make_node("Add", [f"out{layer}", "wide_sum"], ["logit"])
            if last
            else helper.make_node("Relu", [f"out{layer}"], [f"in{layer + 1}"])
        )
    graph = helper.make_graph(
        [*nodes, helper.make_node("Sigmoid", ["logit"], ["score"])],
        "wide_and_deep",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["rows", len(layout.embedded)])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, ["rows", 1])],
        [numpy_helper.from_array(np.ascontiguousarray(array), name) for name, array in arrays.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()


def onnx_scorer(graph: bytes, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda ids: session.run(None, {"ids": ids})[0][:, 0]


def encoded(model: wd.Model, ids: np.ndarray) -> np.ndarray:
    """Raw ids as rows of the one embedding table."""
    batch = model.encoder.encode(model.parser.frame(as_frame(ids, np.zeros(len(ids)))))
    return batch.ids + np.array([each.row for each in model.description.layout.embedded])


def fresh_ids(shape: Shape, rows: int) -> np.ndarray:
    """Rows drawn as the model's training rows were, rare ids and all."""
    return simulate(shape, max(rows, training_rows(shape)), seed=1)[0][:rows]


def requests(count: int) -> list[np.ndarray]:
    """Each request's joined rows. No two have the same context or the same candidates."""
    joined = np.split(fresh_ids(REQUEST, count * REQUEST.batch_size), count)
    for ids in joined:
        ids[:, :CONTEXT_COLUMNS] = ids[0, :CONTEXT_COLUMNS]
    return joined


def as_dicts(ids: np.ndarray, first_column: int = 0) -> list[dict[str, str]]:
    names = [f"c{first_column + column}" for column in range(ids.shape[1])]
    return [dict(zip(names, map(str, row), strict=True)) for row in ids.tolist()]


def as_request(ids: np.ndarray) -> tuple[dict[str, str], list[dict[str, str]]]:
    return as_dicts(ids[:1, :CONTEXT_COLUMNS])[0], as_dicts(ids[:, CONTEXT_COLUMNS:], CONTEXT_COLUMNS)


def seconds(*contenders: tuple[Callable, list]) -> list[float]:
    """Each one's median time for a call. They take turns, after a round to warm up."""
    times: list[list[float]] = [[] for _ in contenders]
    for turn in range(1 + ROUNDS):
        for (call, inputs), own in zip(contenders, times, strict=True):
            time.sleep(0.1)  # ONNX Runtime's threads spin for a while after a call
            for given in inputs:
                started = time.perf_counter()
                call(given)
                own += [time.perf_counter() - started] * (turn > 0)
    return [median(own) for own in times]


def line(case: str, threads: int, ours: float, theirs: float, target: float) -> list:
    return [case, threads, 1000 * ours, 1000 * theirs, f"{theirs / ours:.2f}x", f"{target:g}x"]


def time_requests(path: Path) -> list[list]:
    model, joined, lines = wd.load(path), requests(50), []
    raw, ids, graph = list(map(as_request, joined)), [encoded(model, each) for each in joined], onnx_graph(model)
    targets = {"float32": 2} | ({"bfloat16": 3} if HAS_BFLOAT16 else {})
    for threads in (1, 2):
        peer, models = onnx_scorer(graph, threads), [wd.load(path, threads=threads, precision=p) for p in targets]
        for each, tolerance in zip(models, (1e-5, 1e-2), strict=False):
            np.testing.assert_allclose(each.rank(*raw[0]).sort("index")["score"], peer(ids[0]), atol=tolerance)
        theirs, *ours = seconds((peer, ids), *((lambda given, m=each: m.rank(*given), raw) for each in models))
        lines += [line(f"request, {p}", threads, t, theirs, targets[p]) for p, t in zip(targets, ours, strict=True)]
    return lines


def time_one_row(path: Path) -> list[list]:
    model, raw = wd.load(path), fresh_ids(SHAPES["medium"], 1000)
    peer, rows, ids = onnx_scorer(onnx_graph(model), 1), as_dicts(raw), encoded(model, raw)
    np.testing.assert_allclose(model.predict(rows), peer(ids), atol=1e-5)
    ours, theirs = seconds((model.predict, [[row] for row in rows]), (peer, list(ids[:, None])))
    return [line("one row, medium", 1, ours, theirs, 0.2)]


def time_batch(path: Path, shape: Shape) -> list[list]:
    model, raw = wd.load(path, threads=2), fresh_ids(shape, BATCH_ROWS)
    peer, frame, ids = onnx_scorer(onnx_graph(model), 2), as_frame(raw, np.zeros(len(raw))), encoded(model, raw)
    np.testing.assert_allclose(model.predict(frame)[:5000], peer(ids[:5000]), atol=1e-5)

    def in_batches(size: int) -> None:
        for start in range(0, len(ids), size):
            peer(ids[start : start + size])

    ours, *theirs = seconds((model.predict, [frame]), *((in_batches, [size]) for size in PEER_BATCHES))
    return [line(f"{BATCH_ROWS:,} rows, {path.stem}", 2, ours, min(theirs), 2 if path.stem == "small" else 1.5)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=["request", "row", *SHAPES], default=["request", "row", *SHAPES])
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models for the next run")
    arguments = parser.parse_args()
    results = [["case", "threads", "widedeep, ms", "ONNX Runtime, ms", "speed-up", "target"]]
    with tempfile.TemporaryDirectory() as temporary:
        for case in arguments.cases:
            path = model_file("medium" if case == "row" else case, arguments.models or Path(temporary))
            if case in SHAPES:
                results += time_batch(path, SHAPES[case])
            else:
                results += time_requests(path) if case == "request" else time_one_row(path)
    print(f"Scoring simulated data: medians, ONNX Runtime {onnxruntime.__version__} in float32")
    print(*table(results), sep="\n")


if __name__ == "__main__":
    main()
