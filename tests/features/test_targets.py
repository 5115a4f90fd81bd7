import polars as pl
import pytest

from widedeep.config import Options
from widedeep.errors import WideDeepError
from widedeep.features.keys import text_keys
from widedeep.features.labels import Labels
from widedeep.features.schema import Schema
from widedeep.features.targets import read_targets, target_columns

OPTIONS = Options(label=("y",), weight="w", group="g", time="t")
LABELS = Labels("binary", ["y"], [0], [1], ["0", "1"], [{"0": 0, "1": 1}])


def read(schema=None, **columns):
    return read_targets(pl.DataFrame({"y": [0, 1]} | columns), LABELS, OPTIONS, 10, schema)


def test_every_column():
    targets = read(W=["0,5", "2"], g=[7, 8], t=["1970-01-02", "1970-01-01 00:01:00"])
    expected = [[[0], [1]], [0.5, 2], text_keys(["7", "8"]).tolist(), [86400, 60], [10, 11]]
    assert [array.tolist() for array in targets] == expected
    assert target_columns(OPTIONS) == ["y", "w", "g", "t"]


def test_absent_columns_have_defaults():
    assert [array.tolist() for array in read()[1:4]] == [[1, 1], [0, 0], [0, 0]]


def test_the_schema_settles_dates_that_one_frame_cannot():
    days = ["02/01/1970", "03/01/1970"]
    assert read(Schema([], times="day_first"), t=days).times.tolist() == [86400, 172800]
    with pytest.raises(WideDeepError, match="could be first"):
        read(t=days)


@pytest.mark.parametrize("weight", [-1.0, None, float("inf"), float("nan")])
def test_a_bad_weight_is_an_error(weight):
    with pytest.raises(WideDeepError, match="Column 'w' has a missing, negative or infinite weight"):
        read(w=[1.0, weight])


def test_a_missing_time_is_an_error():
    with pytest.raises(WideDeepError, match="Column 't' has rows with no `time`"):
        read(t=[1, None])
