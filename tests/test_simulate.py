import polars as pl
import pytest

from widedeep.simulate import RULES, USUAL_RATE, AppStore, follows


@pytest.fixture(scope="module")
def store():
    return AppStore(users=3000, apps=100)


def test_a_log_repeats_and_days_differ(store):
    assert store.log(500).equals(AppStore(users=3000, apps=100).log(500))
    assert not store.log(500).equals(store.log(500, day=1))


def test_the_rules_hold_at_their_stated_rates(store):
    log = store.log(300_000)
    for rule in RULES:
        others = log.filter(pl.col("app") == rule.app, ~follows(rule))
        for rows, rate in ((log.filter(follows(rule)), rule.rate), (others, USUAL_RATE)):
            assert rows["label"].mean() == pytest.approx(rate, abs=4 * (rate * (1 - rate) / len(rows)) ** 0.5)


def test_nobody_is_shown_an_app_that_they_have(store):
    candidates = store.candidates(7)
    assert len(candidates) == 7 * (100 - len(candidates["installed"][0]))
    for rows in (store.log(5000), candidates):
        assert rows.filter(pl.col("installed").list.contains(pl.col("app"))).is_empty()
