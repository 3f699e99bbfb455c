"""LLVM operations that Numba lacks: memory prefetch and fixed-length SIMD vectors.

LLVM lowers them to the target CPU's instructions. Arrays must be C-contiguous.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Typed as Any because callers omit an intrinsic's first parameter, the typing context.
typed_intrinsic: Any = intrinsic


@typed_intrinsic
def prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch `array.flat[index]` into the CPU cache. An out-of-bounds `index` is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(2), int32(1)])  # read, into L2, data
        return context.get_dummy_value()

    return types.none(array, types.int64), generate_code


@typed_intrinsic(prefer_literal=True)
def count_where(
    typing_context: Any, keys: Any, start: Any, length: Any, predicate: Any, value: Any
) -> Any:
    """Return `(keys.flat[start : start + length] < value).sum()`, for the `predicate` "<".

    `length` and `predicate` must be compile-time constants. Unlike "<", "not >=" is true for NaN.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(context.get_value_type(keys.dtype), length.literal_value)
        data = context.make_array(keys)(context, builder, arguments[0]).data
        vector = builder.load(get_vector_pointer(builder, data, arguments[1], vector_type), align=1)
        comparison = predicate.literal_value.removeprefix("not ")
        mask = builder.fcmp_ordered(
            comparison, vector, broadcast_scalar(builder, arguments[4], vector_type)
        )
        if comparison != predicate.literal_value:
            mask = builder.not_(mask)
        bits = builder.bitcast(mask, ir.IntType(vector_type.count))
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(keys, types.int64, length, predicate, keys.dtype), generate_code


def get_vector_pointer(builder: Any, data: Any, offset: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), vector_type.as_pointer())


def broadcast_scalar(builder: Any, value: Any, vector_type: Any) -> Any:
    first_lane = builder.insert_element(vector_type(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first_lane, first_lane, ir.VectorType(ir.IntType(32), vector_type.count)(None)
    )
