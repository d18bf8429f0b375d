"""The `BatchedEnv` contract, for simulators and Gymnasium environments."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest

from qablate.envs.base import SubEnvError
from qablate.envs.factory import make_batched_env
from qablate.errors import InputError
from tests.envs.rollouts import (
    CLASSIC_CONTROL_TASKS,
    HYBRID_TASKS,
    TABULAR_TASKS,
    make_started_env,
    record_rollout,
    sample_actions,
    step_all,
)

SIMULATOR_IDS = [*HYBRID_TASKS, *TABULAR_TASKS, *CLASSIC_CONTROL_TASKS]
TOY_IDS = [f"tests.envs.toy_envs:{name}-v0" for name in ("Hybrid", "Curriculum", "Independent")]
ALL_IDS = [
    *SIMULATOR_IDS,
    *TOY_IDS,
    "FrozenLake-v1",
    pytest.param("LunarLander-v3", marks=pytest.mark.box2d),
    "Berzerk-ram-v0",
]


def round_trip_npz(state):
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **state)
    return dict(np.load(io.BytesIO(file.getvalue())))


@pytest.mark.parametrize("env_id", ALL_IDS)
def test_a_sub_env_depends_only_on_its_seed_and_actions(env_id):
    expected = record_rollout(make_started_env(env_id, [7], max_steps=40), 0, 100)
    reused = make_started_env(env_id, [1, 2], max_steps=40)
    record_rollout(reused, 1, 50, seed=1)
    reused.reset(1, 7)
    assert record_rollout(reused, 1, 100) == expected
    reused.reset(1, 8)
    assert record_rollout(reused, 1, 100) != expected


@pytest.mark.parametrize("env_id", ALL_IDS)
@pytest.mark.parametrize("step_count", [0, 20, 40, 95])
def test_a_restored_sub_env_continues_exactly(env_id, step_count):
    env = make_started_env(env_id, [3], max_steps=40)
    record_rollout(env, 0, step_count)
    state = env.save(0)
    expected = record_rollout(env, 0, 90, seed=1)
    restored = make_batched_env(env_id, {}, 1, max_steps=40)
    assert restored.restore(0, round_trip_npz(state))
    assert restored.restore(0, restored.save(0))
    assert record_rollout(restored, 0, 90, seed=1) == expected


@pytest.mark.parametrize("env_id", ["Platform-v0", TOY_IDS[0]])
def test_inactive_sub_envs_are_unchanged(env_id):
    env, rng = make_started_env(env_id, [1, 2]), np.random.default_rng(0)
    observations = env.observations

    def read_first_sub_env(step):
        return [array[0].tolist() for array in (*step, observations)]

    before = read_first_sub_env(step_all(env, 0, 0.5))
    for _ in range(10):
        step = env.step(sample_actions(env.task, 2, rng), np.array([False, True]))
    assert read_first_sub_env(step) == before
    assert env.observations is observations


@pytest.mark.parametrize("kwargs", [{}, {"sutton_barto_reward": True}])
def test_autoreset_happens_on_the_same_step_and_keeps_the_final_observation(kwargs):
    env, truncations = make_started_env("CartPole-v1", [0], kwargs), []
    while not (step := step_all(env, 1)).terminated[0]:
        truncations.append(step.truncated[0])
        assert (env.observations == step.next_observations).all()
    assert abs(step.next_observations[0, 2]) > 0.2
    assert abs(env.observations).max() <= 0.05
    assert not any(truncations)

    limited = make_started_env("CartPole-v1", [0], kwargs, max_steps=len(truncations) + 1)
    for _ in range(limited.max_steps):
        step = step_all(limited, 1)
    assert (step.terminated[0], step.truncated[0]) == (True, True)


@pytest.mark.parametrize("env_id", ["MountainCar-v0", "tests.envs.toy_envs:Spaces-v0"])
def test_the_time_limit_applies_per_episode(env_id):
    env = make_started_env(env_id, [0], {"max_episode_steps": 3})
    assert [step_all(env, 0).truncated[0] for _ in range(7)] == [0, 0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("env_id", [*HYBRID_TASKS, "Peaks-v0", TOY_IDS[0]])
@pytest.mark.parametrize(
    ("out_of_range", "bound"), [(1e9, "high"), (-np.inf, "low"), (np.nan, "low")]
)
def test_parameters_are_clipped(env_id, out_of_range, bound):
    env = make_started_env(env_id, [5, 5])
    bounds = getattr(env.task, f"parameter_{bound}")
    for action_index in range(env.task.actions):
        step = step_all(env, action_index, [np.full_like(bounds, out_of_range), bounds])
        assert all(np.array_equal(*field) for field in step)


@pytest.mark.parametrize("env_id", ["Platform-v0", TOY_IDS[0]])
def test_step_rejects_a_missing_reset_and_an_invalid_action_index(env_id):
    with pytest.raises((ValueError, SubEnvError), match="reset"):
        step_all(make_batched_env(env_id, {}, 1), 0)
    for action_index in (-1, 3):
        with pytest.raises((ValueError, SubEnvError), match="action_index must be in"):
            step_all(make_started_env(env_id, [0]), action_index)


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("platform-v0", {}, "did you mean Platform-v0"),
        ("LunarLander-v2", {}, "did you mean LunarLander-v3"),
        ("Berserk-ram-v0", {}, "did you mean Berzerk-ram-v0"),
        ("Mine-v0", {}, "write module:Mine-v0"),
        ("nowhere:Mine-v0", {}, "beside the manifest"),
        ("Corridor-v0", {"action": 5}, "kwargs.action: .* did you mean actions"),
        ("Corridor-v0", {"actions": 2}, "kwargs.actions: .* 4, got 2"),
        (
            "Platform-v0",
            {"gravity": 2},
            "kwargs.gravity: unknown argument of Platform; there are none",
        ),
        ("Platform-v0", {"max_episode_steps": 0}, "kwargs.max_episode_steps"),
        ("CartPole-v1", {"gravity": 2}, "CartPole-v1: .* unexpected keyword argument 'gravity'"),
        ("Pendulum-v1", {}, "DiscretizeAction"),
    ],
)
def test_bad_input_names_the_cause(env_id, kwargs, message):
    with pytest.raises(InputError, match=message):
        make_batched_env(env_id, kwargs, 1)


def test_a_second_process_compiles_nothing():
    step_all(make_started_env("CartPole-v1", [0]), 0)
    program = """
from numba.core import event
from tests.envs.rollouts import make_started_env, step_all
with event.install_recorder("numba:compile") as recorder:
    step_all(make_started_env("CartPole-v1", [0]), 0)
print(len(recorder.buffer))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == "0"
