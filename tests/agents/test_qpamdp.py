import itertools
from dataclasses import replace

import numpy as np
import pytest

from qablate.agents.base import Stack
from qablate.agents.qpamdp.agent import QPAMDP, fit_natural_gradient
from qablate.agents.qpamdp.fourier import compute_fourier_features, count_features, plan_basis
from qablate.agents.qpamdp.settings import QPAMDPSettings
from qablate.errors import SettingError
from qablate.task import Step
from tests.agents.toy_envs import (
    ChainEnv,
    ConstantRewardEnv,
    HybridBanditEnv,
    assert_resumes_bitwise,
    evaluate_agent,
    train_agent,
)

ACTIVE = np.ones(1, bool)


def create_qpamdp(task, seeds=(0,), **settings):
    return QPAMDP(Stack(task, [QPAMDPSettings(**settings)] * len(seeds), seeds))


def run_step(agent, state, reward=0.0, next_state=0.0, terminated=True, truncated=False, ticks=1):
    """Run one step. `reward` may be a function of the parameters."""
    action_indices, parameters = agent.act(np.array([[state]], np.float32), ACTIVE)
    reward = reward(parameters[0]) if callable(reward) else reward
    columns = np.float32([next_state]), float(reward), terminated, truncated, False, ticks
    agent.observe(Step(*(np.array([column]) for column in columns)), ACTIVE)
    return action_indices[0], parameters[0].copy()


@pytest.mark.parametrize(
    ("input_size", "order", "coupling", "size"), [(4, 6, 4, 2401), (8, 6, 2, 1057), (2, 1, 5, 4)]
)
def test_the_basis_is_the_cosine_of_every_allowed_frequency(input_size, order, coupling, size):
    point = np.random.default_rng(0).uniform(-0.2, 1.2, input_size)
    frequencies = {
        tuple(
            dict(zip(input_indices, values, strict=True)).get(index, 0)
            for index in range(input_size)
        )
        for input_indices in itertools.combinations(range(input_size), min(input_size, coupling))
        for values in itertools.product(range(order + 1), repeat=len(input_indices))
    }
    frequencies = np.array(list(frequencies))
    expected = np.stack([np.cos(np.pi * frequencies @ point), np.linalg.norm(frequencies, axis=1)])

    plan, norms = plan_basis(input_size, order, coupling)
    features = np.zeros(size)
    compute_fourier_features(plan, order, point, features, np.zeros(size))
    assert count_features(input_size, order, coupling) == len(frequencies) == size
    actual = np.stack([features, norms])[:, features.argsort()]
    assert actual == pytest.approx(expected[:, expected[0].argsort()], abs=1e-12)


@pytest.mark.parametrize("adaptive", [False, True])
def test_sarsa_follows_its_equations(adaptive):
    gamma, decay, rate = 0.9, 0.6, 0.8 if adaptive else 0.1
    agent = create_qpamdp(
        ChainEnv.task,
        basis={"order": 2, "rate_divisor": 3},
        gamma=gamma,
        discount_ticks=True,
        trace_decay=decay,
        learning_rate=rate,
        adaptive_rate=adaptive,
    )
    weights, divisors = np.zeros((2, 3)), np.array([1, 3, 6])
    rng = np.random.default_rng(0)
    for _ in range(5):
        states, rewards = rng.integers(0, 13, 7) / 4, rng.normal(size=6)
        ticks = rng.integers(1, 4, 6)
        action_indices = [
            run_step(agent, states[t], rewards[t], states[t + 1], t == 5, ticks=ticks[t])[0]
            for t in range(6)
        ]
        features = np.zeros((7, 2, 3))  # per state and action; zero for the terminal state
        features[np.arange(6), action_indices] = np.cos(np.pi * np.outer(states[:6] / 3, [0, 1, 2]))
        traces = np.zeros((2, 3))
        for t in range(6):
            traces = decay * gamma ** ticks[t - 1] * traces + features[t]
            difference = gamma ** ticks[t] * features[t + 1] - features[t]
            bound = np.sum(traces * difference / divisors)
            rate = min(rate, -1 / bound) if adaptive and bound < 0 else rate
            weights += rate * (rewards[t] + np.sum(weights * difference)) * traces / divisors
    assert agent.weights(0)["weights"] == pytest.approx(weights)
    assert agent.statistics(0)["updates"] == 30


