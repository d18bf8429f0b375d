"""Hard Goal, Catch Point and Hard Move against recordings of the original implementation."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from qablate.envs.factory import make_batched_env
from qablate.envs.simulators import base, catch_point, goal, hard_goal, hard_move, point_mass
from qablate.task import Actions
from tests.envs.rollouts import make_started_env, run_first_episodes, sample_actions
from tests.envs.simulators.recordings import EpisodeReplayer, use_python_kernels

DATA_DIRECTORY = Path(__file__).parent / "data"
STATISTICS = json.loads((DATA_DIRECTORY / "hyar_policy_statistics.json").read_text())
EPISODES = json.loads(gzip.decompress((DATA_DIRECTORY / "hyar_trajectories.json.gz").read_bytes()))
ENVS = {
    "hard_goal": ("HardGoal-v0", {}),
    "catch_point": ("CatchPoint-v0", {}),
    **{f"hard_move_{n}": ("HardMove-v0", {"actuators": n}) for n in (4, 6, 8, 10)},
}


@pytest.mark.parametrize("name", ENVS)
def test_replays_every_recorded_episode(monkeypatch, name):
    use_python_kernels(monkeypatch, (base, goal, hard_goal, point_mass, catch_point, hard_move))
    env = make_batched_env(*ENVS[name], 1)
    # Hard Goal's last three features are recorded only in scaled form.
    replayer = EpisodeReplayer(env, recorded_size=14 if name == "hard_goal" else None)

    for episode in EPISODES[name]:
        replayer.reset(episode["reset"])
        for step_count, step in enumerate(episode["steps"], start=1):
            # The original does not clip parameters, so they bypass the clipping of `env.step`.
            terminated, success, ticks = replayer.step(step, step["parameters"])
            assert (terminated, success) == (step["terminated"], step["success"])
            assert ticks == step.get("ticks", 1)
            assert step["truncated"] == (step_count == env.max_steps and not terminated)


def select_scripted_actions(name, env, observations):
    actions = Actions.empty(len(observations), env.task)
    velocity, offset = observations[:, :2], observations[:, 2:4]
    stopping_offset = offset - 0.3 * velocity
    if name == "hard_goal":
        is_keeper_near = np.hypot(*(observations[:, 5:7] - observations[:, 10:12]).T) <= 3
        actions.choices[:] = 5 * is_keeper_near
        actions.parameters[:, 0] = (observations[:, 10] + 1) / 20 - 1
        actions.parameters[:, 6] = 0.5
    elif name == "catch_point":
        actions.choices[:] = np.hypot(*(offset - 0.075 * velocity).T) <= 0.2
        actions.parameters[:, 0] = np.arctan2(*stopping_offset.T) / np.pi
    else:
        actions.choices[:] = (stopping_offset @ env.simulator.constants().T).argmax(1)
        actions.parameters[:] = 1
    return actions


@pytest.mark.parametrize("policy", ["uniform_random", "scripted"])
@pytest.mark.parametrize("name", ENVS)
def test_policy_statistics_match_the_original(name, policy):
    expected, num_envs, rng = STATISTICS[name][policy], 1000, np.random.default_rng(0)
    env_id, kwargs = ENVS[name]
    env = make_started_env(env_id, range(num_envs), kwargs)

    def select_actions(observations, step_index):
        if policy == "scripted":
            return select_scripted_actions(name, env, observations)
        return sample_actions(env.task, num_envs, rng)

    outcomes = run_first_episodes(env, select_actions)

    for metric, values in zip(("return", "length", "success"), outcomes, strict=True):
        standard_error = expected[f"{metric}_sd"] * np.sqrt(1 / expected["episodes"] + 1 / num_envs)
        assert abs(values.mean() - expected[f"{metric}_mean"]) <= (4 * standard_error or 0.005)


@pytest.mark.parametrize(("actuator_count", "expected"), [(4, 9), (6, 19), (8, 81), (10, 211)])
def test_many_hard_move_actions_have_the_same_force(actuator_count, expected):
    directions = hard_move.compute_directions(actuator_count)
    assert len(np.unique(directions.round(9) + 0.0, axis=0)) == expected
