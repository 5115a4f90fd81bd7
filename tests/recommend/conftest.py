"""A simulated shop. Each customer keeps to one of 8 aisles, and in it to the morning or the evening half."""

import numpy as np
import polars as pl
import pytest

import widedeep as wd

AISLES, ITEMS, USERS = 8, 640, 500


@pytest.fixture(scope="session")
def orders():
    random = np.random.default_rng(0)
    users = random.integers(USERS, size=9000)
    evening = random.integers(2, size=len(users))
    places = (40 * random.random(len(users)) ** 2).astype(int) * 2 + evening
    return pl.DataFrame(
        {
            "customer": [f"{user:04}" for user in users],
            "product": places * AISLES + users % AISLES + 1000,
            "when": pl.Series(np.arange(len(users)) // 3 * 3_600_000 + 1_700_000_000_000).cast(pl.Datetime("ms")),
            "shift": np.where(evening, "evening", "morning"),
            "quantity": random.integers(1, 5, len(users)),
        }
    )


@pytest.fixture(scope="session")
def products():
    """The last 8 have never been sold."""
    ids = np.arange(ITEMS + AISLES) + 1000
    return pl.DataFrame({"id": ids, "aisle": [f"a{id_ % AISLES}" for id_ in ids], "code": [f"={id_}" for id_ in ids]})


@pytest.fixture(scope="session")
def fit():
    def fit(log, **options):
        return wd.train(log, **{"user": "customer", "item": "product", "threads": 1, "verbose": False} | options)

    return fit


@pytest.fixture(scope="session")
def shop(fit, orders, products):
    return fit(orders[:8000], time="when", context="shift", item_table=products)
