"""Validation of what a Gymnasium environment returns from `reset` and `step`."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from qablate.envs.adapters.batched_env import GymnasiumBatchedEnv
from qablate.envs.base import SubEnvError
from qablate.errors import InputError
from tests.envs.rollouts import step_all

BYTE_BOX, UNIT_BOX = Box(0, 255, (1,), np.uint8), Box(0, 1, (1,))


class ConstantEnv(gymnasium.Env):
    action_space = Discrete(2)

    def __init__(self, space=UNIT_BOX, observation=(0.5,), reward=0.0, step_info=None):
        self.observation_space, self.observation = space, observation
        self.reward, self.step_info, self.info = reward, step_info or {}, {}

    def reset(self, *, seed=None, options=None):
        self.info.clear()
        return self.observation, self.info

    def step(self, action):
        self.info.update(self.step_info)
        return self.observation, self.reward, True, False, self.info


def create_env(env_class=ConstantEnv, **kwargs):
    return GymnasiumBatchedEnv(EnvSpec("Constant-v0", env_class, kwargs=kwargs), 1, 10)


def run_one_step(**kwargs):
    env = create_env(**kwargs)
    env.reset(0, 0)
    return step_all(env, 0)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (BYTE_BOX, np.array([0.9], np.float32), "dtype float32.*dtype uint8"),
        (BYTE_BOX, np.array([300]), r"\[300\] with dtype int64"),
        (BYTE_BOX, np.array([np.nan]), r"\[nan\] with dtype float64"),
        (Dict(a=Box(0, 9, (1,), int), b=UNIT_BOX), {"a": [2.5], "b": [0.5]}, r"observation\['a'\]"),
        (Tuple((UNIT_BOX, MultiBinary(1))), ([0.5], [0.5]), r"observation\[1\]"),
        (Discrete(3), -1, r"-1 .* Discrete\(3\)"),
        (MultiDiscrete([2, 2]), np.array([2, 0]), r"\[2 0\]"),
        (UNIT_BOX, np.array([np.inf]), "inf at flat index 0"),
        (Box(0, 1, (2,)), np.array([3e38, -np.nan]), "nan at flat index 1"),
        (UNIT_BOX, np.zeros(2), r"\[0. 0.\] with dtype float64; expected a member of Box"),
        (Dict(a=UNIT_BOX), {"b": [0.5]}, r"without observation\['a'\]"),
    ],
)
def test_an_observation_that_would_be_altered_is_rejected(space, observation, message):
    with pytest.raises(InputError, match=message):
        create_env(space=space, observation=observation).validate()


@pytest.mark.parametrize(
    ("space", "value"), [(BYTE_BOX, 200), (BYTE_BOX, 200.0), (Box(0, 9, (1,), int), 2.5)]
)
def test_an_observation_of_another_dtype_is_accepted_if_the_cast_is_lossless(space, value):
    assert run_one_step(space=space, observation=np.array([value])).next_observations == value


@pytest.mark.parametrize("reward", [np.nan, -np.inf, np.array([np.inf])])
def test_a_non_finite_reward_is_attributed_to_the_environment(reward):
    with pytest.raises(SubEnvError, match=r"environment's step\(0\) returned reward -?(nan|inf)"):
        run_one_step(reward=reward)


def test_success_is_read_before_reset_clears_a_reused_info_dict():
    assert run_one_step(step_info={"is_success": True}).success[0]
