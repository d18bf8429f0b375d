"""Builds the manifest that `run` or `tune` was called with, which may refer to Python objects."""

import numbers
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from qablate.errors import InputError, suggest_name
from qablate.experiments.discovery import find_manifest
from qablate.manifest.diagnostics import KeyPath, SourceMap, format_value
from qablate.manifest.loader import Manifest, build_manifest, resolve_manifest
from qablate.manifest.python_data import PythonDataConverter, get_object_name
from qablate.manifest.yaml_io import read_yaml

type StudyArgument = str | PathLike[str] | Mapping[str, Any]

_CODE_SECTIONS = ("envs", "agent", "factors", "labels", "ablate", "arms", "probes", "tune", "tuned")
_ARGUMENT_TYPES: dict[str, tuple[Any, str]] = {
    "study": (str | PathLike | Mapping, "a path, the name of a shipped study or a dict"),
    "directory": (str | PathLike, "a path"),
    "arm": (str | None, "the name of an arm"),
    "env": (str | None, "the name of an environment"),
    "seed": (numbers.Integral | None, "an integer"),
    "out": (str | PathLike | None, "a path"),
    "profile": (str | None, "the name of a profile"),
    "overrides": (str | list | tuple | Mapping | None, "a dict or a list of KEY=VALUE strings"),
    "workers": (numbers.Integral | None, "an integer"),
    "device": (str | None, "'cpu' or 'cuda'"),
    **dict.fromkeys(("eager", "dry_run", "analyse", "trust"), (bool, "True or False")),
}


def validate_arguments(**arguments: Any) -> None:
    """Raise InputError if an argument of a public function, such as `run`, has the wrong type."""
    for name, value in arguments.items():
        expected_type, description = _ARGUMENT_TYPES[name]
        is_flag = expected_type is bool
        is_numeric_flag = is_flag and isinstance(value, int | None)
        if not is_numeric_flag and (
            isinstance(value, bool) or not isinstance(value, expected_type)
        ):
            raise InputError(f"{name} must be {description}, got {format_value(value)}")


def load_study(study: StudyArgument, profile: str | None, overrides: Any, seeds: Any) -> Manifest:
    """Return the manifest of `study`, in which workers can import all that it refers to."""
    is_mapping = isinstance(study, Mapping)
    data, source = (
        (study, SourceMap(Path("<study>")))
        if isinstance(study, Mapping)
        else read_yaml(find_manifest(study))
    )
    converter = PythonDataConverter(source)
    data = converter.convert(data) if is_mapping else data
    overrides = [overrides] if isinstance(overrides, str) else converter.convert(overrides or ())
    manifest = resolve_manifest(
        data, source, profile, overrides, converter.convert(seeds, ("seeds",))
    )
    return _ReferenceResolver(manifest, converter.objects).resolve_manifest()


class _ReferenceResolver:
    """Replaces the references that only this process can resolve by importable ones."""

    def __init__(self, manifest: Manifest, objects: dict[str, Callable[..., Any]]) -> None:
        self._manifest, self._objects = manifest, objects
        self._files: dict[str, bytes] = {}
        self._references: dict[tuple[str, bool], str] = {}

    def resolve_manifest(self) -> Manifest:
        manifest = self._manifest
        data = manifest.document.model_dump(exclude={"profiles"}, exclude_none=True)
        resolved = self._resolve_sections(data)
        if resolved == data:
            return manifest
        # The default names of arms contain their kind or levels, and must not contain a digest.
        if resolved["factors"] != data["factors"]:
            labels = {arm.name: arm.levels for arm in manifest.arms if arm.levels}
            resolved["labels"] = self._resolve_value(labels, ("labels",))
        if not (data["factors"] or data["arms"] or data["ablate"]):
            resolved["arms"] = {manifest.arms[0].name: {}}
        return replace(build_manifest(resolved, manifest.source), pickled_files=self._files)

    def _resolve_sections(self, data: dict[str, Any]) -> dict[str, Any]:
        sections = (section for section in _CODE_SECTIONS if section in data)
        return data | {name: self._resolve_value(data[name], (name,)) for name in sections}

    def _resolve_value(self, value: Any, key: KeyPath) -> Any:
        if isinstance(value, list):
            return [self._resolve_value(item, (*key, str(i))) for i, item in enumerate(value)]
        if isinstance(value, dict):
            has_code_keys = key == ("probes",) or "wrappers" in ".".join(key[-2:])
            return {
                self._resolve_value(name, key) if has_code_keys else name: self._resolve_value(
                    item, (*key, str(name))
                )
                for name, item in value.items()
            }
        if not isinstance(value, str):
            return value
        is_env = key[::2] == ("envs", "id") or bool(re.search(r"\benv\.id(\.\d+)?$", ".".join(key)))
        if (value, is_env) not in self._references:
            with self._manifest.source.add_error_location(key):
                resolve = self._resolve_env_id if is_env else self._resolve_reference
                self._references[value, is_env] = resolve(value)
        return self._references[value, is_env]

    def _resolve_reference(self, reference: str) -> str:
        if (value := self._find_object(reference)) is None:
            return reference
        from qablate.experiments.inputs.object_digest import find_import_name

        name = find_import_name(value)
        is_top_level = name and "." not in name.partition(":")[2]
        return name if name and is_top_level else self._add_module(value, get_object_name(value))

    def _resolve_env_id(self, env_id: str) -> str:
        """Only this process has the environments that it has registered with Gymnasium."""
        name = env_id.removeprefix("__main__:")
        if env_id not in self._objects and (":" in name or "gymnasium" not in sys.modules):
            return env_id
        from qablate.experiments.inputs.caller_envs import create_spec, find_caller_spec

        constructor = self._objects.get(env_id)
        if not (spec := create_spec(constructor) if constructor else find_caller_spec(name)):
            return env_id
        if isinstance(spec.entry_point, str):
            spec = replace(
                spec, entry_point=self._find_object(spec.entry_point) or spec.entry_point
            )
        return self._add_module(spec, "spec", spec.id.replace("/", "-"))

    def _find_object(self, reference: str) -> Any:
        if reference in self._objects or not reference.startswith("__main__:"):
            return self._objects.get(reference)
        try:
            return pkgutil.resolve_name(reference)
        except AttributeError, ValueError:
            name = reference.partition(":")[2]
            callables = (n for n, item in vars(sys.modules["__main__"]).items() if callable(item))
            hint = suggest_name(name, callables)
            raise InputError(f"the calling script or notebook defines no {name}; {hint}") from None

    def _add_module(self, value: Any, name: str, env_id: str | None = None) -> str:
        from qablate.experiments.inputs.pickled_code import create_module

        reference, files = create_module(value, name, env_id)
        self._files |= files
        return reference
