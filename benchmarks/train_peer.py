"""One peer of train_speed.py. It runs in the peer's own environment.

python benchmarks/train_peer.py NAME ROWS.npz THREADS

It warms up, and then trains for one short round for each line on stdin. Each round prints its rows per second.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from types import SimpleNamespace

import numpy as np

ROUND_SECONDS = 0.7


def answer(step: Callable[[], object], rows_a_step: int) -> None:
    for _ in range(3):  # the first steps allocate and build
        step()
    while True:
        began, steps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < ROUND_SECONDS:
            step()
            steps += 1
        print(steps * rows_a_step / seconds, flush=True)
        if not sys.stdin.readline():
            return


def plain_network(data: SimpleNamespace) -> tuple:
    """The model, its loss, and its inputs."""
    import torch
    from train_speed import TorchWideDeep

    model = TorchWideDeep(data)

    def loss(ids, labels):
        return torch.nn.functional.binary_cross_entropy_with_logits(model(ids), labels)

    return model, loss, torch.from_numpy(data.rows + (data.sizes.cumsum() - data.sizes))


def deepctr_network(data: SimpleNamespace) -> tuple:
    """Its WDL, less what makes its own `fit` slow: dense gradients of tables, their L2 terms, and a DataLoader."""
    # Importing the package would ask PyPI for a newer version. That check is all that this module holds.
    sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda version: None)
    import torch
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import WDL

    columns = [SparseFeat(f"c{column}", size, data.embedding_dim) for column, size in enumerate(data.sizes.tolist())]
    model = WDL(columns, columns, data.hidden, l2_reg_linear=0, l2_reg_embedding=0, init_std=0.05)
    for table in model.modules():
        if isinstance(table, torch.nn.Embedding):
            table.sparse = True

    def loss(ids, labels):
        return torch.nn.functional.binary_cross_entropy(model(ids).squeeze(1).float(), labels)

    return model, loss, torch.from_numpy(data.rows).float()  # it takes ids only so


def pytorch(network: Callable, bfloat16: bool, data: SimpleNamespace, threads: int) -> None:
    """AdaGrad on the tables, fused Adam on the layers, batches sliced from one tensor."""
    import torch

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()
    model, loss, ids = network(data)
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    dense = [weights for weights in model.parameters() if all(weights is not table for table in tables)]
    optimisers = [torch.optim.Adagrad(tables, lr=0.05), torch.optim.Adam(dense, fused=True)]
    batches = cycle(zip(ids.split(data.batch_size), torch.from_numpy(data.labels).split(data.batch_size), strict=True))

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            value = loss(*next(batches))
        value.backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()

    answer(step, data.batch_size)


def tensorflow(data: SimpleNamespace, threads: int) -> None:
    """The estimator with its own FTRL and AdaGrad, on identity columns and cached batches, writing no summaries."""
    import tensorflow as tf

    names, features = [f"c{column}" for column in range(len(data.sizes))], tf.feature_column
    wide = list(map(features.categorical_column_with_identity, names, data.sizes.tolist()))
    deep = [features.embedding_column(column, data.embedding_dim, combiner="sum") for column in wide]

    def batches():
        ids = data.rows.T.reshape(len(names), -1, data.batch_size, 1).astype(np.int64)
        arrays = dict(zip(names, ids, strict=True)), data.labels.reshape(-1, data.batch_size, 1)
        return tf.data.Dataset.from_tensor_slices(arrays).cache().repeat().prefetch(2)

    class Rounds(tf.estimator.SessionRunHook):
        """Takes the estimator's session over, and runs its training step with no hooks around it."""

        def before_run(self, context):
            training_step = context.original_args.fetches[0]
            answer(partial(context.session.run, training_step), data.batch_size)
            context.request_stop()

    with tempfile.TemporaryDirectory() as folder:
        session = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads)
        never = dict.fromkeys(["save_summary_steps", "save_checkpoints_secs", "log_step_count_steps"])
        config = tf.estimator.RunConfig(folder, session_config=session, **never)
        estimator = tf.estimator.DNNLinearCombinedClassifier(
            linear_feature_columns=wide, dnn_feature_columns=deep, dnn_hidden_units=data.hidden, config=config
        )
        estimator.train(batches, hooks=[Rounds()])


PEERS = {
    "PyTorch float32": partial(pytorch, plain_network, False),
    "PyTorch bfloat16": partial(pytorch, plain_network, True),
    "DeepCTR-Torch float32": partial(pytorch, deepctr_network, False),
    "DeepCTR-Torch bfloat16": partial(pytorch, deepctr_network, True),
    "TensorFlow estimator": tensorflow,
}

if __name__ == "__main__":
    name, path, threads = sys.argv[1:]
    saved = dict(np.load(path))
    settings = {key: saved[key].tolist() for key in ("columns", "ids", "hidden", "embedding_dim", "batch_size")}
    PEERS[name](SimpleNamespace(**saved | settings), int(threads))
