"""A first-in, first-out replay buffer for each lane of a stack."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qablate.agents.common.policy_buffers import PolicyBuffers, get_mask_size
from qablate.agents.common.schedules import Schedule
from qablate.agents.common.step_counters import STEPS, create_step_counters
from qablate.agents.replay.packed_masks import count_words
from qablate.agents.replay.storage import (
    FIRST_MASK_BIT,
    TRUNCATIONS,
    ReplayBufferSamples,
    ReplayStorage,
    gather_batch,
    sample_indices,
    store_action_masks,
    store_transition,
)
from qablate.calls import Call, CallSequence
from qablate.kernel import kernel
from qablate.rng import RngState, create_rng_states
from qablate.task import Floats, Ints, Mask, Observations, State, Step, Task


class Prioritization(NamedTuple):
    alpha: float  # the exponent of the priorities
    beta: float | Schedule  # the exponent of the importance weights


@dataclass(frozen=True)
class ReplayConfig:
    capacity: int
    batch_size: int
    actor_output_size: int = 0
    first_update: int = 1  # the step count at which sampling starts
    train_every: int = 1  # in steps
    n_step: int = 1
    reward_clip: float = np.inf
    contiguous: bool = False
    prioritization: Prioritization | None = None


class ReplayBuffer:
    """Samples uniformly, or in contiguous blocks.

    An update runs the call from `bind_sample`, then traced code that reads `batch` and replaces
    `batch_priorities`, and then the call from `bind_priority_update`. Both calls apply to the
    lanes in `update_mask`. Only a subclass has priorities.
    """

    def __init__(
        self,
        config: ReplayConfig,
        task: Task,
        seeds: Sequence[int],
        gammas: Floats,
        reward_scales: Floats,
    ) -> None:
        """`gammas` [S] and `reward_scales` [S] are kept by reference, and applied to each batch."""
        self.config, self._gammas = config, gammas
        lane_count, observation_size = len(seeds), task.observation_size
        self.counters = create_step_counters(lane_count, extra_column_count=1)
        self.rng_states = create_rng_states(seeds, "replay")
        self.update_mask, self.first_update_mask = np.zeros((2, lane_count), bool)

        shape = (lane_count, config.capacity + 1)
        self.storage = ReplayStorage(
            observations=np.zeros((*shape, observation_size), task.observation_dtype),
            float_fields=np.zeros((*shape, 1 + config.actor_output_size), np.float32),
            int_fields=np.zeros((*shape, _count_int_fields(task)), np.int32),
            final_observations=np.zeros((*shape, observation_size), task.observation_dtype),
        )

        def allocate_batch(*shape: int, dtype: type = np.float32) -> NDArray[Any]:
            return np.zeros((lane_count, config.batch_size, *shape), dtype)

        self.batch = ReplayBufferSamples(
            observations=allocate_batch(observation_size),
            choices=allocate_batch(dtype=np.int32),
            parameters=allocate_batch(config.actor_output_size),
            rewards=allocate_batch(),
            discounts=allocate_batch(),
            next_observations=allocate_batch(observation_size),
            action_masks=allocate_batch(get_mask_size(task), dtype=bool),
            next_action_masks=allocate_batch(get_mask_size(task), dtype=bool),
            reward_scale=reward_scales,
        )
        self.batch_indices = allocate_batch(dtype=np.int64)
        self.batch_priorities: Any = ()

    @classmethod
    def estimate_lane_bytes(cls, config: ReplayConfig, task: Task) -> int:
        observation_bytes = task.observation_size * task.observation_dtype.itemsize
        field_count = 1 + config.actor_output_size + _count_int_fields(task)
        return (config.capacity + 1) * (observation_bytes + 4 * field_count)

    def bind_add(
        self, buffers: PolicyBuffers, step: Step, active: Mask, next_action_masks: Mask | None
    ) -> Call:
        """Return a call that stores the actions in `buffers` with their result `step`.

        It sets `update_mask` to the lanes that have an update scheduled, and `first_update_mask` to
        those for which it is the first.
        """
        store_transitions = functools.partial(
            _store_and_schedule,
            self.storage,
            self.counters,
            buffers.observations,
            buffers.action_indices,
            buffers.actor_outputs,
            step,
            active,
            self.config.first_update,
            self.config.train_every,
            self.update_mask,
            self.first_update_mask,
        )
        if next_action_masks is None:
            return store_transitions
        store_masks = functools.partial(
            store_action_masks,
            self.storage.int_fields,
            self.counters,
            active,
            buffers.action_masks,
            next_action_masks,
        )
        return CallSequence(store_masks, store_transitions)

    def bind_sample(self) -> Call:
        """Return a call that fills `batch_indices` and `batch`."""
        config = self.config
        return functools.partial(
            _sample_batches,
            self.storage,
            self.counters,
            self.rng_states,
            self.update_mask,
            config.prioritization is None,
            config.contiguous,
            self.batch_indices,
            config.n_step,
            self._gammas,
            float(config.reward_clip),
            self.batch,
        )

    def compute_importance_weights(self, batch_priorities: Any) -> Tensor | float:
        """Traced. The weights [B] of the transitions' losses."""
        return 1.0

    def compute_priorities(self, batch_priorities: Any, td_errors: Tensor) -> Any:
        """Traced. The value of `batch_priorities` after an update with `td_errors` [B]."""
        return batch_priorities

    def bind_priority_update(self) -> Call:
        """Return a call that stores `batch_priorities` for the transitions of the last batch."""
        return CallSequence()

    def get_warmup_data(self, lane: int) -> tuple[Observations, Floats]:
        """The observations and clipped rewards of `lane`, at the step of its first update."""
        slots, reward_clip = slice(self.config.first_update), self.config.reward_clip
        rewards = self.storage.float_fields[lane, slots, 0]
        return self.storage.observations[lane, slots], rewards.clip(-reward_clip, reward_clip)

    def save(self, lane: int) -> State:
        step_count, truncation_count = self.counters[lane, [STEPS, TRUNCATIONS]]
        used_slot_counts = (step_count + 1, step_count, step_count, truncation_count)
        rings = zip(ReplayStorage._fields, self.storage, used_slot_counts, strict=True)
        return {f"replay.{name}": ring[lane, :count] for name, ring, count in rings} | {
            "replay.counters": self.counters[lane],
            "replay.rng": self.rng_states[lane],
        }

    def restore(self, lane: int, state: State) -> None:
        self.counters[lane], self.rng_states[lane] = state["replay.counters"], state["replay.rng"]
        for name, ring in self.storage._asdict().items():
            saved_slots = state[f"replay.{name}"]
            ring[lane, : len(saved_slots)] = saved_slots


