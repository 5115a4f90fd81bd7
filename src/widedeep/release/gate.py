"""The gate between a new model and the live one."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import widedeep as wd
from widedeep.batch import Targets
from widedeep.config import Reading, parse_as
from widedeep.data.output import atomic_write, check_output, checked_path, mode_of
from widedeep.data.source import Data, Source
from widedeep.errors import WideDeepError
from widedeep.features.cells import match_columns
from widedeep.features.keys import MISSING
from widedeep.messages import verbosity
from widedeep.metrics import row_log_losses
from widedeep.model import Model
from widedeep.release.comparison import (
    FEWEST,
    Comparison,
    Sample,
    auc_terms,
    compare_calibration,
    compare_gains,
    compare_losses,
)
from widedeep.release.dry_run import dry_run as run_dry
from widedeep.release.margins import Margins
from widedeep.store import Snapshot

_MOST_SEEN = 0.01  # rows can repeat by chance
_NDCG_AT = 20


class Verdict(NamedTuple):
    passed: bool
    reasons: list[str]
    comparisons: list[Comparison]
    latency_ms: float | None
    replaced: bool
    previous: Path | None  # where the former live model now is


class _Failed(Exception):
    """A reason not to promote, as against a mistake in the call."""


def promote(
    new: str | os.PathLike[str],
    live: str | os.PathLike[str],
    data: Data | None = None,
    *,
    dry_run: bool = False,
    **options: Any,
) -> Verdict:
    """Put the file `new` in the place of `live`, if it passes a dry run and is shown to be no worse on `data`.

    The options are the margins, and how to read `data`. With `dry_run`, only say what would happen.
    """
    margins, live = parse_as(Margins, options), checked_path(live, "`live`")
    previous = live.with_name(f"{live.stem}.previous{live.suffix}")
    check_output(live, [checked_path(new, "`new`")], "model")
    if not Path(new).is_file():
        raise WideDeepError(f"There is no model file {new}. Check the path.")
    # Snapshots, so that what is checked is what gets installed, whatever happens to the files meanwhile.
    old = Snapshot.take(live) if live.exists() else None
    if old and data is None:
        raise WideDeepError(f"Give `data` (--data): labelled rows on which to compare the new model with {live}.")
    incumbent = wd.load(old) if old else None
    comparisons: list[Comparison] = []
    latency = None
    try:
        try:
            fresh = Snapshot.take(new)
            model = wd.load(fresh)
            latency = 1000 * run_dry(model, incumbent)
        except WideDeepError as error:
            raise _Failed(f"The new model fails the dry run. {error}") from None
        if latency > margins.max_latency:
            raise _Failed(f"A request takes {latency:.3g} ms, and `max_latency` is {margins.max_latency:g}.")
        if old and old.version == fresh.version:
            return Verdict(True, ["This model is already the live one."], [], latency, False, None)
        if data is not None:
            reading = {name: value for name in Reading.__struct_fields__ if (value := getattr(margins, name))}
            source = model.open(data, reading)
            comparisons = _compare(model, incumbent, source, margins) if old else []
        reasons = [_reason(each) for each in comparisons if each.verdict != "pass"]
    except _Failed as failure:
        reasons = [str(failure)]
    if reasons:
        return Verdict(False, reasons, comparisons, latency, False, None)
    reasons = ["It passes the dry run, and " + ("is no worse on any measure." if old else "there is no live model.")]
    if not old and data is not None:
        reasons.append(f"It was not measured on `data`, since {live.absolute()} does not exist. Is that the live path?")
    if dry_run:
        return Verdict(True, reasons, comparisons, latency, False, None)
    if (Snapshot.take(live).version if live.exists() else None) != (old.version if old else None):
        raise WideDeepError(f"{live} was replaced during the comparison, and is left as it is. Run this again.")
    if old:
        _install(old, previous)
    _install(fresh, live)
    return Verdict(True, reasons, comparisons, latency, True, previous if old else None)


def _install(snapshot: Snapshot, path: Path) -> None:
    with atomic_write(path, mode=mode_of([Path(snapshot)]), content="model") as file:
        file.write(snapshot.mapping)


def _reason(comparison: Comparison) -> str:
    measure, _, _, harm, most, margin = comparison
    if comparison.verdict == "worse":
        return f"Its {measure} is worse by {harm:.3g}, and the margin is {margin:g}."
    return (
        f"There is too little data to tell: its {measure} may be worse by {most:.3g}, and the margin is {margin:g}. "
        "Use a larger holdout, or a wider margin."
    )


def _compare(new: Any, live: Any, source: Source, margins: Margins) -> list[Comparison]:
    seen = new.share_seen(source)
    if seen > _MOST_SEEN:
        raise _Failed(f"The new model was trained on about {seen:.0%} of the holdout. Use rows that it has not seen.")
    if isinstance(new, Model):
        return list(_compare_scores(new, live, source, margins))
    with verbosity(False):  # the first reading has made its remarks
        users = new.user_scores(source, _NDCG_AT).join(live.user_scores(source, _NDCG_AT), "user", suffix="_live")
    _need(users.height, "users")
    gains = users["ndcg"].to_numpy(), users["ndcg_live"].to_numpy()
    return [compare_gains(f"NDCG@{_NDCG_AT}", Sample(np.ones(users.height)), *gains, margins.ndcg_margin)]


def _need(size: float, what: str) -> None:
    if size < FEWEST - 0.5:
        raise _Failed(f"There is too little data to tell: the holdout has {size:.0f} {what}, and needs {FEWEST}.")


def _compare_scores(new: Model, live: Model, source: Source, margins: Margins) -> Iterator[Comparison]:
    labels = new.description.labels
    if len(match_columns(labels.columns, live.description.labels.columns)) < len(labels.columns):
        raise _Failed(
            f"It predicts {', '.join(labels.columns)} and the live model {', '.join(live.description.labels.columns)}, "
            "so they cannot be compared. If that is meant, copy the file into place."
        )
    scored = list(new.scored(source))
    targets = Targets.join([each.targets for each in scored])
    scores = np.concatenate([each.scores for each in scored]), live.predict(source).reshape(-1, labels.outputs)
    # Rows of one group are not independent. A row with no group stands alone.
    alone = (targets.groups == 0) | (targets.groups == MISSING)
    clusters = np.where(alone, np.arange(len(alone), dtype=np.uint64), targets.groups)
    for column, name in enumerate(labels.columns):
        rows = np.flatnonzero(~np.isnan(targets.labels[:, column]) & (targets.weights > 0))
        truth, sample = targets.labels[rows, column].astype(np.float64), Sample(targets.weights[rows], clusters[rows])
        _need(sample.size(), "independent rows with a label")
        ours, theirs = (each[rows] if labels.task == "multiclass" else each[rows, column] for each in scores)
        of = f" of {name}" if len(labels.columns) > 1 else ""
        if labels.task == "regression":
            errors = (ours - truth) ** 2, (theirs - truth) ** 2
            yield compare_losses(f"squared error{of}", sample, *errors, margins.loss_margin)
            continue
        if labels.task == "binary":
            _need(min(sample.size(truth > 0), sample.size(truth == 0)), "independent rows of the rarer class")
            terms = auc_terms(sample, truth > 0, ours), auc_terms(sample, truth > 0, theirs)
            yield compare_gains(f"AUC{of}", sample, *terms, margins.auc_margin)
            yield compare_calibration(f"calibration{of}", sample, truth, ours, theirs, margins.calibration_margin)
        losses = row_log_losses(truth, ours), row_log_losses(truth, theirs)
        yield compare_losses(f"log loss{of}", sample, *losses, margins.loss_margin)
