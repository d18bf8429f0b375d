"""Exploration under action masks, learning-rate schedules, and the units of `target_every`."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

from qablate.agents.base import Stack
from qablate.agents.dqn import DQN, DQNSettings
from qablate.agents.random_agent import RandomAgent
from tests.agents.builders import create_agent, create_unit_task
from tests.agents.toy_envs import ChainEnv, train_agent

SMALL_SETTINGS = {"hidden": [8], "batch_size": 4, "learning_starts": 5}


@pytest.mark.parametrize(
    ("agent_type", "fields", "expected_ratios"),
    [(RandomAgent, {}, [1, 1, 1]), (DQN, SMALL_SETTINGS | {"bins": 2, "epsilon": 1}, [1, 2, 4])],
)
def test_exploration_is_uniform_over_the_valid_actions_or_cells(
    agent_type, fields, expected_ratios
):
    task = dataclasses.replace(create_unit_task(1, [1, 0, 0, 1, 2, 0]), has_action_mask=True)
    agent, masks = create_agent(agent_type, task, **fields), np.bool_([[0, 1, 0, 1, 1, 0]])
    actions = [agent.act(np.zeros((1, 1)), np.ones(1, bool), masks).choices[0] for _ in range(700)]
    assert set(actions) == {1, 3, 4}
    expected_counts = 700 * np.array(expected_ratios) / sum(expected_ratios)
    assert stats.chisquare(np.bincount(actions)[[1, 3, 4]], expected_counts).pvalue > 0.01


def test_an_override_without_the_mask_keyword_does_not_support_masks():
    class PositionalDQN(DQN):
        def observe(self, step, active):
            super().observe(step, active)

    class ForwardingDQN(DQN):
        def observe(self, step, active, **masks):
            super().observe(step, active, **masks)

    assert not PositionalDQN.supports_action_masks
    assert ForwardingDQN.supports_action_masks


def create_stack(shared_fields, lane_fields):
    settings = [DQNSettings(**SMALL_SETTINGS | shared_fields | fields) for fields in lane_fields]
    seeds = [0] * len(settings)
    return DQN(Stack(ChainEnv.task, settings, seeds, "eager")), ChainEnv(seeds)


@pytest.mark.parametrize(("train_every", "updates_per_step"), [(1, 1), (3, 2), (8, 1)])
def test_target_every_in_steps_copies_the_weights_of_every_nth_step(train_every, updates_per_step):
    timing = {"train_every": train_every, "updates_per_step": updates_per_step}
    periods = [{"steps": 7}, {"updates": 2}, 2]
    agent, env = create_stack(timing, [{"target_every": period} for period in periods])
    online, target = [], []
    for _ in range(45):
        online.append(agent.save(0)["q.online.output.weight"].copy())
        target.append(agent.save(0)["q.target.output.weight"].copy())
        train_agent(agent, env, 1)
    # The update of a step reads the target network as the previous step left it.
    for previous_step in range(4, 45, train_every):
        np.testing.assert_equal(target[previous_step], online[previous_step // 7 * 7])
    np.testing.assert_equal(agent.weights(1), agent.weights(2))
    assert not np.array_equal(target[-1], target[0])


def test_the_learning_rate_follows_each_lanes_schedule():
    class LinearLossDQN(DQN):
        def loss(self, errors):
            return errors  # so the gradients of the output biases add up to 1

    rates = [{"start": 0.5, "end": 0.1, "steps": 10}, 0.25]
    settings = [DQNSettings(**SMALL_SETTINGS, optimizer="sgd", learning_rate=x) for x in rates]
    agent = LinearLossDQN(Stack(ChainEnv.task, settings, [0, 0], "eager"))
    train_agent(agent, ChainEnv([0, 0]), 12)
    totals = [-agent.weights(lane)["q.output.bias"].sum() for lane in range(2)]
    assert totals == pytest.approx([0.3 + 0.26 + 0.22 + 0.18 + 0.14 + 3 * 0.1, 8 * 0.25])
