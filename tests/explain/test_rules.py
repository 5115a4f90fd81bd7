import numpy as np
import polars as pl
import pytest

import widedeep as wd
from widedeep.cli.demo import OPTIONS
from widedeep.simulate import RULES, AppStore, follows

QUICK = {"label": "y", "hidden": [8], "embedding_dim": 2, "epochs": 1, "valid_fraction": 0, "verbose": False}


@pytest.fixture(scope="module")
def log():
    return AppStore().log(300_000)


@pytest.mark.parametrize(
    "options", [OPTIONS, QUICK | {"crosses": [["installed", "app"]]}, QUICK], ids=["paper", "auto, listed", "auto"]
)
def test_the_planted_rules_head_the_list(log, options):
    rules = wd.train(log, **options | {"label": "label"}).rules()
    assert rules.columns == ["rule", "rows", "rate", "lift", "weight"]
    first = {frozenset(line["rule"].split(" AND ")): line for line in rules.head(len(RULES)).to_dicts()}
    for rule in RULES:
        line, labels = (
            first[frozenset([f"installed={rule.installed}", f"app={rule.app}"])],
            log.filter(follows(rule))["label"],
        )
        assert (line["rows"], line["rate"]) == (len(labels), pytest.approx(labels.mean()))
        assert 0.5 < line["lift"] / (rule.rate / 0.01) < 2
        assert line["weight"] > 0


def table(rows=20_000, **sizes):
    random = np.random.default_rng(0)
    columns = {name: [f"v{v}" for v in random.integers(size, size=rows)] for name, size in sizes.items()}
    return pl.DataFrame(columns | {"draw": random.random(rows)})


def labelled(rows, chance):
    return rows.with_columns(y=pl.col("draw") < chance).drop("draw")


A, B, C = (pl.col(name) == "v0" for name in "abc")


def test_neither_noise_nor_effects_that_merely_add_are_crossed_rules():
    rows = table(a=20, b=20)
    assert wd.train(labelled(rows, 0.2), crosses=[["a", "b"]], **QUICK).rules().is_empty()
    rules = wd.train(labelled(rows, 1 / (1 + (2 - 1.5 * A - 1.5 * B).exp())), crosses=[["a", "b"]], **QUICK).rules()
    assert set(rules["rule"].head(2)) == {"a=v0", "b=v0"}


def test_a_few_hits_of_a_rare_label_are_no_rule():
    rows = table(a=200).with_columns(draw=pl.when(A & (A.cum_sum() <= 3)).then(0).otherwise("draw"))
    assert wd.train(labelled(rows, 0.002), **QUICK).rules().is_empty()


def test_a_condition_that_adds_nothing_is_left_out():
    rows = labelled(table(a=6, b=6, c=6), 0.1 + 0.5 * (A & B))
    rules = wd.train(rows, crosses=[["a", "b", "c"], ["a", "b"]], **QUICK).rules(None)["rule"]
    assert rules[0] == "a=v0 AND b=v0"
    assert not rules.str.contains("c=").any()
    rows = labelled(table(a=6, b=6, c=6), 0.1 + 0.7 * (A & B & C))
    assert wd.train(rows, crosses=[["a", "b", "c"]], **QUICK).rules()["rule"][0] == "a=v0 AND b=v0 AND c=v0"


@pytest.mark.parametrize(
    ("value", "words"), [(0, "n < 0.5"), (2, "1.5 <= n < 2.5"), (5, "n >= 4.5"), (None, "n is missing")]
)
def test_a_number_is_worded_as_its_range(value, words):
    rows = table(a=8).with_columns(n=(pl.int_range(pl.len()) % 7).cast(pl.Float64).replace(6, None))
    rows = labelled(rows, 0.1 + 0.6 * (A & pl.col("n").eq_missing(value)))
    rule, count, *_ = wd.train(rows, crosses=[["a", "n"]], **QUICK).rules().row(0)
    assert (rule, count) == (f"a=v0 AND {words}", rows.filter(A, pl.col("n").eq_missing(value)).height)


