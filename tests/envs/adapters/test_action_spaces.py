"""Composite action spaces, shared parameters, action names and scripted actions."""

import itertools
import random

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple

from qablate.envs.adapters.spaces import SpaceConverter
from qablate.envs.base import SubEnvError
from qablate.envs.factory import make_batched_env
from qablate.errors import InputError, SettingError
from tests.envs import toy_envs
from tests.envs.rollouts import make_started_env, step_all

SPACES_ID = "tests.envs.toy_envs:Spaces-v0"
BOX_1, BOX_2 = Box(0.1, 10, (1,)), Box(-5, 5, (2,))
FLAT_HYBRID, HYBRID = Tuple((Discrete(3), BOX_2)), Tuple((Discrete(2), Tuple((BOX_1, BOX_2))))
ONE_OF = OneOf((BOX_1, Discrete(2, start=4), Dict(x=BOX_2)))
ACTIVE = np.ones(1, bool)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (MultiDiscrete([3, 2], start=[0, 5]), list(itertools.product([0, 1, 2], [5, 6]))),
        (MultiDiscrete([[2], [1]]), [[[0], [0]], [[1], [0]]]),
        (MultiBinary(3), list(itertools.product([0, 1], repeat=3))),
        (Tuple((Discrete(2), Discrete(3))), list(itertools.product([0, 1], [0, 1, 2]))),
        (
            Dict(a=MultiBinary(1), b=Discrete(2)),
            [{"a": [a], "b": b} for a in (0, 1) for b in (0, 1)],
        ),
        (ONE_OF, [(0, [1]), (1, 4), (1, 5), (2, {"x": [2, 3]})]),
        (OneOf((BOX_1, Tuple(()))), [(0, [1]), (1, ())]),
        (OneOf((Discrete(1), HYBRID)), [(0, 0), *((1, (k, ([1], [2, 3]))) for k in (0, 1))]),
    ],
)
def test_actions_enumerate_the_space_and_parse_back(space, expected):
    converter = SpaceConverter(BOX_1, space)
    parameters = np.arange(converter.task.parameter_size) + 1.0
    assert converter.task.actions == len(expected)
    for action_index, expected_action in enumerate(expected):
        action = converter.build_action(action_index, parameters)
        assert action in space
        np.testing.assert_equal(action, expected_action)
        parsed, used = np.zeros_like(parameters), converter.task.parameter_usage[action_index]
        assert converter.action_codec.parse(expected_action, parsed) == action_index
        assert (parsed[used] == parameters[used]).all()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (MultiBinary(17), "at most 65,536 actions, got 131,072"),
        (MultiBinary(10**5), r"got more than 10\^15"),
        (OneOf((Discrete(1 << 16), BOX_1)), "got 65,537"),
        (Tuple((Discrete(2), ONE_OF)), r"action_space\[1\] is a OneOf.*TransformAction"),
        (OneOf((BOX_1, Dict(x=Box(0, np.inf)))), r"action_space\[1\]\['x'\] is Box.*unbounded"),
    ],
)
def test_an_unsupported_space_is_named(space, message):
    with pytest.raises(InputError, match=message):
        SpaceConverter(BOX_1, space)


def test_shared_parameters_reach_the_environment_once_with_decoys():
    env = make_started_env(
        SPACES_ID, [0], {"actions": FLAT_HYBRID}, parameter_indices=[[0], [1, 0], []], decoys=4
    )
    assert env.task.parameter_indices == ((0, 2, 5), (1, 0, 3), (4,))
    assert env.task.parameter_sizes == (3, 3, 1)
    step_all(env, 1, [3, 4, 0, 0, 0, 0])
    np.testing.assert_equal(toy_envs.SpacesEnv.last_action, (1, [3, 4]))


def test_only_an_unshared_parameter_has_an_owner():
    task = SpaceConverter(BOX_1, FLAT_HYBRID, parameter_indices=[[1], [], [0]]).task
    assert task.parameter_owners.tolist() == [2, 0]
    task = SpaceConverter(BOX_1, FLAT_HYBRID, parameter_indices=[[1], [0], [0]]).task
    with pytest.raises(ValueError, match="Use parameter_usage"):
        _ = task.parameter_owners


def test_consecutive_parameter_indices_equal_parameter_sizes():
    task = SpaceConverter(BOX_1, FLAT_HYBRID, parameter_indices=[[0], [], [1]]).task
    assert (task.parameter_sizes, task.parameter_indices) == ((1, 0, 1), None)


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([[0], [1]], "3 lists of integers"),
        ([0, 1, 1], "3 lists of integers"),
        ([[0], [1], [2]], r"in \[0, 2\)"),
        ([[0, 0], [1], []], "not repeat"),
        ([[0], [0], []], "assign parameter 1"),
    ],
)
def test_invalid_parameter_indices_are_rejected(indices, message):
    with pytest.raises(SettingError, match=f"parameter_indices: must .*{message}"):
        make_batched_env(SPACES_ID, {"actions": FLAT_HYBRID}, 1, parameter_indices=indices)


