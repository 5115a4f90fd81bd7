"""Matrix products on the engine's tile. NumPy's would start threads of its own, which crawl on a busy machine."""

import numpy as np

from widedeep.batch import Floats
from widedeep.kernels.jit import kernel
from widedeep.kernels.memory import aligned_zeros
from widedeep.kernels.tile import ROW_STEP, matmul
from widedeep.kernels.vector import LANES, address, padded


class Matrix:
    """A right-hand operand, in strips of 16 columns, which a product reads straight through."""

    def __init__(self, values: Floats) -> None:
        depth, self._width = values.shape
        self._strips = aligned_zeros(padded(self._width) // LANES, depth, LANES)
        self._strips[:] = np.pad(values, [(0, 0), (0, -self._width % LANES)]).reshape(depth, -1, LANES).swapaxes(0, 1)

    def times(self, left: Floats) -> Floats:
        """left @ this matrix, for a `left` of any leading shape."""
        rows = np.require(left, np.float32, ["C", "W"]).reshape(-1, self._strips.shape[1])
        count = len(rows)
        if count % ROW_STEP:
            rows = np.pad(rows, [(0, -count % ROW_STEP), (0, 0)])
        out = np.empty((len(rows), padded(self._width)), np.float32)
        _multiply(rows, self._strips, out)
        return out[:count, : self._width].reshape(*left.shape[:-1], self._width)


@kernel
def _multiply(left: Floats, strips: Floats, out: Floats) -> None:
    (rows, depth), width = left.shape, out.shape[1]
    operands = (address(left, (0, 0)), depth, 1), (address(strips, (0, 0, 0)), depth * LANES, LANES)
    no = np.bool_(False)  # a literal would compile `matmul` once more
    matmul((address(out, (0, 0)), width), operands[0], operands[1], rows, depth, width, no, no)
