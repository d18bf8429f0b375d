"""Exact Q-values against closed forms, exhaustive search and Monte Carlo returns."""

import itertools

import numpy as np
import pytest

from qablate.envs.factory import make_batched_env
from qablate.envs.simulators.tabular_tasks import DOWN, LEFT, RIGHT, UP
from qablate.task import Actions
from tests.envs.rollouts import make_started_env, run_first_episodes, step_all


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_corridor_values_decay_with_the_distance_from_the_goal(gamma):
    exact = make_batched_env("Corridor-v0", {"actions": 20}, 1).exact
    q_values = exact.q_values(gamma, exact.observations)
    assert q_values.shape == (69, 20)
    assert q_values.max(axis=1) == pytest.approx(gamma ** np.arange(68, -1, -1))
    assert q_values[30, [RIGHT, UP, DOWN, 19, LEFT]] == pytest.approx(
        gamma ** np.array([38, 39, 39, 39, 40])
    )


def test_the_corridor_policy_moves_up_right_and_up():
    env = make_started_env("Corridor-v0", [0], {"start": "corner", "actions": 10})
    policy = env.task.evaluated_policy
    assert np.sort(policy[0]) == pytest.approx([0.0001] * 9 + [0.9991])
    for step_index, move in enumerate([UP] * 9 + [RIGHT] * 51 + [UP] * 9, start=1):
        assert (env.observations @ policy).argmax() == move
        step = step_all(env, move)
        assert step.rewards[0] == step.terminated[0] == (step_index == 69)


def test_corridor_policy_values_match_monte_carlo_returns():
    num_envs, gamma, rng = 4000, 0.98, np.random.default_rng(0)
    env = make_started_env("Corridor-v0", range(num_envs), {"epsilon": 0.5}, max_steps=10_000)
    first_actions = rng.integers(5, size=num_envs)
    values, optimal = (
        env.exact.q_values(gamma, env.observations, evaluated=evaluated)[
            np.arange(num_envs), first_actions
        ]
        for evaluated in (True, False)
    )

    def follow_policy(observations, step_index):
        cumulative = env.task.evaluated_policy.cumsum(axis=1)[observations.argmax(axis=1)]
        sampled_actions = (cumulative < rng.random((num_envs, 1))).sum(axis=1)
        return Actions(sampled_actions if step_index else first_actions, np.zeros((num_envs, 0)))

    returns, lengths, _ = run_first_episodes(env, follow_policy)
    errors = returns * gamma ** (lengths - 1) - values
    assert (
        abs(errors.mean()) < 4 * errors.std() / np.sqrt(num_envs) < (optimal - values).mean() / 10
    )


def test_random_actions_visit_every_corridor_state_action_pair():
    num_envs, rng = 2000, np.random.default_rng(0)
    env, visits = make_started_env("Corridor-v0", range(num_envs)), np.zeros((69, 5))
    for _ in range(200):
        action_indices = rng.integers(5, size=num_envs)
        np.add.at(visits, (env.observations.argmax(axis=1), action_indices), 1)
        step_all(env, action_indices)
    assert visits.min() > visits.mean() / 10


def test_noisy_chain_values_are_a_geometric_sum_and_its_returns_are_noisy():
    env = make_started_env("NoisyChain-v0", range(4000), {"actions": 4, "length": 3, "noise": 2})
    q_values = env.exact.q_values(0.5, env.exact.observations)
    assert np.sort(q_values) == pytest.approx(
        np.array([[0.075] * 3 + [0.175], [0.05] * 3 + [0.15], [0] * 3 + [0.1]])
    )
    returns, lengths, _ = run_first_episodes(
        env,
        lambda obs, step_index: Actions(
            np.full(4000, q_values[step_index].argmax()), np.zeros((4000, 0))
        ),
    )
    assert (lengths == 3).all()
    assert returns.mean() == pytest.approx(0.3, abs=4 * np.sqrt(12 / 4000))
    assert returns.std() == pytest.approx(np.sqrt(12), rel=0.05)


def test_q_learning_overestimates_the_noisy_chain_and_more_so_with_more_actions():
    def measure_bias(actions):
        env_indices, rng = np.arange(50), np.random.default_rng(0)
        env = make_started_env("NoisyChain-v0", env_indices.tolist(), {"actions": actions})
        q_values = np.zeros((len(env_indices), 9, actions))
        for _ in range(1000 * actions):
            states, action_indices = env.observations.argmax(axis=1), rng.integers(actions, size=50)
            step = step_all(env, action_indices)
            targets = step.rewards + q_values[
                env_indices, step.next_observations.argmax(axis=1)
            ].max(axis=1)
            q_values[env_indices, states, action_indices] += 0.1 * (
                targets - q_values[env_indices, states, action_indices]
            )
        return (q_values[:, :8] - env.exact.q_values(1, env.exact.observations)).mean()

    assert 0.1 < measure_bias(2) < 0.6 < measure_bias(10)


@pytest.mark.parametrize("decoys", [0, 3])
def test_peaks_values_match_exhaustive_search(decoys):
    gamma, grid, kwargs = 0.9, np.linspace(-1, 1, 201), {"actions": 3, "horizon": 3}
    env = make_started_env("Peaks-v0", [11] * len(grid), kwargs, decoys=decoys)
    initial_observations = env.observations.copy()
    best_returns = np.full((3, len(grid)), -np.inf)  # by first action and its parameter
    for path in itertools.product(range(3), repeat=3):
        for env_index in range(len(grid)):
            env.reset(env_index, 11)
        first_rewards, *later_rewards = (
            step_all(env, action_index, grid[:, None]).rewards.copy() for action_index in path
        )
        returns = first_rewards + gamma * later_rewards[0].max() + gamma**2 * later_rewards[1].max()
        best_returns[path[0]] = np.maximum(best_returns[path[0]], returns)
    parameters = np.repeat(grid[:, None], 3 + decoys, axis=1)
    assert env.exact.q_values(gamma, initial_observations, parameters) == pytest.approx(
        best_returns.T, abs=1e-4
    )
    assert env.exact.q_values(gamma, initial_observations)[0] == pytest.approx(
        best_returns.max(axis=1), abs=1e-4
    )
