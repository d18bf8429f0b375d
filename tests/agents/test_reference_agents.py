"""Compares the agents' updates with torch.nn reference implementations, in every mode."""

import numpy as np
import pytest
import torch

from qablate.agents.dqn import DQN
from qablate.agents.pdqn import PDQN
from tests.agents.builders import (
    MODES,
    assert_weights_close,
    create_agent,
    create_unit_task,
    set_weights,
    update_with_batch,
)
from tests.agents.reference_agents import MLP, Critic, DuelingMLP, Learner, update_dqn, update_pdqn

STATE_SIZE, BATCH_SIZE = 5, 40


def sample_batch(action_count, parameter_size=0):
    return {
        "observations": torch.randn(BATCH_SIZE, STATE_SIZE),
        "choices": torch.randint(action_count, (BATCH_SIZE,)),
        "parameters": torch.randn(BATCH_SIZE, parameter_size),
        "rewards": 2 * torch.randn(BATCH_SIZE),
        "discounts": 0.9 * (torch.rand(BATCH_SIZE) < 0.8),
        "next_observations": torch.randn(BATCH_SIZE, STATE_SIZE),
    }


def load_reference_weights(train_state, reference):
    online, target = reference.get_weights()
    set_weights(train_state.online, online)
    set_weights(train_state.target, target)


def assert_matches_reference(train_state, reference):
    online, target = reference.get_weights()
    assert_weights_close(train_state.online, online, 2e-5)
    assert_weights_close(train_state.target, target, 2e-5)


def assert_dqn_matches_reference(mode, action_count, **fields):
    torch.manual_seed(0)
    fields |= {"hidden": [33, 36], "batch_size": BATCH_SIZE, "learning_rate": 0.003}
    task = create_unit_task(STATE_SIZE, [0] * action_count)
    agent = create_agent(DQN, task, [0, 1], mode, **fields)
    settings = agent.settings
    network = (DuelingMLP if settings.dueling else MLP)(STATE_SIZE, 33, 36, action_count)
    reference = Learner(
        network, 0.003, settings.clip_norm, settings.tau or 1.0, settings.target_every or 1
    )
    load_reference_weights(agent.train_states["q"], reference)
    assert agent.parameter_count == sum(weight.numel() for weight in network.parameters())
    batch_priorities = agent.replay.batch_priorities
    for _ in range(7):
        batch, importance_weights = sample_batch(action_count), 1
        if settings.prioritized:
            priorities = torch.rand(BATCH_SIZE) + 0.1
            batch_priorities.priorities[0], batch_priorities.beta[0] = priorities, 0.7
            importance_weights = (1000 * priorities / priorities.sum()) ** -0.7
            importance_weights /= importance_weights.max()
        update_with_batch(agent, **batch)
        errors = update_dqn(reference, batch, settings.double, settings.huber, importance_weights)
        assert_matches_reference(agent.train_states["q"], reference)
        if settings.prioritized:
            expected = errors.abs() ** 0.6
            np.testing.assert_allclose(batch_priorities.priorities[0], expected, atol=1e-4)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("dueling", [False, True])
def test_double_and_dueling_dqn_match_the_reference(double, dueling):
    assert_dqn_matches_reference("eager", 3, double=double, dueling=dueling, target_every=3)


@pytest.mark.parametrize("mode", MODES)
def test_dqn_with_every_option_matches_the_reference(mode):
    options = {"huber": True, "clip_norm": 0.2, "tau": 0.1, "prioritized": True}
    assert_dqn_matches_reference(mode, 7, double=True, dueling=True, **options)


def assert_pdqn_matches_reference(mode, kind, **fields):
    torch.manual_seed(0)
    sizes, hidden = (2, 0, 3, 1), [34, 9]
    fields |= {
        "critic": "joint" if kind == "blocked" else kind,
        "block_false_gradients": kind == "blocked",
        "hidden": hidden,
        "batch_size": BATCH_SIZE,
        "clip_norm": 0.1,
        "learning_rate": 0.003,
        "tau": 0.1,
        "actor_learning_rate": 0.002,
        "actor_tau": 0.05,
    }
    agent = create_agent(PDQN, create_unit_task(STATE_SIZE, sizes), [0, 1], mode, **fields)
    references = {
        "q": Learner(Critic(kind, STATE_SIZE, sizes, hidden), 0.003, 0.1, 0.1),
        "actor": Learner(MLP(STATE_SIZE, *hidden, sum(sizes)), 0.002, 0.1, 0.05),
    }
    for name, reference in references.items():
        load_reference_weights(agent.train_states[name], reference)
    assert agent.parameter_count == sum(
        weight.numel() for learner in references.values() for weight in learner.online.parameters()
    )
    for _ in range(5):
        batch, action_weights = sample_batch(len(sizes), sum(sizes)), 1
        if agent.settings.weighting == "random":
            agent._random_weights[0] = samples = torch.rand(len(sizes))
            action_weights = samples / samples.square().sum().sqrt()
        update_with_batch(agent, **batch)
        update_pdqn(*references.values(), batch, action_weights)
        for name, reference in references.items():
            assert_matches_reference(agent.train_states[name], reference)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["joint", "blocked", "multipass", "split"])
def test_critics_match_the_reference_with_unequal_and_zero_parameter_sizes(kind, mode):
    assert_pdqn_matches_reference(mode, kind)


def test_random_weighting_matches_the_reference():
    assert_pdqn_matches_reference("eager", "multipass", weighting="random")
