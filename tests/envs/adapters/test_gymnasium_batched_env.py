"""`GymnasiumBatchedEnv`: spaces, checkpoints, instances and Atari."""

import sys
from collections import OrderedDict
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence, Tuple

from qablate.envs.base import SubEnvError
from qablate.envs.factory import make_batched_env
from qablate.envs.resolution import find_spec
from qablate.errors import InputError
from tests.envs import toy_envs
from tests.envs.rollouts import make_started_env, record_rollout, step_all

SPACES_ID = "tests.envs.toy_envs:Spaces-v0"
BOX_1, BOX_2, BOX_0 = Box(0, 10, (1,)), Box(-5, 5, (2,)), Box(0, 1, (0,))


@pytest.mark.parametrize(
    ("space", "flatten", "dtype"),
    [
        (Box(-1, 1, (2, 3), np.float64), lambda obs: obs.ravel(), np.float32),
        (Box(-1, 1, ()), lambda obs: [obs], np.float32),
        (Box(0, 255, (4, 2), np.uint8), lambda obs: obs.ravel(), np.uint8),
        (Discrete(3, start=5), lambda obs: np.eye(3)[obs - 5], np.float32),
        (Tuple((BOX_2, Discrete(2))), lambda obs: [*obs[0], obs[1] == 0, obs[1] == 1], np.float32),
        (Dict(a=BOX_1, b=Tuple((BOX_2,))), lambda obs: [*obs["a"], *obs["b"][0]], np.float32),
    ],
)
def test_observations_are_flattened(space, flatten, dtype):
    env = make_started_env(SPACES_ID, [0], {"observations": space})
    actual = step_all(env, 0).next_observations
    assert actual.dtype == env.observations.dtype == env.task.observation_dtype == dtype
    assert actual[0] == pytest.approx(np.array(flatten(toy_envs.SpacesEnv.last_observation), float))


def test_huge_observation_bounds_are_treated_as_infinite():
    high = np.array([np.finfo(np.float32).max, np.inf, 1e9, 5000], np.float32)
    task = make_batched_env(SPACES_ID, {"observations": Box(-high, high)}, 1).task
    assert task.observation_high.tolist() == [np.inf, np.inf, np.inf, 5000]
    assert task.observation_low.tolist() == [-np.inf, -np.inf, -np.inf, -5000]


