"""A lane depends only on its own settings, seed and experience."""

import numpy as np
import pytest

from qablate.agents.base import Stack
from qablate.agents.dqn import DQN
from qablate.agents.paddpg import PADDPG
from qablate.agents.pdqn import PDQN
from qablate.agents.random_agent import RandomAgent
from tests.agents.builders import create_agent
from tests.agents.toy_envs import HybridBanditEnv, assert_resumes_bitwise, train_agent

SMALL_SETTINGS = {
    "hidden": [19],
    "batch_size": 9,
    "learning_starts": 10,
    "replay_size": 20,
    "epsilon": 0.3,
}
AGENTS = {
    "dqn": (DQN, {"double": True, "dueling": True, "prioritized": True, "bins": 2, "n_step": 2}),
    "pdqn": (PDQN, {"weighting": "random", "noise_memory": 0.5}),
    "paddpg": (PADDPG, {}),
}
CASES = [*((name, "compiled") for name in AGENTS), ("dqn", "eager"), ("pdqn", "eager")]


def create_small_agent(name, mode, seeds):
    agent_type, settings = AGENTS[name]
    return create_agent(agent_type, HybridBanditEnv.task, seeds, mode, **SMALL_SETTINGS, **settings)


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_a_lane_is_bitwise_identical_in_stacks_of_1_3_17_and_33(name, mode):
    states = []
    for lane_count, lane_index in [(1, 0), (3, 1), (17, 16), (33, 21)]:
        seeds = [5 if lane == lane_index else 100 + lane for lane in range(lane_count)]
        agent = create_small_agent(name, mode, seeds)
        train_agent(agent, HybridBanditEnv(seeds), 200 if mode == "compiled" else 25)
        states.append({key: array.tobytes() for key, array in agent.save(lane_index).items()})
    assert states[1:] == states[:1] * 3
    assert agent.statistics(lane_index) != agent.statistics(0)


@pytest.mark.parametrize("name", AGENTS)
def test_a_saved_lane_resumes_bitwise_in_another_stack(name):
    assert_resumes_bitwise(
        lambda seeds: create_small_agent(name, "compiled", seeds), HybridBanditEnv, [5, 12, 30, 30]
    )


def test_lanes_with_different_hyperparameters_match_single_runs():
    overrides = [{}, {"learning_rate": 0.05}, {"gamma": 0.5}, {"epsilon": 0.9}, {"tau": 0.3}]
    settings = [
        DQN.settings_type(**SMALL_SETTINGS | AGENTS["dqn"][1] | override) for override in overrides
    ]
    stacked = DQN(Stack(HybridBanditEnv.task, settings, [5] * len(overrides)))
    train_agent(stacked, HybridBanditEnv([5] * len(overrides)), 40)
    for lane, lane_settings in enumerate(settings):
        single = DQN(Stack(HybridBanditEnv.task, [lane_settings], [5]))
        train_agent(single, HybridBanditEnv([5]), 40)
        np.testing.assert_equal(stacked.save(lane), single.save(0))


def test_a_subclass_is_stacked_only_with_runs_of_equal_settings():
    class GammaReadingDQN(DQN):
        def next_value(self, online, target, batch):
            return self.settings.gamma * target.amax(-1)

    assert "gamma" in DQN.per_lane
    assert not GammaReadingDQN.per_lane


@pytest.mark.parametrize("name", AGENTS)
def test_a_diverged_lane_does_not_affect_other_lanes(name):
    stacked = create_small_agent(name, "compiled", [4, 5])
    single = create_small_agent(name, "compiled", [5])
    stacked.load_weights(0, {key: array * np.nan for key, array in stacked.weights(0).items()})
    train_agent(stacked, HybridBanditEnv([4, 5]), 40)
    train_agent(single, HybridBanditEnv([5]), 40)
    assert np.isnan(stacked.statistics(0)["loss"])
    np.testing.assert_equal(stacked.save(1), single.save(0))


def test_the_random_agent_samples_actions_and_parameters_uniformly():
    agent = create_agent(RandomAgent, HybridBanditEnv.task, range(2000))
    action_indices, parameters = agent.act(None, np.ones(2000, bool))
    np.testing.assert_allclose(np.bincount(action_indices) / 2000, 1 / 3, atol=0.04)
    fractions = (parameters - HybridBanditEnv.low) / (HybridBanditEnv.high - HybridBanditEnv.low)
    np.testing.assert_allclose(
        np.quantile(fractions, [0, 0.5, 1], axis=0).T, [[0, 0.5, 1]] * 3, atol=0.04
    )
