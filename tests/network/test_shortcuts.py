"""The shortcuts against the plain layers, on the same weights."""

import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep.network import scorer, shortcuts
from widedeep.network.scorer import Scorer

random = np.random.default_rng(0)
SIZES = {"few": 5, "some": 90, "many": 700}
ROWS = pl.DataFrame({name: random.integers(size, size=2500).astype(str) for name, size in SIZES.items()}).with_columns(
    tags=pl.concat_list("few", "some"), x=random.normal(size=2500), y=random.random(2500) < 0.3
)


@pytest.mark.parametrize(("preset", "classes"), [("auto", 2), ("paper", 2), ("paper", 4), ("auto", 5)])
@pytest.mark.parametrize(("hidden", "dim"), [((), 16), ((213, 130, 7), 32), ((64,), 5)])
def test_they_give_the_same_logits(preset, classes, hidden, dim, monkeypatch):
    rows = ROWS.with_columns(y=(pl.int_range(2500) % classes).cast(pl.String)) if classes > 2 else ROWS
    options = {"task": "multiclass"} if classes > 2 else {}
    model = wd.train(
        rows, label="y", preset=preset, hidden=hidden, embedding_dim=dim, epochs=1, verbose=False, **options
    )
    parts = model.description.layout, model.weights
    scorers = [model.scorer]
    monkeypatch.setattr(shortcuts, "_PRODUCT_BYTES", 100_000)  # some tables have products, and some do not
    scorers.append(Scorer(*parts))
    monkeypatch.setattr(scorer, "Products", lambda *_: None)
    plain = Scorer(*parts)
    for rows, context in ((ROWS, None), (ROWS[:1], None), (ROWS[:131].drop("few", "many"), {"few": 1, "many": 2})):
        keyed, shared = model.parser.request(rows, context)
        batch = model.encoder.encode(keyed)
        for each in scorers:
            np.testing.assert_allclose(each.logits(batch, 2, shared), plain.logits(batch), atol=1e-5)


def test_a_rows_score_does_not_depend_on_the_row_paired_with_it():
    model, order = wd.train(ROWS, label="y", epochs=1, verbose=False), np.random.default_rng(1).permutation(2500)
    assert (model.predict(ROWS[order]) == model.predict(ROWS)[order]).all()
