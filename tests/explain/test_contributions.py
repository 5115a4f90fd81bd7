import gc
import weakref

import numpy as np
import polars as pl
import pytest
from reference import Reference

import widedeep as wd
from widedeep.explain.contributions import explain_frames
from widedeep.explain.deeplift import DeepLift
from widedeep.network.layout import Layout, Slot
from widedeep.network.weights import initial_weights, layer_views
from widedeep.network.wiring import NO_NOISE

SMALL = {
    "hidden": [12, 5],
    "embedding_dim": 3,
    "epochs": 2,
    "verbose": False,
    "crosses": [["tags", "shop"], ["shop", "price"]],
}


def sales(rows=1500, seed=0):
    random = np.random.default_rng(seed)
    shop, price = random.integers(6, size=rows), random.normal(size=rows)
    signal = 2 * price + (shop == 1) + random.normal(size=rows)
    return pl.DataFrame(
        {
            "shop": [f"s{each}" for each in shop],
            "tags": [[f"t{tag}" for tag in random.choice(8, random.integers(4), replace=False)] for _ in range(rows)],
            "price": pl.Series(np.where(random.random(rows) < 0.05, np.nan, price)).fill_nan(None),
            "noise": random.normal(size=rows),
            "sold": signal > 0,
            "liked": shop < 2,
            "amount": 1000 + 50 * signal,
            "size": np.array(["small", "medium", "large"])[np.digitize(signal, [-1, 1])],
        }
    )


def trained(label="sold", **options):
    unused = {"sold", "liked", "amount", "size"} - {*([label] if isinstance(label, str) else label)}
    return wd.train(sales(), label=label, ignore=sorted(unused), **SMALL | options)


@pytest.fixture(scope="module")
def model():
    return trained()


def totals(table):
    return sum(column.to_numpy() for column in table)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "paper", "numeric_crosses": [["price", "noise"]]},
        {"parts": "wide"},
        {"parts": "deep"},
        {"hidden": []},
        {"wide": ["shop"], "deep": ["price"]},
        {"negatives_kept": 0.1},
        {"label": ["sold", "liked"]},
    ],
    ids=str,
)
def test_a_row_sums_to_its_logit(options):
    model, rows = trained(**options), sales(1100, 1).with_columns(pl.col("shop").replace("s0", "new"))
    scores = model.predict(rows)
    np.testing.assert_allclose(totals(model.explain(rows)), np.log(scores / (1 - scores)), atol=2e-5)


def test_a_regression_sums_to_its_prediction():
    model, rows = trained("amount"), sales(200, 1)
    np.testing.assert_allclose(totals(model.explain(rows)), model.predict(rows), atol=1e-3)
    assert 50 < model.importance(rows)["importance"].sum() < 300


def test_each_class_sums_to_its_logit():
    model, rows = trained("size"), sales(200, 1)
    table = model.explain(rows)
    assert set(table.dtypes) == {pl.Array(pl.Float64, 3)}
    odds = np.exp(totals(table))
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), model.predict(rows), atol=1e-5)


def test_contributions_match_a_plain_calculation(model):
    """The reference network supplies the inputs, and the rescale rule is applied as its paper states it."""
    rows, layout = sales(40, 1), model.description.layout
    reference = Reference(layout, model.weights)
    _, wide, _, layers, _ = reference._forward(model.encoder.encode(model.parser.frame(rows)), np.arange(40), NO_NOISE)
    inputs, weights, dim = layers[0][0], reference.parameters, layout.embedding_dim
    usual = np.zeros(inputs.shape[1])
    for slot, row, column, width in layout.embedded:
        counts = model.vocabularies()[slot.table].counts
        usual[column : column + width] = np.average(weights["embeddings"][row : row + slot.size], 0, counts)
    for slot, row, column, width in layout.counted:
        counts = model.archive["training/totals"][row : row + slot.size, -1]
        usual[column : column + width] = np.average(reference.statistics[row : row + slot.size], 0, counts)
    for slot, _, column, width in layout.numbers:
        if slot.ramps:
            median = model.encoder.scales[slot.index].scaled[-1]
            usual[column : column + width] = (median * width - np.arange(width)).clip(0, 1) - 0.5
    (shop, tags), (usual_shop, usual_tags) = np.split(inputs[:, : 2 * dim], 2, 1), np.split(usual[: 2 * dim], 2)
    usual[2 * dim : 3 * dim] = usual_shop * usual_tags / 2

    slopes, values, at_usual = np.eye(len(usual))[None], inputs, usual
    for layer in range(3):
        matrix, biases = weights[f"matrix {layer}"], weights[f"biases {layer}"]
        sums, usual_sums, slopes = values @ matrix + biases, at_usual @ matrix + biases, slopes @ matrix
        if layer < 2:
            values, at_usual = sums.clip(0), usual_sums.clip(0)
            slopes = slopes * ((values - at_usual) / (sums - usual_sums))[:, None]
    shares, pair_slopes = slopes[..., 0] * (inputs - usual), slopes[:, 2 * dim : 3 * dim, 0]
    expected = dict.fromkeys([slot.name for slot in layout.slots], 0)
    expected["shop"] = (pair_slopes * (shop - usual_shop) * (tags + usual_tags) / 4).sum(1)
    expected["tags"] = (pair_slopes * (tags - usual_tags) * (shop + usual_shop) / 4).sum(1)
    for slot, _, column, width in layout.embedded + layout.numbers + layout.counted:
        expected[slot.name] += shares[:, column : column + width].sum(1)
    for slot, row, *_ in layout.wide:
        expected[slot.name] += wide[:, row : row + slot.size] @ weights["wide"][row : row + slot.size, 0]

    table = model.explain(rows)
    assert table.columns == ["shop", "tags", "price", "noise", "shop x price", "tags x shop", "bias"]
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values, atol=1e-5, err_msg=name)