def _count_int_fields(task: Task) -> int:
    return count_words(FIRST_MASK_BIT + 2 * get_mask_size(task))


@kernel
def _store_and_schedule(
    storage: ReplayStorage,
    counters: Ints,
    observations: Observations,
    action_indices: Ints,
    actor_outputs: Floats,
    step: Step,
    active: Mask,
    first_update: int,
    train_every: int,
    update_mask: Mask,
    first_update_mask: Mask,
) -> None:
    for lane in range(len(active)):
        update_mask[lane] = first_update_mask[lane] = False
        if active[lane]:
            store_transition(
                storage, counters, lane, observations, action_indices, actor_outputs, step
            )
            elapsed_steps = counters[lane, STEPS] - first_update
            update_mask[lane] = elapsed_steps >= 0 and elapsed_steps % train_every == 0
            first_update_mask[lane] = elapsed_steps == 0


@kernel
def _sample_batches(
    storage: ReplayStorage,
    counters: Ints,
    rng_states: RngState,
    update_mask: Mask,
    needs_indices: bool,
    contiguous: bool,
    batch_indices: Ints,
    n_step: int,
    gammas: Floats,
    reward_clip: float,
    batch: ReplayBufferSamples,
) -> None:
    """Unless `needs_indices`, the caller has already filled `batch_indices`."""
    slot_count = storage.int_fields.shape[1]
    for lane in range(len(update_mask)):
        if update_mask[lane]:
            indices, step_count = batch_indices[lane], counters[lane, STEPS]
            if needs_indices:
                sample_indices(rng_states[lane], step_count, slot_count, contiguous, indices)
            gamma, scale = gammas[lane], batch.reward_scale[lane]
            gather_batch(storage, counters, lane, indices, n_step, gamma, reward_clip, scale, batch)
