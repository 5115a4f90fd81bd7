"""Each option, on a simulated log in which it makes a difference that is known."""

import numpy as np
import polars as pl
import pytest
from logs import auc, clicks, coin, fit, halves, names

import widedeep as wd

both_presets = pytest.mark.parametrize("preset", ["auto", "paper"])


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_wide_part_learns_a_list_by_value_cross_and_l1_zeroes_the_rest(random):
    has, shown = random.random((20_000, 15)) < 0.25, random.integers(0, 15, 20_000)
    rule = has[:, 0] & (shown == 1)
    log = pl.DataFrame(
        {
            "installed": [names("a", np.flatnonzero(row)) for row in has],
            "app": names("a", shown),
            "y": random.random(20_000) < np.where(rule, 0.6, 0.01),
        }
    )
    options = {"preset": "paper", "parts": "wide", "epochs": 3, "wide_rate": 0.5, "l1": 6, "valid_fraction": 0}
    crossed, plain = fit(log, crosses=[["installed", "app"]], **options), fit(log, **options)
    scores, near_misses = crossed.predict(log), has[:, 0] ^ (shown == 1)
    assert scores[rule].mean() == pytest.approx(0.6, abs=0.12)
    assert scores[near_misses].mean() < 0.025
    assert crossed.evaluate(log)["logloss"] < 0.95 * plain.evaluate(log)["logloss"]
    (cross,) = crossed.describe()["crosses"]
    assert cross["entries"] == 225 and 1 <= cross["nonzero"] < 225 / 4


@both_presets
@pytest.mark.parametrize("parts", ["both", "wide", "deep"])
def test_each_part_learns(preset, parts):
    train, test = halves(clicks(6000))
    model = fit(train, preset=preset, parts=parts, epochs=10)
    network = model.describe()["network"]
    assert auc(model, test) > 0.78
    assert (network["wide_nonzero"] > 0, bool(network["layers"])) == (parts != "deep", parts != "wide")


@both_presets
@pytest.mark.parametrize("options", [{"wide": ["app"], "deep": ["age"]}, {"wide": ["age", "app"], "deep": []}])
def test_columns_in_neither_part_have_no_effect(preset, options):
    log = clicks()
    model = fit(log, preset=preset, **options)
    scores = model.predict(log)
    np.testing.assert_array_equal(model.predict(log.with_columns(pl.col("city", "tags").reverse())), scores)
    for column in ("app", "age"):
        assert abs(model.predict(log.with_columns(pl.col(column).reverse())) - scores).mean() > 0.005


def test_shared_columns_have_one_table():
    log = clicks().with_columns(pl.col("app").str.replace("a", "t"))
    apart, together = (fit(log, shared=shared) for shared in ([], [["app", "tags"]]))
    assert together.describe()["vocabularies"] == {"app, tags": 8, "city": 5}
    assert len(apart.weights.embeddings) - len(together.weights.embeddings) == 7
    assert auc(together, log) > 0.78


def test_a_product_of_unscaled_numbers_recovers_its_coefficient(random):
    a, b = random.normal(size=(2, 4000))
    log = pl.DataFrame({"a": a, "b": b, "y": 3 * a * b + a + 10})
    model = fit(log, preset="paper", parts="wide", scaling="none", numeric_crosses=[["a", "b"]], wide_rate=0.5)
    assert model.predict([{"a": 2, "b": -5}, {"a": 0, "b": 0}]) == pytest.approx([-18, 10], abs=0.3)


@both_presets
def test_quantile_scaling_sees_only_the_order(preset):
    log = clicks()
    stretched = log.with_columns((pl.col("age") / 3).exp())
    scores = [fit(frame, preset=preset).predict(frame) for frame in (log, stretched)]
    np.testing.assert_allclose(*scores, atol=1e-5)


@both_presets
def test_row_weights_count_as_repeats_whatever_their_scale(preset, random):
    log = pl.DataFrame({"k": names("k", random.integers(0, 2, 6000)), "y": random.integers(0, 2, 6000)})
    log = log.with_columns(w=pl.when(k="k0", y=1).then(4.0).otherwise(1.0))
    scores = [
        fit(log.with_columns(pl.col("w") * scale), weight="w", preset=preset).predict([{"k": "k0"}, {"k": "k1"}])
        for scale in (1, 2**-20)
    ]
    assert scores[0] == pytest.approx([0.8, 0.5], abs=0.05)
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_group_adds_metrics_within_groups():
    log = clicks()
    model = fit(log, group="app")
    result, parts = model.evaluate(log), log.partition_by("app")
    within = np.average([auc(model, part) for part in parts], weights=[len(part) for part in parts])
    assert result["group_auc"] == pytest.approx(within, abs=0.005)
    assert result["group_auc"] < result["auc"] and 0 < result["ndcg"] <= 1


@both_presets
@pytest.mark.parametrize("role", ["categorical", "numeric"])
def test_training_only_columns_remove_position_bias(preset, role, random):
    ad = random.integers(0, 2, 8000)
    position = np.where(random.random(8000) < 0.15 + 0.7 * ad, 1, random.integers(2, 4, 8000))
    log = pl.DataFrame({"ad": names("a", ad), "slot": position, "y": coin(random, 2.0 * (position == 1) - 1)})
    model = fit(log, preset=preset, training_only="slot", epochs=10, **{role: "slot"})
    ads = [{"ad": "a0"}, {"ad": "a1"}]
    assert np.ptp(model.predict(ads)) < 0.08  # 0.32 in the log
    np.testing.assert_allclose(model.predict(pl.DataFrame(ads)), model.predict(ads), atol=1e-5)
    assert model.predict([{"ad": "a0", "slot": 1}]) > model.predict([{"ad": "a0", "slot": 3}]) + 0.3


