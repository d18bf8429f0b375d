"""Copies the running statistics of an environment's wrappers, and freezes them for evaluation."""

from collections import Counter, deque
from collections.abc import Iterator
from enum import Enum
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from qablate.errors import InputError
from qablate.task import State

type GymnasiumEnv = gymnasium.Env[Any, Any]

_MOMENTS = ("mean", "var", "count")
_MAX_DEPTH = 3  # of nested objects and dicts within a wrapper


class RawRewardRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sums the rewards passing through it, since an outer wrapper may repeat an action."""

    reward_sum = 0.0

    def step(self, action: Any) -> Any:
        step_result = self.env.step(action)
        self.reward_sum += np.asarray(step_result[1], float).item()
        return step_result


class FrozenStatistics(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Loads `statistics`, from `get_statistics`, into the wrapped environment before each reset."""

    def __init__(self, env: GymnasiumEnv, statistics: State) -> None:
        super().__init__(env)
        self._statistics = statistics
        paths = {key.partition(":")[0] for key in statistics}
        expected_layers = {path.partition(".")[0] for path in paths}
        if missing_layers := expected_layers - _name_layers(env).keys():
            names = ", ".join(sorted(name.partition("[")[0] for name in missing_layers))
            raise InputError(f"env is {env}; expected it to include {names}, as in training")
        if paths - dict(_find_containers(env)).keys():
            env.reset(seed=0)  # some wrappers allocate their statistics on the first observation

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        containers = dict(_find_containers(self.env))
        for key, array in self._statistics.items():
            path, _, name = key.partition(":")
            if path in containers:
                _assign_array(_get_attributes(containers[path]), name, array)
        for container in containers.values():
            if _is_running_moments(container):
                container.update = _skip_update
        for layer in list_layers(self.env):
            if hasattr(layer, "update_running_mean"):
                layer.update_running_mean = False
        return self.env.reset(seed=seed, options=options)


def list_layers(env: GymnasiumEnv) -> list[GymnasiumEnv]:
    """Return the wrappers and base environment, outermost first, except the default wrappers."""
    inner_layers = list_layers(env.env) if isinstance(env, gymnasium.Wrapper) else []
    is_default = type(env) in (TimeLimit, OrderEnforcing, PassiveEnvChecker, RawRewardRecorder)
    return inner_layers if is_default else [env, *inner_layers]


def get_statistics(env: GymnasiumEnv) -> State:
    """Copy the running statistics of `env`, with keys like `Class[0].obs_rms:mean`."""
    statistics = {}
    for path, container in _find_containers(env):
        attributes = _get_attributes(container)
        names = (
            _select_statistics(container) if isinstance(container, gymnasium.Env) else attributes
        )
        for name in names:
            if isinstance(name, str) and (array := _to_array(attributes.get(name))) is not None:
                statistics[f"{path}:{name}"] = array
    return statistics


def get_undeclared_statistics(env: GymnasiumEnv) -> State:
    """Like `get_statistics`, but omit the layers that define `running_statistics`."""
    layers = _name_layers(env).items()
    prefixes = tuple(name for name, layer in layers if hasattr(layer, "running_statistics"))
    return {key: a for key, a in get_statistics(env).items() if not key.startswith(prefixes)}


def find_reward_normalizer(env: GymnasiumEnv) -> gymnasium.Wrapper[Any, Any, Any, Any] | None:
    """Return the innermost wrapper that scales rewards by running statistics."""
    for layer in reversed(list_layers(env)):
        has_moments = any(map(_is_running_moments, vars(layer).values()))
        scales_rewards = isinstance(layer, gymnasium.RewardWrapper) or hasattr(layer, "return_rms")
        if has_moments and scales_rewards and isinstance(layer, gymnasium.Wrapper):
            return layer
    return None


def insert_reward_recorder(env: GymnasiumEnv) -> RawRewardRecorder | None:
    """Record the input of the reward normalizer in `env`, if it has one."""
    if (normalizer := find_reward_normalizer(env)) is None:
        return None
    normalizer.env = recorder = RawRewardRecorder(normalizer.env)
    return recorder


def _name_layers(env: GymnasiumEnv) -> dict[str, GymnasiumEnv]:
    """Name each layer by class and occurrence, so that unrelated wrappers change no name."""
    counts: Counter[str] = Counter()
    layers = {}
    for layer in reversed(list_layers(env)):
        name = type(layer).__name__
        layers[f"{name}[{counts[name]}]"] = layer
        counts[name] += 1
    return layers


def _select_statistics(layer: GymnasiumEnv) -> list[str]:
    """Return the names of the attributes of `layer` that hold statistics."""
    if hasattr(layer, "running_statistics"):
        return list(layer.running_statistics)
    # The state of an observation transform is part of the policy's input. Gymnasium's own
    # transforms keep none between episodes, except in a RunningMeanStd.
    is_custom = not type(layer).__module__.startswith("gymnasium.")
    if isinstance(layer, gymnasium.ObservationWrapper) and is_custom:
        return [name for name in vars(layer) if name != "_saved_kwargs"]
    has_moments = isinstance(layer, gymnasium.Wrapper) and vars(layer).keys() >= set(_MOMENTS)
    return list(_MOMENTS) if has_moments else []


def _find_containers(env: GymnasiumEnv) -> Iterator[tuple[str, Any]]:
    """Yield (path, container) for each layer, object or dict that may contain statistics."""
    for path, layer in _name_layers(env).items():
        yield path, layer
        selected_names = _select_statistics(layer)
        for name, value in vars(layer).items():
            candidate = next(iter(value.values()), None) if isinstance(value, dict) else value
            if name in selected_names or _is_running_moments(candidate):
                yield from _walk_container(f"{path}.{name}", value, _MAX_DEPTH)


def _walk_container(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    is_opaque = isinstance(value, gymnasium.Env | gymnasium.Space | type | ModuleType | Enum)
    if depth and not is_opaque and (isinstance(value, dict) or hasattr(value, "__dict__")):
        yield path, value
        for name, member in _get_attributes(value).items():
            yield from _walk_container(f"{path}.{name}", member, depth - 1)


def _is_running_moments(value: Any) -> bool:
    """Match the RunningMeanStd of Gymnasium, and its copies in other libraries."""
    attributes = getattr(value, "__dict__", {})
    is_complete = all(name in attributes for name in _MOMENTS) and hasattr(value, "update")
    return is_complete and not isinstance(value, gymnasium.Env | type)


def _skip_update(*args: Any, **kwargs: Any) -> None:
    pass


def _get_attributes(container: Any) -> dict[Any, Any]:
    return container if isinstance(container, dict) else vars(container)


def _to_array(value: Any) -> np.ndarray[Any, Any] | None:
    """Copy a number, or an array or list of numbers. Return None for any other value."""
    is_numeric_type = isinstance(value, int | float | np.generic | np.ndarray | list | deque)
    if not is_numeric_type or isinstance(value, Enum):
        return None
    try:
        array = np.array(value)
    except ValueError:  # a ragged list
        return None
    return array if array.dtype.kind in "biuf" else None


def _assign_array(attributes: dict[Any, Any], name: str, array: np.ndarray[Any, Any]) -> None:
    """Keep the attribute's type: a Python float and a float64 promote float32 differently."""
    current = attributes.get(name)
    if isinstance(current, list | deque):
        current.clear()
        current.extend(array.tolist() if array.ndim == 1 else array.copy())
    elif array.ndim or isinstance(current, np.ndarray):
        attributes[name] = array.copy()
    else:
        attributes[name] = array[()] if isinstance(current, np.generic) else array.item()
