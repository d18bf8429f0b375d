"""Finds inputs statically: paths and variables named in settings or in string literals."""

# Paths are str, not Path: any text must be accepted, and normalized without resolving symlinks.
# ruff: noqa: PTH100, PTH109, PTH111, PTH112, PTH113, PTH118, PTH120

import functools
import os
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from qablate.cache import get_cache_directory
from qablate.experiments.inputs.digests import Input
from qablate.experiments.inputs.module_source import (
    find_module_file,
    read_module_source,
)
from qablate.experiments.inputs.names import is_within
from qablate.experiments.plan import CodeFingerprint
from qablate.files import is_library_file


def flatten_strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield (dotted key, string) for each string in nested settings that could be a path."""
    if isinstance(value, Mapping):
        for name, child in value.items():
            yield from flatten_strings(child, f"{key}.{name}")
    elif isinstance(value, list | tuple):
        for child in value:
            yield from flatten_strings(child, key)
    elif isinstance(value, str) and value and "\0" not in value:
        yield key, value


def make_absolute(path: str) -> str:
    """Leave symlinks unresolved, so that retargeting one is detected, unless `..` follows one."""
    absolute_path = os.path.abspath(path)
    if os.pardir in path and os.path.realpath(path) != os.path.realpath(absolute_path):
        return os.path.realpath(path)
    return absolute_path


def is_ignored(path: str) -> bool:
    """Return whether `path` is in a library (tracked by version), a cache or a system path."""
    directories = _get_ignored_directories()
    return any(is_within(path, other) for other in directories) or is_library_file(Path(path))


@functools.cache
def _get_ignored_directories() -> tuple[str, ...]:
    return (
        "/proc",
        "/sys",
        "/bin/sh",
        sysconfig.get_path("stdlib"),
        os.path.abspath(get_cache_directory()),
    )


def is_user_module(module: str) -> bool:
    file = find_module_file(module)
    return module.partition(".")[0] != "qablate" and not (file and is_ignored(file))


def select_tracked_modules(code: CodeFingerprint) -> list[str]:
    """Return `code.modules` without the installed libraries that are imported but not roots."""
    packages = {root.partition(".")[0] for root in code.roots}
    return [m for m in code.modules if m.partition(".")[0] in packages or is_user_module(m)]


def find_package_directories(modules: Iterable[str]) -> dict[str, str]:
    """Return the `sys.path` entry of each of the user's top-level modules or packages."""
    directories = {}
    for module in filter(is_user_module, modules):
        if file := find_module_file(module):
            path = Path(os.path.abspath(file))
            depth = module.count(".") + (path.stem == "__init__")
            directories[module.partition(".")[0]] = str(path.parents[depth])
    return directories


def find_setting_input(value: str) -> Input | None:
    """Return the file or directory that `value` names, or the file that it could name later."""
    path = make_absolute(os.path.expanduser(value))
    if os.path.isdir(path):
        # These directories and their ancestors are too large to hash, and hold unrelated files.
        shared = os.getcwd(), os.path.expanduser("~"), tempfile.gettempdir()
        return None if any(is_within(other, path) for other in shared) else Input("tree", path)
    has_suffix = Path(value).suffix[1:2].isalpha() and ":" not in value
    return Input("file", path) if os.path.isfile(path) or has_suffix else None


def find_literal_files(module: str) -> Iterator[str]:
    """Yield the files that `module`'s literals name, relative to it or the working directory."""
    if is_user_module(module) and (file := find_module_file(module)):
        for literal in read_module_source(module).literals:
            paths = os.path.expanduser(literal), os.path.join(os.path.dirname(file), literal)
            yield from filter(os.path.isfile, paths)


def collect_literals(modules: Iterable[str]) -> set[str]:
    user_modules = filter(is_user_module, modules)
    return {literal for module in user_modules for literal in read_module_source(module).literals}


def find_named_variables(module: str) -> set[str]:
    """Return the environment variables that are inputs when `module` copies all of `os.environ`.

    These are the ones that its upper-case literals name, in full or by a prefix that ends in "_".
    """
    names = {text for text in collect_literals([module]) if text.isupper() and text.isidentifier()}
    prefixes = tuple(name for name in names if name.endswith("_"))
    return names.difference(prefixes) | {name for name in os.environ if name.startswith(prefixes)}
