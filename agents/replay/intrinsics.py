"""Memory operations for kernels, on C-contiguous arrays and without index checks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the element of `array` at the flat `index`, which may be out of bounds."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        address = builder.gep(
            context.make_array(array)(context, builder, arguments[0]).data, arguments[1:]
        )
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [ir.PointerType(), int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        # The constants select a read, maximum temporal locality, and the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return types.void(array, index), generate_code


@intrinsic
def expand_bits(_: Any, word: Any, flags: Any, start: Any) -> Any:
    """Write the 32 bits of `word`, lowest first, to the boolean `flags` at the flat `start`."""

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        bits = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), 32))
        values = builder.zext(bits, ir.VectorType(ir.IntType(8), 32))
        data = context.make_array(flags)(context, builder, arguments[1]).data
        address = builder.bitcast(builder.gep(data, arguments[2:]), values.type.as_pointer())
        builder.store(values, address, align=1)

    return types.void(types.int32, flags, types.intp), generate_code


@intrinsic
def copy_elements(
    _: Any, source: Any, source_start: Any, target: Any, target_start: Any, count: Any
) -> Any:
    """Copy and cast `count` elements between two arrays, from the flat indices `*_start` on.

    For a short row, this is several times faster than a loop in numba, and it compiles faster.
    """
    if not source.layout == target.layout == "C":
        return None

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        source_address, target_address = (
            builder.gep(context.make_array(array_type)(context, builder, array).data, [start])
            for array_type, array, start in [(source, *arguments[:2]), (target, *arguments[2:4])]
        )
        if source.dtype == target.dtype:
            item_size = source.dtype.bitwidth // 8
            cgutils.raw_memcpy(builder, target_address, source_address, arguments[4], item_size)
            return
        with cgutils.for_range(builder, arguments[4]) as loop:
            value = builder.load(builder.gep(source_address, [loop.index]))
            value = context.cast(builder, value, source.dtype, target.dtype)
            builder.store(value, builder.gep(target_address, [loop.index]))

    return types.void(source, types.intp, target, types.intp, types.intp), generate_code
