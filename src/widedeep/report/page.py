"""The report."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from widedeep.api import load
from widedeep.data.output import atomic_write, check_output, mode_of
from widedeep.data.source import Data, Source
from widedeep.errors import WideDeepError
from widedeep.explain.privacy import MIN_ROWS
from widedeep.explain.wording import counted
from widedeep.model import Model
from widedeep.model.assessment import FLATTERING
from widedeep.report import learned, quality, slices
from widedeep.report.markup import Html, figure, short, stylesheet, tag
from widedeep.report.sample import draw_sample

_RULES = 10
_SLICINGS = (
    ("Quality by segment", "The commonest values, or the quarters, of the most important features.", slices.segments),
    ("Rare and frequent ids", "Rows grouped by their id's count in training.", slices.by_frequency),
)
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def write_report(
    model: Model | str | os.PathLike[str], data: Data, path: str | os.PathLike[str], **reading: Any
) -> None:
    """Write one HTML file about a model or its file, measured on labelled rows that it did not train on.

    The file holds no script, loads nothing, and is no more widely readable than the model or the data.
    """
    if isinstance(model, str | os.PathLike):
        check_output(path, [Path(model)])
        model = load(model)
    if not isinstance(model, Model):
        raise WideDeepError(
            "A report is for a model that was trained with a `label`. For a recommender, use `evaluate`."
        )
    source = model.open(data, reading)
    check_output(path, [*model.sources, *source.paths], "other")
    title = tag("title", f"widedeep: {short(', '.join(model.description.labels.columns), 80)}")
    body = tag("body", *_sections(model, source), class_="widedeep")
    page = tag("html", tag("head", _HEAD, title, stylesheet()), body, lang="en")
    with atomic_write(path, mode=model.mode & mode_of(source.paths)) as file:
        file.write(f"<!doctype html>\n{page}\n".encode(errors="replace"))


def _sections(model: Model, source: Source) -> Iterator[Html]:
    measured = model.evaluate(source)
    sample, spread = draw_sample(model, source, measured["rows"])
    vocabularies, ranked = model.vocabularies(), spread.features()
    figures = [(name, figure(measured[key])) for key, name in quality.METRICS.items() if key in measured]
    yield learned.heading(model, [*figures, ("rows measured", f"{measured['rows']:,}")])
    if (seen := model.share_seen(source)) >= FLATTERING:
        yield tag(
            "p", f"The model trained on about {seen:.0%} of these rows, so the figures flatter it.", class_="alert"
        )

    segments, rarities = (
        quality.slices_card(title, note, model, sample, cut(model, vocabularies, sample, ranked))
        for title, note, cut in _SLICINGS
    )
    rows = [
        quality.curve_cards(model, sample),
        [learned.rules_card(model, _RULES), learned.importance_card(spread)],
        [*learned.learning_cards(model), learned.parts_card(model, spread), *quality.label_cards(model, measured)],
        [segments, tag("div", rarities, quality.unknown_card(measured["unknown"]), class_="stack half")],
    ]
    yield tag("main", *(tag("div", *cards, class_="cards") for cards in rows))
    notes = [f"Rules and segments have at least {MIN_ROWS} rows, and name no feature that looks like a person's id."]
    if len(sample.scores) < measured["rows"]:
        notes.append(f"Curves and segments are from a sample of {len(sample.scores):,} rows.")
    if measured["unlabelled"]:
        notes.append(f"Left out for having no label: {counted(measured['unlabelled'], 'row')}.")
    yield tag("footer", " ".join(notes), class_="note")
