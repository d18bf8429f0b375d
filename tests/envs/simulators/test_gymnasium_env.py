import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from qablate.envs.adapters.spaces import SpaceConverter
from qablate.envs.registration import register_environments
from tests.envs.rollouts import (
    CLASSIC_CONTROL_TASKS,
    HYBRID_TASKS,
    TABULAR_TASKS,
    make_started_env,
    sample_actions,
    step_all,
)

QABLATE_IDS = [*HYBRID_TASKS, *TABULAR_TASKS]

register_environments()


@pytest.mark.parametrize("env_id", QABLATE_IDS)
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_passes_gymnasiums_checker(env_id):
    check_env(gymnasium.make(env_id, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("env_id", QABLATE_IDS)
def test_matches_the_batched_env_and_stays_within_its_observation_space(env_id):
    env, batched_env = gymnasium.make(env_id), make_started_env(env_id, [4])
    rng = np.random.default_rng(0)
    converter = SpaceConverter(env.observation_space, env.action_space)
    observation, _ = env.reset(seed=4)
    for _ in range(500):
        assert (observation == batched_env.observations[0]).all()
        (action_index,), parameters = sample_actions(batched_env.task, 1, rng)
        parameters = parameters.astype(np.float32)
        observation, *outcome, info = env.step(converter.build_action(action_index, parameters[0]))
        step = step_all(batched_env, action_index, parameters)
        assert observation in env.observation_space
        assert (observation == step.next_observations[0]).all()
        outcome += [info.get("is_success", False), info["ticks"]]
        assert outcome == [field[0] for field in step[1:]]
        if step.terminated[0] or step.truncated[0]:
            observation, _ = env.reset()


@pytest.mark.parametrize("env_id", ["Platform-v0", "Moving-v0", "Corridor-v0"])
def test_the_vector_env_matches_gymnasiums_sync_vector_env(env_id):
    vector_env, sync_env = (
        gymnasium.make_vec(env_id, 3, mode, max_episode_steps=7)
        for mode in ("vector_entry_point", "sync")
    )
    assert vector_env.observation_space == sync_env.observation_space
    assert vector_env.action_space == sync_env.action_space
    assert data_equivalence(vector_env.reset(seed=5), sync_env.reset(seed=5), exact=True)
    vector_env.action_space.seed(0)
    for step_index in range(60):
        actions = vector_env.action_space.sample()
        (*actual, info), (*expected, expected_info) = (
            vector_env.step(actions),
            sync_env.step(actions),
        )
        assert data_equivalence(actual, expected, exact=True)
        assert all((info[key] == value).all() for key, value in expected_info.items())
        if step_index % 25 == 0:
            options = {"reset_mask": np.array([True, False, True])}
            assert (
                vector_env.reset(options=options)[0] == sync_env.reset(options=options)[0]
            ).all()


def test_a_deep_copy_continues_like_the_original():
    env = gymnasium.make("NoisyChain-v0")
    env.reset(seed=0)
    env_copy = copy.deepcopy(env)
    assert data_equivalence(env_copy.step(1), env.step(1), exact=True)


@pytest.mark.parametrize(
    "env_id",
    [*QABLATE_IDS, *CLASSIC_CONTROL_TASKS, pytest.param("LunarLander-v3", marks=pytest.mark.box2d)],
)
def test_rendered_frames_depend_on_the_state(env_id):
    batched_env, frames = make_started_env(env_id, [0], {"render_mode": "rgb_array"}), []
    for action_index in (0, 1, 3, 0, 1):
        frames.append(batched_env.render(0))
        step_all(batched_env, action_index % batched_env.task.actions, 1.0)
    assert {(frame.ndim, frame.shape[2], frame.dtype.name) for frame in frames} == {(3, 3, "uint8")}
    assert len({frame.tobytes() for frame in frames}) > 1


def test_a_users_own_id_is_not_replaced(monkeypatch):
    user_spec = gymnasium.envs.registration.EnvSpec("Goal-v0", "mine:Goal")
    monkeypatch.setitem(gymnasium.registry, "Goal-v0", user_spec)
    register_environments()
    assert gymnasium.spec("Goal-v0") is user_spec
