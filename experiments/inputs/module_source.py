"""Locates a module's source without running it, and extracts its digest, imports and literals."""

import ast
import functools
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from qablate.cache import read_entry, write_entry

_PARSER_DIGEST = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
_SAVE_METHOD_PREFIXES = ("save", "imwrite", "write_", "to_", "export")
_NODES_WITH_DOCSTRINGS = (ast.Module, ast.ClassDef, ast.FunctionDef)


class ModuleSource(NamedTuple):
    digest: str  # of the syntax tree, so comments, docstrings and formatting do not affect it
    imports: frozenset[str] = frozenset()  # `from a import b` gives both "a" and "a.b"
    literals: frozenset[str] = frozenset()  # single-line strings, except arguments of save methods


# The source of each imported module. Later edits to the file do not change the code that runs.
_imported_sources: dict[str, ModuleSource] = {}


def read_module_source(name: str) -> ModuleSource:
    """Return an empty ModuleSource if the module has no file."""
    if name in _imported_sources:
        return _imported_sources[name]
    if name.startswith("qablate."):
        importlib.import_module(name)  # a lazy import could load a later edit of the file
    spec = find_module_spec(name)
    if spec is None or not spec.has_location or spec.origin is None:
        return ModuleSource("")
    parse = _parse_own_source if name.startswith("qablate.") else _parse_source
    source = parse(Path(spec.origin).read_bytes(), spec.parent or "")
    if name in sys.modules:
        _imported_sources[name] = source
    return source


def find_module_spec(name: str) -> ModuleSpec | None:
    """Like `importlib.util.find_spec`, but without importing the parent packages."""
    if name == "__main__":  # It differs between processes. Its definitions are pickled instead.
        return ModuleSpec(name, None)
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent, dot, child = name.rpartition(".")
    if not dot:
        return importlib.util.find_spec(name) if name else None
    parent_spec = find_module_spec(parent)
    directories = list(parent_spec.submodule_search_locations or ()) if parent_spec else []
    spec = PathFinder.find_spec(child, directories) if directories else None
    if spec:
        spec.name = name
    return spec


def get_module_name(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def find_module_file(name: str) -> str | None:
    """Return the module's file, whether or not it has been imported."""
    spec = find_module_spec(name)
    return spec.origin if spec and spec.has_location else None


def _parse_own_source(content: bytes, package: str) -> ModuleSource:
    """Parse a module of qablate through the disk cache. Its literals are not inputs."""
    key = f"{sys.version} {_PARSER_DIGEST} {package} {hashlib.sha256(content).hexdigest()}"
    if not (entry := read_entry("sources", key)):
        source = _parse_source(content, package)
        write_entry("sources", key, entry := " ".join([source.digest, *source.imports]).encode())
    digest, *imports = entry.decode().split()
    return ModuleSource(digest, frozenset(imports))


@functools.cache
def _parse_source(content: bytes, package: str) -> ModuleSource:
    try:
        tree = ast.parse(content)
    except SyntaxError, ValueError:  # a compiled extension
        return ModuleSource(hashlib.sha256(content).hexdigest())
    imports: set[str] = set()
    for node in ast.walk(tree):
        imports.update(_iterate_imports(node, package))
        if isinstance(node, _NODES_WITH_DOCSTRINGS) and ast.get_docstring(node):
            del node.body[0]
    digest = hashlib.sha256(ast.dump(tree).encode()).hexdigest()
    return ModuleSource(digest, frozenset(imports), _find_literals(tree))


def _iterate_imports(node: ast.AST, package: str) -> Iterator[str]:
    """Yield the absolute names that `node` imports. `package` anchors relative imports."""
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            parents = package.split(".")[: package.count(".") + 2 - level] if level else []
            base = ".".join(filter(None, [*parents, module]))
            yield from (base, *(f"{base}.{alias.name}" for alias in names))
        case ast.Call(
            func=ast.Attribute(attr="import_module") | ast.Name(id="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            yield name
        case ast.Attribute(value=ast.Name(id="qablate"), attr=name):  # imported on first access
            yield f"qablate.{name}"


def _find_literals(tree: ast.AST) -> frozenset[str]:
    literals, output_literals = set[str](), set[Any]()
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)) if text and text.isprintable():
                literals.add(text)
            case ast.Call(func=ast.Attribute(attr=name)) if name.startswith(_SAVE_METHOD_PREFIXES):
                output_literals.update(a.value for a in node.args if isinstance(a, ast.Constant))
    return frozenset(literals - output_literals)
