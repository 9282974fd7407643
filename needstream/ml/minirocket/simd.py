"""Fixed-width SIMD vectors for numba, whose auto-vectorizer gains little on loops as short as a window.

LLVM lowers them to the host's instructions. An `index` is a flat element offset into a C-contiguous array, and is
not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import lower_builtin, models, register_model, type_callable

_INT32 = ir.IntType(32)


def define_intrinsic(typing_function: Callable[..., Any]) -> Any:
    """Wrap `numba.extending.intrinsic`, whose annotation includes the typing context that callers do not pass."""
    return extending.intrinsic(prefer_literal=True)(typing_function)


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        llvm_type = ir.VectorType(manager[vector.dtype].get_value_type(), vector.width)
        super().__init__(manager, vector, llvm_type)  # type: ignore[no-untyped-call]


def _emit_address(context: Any, builder: Any, signature: Any, values: Any, llvm_type: Any) -> Any:
    if signature.args[0].layout != "C":
        raise TypeError("SIMD vectors require a C-contiguous array.")
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), llvm_type.as_pointer())


def _emit_broadcast(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, width)(None))


@define_intrinsic
def load_vector(_: Any, array: Any, index: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = context.get_value_type(signature.return_type)
        return builder.load(_emit_address(context, builder, signature, values, llvm_type), align=1)

    return Vector(array.dtype, width.literal_value)(array, types.intp, width), emit


@define_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, signature, values, values[2].type), align=1)

    return types.none(array, types.intp, Vector(array.dtype, vector.width)), emit


@define_intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the element at `index` into the L2 cache. `index` may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_address(context, builder, signature, values, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        builder.call(
            get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"),
            [address, *map(_INT32, (0, 2, 1))],
        )

    return types.none(array, types.intp), emit


@define_intrinsic
def count_below(_: Any, counts: Any, vector: Any, pair: Any) -> Any:
    """Return counts + (vector < pair), with the two int16 of `pair` repeated to the width of `vector`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = _emit_broadcast(builder, builder.bitcast(values[2], _INT32), vector.width // 2)
        below = builder.icmp_signed("<", values[1], builder.bitcast(pairs, values[1].type))
        return builder.sub(values[0], builder.sext(below, values[0].type))

    return vector(vector, vector, Vector(types.int16, 2)), emit


@define_intrinsic
def sum_pairs(_: Any, vector: Any) -> Any:
    """[1, 2, 3, 4] -> [3, 7]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        masks = (ir.VectorType(_INT32, vector.width // 2)(list(range(first, vector.width, 2))) for first in (0, 1))
        return builder.add(*(builder.shuffle_vector(values[0], values[0], mask) for mask in masks))

    return Vector(vector.dtype, vector.width // 2)(vector), emit


@define_intrinsic
def quantize_vector(_: Any, vector: Any, center: Any, gain: Any, limit: Any) -> Any:
    """Return (vector - center) * gain, clipped to [-limit, limit] and truncated to int16. NaN becomes 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        centers, gains, limits = (_emit_broadcast(builder, value, vector.width) for value in values[1:])
        scaled = builder.fmul(builder.fsub(values[0], centers), gains)
        scaled = builder.select(builder.fcmp_ordered("==", scaled, scaled), scaled, scaled.type(None))
        for comparison, bound in (("<", limits), (">", builder.fneg(limits))):
            scaled = builder.select(builder.fcmp_ordered(comparison, scaled, bound), scaled, bound)
        return builder.fptosi(scaled, context.get_value_type(signature.return_type))

    return Vector(types.int16, vector.width)(Vector(types.float32, vector.width), *[types.float32] * 3), emit


for _operator in (operator.add, operator.sub, operator.iadd, operator.isub):
    type_callable(_operator)(lambda _: lambda left, right: left if isinstance(left, Vector) and left == right else None)
lower_builtin(operator.add, Vector, Vector)(lambda context, builder, signature, values: builder.add(*values))
lower_builtin(operator.sub, Vector, Vector)(lambda context, builder, signature, values: builder.sub(*values))
