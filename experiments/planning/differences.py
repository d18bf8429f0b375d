"""Describes how the effective settings of a study's arms differ."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from qablate.experiments.plan import Condition
from qablate.manifest.arms import format_level
from qablate.manifest.diagnostics import KeyPath
from qablate.manifest.layers import iter_leaves, merge_layers
from qablate.merge_rules import SCHEDULE_LENGTH, TARGET_INTERVAL

type FlatSettings = dict[KeyPath, str]  # formatted values

_UNITS = (*SCHEDULE_LENGTH.names, *TARGET_INTERVAL.names)


def describe_arms(conditions: list[Condition]) -> dict[str, list[str]]:
    """Return, by environment, a line per arm with its budget and its distinguishing settings.

    A setting is listed if it differs between the arms on that environment, or if it is an agent
    setting that differs between the arm's environments.
    """
    settings = {condition: _flatten_settings(condition) for condition in conditions}
    by_env, by_arm = defaultdict(list), defaultdict(list)
    for condition in conditions:
        by_env[condition.env].append(condition)
        by_arm[condition.arm].append(condition)
    keys_by_arm = {
        arm: [key for key in _find_differing_keys(group, settings) if key[0] != "env"]
        for arm, group in by_arm.items()
    }
    lines_by_env = defaultdict(list)
    for env, group in by_env.items():
        env_keys, first_arms = _find_differing_keys(group, settings), dict[str, str]()
        for condition in group:
            keys = dict.fromkeys([*env_keys, *keys_by_arm[condition.arm]])
            budget = condition.setup.budget
            parts = [
                f"{budget.amount:,} {budget.unit}",
                *_format_settings(condition, settings[condition], keys),
            ]
            line = f"  {condition.arm}: {', '.join(parts)}"
            if (
                first_arm := first_arms.setdefault(condition.fingerprint, condition.arm)
            ) != condition.arm:
                line += f" (identical to {first_arm})"
            if names := _find_uninherited_names(condition):
                line += f" (changes kind, so it does not inherit {', '.join(names)})"
            lines_by_env[env].append(line)
    return lines_by_env


def _flatten_settings(condition: Condition) -> FlatSettings:
    setup = condition.setup
    agent = {name: _collapse_schedule(value) for name, value in condition.settings.items()}
    settings = {"kind": setup.agent["kind"], **agent, "env": setup.env.model_dump()}
    return {key: format_level(value) for key, value in iter_leaves(settings)}


def _collapse_schedule(value: Any) -> Any:
    """Format a schedule or interval as one value, without the null of its unused unit."""
    if isinstance(value, dict) and any(value.get(unit, 0) is None for unit in _UNITS):
        return format_level({key: item for key, item in value.items() if item is not None})
    return value


def _find_differing_keys(
    group: list[Condition], settings: dict[Condition, FlatSettings]
) -> list[KeyPath]:
    """A setting that only some kinds have is implied by `kind`, unless the manifest sets it."""
    values_by_key = defaultdict(list)
    for condition in group:
        for key, value in settings[condition].items():
            values_by_key[key].append(value)
    assigned_names = {"env"}.union(*(condition.setup.agent for condition in group))
    return [
        key
        for key, values in values_by_key.items()
        if len(set(values)) > 1 or (len(values) < len(group) and key[0] in assigned_names)
    ]


def _format_settings(
    condition: Condition, settings: FlatSettings, keys: Iterable[KeyPath]
) -> Iterator[str]:
    parent_keys = {key[:length] for key in settings for length in range(1, len(key))}
    for key in keys:
        if key in settings:
            text = f"{'.'.join(key)}={settings[key]}"
            if text not in condition.arm.split(","):
                yield text
        elif key[0] == "env" or isinstance(condition.settings.get(key[0]), dict):
            has_parent_value = any(key[:length] in settings for length in range(len(key)))
            if not (key in parent_keys or has_parent_value):
                yield f"{'.'.join(key)} unset"


def _find_uninherited_names(condition: Condition) -> list[str]:
    """Return the settings that an earlier layer of another kind set, and that this kind has too."""
    layers, agent = condition.setup.layers, condition.setup.agent
    names: dict[str, None] = {}
    for length in range(1, len(layers)):
        inherited = merge_layers(layers[:length])
        if inherited.get("kind") not in (None, agent["kind"]):
            names |= dict.fromkeys(
                name
                for name, value in inherited.items()
                if name not in agent and condition.settings.get(name, value) != value
            )
    return list(names)
