"""A simulator as a `BatchedEnv`. The loop over sub-environments is compiled for each simulator."""

import functools
import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qablate.calls import Call, CallSequence
from qablate.envs.adapters.bindable_env import BindableEnv
from qablate.envs.adapters.episode_metrics import EpisodeMetrics
from qablate.envs.adapters.scripted_actions import ScriptedActionSelector
from qablate.envs.adapters.spaces import SpaceConverter
from qablate.envs.base import Frame, Info, ScriptedPolicy, create_empty_step
from qablate.envs.simulators.base import Simulator, clip
from qablate.envs.simulators.spaces import create_action_space, create_observation_space
from qablate.errors import SettingError, suggest_name
from qablate.kernel import kernel
from qablate.rng import RngState, create_rng_state
from qablate.task import Actions, Floats, Ints, Mask, Observations, State, Step


class SimulatorBatchedEnv(BindableEnv):
    """With `autoreset=False`, the caller starts each next episode with `begin_episode`.

    `metrics` maps keys of `get_step_info` to their reductions.
    """

    is_simulator = True

    def __init__(
        self,
        simulator: Simulator,
        num_envs: int,
        max_steps: int,
        autoreset: bool = True,
        metrics: Mapping[str, str] | None = None,
    ) -> None:
        self.simulator = simulator
        self.task = task = simulator.task()
        self.exact = simulator.exact()
        self.reports_success = simulator.reports_success
        self.max_steps = max_steps
        self.sub_env_step_seconds = simulator.step_seconds
        self.learner_episode_steps = simulator.learner_episode_steps
        self.sub_env_bytes = 8 * (simulator.state_size + task.observation_size + 8)
        self.observations = np.zeros((num_envs, task.observation_size), np.float32)
        self.states = np.zeros((num_envs, simulator.state_size))
        self._rng_states = np.zeros((num_envs, 4), np.uint64)
        self._episode_steps = np.full(num_envs, -1)  # -1 until the first reset
        self._last_step = create_empty_step(num_envs, task)
        self._begin_kernel, self._step_kernel = _create_kernels(simulator.dynamics)
        self._state_arguments = (
            simulator.constants(),
            self.states,
            self._rng_states,
            self._episode_steps,
            self.observations,
        )
        self._step_arguments = (
            *self._state_arguments,
            max_steps,
            autoreset,
            np.cumsum((0, *task.parameter_sizes)),
            np.stack([task.parameter_low, task.parameter_high, np.zeros(task.parameter_size)]),
            *self._last_step,
        )
        self._scripted_selector = ScriptedActionSelector()
        self._info_arrays: State = {"ticks": self._last_step.ticks}
        if self.reports_success:
            self._info_arrays["is_success"] = self._last_step.success
        self._metrics = EpisodeMetrics(metrics, num_envs) if metrics else None
        if self._metrics:
            self.metric_names, self.episode_metrics = self._metrics.names, self._metrics.results
        for name in self.metric_names:
            if name not in self._info_arrays:
                hint = suggest_name(name, self._info_arrays)
                message = f"{type(simulator).__name__} reports no info[{name!r}]; {hint}"
                raise SettingError(f"metrics.{name}", message)

    @functools.cached_property
    def space_converter(self) -> SpaceConverter:
        """The converter for the spaces of the simulator's Gymnasium interface."""
        observation_space = create_observation_space(self.simulator)
        return SpaceConverter(observation_space, create_action_space(self.task))

    def reset(self, env_index: int, seed: int) -> None:
        self._rng_states[env_index] = create_rng_state(seed)
        self._scripted_selector.reset(env_index, seed)
        if self._metrics:
            self._metrics.reset(env_index)
        self.begin_episode(env_index)

    def begin_episode(self, env_index: int) -> None:
        """Start the sub-environment's next episode, without reseeding it."""
        self._begin_kernel(env_index, *self._state_arguments)

    def step(self, actions: Actions, active: Mask) -> Step:
        self._step_kernel(actions.choices, actions.parameters, active, *self._step_arguments)
        if self._metrics:
            self._bind_metrics(active)()
        return self._last_step

    def bind_step(self, actions: Actions, active: Mask) -> tuple[Step, Call]:
        step_envs = functools.partial(self._step_kernel, *actions, active, *self._step_arguments)
        return self._last_step, CallSequence(step_envs, self._bind_metrics(active))

    def step_scripted(self, select_action: ScriptedPolicy, active: Mask) -> tuple[Actions, Step]:
        actions = self._scripted_selector.select_actions(
            self, self.space_converter, select_action, self._get_policy_input, active
        )
        return actions, self.step(actions, active)

    def get_step_info(self, env_index: int) -> Info:
        return {name: array.item(env_index) for name, array in self._info_arrays.items()}

    def save(self, env_index: int) -> State:
        arrays = self._get_state_arrays()
        state = {name: np.array(array[env_index]) for name, array in arrays.items()}
        return state | self._metrics.save(env_index) if self._metrics else state

    def restore(self, env_index: int, state: State) -> bool:
        for name, array in self._get_state_arrays().items():
            array[env_index] = state[name]
        if self._metrics:
            self._metrics.restore(env_index, state)
        return True

    def render(self, env_index: int) -> Frame:
        return self.simulator.draw(self.states[env_index])

    def close(self) -> None:
        pass

    def _bind_metrics(self, active: Mask) -> Call:
        if not (metrics := self._metrics):
            return CallSequence()
        copies = [
            functools.partial(_write_column, self._info_arrays[name], column, metrics.step_values)
            for column, name in enumerate(self.metric_names)
        ]
        return CallSequence(*copies, metrics.bind_accumulator(self._last_step, active))

    def _get_policy_input(self, env_index: int) -> tuple[Observations, Info]:
        info = self.get_step_info(env_index) if self._episode_steps[env_index] else {}
        return self.observations[env_index].copy(), info

    def _get_state_arrays(self) -> State:
        return {
            "state": self.states,
            "rng_state": self._rng_states,
            "episode_steps": self._episode_steps,
            "observation": self.observations,
        }


