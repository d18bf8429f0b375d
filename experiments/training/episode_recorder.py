"""Records evaluation episodes for probes, with about one copy of their steps in memory."""

from collections import defaultdict, deque
from typing import Any

import numpy as np

from qablate.envs.base import BatchedEnv
from qablate.experiments.probes.base import MAX_BLOCK_BYTES, Episode, compute_step_bytes
from qablate.kernel import kernel
from qablate.task import Actions, Floats, Ints, Mask, Observations, Step

_INITIAL_BLOCK_STEPS = 16


class EpisodeRecorder:
    """Appends the steps of all sub-environments to blocks that are never reallocated.

    Call `record_states` before each step of `env`, and `record_outcomes` after it.
    """

    def __init__(self, env: BatchedEnv, with_infos: bool) -> None:
        self._env, self._with_infos = env, with_infos
        self._infos: dict[int, list[dict[str, Any]]] = defaultdict(list)  # by episode index
        self._full_blocks: deque[list[Any]] = deque()
        self._block = self._allocate_columns(_INITIAL_BLOCK_STEPS * len(env.observations))
        self._start = self._end = 0  # the latest step's range in `_block`

    def record_states(self, active: Mask, episode_indices: Ints) -> None:
        capacity = len(self._block[0])
        if self._end + len(active) > capacity:
            max_capacity = max(len(active), MAX_BLOCK_BYTES // compute_step_bytes(self._env))
            self._start_block(min(2 * capacity, max_capacity))
        self._start = self._end
        self._end = _write_states(
            self._start, active, episode_indices, self._env.observations, *self._block[:2]
        )
        if self._env.action_masks is not None:
            self._block[5][self._start : self._end] = self._env.action_masks[active]

    def record_outcomes(
        self, actions: Actions, step: Step, active: Mask, episode_indices: Ints
    ) -> None:
        _write_outcomes(self._start, active, *actions, step.rewards, *self._block[2:5])
        if self._with_infos:
            for env_index in np.flatnonzero(active).tolist():
                info = self._env.get_step_info(env_index)
                self._infos[int(episode_indices[env_index])].append(info)

    def pop_episodes(self, terminated: Floats) -> list[Episode]:
        """Return the episodes in index order, freeing each block once it has been copied.

        `terminated` has one entry per episode.
        """
        self._start_block(0)
        episode_indices = np.concatenate([block[0] for block in self._full_blocks])
        destinations = np.empty_like(episode_indices)
        destinations[np.argsort(episode_indices, kind="stable")] = np.arange(len(destinations))
        columns = self._allocate_columns(len(destinations))[1:]
        while self._full_blocks:
            block = self._full_blocks.popleft()
            block_destinations, destinations = np.split(destinations, [len(block[0])])
            for column, values in zip(columns, block[1:], strict=True):
                column[block_destinations] = values
        ends = np.cumsum(np.bincount(episode_indices)).tolist()
        episodes = []
        for index, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            observations, choices, parameters, rewards, masks = (c[start:end] for c in columns)
            episodes.append(
                Episode(
                    observations,
                    choices,
                    parameters,
                    rewards,
                    bool(terminated[index]),
                    masks if self._env.task.has_action_mask else None,
                    self._infos.get(index),
                )
            )
        return episodes

    def _start_block(self, capacity: int) -> None:
        self._full_blocks.append([column[: self._end] for column in self._block])
        self._block, self._end = self._allocate_columns(capacity), 0

    def _allocate_columns(self, capacity: int) -> list[Any]:
        """Return arrays for episode indices, observations, choices, parameters, rewards, masks."""
        task = self._env.task
        return [
            np.empty(capacity, np.int64),
            np.empty((capacity, task.observation_size), self._env.observations.dtype),
            np.empty(capacity, np.int64),
            np.empty((capacity, task.parameter_size)),
            np.empty(capacity),
            np.empty((capacity, task.actions * task.has_action_mask), np.bool_),
        ]


@kernel
def _write_states(
    position: int,
    active: Mask,
    episode_indices: Ints,
    observations: Observations,
    block_episode_indices: Ints,
    block_observations: Observations,
) -> int:
    """Copy the active sub-environments to the block from `position` on, and return the end."""
    for env_index in range(len(active)):
        if active[env_index]:
            block_episode_indices[position] = episode_indices[env_index]
            for j in range(observations.shape[1]):
                block_observations[position, j] = observations[env_index, j]
            position += 1
    return position


@kernel
def _write_outcomes(
    position: int,
    active: Mask,
    choices: Ints,
    parameters: Floats,
    rewards: Floats,
    block_choices: Ints,
    block_parameters: Floats,
    block_rewards: Floats,
) -> None:
    """Complete the rows that `_write_states` wrote from `position` on."""
    for env_index in range(len(active)):
        if active[env_index]:
            block_choices[position] = choices[env_index]
            block_rewards[position] = rewards[env_index]
            for j in range(parameters.shape[1]):
                block_parameters[position, j] = parameters[env_index, j]
            position += 1
