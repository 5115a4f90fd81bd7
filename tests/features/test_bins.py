import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from widedeep.features.bins import COARSE, FINE, MISSING_BIN, fit_scale
from widedeep.features.encoder import Encoder
from widedeep.features.encoding import Encoding
from widedeep.features.parser import Parser
from widedeep.features.schema import Feature, Schema

SCHEMA = Schema([Feature("x", "x", "number")])
NUMBERS = st.floats(allow_infinity=False)


def encode(sample, values, scaling="quantile", even=False):
    """Each value's scaled number, missing flag, and bins by level."""
    encoding = Encoding(SCHEMA, (), binned=("x",), crossable=("x",), flagged=("x",), scaling=scaling)
    encoder = Encoder(encoding, [], [fit_scale(np.array(sample, float), scaling, even)])
    batch = encoder.encode(Parser(SCHEMA, []).frame(pl.DataFrame({"x": np.array(values, float)})))
    return *batch.numbers.T, batch.ids


def test_quantile_i_of_n_becomes_i_minus_1_over_n_minus_1():
    scaled, flags, bins = encode([1000, 1, 10, 100, 1e4], [-5, 1, 10, 100, 1000, 1e4, 1e12, np.nan])
    assert scaled.tolist() == [0, 0, 0.25, 0.5, 0.75, 1, 1, 0.5]
    assert flags.tolist() == [0] * 7 + [1]
    assert bins[:, FINE].tolist() == [2, 2, 3, 4, 5, 6, 6, MISSING_BIN]


def test_unscaled_numbers_pass_through_and_missing_ones_get_the_median():
    assert encode([1, 2, 30], [-7.5, np.nan, 1e300], "none")[0].tolist() == [-7.5, 2, 1e9]


def test_many_values_fill_their_bins_evenly_and_keep_them_in_float32():
    sample = np.random.default_rng(0).lognormal(size=24_000).round(5)
    scaled, _, bins = encode(sample, sample)
    np.testing.assert_allclose(scaled, sample.argsort().argsort() / len(sample), atol=2e-3)
    for level, count in ((FINE, 32), (COARSE, 12)):
        assert np.bincount(bins[:, level])[2:] == pytest.approx([len(sample) / count] * count, rel=0.05)
    np.testing.assert_array_equal(encode(sample, sample.astype(np.float32))[0], scaled)


def test_a_rare_value_beside_heavy_ties_is_told_apart():
    sample = [0] * 9990 + list(range(1, 11))
    plain, even = (encode(sample, [0, 1, 10], even=even) for even in (False, True))
    assert len(set(plain[2][:, FINE])) == 3
    assert even[0][2] - even[0][1] > 10 * (plain[0][2] - plain[0][1]) > 0


@given(st.lists(NUMBERS), st.lists(NUMBERS.filter(np.isfinite), min_size=1), st.booleans())
def test_scaling_keeps_order_within_0_and_1(sample, values, even):
    scaled, _, bins = encode(sample, sorted(values), even=even)
    assert 0 <= scaled[0] <= scaled[-1] <= 1 and (np.diff(scaled) >= 0).all()
    assert (np.diff(bins, axis=0) >= 0).all() and bins.min() > MISSING_BIN


@pytest.mark.parametrize("distinct", [1, 2, 3, 255, 1000])
def test_ranks_are_those_of_a_plain_search(distinct):
    scale = fit_scale(np.arange(distinct, dtype=float), "quantile", False)
    values = np.random.default_rng(distinct).integers(-4, 2 * distinct + 4, 777) / 2  # some lie on an edge
    expected = scale.scaled[np.searchsorted(scale.edges, values, "right")]
    np.testing.assert_array_equal(encode(np.arange(distinct), values)[0], expected)
