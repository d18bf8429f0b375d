"""Determines whether a module that is already imported registered an environment.

A module registers its ids on its first import only. If the user's script or another manifest entry
imported it earlier, the registration was not observed, and is inferred from import statements.
"""

import ast
import importlib.util
import inspect
import sys
from pathlib import Path
from typing import Any

import gymnasium.envs
from gymnasium.envs.registration import EnvSpec

from qablate.envs import registration
from qablate.files import is_library_file

_GENERIC_PACKAGES = {"gymnasium", "gymnasium.envs", "qablate", "qablate.envs"}


def get_entry_module(spec: EnvSpec) -> str:
    creator: Any = spec.entry_point
    creator = getattr(creator, "func", creator)  # of a functools.partial
    return creator.partition(":")[0] if isinstance(creator, str) else creator.__module__


def is_gymnasium_builtin(spec: EnvSpec) -> bool:
    """Whether Gymnasium itself registers `spec`. Users may register its classes too."""
    is_builtin_class = get_entry_module(spec).startswith("gymnasium.envs")
    return is_builtin_class and f'id="{spec.id}"' in inspect.getsource(gymnasium.envs)


def is_registered_by(module: str, spec: EnvSpec, loaded_modules: frozenset[str] | None) -> bool:
    """Whether importing `module`, which is loaded, would have registered `spec` in a new process.

    `loaded_modules` are the modules loaded by the import that registered it, if that was observed.
    """
    if is_gymnasium_builtin(spec):
        return module.partition(".")[0] == "gymnasium"
    if spec == registration.create_spec(spec.id):
        return False
    dependencies = _find_dependencies(module)
    if loaded_modules is not None:
        return any(map(_imports_gymnasium, loaded_modules & dependencies))
    # Every registering module imports the generic packages, so they identify none.
    return bool((_list_with_parents(get_entry_module(spec)) - _GENERIC_PACKAGES) & dependencies)


def _imports_gymnasium(module: str) -> bool:
    return "gymnasium" in _read_references(module)


def _find_dependencies(module: str) -> set[str]:
    """Return the modules that `module` references transitively, in its package and user code."""
    package = module.partition(".")[0]
    dependencies = _list_with_parents(module)
    pending = list(dependencies)
    while pending:
        name = pending.pop()
        top_level = name.partition(".")[0]
        is_installed = is_library_file(Path(_get_file(name)))
        is_library = is_installed or top_level in {"qablate", *sys.stdlib_module_names}
        if top_level == package or not is_library:
            references = _read_references(name) - dependencies
            dependencies |= references
            pending += references
    return dependencies


def _read_references(module: str) -> set[str]:
    """Return the names in the import statements and `module:Class` strings of a loaded module."""
    path = Path(_get_file(module))
    if path.suffix != ".py" or not path.is_file():
        return set()
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.Import(names=aliases):
                names += [alias.name for alias in aliases]
            case ast.ImportFrom(module=base, names=aliases, level=level):
                parent = sys.modules[module].__package__
                if parent or not level:
                    base = importlib.util.resolve_name("." * level + (base or ""), parent)
                    names += [f"{base}.{alias.name}" for alias in aliases]
            case ast.Constant(value=str(text)) if ":" in text:
                names.append(text.partition(":")[0])
    return {parent for name in names for parent in _list_with_parents(name)}


def _get_file(module: str) -> str:
    return getattr(sys.modules.get(module), "__file__", None) or ""


def _list_with_parents(module: str) -> set[str]:
    parts = module.split(".")
    return {".".join(parts[: index + 1]) for index in range(len(parts))}
