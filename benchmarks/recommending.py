"""Recommending from a log, with defaults, beside implicit's ALS and EASE; and how cost grows with the catalogue.

python benchmarks/recommending.py DATA_FOLDER [--seeds 3] [--bare]
python benchmarks/recommending.py --scale [--items 1000000]

DATA_FOLDER holds NAME/train.parquet, test.parquet and items.parquet for each log. Every contender ranks all items
less those that the user has in training, and this script measures the lists. EASE is the best of three penalties
on the test file. Needs implicit and SciPy.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

import widedeep as wd
from widedeep.cli.display import table

K = 20
LOGS = ("retail-log", "movielens-log")


def timed(work: Callable[[], object]) -> tuple:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def ndcg(lists: dict[str, list[str]], test: pl.DataFrame) -> float:
    gains = []
    for user, items in test.group_by("user").agg(pl.col("item").unique()).iter_rows():
        found = sum(1 / np.log2(place + 2) for place, item in enumerate(lists[user]) if item in items)
        gains.append(found / sum(1 / np.log2(place + 2) for place in range(min(K, len(items)))))
    return statistics.mean(gains)


def peers(train: pl.DataFrame, test: pl.DataFrame, seeds: int) -> dict[str, tuple[float, float]]:
    """Each one's NDCG and training seconds."""
    from implicit.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    pairs = train.select("user", "item").unique()
    (users, rows), (items, columns) = (np.unique(column.to_numpy(), return_inverse=True) for column in pairs)
    owned = csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))

    def measure(scores: np.ndarray) -> float:
        best = np.argsort(np.where(owned.toarray() > 0, np.inf, -scores), 1)[:, :K]
        return ndcg(dict(zip(users, items[best].tolist(), strict=True)), test)

    def als(seed: int) -> tuple[float, float]:
        with threadpool_limits(1, "blas"):  # as implicit asks
            model = AlternatingLeastSquares(random_state=seed)
            _, seconds = timed(lambda: model.fit(owned, show_progress=False))
        return measure(model.user_factors @ model.item_factors.T), seconds

    def ease(penalty: float) -> tuple[float, float]:
        inverse, seconds = timed(lambda: np.linalg.inv((owned.T @ owned).toarray() + penalty * np.eye(len(items))))
        return measure(owned @ (np.eye(len(items)) - inverse / np.diag(inverse))), seconds

    return {
        "popularity": (measure(np.asarray(owned.sum(0))), 0.0),
        "implicit ALS": typical([als(seed) for seed in range(max(seeds, 3))]),
        "EASE": max(map(ease, (100, 300, 1000))),
    }


def typical(runs: list[tuple[float, float]]) -> tuple[float, float]:
    return statistics.mean(run[0] for run in runs), statistics.median(run[1] for run in runs)


def compare(folder: Path, seeds: int, bare: bool) -> list[list]:
    train, test = (pl.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    options = {"user": "user", "item": "item", "time": "time" if "time" in train.columns else None, "verbose": False}
    options |= {} if bare else {"item_table": folder / "items.parquet"}
    wd.train(train.sample(5000, seed=0), **options)  # loads the kernels
    runs, orders = [], []
    for seed in range(seeds):
        model, seconds = timed(lambda seed=seed: wd.train(train, seed=seed, **options))
        lists = model.recommend(test["user"].unique(), K).group_by("user", maintain_order=True).agg("item")
        runs.append((ndcg(dict(lists.iter_rows()), test), seconds))
        orders.append(model.evaluate(test, K)["retrieval"]["ndcg"])
    results = peers(train, test, seeds) | {"widedeep": typical(runs)}
    unit = results["implicit ALS"][1]
    rows = [[folder.name, name, f"{gain:.4f}", f"{s:.2f}", f"{s / unit:.1f}"] for name, (gain, s) in results.items()]
    return [*rows, [folder.name, "its retrieval order", f"{statistics.mean(orders):.4f}", None, None]]


def simulated_log(items: int, rows: int) -> pl.DataFrame:
    """Users of 20 rows. Each keeps to one of 100 aisles, in which popularity falls off. Every item occurs."""
    random, users = np.random.default_rng(0), np.arange(rows) // 20
    place = ((items // 100) ** random.random(rows)).astype(np.int64) - 1
    chosen = place * 100 + users % 100
    chosen[random.permutation(rows)[:items]] = np.arange(items)
    return pl.DataFrame({"user": users, "item": chosen})


def cost(items: int, rows: int) -> tuple[float, float, float]:
    """Training seconds, peak gigabytes, and a request's median milliseconds."""
    log = simulated_log(items, rows)
    model, seconds = timed(lambda: wd.train(log, user="user", item="item", verbose=False))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    requests = [timed(lambda user=user: model.recommend([user], K))[1] for user in range(300)]
    return seconds, peak, 1000 * statistics.median(requests[20:])


def scale(items: int) -> list[list]:
    rows = [["items", "interactions", "training s", "peak GB", "request ms"]]
    for size in ((10_000, 300_000), (10_000, 3 * items), (items, 3 * items)):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # so that each has its own peak
            rows.append([*size, *(f"{figure:.2f}" for figure in fresh.submit(cost, *size).result())])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--logs", nargs="+", default=LOGS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--bare", action="store_true", help="leave the item tables out")
    parser.add_argument("--scale", action="store_true", help="time simulated catalogues instead")
    parser.add_argument("--items", type=int, default=1_000_000)
    given = parser.parse_args()
    if given.scale:
        rows = scale(given.items)
    elif given.data:
        rows = [["log", "contender", f"NDCG@{K}", "training s", "x ALS"]]
        rows += [row for name in given.logs for row in compare(given.data / name, given.seeds, given.bare)]
    else:
        parser.error("give DATA_FOLDER or --scale")
    print("\n".join(table(rows)))


if __name__ == "__main__":
    main()
