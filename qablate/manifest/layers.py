"""Merging the layers of a manifest: shared, per-environment, per-arm and tuned settings.

Mappings merge recursively and all other values replace. `qablate.merge_rules` declares the
exceptions for agent settings. No function here mutates its arguments.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from qablate.manifest.diagnostics import KeyPath
from qablate.merge_rules import (
    DEPENDENT_SETTINGS,
    EXCLUSIVE_FIELDS,
    REPLACED_SCHEDULES,
    SCHEDULE_LENGTH,
)

NON_AGENT_KEYS = ("env", "budget")  # the keys of an arm that are not agent settings
_REPLACED_KEYS = ("budget", *REPLACED_SCHEDULES)
# The keys of these mappings are chosen by the user, so no merge rule applies to them.
_USER_KEYED_MAPPINGS = (
    "envs",
    "arms",
    "per_env",
    "factors",
    "labels",
    "ablate",
    "probes",
    "metrics",
)
# These hold the arguments of other code, so no merge rule applies at any depth.
# The value is the number of key components below the mapping at which an argument's value starts.
_ARGUMENT_DEPTHS = {
    "kwargs": 1,
    "network_kwargs": 1,
    "policy_kwargs": 1,
    "eval_variants": 2,
    "wrappers": 3,
}
_MISSING = object()


class Layer(NamedTuple):
    """The manifest's `value` at `key`, which is merged into a run's settings at `target`."""

    key: KeyPath
    target: KeyPath
    value: Any


def merge_at(base: Any, target: KeyPath, value: Any, key: KeyPath = ()) -> Any:
    """Return `base`, which is located at `key`, with `value` merged into it at `target`.

    `target` may index a list, or address one field of a mapping that otherwise replaces whole.
    """
    if not target:
        return _merge_values(base, value, key)
    name, subpath = target[0], target[1:]
    if isinstance(base, list) and name.isdecimal() and int(name) < len(base):
        index = int(name)
        item = merge_at(base[index], subpath, value, (*key, name))
        return [*base[:index], item, *base[index + 1 :]]
    base = _drop_excluded_fields(base, [name], key) if isinstance(base, dict) else {}
    return base | {name: merge_at(base.get(name), subpath, value, (*key, name))}


def merge_layers(layers: Sequence[Layer]) -> dict[str, Any]:
    """Return the settings that result from applying `layers` in order."""
    settings: dict[str, Any] = {}
    for layer in layers:
        settings = _apply_layer(settings, layer)
    return settings


def find_source_key(layers: Sequence[Layer], setting: KeyPath) -> KeyPath:
    """Return the manifest key that sets `setting`, or else the key at which it would be set."""
    for length in range(len(setting), 0, -1):
        for layer in reversed(layers):
            layer_settings = merge_at({}, layer.target, layer.value)
            if _get_nested_value(layer_settings, setting[:length]) is not _MISSING:
                return (*layer.key, *setting[len(layer.target) :])
    if setting == ("kind",):
        return ("agent",)
    return (*find_source_key(layers, ("kind",))[:-1], *setting)


def find_shadowing_key(layers: Sequence[Layer], key: KeyPath) -> KeyPath | None:
    """Return the key of the later layer that overrides the manifest's value at `key`.

    The result is () if the value takes effect, and None if it belongs to none of `layers`.
    """
    indices = [index for index, layer in enumerate(layers) if key[: len(layer.key)] == layer.key]
    if not indices:
        return None
    index = indices[-1]
    setting = (*layers[index].target, *key[len(layers[index].key) :])
    sentinel = object()
    settings = merge_at(merge_layers(layers[: index + 1]), setting, sentinel)
    for layer in layers[index + 1 :]:
        settings = _apply_layer(settings, layer)
        if _get_nested_value(settings, setting) is not sentinel:
            return layer.key
    return ()


def iter_leaves(value: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key and value of each part of `value` that a merge replaces as a unit."""
    if isinstance(value, dict) and not _is_replaced_whole(key):
        for name, item in value.items():
            yield from iter_leaves(item, (*key, str(name)))
    else:
        yield key, value


def is_argument_value(key: KeyPath) -> bool:
    """Return whether the value at `key` reaches other code unchanged, numeric keys included."""
    names = ".".join(key).split(".")  # a factor or a profile entry is one dotted component
    return any(
        index + _ARGUMENT_DEPTHS[name] < len(names)
        for index, name in enumerate(names)
        if name in _ARGUMENT_DEPTHS
    )


def _apply_layer(settings: dict[str, Any], layer: Layer) -> dict[str, Any]:
    """A layer that changes `kind` inherits no agent settings; see also DEPENDENT_SETTINGS."""
    merged = merge_at(settings, layer.target, layer.value)
    if "kind" in settings and merged.get("kind") != settings["kind"]:
        dropped_names = settings.keys() - NON_AGENT_KEYS
    else:
        dropped_names = {
            dependent_name
            for name, dependent_names in DEPENDENT_SETTINGS.items()
            if settings.get(name) not in (None, merged.get(name))
            for dependent_name in dependent_names
        }
    if not dropped_names:
        return merged
    inherited = {name: value for name, value in settings.items() if name not in dropped_names}
    return merge_at(inherited, layer.target, layer.value)


def _merge_values(base: Any, override: Any, key: KeyPath) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)) or _is_replaced_whole(key):
        return override
    return _drop_excluded_fields(base, override, key) | {
        name: _merge_values(base.get(name), value, (*key, name)) for name, value in override.items()
    }


def _drop_excluded_fields(
    base: dict[str, Any], assigned_names: Collection[str], key: KeyPath
) -> dict[str, Any]:
    """Return `base` without the fields that are mutually exclusive with `assigned_names`."""
    if _is_user_keyed(key):
        return base
    if _is_replaced_whole(key):
        rules = [SCHEDULE_LENGTH]  # a budget has the same units as a schedule
    else:
        rules = [
            rule
            for rule in EXCLUSIVE_FIELDS
            if base.keys() >= set(rule.sibling_names) and rule.parent_name in (None, *key[-1:])
        ]
    excluded_names = {
        name
        for rule in rules
        if not set(rule.names).isdisjoint(assigned_names)
        for name in rule.names
        if name not in assigned_names
    }
    return {name: value for name, value in base.items() if name not in excluded_names}


def _get_nested_value(value: Any, key: KeyPath) -> Any:
    for name in key:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if not isinstance(value, dict) or name not in value:
            return _MISSING
        value = value[name]
    return value


def _is_replaced_whole(key: KeyPath) -> bool:
    return bool(key) and key[-1] in _REPLACED_KEYS and not _is_user_keyed(key[:-1])


def _is_user_keyed(key: KeyPath) -> bool:
    if key[:1] == ("figures",) or not _ARGUMENT_DEPTHS.keys().isdisjoint(key):
        return True
    return bool(key) and key[-1] in _USER_KEYED_MAPPINGS
