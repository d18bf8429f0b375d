"""Noisy layers, replaced parts and hooks, and the validation of DQN's settings."""

import dataclasses

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch.utils._pytree import tree_map

from qablate.agents.dqn import DQN, DQNSettings, Target
from qablate.agents.dqn.heads import QuantileHead
from qablate.agents.networks.optimizers import Optimizer
from qablate.errors import SettingError
from tests.agents.builders import create_agent, create_unit_task, update_with_batch
from tests.agents.toy_envs import (
    ChainEnv,
    HybridBanditEnv,
    MaskedChainEnv,
    assert_resumes_bitwise,
)

SMALL_SETTINGS = {"hidden": [8], "batch_size": 4, "learning_starts": 0}
RAINBOW = SMALL_SETTINGS | {
    **dict.fromkeys(["double", "dueling", "prioritized", "noisy"], True),
    **{"n_step": 3, "distribution": "categorical", "atoms": 5, "value_range": [0, 1]},
}
ONE_LANE = np.ones(1, bool)


class MaskedImageEnv(MaskedChainEnv):
    """The same task, whose observation is an image of one pixel."""

    task = dataclasses.replace(MaskedChainEnv.task, image_shape=(1, 1))


class DropoutNetwork(torch.nn.Sequential):
    def __init__(self, observation_shape):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(1, 6), torch.nn.Dropout(0.3))


class SmoothedDQN(DQN):
    def next_value(self, online, target, batch):
        return super().next_value(online + torch.randn_like(online), target, batch)


class ConstantBootstrapDQN(DQN):
    def next_value(self, online, target, batch):
        return torch.full_like(batch.rewards, 3)


class AbsoluteLossDQN(DQN):
    def loss(self, errors):
        return errors.abs()


class ShiftedDQN(DQN):
    def compute_q_values(self, weights, observations):
        return super().compute_q_values(weights, observations) + 5


class BonusTarget(Target):
    def compute_rewards(self, target, batch):
        return batch.rewards + 10


class BonusDQN(DQN):
    target_type = BonusTarget


class QuantileDQN(DQN):
    head_type = QuantileHead


@pytest.mark.parametrize(
    ("agent_type", "fields"),
    [
        (DQN, {"conv": [{"channels": 3, "kernel_size": 1}], "epsilon": 0.3, "optimizer": "sgd"}),
        (SmoothedDQN, {"network": f"{__name__}:DropoutNetwork", "hidden": [64, 64]}),
    ],
)
def test_a_random_update_resumes_bitwise_and_evaluation_does_not_disturb_it(agent_type, fields):
    schedules = {
        "learning_rate": {"start": 0.1, "end": 0.01, "episodes": 9},
        "target_every": {"steps": 4},
    }
    settings = RAINBOW | schedules | fields
    assert_resumes_bitwise(
        lambda seeds: create_agent(agent_type, MaskedImageEnv.task, seeds, **settings),
        MaskedImageEnv,
        [9, 12],
    )


def create_zero_agent(agent_type=DQN, task=ChainEnv.task, **fields):
    """An agent whose weights are 0, except for the noise scales."""
    agent = create_agent(
        agent_type, task, **SMALL_SETTINGS | {"scale_observations": False} | fields
    )
    state = agent.save(0)
    for key, array in state.items():
        if key.startswith(("q.online", "q.target.")) and "sigma" not in key:
            array.fill(0)
    return agent


def test_noisy_layers_start_as_in_the_paper():
    agent = create_agent(DQN, create_unit_task(25, [0] * 8), hidden=[100], noisy=True)
    for name, bound in [("hidden.0", 1 / 5), ("output", 1 / 10)]:
        means = agent.weights(0)[f"q.{name}.weight"]
        assert [means.min(), means.max()] == pytest.approx([-bound, bound], rel=0.02)
        for field in ("weight", "bias"):
            np.testing.assert_allclose(agent.weights(0)[f"q.sigma.{name}.{field}"], 0.1 * bound)


def test_noise_is_fresh_for_each_action_and_absent_from_evaluation():
    agent, observations = create_zero_agent(noisy=True), np.zeros((1, 1))
    policy = agent.policy(1)
    actions = [agent.act(observations, ONE_LANE).choices[0] for _ in range(200)]
    assert np.mean(actions) == pytest.approx(0.5, abs=0.12)
    assert {policy(observations, ONE_LANE).choices[0] for _ in range(20)} == {0}
    assert not agent.values(0).q_values(torch.zeros(1, 1), None).any()


def test_each_forward_pass_of_each_update_has_its_own_noise():
    # With a single action and equal networks, shared noise would make every TD error 0.
    task = create_unit_task(1, [0])
    agent, loss_sums = create_zero_agent(task=task, noisy=True, learning_rate=1e-30), [0]
    for _ in range(5):
        update_with_batch(agent, discounts=1)
        loss_sums.append(agent.statistics(0)["loss"])
    losses = np.diff(loss_sums)
    assert losses.min() > 1e-9
    assert np.ptp(losses) > 0.5 * losses.mean()


