"""The Gymnasium interface of a simulator: `Env` and `VectorEnv`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from qablate.envs.base import Frame, Info, compute_slices
from qablate.envs.simulators.base import load_simulator
from qablate.envs.simulators.batched_env import SimulatorBatchedEnv
from qablate.envs.simulators.spaces import create_action_space, create_observation_space
from qablate.task import Actions, Floats, Mask, Observations

_MAX_INT64 = np.iinfo(np.int64).max


class SimulatorEnv(gymnasium.Env[Observations, Any]):
    """One instance of a simulator. It has no time limit: `gymnasium.make` adds that.

    Args:
        simulator: The `module:Class` of a `Simulator`.
        render_mode: "rgb_array" or None.
        **kwargs: The simulator's fields.

    Attributes:
        task: The flattened spaces, with the nominal bounds by which agents scale observations.
    """

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, simulator: str, render_mode: str | None = None, **kwargs: Any) -> None:
        self._env = SimulatorBatchedEnv(
            load_simulator(simulator, kwargs), 1, _MAX_INT64, autoreset=False
        )
        self.task = task = self._env.task
        self.action_names = task.action_names
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self._env.simulator.frames_per_second}
        self.observation_space = create_observation_space(self._env.simulator)
        self.action_space = create_action_space(task)
        self._parameter_slices = (
            compute_slices(task.parameter_sizes) if task.parameter_size else None
        )
        self._actions, self._active = Actions.empty(1, task), np.ones(1, np.bool_)
        self._is_seeded = False

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observations, Info]:
        super().reset(seed=seed)
        _reset_sub_env(self, self._env, 0, seed, self._is_seeded)
        self._is_seeded = True
        return self._env.observations[0].copy(), {}

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, Info]:
        if self._parameter_slices is None:
            self._actions.choices[0] = action
        else:
            action_index, parameters = action
            self._actions.choices[0] = action_index
            parameter_slice = self._parameter_slices[action_index]
            self._actions.parameters[0, parameter_slice] = parameters[action_index]
        step = self._env.step(self._actions, self._active)
        observation, info = step.next_observations[0].copy(), self._env.get_step_info(0)
        return observation, step.rewards.item(), step.terminated.item(), False, info

    def render(self) -> Any:
        return self._env.render(0) if self.render_mode == "rgb_array" else None


class SimulatorVectorEnv(VectorEnv[Observations, Any, Any]):
    """`num_envs` instances of a simulator, with Gymnasium's default next-step autoreset.

    `max_episode_steps` is the time limit. The other arguments are those of `SimulatorEnv`.
    """

    metadata = SimulatorEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        simulator: str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        max_steps = max_episode_steps or _MAX_INT64
        self._env = SimulatorBatchedEnv(
            load_simulator(simulator, kwargs), num_envs, max_steps, autoreset=False
        )
        self.task = self._env.task
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = self.metadata | {"render_fps": self._env.simulator.frames_per_second}
        self.single_observation_space = create_observation_space(self._env.simulator)
        self.single_action_space = create_action_space(self.task)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._actions, self._active = Actions.empty(num_envs, self.task), np.ones(num_envs, bool)
        self._is_seeded = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: Info | None = None
    ) -> tuple[Observations, Info]:
        """Reset the sub-environments in `options["reset_mask"]`, or all of them.

        An integer `seed` gives sub-environment i the seed `seed + i`.
        """
        if isinstance(seed, int):
            super().reset(seed=seed)
            seed = [seed + env_index for env_index in range(self.num_envs)]
        reset_mask = (options or {}).get("reset_mask", np.ones(self.num_envs))
        for env_index in np.flatnonzero(reset_mask).tolist():
            env_seed = seed[env_index] if seed else None
            _reset_sub_env(self, self._env, env_index, env_seed, self._is_seeded[env_index])
            self._is_seeded[env_index] = self._active[env_index] = True
        return self._env.observations.copy(), {}

    def step(self, actions: Any) -> tuple[Observations, Floats, Mask, Mask, Info]:
        if self.task.parameter_size:
            actions, parameters = actions
            np.concatenate(parameters, axis=1, out=self._actions.parameters)
        self._actions.choices[:] = actions
        active = self._active
        for env_index in (~active).nonzero()[0].tolist():
            self._env.begin_episode(env_index)
        step = self._env.step(self._actions, active)
        terminated, truncated = step.terminated & active, step.truncated & active
        self._active = ~(terminated | truncated)
        info = {"ticks": step.ticks * active, "_ticks": active}
        if self._env.reports_success:
            info |= {"is_success": step.success & active, "_is_success": active}
        return self._env.observations.copy(), step.rewards * active, terminated, truncated, info

    def render(self) -> tuple[Frame, ...] | None:
        if self.render_mode != "rgb_array":
            return None
        return tuple(map(self._env.render, range(self.num_envs)))


def _reset_sub_env(
    interface: SimulatorEnv | SimulatorVectorEnv,
    env: SimulatorBatchedEnv,
    env_index: int,
    seed: int | None,
    is_seeded: bool,
) -> None:
    """Without a `seed`, continue the RNG state if `is_seeded`; otherwise sample a seed."""
    if seed is not None:
        env.reset(env_index, seed)
    elif is_seeded:
        env.begin_episode(env_index)
    else:
        env.reset(env_index, int(interface.np_random.integers(_MAX_INT64)))
