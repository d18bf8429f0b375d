"""Digests a class or function by its code and the values that it references.

A pickle is no digest: it contains file names, line numbers, addresses and random identifiers, all
of which change when the same notebook runs in a new kernel.
"""

import dis
import functools
import hashlib
import pkgutil
import sys
from collections.abc import Iterator
from inspect import CO_HAS_DOCSTRING
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from pydantic import BaseModel

from qablate.experiments.inputs.sources import is_user_module

CACHED_FUNCTION_TYPE = type(functools.cache(print))
_HEAP_TYPE_FLAG = 1 << 9  # Py_TPFLAGS_HEAPTYPE

# Documentation, source locations, and caches that depend on how the class has been used.
_IGNORED_ATTRIBUTES = {
    *("__doc__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"),
    "__classdictcell__",
    *("__annotate_func__", "__annotations_cache__", "__annotations__", "__signature__"),
}


def find_import_name(value: Any) -> str | None:
    """Return the `module:qualified_name` by which another process can import `value`, if any."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if module == "__main__" or module not in sys.modules:
        return None
    try:
        return f"{module}:{name}" if pkgutil.resolve_name(f"{module}:{name}") is value else None
    except AttributeError, ValueError:
        return None


class ObjectDigest:
    """The digest of `value`. Raises an exception if part of it cannot be pickled.

    Attributes:
        modules: The importable modules that `value` references. Only their names are digested.
    """

    def __init__(self, value: Any) -> None:
        self.modules: set[str] = set()
        self._hash = hashlib.sha256()
        self._visited: dict[int, tuple[int, Any]] = {}  # by id; keeps each object alive
        self._add_value(value)
        self.hexdigest = self._hash.hexdigest()[:16]

    def _add_value(self, value: Any) -> None:
        value_type = type(value)
        if value_type in (bytes, bytearray):
            self._hash.update(b"%d:%b" % (len(value), value))
        elif value is None or value_type in (bool, int, float, complex, str):
            self._hash.update(f"{value!a},".encode())
        elif value_type is tuple:  # Whether equal tuples are one object is up to the compiler.
            self._hash.update(b"(%d:" % len(value))
            for item in value:
                self._add_value(item)
        elif id(value) in self._visited:
            self._add_value(("visited", self._visited[id(value)][0]))
        else:
            self._visited[id(value)] = len(self._visited), value
            self._add_value((value_type.__name__, *self._list_parts(value)))

    def _list_parts(self, value: Any) -> tuple[Any, ...]:
        """Return the values that determine the behavior of `value`."""
        if type(value) is list:
            return tuple(value)
        if type(value) is dict:
            return tuple(value.items())
        if type(value) in (set, frozenset):
            return tuple(sorted(value, key=repr))
        if isinstance(value, ModuleType):
            if value.__name__ == "__main__":
                raise TypeError("the module __main__ itself is referenced")
            self.modules.add(value.__name__)
            return (value.__name__,)
        if callable(value) and (name := find_import_name(value)):
            self.modules.add(value.__module__)
            return (name,)
        if isinstance(value, type):
            return _list_class_parts(value)
        if isinstance(value, FunctionType):
            return self._list_function_parts(value)
        if isinstance(value, CodeType):
            return _list_code_parts(value)
        return _list_instance_parts(value)

    def _list_function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        namespace, global_values, module = function.__globals__, {}, ""
        for instruction in _iter_instructions(function.__code__):
            name = instruction.argval
            match instruction.opname:
                case "LOAD_GLOBAL" | "LOAD_NAME" if name in namespace:
                    value = global_values[name] = namespace[name]
                    module = value.__name__ if isinstance(value, ModuleType) else ""
                case "IMPORT_NAME":
                    self.modules.add(module := name)
                case "IMPORT_FROM":
                    self.modules.add(f"{module}.{name}")
                case "LOAD_ATTR" if module and is_user_module(module.partition(".")[0]):
                    self.modules.add(module := f"{module}.{name}")  # possibly a submodule
                case "LOAD_ATTR":
                    module = ""
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__code__, defaults, function.__closure__, global_values, vars(function)


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _list_code_parts(code: CodeType) -> tuple[Any, ...]:
    constants = code.co_consts[1:] if code.co_flags & CO_HAS_DOCSTRING else code.co_consts
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, code.co_exceptiontable, constants, signature, names


def _list_class_parts(cls: type) -> tuple[Any, ...]:
    if not cls.__flags__ & _HEAP_TYPE_FLAG:
        return (cls.__qualname__,)  # a native type that cannot be imported by its name
    attributes = {name: item for name, item in vars(cls).items() if name not in _IGNORED_ATTRIBUTES}
    if issubclass(cls, BaseModel):
        # Pydantic generates the other attributes from these, and embeds addresses in them.
        attributes = {n: item for n, item in attributes.items() if not n.startswith("__pydantic")}
        attributes["fields"] = {name: field.asdict() for name, field in cls.model_fields.items()}
        attributes["validators"] = [
            (name, decorator.info)
            for group in cls.__pydantic_decorators__.__slots__
            for name, decorator in getattr(cls.__pydantic_decorators__, group).items()
        ]
    return cls.__qualname__, type(cls), cls.__bases__, *sorted(attributes.items())


def _list_instance_parts(value: Any) -> tuple[Any, ...]:
    """Return what pickle would store, except where that has an address or a random identifier."""
    if isinstance(value, CACHED_FUNCTION_TYPE):
        return (value.__wrapped__,)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        return str(value.dtype), tuple(value.shape), value.requires_grad, content
    if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
        return value.py_func, value.targetoptions
    reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # the name of a singleton
        return (reduced,)
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced)
