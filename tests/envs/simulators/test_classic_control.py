"""CartPole, Acrobot and MountainCar against Gymnasium's implementations."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

from qablate.envs.factory import make_batched_env
from tests.envs.rollouts import CLASSIC_CONTROL_TASKS, make_started_env, step_all

# Wide enough to reach every wall, speed limit and termination.
STATE_RANGES = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "Acrobot-v1": ([-np.pi, -np.pi, -12.5, -20], [np.pi, np.pi, 12.5, 20]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
}


@pytest.mark.parametrize("env_id", CLASSIC_CONTROL_TASKS)
def test_transitions_match_gymnasium(env_id):
    num_envs, rng = 2000, np.random.default_rng(0)
    env, reference = make_started_env(env_id, [0] * num_envs), gymnasium.make(env_id).unwrapped
    states = env.states[:] = rng.uniform(*STATE_RANGES[env_id], env.states.shape)
    action_indices = rng.integers(env.task.actions, size=num_envs)
    step = step_all(env, action_indices)
    assert 0 < step.terminated.sum() < num_envs
    for env_index in range(num_envs):
        reference.reset()
        reference.state = states[env_index]
        observation, reward, terminated, _, _ = reference.step(action_indices[env_index])
        assert np.abs(step.next_observations[env_index] - observation).max() < 2e-6
        assert (step.rewards[env_index], step.terminated[env_index]) == (reward, terminated)
        assert terminated or np.abs(env.states[env_index] - reference.state).max() < 1e-9


@pytest.mark.parametrize("env_id", [*CLASSIC_CONTROL_TASKS, "CartPole-v0"])
def test_spaces_initial_states_and_time_limit_match_gymnasium(env_id):
    env, reference = (
        make_started_env(env_id, range(500)),
        gymnasium.make(gymnasium.registry[env_id]),
    )
    assert env.is_simulator
    assert env.max_steps == reference.spec.max_episode_steps
    assert env.task.parameter_sizes == (0,) * reference.action_space.n
    assert env.task.observation_low == pytest.approx(reference.observation_space.low)
    assert env.task.observation_high == pytest.approx(reference.observation_space.high)
    initial_observations = np.array([reference.reset(seed=seed)[0] for seed in range(500)])
    assert stats.ks_2samp(env.observations, initial_observations).pvalue.min() > 1e-3


@pytest.mark.parametrize(
    ("env_id", "kwargs", "is_simulator"),
    [
        ("CartPole-v1", {"sutton_barto_reward": False}, True),
        ("CartPole-v1", {"sutton_barto_reward": True}, False),
        ("CartPole-v1", {"render_mode": "rgb_array"}, True),
        ("MountainCar-v0", {"goal_velocity": 0.01}, False),
    ],
)
def test_a_simulator_is_substituted_only_for_supported_kwargs(env_id, kwargs, is_simulator):
    assert make_batched_env(env_id, kwargs, 1).is_simulator == is_simulator


def test_a_simulator_is_substituted_by_entry_point_not_by_id(monkeypatch):
    cartpole, wrappers = gymnasium.spec("CartPole-v1"), gymnasium.wrappers
    clipped = wrappers.ClipReward.wrapper_spec(min_reward=0, max_reward=0.5)
    for env_id, fields in {
        "Renamed-v0": {"entry_point": cartpole.entry_point},
        "Wrapped-v0": {"entry_point": cartpole.entry_point, "additional_wrappers": (clipped,)},
        "CartPole-v1": {"entry_point": gymnasium.spec("Taxi-v4").entry_point},
    }.items():
        monkeypatch.setitem(gymnasium.registry, env_id, type(cartpole)(env_id, **fields))
    assert make_batched_env("Renamed-v0", {}, 1).is_simulator
    assert step_all(make_started_env("Wrapped-v0", [0]), 0).rewards[0] == 0.5
    assert make_batched_env("CartPole-v1", {}, 1).task.actions == 6
