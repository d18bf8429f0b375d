"""Action masks: their sources, formats, and values at the end of an episode."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

from qablate.envs.adapters.batched_env import GymnasiumBatchedEnv
from qablate.envs.adapters.instances import Wrapper
from qablate.envs.adapters.spaces import SpaceConverter
from qablate.envs.base import SubEnvError
from qablate.envs.factory import make_batched_env
from qablate.errors import InputError
from tests.envs.rollouts import make_started_env, step_all

BOX = Box(0, 1, (1,))
HYBRID = Tuple((Discrete(2), Tuple((BOX, BOX))))


class InfoMaskEnv(gymnasium.Env):
    """Returns `masks[t]` after t steps, and ends after two steps."""

    observation_space, action_space = Discrete(3), Discrete(3)

    def __init__(self, masks=([1, 0, 0], [0, 1, 0], [0, 0, 1]), terminates=False):
        self.masks, self.terminates = masks, terminates

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return self.observe()

    def step(self, action):
        self.step_count += 1
        observation, info = self.observe()
        return observation, 0, self.terminates and self.step_count == 2, self.step_count == 2, info

    def observe(self):
        return self.step_count, {"action_mask": self.masks[self.step_count]}


class MethodMaskEnv(InfoMaskEnv):
    def observe(self):
        return self.step_count, {}

    def action_masks(self):
        return self.masks[self.step_count]


class ObservationMaskEnv(InfoMaskEnv):
    observation_space = Dict(action_mask=MultiBinary(3))

    def observe(self):
        return {"action_mask": self.masks[self.step_count]}, {}


class ReverseActions(gymnasium.ActionWrapper):
    def action(self, action):
        return 2 - action

    def action_masks(self):
        return self.unwrapped.masks[self.unwrapped.step_count][::-1]


def start_env(env_class=InfoMaskEnv, wrappers=(), **kwargs):
    spec = EnvSpec("Masked-v0", env_class, kwargs=kwargs)
    env = GymnasiumBatchedEnv(spec, 1, 10, wrappers=wrappers)
    env.reset(0, 0)
    return env


def get_masks(env):
    return env.action_masks[0].tolist(), env.next_action_masks[0].tolist()


@pytest.mark.parametrize("env_class", [InfoMaskEnv, MethodMaskEnv, ObservationMaskEnv])
def test_masks_follow_their_observations_across_an_autoreset(env_class):
    env = start_env(env_class)
    assert env.task.has_action_mask
    assert env.action_masks.tolist() == [[True, False, False]]
    step_all(env, 0)
    assert get_masks(env) == ([0, 1, 0], [0, 1, 0])
    step_all(env, 1)
    assert get_masks(env) == ([1, 0, 0], [0, 0, 1])


@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize("final_mask", [None, [0, 0, 0]])
def test_the_last_step_needs_no_mask(terminates, final_mask):
    env = start_env(masks=[[1, 0, 0], [1, 0, 0], final_mask], terminates=terminates)
    step_all(env, 0)
    step_all(env, 0)
    assert get_masks(env) == ([1, 0, 0], [1, 1, 1])


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([[1, 0, 0], None], "mask is missing"),
        ([[1, 0, 0], [0, 0, 0]], "no valid action"),
        ([None, [1, 0, 0]], "its first reset did not"),
        ([[0, 1, 0]], "selected action_index 0, which the action mask excludes"),
    ],
)
def test_a_step_without_a_usable_mask_is_an_error(masks, message):
    with pytest.raises(SubEnvError, match=message):
        step_all(start_env(masks=masks), 0)


def test_a_wrappers_method_overrides_the_inner_mask():
    env = start_env(wrappers=[Wrapper(f"{__name__}:ReverseActions", ReverseActions, {})])
    assert env.action_masks.tolist() == [[False, False, True]]


def test_a_mask_in_the_observation_survives_flattening():
    flatten = Wrapper("gymnasium.wrappers:Flatten", gymnasium.wrappers.FlattenObservation, {})
    env = start_env(ObservationMaskEnv, [flatten, flatten])
    assert env.action_masks.tolist() == [[True, False, False]]
    step_all(env, 0)
    assert env.action_masks.tolist() == [[False, True, False]]


def test_restore_recomputes_and_verifies_the_mask():
    env, restored = start_env(), start_env()
    step_all(env, 0)
    assert restored.restore(0, env.save(0))
    assert restored.action_masks.tolist() == [[False, True, False]]
    assert not start_env(masks=[[1, 0, 0], [1, 1, 1]]).restore(0, env.save(0))


def test_taxi_masks_equal_gymnasiums():
    env, taxi = make_started_env("Taxi-v4", [0]), gymnasium.make("Taxi-v4").unwrapped
    rng = np.random.default_rng(0)
    for _ in range(210):  # past the time limit
        assert (env.action_masks[0] == taxi.action_mask(env.observations[0].argmax())).all()
        step = step_all(env, rng.choice(np.flatnonzero(env.action_masks[0])))
        assert step.rewards[0] != -10  # the reward of an invalid pickup or drop-off


def test_a_mask_can_be_ignored():
    env = make_started_env("Taxi-v4", [0], action_mask=False)
    assert (env.task.has_action_mask, env.action_masks) == (False, None)
    assert step_all(env, 5).rewards[0] == -10
    assert not make_batched_env("FrozenLake-v1", {}, 1).task.has_action_mask


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (Discrete(3), np.int8([1, 0, 1]), [1, 0, 1]),
        (Discrete(3, start=7), (True, False, False), [1, 0, 0]),
        (Discrete(3), np.array([0.0, 9.0, 1.0, 9.0, 1.0])[::2], [0, 1, 1]),
        (HYBRID, [0, 1], [0, 1]),
        (HYBRID, (np.int8([0, 1]), (None, None)), [0, 1]),
        (Dict(kind=Discrete(2), x0=BOX, x1=BOX), {"kind": [1, 0]}, [1, 0]),
        (MultiDiscrete([3, 2]), [1, 0, 1, 0, 1], [0, 1, 0, 0, 0, 1]),
        (MultiDiscrete([3, 2]), (np.int8([1, 0, 1]), np.int8([0, 1])), [0, 1, 0, 0, 0, 1]),
        (MultiDiscrete([3, 2]), [[1, 0], [0, 0], [0, 1]], [1, 0, 0, 0, 0, 1]),
        (MultiDiscrete([3, 2]), [1, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 1]),
        (MultiBinary(2), [1, 1, 1, 0], [1, 0, 1, 0]),
        (Tuple((Discrete(2), Discrete(3))), (None, [0, 0, 1]), [0, 0, 1, 0, 0, 1]),
        (OneOf((BOX, Discrete(2))), [0, 1, 0], [0, 1, 0]),
    ],
)
def test_mask_formats(space, mask, expected):
    assert SpaceConverter(BOX, space).flatten_action_mask(mask).tolist() == expected


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (Discrete(3), np.ones(2), r"has shape \(2,\); expected shape \(3,\)"),
        (Discrete(3), True, r"is True; expected shape \(3,\)"),
        (Discrete(3), [[1], [1, 0]], r"expected shape \(3,\)"),
        (Discrete(3), {"a": 1}, r"expected shape \(3,\)"),
        (Discrete(3), np.array([0, -np.inf, 0]), "expected only 1 or True"),
        (Discrete(3), np.int8([1, 2, 0]), "expected only 1 or True"),
        (Discrete(2), ["1", "0"], "expected only 1 or True"),
        (MultiDiscrete([3, 2]), [1, 1, 1, 0, 0], "no valid action"),
        (MultiDiscrete([3, 2]), ([1, 1], [1, 1, 1]), r"concatenated to shape \(5,\)"),
    ],
)
def test_a_malformed_mask_is_rejected(space, mask, message):
    with pytest.raises(InputError, match=message):
        SpaceConverter(BOX, space).flatten_action_mask(mask)
