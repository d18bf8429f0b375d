"""Compares the replay buffer and the sum tree with naive implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qablate.agents.dqn import DQN, DQNSettings
from qablate.agents.replay.buffer import ReplayBuffer, ReplayConfig
from qablate.agents.replay.storage import gather_batch, sample_indices, store_transition
from qablate.agents.replay.sum_tree import (
    add_max_priority,
    create_sum_trees,
    sample_stratified,
    set_priorities,
)
from qablate.rng import create_rng_state, sample_unit
from qablate.task import Step
from tests.agents.builders import create_unit_task

# (terminated, truncated)
NOT_ENDED, TERMINATED, TRUNCATED, BOTH = (False, False), (True, False), (False, True), (True, True)


def create_buffer(config, task, lane_count=1):
    return ReplayBuffer(config, task, range(lane_count), np.ones(lane_count), np.ones(lane_count))


def fill_buffer(buffer, end_flags):
    """Store one transition per item of `end_flags` in lane 0, and return them as a list."""
    transitions, observation = [], 0
    for t, flags in enumerate(end_flags):
        next_observation = observation + 1
        transitions.append((observation, t % 3, t / 4, t - 5.0, next_observation, *flags))
        step_fields = ([next_observation], t - 5.0, *flags, False, 1)
        step = Step(*(np.array([value]) for value in step_fields))
        action_fields = (np.array([[observation]]), np.array([t % 3]), np.array([[t / 4]]))
        store_transition(buffer.storage, buffer.counters, 0, *action_fields, step)
        observation = next_observation + 2 * any(flags)
    return transitions


@given(
    end_flags=st.lists(
        st.sampled_from([NOT_ENDED, NOT_ENDED, TERMINATED, TRUNCATED, BOTH]),
        min_size=1,
        max_size=40,
    ),
    capacity=st.integers(1, 12),
    n_step=st.integers(1, 4),
)
def test_a_batch_matches_a_list_and_never_spans_two_episodes(end_flags, capacity, n_step):
    task = create_unit_task(1, [1], np.uint8)
    config = ReplayConfig(capacity, min(capacity, len(end_flags)), actor_output_size=1)
    original = create_buffer(config, task)
    transitions = fill_buffer(original, end_flags)[-capacity:]
    buffer = create_buffer(config, task, lane_count=2)
    buffer.restore(1, original.save(0))

    indices, batch = buffer.batch_indices[1], buffer.batch
    sample_indices(create_rng_state(0), len(end_flags), capacity + 1, True, indices)
    gather_batch(buffer.storage, buffer.counters, 1, indices, n_step, 0.5, 3.0, 10.0, batch)

    for i, (observation, action_index, parameter, *_) in enumerate(transitions):
        window = []
        for transition in transitions[i : i + n_step]:
            window.append(transition)
            if any(transition[-2:]):
                break
        *_, next_observation, terminated, _ = window[-1]
        reward_sum = sum(0.5**k * 10 * np.clip(item[3], -3, 3) for k, item in enumerate(window))
        discount = 0 if terminated else 0.5 ** len(window)
        expected = [observation, action_index, parameter, reward_sum, discount]
        assert [array[1, i].item() for array in batch[:5]] == expected
        assert terminated or batch.next_observations[1, i] == next_observation


@pytest.mark.parametrize(("step_count", "valid_slots"), [(3, [0, 1, 2]), (8, [3, 4, 5, 0, 1])])
def test_uniform_sampling_is_uniform_over_the_valid_slots(step_count, valid_slots):
    indices = np.zeros(5000, np.int64)
    sample_indices(create_rng_state(0), step_count, 6, False, indices)
    assert set(indices) == set(valid_slots)
    assert stats.chisquare(np.bincount(indices)[valid_slots]).pvalue > 0.01


def test_contiguous_sampling_returns_every_valid_block():
    rng_state, indices, blocks = create_rng_state(0), np.zeros(3, np.int64), set()
    for _ in range(50):
        sample_indices(rng_state, 8, 6, True, indices)
        blocks.add(tuple(indices))
    assert blocks == {(3, 4, 5), (4, 5, 0), (5, 0, 1)}


def test_a_million_uint8_transitions_fit_in_200_megabytes():
    task = create_unit_task(128, [0] * 18, np.uint8)
    storage = create_buffer(ReplayConfig(capacity=2**20, batch_size=1), task).storage
    used_bytes = storage.observations.nbytes + storage.float_fields.nbytes
    used_bytes += storage.int_fields.nbytes
    settings = DQNSettings(replay_size=2**20, hidden=[512, 256, 256])
    assert used_bytes <= DQN.lane_bytes(settings, task) < 200e6


@pytest.mark.parametrize("slot_count", [2, 5, 8, 37])
def test_the_sum_tree_matches_a_cumulative_sum(slot_count):
    rng, batch_size = np.random.default_rng(0), 4
    (tree,) = create_sum_trees(1, slot_count)
    expected, max_priority = np.zeros(slot_count), 1.0
    rng_state, reference_rng_state = create_rng_state(1), create_rng_state(1)
    indices, priorities = np.zeros(batch_size, np.int64), np.zeros(batch_size, np.float32)
    for t in range(200):
        add_max_priority(tree, t % slot_count, (t + 1) % slot_count)
        expected[t % slot_count], expected[(t + 1) % slot_count] = max_priority, 0

        sample_stratified(tree, rng_state, indices, priorities)
        offsets = [
            (i + sample_unit(reference_rng_state)) / batch_size * expected.sum()
            for i in range(batch_size)
        ]
        assert indices.tolist() == expected.cumsum().searchsorted(offsets, side="right").tolist()
        assert priorities.tolist() == expected[indices].tolist()

        new_priorities = rng.exponential(size=batch_size).astype(np.float32)
        set_priorities(tree, indices, new_priorities)
        expected[indices], max_priority = new_priorities, max(max_priority, new_priorities.max())