@pytest.mark.parametrize(("terminated", "expected_value"), [(False, 2), (True, 1)])
def test_a_truncation_bootstraps_and_a_termination_does_not(terminated, expected_value):
    agent = create_qpamdp(ConstantRewardEnv.task, gamma=0.5, learning_rate=0.2)
    for _ in range(100):
        run_step(agent, 0, reward=1, terminated=terminated, truncated=True)
    # In state 0 every feature is 1.
    assert agent.weights(0)["weights"].sum() == pytest.approx(expected_value)


def test_actions_follow_a_softmax_of_the_q_values():
    agent = create_qpamdp(ChainEnv.task, temperature=2, cooling=1, learning_rate=1e-12)
    weights = np.zeros((2, 4))
    weights[1, 0] = 2 * np.log(3)
    agent.load_weights(0, {"weights": weights, "theta": np.zeros(0)})
    assert np.mean([run_step(agent, 0)[0] for _ in range(3000)]) == pytest.approx(0.75, abs=0.03)


def test_the_learners_alternate_and_each_sarsa_phase_resets_the_temperature():
    phases = {"initial_episodes": 3, "actor_updates": 2, "rollouts": 2, "relearning_episodes": 2}
    agent = create_qpamdp(HybridBanditEnv.task, temperature=8, cooling=0.5, **phases)
    temperatures, changes = [], []
    for episode in range(13):
        temperatures.append(agent.diagnostics(0)["temperature"])
        before = {name: array.copy() for name, array in agent.weights(0).items()}
        run_step(agent, 0, reward=lambda x, episode=episode: -1 - episode * x[0] / 1e3)
        changes += [n[0] for n in before if (before[n] != agent.weights(0)[n]).any()] or ["-"]
    assert temperatures == [8, 4, 2, 0, 0, 0, 0, 8, 4, 0, 0, 0, 0]
    assert "".join(changes) == "www-t-tww-t-t"


def create_single_parameter_agent(**settings):
    task = replace(HybridBanditEnv.task, parameter_sizes=(1,))
    task = replace(task, parameter_low=np.zeros(1), parameter_high=np.full(1, 10.0))
    defaults = {"initial_episodes": 0, "scale_observations": False, "ridge": 0}
    return create_qpamdp(task, parameter_noise={"absolute": [0.5]}, **defaults | settings)


def get_mean_parameter(agent, state):
    return agent.policy(1)(np.array([[state]], np.float32), ACTIVE).parameters[0, 0]


def test_a_parameter_update_is_the_natural_gradient():
    # The advantage (2 + 3 s)(x - mean) has natural gradient variance * (2, 3) on inputs (1, s).
    initial_policy = [[{"constant": 4, "observations": {0: 1}}]]
    agent = create_single_parameter_agent(
        initial_policy=initial_policy, normalise_gradient=False, actor_learning_rate=2
    )
    for s in np.arange(50) / 16:
        run_step(agent, s, lambda x, s=s: (2 + 3 * s) * (x[0] - 4 - s) + 7 - s + 5 * s**2)
    assert get_mean_parameter(agent, 0) == pytest.approx(4 + 2 * 0.25 * 2)
    slope = get_mean_parameter(agent, 1) - get_mean_parameter(agent, 0)
    assert slope == pytest.approx(1 + 2 * 0.25 * 3)


def test_a_normalized_step_is_in_standard_deviations_and_changes_only_the_listed_weights():
    agent = create_single_parameter_agent(policy_observations=[[]], actor_learning_rate=3)
    for state in range(50):
        run_step(agent, state, lambda x: -1000 * x[0])
    assert (
        get_mean_parameter(agent, 0) == get_mean_parameter(agent, 9) == pytest.approx(5 - 3 * 0.5)
    )


