"""Accuracy and training time on real data with no tuning, beside CatBoost and LightGBM.

python benchmarks/accuracy.py DATA_FOLDER [--seeds 3] [--only auto catboost] [--sets adult bank] [--tasks]

DATA_FOLDER holds NAME/train.parquet and NAME/test.parquet for each prepared set, and raw/ for --tasks.
Everything is measured by scikit-learn. The peers hold out a tenth of the training rows to stop early (the latest
tenth on a chronological split), see a list as one joined category, and keep their default sizes.
"""

import argparse
import importlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from problems import PREPARED, Problem, other_tasks, prepared, raw_files
from sklearn import metrics

import widedeep as wd
from widedeep.cli.display import table

PATIENCE = 50  # rounds without a gain before a peer stops
Scorer = Callable[[], np.ndarray]  # scores the test rows; a multiclass problem's columns are its sorted classes


def fit_widedeep(problem: Problem, seed: int, threads: int, preset: str) -> Scorer:
    options = {"task": None if problem.task == "binary" else problem.task, "time": problem.time, "preset": preset}
    model = wd.train(problem.train, label="label", seed=seed, threads=threads, verbose=False, **options)
    if problem.task != "multiclass":
        return lambda: model.predict(problem.test)
    columns = [f"score_{name}" for name in problem.train["label"].unique().sort()]
    return lambda: pl.concat(model.predict_frames(problem.test)).select(columns).to_numpy()


def fit_catboost(problem: Problem, seed: int, threads: int) -> Scorer:
    import catboost

    train, valid, test, categories = for_trees(problem, seed)
    kind = catboost.CatBoostRegressor if problem.task == "regression" else catboost.CatBoostClassifier
    model = kind(random_seed=seed, thread_count=threads, cat_features=categories, verbose=0, allow_writing_files=False)
    if problem.task == "multiclass":  # its default, statistics for each class, did not finish in ten minutes on a core
        model.set_params(one_hot_max_size=255)
    model.fit(*train, eval_set=valid, early_stopping_rounds=PATIENCE)
    return partial(tree_scores, model, test, problem.task)


def fit_lightgbm(problem: Problem, seed: int, threads: int) -> Scorer:
    import lightgbm

    train, valid, test, _ = for_trees(problem, seed)
    kind = lightgbm.LGBMRegressor if problem.task == "regression" else lightgbm.LGBMClassifier
    model = kind(learning_rate=0.05, n_estimators=2000, random_state=seed, n_jobs=threads, verbose=-1)
    model.fit(*train, eval_X=valid[0], eval_y=valid[1], callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)])
    return partial(tree_scores, model, test, problem.task)


PEERS = {"catboost": fit_catboost, "lightgbm": fit_lightgbm}
CONTENDERS = {"auto": partial(fit_widedeep, preset="auto"), "paper": partial(fit_widedeep, preset="paper"), **PEERS}


