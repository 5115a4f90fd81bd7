import pickle

import numpy as np
import pandas as pd
import pytest
from integrations.cases import NEW_ROWS, TRAINING_ROWS
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import widedeep as wd
from widedeep.sklearn import WideDeepClassifier, WideDeepRegressor

COLUMNS = ["colour", "shown", "size", "tags", "when"]
X, NEW = TRAINING_ROWS[COLUMNS].to_pandas(), NEW_ROWS[COLUMNS].to_pandas()
QUICK = {"epochs": 3, "hidden": (16,), "crosses": ()}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight scales a row's loss. Repeating the row also changes the batches, quantiles and held-out rows."
    )
}


@parametrize_with_checks(
    [WideDeepClassifier(threads=1), WideDeepRegressor(threads=1)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
    xfail_strict=True,
)
def test_conventions(estimator, check):
    check(estimator)


def test_it_learns_what_train_does():
    options = QUICK | {"crosses": [["tags", "shown"]], "seed": 3}
    fitted = WideDeepClassifier(**options).fit(X, TRAINING_ROWS["clicked"], sample_weight=TRAINING_ROWS["worth"])
    rows = TRAINING_ROWS[[*COLUMNS, "clicked", "worth"]]
    expected = wd.train(rows, label="clicked", weight="worth", verbose=False, **options).predict(NEW_ROWS)
    np.testing.assert_allclose(fitted.predict_proba(NEW)[:, 1], expected, atol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(NEW), fitted.predict_proba(NEW))
    assert clone(fitted).get_params() == fitted.get_params()


def test_classes_that_train_would_merge_or_drop_stay_apart():
    labels = TRAINING_ROWS["grade"].replace({"low": "?", "mid": "Yes", "high": "yes"}).to_numpy()
    fitted = WideDeepClassifier(**QUICK).fit(X, labels)
    assert fitted.classes_.tolist() == ["?", "Yes", "yes"]
    assert fitted.score(X, labels) > 0.6


def test_pipeline_in_a_parallel_grid_search():
    pipeline = make_pipeline(FunctionTransformer(pd.DataFrame.copy), WideDeepClassifier(**QUICK, threads=1))
    grid = {"widedeepclassifier__ignore": [("size", "colour"), ()]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, n_jobs=2, error_score="raise")
    search.fit(X, TRAINING_ROWS["clicked"].to_numpy())
    assert search.best_params_ == {"widedeepclassifier__ignore": ()}
    assert roc_auc_score(NEW_ROWS["clicked"], search.predict_proba(NEW)[:, 1]) > 0.85


def test_cross_val_score():
    assert cross_val_score(WideDeepRegressor(**QUICK), X, TRAINING_ROWS["spent"].to_numpy(), cv=2).min() > 0.6


def test_a_column_may_have_the_labels_name():
    fitted = WideDeepRegressor(**QUICK).fit(X.rename(columns={"size": "Y"}), TRAINING_ROWS["spent"])
    assert fitted.score(NEW.rename(columns={"size": "Y"}), NEW_ROWS["spent"]) > 0.5


def test_rows_of_mixed_values():
    rows = TRAINING_ROWS.select("colour", "size").rows()
    fitted = WideDeepClassifier(**QUICK).fit(rows, TRAINING_ROWS["clicked"])
    assert [feature.kind for feature in fitted.model_.parser.schema.features] == ["category", "number"]


def test_mistakes():
    with pytest.raises(TypeError, match="epoch"):
        WideDeepClassifier(epoch=3)
    with pytest.raises(wd.WideDeepError, match="epochs") as caught:
        WideDeepClassifier(epochs=0).fit(X, TRAINING_ROWS["clicked"])
    assert isinstance(caught.value, ValueError)
