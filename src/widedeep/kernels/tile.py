"""The matrix product, built from a tile of sums that stays in the processor's vector registers.

Operands are 32-bit words: one float32, or two bfloat16 that are neighbours along the summed axis ("paired").
So one tile serves both precisions, and only its multiply-add differs. Strides let it serve the forward product
and both backward ones.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, registry

from widedeep.kernels.jit import routine
from widedeep.kernels.vector import FLOATS, LANES, WORD, Arguments, call, fetch, instruction, spread

_FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()[2].split(",")
WIDE_REGISTERS = "+avx512f" in _FEATURES
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES

ROW_STEP = 8
"""Products take rows in multiples of this."""

# (rows, vectors) of the main tile and of the one for left-over columns: their sums, the loads and one broadcast
# must all fit in the registers.
_ROWS, _VECTORS = (4, 4) if WIDE_REGISTERS else (4, 1)
_EDGE_ROWS = 8 if WIDE_REGISTERS else 4

Operand = tuple[int, int, int]
"""An address; the words from one row (left) or strip of 16 columns (right) to the next; the words per step of depth."""


class _BFloat(ir.Type):
    """LLVM has this type; llvmlite has no class for it."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _multiply_add(builder: Any, total: Any, left: Any, right: Any, paired: bool) -> Any:
    if not paired:
        return call(builder, "llvm.fmuladd.v16f32", FLOATS, builder.bitcast(left, FLOATS), right, total)
    left, right = (builder.bitcast(words, ir.VectorType(_BFloat(), 2 * LANES)) for words in (left, right))
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, left, right)


def _make_tile(rows: int, vectors: int, paired: bool) -> Any:
    @instruction(types.void)
    def tile(builder: Any, given: Arguments) -> None:
        """tile(out, out_row, left, left_row, left_step, right, right_strip, right_step, depth, add)"""
        out, out_row, left, left_row, left_step, right, right_strip, right_step, depth = given.values[:9]
        number = cgutils.intp_t

        def at(base: Any, kind: Any, *terms: tuple[Any, Any]) -> Any:
            pointer = builder.inttoptr(base, WORD.as_pointer())
            for count, stride in terms:
                pointer = builder.gep(pointer, [builder.mul(count, stride)])
            return builder.bitcast(pointer, kind.as_pointer())

        cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
        sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
        places = {(r, v): at(out, FLOATS, (number(r), out_row), (number(v), number(LANES))) for r, v in cells}
        for place in places.values():
            fetch(builder, place)
        with cgutils.for_range(builder, depth) as loop:
            strips = [at(right, FLOATS, (number(v), right_strip), (loop.index, right_step)) for v in range(vectors)]
            loaded = [builder.load(strip, align=4) for strip in strips]
            for row in range(rows):
                word = spread(builder, builder.load(at(left, WORD, (number(row), left_row), (loop.index, left_step))))
                for vector, words in enumerate(loaded):
                    total = sums[row, vector]
                    builder.store(_multiply_add(builder, builder.load(total), word, words, paired), total)
        with builder.if_then(given.cast(9, types.boolean)):
            for cell in cells:
                builder.store(builder.fadd(builder.load(sums[cell]), builder.load(places[cell], align=4)), sums[cell])
        for cell in cells:
            builder.store(builder.load(sums[cell]), places[cell], align=4)

    return tile


_main, _paired_main = (_make_tile(_ROWS, _VECTORS, paired) for paired in (False, HAS_BFLOAT16))
_edge, _paired_edge = (_make_tile(_EDGE_ROWS, 1, paired) for paired in (False, HAS_BFLOAT16))


@routine
def matmul(
    out: tuple[int, int], left: Operand, right: Operand, rows: int, depth: int, width: int, paired: bool, add: bool
) -> None:
    """out[:rows, :width] = left @ right, or += with `add`. `out` is an address and a row stride.

    `depth` counts words, and `width` is a multiple of 16. Only a processor with `HAS_BFLOAT16` takes `paired`.
    """
    column = 0
    while column < width:
        whole = column + _VECTORS * LANES <= width
        strip = right[0] + 4 * (column // LANES) * right[1]
        for row in range(0, rows, _ROWS if whole else _EDGE_ROWS):
            corner, start = out[0] + 4 * (row * out[1] + column), left[0] + 4 * row * left[1]
            tile = (corner, out[1], start, left[1], left[2], strip, right[1], right[2], depth, add)
            if whole and paired:
                _paired_main(*tile)
            elif whole:
                _main(*tile)
            elif paired:
                _paired_edge(*tile)
            else:
                _edge(*tile)
        column += _VECTORS * LANES if whole else LANES