def test_the_noise_setting_is_a_standard_deviation_for_blocks_of_any_size():
    agent = create_qpamdp(HybridBanditEnv.task, parameter_noise=0.1, initial_episodes=10**6)
    samples = [run_step(agent, 0) for _ in range(3000)]
    first, last = (
        np.array([x for action_index, x in samples if action_index == k]) for k in (0, 2)
    )
    assert [first[:, 0].std(), *last[:, 1:].std(0)] == pytest.approx([50, 5e-4, 0.25], rel=0.1)


def test_the_fit_ignores_an_offset_collinear_scores_and_equal_returns():
    scores = np.random.default_rng(0).normal(size=(5, 8))
    returns = scores[:, 0]
    assert fit_natural_gradient(scores, returns + 100, 0) == pytest.approx(
        fit_natural_gradient(scores, returns, 0)
    )
    collinear_scores = np.array([[1, 1 + 1e-14], [-1, -1], [0, 0]])
    returns = np.array([2.0, -2, 0])
    assert fit_natural_gradient(collinear_scores, returns, 0) == pytest.approx([1, 1])
    assert fit_natural_gradient(collinear_scores, returns, 4 / 3) == pytest.approx([0.5, 0.5])
    assert not fit_natural_gradient(scores, np.full(5, 0.1), 0).any()


def test_a_non_finite_reward_makes_the_weights_nan():
    agent = create_single_parameter_agent(rollouts=2)
    for reward in (1, np.inf, 1, 1):
        run_step(agent, 0, reward)
    assert np.isnan(agent.weights(0)["theta"]).all()


def test_default_settings_learn_actions_and_parameters_with_unscaled_ranges():
    agent = create_qpamdp(HybridBanditEnv.task, [0, 1, 2])
    assert evaluate_agent(agent, HybridBanditEnv).max() < 0.3
    train_agent(agent, HybridBanditEnv([0, 1, 2]), 6000)
    assert evaluate_agent(agent, HybridBanditEnv).min() > 0.8


@pytest.mark.parametrize("bound", [3, np.inf])
def test_a_discrete_task_is_learned_by_sarsa_alone_with_or_without_bounds(bound):
    agent = create_qpamdp(
        replace(ChainEnv.task, observation_high=np.full(1, float(bound))), gamma=0.5
    )
    train_agent(agent, ChainEnv([0]), 5000)
    assert evaluate_agent(agent, ChainEnv, episodes=1) == [1]


@pytest.mark.parametrize("env_type", [HybridBanditEnv, ChainEnv])
def test_a_run_is_bitwise_identical_in_any_stack_and_across_a_checkpoint(env_type):
    phases = {"initial_episodes": 10, "actor_updates": 2, "rollouts": 8, "relearning_episodes": 5}
    assert_resumes_bitwise(
        lambda seeds: create_qpamdp(env_type.task, seeds, **phases),
        env_type,
        step_counts=[3, 10, 17, 40],
    )


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"basis": {"observations": [9]}}, "basis.observations"),
        ({"basis": {"order": 9, "coupling": 9}}, "basis"),
        ({"baseline_observations": [0, 0]}, "baseline_observations"),
        ({"policy_observations": [[0]]}, "policy_observations"),
        ({"policy_observations": [[0], [], [9]]}, "policy_observations"),
        ({"parameter_noise": {"absolute": [1]}}, "parameter_noise.absolute"),
        ({"initial_policy": [[1]]}, "initial_policy"),
    ],
)
def test_settings_that_are_invalid_for_the_task_raise_with_their_key(settings, key):
    task = replace(HybridBanditEnv.task, observation_low=np.zeros(9), observation_high=np.ones(9))
    with pytest.raises(SettingError) as error_info:
        QPAMDP.check(QPAMDPSettings(**settings), task)
    assert error_info.value.key == key
