"""The ring buffers of experience replay, and the kernels that write and read one lane of them.

Each observation is stored once, in the task's dtype: a transition's next observation is in the
following slot. A terminated episode needs no final observation. That of a truncated episode goes
to a second ring, whose memory the operating system commits only when it is written.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qablate.agents.common.step_counters import FIRST_EXTRA_COLUMN, STEPS, increment_counters
from qablate.agents.replay.intrinsics import copy_elements, prefetch
from qablate.agents.replay.packed_masks import WORD_BITS, pack_mask, unpack_mask
from qablate.kernel import kernel
from qablate.rng import RngState, sample_integer
from qablate.task import Floats, Ints, Mask, Observations, Step

# Values of a transition's end code. For a truncation it is an index into `final_observations`.
NOT_ENDED, TERMINATED = -1, -2
TRUNCATIONS = FIRST_EXTRA_COLUMN  # the counter column that holds the number of truncations
FIRST_MASK_BIT = 2 * WORD_BITS  # in a slot of `int_fields`


class ReplayBufferSamples(NamedTuple):
    """A batch of B transitions, as one lane's tensors in a traced method.

    Kernels receive the same fields as numpy arrays with a leading lane axis.

    Attributes:
        observations: Raw observations [B, O].
        choices: Action indices [B].
        parameters: The actor's outputs [B, W] including exploration noise; W is 0 for DQN.
        rewards: Discounted sums [B] of up to `n_step` clipped and scaled rewards.
        discounts: gamma ** n for a sum of n rewards, or 0 after a termination; [B].
        next_observations: Raw observations [B, O] after the n steps.
        action_masks: The valid actions [B, K] at `observations`; [B, 0] on a task without masks.
        next_action_masks: The valid actions at `next_observations`, likewise.
        reward_scale: The scalar by which the rewards were multiplied.
    """

    observations: Any
    choices: Any
    parameters: Any
    rewards: Any
    discounts: Any
    next_observations: Any
    action_masks: Any
    next_action_masks: Any
    reward_scale: Any


class ReplayStorage(NamedTuple):
    """Arrays of shape [S, capacity + 1, ...]. The extra slot holds the newest next observation.

    Fields of one dtype share an array, so that reading a transition touches fewer cache lines.
    """

    observations: Observations
    float_fields: Floats  # the raw reward, then the actor's output
    int_fields: NDArray[np.int32]  # the action index, the end code, and both masks as bits
    final_observations: Observations  # of truncated episodes


@kernel
def store_transition(
    storage: ReplayStorage,
    counters: Ints,
    lane: int,
    observations: Observations,
    action_indices: Ints,
    actor_outputs: Floats,
    step: Step,
) -> None:
    slot_count = storage.int_fields.shape[1]
    slot = counters[lane, STEPS] % slot_count
    _copy_vector(observations[lane], storage.observations[lane, slot])
    _copy_vector(actor_outputs[lane], storage.float_fields[lane, slot, 1:])
    storage.float_fields[lane, slot, 0] = step.rewards[lane]
    if step.terminated[lane]:
        end_code = TERMINATED
    elif step.truncated[lane]:
        end_code = counters[lane, TRUNCATIONS] % slot_count
        _copy_vector(step.next_observations[lane], storage.final_observations[lane, end_code])
        counters[lane, TRUNCATIONS] += 1
    else:
        end_code = NOT_ENDED
        next_slot = (slot + 1) % slot_count
        _copy_vector(step.next_observations[lane], storage.observations[lane, next_slot])
    storage.int_fields[lane, slot, 0] = action_indices[lane]
    storage.int_fields[lane, slot, 1] = end_code
    increment_counters(counters, lane, end_code != NOT_ENDED)


@kernel
def store_action_masks(
    int_fields: NDArray[np.int32],
    counters: Ints,
    active: Mask,
    action_masks: Mask,
    next_action_masks: Mask,
) -> None:
    """Store the masks [S, K] of each active lane's next transition, before `store_transition`."""
    for lane in range(len(active)):
        if active[lane]:
            words = int_fields[lane, counters[lane, STEPS] % int_fields.shape[1]]
            pack_mask(action_masks[lane], words, FIRST_MASK_BIT)
            pack_mask(next_action_masks[lane], words, FIRST_MASK_BIT + action_masks.shape[1])


