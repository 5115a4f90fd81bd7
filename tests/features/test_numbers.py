from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from widedeep.errors import WideDeepError
from widedeep.features.numbers import marks_of, read_numbers
from widedeep.features.schema import Marks

POINT, COMMA, POINT_GROUPED, COMMA_GROUPED = Marks(), Marks(","), Marks(".", True), Marks(",", True)


@pytest.mark.parametrize(
    ("cells", "marks", "expected"),
    [
        ([" 1.5 ", "-2", "1e3", "+4"], POINT, [1.5, -2, 1000, 4]),
        (["?", "NA", "null", "inf", "-Infinity", "", None, "NaN", "1e999", "$ -"], POINT, [np.nan] * 10),
        (["1,5"], POINT, [1.5]),
        (["1.5"], COMMA, [1.5]),
        (["1,234"], COMMA, [1.234]),
        (["1,234"], POINT_GROUPED, [1234]),
        (["1.234"], COMMA_GROUPED, [1234]),
        (["1,234", "0,5"], POINT, [1.234, 0.5]),
        (["4.857", "1.1"], COMMA, [4.857, 1.1]),
        (["1,234,567.5", "1,234"], POINT, [1234567.5, 1234]),
        (["1.234.567,5", "1.234", "?"], COMMA, [1234567.5, 1234, np.nan]),
        (["1 234,5", "1'234", "\u22123", "$1,200.50"], POINT, [1234.5, 1234, -3, 1200.5]),
        (["True", "false"], POINT, [1, 0]),
    ],
)
def test_spellings(cells, marks, expected):
    np.testing.assert_array_equal(read_numbers(pl.Series(cells), marks), expected)
    np.testing.assert_array_equal(read_numbers(cells, marks), expected)


@pytest.mark.parametrize(("cell", "marks"), [("1,234", POINT), ("1.234", COMMA)])
def test_a_lone_mark_that_training_never_used_is_refused(cell, marks):
    with pytest.raises(WideDeepError, match="could mean"):
        read_numbers(pl.Series([cell, "7"]), marks)


@pytest.mark.parametrize("cell", ["12kg", "1,2,3", "1_000", "1 2", "0x10", "5%"])
def test_other_text_is_refused(cell):
    with pytest.raises(WideDeepError, match="not a number"):
        read_numbers(pl.Series(["1", cell]))


def test_real_numbers_are_never_respelled():
    cells = [1.234, "1.234", None, Decimal("2.125"), True, 10**400]
    np.testing.assert_array_equal(read_numbers(cells, COMMA_GROUPED), [1.234, 1234, np.nan, 2.125, 1, np.nan])


def test_marks_come_from_the_cells_that_fit_one_spelling():
    samples = [["1.5"], ["1,5", "1,234"], ["1,234.5"], ["1.234,5"], ["1,234"]]
    assert [marks_of(pl.Series(s)) for s in samples] == [POINT, COMMA, POINT_GROUPED, COMMA_GROUPED, POINT]