def test_rates_are_in_the_units_of_each_task():
    rows, options = table(a=8, b=8), QUICK | {"crosses": [["a", "b"]]}
    amounts = rows.with_columns(y=100 + 10 * pl.col("draw") + 20 * (A & B)).drop("draw")
    _, _, rate, lift, _ = wd.train(amounts, **options).rules().row(0)
    assert (rate, lift) == (pytest.approx(amounts.filter(A, B)["y"].mean()), pytest.approx(20, abs=1))

    clicks = labelled(rows, 0.2 + 0.6 * (A & B))
    seen = clicks.filter(A, B)["y"].mean()
    _, _, rate, lift, _ = wd.train(clicks, negatives_kept=0.1, **options).rules().row(0)
    assert rate == pytest.approx(seen / (seen + 10 * (1 - seen)))
    assert rate / lift == pytest.approx(0.2 / (0.2 + 8), rel=0.25)

    kinds = pl.when("y").then(pl.lit("rare")).when(pl.int_range(pl.len()) % 4 > 0).then(pl.lit("usual"))
    classes = clicks.with_columns(y=kinds.otherwise(pl.lit("other")))
    rule, _, rate, lift, weight = wd.train(classes, **options).rules().row(0)
    assert (rule, rate) == ("a=v0 AND b=v0", pytest.approx((classes.filter(A, B)["y"] == "usual").mean()))
    assert lift < 1 and weight < 0


def test_a_rule_needs_enough_rows():
    rows = labelled(table(a=5), 0.02)
    model = wd.train(pl.concat([rows, pl.DataFrame({"a": ["few"] * 20, "y": [True] * 20})]), **QUICK)
    assert "a=few" not in model.rules()["rule"]
    assert model.rules(min_rows=20)["rule"][0] == "a=few"
    with pytest.raises(wd.WideDeepError, match="`k` must be"):
        model.rules(k=-1)


@pytest.mark.parametrize(
    ("name", "values", "options", "shown"),
    [
        ("who", 10, {"user": "who"}, False),
        ("who", 10, {"group": "who", "categorical": ["who"]}, False),
        ("customerID", 10, {}, False),
        ("device_ip", 100, {}, False),
        ("c7", 2500, {}, False),
        ("c7", 2500, {"item": "c7"}, True),
        ("user_country", 10, {}, True),
        ("zip", 100, {}, True),
    ],
)
def test_no_rule_names_a_person(name, values, options, shown):
    rows = table(**{name: values, "b": 3}).with_columns(
        pl.when(pl.int_range(pl.len()) < 200).then(pl.lit("v0")).otherwise(name).alias(name)
    )
    model = wd.train(labelled(rows, 0.1 + 0.8 * (pl.col(name) == "v0")), crosses=[[name, "b"]], **QUICK | options)
    assert model.rules(None, 30)["rule"].str.contains(name).any() == shown
    assert f"{name}=v0" in model.rules(min_rows=30, allow=[name])["rule"]


def test_addresses_and_the_user_tables_telling_columns_are_hidden():
    rows = labelled(table(a=40, b=40), 0.1 + 0.8 * (A | B)).with_columns(pl.col("b") + "@example.org")
    users = pl.DataFrame(
        {"a": [f"v{n}" for n in range(40)], "street": [f"s{n // 2}" for n in range(40)], "town": list("xxxxxyyyyy" * 4)}
    )
    named = wd.train(rows, user="a", user_table=users, crosses=[], **QUICK).rules(None, 30)["rule"]
    assert set(named) == {"town=x", "town=y"}


def test_a_trait_that_only_one_busy_user_has_is_no_rule():
    busy = pl.DataFrame({"who": ["busy"] * 200, "a": ["rare"] * 200, "y": [True] * 200})
    model = wd.train(pl.concat([labelled(table(who=500, a=5), 0.1 + 0.3 * A), busy]), user="who", **QUICK)
    assert "a=v0" in model.rules()["rule"]
    assert "a=rare" not in model.rules()["rule"]
    assert "a=rare" in model.rules(min_rows=200)["rule"]


def test_a_model_with_no_wide_part_has_no_rules():
    assert wd.train(labelled(table(a=5), 0.1 + 0.5 * A), parts="deep", **QUICK).rules().shape == (0, 5)
