"""`episode_metrics` and `get_step_info`."""

from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from qablate.envs.adapters.batched_env import GymnasiumBatchedEnv
from qablate.envs.adapters.trial import validate_metrics
from qablate.envs.base import SubEnvError
from qablate.envs.factory import make_batched_env
from qablate.errors import SettingError
from tests.envs.rollouts import make_started_env, step_all

ABSENT = "absent"
REDUCTIONS = {name: name for name in ("mean", "sum", "last", "min", "max")}


class ReportingEnv(gymnasium.Env):
    """Reports `values[t]` under each key of REDUCTIONS, in one dict that it reuses."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)
    independent_episodes = True

    def __init__(self, values):
        self.values, self.info = values, {}

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        self.info.update(dict.fromkeys(REDUCTIONS, 1000))
        return 0, self.info

    def step(self, action):
        value = self.values[self.step_count]
        self.step_count += 1
        self.info.clear()
        if not (isinstance(value, str) and value == ABSENT):
            self.info.update(dict.fromkeys(REDUCTIONS, value))
        return 0, 0, self.step_count == len(self.values), False, self.info


def start_env(values, metrics=REDUCTIONS, num_envs=1):
    spec = EnvSpec("Reporting-v0", ReportingEnv, kwargs={"values": values})
    env = GymnasiumBatchedEnv(spec, num_envs, 10, metrics=metrics)
    for env_index in range(num_envs):
        env.reset(env_index, 0)
    return env


def run_steps(env, step_count):
    for _ in range(step_count):
        step_all(env, 0)
    return env.episode_metrics[0].tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2, 9, -3, 4], [3, 12, 4, -3, 9]),
        ([ABSENT, -2, None, -4, np.nan], [-3, -6, -4, -4, -2]),
        ([np.True_, np.float32(0.5), np.array([3]), np.array(1.5)], [1.5, 6, 1.5, 0.5, 3]),
        ([ABSENT, ABSENT], [np.nan, 0, np.nan, np.nan, np.nan]),
    ],
)
def test_each_episode_is_reduced_separately(values, expected):
    env = start_env(values, num_envs=2)
    for _ in range(2):
        np.testing.assert_equal(run_steps(env, len(values)), expected)


def test_reset_discards_an_unfinished_episode():
    env = start_env([1, 2], {"sum": "sum"})
    run_steps(env, 1)
    env.reset(0, 0)
    assert run_steps(env, 2) == [3]


def test_an_unfinished_episode_is_restored_without_recomputing_its_values():
    env, restored = start_env([1, 2, 4], {"sum": "sum"}), start_env([10, 20, 40], {"sum": "sum"})
    run_steps(env, 5)
    assert restored.restore(0, env.save(0))
    assert restored.episode_metrics.tolist() == [[7]]
    assert run_steps(restored, 1) == [1 + 2 + 40]


@pytest.mark.parametrize("value", ["3", [1, 2], np.ones(2), np.inf])
def test_a_value_that_is_not_a_finite_number_is_rejected(value):
    with pytest.raises(SettingError, match=r"metrics\.mean: .*info\['mean'\].*finite number"):
        start_env([value]).validate()
    with pytest.raises(SubEnvError, match=r"info\['mean'\]"):
        run_steps(start_env([value]), 1)


def test_a_key_that_is_neither_reported_nor_in_the_source_is_rejected():
    start_env([1], {"rare_key": "sum"}).validate()  # this file is the source
    with pytest.raises(SettingError, match=r"metrics\.maen: .* did you mean mean\?"):
        start_env([1], {"ma" + "en": "sum"}).validate()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("info['queue'] = 1", None),
        ("info = {'queue': 1}", None),
        ("info.update(queue=1)", None),
        ("capacity = config['queue']  # 'queue'", "if the key is rare"),
        ("space = spaces.Dict({'queue': box}); observation = {'queue': 1}", "if the key is rare"),
        ("space = Dict(queue=box); observation = dict(queue=1)", "if the key is rare"),
    ],
)
def test_an_unreported_key_is_accepted_only_if_the_source_stores_it(tmp_path, source, message):
    (file := tmp_path / "env.py").write_text(source)
    with pytest.raises(SettingError, match=message) if message else nullcontext():
        validate_metrics(["queue"], [{}], {file})
    with pytest.raises(SettingError, match=r"copy info\['totals'\]\['queue'\]"):
        validate_metrics(["queue"], [{"totals": {"queue": 1}}], {file})


def test_step_info_is_a_copy_from_before_the_autoreset():
    env = start_env([np.array([1]), np.array([2])])
    step_all(env, 0)
    env.get_step_info(0)["sum"][:] = 50
    assert env.get_step_info(0)["sum"] == 1
    step_all(env, 0)
    assert env.get_step_info(0)["sum"] == 2


def test_a_simulator_reports_the_keys_of_its_gymnasium_interface():
    metrics = {"ticks": "sum", "is_success": "last"}
    env, restored = (
        make_started_env("Platform-v0", [0], max_steps=3, decoys=1, metrics=metrics)
        for _ in range(2)
    )
    run_steps(env, 2)
    assert env.get_step_info(0) == {"ticks": 20, "is_success": False}  # a run lasts 20 ticks
    assert restored.restore(0, env.save(0))
    assert run_steps(restored, 1) == [60, 0]
    with pytest.raises(SettingError, match=r"metrics\.tick: .* did you mean ticks\?"):
        make_batched_env("Platform-v0", {}, 1, metrics={"tick": "sum"})
