"""Platform, Goal, Moving and Sliding against recordings of the original implementations."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from qablate.envs.factory import make_batched_env
from qablate.envs.simulators import base, goal, moving, platform
from qablate.task import Actions
from tests.envs.rollouts import (
    HYBRID_TASKS,
    make_started_env,
    run_first_episodes,
    sample_actions,
    step_all,
)
from tests.envs.simulators.recordings import EpisodeReplayer, use_python_kernels

DATA_DIRECTORY = Path(__file__).parent / "data"
STATISTICS = json.loads((DATA_DIRECTORY / "policy_statistics.json").read_text())["environments"]
SUCCESS_OUTCOMES = ("finished", "goal", "success")


def get_task_name(env_id):
    return env_id.removesuffix("-v0").lower()


def load_recorded_episodes(env_id):
    path = DATA_DIRECTORY / f"{get_task_name(env_id)}_trajectories.json.gz"
    return json.loads(gzip.decompress(path.read_bytes()))["episodes"]


@pytest.mark.parametrize("env_id", HYBRID_TASKS)
def test_replays_every_recorded_episode(monkeypatch, env_id):
    use_python_kernels(monkeypatch, (base, platform, goal, moving))
    env = make_batched_env(env_id, {}, 1)
    task, replayer = env.task, EpisodeReplayer(env)

    for episode in load_recorded_episodes(env_id):
        replayer.reset(episode["reset"])
        for step in episode["steps"]:
            is_selected = task.parameter_owners == step["action"]
            clipped = np.clip(
                step["parameters"],
                task.parameter_low[is_selected],
                task.parameter_high[is_selected],
            )
            terminated, success, ticks = replayer.step(step, clipped)
            assert (terminated, ticks) == (step["terminated"], step.get("ticks", 1))
            assert success == (terminated and episode["outcome"] in SUCCESS_OUTCOMES)


def build_actions(action_indices, *parameters, num_envs):
    columns = [np.broadcast_to(column, num_envs) for column in parameters]
    return Actions(np.full(num_envs, action_indices), np.stack(columns, axis=1).astype(float))


def follow_script(obs, step_index):
    plan = [(1, 500), (0, 5), (0, 30), (1, 620), (1, 560), (2, 290), (0, 30), (1, 700), (2, 210)]
    action_index, value = plan[min(step_index, len(plan) - 1)]
    return build_actions(action_index, value, value, value, num_envs=len(obs))


def dribble_and_shoot(obs, step_index):
    is_keeper_near = np.hypot(obs[:, 5] - obs[:, 10], obs[:, 6] - obs[:, 11]) <= 3
    return build_actions(
        is_keeper_near.astype(int), obs[:, 10] + 1, obs[:, 10] + 1, 5, 0, num_envs=len(obs)
    )


def steer_and_brake(obs, step_index):
    heading = np.arctan2(obs[:, 4], obs[:, 3])
    bearing = np.arctan2(obs[:, 6] - obs[:, 1], obs[:, 5] - obs[:, 0]) - heading
    error = (bearing + np.pi) % (2 * np.pi) - np.pi
    action_indices = np.select(
        [obs[:, 7] < 0.095, (abs(error) <= 0.1) & (obs[:, 2] < 1.5)], [2, 0], 1
    )
    return build_actions(action_indices, 0.93, error / (np.pi / 2), num_envs=len(obs))


POLICIES = {
    "always_run": lambda obs, step_index: build_actions(0, 3, 0, 0, num_envs=len(obs)),
    "scripted": follow_script,
    "shoot_at_once": lambda obs, step_index: build_actions(1, 0, 0, 6, 0, num_envs=len(obs)),
    "dribble_and_shoot": dribble_and_shoot,
    "steer_and_brake": steer_and_brake,
    "accelerate_and_turn": lambda obs, step_index: build_actions(
        step_index % 2, 0.21, 0.05, num_envs=len(obs)
    ),
}


@pytest.mark.parametrize(
    ("env_id", "policy"),
    [(env_id, policy) for env_id in HYBRID_TASKS for policy in STATISTICS[get_task_name(env_id)]],
)
def test_policy_statistics_match_the_original(env_id, policy):
    expected, num_envs, rng = (
        STATISTICS[get_task_name(env_id)][policy],
        6000,
        np.random.default_rng(0),
    )
    env = make_started_env(env_id, range(num_envs))
    policy_function = POLICIES.get(
        policy, lambda obs, step_index: sample_actions(env.task, num_envs, rng)
    )
    returns, lengths, success = run_first_episodes(env, policy_function)

    tolerance = 4 * np.sqrt(1 / expected["episodes"] + 1 / num_envs)
    for name, values in (("return", returns), ("length", lengths)):
        std = expected[f"{name}_sd"] or values.std()
        assert abs(values.mean() - expected[f"{name}_mean"]) <= tolerance * std
    assert returns.std() == pytest.approx(expected["return_sd"], rel=0.25)
    expected_rate = (
        sum(expected["outcomes"].get(name, 0) for name in SUCCESS_OUTCOMES) / expected["episodes"]
    )
    pooled_rate = (expected_rate + success.mean()) / 2
    assert abs(success.mean() - expected_rate) <= tolerance * np.sqrt(
        pooled_rate * (1 - pooled_rate)
    )


@pytest.mark.parametrize(("repair_kick_to", "has_effect"), [(False, False), (True, True)])
def test_the_second_kick_to_parameter_has_an_effect_only_when_repaired(repair_kick_to, has_effect):
    env = make_started_env("Goal-v0", [1, 1], {"repair_kick_to": repair_kick_to})
    first, second = step_all(env, 0, [[5, -8, 0, 0], [5, 8, 0, 0]]).next_observations
    assert (first != second).any() == has_effect


def test_repaired_kick_to_brings_the_ball_near_its_target():
    env = make_started_env("Goal-v0", range(200), {"repair_kick_to": True})
    initial_y = env.observations[:, 1].copy()
    step = step_all(env, 0, np.stack([np.full(200, 3), initial_y, initial_y, initial_y], axis=1))
    assert np.median(abs(step.next_observations[:, 11] - initial_y)) < 1.5


def test_platform_is_truncated_on_step_200():
    env = make_started_env("Platform-v0", [0])
    for step_index in range(1, 201):
        env.states[0, platform.ENEMY_1] = 200  # otherwise it reaches the stationary player
        step = step_all(env, platform.RUN, 0)
        assert (step.terminated[0], step.truncated[0]) == (False, step_index == 200)


def test_moving_takes_its_constants_as_arguments():
    kwargs = {"max_acceleration": 0.2, "braking": 0.05, "max_turn": 1, "dt": 0.01, "step_limit": 3}
    env = make_started_env("Moving-v0", [0], kwargs | {"step_penalty": 0.5})
    env.states[0] = 0
    env.states[0, moving.TARGET_X] = 0.5
    step = step_all(env, moving.ACCELERATE, 1)
    assert step.next_observations[0, :3] == pytest.approx([0.002, 0, 0.2])
    assert step.rewards[0] == pytest.approx(0.002 - 0.5)
    assert step_all(env, moving.BRAKE).next_observations[0, 2] == pytest.approx(0.15)
    assert step_all(env, moving.TURN, 1).next_observations[0, 3] == pytest.approx(np.cos(1))
    assert step_all(env, moving.TURN).terminated[0]
