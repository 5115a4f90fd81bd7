"""Training on a Dask cluster of one-thread workers on 127.0.0.1, beside training in one process.

python benchmarks/cluster_speed.py speed          two workers against one, on the medium shape
python benchmarks/cluster_speed.py merge          the bytes and the time of one merge, on the medium shape
python benchmarks/cluster_speed.py accuracy       test AUC with 2 and 4 workers, on 5M simulated rows
python benchmarks/cluster_speed.py accuracy --data FOLDER      ... on its train.parquet and test.parquet
python benchmarks/cluster_speed.py rules --data FOLDER         test AUC with 4 workers, by merge rule
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

import dask
import numpy as np
from distributed import Client, LocalCluster
from shapes import SHAPES, as_frame, simulate

import widedeep as wd
from widedeep.cli.display import table
from widedeep.integrations.dask import merging
from widedeep.integrations.dask.pacing import MOST_STEPS
from widedeep.simulate import AppStore
from widedeep.training.engine import LocalEngine
from widedeep.training.spool import size_of

MEDIUM = SHAPES["medium"]
UNCHECKED = MEDIUM.options() | {"valid_fraction": 0, "threads": 1, "verbose": False}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@contextmanager
def workers(count: int) -> Iterator[Client]:
    """Without a host, Dask finds its own address by opening a socket towards a public one."""
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "spawn"}),
        LocalCluster(n_workers=count, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        yield client


def speed(folder: Path) -> None:
    """Whole epochs, once the rows are encoded. Two workers need several to reach their longest rounds."""
    as_frame(*simulate(MEDIUM, 3_000_000)).write_parquet(folder / "rows.parquet", compression="uncompressed")

    def measure(name: str, epochs: int, cluster: Client | None) -> float:
        history = wd.train(folder, **UNCHECKED, epochs=epochs, cluster=cluster).description.history
        rates = [epoch.rows / epoch.seconds for epoch in history]
        print(f"{name}; simulated rows/s by epoch:", *(f"{rate:,.0f}" for rate in rates), flush=True)
        return median(rates[-3:])

    alone = measure("One thread, no cluster", 3, None)
    with workers(1) as client:
        one = measure("One worker", 4, client)
    with workers(2) as client:
        two = measure("Two workers", 7, client)
    print(f"Over the last three epochs: {two / one:.2f}x one worker, and {two / alone:.2f}x no cluster")


def merge() -> None:
    """Each step of a longest round, in this process. Each worker's share is learned in turn, from the same state."""
    count, learn, times = 4, LocalEngine.run, dict[str, list[float]]()

    def timed(name, work, *arguments):
        began = time.perf_counter()
        result = work(*arguments)
        times.setdefault(name, []).append(time.perf_counter() - began)
        return result

    def one_round(engine, lessons, state, rules, advance):
        lessons, changes, own = list(lessons), [], merging.copy_of(state)
        for seat in range(count):
            timed("copy the state", own.copy_from, state.arrays())
            share = [lesson._replace(order=np.array_split(lesson.order, count)[seat]) for lesson in lessons]
            loss = timed(f"learn {MOST_STEPS} steps", learn, engine, share, own, rules, advance)
            changes.append(timed("find the change", merging.difference, state, own, rules, loss))
        for _ in range(count):
            timed("add two changes", merging.added, *changes[:2])
            timed("copy, and apply four changes", merging.merged, state, rules, *changes)
        sizes = {"a worker's change": changes[0], "four, added": merging.added(*changes)}
        sizes["the whole state"] = tuple(state.arrays().values())
        print(*table([["", "MB"], *([name, round(size_of(each) / 1e6)] for name, each in sizes.items())]), sep="\n")
        return loss

    with patch.object(LocalEngine, "run", one_round):
        wd.train(as_frame(*simulate(MEDIUM, count * MOST_STEPS * MEDIUM.batch_size)), **UNCHECKED, epochs=1)
    print(*table([["", "ms"], *([name, round(1e3 * median(each))] for name, each in times.items())]), sep="\n")


def accuracy(folder: Path, presets: list[str], seeds: int) -> None:
    def score(cluster: Client | None) -> np.ndarray:
        runs = [{"label": "label", "preset": preset, "seed": seed} for preset in presets for seed in range(seeds)]
        models = (wd.train(folder / "train.parquet", cluster=cluster, verbose=False, **run) for run in runs)
        return np.reshape([model.evaluate(folder / "test.parquet")["auc"] for model in models], (len(presets), seeds))

    def summary(scores: np.ndarray) -> list[str]:
        return [f"{own.mean():.4f} {own.round(4)}" for own in scores]

    print(f"Test AUC, as the mean and for each seed, under {' and '.join(presets)}")
    print("one machine", *summary(score(None)), flush=True)
    for count in (2, 4):
        with workers(count) as client:
            print(f"{count} workers  ", *summary(score(client)), flush=True)


def rules(folder: Path) -> None:
    def use(scale: float) -> None:
        def move(values, squares, *changes):
            for rows, sums in changes:
                values[rows] += scale * sums[:, : values.shape[1]]
                squares[rows] += sums[:, values.shape[1] : -2]

        merging._move = move

    with workers(4) as client:
        for name, scale in {"summed and scaled": None, "summed": 1, "averaged": 1 / 4}.items():
            if scale:
                client.run(use, scale)
            model = wd.train(folder / "train.parquet", label="label", cluster=client, verbose=False)
            print(f"Table rows {name}: {model.evaluate(folder / 'test.parquet')['auc']:.4f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "merge", "accuracy", "rules"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--presets", nargs="+", default=["auto", "paper"])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.what == "speed":
            speed(folder)
        elif arguments.what == "merge":
            merge()
        elif arguments.what == "rules":
            rules(arguments.data)
        elif arguments.data:
            accuracy(arguments.data, arguments.presets, arguments.seeds)
        else:
            store = AppStore()
            store.log(5_000_000).write_parquet(folder / "train.parquet")
            store.log(500_000, day=1).write_parquet(folder / "test.parquet")
            accuracy(folder, arguments.presets, arguments.seeds)


if __name__ == "__main__":
    main()
