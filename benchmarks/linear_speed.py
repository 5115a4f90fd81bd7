"""From a text file to a saved linear model in one epoch, whole process, beside Vowpal Wabbit. The rows are simulated.

python benchmarks/linear_speed.py [--rows 5000000]        (pip install vowpalwabbit)
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from processes import python, widedeep
from shapes import SHAPES, as_frame, simulate

import widedeep as wd
from widedeep.cli.display import table
from widedeep.metrics import auc

TEST_ROWS = 200_000
RATES = (0.05, 0.1, 0.2)  # of FTRL. Each side gets its best. Vowpal Wabbit gets 22 bits, as its default 18 are too few.


def write_both(frame: pl.DataFrame, stem: Path) -> None:
    frame.write_csv(stem.with_suffix(".csv"))
    features = [f"{chr(97 + place)}" + pl.col(name) for place, name in enumerate(frame.columns[:-1])]
    line = pl.concat_str([2 * pl.col("label") - 1, pl.lit("|"), *features], separator=" ")
    frame.select(line).write_csv(stem.with_suffix(".vw"), include_header=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=5_000_000)
    rows = parser.parse_args().rows
    frame = as_frame(*simulate(SHAPES["medium"], rows + TEST_ROWS)).with_columns(pl.exclude("label").cast(pl.String))
    labels, columns = frame["label"][rows:].to_numpy(), ",".join(frame.columns[:-1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_both(frame[:rows], folder / "train")
        write_both(frame[rows:], folder / "test")
        del frame
        linear = [
            "--label",
            "label",
            "--preset",
            "paper",
            "--parts",
            "wide",
            "--epochs",
            "1",
            "--valid-fraction",
            "0",
            "--categorical",
        ]
        ours, theirs = [], []
        for rate in RATES:
            seconds = widedeep(
                "train", folder / "train.csv", *linear, columns, "--wide-rate", rate, "-o", folder / "model.wd"
            ).seconds
            ours.append((seconds, wd.load(folder / "model.wd").evaluate(folder / "test.csv")["auc"]))
            peer, model = ("-m", "vowpalwabbit", "--quiet"), folder / "model.vw"
            settings = f"--ftrl --ftrl_alpha {rate} -b 22 --loss_function logistic".split()
            seconds = python(*peer, *settings, "-d", folder / "train.vw", "-f", model).seconds
            python(*peer, "-t", "-i", model, "-d", folder / "test.vw", "-p", folder / "scores")
            theirs.append((seconds, auc(labels, np.loadtxt(folder / "scores"))))
    speeds = [rows / median(seconds for seconds, _ in runs) for runs in (ours, theirs)]
    results = [["", "rows/s", "test AUC"]]
    for title, speed, runs in zip(("widedeep", "Vowpal Wabbit"), speeds, (ours, theirs), strict=True):
        results.append([title, round(speed), f"{max(area for _, area in runs):.4f}"])
    print(*table(results), f"{rows:,} rows: {speeds[0] / speeds[1]:.2f}x", sep="\n")


if __name__ == "__main__":
    main()
