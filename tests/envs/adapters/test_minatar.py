"""MinAtar, whose ids exist only after its plugin function has run."""

import numpy as np
import pytest

from qablate.envs.factory import make_batched_env
from qablate.errors import InputError
from tests.envs.rollouts import make_started_env, record_rollout, step_all


@pytest.mark.parametrize("env_id", ["MinAtar/Breakout-v1", "minatar:MinAtar/Breakout-v1"])
def test_observations_are_byte_images(env_id):
    env = make_started_env(env_id, [0])
    assert (env.task.image_shape, env.observations.dtype) == ((10, 10, 4), np.uint8)
    assert env.task.action_names == ("no-op", "left", "right")
    assert env.observations.reshape(10, 10, 4)[..., 3].sum() == 30  # three rows of bricks


def test_an_episode_does_not_repeat_the_last_action_of_the_previous_one():
    env = make_started_env("MinAtar/Breakout-v1", [0], {"sticky_action_prob": 0.5})
    assert env.independent_episodes
    for seed in range(6):
        rollouts = []
        for previous_action in (1, 2):
            env.reset(0, 0)
            for _ in range(4):
                step_all(env, previous_action)
            env.reset(0, seed)
            rollouts.append(record_rollout(env, 0, 2))
        assert rollouts[0] == rollouts[1]


def test_a_misspelled_game_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean MinAtar/Breakout-v1"):
        make_batched_env("MinAtar/Breakuot-v1", {}, 1)
