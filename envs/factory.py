"""Creates a `BatchedEnv` from an environment id."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from qablate.envs import registration
from qablate.envs.adapters import atari, legacy_gym, minatar
from qablate.envs.adapters.batched_env import GymnasiumBatchedEnv
from qablate.envs.adapters.bindable_env import BindableEnv
from qablate.envs.adapters.instances import Wrapper
from qablate.envs.base import DEFAULT_MAX_STEPS, BatchedEnv
from qablate.envs.resolution import find_spec
from qablate.envs.simulators.base import load_simulator
from qablate.envs.simulators.batched_env import SimulatorBatchedEnv
from qablate.envs.wrappers import DecoyWrapper
from qablate.errors import InputError, SettingError

# Gymnasium entry point: (equivalent simulator, the only kwargs for which they are equivalent).
NATIVE_EQUIVALENTS: dict[Any, tuple[str, dict[str, Any]]] = {
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": (
        "qablate.envs.simulators.cartpole:CartPole",
        {"sutton_barto_reward": False},
    ),
    "gymnasium.envs.classic_control.acrobot:AcrobotEnv": (
        "qablate.envs.simulators.acrobot:Acrobot",
        {},
    ),
    "gymnasium.envs.classic_control.mountain_car:MountainCarEnv": (
        "qablate.envs.simulators.mountain_car:MountainCar",
        {"goal_velocity": 0},
    ),
}


def make_batched_env(
    env_id: str,
    kwargs: Mapping[str, Any],
    num_envs: int,
    decoys: int = 0,
    max_steps: int | None = None,
    action_mask: bool = True,
    wrappers: Sequence[Wrapper] = (),
    metrics: Mapping[str, str] | None = None,
    parameter_indices: Sequence[Sequence[int]] | None = None,
) -> BatchedEnv:
    """Create `num_envs` copies of an environment. Reset each one before its first step.

    Args:
        env_id: A Gymnasium id, optionally prefixed with `module:`.
        kwargs: Arguments of the environment's constructor.
        num_envs: The number of sub-environments.
        decoys: The number of action parameters without effect to add.
        max_steps: Overrides the registered time limit.
        action_mask: If False, ignore the environment's action mask.
        wrappers: Gymnasium wrappers, innermost first. On a simulator they wrap its Gymnasium
            interface.
        metrics: The reduction of each `info` key in `episode_metrics`.
        parameter_indices: The parameters that each action uses.

    Raises:
        SettingError: If one key of the environment's manifest entry is invalid.
        InputError: If the environment is unknown, unsupported or fails to construct.
    """
    try:
        env = _make_unwrapped_env(
            env_id,
            dict(kwargs),
            num_envs,
            max_steps,
            action_mask,
            wrappers,
            metrics,
            parameter_indices,
        )
    except SettingError:
        raise
    except InputError as error:
        raise InputError(f"{env_id}: {error}") from error
    return DecoyWrapper(env, decoys) if decoys else env


def _make_unwrapped_env(
    env_id: str,
    kwargs: dict[str, Any],
    num_envs: int,
    max_steps: int | None,
    action_mask: bool,
    wrappers: Sequence[Wrapper],
    metrics: Mapping[str, str] | None,
    parameter_indices: Sequence[Sequence[int]] | None,
) -> BindableEnv:
    spec = find_spec(env_id)
    requested_steps = kwargs.pop("max_episode_steps", None)  # an argument of gymnasium.make
    if requested_steps is not None and (type(requested_steps) is not int or requested_steps < 1):
        raise SettingError(
            "kwargs.max_episode_steps", f"must be a positive integer, got {requested_steps!r}"
        )
    arguments = spec.kwargs | kwargs
    max_steps = max_steps or requested_steps or spec.max_episode_steps
    extra_modules = env_id.split(":")[:-1]
    if match := _find_simulator(spec, arguments):
        simulator = load_simulator(*match)
        if not wrappers:
            if parameter_indices is not None:
                message = f"must be omitted, because {env_id} assigns its own parameters"
                raise SettingError("parameter_indices", f"{message}, got {parameter_indices}")
            max_steps = max_steps or DEFAULT_MAX_STEPS
            return SimulatorBatchedEnv(simulator, num_envs, max_steps, metrics=metrics)
        extra_modules += [type(simulator).__module__, simulator.dynamics]
    if spec.entry_point == minatar.ENTRY_POINT:
        wrappers = [Wrapper(minatar.__name__, minatar.MinAtarWrapper, {}), *wrappers]
        extra_modules.append(f"minatar.environments.{arguments.get('game')}")
    if atari.is_atari(spec):
        max_steps = max_steps or arguments.get("max_num_frames_per_episode")
        if isinstance(arguments.get("frameskip"), list):  # YAML has no tuples
            arguments["frameskip"] = tuple(arguments["frameskip"])
    parameter_sizes = arguments.get("parameter_sizes")
    if "parameter_sizes" in kwargs and not _accepts_argument(spec, "parameter_sizes"):
        del arguments["parameter_sizes"]
    return GymnasiumBatchedEnv(
        replace(spec, kwargs=arguments),
        num_envs,
        max_steps or DEFAULT_MAX_STEPS,
        parameter_sizes,
        parameter_indices,
        extra_modules,
        action_mask,
        wrappers,
        metrics,
    )


def _find_simulator(spec: EnvSpec, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Return the `module:Class` and arguments of the simulator equivalent to `spec`, if any."""
    arguments = {key: value for key, value in arguments.items() if key != "render_mode"}
    if spec.additional_wrappers:
        return None
    if spec.entry_point == registration.ENTRY_POINT:
        return arguments.pop("simulator"), arguments
    simulator, supported = NATIVE_EQUIVALENTS.get(spec.entry_point, ("", {}))
    return (simulator, {}) if simulator and arguments.items() <= supported.items() else None


def _accepts_argument(spec: EnvSpec, argument: str) -> bool:
    creator = legacy_gym.get_creator(spec)
    creator = load_env_creator(creator) if isinstance(creator, str) else creator
    return argument in inspect.signature(creator).parameters