@kernel
def sample_indices(
    rng_state: RngState, step_count: int, slot_count: int, contiguous: bool, batch_indices: Ints
) -> None:
    """Fill `batch_indices` uniformly with replacement, or with one block of consecutive slots."""
    size = min(step_count, slot_count - 1)
    oldest_slot = (step_count - size) % slot_count
    start = sample_integer(rng_state, size - len(batch_indices) + 1) if contiguous else 0
    for i in range(len(batch_indices)):
        slot = oldest_slot + (start + i if contiguous else sample_integer(rng_state, size))
        batch_indices[i] = slot - slot_count if slot >= slot_count else slot


@kernel
def gather_batch(
    storage: ReplayStorage,
    counters: Ints,
    lane: int,
    batch_indices: Ints,
    n_step: int,
    gamma: float,
    reward_clip: float,
    reward_scale: float,
    batch: ReplayBufferSamples,
) -> None:
    """Fill `lane` of `batch`. An n-step return stops at the episode's end or the newest step."""
    observations, float_fields, int_fields, final_observations = storage
    slot_count, size = observations.shape[1:]
    float_count, int_count = float_fields.shape[2], int_fields.shape[2]
    output_size = float_count - 1
    batch_size, mask_size = batch.action_masks.shape[1:]
    write_slot, first_slot = counters[lane, STEPS] % slot_count, lane * slot_count
    # A large buffer does not fit in the CPU's cache, so overlap the cache misses of the batch.
    for i in range(batch_size):
        flat_slot = first_slot + batch_indices[i]
        prefetch(observations, flat_slot * size)
        prefetch(observations, (flat_slot + 2) * size - 1)
        prefetch(float_fields, flat_slot * float_count)
        prefetch(int_fields, flat_slot * int_count)
    for i in range(batch_size):
        slot, row = batch_indices[i], lane * batch_size + i
        flat_slot = first_slot + slot
        batch.choices.flat[row] = int_fields.flat[flat_slot * int_count]
        copy_elements(observations, flat_slot * size, batch.observations, row * size, size)
        if output_size:
            start = flat_slot * float_count + 1
            copy_elements(float_fields, start, batch.parameters, row * output_size, output_size)
        reward_sum, discount, end_code, last_slot = 0.0, 1.0, NOT_ENDED, flat_slot
        for _ in range(n_step):
            last_slot = first_slot + slot
            reward = float_fields.flat[last_slot * float_count]
            reward_sum += discount * min(max(reward, -reward_clip), reward_clip)
            discount *= gamma
            end_code = int_fields.flat[last_slot * int_count + 1]
            slot = slot + 1 if slot + 1 < slot_count else 0
            if slot == write_slot or end_code != NOT_ENDED:
                break
        batch.rewards.flat[row] = reward_sum * reward_scale
        batch.discounts.flat[row] = discount * (end_code != TERMINATED)
        if mask_size:
            first_bit = flat_slot * int_count * WORD_BITS + FIRST_MASK_BIT
            unpack_mask(int_fields, first_bit, batch.action_masks, row)
            first_bit = last_slot * int_count * WORD_BITS + FIRST_MASK_BIT + mask_size
            unpack_mask(int_fields, first_bit, batch.next_action_masks, row)
        if end_code >= 0:
            start = (first_slot + end_code) * size
            copy_elements(final_observations, start, batch.next_observations, row * size, size)
        else:  # after a termination this observation is unrelated, but its discount is 0
            start = (first_slot + slot) * size
            copy_elements(observations, start, batch.next_observations, row * size, size)


@kernel
def _copy_vector(source: NDArray[Any], target: NDArray[Any]) -> None:
    for j in range(len(source)):  # several times faster than numba's slice assignment
        target[j] = source[j]