@pytest.mark.parametrize(
    ("space", "kwargs", "sizes", "expected"),
    [
        (Discrete(2, start=-4), {}, (0, 0), -3),
        (Tuple((Discrete(3), Tuple((BOX_1, BOX_0, BOX_2)))), {}, (1, 0, 2), (1, ([1], [], [2, 3]))),
        (Tuple((BOX_1, BOX_2, Discrete(2, start=1))), {}, (1, 2), ([1], [2, 3], 2)),
        (Tuple((Discrete(2), BOX_2)), {"parameter_sizes": [0, 2]}, (0, 2), (1, [1, 2])),
        (Dict(kind=Discrete(2), x=BOX_2), {"sizes": [1, 1]}, (1, 1), {"kind": 1, "x": [1, 2]}),
        (
            Dict({"k": Discrete(2), "x9": BOX_1, "x10": BOX_2}),
            {},
            (1, 2),
            {"k": 1, "x9": [1], "x10": [2, 3]},
        ),
        (
            Dict(OrderedDict(k=Discrete(2), run=BOX_1, hop=BOX_2)),
            {},
            (1, 2),
            {"k": 1, "run": [1], "hop": [2, 3]},
        ),
        (Tuple((Discrete(2), BOX_1, Box(0, 9, (), int))), {}, (1, 1), (1, [1], 2)),
        (
            Tuple((Discrete(3), Tuple((Tuple((BOX_1, BOX_1)), Tuple((BOX_1,)), Tuple(()))))),
            {},
            (2, 1, 0),
            (1, (([1], [2]), ([3],), ())),
        ),
        (
            Tuple((Discrete(2), Dict({"y": BOX_1, "x": BOX_2}), Dict())),
            {},
            (3, 0),
            (1, {"x": [1, 2], "y": [3]}, {}),
        ),
        (
            Tuple((Discrete(2), Dict({"h": BOX_2, "r": BOX_1}, sort_keys=False))),
            {},
            (2, 1),
            (1, {"h": [1, 2], "r": [3]}),
        ),
        (Tuple((Discrete(2), Dict({10: BOX_2, 9: BOX_1}))), {}, (1, 2), (1, {9: [1], 10: [2, 3]})),
    ],
)
def test_the_environment_receives_elements_of_its_action_space(space, kwargs, sizes, expected):
    env = make_started_env(SPACES_ID, [0], {"actions": space, **kwargs})
    assert env.task.parameter_sizes == sizes
    step_all(env, 1, np.arange(sum(sizes)) + 1)
    assert toy_envs.SpacesEnv.last_action in space
    np.testing.assert_equal(toy_envs.SpacesEnv.last_action, expected)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"actions": MultiDiscrete([300, 300])}, "at most 65,536 actions, got 90,000"),
        ({"actions": BOX_1}, "DiscretizeAction"),
        ({"actions": Tuple((Discrete(2), Dict({"r": BOX_1, "h": BOX_2})))}, "h, r is ambiguous"),
        ({"actions": Tuple((Discrete(3), Tuple((BOX_1, BOX_1)), BOX_1))}, "Add parameter_indices"),
        ({"actions": Tuple((Discrete(2), BOX_2)), "parameter_sizes": [1, 2]}, "shared between"),
        (
            {"actions": Tuple((Discrete(2), Dict({"r": BOX_1, "h": BOX_2}))), "sizes": [1, 2]},
            "h, r is ambiguous",
        ),
        (
            {"observations": Dict(position=BOX_1, mission=gymnasium.Space())},
            r"observation_space\['mission'\] is a Space.*FilterObservation",
        ),
        (
            {"actions": Dict(k=Discrete(2), x=Sequence(BOX_1))},
            r"action_space\['x'\] is a Sequence.*TransformAction",
        ),
        ({"actions": Discrete(10**9)}, "at most 65,536 actions, got 1,000,000,000"),
        ({"actions": Tuple((Discrete(2), BOX_1, Box(0, np.inf)))}, "finite low and high"),
        ({"actions": Tuple((Discrete(2), BOX_1, Box(0, 3e38)))}, "finite low and high"),
        ({"actions": Tuple((Discrete(2), BOX_2))}, "Add parameter_indices"),
        ({"actions": Tuple((Discrete(2), BOX_2)), "parameter_sizes": [1, 2]}, "sum to the 2"),
        (
            {"actions": Tuple((Discrete(2), BOX_2)), "parameter_sizes": [3, -1]},
            "non-negative integers",
        ),
        ({"actions": Tuple((Discrete(2), BOX_2)), "parameter_sizes": 2}, "one for each"),
        ({"actions": Dict({"k": Discrete(2), "run": BOX_1, "hop": BOX_2})}, "sorts the keys"),
        ({"observations": Sequence(BOX_1)}, "no fixed size"),
        ({"observations": Discrete(10**9)}, "at most 1,048,576 values, got 1,000,000,000"),
    ],
)
def test_unsupported_spaces_are_rejected_with_a_hint(kwargs, message):
    with pytest.raises(InputError, match=message):
        make_batched_env(SPACES_ID, kwargs, 1)


def test_the_default_time_limit_is_ten_thousand_steps():
    env = make_started_env(SPACES_ID, [0], {"observations": Discrete(2)})
    assert [step_index for step_index in range(1, 10_002) if step_all(env, 0).truncated[0]] == [
        10_000
    ]


def test_success_is_known_before_the_first_step_and_read_on_the_last():
    assert not make_batched_env(SPACES_ID, {}, 1).reports_success
    env = make_started_env("tests.envs.toy_envs:Hybrid-v0", [0, 1])
    assert env.reports_success
    successes = [step_all(env, 0, [[1], [-1]]).success.tolist() for _ in range(4)]
    assert successes == [[False, False], [False, False], [True, False], [False, False]]


def test_restore_fails_for_a_nondeterministic_environment():
    env = make_started_env("tests.envs.toy_envs:Nondeterministic-v0", [0])
    record_rollout(env, 0, 4)
    assert not env.restore(0, env.save(0))


