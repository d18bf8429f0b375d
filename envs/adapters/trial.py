"""A random episode on a spare instance, which reveals the keys of an environment's `info`."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from qablate.envs.adapters.action_layout import format_path
from qablate.envs.adapters.action_masks import MaskSource, create_mask_getter
from qablate.envs.adapters.episode_metrics import EpisodeMetrics
from qablate.envs.adapters.running_statistics import GymnasiumEnv
from qablate.envs.adapters.spaces import SpaceConverter
from qablate.envs.base import Info
from qablate.errors import InputError, SettingError, suggest_name

MAX_TRIAL_STEPS = 1000


def iterate_trial_infos(
    env: GymnasiumEnv, converter: SpaceConverter, mask_source: MaskSource | None
) -> Iterator[Info]:
    """Yield the `info` of a reset, and then of each step of a uniformly random valid policy."""
    task, rng = converter.task, np.random.default_rng(0)
    get_mask = create_mask_getter(env, mask_source) if mask_source else None
    observation, info = env.reset(seed=0)
    yield info or {}
    for _ in range(MAX_TRIAL_STEPS):
        parameters = rng.uniform(task.parameter_low, task.parameter_high)
        if get_mask:
            mask = converter.flatten_action_mask(get_mask(observation, info))
            action_index = rng.choice(np.flatnonzero(mask))
        else:
            action_index = rng.integers(task.actions)
        action = converter.build_action(int(action_index), parameters)
        observation, _, terminated, truncated, info = env.step(action)
        yield info or {}
        if terminated or truncated:
            return


def validate_metrics(names: Iterable[str], step_infos: Iterable[Info], files: set[Path]) -> None:
    """Raise SettingError for a metric that is not numeric in `step_infos`, or is not an info key.

    A random episode can miss a rare key, such as one that is reported on success. A key is
    therefore accepted if one of the environment's source `files` stores it in a dict.
    """
    reported_keys: dict[str, None] = {}
    nested_keys: dict[str, str] = {}
    readers = {name: EpisodeMetrics({name: "last"}, 1) for name in names}
    for info in step_infos:
        reported_keys |= dict.fromkeys(map(str, info))
        nested_keys |= _find_nested_keys(info)
        for name, reader in readers.items():
            try:
                reader.read_info(0, info)
            except InputError as error:
                raise SettingError(f"metrics.{name}", str(error)) from None
    for name in (name for name in readers if name not in reported_keys):
        if name in nested_keys:
            hint = f"copy {nested_keys[name]} to that key with a wrapper, listed in wrappers"
        elif any(name in _find_stored_keys(file) for file in files if file.suffix == ".py"):
            continue
        else:
            hint = (
                f"{suggest_name(name, reported_keys)} (if the key is rare, report it as None on "
                "the other steps)"
            )
        raise SettingError(
            f"metrics.{name}", f"no step of a trial episode reported info[{name!r}]; {hint}"
        )


def _find_nested_keys(info: Info) -> dict[str, str]:
    """Map each key of a dict in `info` to the expression for its value."""
    return {
        str(key): format_path("info", (outer_key, key))
        for outer_key, value in info.items()
        if isinstance(value, Mapping)
        for key in value
    }


def _find_stored_keys(file: Path) -> set[object]:
    """Return the constant keys that `file` stores in dicts, except the keys of its Dict spaces."""
    keys: set[object] = set()
    space_keys: set[object] = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Dict():
                keys |= _get_constant_keys(node)
            case ast.Subscript(slice=ast.Constant(key), ctx=ast.Store()):
                keys.add(key)
            case ast.Call(ast.Name("dict") | ast.Attribute(attr="update")):
                keys.update(keyword.arg for keyword in node.keywords)
            case ast.Call(ast.Name("Dict") | ast.Attribute(attr="Dict")):
                space_keys.update(keyword.arg for keyword in node.keywords)
                space_keys.update(*map(_get_constant_keys, node.args))
    return keys - space_keys


def _get_constant_keys(node: ast.expr) -> set[object]:
    keys = node.keys if isinstance(node, ast.Dict) else []
    return {key.value for key in keys if isinstance(key, ast.Constant)}
