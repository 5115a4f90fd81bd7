"""The cards that say what a model is and what it learned."""

from collections.abc import Iterable, Iterator

import numpy as np

from widedeep.explain.contributions import Spread
from widedeep.explain.wording import counted
from widedeep.messages import verbosity
from widedeep.model import Model
from widedeep.report.charts import Line, chart
from widedeep.report.markup import Html, bar, card, figure, legend, percent, short, table, tag

_MOST_TERMS = 12
_TIMES = "\N{MULTIPLICATION SIGN}"
_PARTS = [("wide", "wide"), ("deep", "deep")]


def heading(model: Model, figures: Iterable[tuple[str, str]]) -> Html:
    """The model in a line, and a tile for each (name, value)."""
    labels = model.description.labels
    about = (
        f"{labels.task.capitalize()} model, preset {model.options.preset}, trained on {model.description.rows:,} rows."
    )
    tiles = (tag("div", tag("b", value), tag("span", name)) for name, value in figures)
    title = tag("h1", tag("span", "Wide & Deep model of "), short(", ".join(labels.columns), 80))
    return tag("header", title, tag("p", about, class_="note"), tag("div", *tiles, class_="tiles"))


def learning_cards(model: Model) -> Iterator[Html]:
    history = model.description.history
    epochs, trained, held_out, aucs = (
        np.array([(check.epoch, check.train_loss, check.valid_loss, check.valid_auc) for check in history], float)
        .reshape(-1, 4)
        .T
    )
    lines = [Line("training", epochs, trained)]
    note = "No rows were held out."
    if np.isfinite(held_out).any():
        lines.append(Line("validation", epochs, held_out))
        note = f"Validation loss was lowest at epoch {epochs[np.nanargmin(held_out)]:.3g}."
    loss = "half squared error, standardised" if model.description.labels.task == "regression" else "log loss"
    yield card("Learning curve", note, chart(lines, "epoch", loss), size="third")
    if np.isfinite(aucs).any():
        picture = chart([Line("validation", epochs, aucs)], "epoch", "AUC")
        yield card("AUC while learning", "On the validation rows.", picture, size="third")


def parts_card(model: Model, spread: Spread) -> Html:
    (wide, deep), network = spread.by_part(), model.describe()["network"]
    shares = [("wide", wide / (wide + deep or 1)), ("deep", deep / (wide + deep or 1))]
    tiles = tag(
        "div", *(tag("div", tag("b", percent(s), class_=n), tag("span", n)) for n, s in shares), class_="shares"
    )
    rows = [
        ["wide weights", f"{network['wide_weights'] * bool(model.description.layout.wide):,}"],
        ["of them not zero", f"{network['wide_nonzero']:,}"],
        ["crosses", f"{len(model.description.encoding.crosses):,}"],
        ["embeddings", f"{network['embeddings']:,} of width {network['embedding_dim']}"],
        ["layers", " → ".join(map(str, network["layers"])) or "none"],
    ]
    note = "Each part's share of the spread in the output."
    if model.description.layout.counted:
        note += " History statistics count as deep."
    return card("Wide and deep", note, tiles, bar(*shares), table([], rows), size="third")


def importance_card(spread: Spread) -> Html:
    terms = spread.by_term()
    largest = terms["importance"][0] or 1
    rows = []
    for name, whole, wide, deep in terms.head(_MOST_TERMS).iter_rows():
        scale = whole / largest / (wide + deep or 1)
        rows.append([short(name), bar(("wide", wide * scale), ("deep", deep * scale)), figure(whole)])
    note = f"The standard deviation of each contribution, over {counted(spread.rows, 'row')}."
    if terms.height > _MOST_TERMS:
        note += f" The first {_MOST_TERMS} of {terms.height:,}."
    return card("Importance", note, table(["feature or cross", "", "importance"], rows), legend(_PARTS))


def rules_card(model: Model, count: int) -> Html:
    with verbosity(False):
        rules = model.rules(count)
    labels = model.description.labels
    means = labels.task == "regression"
    rows = [
        [short(rule), f"{rows:,}", figure(rate), "+" * (lift > 0) + figure(lift), figure(weight)]
        if means
        else [short(rule), f"{rows:,}", percent(rate), f"{lift:#.3g}".rstrip(".") + _TIMES, f"{weight:.3f}"]
        for rule, rows, rate, lift, weight in rules.iter_rows()
    ]
    note = (
        f"What was memorised, counted on the training rows. Lift is the {'mean less' if means else 'rate over'} "
        "what the conditions, taken apart, lead one to expect."
    )
    if labels.outputs > 1:
        shown = int(np.argmax(model.description.layout.offset)) if labels.task == "multiclass" else 0
        note += f" For {short(labels.names[shown], 40)}."
    empty = tag("p", "Nothing with enough rows stands out from chance.", class_="empty")
    return card(
        "Rules", note, table(["rule", "rows", "mean" if means else "rate", "lift", "weight"], rows) if rows else empty
    )
