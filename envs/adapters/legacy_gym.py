"""Environments of the old `gym` package, which run through shimmy (the `gym` extra)."""

import functools
import inspect
import sys
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from qablate.envs.adapters.running_statistics import GymnasiumEnv
from qablate.envs.registrars import get_entry_module
from qablate.errors import InputError

INSTALL_HINT = "Environments of the old gym package require: pip install 'qablate[gym]'"


def get_registry() -> dict[str, Any]:
    """Return the specs that other packages have registered with gym, without importing it."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", None)
    if not isinstance(registry, dict):  # gym is not imported, or is older than the extra's
        return {}
    return {
        env_id: spec
        for env_id, spec in registry.items()
        if not get_entry_module(spec).startswith("gym.")
    }


def convert_spec(gym_spec: Any) -> EnvSpec:
    return EnvSpec(
        gym_spec.id,
        entry_point=functools.partial(_create_env, gym_spec.entry_point),
        max_episode_steps=gym_spec.max_episode_steps,
        kwargs=dict(gym_spec.kwargs),
    )


def get_creator(spec: EnvSpec) -> Any:
    """Return the entry point of `spec`, or that of the gym spec that it was converted from."""
    creator: Any = spec.entry_point
    return creator.args[0] if getattr(creator, "func", None) is _create_env else creator


def find_source_modules(env: GymnasiumEnv) -> set[str]:
    """Return the modules of the classes inside `env`, if it is one of shimmy's adapters."""
    layer, modules = vars(env.unwrapped).get("gym_env"), set[str]()
    while layer is not None:
        modules.update(base.__module__ for base in type(layer).__mro__)
        layer = vars(layer).get("env")
    return {name for name in modules if name.partition(".")[0] != "gym"}


def _create_env(entry_point: Any, /, **kwargs: Any) -> GymnasiumEnv:
    """Avoid `gym.make`: its wrappers accept only the API of Gym 0.26, and fail with NumPy 2."""
    try:
        from shimmy import GymV21CompatibilityV0, GymV26CompatibilityV0
    except ImportError:
        raise InputError(INSTALL_HINT) from None
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    # Before Gym 0.25, the mode was an argument of `render`.
    accepts_mode = "render_mode" in inspect.signature(creator).parameters
    render_mode = kwargs.get("render_mode") if accepts_mode else kwargs.pop("render_mode", None)
    env: Any = creator(**kwargs)
    base_env = getattr(env, "unwrapped", env)
    reset_parameters = inspect.signature(base_env.reset).parameters
    if "seed" in reset_parameters and "return_info" not in reset_parameters:
        return GymV26CompatibilityV0(env=env)
    if not hasattr(base_env, "seed"):  # shimmy calls it, and gym.Env no longer defines it
        base_env.seed = lambda seed: setattr(base_env, "np_random", np.random.default_rng(seed))
    return GymV21CompatibilityV0(env=env, render_mode=render_mode)
