"""Decoys: extra action parameters without effect, which vary the size of the parameter space."""

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qablate.calls import Call, CallSequence
from qablate.envs.adapters.bindable_env import BindableEnv
from qablate.envs.base import Frame, Info, ScriptedPolicy
from qablate.envs.exact_solution import ExactSolution
from qablate.errors import SettingError
from qablate.kernel import kernel
from qablate.task import Actions, Floats, Ints, Mask, Observations, State, Step, Task


def add_decoys(task: Task, decoy_count: int) -> tuple[Task, Ints]:
    """Return `task` with decoy parameters, and the new indices [P] of its real parameters.

    Decoys are assigned to actions round-robin. They come after an action's real parameters, and
    their range is [-1, 1]. If actions share parameters, they come after all the real ones.
    """
    if not task.parameter_size:
        raise SettingError(
            "decoys", f"must be 0 for a task without action parameters, got {decoy_count}"
        )
    decoys_per_action = np.bincount(np.arange(decoy_count) % task.actions, minlength=task.actions)
    real_indices, indices = np.arange(task.parameter_size), task.parameter_indices
    if indices is None:
        offsets = decoys_per_action.cumsum() - decoys_per_action
        real_indices += np.repeat(offsets, task.parameter_sizes)
    else:
        decoy_indices = range(task.parameter_size, task.parameter_size + decoy_count)
        indices = tuple((*own, *decoy_indices[k :: task.actions]) for k, own in enumerate(indices))
    high = np.ones(task.parameter_size + decoy_count)
    low = -high
    low[real_indices], high[real_indices] = task.parameter_low, task.parameter_high
    sizes = tuple((decoys_per_action + task.parameter_sizes).tolist())
    extended_task = replace(
        task,
        parameter_sizes=sizes,
        parameter_low=low,
        parameter_high=high,
        parameter_indices=indices,
    )
    return extended_task, real_indices


class DecoyWrapper(BindableEnv):
    """Adds `decoy_count` parameters to the task of `env`, and removes them from each action."""

    def __init__(self, env: BindableEnv, decoy_count: int) -> None:
        self._env = env
        self.task, self._real_indices = add_decoys(env.task, decoy_count)
        self.observations = env.observations
        self.max_steps = env.max_steps
        self.exact = _DecoySolution(env.exact, self._real_indices) if env.exact else None
        self.independent_episodes = env.independent_episodes
        self.raw_rewards = env.raw_rewards
        self.action_masks, self.next_action_masks = env.action_masks, env.next_action_masks
        self.metric_names, self.episode_metrics = env.metric_names, env.episode_metrics
        self.is_simulator = env.is_simulator
        self.sub_env_step_seconds = env.sub_env_step_seconds
        self.sub_env_bytes = env.sub_env_bytes
        self.learner_episode_steps = env.learner_episode_steps
        self._real_parameters = np.zeros((len(self.observations), len(self._real_indices)))

    @property
    def reports_success(self) -> bool:  # type: ignore[override]
        return self._env.reports_success  # read lazily, because it may run a trial episode

    def reset(self, env_index: int, seed: int) -> None:
        self._env.reset(env_index, seed)

    def step(self, actions: Actions, active: Mask) -> Step:
        _select_columns(actions.parameters, self._real_indices, active, self._real_parameters)
        return self._env.step(Actions(actions.choices, self._real_parameters), active)

    def bind_step(self, actions: Actions, active: Mask) -> tuple[Step, Call]:
        real_actions = Actions(actions.choices, self._real_parameters)
        step, step_env = self._env.bind_step(real_actions, active)
        remove_decoys = functools.partial(
            _select_columns, actions.parameters, self._real_indices, active, self._real_parameters
        )
        return step, CallSequence(remove_decoys, step_env)

    def select_sub_env(self, env_index: int) -> AbstractContextManager[object]:
        return self._env.select_sub_env(env_index)

    def step_scripted(self, select_action: ScriptedPolicy, active: Mask) -> tuple[Actions, Step]:
        real_actions, step = self._env.step_scripted(select_action, active)
        parameters = np.zeros((len(active), self.task.parameter_size))
        parameters[:, self._real_indices] = real_actions.parameters
        return Actions(real_actions.choices, parameters), step

    def get_step_info(self, env_index: int) -> Info:
        return self._env.get_step_info(env_index)

    def save(self, env_index: int) -> State:
        return self._env.save(env_index)

    def restore(self, env_index: int, state: State) -> bool:
        return self._env.restore(env_index, state)

    def validate(self) -> None:
        self._env.validate()

    def get_evaluation_state(self, env_index: int) -> State:
        return self._env.get_evaluation_state(env_index)

    def begin_evaluation(self, env_index: int, state: State) -> None:
        self._env.begin_evaluation(env_index, state)

    def render(self, env_index: int) -> Frame:
        return self._env.render(env_index)

    def get_source_files(self) -> set[Path]:
        return self._env.get_source_files()

    def close(self) -> None:
        self._env.close()


@kernel
def _select_columns(source: Floats, columns: Ints, active: Mask, target: Floats) -> None:
    """`columns` is increasing."""
    if len(source) != len(active) or source.shape[1] <= columns[-1]:
        raise ValueError("actions.parameters must have shape (num_envs, task.parameter_size)")
    for row in range(len(active)):
        if active[row]:
            for j in range(len(columns)):
                target[row, j] = source[row, columns[j]]


@dataclass(frozen=True)
class _DecoySolution:
    """The `ExactSolution` of a task with decoys."""

    solution: ExactSolution
    real_indices: Ints

    @property
    def observations(self) -> Observations:
        return self.solution.observations

    def q_values(
        self,
        gamma: float,
        observations: Observations,
        parameters: Floats | None = None,
        *,
        evaluated: bool = False,
    ) -> Floats:
        real_parameters = None if parameters is None else parameters[:, self.real_indices]
        return self.solution.q_values(gamma, observations, real_parameters, evaluated=evaluated)
