"""The inner loop of training: select actions, step the environment, learn, and record the step."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from qablate.agents.base import Agent, BindableAgent
from qablate.call_compiler import CompiledCall
from qablate.calls import CallSequence
from qablate.envs.adapters.bindable_env import BindableEnv
from qablate.envs.base import BatchedEnv
from qablate.experiments.training.episode_statistics import EpisodeStatistics
from qablate.experiments.training.evaluation import bind_action_masks
from qablate.task import Mask

# Long enough to amortize loading a lane's weights and optimizer state into the CPU's cache.
_TIME_SLICE_NANOSECONDS = 4_000_000

type StepLoop = Callable[[Mask, float], None]
"""Steps the active lanes until `statistics` needs attention, or until a `perf_counter` deadline."""


def create_step_loop(agent: Agent[Any], env: BatchedEnv, statistics: EpisodeStatistics) -> StepLoop:
    """Return the fastest loop that `agent` and `env` support. All loops give the same results."""
    if isinstance(agent, BindableAgent) and agent.can_bind and isinstance(env, BindableEnv):
        return _CompiledLoop(agent, env, statistics)
    return functools.partial(_run_in_lockstep, agent, env, statistics)


def _run_in_lockstep(
    agent: Agent[Any], env: BatchedEnv, statistics: EpisodeStatistics, active: Mask, deadline: float
) -> None:
    """Step all lanes together, which amortizes the cost of the Python calls."""
    act, observe, step_env = bind_action_masks(agent.act, env), agent.observe, env.step
    if env.task.has_action_mask:
        observe = functools.partial(observe, next_action_masks=env.next_action_masks)  # type: ignore[call-arg]
    observations, get_time = env.observations, time.perf_counter
    recorded_step = None
    while True:
        step = step_env(act(observations, active), active)
        observe(step, active)
        if step is not recorded_step:
            recorded_step, record = step, statistics.bind_recorder(env, step, active)
        if record() or get_time() > deadline:
            return


class _CompiledLoop:
    """Gives each lane time slices in turn, in which native code repeats its step."""

    def __init__(
        self, agent: BindableAgent[Any], env: BindableEnv, statistics: EpisodeStatistics
    ) -> None:
        self._env = env
        self._lane_mask = mask = np.zeros(agent.lanes, np.bool_)
        actions, act = agent.bind_act(env.observations, mask, env.action_masks)
        step, step_env = env.bind_step(actions, mask)
        observe = agent.bind_observe(step, mask, env.next_action_masks)
        self._run_lane = CompiledCall(
            CallSequence(act, step_env, observe), statistics.bind_recorder(env, step, mask)
        )

    def __call__(self, active: Mask, deadline: float) -> None:
        """A lane that is due for evaluation waits for the others, to be evaluated with them."""
        lane_indices = np.flatnonzero(active).tolist()
        while lane_indices := [index for index in lane_indices if not self._run_time_slice(index)]:
            if time.perf_counter() > deadline:
                return

    def _run_time_slice(self, lane_index: int) -> bool:
        self._lane_mask.fill(False)
        self._lane_mask[lane_index] = True
        with self._env.select_sub_env(lane_index):
            return self._run_lane(_TIME_SLICE_NANOSECONDS)
