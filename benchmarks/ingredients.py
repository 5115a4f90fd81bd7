"""What each ingredient of `preset="auto"` is worth: the recipe without it, by cross-validation on the training files.

python benchmarks/ingredients.py DATA_FOLDER [--folds 3]

The last column is a simulated log in which only the match of a user's and an item's tastes explains the label.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from problems import PREPARED

import widedeep as wd
from widedeep.cli.display import table
from widedeep.training import recipe

# What to change in the recipe, in its optimisers' rules, and in the options.
WITHOUT = {
    "nothing": ({}, {}, {}),
    "history statistics": ({"smoothing": 0.0}, {}, {}),
    "cross search": ({}, {}, {"crosses": []}),
    "piecewise-linear numbers": ({"ramps": 0}, {}, {}),
    "hiding and shrinking rare ids": ({"hide_rare": 0.0}, {}, {}),
    "the pair term": ({"pair_term": False}, {}, {}),
    "weight averaging": ({}, {"averaging": 0.0}, {}),
    "the rate schedule": ({"cut": 1.0}, {}, {}),
}


def tastes(rows: int = 100_000) -> pl.DataFrame:
    random = np.random.default_rng(0)
    users, items = random.normal(size=(1000, 4)), random.normal(size=(500, 4))
    user, item = random.integers(1000, size=rows), (500 * random.random(rows) ** 2).astype(int)
    label = random.logistic(size=rows) < 0.7 * (users[user] * items[item]).sum(1) - 1
    return pl.DataFrame({"user": user, "item": item}).cast(pl.String).with_columns(label=label)


def cross_validate(rows: pl.DataFrame, folds: int, options: dict) -> tuple[float, float]:
    """Mean AUC and log loss over the first `folds` of five."""
    fold_of, results = np.random.default_rng(1).integers(5, size=rows.height), []
    for fold in range(folds):
        model = wd.train(rows.filter(fold_of != fold), label="label", seed=fold, verbose=False, **options)
        metrics = model.evaluate(rows.filter(fold_of == fold))
        results.append((metrics["auc"], metrics["logloss"]))
    return tuple(np.mean(results, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", type=int, default=3, choices=range(1, 6))
    arguments = parser.parse_args()
    sets = [pl.read_parquet(arguments.folder / name / "train.parquet") for name in PREPARED] + [tastes()]
    results, whole, auto = (
        [["without", "mean AUC", "mean log loss", "the most AUC lost", "simulated tastes"]],
        None,
        recipe._auto,
    )
    for name, (fields, rules, options) in WITHOUT.items():

        def changed(*given, fields=fields, rules=rules) -> recipe.Recipe:
            return replace(auto(*given), **fields, rules=auto(*given).rules._replace(**rules))

        with patch.object(recipe, "_auto", changed):
            figures = np.array([cross_validate(rows, arguments.folds, options) for rows in sets])
        if whole is None:
            whole, cells = figures, [f"{x:.4f}" for x in (*figures[:-1].mean(0), figures[-1, 0])]
            results.append([name, *cells[:2], "", cells[2]])
            continue
        gaps = figures - whole
        worst = gaps[:-1, 0].argmin()
        means = (f"{gap:+.4f}" for gap in gaps[:-1].mean(0))
        results.append([name, *means, f"{gaps[worst, 0]:+.4f} on {PREPARED[worst]}", f"{gaps[-1, 0]:+.4f}"])
    print(*table(results), sep="\n")


if __name__ == "__main__":
    main()
