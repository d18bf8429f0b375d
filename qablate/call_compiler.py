"""Compiles a `Call` to one native function, in which the bound arguments are constants.

Calling a kernel from Python costs about 0.1 us for each array that numba has to type and unbox,
which is more than most kernels of a step take. The generated function calls the kernels' machine
code directly. It holds the GIL, and calls anything that is not native through the Python C API.
"""

import ctypes
import functools
import pickle
from _ctypes import CFuncPtr
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from qablate.calls import Call, CallSequence, ConditionalCall, RepeatedCall

_BYTE, _INT32, _INT64, _POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.PointerType()
_KERNEL_RETURNED_NONE = -2  # numba's other status for success, besides 0
_MAX_RESULT_WORDS = 16  # of a kernel's return value
# The generated function returns one of these, or the address of a kernel's `_ExceptionInfo`.
_FINISHED, _STOPPED = 0, 1
_EntryPoint = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class _ExceptionInfo(ctypes.Structure):
    """The start of numba's `excinfo_t`. Only exceptions with constant arguments are supported."""

    _fields_ = (("pickle_address", ctypes.c_void_p), ("pickle_size", ctypes.c_int32))


class CompiledCall:
    """`call` as native code, which is generated on first use.

    Args:
        call: The body.
        must_stop: A call of a kernel that returns a bool, or 0 or 1. It runs after `call`.
    """

    def __init__(self, call: Call, must_stop: Call | None = None) -> None:
        self.call, self._must_stop = call, must_stop  # These keep the bound arrays alive.

    def __call__(self, nanoseconds: int = 0) -> bool:
        """Run the body at least once, for `nanoseconds`. Return whether `must_stop` ended it."""
        status = self._entry_point(nanoseconds)
        if status > _STOPPED:
            info = _ExceptionInfo.from_address(status)
            payload = ctypes.string_at(info.pickle_address, info.pickle_size)
            exception_type, arguments, _ = pickle.loads(payload)
            raise exception_type(*arguments)
        return bool(status)

    @functools.cached_property
    def _entry_point(self) -> Any:
        with global_compiler_lock:  # It guards LLVM, and marks the time as compilation.
            module = _FunctionBuilder().build_loop(self.call, self._must_stop)
            machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
            self._engine.finalize_object()
        return _EntryPoint(self._engine.get_function_address("run"))


class _FunctionBuilder:
    def __init__(self) -> None:
        self._function = ir.Function(ir.Module(), ir.FunctionType(_INT64, [_INT64]), "run")
        self._builder = builder = ir.IRBuilder(self._function.append_basic_block())
        self._result = builder.alloca(_INT64, _MAX_RESULT_WORDS)
        self._exception_info, self._clock = builder.alloca(_INT64), builder.alloca(_INT64)

    def build_loop(self, call: Call, must_stop: Call | None) -> ir.Module:
        builder, loop = self._builder, self._function.append_basic_block()
        deadline = builder.add(self._read_clock(), self._function.args[0])
        builder.branch(loop)
        builder.position_at_end(loop)
        self._emit_call(call)
        if must_stop:
            self._emit_call(must_stop)
            result = builder.load(builder.bitcast(self._result, _BYTE.as_pointer()))
            self._return_if(builder.trunc(result, ir.IntType(1)), _INT64(_STOPPED))
        self._return_if(builder.icmp_signed(">=", self._read_clock(), deadline), _INT64(_FINISHED))
        builder.branch(loop)
        return self._function.module

    def _emit_call(self, call: Call) -> None:
        builder = self._builder
        match call:
            case CompiledCall():
                self._emit_call(call.call)
            case CallSequence():
                for child in call.calls:
                    self._emit_call(child)
            case RepeatedCall(count, body):
                with cgutils.for_range(builder, _INT64(count)):
                    self._emit_call(body)
            case ConditionalCall(mask, body):
                flags = builder.load(
                    _INT64(mask.ctypes.data).inttoptr(_POINTER),
                    typ=ir.IntType(8 * len(mask)),
                    align=1,
                )
                with builder.if_then(builder.icmp_unsigned("!=", flags, flags.type(0))):
                    self._emit_call(body)
            case functools.partial(func=Dispatcher() as kernel, args=arguments):
                self._emit_kernel_call(kernel, arguments)
            case functools.partial(func=CFuncPtr() as function, args=arguments):
                self._call_function(function, ir.VoidType(), *map(_INT64, arguments))
            case _:
                api = ctypes.pythonapi
                result = self._call_function(api.PyObject_CallNoArgs, _INT64, _INT64(id(call)))
                # ctypes raises the pending exception.
                self._return_if(builder.icmp_signed("==", result, _INT64(0)), _INT64(_FINISHED))
                self._call_function(api.Py_DecRef, ir.VoidType(), result)

    def _emit_kernel_call(self, kernel: Any, arguments: tuple[Any, ...]) -> None:
        builder, argument_types = self._builder, tuple(map(numba.typeof, arguments))
        kernel.compile(argument_types)
        compiled = kernel.overloads[argument_types]
        function_type = compiled.target_context.call_conv.get_function_type(
            compiled.signature.return_type, argument_types
        )
        constants = [
            _INT64(value) if isinstance(value_type, ir.PointerType) else value_type(value)
            for value_type, value in zip(function_type.args[2:], _flatten(arguments), strict=True)
        ]
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        status = self._call_function(
            address, _INT32, self._result, self._exception_info, *constants
        )
        has_raised = builder.and_(
            builder.icmp_signed("!=", status, _INT32(0)),
            builder.icmp_signed("!=", status, _INT32(_KERNEL_RETURNED_NONE)),
        )
        with builder.if_then(has_raised, likely=False):
            builder.ret(builder.load(self._exception_info))

    def _call_function(self, function: Any, return_type: ir.Type, *arguments: Any) -> Any:
        """`function` is a ctypes function or an address. Pointers are passed as integers."""
        address = _INT64(ctypes.cast(function, ctypes.c_void_p).value)
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        pointer = self._builder.inttoptr(address, function_type.as_pointer())
        return self._builder.call(pointer, arguments)

    def _read_clock(self) -> Any:
        self._call_function(ctypes.pythonapi.PyTime_MonotonicRaw, _INT32, self._clock)
        return self._builder.load(self._clock)

    def _return_if(self, condition: Any, status: Any) -> None:
        with self._builder.if_then(condition):
            self._builder.ret(status)


def _flatten(value: Any) -> Iterator[int | float]:
    """Yield the scalars that numba's calling convention passes for `value`."""
    if isinstance(value, tuple):
        for item in value:
            yield from _flatten(item)
    elif isinstance(value, np.ndarray):
        # Without the first two fields, meminfo and parent, numba counts no references.
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data)
        yield from (*value.shape, *value.strides)
    else:
        yield float(value) if isinstance(value, float | np.floating) else int(value)
