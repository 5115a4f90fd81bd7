"""Public data, as it is found and as prepared."""

import numpy as np
import polars as pl
import pytest
from logs import auc, fit

import widedeep as wd


@pytest.mark.parametrize(
    ("name", "label", "least_auc"),
    [
        ("adult.data", "c14", 0.88),
        ("bank-additional-full.csv", "y", 0.9),
        ("criteo.tsv", "c0", 0.7),
        ("kdd12.csv", "click", 0.65),
        ("access.csv", "ACTION", 0.8),
    ],
)
def test_raw_files_train_with_only_a_label(shared_data, name, label, least_auc):
    path = shared_data / "raw" / name
    assert fit(path, label=label, epochs=1).evaluate(path)["auc"] > least_auc


def test_a_folder_of_daily_files_trains(shared_data):
    folder = shared_data / "raw" / "online-retail"
    model = fit(folder, label="Country", epochs=1)
    assert model.describe()["roles"]["CustomerID"] == "category" and model.evaluate(folder)["accuracy"] > 0.8


def test_ratings_train_with_their_side_table(shared_data):
    folder = shared_data / "raw" / "ml-latest-small"
    options = {"label": "rating", "user": "userId", "item": "movieId", "time": "timestamp", "epochs": 1}
    model = fit(folder / "ratings.csv", item_table=folder / "movies.csv", **options)
    assert model.describe()["roles"]["genres"] == "list"
    assert model.evaluate(folder / "ratings.csv")["rmse"] < 1  # the ratings' spread is 1.04


def test_a_short_header_is_named(shared_data):
    with pytest.raises(wd.WideDeepError, match=r"(?s)(?=.*24)(?=.*25)"):
        fit(shared_data / "raw" / "avazu-short-header.csv", label="click")


def test_adult_s_test_file_evaluates_as_the_clean_one(shared_data):
    model = fit(shared_data / "raw" / "adult.data", label="c14", epochs=2)
    result = model.evaluate(shared_data / "raw" / "adult.test")
    assert result["rows"] == 16_281 and result["auc"] > 0.9 and max(result["unknown"].values()) < 0.001


def test_the_paper_s_model_reaches_its_mean_auc(shared_data):
    aucs = {}
    for name in ("adult", "bank", "access", "kdd12", "criteo", "movielens", "retail"):
        model = wd.train(shared_data / name / "train.parquet", label="label", preset="paper", verbose=False)
        aucs[name] = auc(model, pl.read_parquet(shared_data / name / "test.parquet").rename({"label": "y"}))
    assert np.mean(list(aucs.values())) >= 0.795, aucs
