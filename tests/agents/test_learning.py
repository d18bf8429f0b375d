"""Learning tests. Each toy environment has known values and isolates one component."""

import dataclasses

import numpy as np
import pytest
import torch

from qablate.agents.dqn import DQN
from qablate.agents.paddpg import PADDPG
from qablate.agents.pdqn import PDQN
from qablate.errors import SettingError
from tests.agents.builders import CUDA, create_agent
from tests.agents.toy_envs import (
    ChainEnv,
    ConstantRewardEnv,
    HybridBanditEnv,
    ToyEnv,
    evaluate_agent,
    train_agent,
)

SMALL_SETTINGS = {"hidden": [32], "batch_size": 32, "learning_starts": 32, "learning_rate": 0.005}
DQN_SETTINGS = SMALL_SETTINGS | {"target_every": 20, "epsilon": 1, "gamma": 0.5}


class TwoActionEnv(ConstantRewardEnv):
    task = ChainEnv.task


def get_q_values(agent, states):
    values, states = agent.values(0), torch.tensor(states, dtype=torch.float32)[:, None]
    return values.q_values(states, values.parameters(states)).numpy()


@pytest.mark.parametrize("agent_type", [DQN, PDQN])
@pytest.mark.parametrize(("terminates", "value"), [(False, 2), (True, 1)])
def test_a_truncation_bootstraps_and_a_termination_does_not(agent_type, terminates, value):
    env = TwoActionEnv([0], max_steps=1)  # so a terminating step is truncated too
    env.terminates = terminates
    if agent_type is PDQN:
        bounds = {"parameter_low": np.zeros(1), "parameter_high": np.ones(1)}
        env.task = dataclasses.replace(env.task, parameter_sizes=(1, 0), **bounds)
    agent = create_agent(agent_type, env.task, mode="compiled", **DQN_SETTINGS, reward_scale=0.5)
    train_agent(agent, env, 1500)
    np.testing.assert_allclose(get_q_values(agent, [0]), value, atol=0.05)


@pytest.mark.parametrize("mode", ["compiled", CUDA])
@pytest.mark.parametrize("extensions", [{}, {"double": True, "dueling": True, "prioritized": True}])
def test_dqn_finds_the_optimal_values_of_a_chain(extensions, mode):
    agent = create_agent(DQN, ChainEnv.task, mode=mode, **DQN_SETTINGS, **extensions)
    train_agent(agent, ChainEnv([0]), 4000)
    expected = [[1 / 8, 1 / 4], [1 / 8, 1 / 2], [1 / 4, 1]]
    np.testing.assert_allclose(get_q_values(agent, [0, 1, 2]), expected, atol=0.03)


class PolicyEvaluationEnv(ToyEnv):
    """Only action 1 gives reward. The evaluated policy selects it with probability 0.25."""

    task = dataclasses.replace(
        ChainEnv.task, observation_high=np.ones(1), evaluated_policy=np.array([[0.75, 0.25]])
    )

    def sample_state(self, rng):
        return 1

    def compute_transition(self, state, action_index, parameters):
        return 1, float(action_index), False


def test_policy_evaluation_follows_the_tasks_policy_and_learns_its_values():
    settings = DQN_SETTINGS | {"epsilon": 0, "policy_evaluation": True}
    agent = create_agent(DQN, PolicyEvaluationEnv.task, mode="compiled", **settings)
    train_agent(agent, PolicyEvaluationEnv([0]), 2000)
    np.testing.assert_allclose(get_q_values(agent, [1]), [[0.25, 1.25]], atol=0.02)
    assert agent.save(0)["replay.int_fields"][:, 0].mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("train_every", "updates_per_step"), [(1, 1), (4, 1), (3, 2)])
def test_train_every_counts_steps_and_target_every_counts_updates(train_every, updates_per_step):
    timing = {"train_every": train_every, "updates_per_step": updates_per_step, "target_every": 6}
    agent = create_agent(DQN, ChainEnv.task, mode="compiled", **DQN_SETTINGS | timing)
    env = ChainEnv([0])
    state, sync_updates = agent.train_states["q"], set()
    for step in range(1, 101):
        train_agent(agent, env, 1)
        updates = len(range(32, step + 1, train_every)) * updates_per_step
        assert agent.statistics(0)["updates"] == updates
        if torch.equal(state.target["output"].weight, state.online["output"].weight):
            sync_updates.add(updates)
    assert sync_updates == set(range(0, updates + 1, 6))


@pytest.mark.parametrize(("unit", "expected"), [("steps", 0.2), ("episodes", 0.6)])
def test_the_epsilon_schedule_counts_its_own_unit(unit, expected):
    epsilon = {"start": 1, "end": 0.2, unit: 10}
    agent = create_agent(
        DQN, TwoActionEnv.task, mode="compiled", **DQN_SETTINGS | {"epsilon": epsilon}
    )
    train_agent(agent, TwoActionEnv([0], max_steps=4), 20)
    assert agent.diagnostics(0)["epsilon"] == pytest.approx(expected)


