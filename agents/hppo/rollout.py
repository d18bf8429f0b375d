"""H-PPO's rollout buffer of T steps per lane, and the kernels that fill and read it.

Kernels receive numpy arrays with a leading lane axis, and traced methods one lane's tensors.
"""

from typing import Any, NamedTuple

import numpy as np

from qablate.agents.common.policy_buffers import get_mask_size
from qablate.agents.common.softmax import find_best_action, sample_softmax
from qablate.agents.common.step_counters import STEPS, increment_counters
from qablate.kernel import kernel
from qablate.rng import RngState, sample_integer, sample_normal
from qablate.task import Floats, Ints, Mask, Observations, Step, Task


class ActionDistribution(NamedTuple):
    """A categorical distribution over actions, and a Gaussian over the scaled parameters."""

    logits: Any  # [S, K]
    means: Any  # [S, P]
    stds: Any  # [S, P]

    @classmethod
    def allocate(cls, row_count: int, task: Task) -> ActionDistribution:
        sizes = task.actions, task.parameter_size, task.parameter_size
        return cls(*(np.zeros((row_count, size), np.float32) for size in sizes))


class RolloutBufferSamples(NamedTuple):
    """The inputs of an update. Axis 1 has size T in a rollout, and B in a minibatch."""

    observations: Any  # [S, T, O]
    action_masks: Any  # [S, T, K], or [S, T, 0] on a task without masks
    action_indices: Any  # [S, T]
    parameters: Any  # [S, T, P], scaled and not clipped
    old_log_probs: Any  # [S, T, 2], of the action index and of its parameters
    advantages: Any  # [S, T]
    returns: Any  # [S, T]

    @classmethod
    def allocate(cls, lane_count: int, size: int, task: Task) -> RolloutBufferSamples:
        shape = (lane_count, size)
        return cls(
            observations=np.zeros((*shape, task.observation_size), task.observation_dtype),
            action_masks=np.ones((*shape, get_mask_size(task)), bool),
            action_indices=np.zeros(shape, np.int64),
            parameters=np.zeros((*shape, task.parameter_size), np.float32),
            old_log_probs=np.zeros((*shape, 2), np.float32),
            advantages=np.zeros(shape, np.float32),
            returns=np.zeros(shape, np.float32),
        )


class StepResults(NamedTuple):
    """The environment's outputs over a rollout."""

    next_observations: Observations  # [S, T, O]
    rewards: Floats  # [S, T], raw
    terminated: Mask  # [S, T]
    done: Mask  # [S, T], terminated or truncated

    @classmethod
    def allocate(cls, lane_count: int, size: int, task: Task) -> StepResults:
        shape = (lane_count, size)
        return cls(
            next_observations=np.zeros((*shape, task.observation_size), task.observation_dtype),
            rewards=np.zeros(shape),
            terminated=np.zeros(shape, bool),
            done=np.zeros(shape, bool),
        )


@kernel
def sample_and_store_actions(
    distribution: ActionDistribution,
    rng_states: RngState,
    observations: Observations,
    action_masks: Mask,
    active: Mask,
    counters: Ints,
    rollout: RolloutBufferSamples,
    action_indices: Ints,
    parameters: Floats,
) -> None:
    """Sample `action_indices` and scaled `parameters`, and store them in `rollout`."""
    for lane in np.flatnonzero(active):
        slot = counters[lane, STEPS] % rollout.action_indices.shape[1]
        logits, action_mask = distribution.logits[lane], action_masks[lane]
        action_indices[lane] = sample_softmax(logits, 1.0, action_mask, rng_states[lane])
        rollout.action_indices[lane, slot] = action_indices[lane]
        for j in range(parameters.shape[1]):
            noise = distribution.stds[lane, j] * sample_normal(rng_states[lane])
            parameter = distribution.means[lane, j] + noise
            parameters[lane, j] = rollout.parameters[lane, slot, j] = parameter
        for i in range(observations.shape[1]):
            rollout.observations[lane, slot, i] = observations[lane, i]
        for k in range(len(action_mask)):
            rollout.action_masks[lane, slot, k] = action_mask[k]


@kernel
def select_most_probable_actions(
    logits: Floats, action_masks: Mask, active: Mask, action_indices: Ints
) -> None:
    for row in np.flatnonzero(active):
        action_indices[row] = find_best_action(logits[row], action_masks[row])


@kernel
def store_step(
    step: Step, active: Mask, counters: Ints, results: StepResults, update_mask: Mask
) -> bool:
    """Store `step`, set `update_mask` where it completes a rollout, and return if any is set."""
    rollout_steps = results.rewards.shape[1]
    update_mask[:] = False
    for lane in np.flatnonzero(active):
        slot = counters[lane, STEPS] % rollout_steps
        done = step.terminated[lane] or step.truncated[lane]
        for i in range(step.next_observations.shape[1]):
            results.next_observations[lane, slot, i] = step.next_observations[lane, i]
        results.rewards[lane, slot] = step.rewards[lane]
        results.terminated[lane, slot] = step.terminated[lane]
        results.done[lane, slot] = done
        increment_counters(counters, int(lane), done)
        update_mask[lane] = slot == rollout_steps - 1
    return bool(update_mask.any())


@kernel
def compute_gae(
    rewards: Floats,
    values: Floats,
    next_values: Floats,
    terminated: Mask,
    done: Mask,
    gamma: float,
    trace_decay: float,
) -> Floats:
    """Generalized advantage estimates [T] (Schulman et al. 2016).

    A truncation ends the sum of TD errors, but unlike a termination it still bootstraps.
    """
    advantages, advantage = np.empty(len(rewards)), 0.0
    for t in range(len(rewards) - 1, -1, -1):
        td_error = rewards[t] + (0.0 if terminated[t] else gamma * next_values[t]) - values[t]
        advantage = td_error + (0.0 if done[t] else gamma * trace_decay * advantage)
        advantages[t] = advantage
    return advantages


@kernel
def sample_permutation(rng_state: RngState, permutation: Ints) -> None:
    """Fill `permutation` with its shuffled indices (inside-out Fisher-Yates)."""
    for i in range(len(permutation)):
        j = sample_integer(rng_state, i + 1)
        permutation[i] = permutation[j]
        permutation[j] = i


@kernel
def gather_minibatch(
    rollout: RolloutBufferSamples,
    permutations: Ints,
    start: int,
    update_mask: Mask,
    batch: RolloutBufferSamples,
) -> None:
    """Fill `batch` with the steps `permutations[lane, start : start + B]` of `rollout`."""
    for lane in np.flatnonzero(update_mask):
        for row in range(batch.action_indices.shape[1]):
            slot = permutations[lane, start + row]
            for i in range(batch.observations.shape[2]):
                batch.observations[lane, row, i] = rollout.observations[lane, slot, i]
            for k in range(batch.action_masks.shape[2]):
                batch.action_masks[lane, row, k] = rollout.action_masks[lane, slot, k]
            for j in range(batch.parameters.shape[2]):
                batch.parameters[lane, row, j] = rollout.parameters[lane, slot, j]
            for head in range(2):
                batch.old_log_probs[lane, row, head] = rollout.old_log_probs[lane, slot, head]
            batch.action_indices[lane, row] = rollout.action_indices[lane, slot]
            batch.advantages[lane, row] = rollout.advantages[lane, slot]
            batch.returns[lane, row] = rollout.returns[lane, slot]
