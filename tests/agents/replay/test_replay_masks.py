"""Compares the action masks of a sampled batch with those in a list of transitions."""

import dataclasses

import numpy as np
import pytest

from qablate.agents.common.policy_buffers import PolicyBuffers
from qablate.agents.replay.buffer import ReplayBuffer, ReplayConfig
from qablate.task import Step
from tests.agents.builders import create_unit_task


def create_buffer(config, task):
    return ReplayBuffer(config, task, [0], np.ones(1), np.ones(1))


@pytest.mark.parametrize("action_count", [3, 16, 32, 45])
@pytest.mark.parametrize("n_step", [1, 3])
def test_a_batch_has_the_masks_of_its_first_state_and_its_bootstrap_state(action_count, n_step):
    task = dataclasses.replace(create_unit_task(1, [0] * action_count), has_action_mask=True)
    config, rng, active = ReplayConfig(20, 200, n_step=n_step), np.random.default_rng(0), [True]
    buffer, buffers, active = create_buffer(config, task), PolicyBuffers(task, 1), np.array(active)
    masks_by_state, state = rng.random((200, 1, action_count)) < 0.5, 0
    for t in range(50):
        buffers.write_inputs(np.array([[state]]), masks_by_state[state])
        truncated = t % 7 == 0
        fields = (np.float32([state + 1]), 0.0, False, truncated, False, 1)
        step = Step(*(np.array([value]) for value in fields))
        buffer.bind_add(buffers, step, active, masks_by_state[state + 1])()
        state += 1 + truncated
    restored = create_buffer(config, task)
    restored.restore(0, buffer.save(0))
    restored.update_mask[:] = True
    restored.bind_sample()()

    batch = restored.batch
    states, next_states = batch.observations[0, :, 0], batch.next_observations[0, :, 0]
    assert set(next_states - states) == set(range(1, n_step + 1))
    np.testing.assert_equal(batch.action_masks[0], masks_by_state[states.astype(int), 0])
    np.testing.assert_equal(batch.next_action_masks[0], masks_by_state[next_states.astype(int), 0])


@pytest.mark.parametrize(("has_action_mask", "expected"), [(False, 16), (True, 16 + 256)])
def test_masks_take_two_bits_per_action_and_transition(has_action_mask, expected):
    task = dataclasses.replace(create_unit_task(1, [0] * 1024), has_action_mask=has_action_mask)
    config = ReplayConfig(capacity=9, batch_size=1)
    assert sum(ring.nbytes for ring in create_buffer(config, task).storage[:3]) == 10 * expected
    assert ReplayBuffer.estimate_lane_bytes(config, task) == 10 * expected