def test_action_names(monkeypatch):
    def get_names(space):
        return make_batched_env(SPACES_ID, {"actions": space}, 1).task.action_names

    assert make_batched_env("Platform-v0", {}, 1).task.action_names == ("run", "hop", "leap")
    assert get_names(HYBRID) is None
    parameters = Dict({"walk": BOX_1, "jump": BOX_2}, sort_keys=False)
    assert get_names(Tuple((Discrete(2), parameters))) == ("walk", "jump")
    monkeypatch.setattr(toy_envs.SpacesEnv, "get_action_meanings", lambda _: ["A", "B"], False)
    assert get_names(HYBRID) == ("A", "B")
    monkeypatch.setattr(toy_envs.SpacesEnv, "action_names", ("on", "off"), False)
    assert get_names(HYBRID) == ("on", "off")


@pytest.mark.parametrize(
    ("space", "action", "message"),
    [
        (Discrete(2), 2, r"action = 2; expected a member of Discrete\(2\)"),
        (Discrete(2), 0.5, "action = 0.5"),
        (Discrete(2), None, "action = None"),
        (MultiDiscrete([2, 2]), [1], r"action = \[1\]"),
        (HYBRID, 1, "action = 1; expected a tuple of length 2"),
        (HYBRID, (1, ([1], [1])), r"action\[1\]\[1\] = \[1\]; expected a member of Box"),
        (HYBRID, (1, ([1], [1, 6])), r"action\[1\]\[1\] = \[1.0, 6.0\]"),
        (HYBRID, (0, ([np.nan], [0, 0])), r"action\[1\]\[0\] = \[nan\]"),
        (ONE_OF, (3, 0), r"action\[0\] = 3"),
        (ONE_OF, (2, {"y": [0, 0]}), r"the keys \['x'\]"),
    ],
)
def test_a_scripted_action_outside_the_space_is_rejected(space, action, message):
    env = make_started_env(SPACES_ID, [0], {"actions": space})
    with pytest.raises(SubEnvError, match=message):
        env.step_scripted(lambda observation, info: action, ACTIVE)


def test_a_scripted_policy_uses_the_environments_own_spaces():
    observations = []

    def select_action(observation, info):
        observations.append(observation)
        return 0, (0.1, [99, 0])  # on a bound, and out of bounds for an unused parameter

    kwargs = {"observations": Dict(level=Discrete(9)), "actions": HYBRID}
    env = make_started_env(SPACES_ID, [0], kwargs, decoys=1)
    for _ in range(2):
        expected_level = env.observations[0].argmax()
        actions, _ = env.step_scripted(select_action, ACTIVE)
        assert observations[-1] == {"level": expected_level}
    assert actions.parameters[0] == pytest.approx([0.1, 0, 5, 0])
    assert toy_envs.SpacesEnv.last_action in HYBRID


def test_a_scripted_action_must_satisfy_the_mask():
    env = make_started_env("Taxi-v4", [0])
    env.step_scripted(lambda observation, info: info["action_mask"].argmax(), ACTIVE)
    with pytest.raises(SubEnvError, match="which the mask excludes"):
        env.step_scripted(lambda observation, info: info["action_mask"].argmin(), ACTIVE)


def test_a_scripted_policy_on_a_simulator_matches_its_gymnasium_interface():
    def select_action(observation, info):
        return int("ticks" in info), ([20], [300 + 100 * observation[0]], [0])

    env, reference = make_started_env("Platform-v0", [3]), gymnasium.make("qablate:Platform-v0")
    (observation, info), terminated = reference.reset(seed=3), False
    while not terminated:
        observation, reward, terminated, _, info = reference.step(select_action(observation, info))
        _, step = env.step_scripted(select_action, ACTIVE)
        assert (step.rewards[0], step.terminated[0]) == (reward, terminated)


def test_a_random_scripted_policy_depends_only_on_its_sub_environments_seed():
    def select_action(observation, info):
        return 0, ([np.random.uniform(0, 30)], [random.random()], [0])

    def record_parameters(seeds):
        env, active = make_started_env("Platform-v0", seeds), np.ones(len(seeds), bool)
        return [env.step_scripted(select_action, active)[0].parameters[-1].tolist() for _ in "ab"]

    first, second = record_parameters([7])
    assert record_parameters([1, 7]) == [first, second] != record_parameters([8])
    assert first != second
