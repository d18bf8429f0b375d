"""Parsing overrides (profile entries and --set flags) and applying them to raw manifest data."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from qablate.errors import InputError, suggest_name
from qablate.manifest.ablation import FULL_ARM, format_ablation_arm, normalize_ablate
from qablate.manifest.diagnostics import KeyPath
from qablate.manifest.field_types import convert_to_mapping
from qablate.manifest.layers import merge_at
from qablate.manifest.schema import normalize_envs
from qablate.manifest.yaml_io import parse_yaml

type Overrides = Sequence[str] | Mapping[str, Any]
"""`KEY=VALUE` strings with YAML values, as --set takes them, or values by dotted key."""

type Assignment = tuple[KeyPath, Any]

_NAMED_SECTIONS = ("envs", "arms", "ablate")


def parse_overrides(overrides: Overrides, data: dict[str, Any]) -> list[Assignment]:
    """Resolve the dotted keys of `overrides` against the manifest `data`."""
    data = normalize_sections(data)
    if isinstance(overrides, Mapping):
        return [(_split_key(key, data), value) for key, value in overrides.items()]
    return [_parse_assignment(text, data) for text in overrides]


def apply_override(data: dict[str, Any], key: KeyPath, value: Any) -> dict[str, Any]:
    """Return the manifest `data` with `value` merged at `key`.

    Raises:
        ValueError: `key` or `value` refers to an unknown arm or environment.
    """
    data = normalize_sections(data)
    section = key[0]
    if section not in _NAMED_SECTIONS:
        return merge_at(data, key, value)
    known_names = data.get(section) or ()
    if section == "arms" and len(key) > 1 and key[1] in _get_ablation_arms(data):
        raise ValueError(f"ablate defines the arm {key[1]}; set it under agent or ablate")
    if len(key) > 2 and key[1] not in known_names:
        raise ValueError(
            f"{key[1]} is not among {section}; {suggest_name(key[1], known_names)} "
            f"(to add it, set {section}.{key[1]}={{...}})"
        )
    if len(key) == 1 and isinstance(value, list | str):
        selectors = {"envs": _select_envs, "arms": _select_arms, "ablate": _select_components}
        return selectors[section](data, convert_to_mapping(value))
    return merge_at(data, key, value)


def normalize_sections(data: dict[str, Any]) -> dict[str, Any]:
    """Convert `envs`, `ablate` and `probes` to mappings, which dotted keys can address."""
    converters = {"envs": normalize_envs, "ablate": normalize_ablate, "probes": convert_to_mapping}
    return data | {key: convert(data[key]) for key, convert in converters.items() if key in data}


def _parse_assignment(text: str, data: dict[str, Any]) -> Assignment:
    if not isinstance(text, str):
        raise InputError(f"each item of overrides must be a KEY=VALUE string, got {text!r}")
    separator_indices = [index for index, character in enumerate(text) if character == "="]
    if not separator_indices or separator_indices[0] == 0:
        raise InputError(f"--set must be KEY=VALUE, such as agent.gamma=0.9, got {text!r}")
    # An arm or environment name may contain "=", so split after the longest known name.
    prefixes = [f"{group}.{name}" for group in _NAMED_SECTIONS for name in data.get(group) or ()]
    min_index = max((len(prefix) for prefix in prefixes if text.startswith(prefix)), default=0)
    split_index = next((i for i in separator_indices if i >= min_index), separator_indices[0])
    key = _split_key(text[:split_index].strip(), data)
    return key, parse_yaml(text[split_index + 1 :], f"--set {text}", root_key=key)


def _split_key(dotted_key: str, data: Any) -> KeyPath:
    """Split at each dot that is not part of a key of `data`, such as the arm name `lr 0.1`."""
    parts = dotted_key.split(".")
    if isinstance(data, dict):
        for length in range(len(parts), 0, -1):
            name, remainder = ".".join(parts[:length]), ".".join(parts[length:])
            if name in data:
                return (name, *_split_key(remainder, data[name])) if remainder else (name,)
            if length == 1 and name == "factors":
                return (name, remainder) if remainder else (name,)
    return tuple(parts)


def _select_envs(data: dict[str, Any], selected: dict[str, Any]) -> dict[str, Any]:
    """Replace `envs` with `selected`, and drop the settings of the removed environments."""
    arms, ablate, tuned = (data.get(section) or {} for section in ("arms", "ablate", "tuned"))
    return _replace_section(data, "envs", selected) | {
        "arms": {name: _filter_per_env(arm or {}, selected) for name, arm in arms.items()},
        "ablate": {name: _filter_per_env(entry, selected) for name, entry in ablate.items()},
        "tuned": {name: _filter_entries(by_env, selected) for name, by_env in tuned.items()},
    }


def _select_arms(data: dict[str, Any], selected: dict[str, Any]) -> dict[str, Any]:
    """Keep the arms in `selected`, and drop the tuning entries of the removed arms."""
    known_arms = _get_ablation_arms(data) | (data.get("arms") or {})
    for name in selected:
        if name not in known_arms:
            raise ValueError(f"{name} is not among arms; {suggest_name(name, known_arms)}")
    data = _replace_section(data | {"arms": known_arms}, "arms", selected)
    arms = data["arms"]
    # Without the full arm there is no ablation, so the selected arms become ordinary ones.
    components = (data.get("ablate") or ()) if FULL_ARM in selected else ()
    names = {component: format_ablation_arm(component) for component in components}
    data["ablate"] = {c: arms.pop(name) for c, name in names.items() if name in arms}
    if data["ablate"] and not arms[FULL_ARM]:
        del arms[FULL_ARM]
    return _filter_tuning(data, selected)


def _select_components(data: dict[str, Any], selected: dict[str, Any]) -> dict[str, Any]:
    """Replace `ablate` with `selected`, and drop the tuning entries of the removed arms."""
    previous_arms = _get_ablation_arms(data)
    entries = _replace_section(data, "ablate", selected)["ablate"]
    data = data | {"ablate": normalize_ablate([entries])}
    removed_arms = previous_arms.keys() - _get_ablation_arms(data)
    tuned_arms = {*(data.get("tuned") or ()), *((data.get("tune") or {}).get("arms") or ())}
    return _filter_tuning(data, tuned_arms - removed_arms)


def _get_ablation_arms(data: dict[str, Any]) -> dict[str, Any]:
    """Return the overrides of the arms that `ablate` defines, by arm name."""
    arms = {format_ablation_arm(name): entry for name, entry in (data.get("ablate") or {}).items()}
    return {FULL_ARM: {}} | arms if arms else {}


def _filter_tuning(data: dict[str, Any], arm_names: Container[str]) -> dict[str, Any]:
    data = data | {"tuned": _filter_entries(data.get("tuned"), arm_names)}
    if isinstance(tune := data.get("tune"), dict) and "arms" in tune:
        data["tune"] = {**tune, "arms": _filter_entries(tune["arms"], arm_names)}
    return data


def _replace_section(data: dict[str, Any], section: str, entries: dict[str, Any]) -> dict[str, Any]:
    """An entry without settings keeps those that it has in `data`."""
    previous = data.get(section) or {}
    return data | {section: {name: entry or previous.get(name) for name, entry in entries.items()}}


def _filter_entries(entries: Any, names: Container[str]) -> dict[str, Any]:
    return {name: entry for name, entry in (entries or {}).items() if name in names}


def _filter_per_env(arm: Any, envs: Mapping[str, Any]) -> Any:
    if not (isinstance(arm, dict) and isinstance(arm.get("per_env"), dict)):
        return arm
    return {**arm, "per_env": _filter_entries(arm["per_env"], envs)}
