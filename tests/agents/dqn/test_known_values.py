"""Trains DQN's extensions on tasks whose values have a closed form."""

import dataclasses
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, logsumexp

from qablate.agents.dqn import DQN
from qablate.agents.dqn.heads import project_onto_atoms
from tests.agents.builders import create_agent
from tests.agents.toy_envs import ChainEnv, ConstantRewardEnv, MaskedChainEnv, train_agent

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
MellowDQN = runpy.run_path(EXAMPLES / "mellowmax.py")["MellowDQN"]
HistogramDQN = runpy.run_path(EXAMPLES / "histogram.py")["HistogramDQN"]
STEP_COUNT = 400
SETTINGS = {
    "hidden": [24],
    "batch_size": 32,
    "learning_starts": 0,
    "learning_rate": {"start": 0.04, "end": 0, "steps": STEP_COUNT},
    "target_every": 10,
    "epsilon": 1,
    "gamma": 0.5,
    "atoms": 21,
    "value_range": [-1, 3],
}


class OneStateEnv(ConstantRewardEnv):
    """Action 0 gives reward 1, and action 1 gives 0.5."""

    task = dataclasses.replace(ChainEnv.task, observation_high=np.ones(1))

    def sample_state(self, rng):
        return 1

    def compute_transition(self, state, action_index, parameters):
        return 1, 1 - action_index / 2, False


class AlternatingRewardEnv(ConstantRewardEnv):
    """One step, with reward 2 in every fourth episode and otherwise 0."""

    episode_count = 0

    def sample_state(self, rng):
        return 1

    def compute_transition(self, state, action_index, parameters):
        self.episode_count += 1
        return 1, 2.0 * (self.episode_count % 4 == 0), True


def train(env_type, agent_type=DQN, **fields):
    agent = create_agent(agent_type, env_type.task, **SETTINGS | fields)
    train_agent(agent, env_type([0]), STEP_COUNT)
    return agent


def get_q_values(agent, states):
    return agent.values(0).q_values(torch.tensor(states).float()[:, None], None).numpy()


def get_outputs(agent):
    """The outputs for observation 1, computed from the stored weights."""
    weights = agent.weights(0)
    features = np.maximum(weights["q.hidden.0.weight"][0] + weights["q.hidden.0.bias"], 0)
    return weights["q.output.weight"] @ features + weights["q.output.bias"]


@pytest.mark.parametrize(
    ("agent_type", "fields"),
    [
        (DQN, {}),
        (DQN, {"double": True, "dueling": True, "noisy": True, "distribution": "quantile"}),
        (MellowDQN, {"omega": 1000}),
    ],
)
def test_the_target_ignores_invalid_actions(agent_type, fields):
    q_values = get_q_values(train(MaskedChainEnv, agent_type, **fields), [0, 1, 2])
    valid_values = q_values[MaskedChainEnv([0]).compute_action_masks(np.arange(3)[:, None])]
    np.testing.assert_allclose(valid_values, [1 / 2, 1 / 4, 1, 1 / 2, 1 / 8, 1 / 4], atol=0.06)


@pytest.mark.parametrize(
    ("agent_type", "fields"),
    [(DQN, {"distribution": "categorical", "prioritized": True}), (HistogramDQN, {})],
)
def test_value_range_is_in_raw_reward_units(agent_type, fields):
    agent = train(OneStateEnv, agent_type, reward_scale=10, **fields)
    np.testing.assert_allclose(get_q_values(agent, [1]), [[2, 1.5]], atol=0.03)


@pytest.mark.parametrize("distribution", [None, "categorical", "quantile"])
def test_munchausen_finds_the_values_of_its_entropy_regularized_task(distribution):
    # Its fixed point is soft Q-learning's at the temperature (1 - alpha) * tau.
    tau, alpha = 1.0, 0.5
    logits = np.array([1, 0.5]) / ((1 - alpha) * tau)
    expected = (1 - alpha) * tau * logsumexp(logits) / (1 - 0.5) + tau * log_softmax(logits)
    options = {"munchausen_tau": tau, "munchausen_alpha": alpha, "munchausen_clip": -10}
    agent = train(OneStateEnv, munchausen=True, distribution=distribution, **options)
    np.testing.assert_allclose(get_q_values(agent, [1])[0], expected, atol=0.03)


def test_c51_learns_the_probabilities_of_the_rewards():
    agent = train(AlternatingRewardEnv, distribution="categorical", atoms=5)
    probabilities = np.exp(log_softmax(get_outputs(agent)))
    np.testing.assert_allclose(probabilities, [0, 0.75, 0, 0.25, 0], atol=0.03)


def test_quantile_regression_learns_the_quantiles_of_the_rewards():
    agent = train(AlternatingRewardEnv, distribution="quantile", atoms=4, huber=False)
    np.testing.assert_allclose(get_outputs(agent), [0, 0, 0, 2], atol=0.05)


def test_the_projection_conserves_mass_on_between_and_outside_the_atoms():
    returns, probabilities = torch.tensor([[-9, 2, 2.5, 4, 9]]), torch.full((1, 5), 0.2)
    projected = project_onto_atoms(returns, probabilities, torch.tensor([0.0, 2, 4]))
    assert projected[0].tolist() == pytest.approx([0.2, 0.2 + 0.15, 0.05 + 0.2 + 0.2])