def test_the_rescale_rule_by_hand():
    """relu(a + 2b - 1) is 0 at the reference (0, 0) and 4 at (3, 1), so the chord's slope is 4/5."""
    slots = tuple(Slot(name, (name,), "number", index, deep=True) for index, name in enumerate("ab"))
    layout = Layout(slots, "binary", (0.0,), (1,), 1)
    layers = initial_weights(layout, 0, 1).layers
    (first, bias), (last, _) = layer_views(layout, layers)
    first[:, 0], bias[:], last[:] = (1, 2), -1, 1
    method = DeepLift(layout, layers, np.zeros((1, 2), np.float32))
    contributions = method.contributions(np.array([[3, 1], [0, 0]], np.float32))
    np.testing.assert_allclose(contributions[:, 0], [[2.4, 1.6], [0, 0]], rtol=1e-6)


def test_a_row_is_explained_alike_alone_in_a_stream_and_after_loading(model, tmp_path):
    rows = sales(3000, 1)
    model.save(tmp_path / "model.wd")
    pieces = list(explain_frames(wd.load(tmp_path / "model.wd"), rows))
    assert len(pieces) > 1
    np.testing.assert_allclose(pl.concat(pieces)[2500], model.explain([rows.row(2500, named=True)]), atol=1e-5)
    assert model.explain(rows.clear()).schema == pieces[0].schema


def test_features_may_be_named_like_the_other_columns():
    rows = sales().select("sold", "shop", bias="price", bias_="noise", a="liked", **{"a x shop": "size", "*": "amount"})
    model = wd.train(rows, label="sold", **SMALL | {"crosses": [["a", "shop"]]})
    table, scores = model.explain(rows), model.predict(rows)
    assert table.columns == ["shop", "bias__", "bias_", "a", "a x shop", "*", "a x shop_", "bias"]
    assert table["bias"].n_unique() == 1
    np.testing.assert_allclose(totals(table), np.log(scores / (1 - scores)), atol=2e-5)


def test_importance_is_the_spread_of_each_contribution(model):
    rows = sales(3000, 1)
    importance, table = model.importance(rows), model.explain(rows)
    assert importance["importance"].is_sorted(descending=True)
    assert "price" in importance["feature"][0]
    np.testing.assert_allclose(importance["importance"], [table[name].std(ddof=0) for name in importance["feature"]])
    with pytest.raises(wd.WideDeepError, match="at least two"):
        model.importance(rows.head(1))


def test_explaining_does_not_keep_a_model_alive():
    model = trained()
    model.explain(sales(5))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_embeddings_are_what_the_network_reads(model):
    table, layout = model.embeddings("shop"), model.description.layout
    assert dict(table.select("value", "count").iter_rows()) == dict(sales()["shop"].value_counts().iter_rows())
    batch = model.encoder.encode(model.parser.frame(sales(6).with_columns(shop=table["value"])))
    inputs = Reference(layout, model.weights)._forward(batch, np.arange(6), NO_NOISE)[3][0][0]
    np.testing.assert_allclose(table["embedding"].to_numpy(), inputs[:, :3])
    with pytest.raises(wd.WideDeepError, match="Did you mean 'shop'"):
        model.embeddings("shops")