@both_presets
def test_list_weights_are_learned_from(preset, random):
    shares = random.random((3000, 2))
    log = pl.DataFrame({"genres": [["a", "b"]] * 3000, "hours": shares.tolist(), "y": shares[:, 0] > shares[:, 1]})
    assert auc(fit(log, preset=preset, list_weights={"genres": "hours"}), log) > 0.95


@both_presets
def test_vectors_are_dense_inputs(preset, random):
    vectors = random.normal(0, 100, (4000, 12))
    train, test = halves(pl.DataFrame({"v": vectors.tolist(), "y": vectors @ random.normal(size=12) > 0}))
    model = fit(train, preset=preset)
    assert model.describe()["roles"] == {"v": "vector"} and auc(model, test) > 0.95


def test_text_is_a_bag_of_words(random):
    words = random.choice(["good", "плохо", *names("word", range(30))], (3000, 8))
    y = (words == "good").any(1) & ~(words == "плохо").any(1)
    train, test = halves(pl.DataFrame({"review": [" ".join(row) + "." for row in words], "y": y}))
    model = fit(train, epochs=10)
    assert model.describe()["roles"] == {"review": "text"} and auc(model, test) > 0.95


# Thinning adds noise of its own, and so do the constant rates of "paper".
@pytest.mark.parametrize(
    ("preset", "kept", "tolerance"), [("auto", 1, 0.03), ("auto", 0.2, 0.05), ("paper", 0.2, 0.12)]
)
def test_the_mean_score_is_the_rate_also_after_dropping_negatives(preset, kept, tolerance, random):
    ratios = []
    for seed in range(4):
        app = random.integers(0, 10, 30_000)
        log = pl.DataFrame({"app": names("a", app), "y": coin(random, app / 4 - 3.5)})
        thinned = log.filter((log["y"] == 1) | pl.Series(random.random(30_000) < kept))
        model = fit(thinned, preset=preset, negatives_kept=kept, seed=seed)
        ratios.append(float(model.predict(log).mean() / log["y"].mean()))
    assert ratios == pytest.approx([1] * 4, abs=tolerance)


def test_the_mean_score_is_the_rate_of_a_rare_label(random):
    user, app = random.integers(0, [[5000], [10]], (2, 50_000))
    log = pl.DataFrame({"user": names("u", user), "app": names("a", app), "y": coin(random, app / 4 - 7.5)})
    later = log.with_columns(pl.col("user").shuffle(0))
    means = [float(fit(log, seed=seed).predict(later).mean() / log["y"].mean()) for seed in range(3)]
    assert means == pytest.approx([1] * 3, abs=0.1)  # about 100 positives, so the rate is known to 10%


def test_side_tables_are_stored_overridden_and_refreshed(random, tmp_path):
    items = pl.DataFrame({"item": names("i", range(600)), "kind": ["good", "bad"] * 300})
    picked = random.integers(0, 500, 3000)
    log = pl.DataFrame({"item": names("i", picked), "y": coin(random, 2 - 4.0 * (picked % 2))})
    fit(log, item="item", item_table=items, epochs=10).save(tmp_path / "m.wd")
    model, unsold = wd.load(tmp_path / "m.wd"), [{"item": "i550"}, {"item": "i551"}]
    good, bad = model.predict(unsold)
    assert good > 0.7 and bad < 0.3
    assert model.predict([{"item": "i550", "kind": "bad"}]) == pytest.approx(bad, abs=1e-5)
    assert np.isfinite(model.predict([{"item": "nowhere"}]))
    swapped = model.with_tables(item_table=items.with_columns(pl.col("kind").reverse()))
    assert swapped.predict(unsold) == pytest.approx([bad, good], abs=1e-5)
    assert model.predict(pl.DataFrame(unsold)) == pytest.approx([good, bad], abs=1e-5)
    with pytest.raises(wd.WideDeepError, match="i0"):
        fit(log, item="item", item_table=pl.concat([items, items[:1]]))
    with pytest.raises(wd.WideDeepError, match="user_table"):
        model.with_tables(user_table=items)


def test_where_picks_training_rows_and_does_not_carry_over_to_scoring():
    log = clicks()
    picked, filtered = fit(log, where="age >= 40"), fit(log.filter(pl.col("age") >= 40))
    np.testing.assert_allclose(picked.predict(log), filtered.predict(log), atol=1e-5)
    assert picked.evaluate(log, where="city = 'c1'")["rows"] == (log["city"] == "c1").sum()


@both_presets
def test_regression_multiclass_and_several_labels(preset, random):
    k = random.integers(0, 20, 4000)
    log, options = pl.DataFrame({"k": names("k", k)}), {"preset": preset, "epochs": 10}
    values = log.with_columns(y=1e6 + 50.0 * k + random.normal(0, 10, 4000))
    assert fit(values, **options).evaluate(values)["rmse"] < 40  # the spread is 290

    model = fit(log.with_columns(y=pl.Series(names("class", k))), **options)
    scores = model.predict(log)
    np.testing.assert_allclose(scores.sum(1), 1)
    assert (np.array(model.classes)[scores.argmax(1)] == names("class", k)).mean() > 0.9

    bought = pl.Series(k < 5).scatter(np.flatnonzero(random.random(4000) < 0.6), None)
    scores = fit(log.with_columns(y=k % 2, bought=bought), label=["y", "bought"], **options).predict(log)
    assert ((scores > 0.5) == np.stack([k % 2, k < 5], 1)).all()
