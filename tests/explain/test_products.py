import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from widedeep.explain.products import Matrix


@given(st.integers(1, 20), st.integers(1, 3), st.integers(1, 40), st.integers(1, 100))
def test_any_shape_matches_numpy(rows, outputs, depth, width):
    random = np.random.default_rng(0)
    left, right = random.random((rows, outputs, depth + 1), np.float32)[..., 1:], random.random((width, depth)).T
    np.testing.assert_allclose(Matrix(right).times(left), left @ right, rtol=1e-5)
