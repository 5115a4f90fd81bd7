"""Time and peak memory of `widedeep train` with its defaults and `time`, as the rows grow tenfold.

The log is simulated in Criteo's shape (13 counts, 26 ids), with new ids that keep arriving and a column of unique ids.

python benchmarks/scale.py [--rows 2000000 20000000] [--max-entries N] [--folder DIR] [--presets]
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from processes import widedeep

import widedeep as wd
from widedeep.cli.display import table

FILE_ROWS = 500_000  # one day
SIZES = np.geomspace(4, 5_000_000, 26).astype(np.int64)
DRIFTING = (14, 18, 22, 25)  # in these columns a tenth of the ids are new each day


def effect(keys: np.ndarray, salt: int) -> np.ndarray:
    """A fixed number in [-1, 1) for each key."""
    bits = (keys.astype(np.uint64) + np.uint64(salt << 40)) * np.uint64(0x9E3779B97F4A7C15)
    return ((bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(40)) / 2**23 - 1


def write_day(path: Path, day: int) -> None:
    random, columns, logits = np.random.default_rng(day), {}, np.full(FILE_ROWS, -1.3)
    for number in range(13):
        counts = np.floor(random.lognormal(number / 4, 1.5, FILE_ROWS))
        logits += 0.08 * (-1) ** number * (np.log1p(counts) - number / 4)
        columns[f"n{number}"] = pl.Series(np.where(random.random(FILE_ROWS) < 0.2, np.nan, counts), nan_to_null=True)
    ids = [((size + 1.0) ** random.random(FILE_ROWS)).astype(np.int64) for size in SIZES]
    for place, column in enumerate(ids):
        if place in DRIFTING:
            column += (day + column) // 10 * SIZES[place]
        logits += 0.3 * effect(column, place)
        columns[f"c{place}"] = "x" + pl.Series(column).cast(pl.String)
    for place in range(0, 12, 2):
        logits += 0.4 * effect(ids[place] * 1_000_003 + ids[place + 3], 100 + place)
    columns["request"] = "r" + pl.Series(day * FILE_ROWS + np.arange(FILE_ROWS)).cast(pl.String)
    columns["time"] = 1_700_006_400 + 86_400 * day + np.sort(random.integers(86_400, size=FILE_ROWS))
    pl.DataFrame(columns).with_columns(label=random.logistic(size=FILE_ROWS) < logits).write_parquet(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--max-entries", type=int, help="a budget that the smaller log fills too")
    parser.add_argument("--folder", type=Path, help="where to keep the simulated files for another run")
    parser.add_argument("--presets", action="store_true", help="then time an epoch of `auto` against one of `paper`")
    arguments = parser.parse_args()
    budget = ["--max-entries", arguments.max_entries] if arguments.max_entries else []
    results, first = [["rows", "seconds", "ratio", "peak GB", "ratio", "entries", "epochs", "next day's AUC"]], None
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = arguments.folder or Path(scratch), Path(scratch, "model.wd")
        folder.mkdir(exist_ok=True)
        files = [folder / f"day{day:03}.parquet" for day in range(max(arguments.rows) // FILE_ROWS + 1)]
        # A child's peak memory starts from its parent's, so the heavy work here is done in another process.
        with ProcessPoolExecutor(1, get_context("spawn")) as aside:
            for day, file in enumerate(files):
                if not file.exists():
                    aside.submit(write_day, file, day).result()
            for rows in arguments.rows:
                days = rows // FILE_ROWS
                options = "--label", "label", "--time", "time", *budget
                cost = widedeep("train", *files[:days], *options, "-o", path, quiet=False)
                first = first or cost
                figures = cost.seconds, cost.seconds / first.seconds, cost.gigabytes, cost.gigabytes / first.gigabytes
                results.append([rows, *(f"{x:.2f}" for x in figures), *aside.submit(facts, path, files[days]).result()])
        print(*table(results), sep="\n", flush=True)
        if arguments.presets:
            compare_presets(files[: min(arguments.rows) // FILE_ROWS])


def compare_presets(files: list[Path]) -> None:
    """With the same sizes and crosses. An epoch of `auto` includes counting its statistics."""
    options = {
        "label": "label",
        "hidden": [256, 128],
        "min_count": 1,
        "epochs": 2,
        "valid_fraction": 0,
        "verbose": False,
    }
    speeds, crosses = [], "auto"
    for preset in ("auto", "paper"):
        facts = wd.train(files, preset=preset, crosses=crosses, ignore="time", **options).describe()
        crosses, epoch = [cross["columns"] for cross in facts["crosses"]], facts["history"][-1]
        speeds.append(epoch["rows"] / epoch["seconds"])
    print(
        f"{len(crosses)} crosses. auto: {speeds[0]:,.0f} rows/s; paper: {speeds[1]:,.0f}; {speeds[0] / speeds[1]:.2f}x"
    )


def facts(path: Path, next_day: Path) -> tuple[int, str, str]:
    model = wd.load(path)
    facts = model.describe()
    entries = sum(facts["vocabularies"].values()) + sum(cross["entries"] for cross in facts["crosses"])
    return entries, f"{facts['history'][-1]['epoch']:.2f}", f"{model.evaluate(next_day)['auc']:.4f}"


if __name__ == "__main__":
    main()