class UnscaledBanditEnv(HybridBanditEnv):
    """The same task with unbounded observations far from zero, and rewards in the thousands."""

    task = dataclasses.replace(
        HybridBanditEnv.task,
        observation_low=np.full(1, -np.inf),
        observation_high=np.full(1, np.inf),
    )

    def sample_state(self, rng):
        return 5000 + 30 * super().sample_state(rng)

    def compute_transition(self, state, action_index, parameters):
        _, reward, _ = super().compute_transition((state - 5000) / 30, action_index, parameters)
        return state, 4000 * reward, True


@pytest.mark.parametrize("mode", ["compiled", CUDA])
@pytest.mark.parametrize(
    ("env_type", "optimal_return"), [(HybridBanditEnv, 1), (UnscaledBanditEnv, 4000)]
)
def test_default_pdqn_finds_the_best_action_and_parameters_in_any_units(
    env_type, optimal_return, mode
):
    agent = create_agent(PDQN, env_type.task, range(3), mode)
    train_agent(agent, env_type(range(3)), 4000)
    assert evaluate_agent(agent, env_type).min() > 0.85 * optimal_return


def test_paddpg_outperforms_every_constant_action():
    agent = create_agent(PADDPG, HybridBanditEnv.task, range(3), "compiled")
    train_agent(agent, HybridBanditEnv(range(3)), 6000)
    # A constant action is optimal in only half of the states.
    assert np.median(evaluate_agent(agent, HybridBanditEnv)) > 0.7


def test_discretized_dqn_learns_the_best_grid_cell():
    agent = create_agent(
        DQN, HybridBanditEnv.task, mode="compiled", **DQN_SETTINGS | {"bins": 6, "hidden": [64, 64]}
    )
    train_agent(agent, HybridBanditEnv([0]), 8000)
    action_indices, parameters = agent.policy(2)(np.array([[25], [90]]), np.ones(2, bool))
    assert action_indices.tolist() == [0, 2]
    assert [parameters[0, 0], *parameters[1, 1:]] == pytest.approx([400, 0.006, -3])
    scaled = agent.values(0).parameters(torch.tensor([[25.0]]))
    assert scaled[0].tolist() == pytest.approx([-0.2, 0.2, -0.2])


def test_the_initial_policy_is_in_the_tasks_units():
    rules = [[{"constant": 300, "observations": {0: 4}}], [], [0.002]]
    agent = create_agent(PDQN, HybridBanditEnv.task, initial_policy=rules, actor_output_sd=1e-9)
    _, parameters = agent.policy(1)(np.array([[10.0]]), np.ones(1, bool))
    assert parameters[0].tolist() == pytest.approx([340, 0.002, -2.5], rel=1e-5)


def test_noise_is_an_ornstein_uhlenbeck_process_on_only_the_selected_parameters():
    noise = {"parameter_noise": 0.1, "noise_memory": 0.85, "explore_parameters": False}
    settings = (
        SMALL_SETTINGS | noise | {"actor_output_sd": 1e-9, "epsilon": 1, "learning_starts": 10**6}
    )
    agent = create_agent(PDQN, HybridBanditEnv.task, range(300), **settings)
    agent._greedy_program = lambda active: agent._buffers.actor_outputs.fill(0)
    for _ in range(40):
        action_indices, parameters = agent.act(np.zeros((300, 1)), np.ones(300, bool))
    low, high = HybridBanditEnv.low, HybridBanditEnv.high
    scaled = 2 * (parameters - low) / (high - low) - 1
    is_selected = HybridBanditEnv.task.parameter_owners == action_indices[:, None]
    assert np.abs(scaled[~is_selected]).max() < 1e-9
    assert scaled[is_selected].std() == pytest.approx(0.1 / np.sqrt(1 - 0.85**2), rel=0.12)


@pytest.mark.parametrize(
    ("agent_type", "task", "settings", "message"),
    [
        (DQN, HybridBanditEnv.task, {}, "bins: 5"),
        (DQN, HybridBanditEnv.task, {"bins": 10**6}, "fewer bins"),
        (DQN, ChainEnv.task, {"bins": 3}, "no parameters"),
        (DQN, ChainEnv.task, {"policy_evaluation": True}, "no policy"),
        (PDQN, ChainEnv.task, {}, "kind: dqn"),
        (PDQN, HybridBanditEnv.task, {"initial_policy": [[1], [2], [3]]}, r"\[1, 0, 2\]"),
        (
            PDQN,
            HybridBanditEnv.task,
            {"initial_policy": [[{"observations": {1: 1}}], [], []]},
            r"\[0, 1\), got 1",
        ),
    ],
)
def test_settings_that_are_invalid_for_the_task_raise(agent_type, task, settings, message):
    with pytest.raises(SettingError, match=message):
        create_agent(agent_type, task, **settings)
