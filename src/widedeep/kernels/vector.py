"""Sixteen float32 values as one value in a kernel. LLVM maps it onto whatever vector registers the processor has.

Vectors take `+ - * /` with each other and with numbers. An index is an integer or a tuple, as in NumPy, and names
the first of sixteen neighbours along the array's last axis. Nothing is bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
WORD = ir.IntType(32)
WORDS, FLOATS = ir.VectorType(WORD, LANES), ir.VectorType(ir.FloatType(), LANES)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, FLOATS)


VECTOR = VectorType()


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def spread(builder: Any, value: Any) -> Any:
    """`value` in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, WORD(0))
    return builder.shuffle_vector(first, first, WORDS(None))


class Arguments:
    """An intrinsic's arguments, converted as it asks for them."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, kinds, values

    def cast(self, place: int, kind: Any) -> Any:
        return self.context.cast(self.builder, self.values[place], self.kinds[place], kind)

    def vector(self, place: int) -> Any:
        return (
            self.values[place] if self.kinds[place] == VECTOR else spread(self.builder, self.cast(place, types.float32))
        )

    def pointer(self, place: int) -> Any:
        """The address of the element that arguments `place` (an array) and `place + 1` (an index) name."""
        kind = self.kinds[place]
        array = self.context.make_array(kind)(self.context, self.builder, self.values[place])
        if isinstance(self.kinds[place + 1], types.BaseTuple):
            index = cgutils.unpack_tuple(self.builder, self.cast(place + 1, types.UniTuple(types.intp, kind.ndim)))
        else:
            index = [self.cast(place + 1, types.intp)]
        return cgutils.get_item_pointer(self.context, self.builder, kind, array, index)

    def vector_pointer(self, place: int) -> Any:
        return self.builder.bitcast(self.pointer(place), FLOATS.as_pointer())


def instruction(result: Any) -> Callable[[Callable[[Any, Arguments], Any]], Any]:
    """Turn `emit(builder, arguments)`, which writes LLVM instructions, into a function that kernels can call."""

    def declare(emit: Callable[[Any, Arguments], Any]) -> Any:
        def typed(_: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                unpacked = cgutils.unpack_tuple(builder, values[0])
                value = emit(builder, Arguments(context, builder, signature.args[0], unpacked))
                return context.get_dummy_value() if result == types.void else value

            return result(types.StarArgTuple.from_types(kinds)), generate

        typed.__name__, typed.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typed)

    return declare


@instruction(VECTOR)
def splat(builder: Any, given: Arguments) -> Any:
    """splat(number)"""
    return given.vector(0)


@instruction(VECTOR)
def lane_numbers(builder: Any, given: Arguments) -> Any:
    """lane_numbers(first): first, first + 1, and so on."""
    return builder.fadd(given.vector(0), FLOATS([float(lane) for lane in range(LANES)]))


@instruction(VECTOR)
def load(builder: Any, given: Arguments) -> Any:
    """load(array, index[, count]): lanes from `count` on are not read, and are zero."""
    pointer = given.vector_pointer(0)
    if len(given.values) == 2:
        return builder.load(pointer, align=4)
    whole, mask = _first_lanes(builder, given.cast(2, types.int32))
    loaded = cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(whole) as (plain, masked):
        with plain:
            builder.store(builder.load(pointer, align=4), loaded)
        with masked:
            builder.store(
                call(builder, "llvm.masked.load.v16f32.p0", FLOATS, pointer, WORD(4), mask, FLOATS(None)), loaded
            )
    return builder.load(loaded)


@instruction(types.void)
def store(builder: Any, given: Arguments) -> None:
    """store(array, index, vector[, count]): lanes from `count` on are not written."""
    pointer, value = given.vector_pointer(0), given.vector(2)
    if len(given.values) == 3:
        builder.store(value, pointer, align=4)
        return
    whole, mask = _first_lanes(builder, given.cast(3, types.int32))
    with builder.if_else(whole) as (plain, masked):
        with plain:
            builder.store(value, pointer, align=4)
        with masked:
            call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), value, pointer, WORD(4), mask)


def _first_lanes(builder: Any, count: Any) -> tuple[Any, Any]:
    mask = builder.icmp_signed("<", WORDS(list(range(LANES))), spread(builder, count))
    return builder.icmp_signed(">=", count, WORD(LANES)), mask


def fetch(builder: Any, pointer: Any) -> None:
    byte = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, WORD(0), WORD(3), WORD(1))


@instruction(types.void)
def prefetch(builder: Any, given: Arguments) -> None:
    """prefetch(array, index): start to bring this element into the cache."""
    fetch(builder, given.pointer(0))


@instruction(types.intp)
def address(builder: Any, given: Arguments) -> Any:
    """address(array, index)"""
    return builder.ptrtoint(given.pointer(0), cgutils.intp_t)


@instruction(VECTOR)
def sqrt(builder: Any, given: Arguments) -> Any:
    return call(builder, "llvm.sqrt.v16f32", FLOATS, given.vector(0))


@instruction(types.float32)
def lane_sum(builder: Any, given: Arguments) -> Any:
    total = given.vector(0)
    for distance in (8, 4, 2, 1):
        total = builder.fadd(
            total, builder.shuffle_vector(total, total, WORDS([lane ^ distance for lane in range(LANES)]))
        )
    return builder.extract_element(total, WORD(0))


@instruction(VECTOR)
def at_least(builder: Any, given: Arguments) -> Any:
    """at_least(values, floor). NaN stays NaN, so that divergence shows."""
    values, floor = given.vector(0), given.vector(1)
    return builder.select(builder.fcmp_ordered(">", floor, values), floor, values)


@instruction(VECTOR)
def at_most(builder: Any, given: Arguments) -> Any:
    """at_most(values, ceiling)"""
    values, ceiling = given.vector(0), given.vector(1)
    return builder.select(builder.fcmp_ordered("<", ceiling, values), ceiling, values)


@instruction(VECTOR)
def where_nonzero(builder: Any, given: Arguments) -> Any:
    """where_nonzero(values, gate, bits): `values` where the gate has any of these bits set, and zero elsewhere."""
    kept = builder.and_(builder.bitcast(given.vector(1), WORDS), spread(builder, given.cast(2, types.uint32)))
    return builder.select(builder.icmp_unsigned("!=", kept, WORDS(None)), given.vector(0), FLOATS(None))


def _rounded(builder: Any, vector: Any) -> Any:
    """The nearest bfloat16, in the low half of each word."""
    return builder.lshr(builder.add(builder.bitcast(vector, WORDS), WORDS(0x8000)), WORDS(16))


@instruction(VECTOR)
def pair(builder: Any, given: Arguments) -> Any:
    """pair(low, high): both rounded to bfloat16, a lane of each in every word."""
    low, high = _rounded(builder, given.vector(0)), _rounded(builder, given.vector(1))
    return builder.bitcast(builder.or_(low, builder.shl(high, WORDS(16))), FLOATS)


@instruction(types.void)
def store_halves(builder: Any, given: Arguments) -> None:
    """store_halves(array, index, vector): rounded to bfloat16, into eight words."""
    halves = builder.trunc(_rounded(builder, given.vector(2)), ir.VectorType(ir.IntType(16), LANES))
    builder.store(halves, builder.bitcast(given.pointer(0), halves.type.as_pointer()), align=4)


@instruction(types.void)
def transpose(builder: Any, given: Arguments) -> None:
    """transpose(out, index, source, index, stride): a square of 16 rows, `stride` apart, into 256 neighbours."""
    source, stride, out = given.pointer(2), given.cast(4, types.intp), given.vector_pointer(0)
    starts = [builder.gep(source, [builder.mul(stride, stride.type(row))]) for row in range(LANES)]
    rows = [builder.load(builder.bitcast(start, FLOATS.as_pointer()), align=4) for start in starts]
    half = LANES // 2
    zips = [WORDS([first + lane // 2 + lane % 2 * LANES for lane in range(LANES)]) for first in (0, half)]
    for _ in range(4):  # four perfect shuffles swap the four row bits with the four column bits
        rows = [builder.shuffle_vector(rows[row], rows[row + half], mask) for row in range(half) for mask in zips]
    for index, row in enumerate(rows):
        builder.store(row, builder.gep(out, [WORD(index)]), align=4)


def _define_operator(name: str, *operators: Any) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = Arguments(context, builder, signature.args, values)
        return getattr(builder, name)(given.vector(0), given.vector(1), flags=["contract"])

    for function in operators:
        type_callable(function)(lambda _: lambda left, right: VECTOR if VECTOR in (left, right) else None)
        for kinds in ((VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR)):
            lower_builtin(function, *kinds)(generate)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)
