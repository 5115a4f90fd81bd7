import numpy as np
import pytest
from numba import njit

from widedeep.kernels.tile import HAS_BFLOAT16, matmul


@njit
def multiply(out, left, right, rows, depth, width, paired, add):
    matmul(out, left, right, rows, depth, width, paired, add)


def halves(array):
    """The values cut to bfloat16: as 16-bit words, and as floats."""
    upper = array.view(np.uint32) >> 16
    return upper.astype(np.uint16), (upper << 16).view(np.float32)


@pytest.mark.parametrize("paired", [False, *[True] * HAS_BFLOAT16])
@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "width"), [(8, 2, 16), (8, 0, 80), (16, 34, 64), (24, 6, 112), (128, 90, 144)]
)
def test_product_matches_numpy_and_writes_nothing_else(rows, depth, width, transposed, add, paired):
    random = np.random.default_rng(0)
    shapes = (rows, depth), (depth, width), (rows + 3, width + 5)
    left, right, out = (random.standard_normal(shape, np.float32) for shape in shapes)
    left_words, right_words = left, right
    if paired:
        (left_halves, left), (right_halves, right) = halves(left), halves(right)
        left_words, right_words = left_halves.view(np.uint32), right_halves.T.copy().view(np.uint32).T.copy()
    expected, words = out.astype(float), depth >> paired
    expected[:rows, :width] = add * out[:rows, :width] + left.astype(float) @ right
    stored = left_words.T.copy() if transposed else left_words
    operands = (stored.ctypes.data, *((1, rows) if transposed else (words, 1))), (right_words.ctypes.data, 16, width)
    multiply((out.ctypes.data, width + 5), *operands, rows, words, width, paired, add)
    np.testing.assert_allclose(out, expected, atol=2e-5)