@pytest.mark.parametrize(
    ("name", "replay_length"), [("Curriculum", 100), ("Independent", 1), ("Normalized", 100)]
)
def test_only_independent_episodes_shorten_the_replay(name, replay_length):
    env = make_started_env(f"tests.envs.toy_envs:{name}-v0", [0])
    record_rollout(env, 0, 100)
    assert len(env.save(0)["action_indices"]) == replay_length


def test_an_exception_reports_its_env_index():
    env = make_started_env("tests.envs.toy_envs:Reciprocal-v0", [0, 1, 2])
    with pytest.raises(SubEnvError, match="ZeroDivisionError") as exc_info:
        step_all(env, 0, [[1], [0], [1]])
    assert exc_info.value.env_index == 1


def test_instances_are_created_lazily_and_all_closed(monkeypatch):
    closed = []
    monkeypatch.setattr(toy_envs.HybridEnv, "close", lambda instance: closed.append(instance))
    env = make_batched_env("tests.envs.toy_envs:Independent-v0", {}, 1000)
    env.reset(3, 0)
    env.reset(500, 0)
    env.close()
    assert len(set(closed)) == 2


def test_source_files_include_the_module_and_its_base_classes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module = tmp_path / "my_own_task.py"
    module.write_text(
        "import gymnasium\nfrom tests.envs.toy_envs import HybridEnv\nclass Own(HybridEnv): pass\n"
        "gymnasium.register('Own-v0', entry_point=Own)"
    )
    assert {module, Path(toy_envs.__file__)} <= make_batched_env(
        "my_own_task:Own-v0", {}, 1
    ).get_source_files()


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_an_id_registered_by_two_modules_resolves_per_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(gymnasium.registry, "Peaks-v0", find_spec("Peaks-v0"))
    for actions in (5, 6):
        (tmp_path / f"peaks_{actions}.py").write_text(
            "import gymnasium as g\ng.register('Peaks-v0', 'tests.envs.toy_envs:SpacesEnv', "
            f"kwargs=dict(actions=g.spaces.Discrete({actions})))"
        )
    ids = ["peaks_5:Peaks-v0", "peaks_6:Peaks-v0", "Peaks-v0"] * 2
    assert [make_batched_env(env_id, {}, 1).task.actions for env_id in ids] == [5, 6, 3] * 2


@pytest.mark.box2d
def test_lunar_lander_restores_while_touching_the_ground():
    env, restored = (
        make_started_env("LunarLander-v3", [seed], {"enable_wind": True}) for seed in (0, 1)
    )
    contact_count = 0
    for _ in range(500):
        step_all(env, 0)
        if env.observations[0, 6:].any():
            contact_count += 1
            assert restored.restore(0, env.save(0))
            assert record_rollout(restored, 0, 5) == record_rollout(env, 0, 5)
    assert contact_count > 3


def test_atari_ram_ids_have_the_legacy_gym_settings():
    kwargs = find_spec("SpaceInvaders-ram-v0").kwargs
    assert (kwargs["game"], kwargs["frameskip"]) == ("space_invaders", (2, 5))
    assert kwargs["repeat_action_probability"] == 0.25
    env = make_batched_env("Berzerk-ram-v0", {}, 1)
    assert (env.task.actions, env.task.observation_size, env.max_steps) == (18, 128, 10_000)
    assert env.observations.dtype == np.uint8


def test_berzerk_episodes_are_full_games_and_restore_at_any_step():
    env, restored = (
        make_started_env("Berzerk-ram-v0", [0]),
        make_batched_env("Berzerk-ram-v0", {}, 1),
    )
    steps = []
    for segment in range(12):
        assert restored.restore(0, env.save(0))
        actual = record_rollout(env, 0, 70, seed=segment)
        assert record_rollout(restored, 0, 70, seed=segment) == actual
        steps += actual[1::2]
    assert 1 <= sum(terminated for _, _, terminated, *_ in steps) <= 6
    assert {reward for _, reward, *_ in steps} >= {0, 50}


def test_a_missing_emulator_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(InputError, match=r"qablate\[atari\]"):
        make_batched_env("Berzerk-ram-v0", {}, 1)
