import numpy as np
import polars as pl
import pytest
from logs import as_categories, auc, coin, fit, halves, names, noise_columns


def found(model):
    return [set(cross["columns"]) for cross in model.describe()["crosses"]]


@pytest.mark.parametrize("count", [8, 200])
def test_a_planted_pair_comes_first(count):
    random = np.random.default_rng(0)
    columns = noise_columns(random, 6000, count)
    log = as_categories(columns, coin(random, 2.0 * ((columns["c2"] + columns["c7"]) % 2) - 1))
    assert found(fit(log, epochs=1))[0] == {"c2", "c7"}


def test_a_planted_triple_is_found_and_learned():
    random = np.random.default_rng(0)
    columns = noise_columns(random, 20_000, 8, 4)
    logits = random.normal(0, 2, (4, 4, 4))[columns["c1"], columns["c3"], columns["c4"]]
    train, test = halves(as_categories(columns, coin(random, logits)))
    model = fit(train)
    assert {"c1", "c3", "c4"} in found(model)
    assert auc(model, test) > 0.8


def test_a_list_cross_and_a_binned_number_are_found():
    random = np.random.default_rng(0)
    columns, has, age = noise_columns(random, 8000, 4), random.random((8000, 10)) < 0.3, random.normal(size=8000)
    logits = 3.0 * (has[:, 0] & (columns["c1"] == 2)) + np.sign(age) * (columns["c2"] % 2 - 0.5) * 2 - 1
    log = as_categories(columns, coin(random, logits))
    log = log.with_columns(age=age, installed=pl.Series([names("a", np.flatnonzero(row)) for row in has]))
    crosses = found(fit(log, epochs=1))
    assert {"installed", "c1"} in crosses and {"age", "c2"} in crosses


@pytest.mark.parametrize("additive", [0, 0.4])
def test_next_to_nothing_is_found_where_no_columns_interact(additive):
    counts = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        columns = noise_columns(random, 8000, 12)
        log = as_categories(columns, coin(random, additive * (columns["c0"] - columns["c1"] + columns["c2"] - 3.0)))
        counts.append(len(found(fit(log, epochs=1))))
    assert np.mean(counts) <= 3, counts


def test_listed_crosses_are_kept_and_only_auto_adds_more():
    random = np.random.default_rng(0)
    columns = noise_columns(random, 3000, 4)
    log = as_categories(columns, (columns["c0"] + columns["c1"]) % 2)
    assert found(fit(log, crosses=[], epochs=1)) == found(fit(log, preset="paper", epochs=1)) == []
    assert found(fit(log, crosses=[["c2", "c3"]], epochs=1)) == [{"c2", "c3"}]
    assert found(fit(log, crosses=[["c2", "c3"], "auto"], epochs=1))[:2] == [{"c2", "c3"}, {"c0", "c1"}]
