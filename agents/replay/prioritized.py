"""Proportional prioritized experience replay (Schaul et al. 2016)."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from qablate.agents.common.policy_buffers import PolicyBuffers
from qablate.agents.common.schedules import create_schedule_table, get_schedule_value
from qablate.agents.common.step_counters import STEPS
from qablate.agents.replay.buffer import ReplayBuffer, ReplayConfig
from qablate.agents.replay.sum_tree import (
    add_max_priority,
    create_sum_trees,
    get_tree_size,
    sample_stratified,
    set_priorities,
)
from qablate.calls import Call, CallSequence
from qablate.kernel import kernel
from qablate.rng import RngState
from qablate.task import Floats, Ints, Mask, State, Step, Task

# Added to abs(td_error) so that every sampling probability is positive.
PRIORITY_EPSILON = 1e-6


class BatchPriorities(NamedTuple):
    """Numpy arrays with a leading lane axis, or one lane's tensors in a traced method."""

    priorities: Any  # [B], already raised to the power alpha
    beta: Any  # the current value of the schedule


class PrioritizedReplayBuffer(ReplayBuffer):
    """Samples each transition with a probability proportional to abs(td_error) ** alpha."""

    batch_priorities: BatchPriorities

    def __init__(
        self,
        config: ReplayConfig,
        task: Task,
        seeds: Sequence[int],
        gammas: Floats,
        reward_scales: Floats,
    ) -> None:
        super().__init__(config, task, seeds, gammas, reward_scales)
        assert config.prioritization
        lane_count = len(seeds)
        self._alpha = config.prioritization.alpha
        self._beta_table = create_schedule_table([config.prioritization.beta] * lane_count)
        self._slot_count = config.capacity + 1
        self._trees = create_sum_trees(lane_count, self._slot_count)
        self.batch_priorities = BatchPriorities(
            np.ones((lane_count, config.batch_size), np.float32), np.ones(lane_count, np.float32)
        )

    @classmethod
    def estimate_lane_bytes(cls, config: ReplayConfig, task: Task) -> int:
        return super().estimate_lane_bytes(config, task) + 8 * get_tree_size(config.capacity + 1)

    def bind_add(
        self, buffers: PolicyBuffers, step: Step, active: Mask, next_action_masks: Mask | None
    ) -> Call:
        prioritize = functools.partial(
            _add_max_priorities, self._trees, self.counters, self._slot_count, active
        )
        return CallSequence(prioritize, super().bind_add(buffers, step, active, next_action_masks))

    def bind_sample(self) -> Call:
        sample_indices = functools.partial(
            _sample_by_priority,
            self._trees,
            self.rng_states,
            self.update_mask,
            self._beta_table,
            self.counters,
            self.batch_indices,
            *self.batch_priorities,
        )
        return CallSequence(sample_indices, super().bind_sample())

    def compute_importance_weights(self, batch_priorities: BatchPriorities) -> Tensor:
        """(buffer size * probability) ** -beta, divided by its maximum over the batch."""
        priorities, beta = batch_priorities
        return (priorities.min() / priorities) ** beta

    def compute_priorities(
        self, batch_priorities: BatchPriorities, td_errors: Tensor
    ) -> BatchPriorities:
        priorities = (td_errors.abs() + PRIORITY_EPSILON) ** self._alpha
        return batch_priorities._replace(priorities=priorities)

    def bind_priority_update(self) -> Call:
        priorities = self.batch_priorities.priorities
        return functools.partial(
            _update_priorities, self._trees, self.update_mask, self.batch_indices, priorities
        )

    def save(self, lane: int) -> State:
        return super().save(lane) | {"replay.sum_tree": self._trees[lane]}

    def restore(self, lane: int, state: State) -> None:
        super().restore(lane, state)
        self._trees[lane] = state["replay.sum_tree"]


def select_buffer_type(config: ReplayConfig) -> type[ReplayBuffer]:
    return PrioritizedReplayBuffer if config.prioritization else ReplayBuffer


@kernel
def _add_max_priorities(trees: Floats, counters: Ints, slot_count: int, active: Mask) -> None:
    """Prioritize the slot of each active lane's next transition, before it is stored."""
    for lane in range(len(active)):
        if active[lane]:
            step_count = counters[lane, STEPS]
            add_max_priority(trees[lane], step_count % slot_count, (step_count + 1) % slot_count)


@kernel
def _sample_by_priority(
    trees: Floats,
    rng_states: RngState,
    update_mask: Mask,
    beta_table: Floats,
    counters: Ints,
    batch_indices: Ints,
    priorities: Floats,
    betas: Floats,
) -> None:
    for lane in range(len(update_mask)):
        if update_mask[lane]:
            sample_stratified(trees[lane], rng_states[lane], batch_indices[lane], priorities[lane])
            betas[lane] = get_schedule_value(beta_table, counters, lane)


@kernel
def _update_priorities(
    trees: Floats, update_mask: Mask, batch_indices: Ints, priorities: Floats
) -> None:
    for lane in range(len(update_mask)):
        if update_mask[lane]:
            set_priorities(trees[lane], batch_indices[lane], priorities[lane])
