"""How a model shows itself in a notebook."""

from widedeep.explain.wording import counted
from widedeep.model import Model
from widedeep.report import learned
from widedeep.report.markup import card, figure, short, stylesheet, table, tag

_RULES, _NAMES = 8, 400


def summary_html(model: Model) -> str:
    """What the model reads, how it learned, and its first rules. It needs no data."""
    description, figures = model.description, []
    if checks := [check for check in description.history if check.valid_loss is not None]:
        best = min(checks, key=lambda check: check.valid_loss or 0.0)
        measures = {"validation AUC": best.valid_auc, "validation loss": best.valid_loss}
        figures = [(name, figure(value)) for name, value in measures.items() if value is not None]
    crosses = [" x ".join(cross.features) for cross in description.encoding.crosses]
    for count, noun in ((len(model.parser.schema.features), "feature"), (len(crosses), "cross")):
        number, _, name = counted(count, noun).partition(" ")
        figures.append((name, number))
    lines = [*model.parser.schema.describe(), f"Crosses: {', '.join(crosses) or 'none'}"]
    roles = table([], (short(line, _NAMES).split(": ", 1) for line in lines), words=2)
    cards = tag(
        "div",
        card("Columns", "How each is read.", roles, size="third"),
        next(learned.learning_cards(model)),
        learned.rules_card(model, _RULES),
        class_="cards",
    )
    return str(tag("div", stylesheet(), learned.heading(model, figures), cards, class_="widedeep"))
