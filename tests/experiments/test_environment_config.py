"""The `wrappers` and `eval_variants` of a manifest's environment."""

import gymnasium
import pytest

from qablate.errors import SettingError
from qablate.experiments import plugins
from qablate.experiments.planning.env_info import EnvInfo
from qablate.manifest.schema import Environment
from tests.envs.rollouts import step_all
from tests.envs.toy_envs import SpacesEnv
from tests.experiments.ticket_env import TICKETS

SPACES_ID = "tests.envs.toy_envs:Spaces-v0"
HYBRID_ID = "tests.envs.toy_envs:Independent-v0"
WRAPPER_SOURCE = """
import gymnasium

def transform_reward(env, scale=1, offset=0):
    return gymnasium.wrappers.TransformReward(env, lambda reward: scale * reward + offset)

class ObserveScale(gymnasium.ObservationWrapper):
    def __init__(self, env, running_statistics=None):
        super().__init__(env)
        self.scale = env.unwrapped.scale
        if running_statistics is not None:
            self.running_statistics = running_statistics

    def observation(self, observation):
        return observation * 0 + self.scale

def return_nothing(env):
    pass
"""


@pytest.fixture(scope="module", autouse=True)
def wrapper_module(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wrappers")
    (directory / "reward_wrappers.py").write_text(WRAPPER_SOURCE)
    with plugins.extend_import_path([directory]):
        yield


def start_env(**entry):
    env = plugins.make_environment(Environment(**entry), 1)
    env.reset(0, 0)
    return env


def test_wrappers_apply_innermost_first_and_are_fingerprinted():
    name = "reward_wrappers:transform_reward"
    entry = {"id": "CartPole-v1", "wrappers": [{name: {"offset": 2}}, {name: {"scale": 10}}]}
    assert step_all(start_env(**entry), 0).rewards[0] == (1 + 2) * 10
    assert "reward_wrappers" in EnvInfo(Environment(**entry)).modules


def test_a_wrapped_simulator_keeps_its_task_and_source():
    config = Environment(id="Platform-v0", wrappers=["gymnasium.wrappers:TimeAwareObservation"])
    env_info = EnvInfo(config)
    assert env_info.batched_env.task.observation_size == 9 + 1
    assert env_info.batched_env.task.action_names == ("run", "hop", "leap")
    assert env_info.batched_env.reports_success
    assert "qablate.envs.simulators.platform" in env_info.modules


def test_normalizing_wrappers_report_raw_rewards_and_pass_their_statistics():
    names = ["gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:NormalizeReward"]
    env = start_env(id="CartPole-v1", wrappers=names)
    assert step_all(env, 0).rewards[0] != env.raw_rewards[0] == 1
    count = env.get_evaluation_state(0)["NormalizeObservation[0].obs_rms:count"]
    assert count == pytest.approx(2, abs=1e-3)  # one reset and one step


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("gymnasium.wrappers:NormaliseObservation", "did you mean NormalizeObservation"),
        ("missing_wrappers:Delay", "no module named missing_wrappers"),
        ({"reward_wrappers:transform_reward": {"scal": 2}}, "unexpected keyword argument 'scal'"),
        ("reward_wrappers:return_nothing", "must return a gymnasium.Env, got NoneType"),
    ],
)
def test_an_invalid_wrapper_is_rejected(wrapper, message):
    with pytest.raises(SettingError, match=f"wrappers: .*{message}"):
        start_env(id=HYBRID_ID, wrappers=[wrapper])


def test_a_variant_overrides_kwargs_and_the_time_limit():
    variants = {"hard": {"sutton_barto_reward": True, "max_episode_steps": 7}}
    config = Environment(id="CartPole-v1", max_steps=50, eval_variants=variants)
    EnvInfo(config)
    env = start_env(**dict(plugins.get_eval_variant(config, "hard")))
    assert (env.max_steps, step_all(env, 0).rewards[0]) == (7, 0)


def test_a_variant_may_change_bounds_and_clips_parameters_to_its_own():
    def create_spaces(high):
        box = gymnasium.spaces.Box(0, high)
        return {"observations": box, "actions": gymnasium.spaces.OneOf([box])}

    variants = {"narrow": create_spaces(2)}
    config = Environment(id=SPACES_ID, kwargs=create_spaces(4), eval_variants=variants)
    EnvInfo(config)
    step_all(start_env(**dict(plugins.get_eval_variant(config, "narrow"))), 0, 3.0)
    assert SpacesEnv.last_action[1].tolist() == [2]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"actions": gymnasium.spaces.Discrete(3)}, "actions is 3 instead of 2"),
        ({"observations": gymnasium.spaces.Box(-1, 1, (7,))}, r"observation_shape is \(7,\)"),
        ({"load": 2}, "unexpected keyword argument 'load'"),
    ],
)
def test_planning_rejects_a_variant_that_the_policy_cannot_act_in(kwargs, message):
    config = Environment(id=SPACES_ID, eval_variants={"heavy": kwargs})
    with pytest.raises(SettingError, match=rf"eval_variants\.heavy: .*{message}"):
        EnvInfo(config)


@pytest.mark.parametrize(("names", "expected"), [(None, None), ([], 3), (["scale"], 1)])
def test_a_wrapper_attribute_that_a_variant_changes_must_be_declared(names, expected):
    wrappers = [{"reward_wrappers:ObserveScale": {"running_statistics": names}}]
    config = Environment(id=TICKETS, wrappers=wrappers, eval_variants={"heavy": {"scale": 3}})
    if names is None:
        with pytest.raises(SettingError, match=r"ObserveScale\.scale is 3 instead of 1\.0"):
            EnvInfo(config)
        return
    EnvInfo(config)
    variant = plugins.make_environment(plugins.get_eval_variant(config, "heavy"), 1)
    variant.begin_evaluation(0, start_env(**dict(config)).get_evaluation_state(0))
    variant.reset(0, 0)
    assert variant.observations.tolist() == [[expected]]
