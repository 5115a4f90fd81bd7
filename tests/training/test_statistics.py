"""History statistics must show a training row neither its own label nor the future."""

import numpy as np
import polars as pl
import pytest
from logs import coin, fit, halves, names
from sklearn.metrics import log_loss, roc_auc_score

from widedeep.network.stepper import Stepper

DAY, START = 86_400, 19_700 * 86_400


@pytest.fixture
def seen(monkeypatch):
    """Filled, for each stretch of training, with the rows' targets and the statistics of their first counted slot."""
    stretches, run = [], Stepper.run

    def watch(self, weights, moments, rules, step, block, order, noise, *rest):
        placed = self._layout.counted[0]
        rows = (placed.row + block.batch.ids[order, placed.slot.index]) * noise.fold_count + noise.folds[order]
        stretches.append((block.targets.take(order), weights.statistics[rows]))
        return run(self, weights, moments, rules, step, block, order, noise, *rest)

    monkeypatch.setattr(Stepper, "run", watch)
    return stretches


@pytest.mark.parametrize("repeats", [1, 20, 100])
def test_random_labels_stay_unpredictable(repeats, seen):
    random = np.random.default_rng(repeats)
    ids = np.tile(np.arange(10_000 // repeats).repeat(repeats), 2)
    train, test = halves(pl.DataFrame({"k": names("k", ids), "y": random.random(20_000) < 0.3}))
    model = fit(train, categorical="k", epochs=30, hidden=[64, 32])
    labels, inputs = np.concatenate([t.labels[:, 0] for t, _ in seen]), np.concatenate([s for _, s in seen])
    for column in inputs.T:
        assert roc_auc_score(labels, column) == pytest.approx(0.5, abs=0.025)
    assert model.evaluate(test)["logloss"] < log_loss(test["y"], [0.3] * len(test)) + 0.005


def test_a_row_s_statistics_do_not_change_with_its_own_label(seen):
    random = np.random.default_rng(0)
    ids, y = random.integers(0, 50, 1000), random.integers(0, 2, 1000)
    # Two rows of different ids swap labels, which leaves the prior as it was.
    first = 0
    second = np.flatnonzero((ids != ids[first]) & (y != y[first]))[0]
    swapped, inputs = y.copy(), []
    swapped[[first, second]] = y[[second, first]]
    for labels in (y, swapped):
        seen.clear()
        fit(pl.DataFrame({"k": names("k", ids), "y": labels}), epochs=1, valid_fraction=0)
        inputs.append(np.concatenate([s for _, s in seen])[np.concatenate([t.serials for t, _ in seen]).argsort()])
    np.testing.assert_allclose(inputs[0][[first, second]], inputs[1][[first, second]], atol=1e-5)
    assert abs(inputs[0] - inputs[1]).max() > 0.05


def bursts(days=21, rows_a_day=1000):
    """Each id has a rate of its own on each day, which says nothing of the next day's."""
    random = np.random.default_rng(0)
    day, ids = np.arange(days).repeat(rows_a_day), random.integers(0, 40, days * rows_a_day)
    ids += 40 * (day // 2)
    y = coin(random, random.normal(-1, 2, (days, ids.max() + 1))[day, ids])
    return pl.DataFrame({"k": names("k", ids), "at": START + DAY * day + random.integers(0, DAY, len(day)), "y": y})


def test_with_time_a_row_counts_only_earlier_days(seen):
    log = bursts()
    fit(log, time="at", deep="k", wide="k", epochs=1)
    ids, day = log["k"].rank("dense").to_numpy(), log["at"].to_numpy() // DAY - START // DAY
    counts = np.zeros((ids.max() + 1, 22))
    np.add.at(counts, (ids, day + 1), 1)
    earlier = counts.cumsum(1)[ids, day]
    for targets, inputs in seen:
        assert (np.expm1(4 * inputs[:, -1]) <= earlier[targets.serials] + 0.01).all()
    assert any(inputs.any() for _, inputs in seen)


def test_bursts_leave_the_next_day_calibrated():
    log = bursts(22)
    train, test = log[:21_000], log[21_000:]
    model = fit(train, time="at", epochs=30, hidden=[64, 32])
    assert model.evaluate(test)["logloss"] < log_loss(test["y"], [train["y"].mean()] * len(test)) + 0.03
