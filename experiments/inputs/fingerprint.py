"""Fingerprints the code that determines a run, so that an edit retrains only the affected runs."""

import functools
import hashlib
import importlib.metadata
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import qablate
from qablate.experiments.inputs.module_source import (
    find_module_spec,
    read_module_source,
)
from qablate.experiments.plan import CodeFingerprint
from qablate.files import is_library_file
from qablate.manifest.references import iter_code_references

LIBRARIES = ("gymnasium", "numba", "numpy", "torch")

# The modules that write results, which are stored under the fingerprint.
_RESULT_WRITERS = (
    "qablate.experiments.training.trainer",
    "qablate.experiments.training.reevaluation",
)

# Imports of these modules, and of their submodules, are not followed. Every other import is, so a
# new module is fingerprinted by default.
_EXCLUDED_MODULES = (
    # Orchestration, storage and monitoring, which do not affect the values that a run computes.
    "qablate.analysis",
    "qablate.cache",
    "qablate.cli",
    "qablate.errors",
    "qablate.experiments.execution",
    "qablate.experiments.inputs",
    "qablate.experiments.plan",
    "qablate.experiments.planning",
    "qablate.experiments.reproduction",
    "qablate.experiments.runner",
    "qablate.experiments.sequential",
    "qablate.experiments.storage",
    "qablate.experiments.study_loader",
    "qablate.experiments.system_info",
    "qablate.experiments.training.control_channel",
    "qablate.experiments.training.cpu_timer",
    "qablate.experiments.training.tensorboard",
    "qablate.experiments.tuning",
    "qablate.files",
    "qablate.result_format",
    # These resolve names and settings, and the resolved classes and values are fingerprinted.
    "qablate.agents.registry",
    "qablate.envs.registration",
    "qablate.experiments.probes.registry",
    "qablate.manifest",
    # Every run reaches this through `plugins`, but it is a root of the runs that use it.
    "qablate.agents.single_agent",
)


def compute_json_digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def convert_ints_to_floats(data: Any) -> Any:
    """Give a default of 1 and an explicit 1.0 the same digest."""
    return json.loads(json.dumps(data), parse_int=float)


def compute_settings_digest(settings: Any) -> str:
    return compute_json_digest(convert_ints_to_floats(settings))


@functools.cache
def get_library_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in LIBRARIES}


def find_modules(classes: Iterable[type], files: Iterable[Path] = ()) -> set[str]:
    """Return the modules that define `classes` and their bases, or were loaded from `files`."""
    names = {base.__module__ for cls in classes for base in cls.__mro__}
    names = {name for name in names if name.partition(".")[0] != "pydantic"}
    if paths := set(map(str, files)):
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") in paths:
                names.add(name)
    return names


def find_referenced_modules(settings: Any) -> set[str]:
    """Return the importable modules that the `module:attribute` strings in `settings` name."""
    references = (name.partition(":") for name in iter_code_references(settings))
    return {
        module
        for module, _, attribute in references
        if attribute.replace(".", "_").isidentifier() and find_module_spec(module)
    }


def fingerprint_code(modules: Iterable[str]) -> CodeFingerprint:
    """Fingerprint `modules`, the training loop and their transitive imports.

    Source is read for qablate, the user's code and the packages of `modules`. Any other installed
    library contributes only its version.
    """
    roots = tuple(sorted(modules))
    root_packages = {"qablate", *(root.partition(".")[0] for root in roots)}
    digests: dict[str, str] = {}
    pending = [*_RESULT_WRITERS, *roots]
    while pending:
        name = _resolve_public_name(pending.pop())
        package = name.partition(".")[0]
        if name in digests or package in LIBRARIES or package in sys.stdlib_module_names:
            continue
        if name not in roots and _is_excluded(name):
            continue
        if package not in root_packages and _is_installed(package):
            digests[package] = _get_package_version(package)
        elif find_module_spec(name):
            digests[name], imports, _ = read_module_source(name)
            if package == "qablate":  # of its dependencies, only LIBRARIES affect results
                imports = frozenset(other for other in imports if other.startswith("qablate."))
            pending += filter(None, [*imports, name.rpartition(".")[0]])
    digest = compute_json_digest([digests, get_library_versions()])
    return CodeFingerprint(roots, tuple(sorted(digests)), digest)


def _resolve_public_name(name: str) -> str:
    """Map a lazy export such as "qablate.Agent" to the module that defines it."""
    package, _, attribute = name.partition(".")
    if package == "qablate" and attribute in qablate.__all__:  # type: ignore[attr-defined]
        return getattr(getattr(qablate, attribute), "__module__", name)
    return name


def _is_excluded(name: str) -> bool:
    """`qablate/__init__.py` is excluded too, since it names every public module."""
    return name == "qablate" or any(f"{name}.".startswith(f"{m}.") for m in _EXCLUDED_MODULES)


def _is_installed(package: str) -> bool:
    spec = find_module_spec(package)
    locations = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any(is_library_file(Path(location)) for location in locations)


def _get_package_version(package: str) -> str:
    distributions = _get_distributions_by_package().get(package, [])
    return " ".join(map(importlib.metadata.version, distributions))


_get_distributions_by_package = functools.cache(importlib.metadata.packages_distributions)
