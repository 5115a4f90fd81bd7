"""`widedeep demo`."""

import shlex
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from cyclopts import Parameter, validators

import widedeep as wd
from widedeep.cli.display import table
from widedeep.errors import WideDeepError
from widedeep.messages import say

if TYPE_CHECKING:
    import polars as pl

# The same for all three models, which differ only in `parts`.
OPTIONS: dict[str, Any] = {
    "label": "label",
    "preset": "paper",
    "crosses": [["installed", "app"]],
    "shared": [["installed", "app"]],
    "ignore": ["user"],
    "hidden": [64, 32],
    "embedding_dim": 8,
    "batch_size": 256,
    "epochs": 3,
    "valid_fraction": 0,
    "learning_rate": 0.05,
    "embedding_rate": 0.3,
    "wide_rate": 0.05,
    "l1": 1.5,
    "verbose": False,
}
_NAMES = {"wide": "wide alone", "deep": "deep alone", "both": "wide & deep"}
_TEST_ROWS = 200_000
_SAVED_ROWS = 100_000
_FOLDER = "widedeep-demo"
_SHOPPERS = 200
_PICKS = 5
_TIE = 0.005  # AUCs this close are called level


class Figures(NamedTuple):
    overall: float
    rule_rows: float
    unseen_pairs: float
    apps_picked: int


def demo(
    *,
    rows: Annotated[
        int, Parameter(help="Rows to train on.", show_default=True, validator=validators.Number(gte=1000, lte=10**7))
    ] = 300_000,
    seed: Annotated[int, Parameter(help="Another seed gives another store.", validator=validators.Number(gte=0))] = 0,
    output: Annotated[
        Path | None, Parameter(alias="-o", help=f"A new or empty folder for the files. Default: a new {_FOLDER}.")
    ] = None,
) -> None:
    """Train the wide part, the deep part and both on a simulated app store, and compare them. Nothing is downloaded.

    It leaves a folder with the last model, the simulated data and a report.

    For example:

        widedeep demo
        widedeep demo --rows 1000000 --seed 1 -o tour
    """
    import polars as pl

    from widedeep.metrics import auc
    from widedeep.simulate import RULES, USUAL_RATE, AppStore

    folder = _empty_folder(output)
    store = AppStore(seed=seed)
    past, future, shelf = store.log(rows), store.log(_TEST_ROWS, day=1), store.candidates(_SHOPPERS)
    print(
        f"A simulated app store: {len(store.users):,} users, {len(store.apps):,} apps, {rows:,} impressions.\n"
        f"Installs follow smooth tastes, but for {len(RULES)} exception rules. For example, users who have "
        f"{RULES[0].installed}\ninstall {RULES[0].app} {RULES[0].rate:.0%} of the time, and others {USUAL_RATE:.0%}.\n",
        flush=True,
    )
    pair = pl.concat_str("user", "app", separator=" ")
    subsets: list[Any] = [
        slice(None),
        future["app"].is_in([rule.app for rule in RULES]).to_numpy(),
        ~future.select(pair.is_in(past.select(pair).to_series().implode())).to_series().to_numpy(),
    ]
    labels = future["label"].to_numpy()
    figures = {}
    for parts, name in _NAMES.items():
        say(f"Training {name}...")
        model = wd.train(past, parts=parts, seed=seed, **OPTIONS)
        scores = model.predict(future)
        overall, rule_rows, unseen_pairs = (auc(labels[subset], scores[subset]) for subset in subsets)
        figures[parts] = Figures(overall, rule_rows, unseen_pairs, _apps_picked(shelf, model.predict(shelf)))

    heading = ["", "AUC overall", "on rule rows", "on unseen pairs", "apps in top picks"]
    lines = [[_NAMES[parts], *(f"{area:.3f}" for area in row[:3]), row.apps_picked] for parts, row in figures.items()]
    print("", *table([heading, *lines]), sep="\n")
    print(
        f"\nMeasured on {_TEST_ROWS:,} later impressions. Rule rows show a rule's second app. Unseen pairs are\n"
        f"a user and an app that never met in training. Top picks are {_SHOPPERS} users' best {_PICKS} apps.\n"
    )
    print(*commentary(figures), sep="\n")
    _leave_files(folder, model, past, future.head(_SAVED_ROWS))


def _empty_folder(given: Path | None) -> Path:
    """So that nothing of the user's is overwritten."""

    def is_free(path: Path) -> bool:
        return not any(path.iterdir()) if path.is_dir() else not (path.exists() or path.is_symlink())

    numbered = (Path(f"{_FOLDER}-{number}" if number > 1 else _FOLDER) for number in count(1))
    try:
        folder = given or next(filter(is_free, numbered))
        if not is_free(folder):
            raise WideDeepError(f"{folder} is already in use. Give --output a new or empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WideDeepError(
            f"Cannot use {error.filename}: {error.strerror}. Name another folder with --output."
        ) from None
    return folder


def _leave_files(folder: Path, model: "wd.Model", past: "pl.DataFrame", future: "pl.DataFrame") -> None:
    """Save the model, the data and a report, and print commands that use them."""
    from widedeep.data.writing import write_frames
    from widedeep.report import write_report

    say("\nWriting a report...")
    model.save(folder / "model.wd")
    write_frames([past], folder / "train.parquet")
    write_frames([future], folder / "test.parquet")
    write_report(model, future, folder / "report.html")
    print(
        f"\nTo see what wide & deep learned, open {(folder / 'report.html').resolve().as_uri()}\n\n"
        "Commands to try next:\n\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  widedeep inspect model.wd\n"
        "  widedeep predict model.wd test.parquet --keep user,app -o scores.csv\n"
        "  widedeep train train.parquet --label label -o auto.wd\n"
        "  widedeep evaluate auto.wd test.parquet\n"
        "  widedeep report auto.wd test.parquet -o auto.html"
    )


def commentary(figures: dict[str, Figures]) -> list[str]:
    """What the figures say, whichever way they fell."""
    wide, deep, both = figures["wide"], figures["deep"], figures["both"]
    return [
        f"Memorising: on rule rows, wide alone {_versus(wide.rule_rows, deep.rule_rows)} deep alone.",
        f"Generalising: on unseen pairs, deep alone {_versus(deep.unseen_pairs, wide.unseen_pairs)} wide alone.",
        f"Together: wide & deep {_versus(both.rule_rows, deep.rule_rows)} deep alone on rule rows,",
        f"and {_versus(both.unseen_pairs, wide.unseen_pairs)} wide alone on unseen pairs. "
        f"Overall it {_versus(both.overall, max(wide.overall, deep.overall))} the better of the two.",
    ]


def _versus(first: float, second: float) -> str:
    if abs(first - second) < _TIE:
        return "is level with"
    return f"is {abs(first - second):.3f} {'ahead of' if first > second else 'behind'}"


def _apps_picked(shelf: "pl.DataFrame", scores: Any) -> int:
    """How many different apps are among the users' top picks."""
    best_first = shelf.select("user", "app", score=scores).sort("score", descending=True, maintain_order=True)
    return best_first.group_by("user").head(_PICKS)["app"].n_unique()
