"""The base class of simulators, and helper kernels for their dynamics.

A simulator is a `Simulator` subclass and a module with three numba kernels, which operate on one
sub-environment:

    begin(state, constants, rng_state)
        Write the initial state of an episode.
    advance(state, constants, rng_state, action_index, parameters) -> Outcome
        Take one step, updating `state` in place.
    observe(state, constants, out)
        Write the observation to `out` [O].

`state` is a float64 vector of length `state_size`, and `constants` is the result of
`Simulator.constants`. `parameters` holds only the selected action's parameters, already clipped.
"""

import pkgutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import ValidationError

from qablate.envs.base import Frame
from qablate.envs.exact_solution import ExactSolution
from qablate.errors import SettingError, suggest_name
from qablate.kernel import kernel
from qablate.rng import RngState, sample_unit
from qablate.settings import Settings
from qablate.task import Floats, Task

type Outcome = tuple[float, bool, bool, int]  # reward, terminated, success, ticks
type Bounds = tuple[float, float]  # low, high


class Simulator(Settings):
    """Describes a simulated task. The fields of a subclass are the environment's kwargs.

    Attributes:
        dynamics: The name of the module that defines `begin`, `advance` and `observe`.
        state_size: The length of the state vector.
        reports_success: Whether the success flag of `Outcome` is meaningful.
        unconfined: Indices of the observation values that can exceed their bounds in `task()`.
        step_seconds: Approximate time per step, for the planner.
        learner_episode_steps: Approximate mean episode length in training, for the planner. None
            if it is close to that of a random policy.
        frames_per_second: The frame rate of videos.
    """

    dynamics: ClassVar[str]
    state_size: ClassVar[int]
    reports_success: ClassVar[bool] = False
    unconfined: ClassVar[tuple[int, ...]] = ()
    step_seconds: ClassVar[float] = 1e-7
    learner_episode_steps: ClassVar[float | None] = None
    frames_per_second: ClassVar[int] = 4

    @abstractmethod
    def task(self) -> Task:
        """Return the observation and action spaces. See `create_task`."""

    @abstractmethod
    def draw(self, state: Floats) -> Frame:
        """Render `state` [state_size] as a [height, width, 3] uint8 image."""

    def constants(self) -> Any:
        """Return the kernels' `constants` argument: a number, an array or a tuple of those."""
        return 0

    def exact(self) -> ExactSolution | None:
        """Return the true Q-values for the `exact` probe, or None if they are unknown."""
        return None


def load_simulator(path: str, kwargs: Mapping[str, Any]) -> Simulator:
    """Instantiate the `module:Class` at `path`. Raise SettingError if `kwargs` are invalid."""
    simulator_type: type[Simulator] = pkgutil.resolve_name(path)
    try:
        return simulator_type.model_validate(kwargs)
    except ValidationError as error:
        details = error.errors()[0]
        key, message = str(details["loc"][0]), f"{details['msg']}, got {details['input']!r}"
        if details["type"] == "extra_forbidden":
            suggestion = suggest_name(key, simulator_type.model_fields)
            message = f"unknown argument of {simulator_type.__name__}; {suggestion}"
        raise SettingError(f"kwargs.{key}", message) from None


def create_task(
    observations: Sequence[Bounds],
    actions: Sequence[Sequence[Bounds]],
    action_names: Sequence[str] | None = None,
) -> Task:
    """Create a `Task` with float32 observations.

    Args:
        observations: (low, high) of each observation value.
        actions: For each discrete action, (low, high) of each of its parameters. Empty for an
            action without parameters.
        action_names: One name per action, for figures.
    """
    observation_low, observation_high = np.array(observations, np.float64).T.copy()
    parameter_bounds = [bounds for action in actions for bounds in action]
    parameter_low, parameter_high = np.array(parameter_bounds, np.float64).reshape(-1, 2).T.copy()
    return Task(
        observation_low=observation_low,
        observation_high=observation_high,
        observation_dtype=np.dtype(np.float32),
        parameter_sizes=tuple(len(action) for action in actions),
        parameter_low=parameter_low,
        parameter_high=parameter_high,
        action_names=tuple(action_names) if action_names else None,
    )


@kernel
def clip(value: float, low: float, high: float) -> float:
    """Clip `value` to [low, high]. NaN becomes `low`, so that it cannot cause an infinite loop."""
    value = value if value > low else low
    return value if value < high else high


@kernel
def wrap_angle(angle: float) -> float:
    """Return the equivalent of `angle` in [-pi, pi]."""
    while angle > np.pi:
        angle -= 2 * np.pi
    while angle < -np.pi:
        angle += 2 * np.pi
    return angle


@kernel
def sample_uniform(rng_state: RngState, low: float, high: float) -> float:
    """Sample uniformly from [low, high), advancing `rng_state` in place."""
    return low + (high - low) * sample_unit(rng_state)
