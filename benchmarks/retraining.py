"""A warm start on the newest day, beside training afresh on all days and on that day alone. The log is simulated.

python benchmarks/retraining.py [--days 20] [--rows 50000]
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import polars as pl

import widedeep as wd
from widedeep.cli.display import table

USERS, FIRST_ITEMS, NEW_ITEMS, TOPICS = 20_000, 2000, 100, 20
DAY = 86_400


def drifting_log(days: int, rows: int, seed: int = 0) -> Iterator[pl.DataFrame]:
    """Each day brings new items, old ones fall out of view, and every taste moves a little."""
    random, items = np.random.default_rng(seed), FIRST_ITEMS + days * NEW_ITEMS
    segments, topics = random.integers(TOPICS, size=USERS), random.integers(TOPICS, size=items)
    effects = [random.normal(0, 0.6, shape) for shape in (USERS, items, (TOPICS, TOPICS))]
    for day in range(days):
        effects = [0.99 * effect + np.sqrt(1 - 0.99**2) * random.normal(0, 0.6, effect.shape) for effect in effects]
        user = (USERS * random.random(rows) ** 2).astype(int)
        item = (
            FIRST_ITEMS
            + (day + 1) * NEW_ITEMS
            - 1
            - random.exponential(FIRST_ITEMS / 3, rows).astype(int) % FIRST_ITEMS
        )
        price = random.lognormal(0, 0.5, rows)
        logits = effects[0][user] + effects[1][item] + effects[2][segments[user], topics[item]] - np.log(price) - 1.5
        ids = {"user": user, "item": item, "segment": segments[user], "topic": topics[item]}
        yield (
            pl.DataFrame(ids)
            .cast(pl.String)
            .with_columns(
                price=price,
                time=1_700_006_400 + day * DAY + np.sort(random.integers(DAY, size=rows)),
                clicked=random.logistic(size=rows) < logits,
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=int, default=20)
    parser.add_argument("--rows", type=int, default=50_000, help="a day")
    arguments = parser.parse_args()
    *days, tomorrow = drifting_log(arguments.days + 1, arguments.rows)
    options = {"label": "clicked", "time": "time", "verbose": False}

    yesterday = wd.train(pl.concat(days[:-1]), **options)
    chained = wd.train(days[0], **options)
    for day in days[1:-1]:
        chained = wd.train(day, warm_start=chained, verbose=False)
    ways = {
        "afresh, all days": lambda: wd.train(pl.concat(days), **options),
        "warm, from a model of the earlier days": lambda: wd.train(days[-1], warm_start=yesterday, verbose=False),
        "warm, every day since the first": lambda: wd.train(days[-1], warm_start=chained, verbose=False),
        "afresh, the newest day": lambda: wd.train(days[-1], **options),
        "not retrained": lambda: yesterday,
    }
    results = [["training", "next day's AUC", "log loss", "calibration", "seconds"]]
    for name, train in ways.items():
        began = time.perf_counter()
        model, seconds = train(), time.perf_counter() - began
        metrics = model.evaluate(tomorrow)
        results.append([name, *(f"{metrics[key]:.4f}" for key in ("auc", "logloss", "calibration")), f"{seconds:.2f}"])
    print(f"{arguments.days} simulated days of {arguments.rows:,} rows", *table(results), sep="\n")


if __name__ == "__main__":
    main()
