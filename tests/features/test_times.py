import datetime as dt

import numpy as np
import polars as pl
import pytest

from widedeep.errors import WideDeepError
from widedeep.features.times import part_of, read_times, spelling_of

MOMENT = dt.datetime(2024, 1, 31, 14, 30, tzinfo=dt.UTC)
SECONDS = int(MOMENT.timestamp())


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31 14:30:00", " 2024-01-31T14:30 ", "2024-01-31T14:30:00.000Z", "2024-01-31T16:30:00+02:00"),
        *("2024/1/31 14:30", "31/01/2024 14:30", "1/31/2024 2:30 PM", "1/31/24 14:30", "31.01.2024 14:30:00"),
        *("31 Jan 2024 14:30", "January 31, 2024 2:30pm", "Wed, 31 Jan 2024 14:30:00 GMT", "31-JAN-24 14:30"),
        *("31/Jan/2024:09:30:00 -0500", "2024-01-31 14:30:00 UTC", "20240131143000", 202401311430, str(SECONDS)),
        *(SECONDS, SECONDS * 1000, SECONDS * 10**9, float(SECONDS), MOMENT, MOMENT.replace(tzinfo=None)),
    ],
)
@pytest.mark.parametrize("trained", ["unambiguous", "day_first"])
def test_every_spelling_is_the_same_moment(cell, trained):
    assert read_times(pl.Series([cell]), trained).tolist() == read_times([cell], trained).tolist() == [SECONDS]


def test_spellings_may_be_mixed_and_missing():
    cells = pl.Series(["2024-01-31", None, "31/01/2024 14:30", "NA", "0000-00-00", "2024-01-31 14:30:00"])
    midnight = SECONDS - 14.5 * 3600
    np.testing.assert_array_equal(
        read_times(cells, "unambiguous"), [midnight, np.nan, SECONDS, np.nan, np.nan, SECONDS]
    )


def test_training_settles_the_order_of_day_and_month():
    assert spelling_of(pl.Series(["01/02/2024", "13/02/2024"])) == "day_first"
    assert spelling_of(pl.Series(["01/02/2024", "02/13/2024"])) == "month_first"
    assert read_times(["01/02/2024"], "day_first") == read_times(["2024-02-01"], "day_first")
    assert read_times(["01/02/2024"], "month_first") == read_times(["2024-01-02"], "day_first")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024"], "the day or the month could be first"),
        (["13/02/2024", "02/13/2024"], "puts the day first in '13/02/2024'"),
        (["2024-01-31", "soon"], "'soon', which cannot be read"),
        (["2024-02-31"], "cannot be read"),
        (["45322"], "cannot be read as times"),
    ],
)
def test_doubt_is_an_error(cells, message):
    with pytest.raises(WideDeepError, match=message):
        read_times(pl.Series(cells), "unambiguous")


def test_plain_numbers_stay_as_they_are():
    assert spelling_of(pl.Series([1, 2, 30])) == "plain"
    assert read_times(pl.Series([3, 20240131]), "plain").tolist() == [3, 20240131]


def test_hour_and_weekday_match_the_calendar():
    seconds = np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 200).astype(float)
    times = [dt.datetime.fromtimestamp(second, dt.UTC) for second in seconds]
    assert part_of(seconds, "hour").tolist() == [time.hour for time in times]
    assert part_of(seconds, "weekday").tolist() == [time.isoweekday() for time in times]
