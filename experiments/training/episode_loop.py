"""Runs an evaluation episode of one sub-environment in a compiled loop."""

import functools
from collections.abc import Callable

import numpy as np

from qablate.agents.common.policy_buffers import BindablePolicy
from qablate.call_compiler import CompiledCall
from qablate.calls import CallSequence
from qablate.envs.adapters.bindable_env import BindableEnv
from qablate.kernel import kernel
from qablate.task import Floats, Ints, Mask

OUTCOME_SIZE = 4  # an episode's return, success, termination flag and length
_NANOSECONDS_PER_HEARTBEAT = 50_000_000


class EpisodeLoop:
    """Avoids the Python overhead of a step, which few parallel episodes do not amortize."""

    def __init__(self, policy: BindablePolicy, env: BindableEnv) -> None:
        num_envs = len(env.observations)
        self._env, self._mask = env, np.zeros(num_envs, np.bool_)
        self._returns, self._outcomes = np.zeros(num_envs), np.zeros((1, OUTCOME_SIZE))
        actions, act = policy.bind(env.observations, self._mask, env.action_masks)
        step, step_env = env.bind_step(actions, self._mask)
        episode_indices, done_indices = np.zeros((2, num_envs), np.int64)
        count_done = functools.partial(
            accumulate_returns,
            step.rewards if env.raw_rewards is None else env.raw_rewards,
            *step[2:5],
            self._mask,
            episode_indices,
            self._returns,
            self._outcomes,
            done_indices,
        )
        self._run_steps = CompiledCall(CallSequence(act, step_env), count_done)

    def finish_episode(self, env_index: int, send_heartbeat: Callable[[], None]) -> Floats:
        """Run the episode that the sub-environment has begun, and return its outcome."""
        for array in (self._mask, self._returns, self._outcomes):
            array.fill(0)
        self._mask[env_index], is_done = True, False
        while not is_done:
            with self._env.select_sub_env(env_index):
                is_done = self._run_steps(_NANOSECONDS_PER_HEARTBEAT)
            send_heartbeat()
        return self._outcomes[0]


@kernel
def accumulate_returns(
    rewards: Floats,
    terminated: Mask,
    truncated: Mask,
    success: Mask,
    active: Mask,
    episode_indices: Ints,
    returns: Floats,
    outcomes: Floats,
    done_indices: Ints,
) -> int:
    """Add `rewards` to `returns`, and write each finished episode to `outcomes`.

    Returns the number of finished episodes, whose sub-environments are listed in `done_indices`.
    """
    done_count = 0
    for env_index in range(len(active)):
        if active[env_index]:
            returns[env_index] += rewards[env_index]
            episode = episode_indices[env_index]
            outcomes[episode, 3] += 1
            if terminated[env_index] or truncated[env_index]:
                outcomes[episode, 0] = returns[env_index]
                outcomes[episode, 1] = success[env_index]
                outcomes[episode, 2] = terminated[env_index]
                returns[env_index] = 0.0
                done_indices[done_count] = env_index
                done_count += 1
    return done_count
