"""Hashing everything that numba compiles into a function.

That is its bytecode, its callees in any module, and the globals that numba freezes as constants.
The live objects are hashed, not their source files, so the digest also covers values that were
read from a data file or an environment variable.
"""

import builtins
import dis
import enum
import functools
import hashlib
import sys
from collections import ChainMap
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.typing.templates import builtin_registry

# Their versions are part of the cache key, so a name identifies each of their functions.
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_PLAIN_TYPES = types.Number | types.Boolean | types.NoneType | types.Array | types.Record


class Dependencies:
    """An incremental hash of a dispatcher and of every value that it references."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatchers: list[Dispatcher] = []
        self.is_complete = True  # False if the digest may not cover some dependency
        self._hash = hashlib.sha256()
        self._function_indices: dict[FunctionType, int] = {}
        self.add(dispatcher)

    def compute_digest(self) -> str:
        return self._hash.hexdigest()

    def add(self, value: Any) -> None:
        self._update_hash(type(value).__qualname__)
        match value:
            case enum.Enum():
                self.add((value.name, value.value))
            case None | int() | float() | complex() | str() | bytes() | slice() | range():
                self._update_hash(value)
            case np.ndarray() | np.generic():
                self._update_hash(value.dtype, value.shape, value.strides)
                self._hash.update(value.tobytes())
            case tuple() | list():
                self._update_hash(len(value), getattr(value, "_fields", None))
                for item in value:
                    self.add(item)
            case dict():
                self.add(list(value.items()))
            case set() | frozenset():
                self.add(sorted(value, key=repr))
            case CodeType():
                self._update_hash(value.co_code, value.co_exceptiontable, value.co_argcount)
                self.add((value.co_names, value.co_varnames, value.co_freevars, value.co_consts))
            case Dispatcher():
                if value not in self.dispatchers:
                    self.dispatchers.append(value)
                self.add((value.targetoptions, value.locals))
                self._add_function(value.py_func)
            case _Intrinsic():
                self._add_function(value._defn)
            case types.BaseTuple():
                self.add((getattr(value, "instance_class", None), value.types))
            case types.Omitted():
                self.add(value.value)
            case np.dtype():
                self._update_hash(value)
            case type() if issubclass(value, tuple) and hasattr(value, "_field_defaults"):
                self._update_hash(value.__module__, value.__qualname__, value.__match_args__)  # type: ignore[attr-defined]
                self.add(value._field_defaults)
            case _ if isinstance(value, _PLAIN_TYPES) or value is Ellipsis:
                self._update_hash(str(value))
            case _ if _is_library_function(value):
                self._update_hash(value.__module__, value.__name__)
            case _:  # such as a jitclass, a C function, or a function with a numba overload
                self.is_complete = False

    def _add_function(self, function: FunctionType) -> None:
        is_new = function not in self._function_indices
        self._update_hash(self._function_indices.setdefault(function, len(self._function_indices)))
        if not is_new:
            return
        if _get_package(function) != "qablate" and _has_third_party_overloads():
            self.is_complete = False
        code = function.__code__
        self._update_hash(function.__module__, function.__qualname__)
        self.add((code, function.__defaults__, function.__kwdefaults__))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells}
        global_scope = ChainMap(function.__globals__, vars(builtins))
        for is_global, name, attributes in _find_references(code):
            value = (global_scope if is_global else closure).get(name)
            for attribute in attributes:
                if not isinstance(value, ModuleType | enum.EnumType):
                    break
                value = getattr(value, attribute, None)
            self.add(value)

    def _update_hash(self, *values: Any) -> None:
        self._hash.update(repr(values).encode())


@functools.cache
def _find_references(code: CodeType) -> list[tuple[bool, str, list[str]]]:
    """Return (is_global, name, attribute chain) for each load of a global or closure variable."""
    references: list[tuple[bool, str, list[str]]] = []
    attributes: list[str] = []
    for instruction in _iter_instructions(code):
        if instruction.opname == "LOAD_ATTR":
            attributes.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            attributes = []
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                is_global = instruction.opname == "LOAD_GLOBAL"
                references.append((is_global, instruction.argval, attributes))
    return references


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _get_package(value: Any) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def _is_library_function(value: Any) -> bool:
    """`value` must be an attribute of its module: any jitclass has a numba `__module__`."""
    if not callable(value) or _get_package(value) not in _LIBRARIES:
        return False
    return getattr(sys.modules.get(value.__module__), getattr(value, "__name__", ""), None) is value


def _has_third_party_overloads() -> bool:
    """numba selects an `@overload` by type, so the bytecode has no reference to it."""
    templates = (*builtin_registry.functions, *builtin_registry.attributes)
    overloads = filter(None, (getattr(template, "_overload_func", None) for template in templates))
    return not {*map(_get_package, overloads)} <= {"numba", ""}  # numba generates some with exec
