"""`BatchedEnv`, the interface between environments and the training loop.

In this package, S in a shape is the number of sub-environments. See `qablate.task` for the others.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qablate.envs.exact_solution import ExactSolution
from qablate.task import Actions, Floats, Mask, Observations, State, Step, Task

type Frame = NDArray[np.uint8]  # [height, width, 3]

type Info = dict[str, Any]

type ScriptedPolicy = Callable[[Any, Info], Any]
"""Maps an observation and its `info` to an action, both in the environment's own spaces."""

DEFAULT_MAX_STEPS = 10_000
"""The time limit of an environment that registers none, so that every episode ends."""


class SubEnvError(Exception):
    """Sub-environment `env_index` raised `error`.

    If it was raised in `step`, the active sub-environments with a lower index have been stepped.
    """

    def __init__(self, env_index: int, error: Exception) -> None:
        super().__init__(env_index, error)
        self.env_index = env_index
        self.error = error

    def __str__(self) -> str:
        return f"the environment raised {type(self.error).__name__}: {self.error}"


class BatchedEnv(ABC):
    """S independent copies (sub-environments) of one environment.

    Attributes:
        task: The observation and action spaces, flattened.
        observations: [S, O] observations for the next actions, updated in place.
        reports_success: Whether `Step.success` is meaningful.
        max_steps: The time limit. An episode is truncated on this step.
        exact: The true Q-values, or None if they are unknown.
        independent_episodes: False if an episode may depend on its sub-environment's earlier ones.
        raw_rewards: [S] rewards of the last step before a wrapper normalized them, updated in
            place. None if they equal `Step.rewards`.
        action_masks: [S, K] valid actions for `observations`, updated in place. None unless
            `task.has_action_mask`.
        next_action_masks: [S, K] valid actions for `Step.next_observations`, likewise. Every row
            of both has a valid action, and all are valid after a termination.
        metric_names: The M `info` keys that the manifest lists in `metrics`.
        episode_metrics: [S, M] metrics of each sub-environment's last finished episode, updated in
            place; NaN (0 for a sum) where the episode never reported the key. None if M is 0.
    """

    task: Task
    observations: Observations
    reports_success: bool
    max_steps: int
    exact: ExactSolution | None = None
    independent_episodes: bool = True
    raw_rewards: Floats | None = None
    action_masks: Mask | None = None
    next_action_masks: Mask | None = None
    metric_names: tuple[str, ...] = ()
    episode_metrics: Floats | None = None

    # Estimates for the planner, per sub-environment. They are constants, never measured.
    is_simulator: bool = False  # if True, construction and reset have negligible cost
    sub_env_step_seconds: float = 5e-5
    sub_env_bytes: int = 1 << 20
    learner_episode_steps: float | None = None  # mean episode length in a typical training run

    @abstractmethod
    def reset(self, env_index: int, seed: int) -> None:
        """Reset a sub-environment. Its future then depends only on `seed` and its actions."""

    @abstractmethod
    def step(self, actions: Actions, active: Mask) -> Step:
        """Step the sub-environments in `active` [S], and autoreset those whose episode ended.

        Inactive sub-environments, and their entries in the result, are unchanged.
        """

    @abstractmethod
    def save(self, env_index: int) -> State:
        """Return the state that `restore` needs, without modifying the sub-environment."""

    @abstractmethod
    def restore(self, env_index: int, state: State) -> bool:
        """Load `state` from `save`. Return False if it is not reproduced: the run must restart."""

    @abstractmethod
    def close(self) -> None: ...

    def step_scripted(self, select_action: ScriptedPolicy, active: Mask) -> tuple[Actions, Step]:
        """Like `step`, with the actions that `select_action` returns, which are also returned."""
        raise NotImplementedError

    def get_step_info(self, env_index: int) -> Info:
        """Return a copy of the `info` of the sub-environment's last step, before any autoreset."""
        return {}

    def validate(self) -> None:
        """Raise InputError if a trial episode shows that the environment is unsupported."""

    def get_evaluation_state(self, env_index: int) -> State:
        """Copy the state that evaluation inherits from training, such as running statistics."""
        return {}

    def begin_evaluation(self, env_index: int, state: State) -> None:
        """Prepare a sub-environment for one evaluation, with `state` from `get_evaluation_state`.

        The caller then starts every episode with `reset`, which keeps the environment instance.
        """

    def render(self, env_index: int) -> Frame:
        """Return an RGB frame. Requires `render_mode: rgb_array` in the environment's kwargs."""
        raise NotImplementedError

    def get_source_files(self) -> set[Path]:
        """Return the third-party files that define the environment, without their imports."""
        return set()


def create_empty_step(num_envs: int, task: Task) -> Step:
    return Step(
        next_observations=np.zeros((num_envs, task.observation_size), task.observation_dtype),
        rewards=np.zeros(num_envs),
        terminated=np.zeros(num_envs, np.bool_),
        truncated=np.zeros(num_envs, np.bool_),
        success=np.zeros(num_envs, np.bool_),
        ticks=np.ones(num_envs, np.int64),
    )


def compute_slices(sizes: Sequence[int]) -> list[slice]:
    """Return the consecutive slices, starting at 0, that have the lengths in `sizes`."""
    offsets = itertools.accumulate(sizes, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(offsets)]