@kernel
def _write_column(values: Ints | Mask, column: int, table: Floats) -> None:
    for row in range(len(values)):
        table[row, column] = values[row]


@functools.cache
def _create_kernels(module_name: str) -> tuple[Callable[..., None], Callable[..., None]]:
    # The kernels close over the module, which is part of their cache key.
    dynamics = importlib.import_module(module_name)

    def begin_episode(
        env_index: int,
        constants: Any,
        states: Floats,
        rng_states: RngState,
        episode_steps: Ints,
        observations: Observations,
    ) -> None:
        episode_steps[env_index] = 0
        dynamics.begin(states[env_index], constants, rng_states[env_index])
        dynamics.observe(states[env_index], constants, observations[env_index])

    def step_envs(
        action_indices: Ints,
        parameters: Floats,
        active: Mask,
        constants: Any,
        states: Floats,
        rng_states: RngState,
        episode_steps: Ints,
        observations: Observations,
        max_steps: int,
        autoreset: bool,
        offsets: Ints,  # [K + 1], the index of each action's first parameter
        bounds: Floats,  # [3, P]: low, high, and a buffer for the clipped parameters
        next_observations: Observations,
        rewards: Floats,
        terminated: Mask,
        truncated: Mask,
        success: Mask,
        ticks: Ints,
    ) -> None:
        if not len(action_indices) == len(parameters) == len(active) == len(states):
            raise ValueError("actions and active must have length num_envs")
        if parameters.shape[1] != offsets[-1]:
            raise ValueError("actions.parameters must have task.parameter_size columns")
        for i in range(len(states)):
            if not active[i]:
                continue
            state, rng_state, action_index = states[i], rng_states[i], action_indices[i]
            if not 0 <= action_index < len(offsets) - 1:
                raise ValueError("action_index must be in [0, task.actions)")
            if episode_steps[i] < 0:
                raise ValueError("step() was called before reset()")
            start, stop = offsets[action_index], offsets[action_index + 1]
            for j in range(start, stop):
                bounds[2, j] = clip(parameters[i, j], bounds[0, j], bounds[1, j])
            outcome = dynamics.advance(
                state, constants, rng_state, action_index, bounds[2, start:stop]
            )
            rewards[i], terminated[i], success[i], ticks[i] = outcome
            if not math.isfinite(rewards[i]):
                raise ValueError("the simulator's advance() returned a non-finite reward")
            episode_steps[i] += 1
            truncated[i] = episode_steps[i] >= max_steps
            dynamics.observe(state, constants, next_observations[i])
            if autoreset and (terminated[i] or truncated[i]):
                episode_steps[i] = 0
                dynamics.begin(state, constants, rng_state)
                dynamics.observe(state, constants, observations[i])
            else:
                for j in range(observations.shape[1]):
                    observations[i, j] = next_observations[i, j]

    # numba derives symbol names from `__qualname__`, so give each simulator's kernels their own.
    for function in (begin_episode, step_envs):
        function.__qualname__ = f"{module_name}.{function.__name__}"
    return kernel(begin_episode), kernel(step_envs)
