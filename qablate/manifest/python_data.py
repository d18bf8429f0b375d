"""Converts a manifest or overrides given in Python to the data that parsing YAML would give."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from qablate.manifest.diagnostics import KeyPath, SourceMap, format_value
from qablate.manifest.layers import is_argument_value
from qablate.manifest.yaml_io import MAX_VALUES

_MAX_DEPTH = 100


class PythonDataConverter:
    """Replaces each class or function by a `module:name` reference, and keeps the object.

    Attributes:
        objects: The replaced objects, by reference. A reference need not be importable.
    """

    def __init__(self, source: SourceMap) -> None:
        self.objects: dict[str, Callable[..., Any]] = {}
        self._source, self._value_count = source, 0

    def convert(self, value: Any, key: KeyPath = ()) -> Any:
        """Return plain data for the `value` at `key`. Raises InputError if there is none."""
        self._value_count += 1
        if self._value_count > MAX_VALUES or len(key) > _MAX_DEPTH:
            message = f"must have at most {MAX_VALUES:,} values, nested at most {_MAX_DEPTH} deep"
            raise self._source.create_error(key[:1], message)
        if key[-1:] == ("envs",) and not isinstance(value, Mapping | str):
            envs = [value] if callable(value) else value
            if isinstance(envs, list | tuple):
                value = [{get_object_name(env): env} if callable(env) else env for env in envs]
        is_argument = is_argument_value(key)
        match value:
            case None | bool():
                return value
            case str():
                return str.__str__(value)  # the plain value of a subclass, such as a StrEnum
            case int() | float():
                return int(value) if isinstance(value, int) else float(value)
            case os.PathLike():
                return os.fsdecode(value)
            case Mapping():
                return self._convert_mapping(value, key)
            case list() | tuple() | range():
                return [self.convert(item, (*key, str(i))) for i, item in enumerate(value)]
            case _ if callable(value) and not is_argument:
                return self._add_object(value)
            case _ if hasattr(value, "tolist") and (
                not is_argument or getattr(value, "ndim", 1) == 0
            ):
                return self.convert(value.tolist(), key)  # a NumPy scalar or array
        hint = (
            "bind any other argument with functools.partial, and pass that in place of the class"
            if is_argument
            else "an environment, agent, network, wrapper or probe is given as a class or function"
        )
        raise self._source.create_error(
            key,
            f"must be a string, number, boolean, list or dict, got {format_value(value)}; {hint}",
        )

    def _convert_mapping(self, mapping: Mapping[Any, Any], key: KeyPath) -> dict[Any, Any]:
        converted = {}
        for original_name, value in mapping.items():
            name = self.convert(original_name, key[:-1] if key[-1:] == ("envs",) else key)
            name = name if is_argument_value(key) and not isinstance(name, list) else str(name)
            if name in converted:
                raise self._source.create_error(key, f"the key {name} is repeated; keep only one")
            converted[name] = self.convert(value, (*key, str(name)))
        return converted

    def _add_object(self, value: Callable[..., Any]) -> str:
        reference = prefix = f"{getattr(value, '__module__', 'object')}:{get_object_name(value)}"
        while self.objects.setdefault(reference, value) is not value:
            reference = f"{prefix}_{len(self.objects)}"
        return reference


def get_object_name(value: Any) -> str:
    """Return an identifier for a class, function, `functools.partial` or callable instance."""
    name = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
    return name if name.isidentifier() else "function"
