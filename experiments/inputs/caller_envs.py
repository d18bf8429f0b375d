"""The environments that the calling process has and a new worker process lacks."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from qablate.envs import registration
from qablate.envs.registrars import get_entry_module, is_gymnasium_builtin
from qablate.manifest.python_data import get_object_name


def create_spec(constructor: Callable[..., Any]) -> EnvSpec:
    """Return the spec of an environment class or factory function that is not registered."""
    return EnvSpec(get_object_name(constructor), constructor)


def find_caller_spec(env_id: str) -> EnvSpec | None:
    """Return the spec of `env_id`, unless it is unknown or every process has it."""
    if env_id not in gymnasium.registry or _is_builtin(gymnasium.registry[env_id]):
        return None
    from qablate.envs.resolution import find_spec  # This imports numba.

    # A module that an earlier study imported may have replaced a built-in id.
    return None if _is_builtin(spec := find_spec(env_id)) else spec


def _is_builtin(spec: EnvSpec) -> bool:
    return (
        spec == registration.create_spec(spec.id)
        or get_entry_module(spec).startswith("ale_py")
        or is_gymnasium_builtin(spec)
    )