@pytest.mark.parametrize(
    ("agent_type", "fields", "expected_loss"),
    [
        (DQN, {}, 2**2),
        (ConstantBootstrapDQN, {}, 3.5**2),
        (ConstantBootstrapDQN, {"double": True}, 3.5**2),
        # Both quantiles are 3.5 too low, and their levels add up to 1.
        (ConstantBootstrapDQN, {"distribution": "quantile", "atoms": 2}, 3.5 - 0.5),
        (AbsoluteLossDQN, {}, 2),
        (AbsoluteLossDQN, {"distribution": "quantile", "atoms": 2}, 2),
        (ShiftedDQN, {"double": True}, (2 + 0.5 * 5 - 5) ** 2),
        (BonusDQN, {}, 12**2),
    ],
)
def test_the_update_uses_an_override(agent_type, fields, expected_loss):
    agent = create_zero_agent(agent_type, **fields)
    update_with_batch(agent, rewards=2, discounts=0.5)
    assert agent.statistics(0)["loss"] == pytest.approx(expected_loss)


@pytest.mark.parametrize(
    ("agent_type", "fields", "message"),
    [
        (AbsoluteLossDQN, RAINBOW, "AbsoluteLossDQN overrides loss"),
        (BonusDQN, {"double": True}, "BonusDQN overrides target_type, got true"),
        (QuantileDQN, {"distribution": "quantile"}, "overrides head_type, got quantile"),
        (DQN, {"dueling": True, "hidden": [1]}, "at least 2 features"),
        (DQN, {"distribution": "categorical"}, "requires value_range"),
        (DQN, {"value_range": [3, 3]}, r"low < high .* got \[3.0, 3.0\]"),
        (DQN, {"value_range": [0, 1e-50]}, "float32 rounding"),
        (DQN, {"distribution": "quantile", "policy_evaluation": True}, "got quantile"),
        (DQN, {"target_every": {"steps": 5, "updates": 5}}, "mutually exclusive"),
    ],
)
def test_invalid_settings_are_rejected_by_name(agent_type, fields, message):
    with pytest.raises((SettingError, ValidationError), match=message):
        create_agent(agent_type, ChainEnv.task, **fields)


def test_the_update_uses_a_custom_optimizer():
    class SignSGD(Optimizer):
        def take_step(self, weights, gradients, state, learning_rate):
            return tree_map(lambda w, g: w - learning_rate * g.sign(), weights, gradients), ()

    class SignSettings(DQNSettings):
        def create_optimizer(self):
            return SignSGD()

    class SignDQN(DQN):
        settings_type = SignSettings

    agent = create_zero_agent(SignDQN, learning_rate=0.25)
    for reward in (2, 200):
        update_with_batch(agent, rewards=reward, choices=1)
    assert agent.weights(0)["q.output.bias"].tolist() == [0, 0.5]


@pytest.mark.parametrize("value", [None, False, "none"])
def test_the_distribution_can_be_switched_off_like_other_switches(value):
    assert DQNSettings(distribution=value) == DQNSettings(distribution=None)


def test_noisy_layers_replace_the_default_epsilon_but_not_an_explicit_one():
    assert DQNSettings(noisy=True).epsilon == 0
    assert DQNSettings(noisy=True, epsilon=0.01).epsilon == 0.01
    assert DQNSettings(noisy="false").epsilon == DQNSettings().epsilon != 0


class SharedParameterEnv(HybridBanditEnv):
    """Action 0 uses parameter 2, action 1 none, and action 2 the parameters 2 and 0."""

    task = dataclasses.replace(HybridBanditEnv.task, parameter_indices=((2,), (), (2, 0)))


def test_grid_cells_set_only_the_parameters_of_their_action():
    agent = create_zero_agent(task=SharedParameterEnv.task, bins=2, epsilon=1)
    cells = set()
    for _ in range(100):
        choices, parameters = agent.act(np.zeros((1, 1)), ONE_LANE)
        cells.add((choices[0], *parameters[0]))
    assert cells == {
        *((0, 500, 0.005, z) for z in (-5, 0)),
        (1, 500, 0.005, -2.5),
        *((2, x, 0.005, z) for x in (0, 1000) for z in (-5, 0)),
    }


@pytest.mark.parametrize(("last_value", "expected"), [(6, [1, 0, -1]), (4, [1, 0, 1])])
def test_a_shared_parameter_has_its_value_in_the_best_action(last_value, expected):
    agent = create_zero_agent(task=SharedParameterEnv.task, bins=2)
    agent.weights(0)["q.output.bias"][:] = [1, 5, 9, 2, last_value, 3, 0]
    values, observations = agent.values(0), torch.zeros(1, 1)
    assert values.parameters(observations)[0].tolist() == expected
    assert values.q_values(observations, observations)[0].tolist() == [5, 9, last_value]


@pytest.mark.parametrize("fields", [RAINBOW, SMALL_SETTINGS | {"munchausen": True}])
def test_a_diverged_network_still_selects_valid_actions(fields):
    for value in (np.nan, -np.inf):
        agent = create_zero_agent(task=MaskedChainEnv.task, **fields | {"epsilon": 0})
        agent.weights(0)["q.value.bias" if "dueling" in fields else "q.output.bias"][:] = value
        masks = np.array([[False, True, False]])
        assert agent.act(np.zeros((1, 1)), ONE_LANE, masks).choices[0] == 1
