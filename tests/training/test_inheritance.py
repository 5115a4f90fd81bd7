"""Warm starts."""

import numpy as np
import polars as pl
import pytest

import widedeep as wd

SMALL = {"label": "y", "hidden": [16], "embedding_dim": 4, "verbose": False}
PRESETS = pytest.mark.parametrize("preset", ["auto", "paper"])


def day(number, rows=3000):
    """Ten lasting shops, and 40 items of which 4 are new each day. Even items sell."""
    random = np.random.default_rng(number)
    item, shop = 4 * number + random.integers(40, size=rows), random.integers(10, size=rows)
    size = random.random(rows)
    sold = random.logistic(size=rows) < 3 * (item % 2 == 0) + shop / 5 + size - 3
    return pl.DataFrame({"item": [f"i{i}" for i in item], "shop": [f"s{s}" for s in shop], "size": size, "y": sold})


def again(data, model, **options):
    return wd.train(data, warm_start=model, verbose=False, **options)


def counts(model, table=0):
    vocabulary = model.vocabularies()[table]
    return dict(zip(vocabulary.names[1:], vocabulary.counts[1:], strict=True))


@PRESETS
def test_everything_is_carried_over_by_value(preset, tmp_path):
    """With rates of next to nothing, scores must stay though every table is renumbered."""
    rows = day(0).with_columns(tags=pl.concat_list("item", "shop"))
    crosses = [["item", "shop"], ["tags", "size"]]
    wd.train(rows, preset=preset, crosses=crosses, shared=[["item", "tags"]], **SMALL).save(tmp_path / "m.wd")
    model, before = wd.load(tmp_path / "m.wd"), (tmp_path / "m.wd").read_bytes()
    news = pl.DataFrame({"item": "new", "shop": "new", "size": 0.5, "y": [True, False] * 300})
    news = news.with_columns(tags=pl.concat_list("item"), w=1.0)
    rates = {"learning_rate": 1e-12, "embedding_rate": 1e-12, "wide_rate": 1e-6}
    later = again(news, model, **rates, valid_fraction=0, batch_size=600, epochs=1)
    assert next(iter(counts(later))) == "new"
    tolerance = 1e-3 if preset == "paper" else 0.03  # under `auto` the statistics fade, and the layers' average moves
    before_odds, after_odds = (np.log(p / (1 - p)) for p in (model.predict(rows), later.predict(rows)))
    assert np.std(after_odds - before_odds) < tolerance  # the bias alone is fitted to the new rows
    model.save(tmp_path / "m.wd")
    assert (tmp_path / "m.wd").read_bytes() == before


@PRESETS
def test_a_few_more_rows_barely_move_a_saved_model(preset, tmp_path):
    rows = day(0, 20_000)
    wd.train(rows[20:], preset=preset, **SMALL).save(tmp_path / "m.wd")
    moved = again(rows[:20], tmp_path / "m.wd").predict(rows) - wd.load(tmp_path / "m.wd").predict(rows)
    assert 0 < np.abs(moved).mean() < 0.01


@PRESETS
def test_a_hundred_days_stay_bounded_and_keep_learning(preset):
    model, sizes = wd.train(day(0, 600), preset=preset, crosses=[["item", "shop"]], **SMALL), []
    for number in range(1, 101):
        model = again(day(number, 600), model, valid_fraction=0)
        sizes.append(len(model.weights.wide))
    assert model.evaluate(day(100, 5000).tail(4000))["auc"] > 0.75  # none of these items existed at the start
    assert sizes[-1] - sizes[-21] < 0.7 * (sizes[20] - sizes[0])
    assert model.description.rows < 21 * 600
    assert counts(model, 1)["s0"] < 21 * 60 * 1.2


def test_an_id_that_is_rare_each_day_gets_in_and_one_long_unseen_goes():
    def with_one(number, name):
        usual = day(0, 300).with_columns(size=np.random.default_rng(number).random(300))
        return pl.concat([usual, day(number, 1).with_columns(item=pl.lit(name))])

    model = wd.train(pl.concat([with_one(n, "early") for n in range(3)]), preset="paper", min_count=3, **SMALL)
    known = []
    for number in range(3, 65):
        model = again(with_one(number, "slow"), model, valid_fraction=0)
        known.append(counts(model).keys() & {"early", "slow"})
    assert known[0] == known[1] == {"early"}
    assert known[4] == {"early", "slow"}
    assert known[-1] == {"slow"}


def test_rows_that_were_learned_are_not_counted_twice(capsys):
    first, second = day(0), day(1)
    model = wd.train(first, **SMALL)
    assert again(first.sample(fraction=1.0, shuffle=True, seed=0), model).description == model.description
    both = wd.train(pl.concat([first, second]), warm_start=model)
    assert "3,000 of these 6,000 rows" in capsys.readouterr().err
    assert counts(both, 1) == counts(again(second, model), 1)
    assert again(first, both).description == both.description


def test_a_shuffled_overlap_is_picked_out_by_time_or_else_refused():
    days = [day(n).with_columns(t=1_700_000_000 + n * 86_400 + pl.int_range(3000)) for n in range(2)]
    mixed = pl.concat(days).sample(fraction=1.0, shuffle=True, seed=0)
    timed = wd.train(days[0], time="t", **SMALL)
    assert counts(again(mixed, timed), 1) == pytest.approx(counts(again(days[1], timed), 1))
    with pytest.raises(wd.WideDeepError, match=r"already learned about 50%.*`time`"):
        again(mixed, wd.train(days[0], ignore="t", **SMALL))


def test_rows_that_repeat_by_chance_are_new():
    model = wd.train(day(0).drop("size"), **SMALL)
    fresh = day(0, 6000).drop("size").tail(2000)
    assert model.share_seen(fresh) == 0
    assert sum(counts(again(fresh, model), 1).values()) == pytest.approx(0.95 * 3000 + 2000)


def test_what_shaped_the_model_cannot_change():
    model = wd.train(day(0), **SMALL)
    assert again(day(1), model, label="y", hidden=[16], epochs=1).options.epochs == 1
    with pytest.raises(wd.WideDeepError, match="cannot change `hidden`"):
        again(day(1), model, hidden=[8])


def test_a_day_with_one_class_or_a_new_label():
    model = wd.train(day(0), **SMALL)
    assert again(day(1).with_columns(y=False), model).predict(day(1)).mean() < model.predict(day(1)).mean()
    with pytest.raises(wd.WideDeepError, match="maybe"):
        again(day(1).with_columns(y=pl.lit("maybe")), model)
