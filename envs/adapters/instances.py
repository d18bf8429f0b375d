"""Constructs the instances of a third-party environment, and inspects their wrappers."""

import contextlib
import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from qablate.envs import registration
from qablate.envs.adapters import atari, legacy_gym
from qablate.envs.adapters.running_statistics import GymnasiumEnv, list_layers
from qablate.envs.adapters.sub_env import EpisodicSubEnv, SubEnv
from qablate.envs.registrars import get_entry_module
from qablate.errors import InputError, SettingError


class Wrapper(NamedTuple):
    """An entry of the manifest's `wrappers`, which is applied as `create(env, **kwargs)`."""

    name: str
    create: Callable[..., Any]
    kwargs: Mapping[str, Any]


class InstanceFactory:
    """Creates instances of `spec`, with `wrappers` outside its time limit, innermost first."""

    def __init__(self, spec: EnvSpec, max_steps: int, wrappers: Sequence[Wrapper]) -> None:
        # A sub-environment always resets before it steps, so OrderEnforcing would only cost time.
        self._spec = replace(spec, order_enforce=False)
        self._max_steps, self._wrappers = max_steps, wrappers
        self._working_directory = Path.cwd()
        self._is_atari = atari.is_atari(spec)
        is_builtin_class = self._is_atari or str(spec.entry_point).startswith("gymnasium.envs.")
        self._has_builtin_base = is_builtin_class and not spec.additional_wrappers

    @property
    def is_builtin(self) -> bool:
        """Whether this is an unwrapped environment of Gymnasium or ale-py.

        These keep no state across a seeded reset, and never report success.
        """
        return self._has_builtin_base and not self._wrappers

    def create_instance(self) -> GymnasiumEnv:
        os.chdir(self._working_directory)  # an earlier constructor may have changed it
        env = gymnasium.make(self._spec, self._max_steps, disable_env_checker=True)
        for wrapper in self._wrappers:
            env = _apply_wrapper(wrapper, env)
        return env

    def create_first_instance(self) -> GymnasiumEnv:
        """Like `create_instance`, but convert any exception to InputError."""
        try:
            return self.create_instance()
        except InputError:
            raise
        except gymnasium.error.DependencyNotInstalled as error:
            requires_box2d = "box2d" in str(self._spec.entry_point)
            raise InputError(
                "Box2D is not installed: run `make box2d`, or install SWIG and then the box2d extra"
                if requires_box2d
                else str(error)
            ) from error
        except Exception as error:
            raise InputError(f"gymnasium.make raised {type(error).__name__}: {error}") from error

    def select_sub_env_type(self, env: GymnasiumEnv) -> type[SubEnv]:
        if self.is_builtin and self._is_atari and env.observation_space.shape == (128,):
            return atari.AtariSubEnv
        # A wrapper can keep state of its own, so every layer must declare `independent_episodes`.
        layers = list_layers(env)
        if self._has_builtin_base or self._spec.entry_point == registration.ENTRY_POINT:
            layers.pop()
        is_episodic = all(getattr(layer, "independent_episodes", False) for layer in layers)
        return EpisodicSubEnv if is_episodic or self.is_builtin else SubEnv

    def find_source_modules(self, env: GymnasiumEnv) -> set[str]:
        modules = {base.__module__ for layer in list_layers(env) for base in type(layer).__mro__}
        modules |= legacy_gym.find_source_modules(env)
        modules.add(get_entry_module(self._spec))
        modules.update(wrapper.name.partition(":")[0] for wrapper in self._wrappers)
        return modules - sys.stdlib_module_names


def get_optional_attribute(env: GymnasiumEnv, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def find_action_names(env: GymnasiumEnv, action_count: int) -> tuple[str, ...] | None:
    """Read `action_names` or `get_action_meanings()`, unless a wrapper has changed the actions."""
    for layer in list_layers(env):
        if layer.action_space is not env.action_space:
            break
        names = getattr(layer, "action_names", None)
        if names is None and hasattr(layer, "get_action_meanings"):
            with contextlib.suppress(Exception):  # it may require a reset; names are optional
                names = layer.get_action_meanings()
        if isinstance(names, list | tuple) and len(names) == action_count:
            return tuple(map(str, names))
    return None


def _apply_wrapper(wrapper: Wrapper, env: GymnasiumEnv) -> GymnasiumEnv:
    try:
        wrapped_env = wrapper.create(env, **copy.deepcopy(wrapper.kwargs))
    except Exception as error:
        message = f"{wrapper.name} raised {type(error).__name__}: {error}"
        raise SettingError("wrappers", message) from error
    if not isinstance(wrapped_env, gymnasium.Env):
        message = f"{wrapper.name} must return a gymnasium.Env, got {type(wrapped_env).__name__}"
        raise SettingError("wrappers", message)
    return wrapped_env
