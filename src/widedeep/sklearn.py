"""scikit-learn estimators. Their parameters are the options of `widedeep.train`."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl

from widedeep.config import Options, Reading, Task
from widedeep.data.source import open_source
from widedeep.data.values import column_of
from widedeep.errors import WideDeepError, needing
from widedeep.training.run import train

with needing("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )

__all__ = ["InputError", "WideDeepClassifier", "WideDeepRegressor"]

_NOT_PARAMETERS = {"label", "task", "positive", "weight", "context", *Reading.__struct_fields__}
# scikit-learn allows no mutable default, and to `train` None means the default.
_DEFAULTS = {
    field.name: None if field.default is msgspec.NODEFAULT else field.default
    for field in msgspec.structs.fields(Options)
    if field.name not in _NOT_PARAMETERS
} | {"verbose": False}
_SIGNATURE = Signature(
    [
        Parameter("self", Parameter.POSITIONAL_OR_KEYWORD),
        *(Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name, default in _DEFAULTS.items()),
    ]
)


class InputError(WideDeepError, ValueError):
    """A `WideDeepError` that is also the `ValueError` which scikit-learn's tools expect."""


@contextmanager
def _input_errors() -> Iterator[None]:
    try:
        yield
    except (WideDeepError, ValueError) as error:
        raise InputError(str(error)) from error


class _WideDeep(BaseEstimator):
    def __init__(self, **options: Any) -> None:
        _SIGNATURE.bind(self, **options)
        for name, value in (_DEFAULTS | options).items():
            setattr(self, name, value)

    __init__.__signature__ = _SIGNATURE  # type: ignore[attr-defined]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _fit(self, X: Any, labels: np.ndarray, sample_weight: Any, task: Task) -> None:
        """`labels` is [rows, label columns]."""
        frame = self._frame(X, reset=True)
        check_consistent_length(frame, labels, sample_weight)
        if frame.height == 1:
            raise InputError("There is only one sample, and training needs at least two.")
        options, taken = {name: getattr(self, name) for name in _DEFAULTS}, frame.columns
        names = ["y"] if labels.shape[1] == 1 else [f"y{index}" for index in range(labels.shape[1])]
        options["label"] = [_unused(name, taken) for name in names]
        targets = list(map(pl.Series, options["label"], labels.T))
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if weights.ndim != 1 or not weights.any():
                raise InputError("`sample_weight` must hold one weight for each row, and not all of them zero.")
            options["weight"] = _unused("sample_weight", taken)
            targets.append(pl.Series(options["weight"], weights))
        self.model_, self._columns = train(frame.hstack(targets), task=task, **options), taken

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with _input_errors():
            frame = self._frame(X, reset=False)
            frame.columns = self._columns
            return self.model_.predict(frame)

    def _frame(self, X: Any, reset: bool) -> pl.DataFrame:
        """A frame keeps its names and types. An array's columns are named x0, x1 and so on."""
        is_frame = hasattr(X, "columns")
        if not is_frame:
            # NumPy would turn the numbers in a list of mixed rows into text.
            mixed = isinstance(X, list) and any(isinstance(row, list | tuple) and str in map(type, row) for row in X)
            X = check_array(X, dtype=object if mixed else None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        if is_frame:
            return pl.concat(open_source(X).frames())
        if X.dtype.kind in "biufM":
            return pl.DataFrame([pl.Series(f"x{index}", column) for index, column in enumerate(X.T)])
        return pl.DataFrame([column_of(f"x{index}", column.tolist()) for index, column in enumerate(X.T)])

    def _checked(self, y: Any, **checks: Any) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return check_array(y, ensure_2d=False, input_name="y", estimator=self, **checks)


class WideDeepClassifier(ClassifierMixin, _WideDeep):
    """Wide & Deep for two or more classes. Once fitted, `model_` is the `widedeep.Model`.

    >>> colours = pl.DataFrame({"colour": ["red", "blue"] * 200})
    >>> WideDeepClassifier().fit(colours, ["sold", "kept"] * 200).predict(colours[:2]).tolist()
    ['sold', 'kept']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with _input_errors():
            y = column_or_1d(self._checked(y, dtype=None), warn=True)
            check_classification_targets(y)
            classes, codes = np.unique(y, return_inverse=True)
            if len(classes) == 1:
                raise InputError(f"`y` holds only one class ({classes[0]}), so there is nothing to tell apart.")
            self._fit(X, codes[:, None], sample_weight, "binary" if len(classes) == 2 else "multiclass")
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes], in the order of `classes_`."""
        scores = self._scores(X)
        return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class WideDeepRegressor(RegressorMixin, _WideDeep):
    """Wide & Deep for one or more numeric targets. Once fitted, `model_` is the `widedeep.Model`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with _input_errors():
            y = self._checked(y, dtype=np.float64)
            self._fit(X, y.reshape(len(y), -1), sample_weight, "regression")
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)


def _unused(name: str, columns: list[str]) -> str:
    """A name like this one that matches none of the columns."""
    taken = {column.strip().casefold() for column in columns}
    while name in taken:
        name += "_"
    return name