def for_trees(problem: Problem, seed: int) -> tuple:
    """(features, labels) to fit and to stop on, the test features, and the categorical columns' names."""
    rows = pl.concat([problem.train, problem.test]).drop("label")
    rows = rows.with_columns(pl.col(pl.List(pl.String)).list.join("|"))
    categories = rows.select(pl.col(pl.String)).columns
    features = rows.with_columns(pl.col(categories).fill_null("")).to_pandas()
    features = features.astype(dict.fromkeys(categories, "category"))
    labels = problem.train["label"].to_numpy()
    if problem.task == "multiclass":
        labels = np.unique(labels, return_inverse=True)[1]
    order = np.arange(len(labels)) if problem.time else np.random.default_rng(seed).permutation(len(labels))
    train, valid = ((features.iloc[part], labels[part]) for part in np.split(order, [len(order) * 9 // 10]))
    return train, valid, features.iloc[len(labels) :], categories


def tree_scores(model, test, task: str) -> np.ndarray:
    if task == "regression":
        return model.predict(test)
    return model.predict_proba(test)[:, 1] if task == "binary" else model.predict_proba(test)


def measure(problem: Problem, scores: np.ndarray) -> dict[str, float]:
    labels = problem.test["label"].to_numpy()
    if problem.task == "regression":
        return {
            "rmse": metrics.root_mean_squared_error(labels, scores),
            "mae": metrics.mean_absolute_error(labels, scores),
        }
    classes = problem.train["label"].unique().sort().to_numpy()
    loss = metrics.log_loss(labels, scores, labels=classes)
    if problem.task == "multiclass":
        return {"logloss": loss, "accuracy": metrics.accuracy_score(labels, classes[scores.argmax(1)])}
    return {"auc": metrics.roc_auc_score(labels, scores), "logloss": loss, "calibration": scores.mean() / labels.mean()}


def compete(problems: Iterable[Problem], contenders: list[str], seeds: int, threads: int) -> Iterator[dict]:
    for problem in problems:
        for name in contenders:
            fit = CONTENDERS[name]
            # Importing and compiling are not timed.
            if name in PEERS:
                importlib.import_module(name)
            else:
                fit(problem, 0, threads)
            for seed in range(seeds):
                started = time.perf_counter()
                scorer = fit(problem, seed, threads)
                seconds = time.perf_counter() - started
                yield {"data": problem.name, "contender": name, **measure(problem, scorer()), "seconds": seconds}


def compare_roles(folder: Path, seeds: int, threads: int) -> Iterator[dict]:
    """Inferred roles against the true ones, from the same raw lines."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, train, test, label, true_roles in raw_files(folder, Path(scratch)):
            labels = pl.read_csv(test, infer_schema=False)[label].cast(pl.Float64)
            for contender, roles in {"inferred roles": {}, "spelled-out roles": true_roles}.items():
                for seed in range(seeds):
                    model = wd.train(train, label=label, seed=seed, threads=threads, verbose=False, **roles)
                    auc = metrics.roc_auc_score(labels, model.predict(test))
                    yield {"data": name, "contender": contender, "auc": auc}


def report(runs: Iterable[dict], summarise: bool) -> None:
    """Print each run to stderr as it ends, then a table for each measure, of means over the seeds."""
    finished = []
    for run in runs:
        print(*table([list(run.values())]), file=sys.stderr, flush=True)
        finished.append(run)
    results = pl.DataFrame(finished, infer_schema_length=None)
    for name in results.drop("data", "contender").columns:
        means = results.drop_nulls(name).pivot("contender", index="data", values=name, aggregate_function="mean")
        rows = means.rows()
        if summarise:
            figures = means.drop("data")
            rows.append(("total", *figures.sum().row(0)) if name == "seconds" else ("mean", *figures.mean().row(0)))
        digits = 2 if name == "seconds" else 4
        cells = [[data, *(f"{value:.{digits}f}" for value in values)] for data, *values in rows]
        print("", *table([[name, *means.columns[1:]], *cells]), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=min(2, os.cpu_count()))
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, help="the contenders to run")
    parser.add_argument("--sets", nargs="+", help="the problems to run, by name; 'roles' is the one on raw files")
    parser.add_argument("--tasks", action="store_true", help="run time splits, regression, multiclass and raw files")
    given = parser.parse_args()
    if not given.tasks:
        problems = (prepared(given.folder, name) for name in given.sets or PREPARED)
        report(compete(problems, given.only or list(CONTENDERS), given.seeds, given.threads), summarise=True)
        return
    contenders = given.only or ["auto", "catboost"]
    if problems := [problem for problem in other_tasks(given.folder) if not given.sets or problem.name in given.sets]:
        report(compete(problems, contenders, given.seeds, given.threads), summarise=False)
    if "auto" in contenders and (not given.sets or "roles" in given.sets):
        report(compare_roles(given.folder, given.seeds, given.threads), summarise=False)


if __name__ == "__main__":
    main()
