"""Environments that register with the old gym package, as gym-platform does."""

import sys

import numpy as np
import pytest

from qablate.envs.factory import make_batched_env
from qablate.errors import InputError
from tests.envs.rollouts import make_started_env, record_rollout, step_all

PACKAGE = """
from gym.envs.registration import register

register(id="Platform-v0", entry_point="gym_runway.envs:PlatformEnv", max_episode_steps=4)
for name in ("Unseeded", "ReturnInfo", "Modern"):
    register(id=f"{name}-v0", entry_point=f"gym_runway.envs:{name}Env", kwargs={"reward": 2.0})
"""

ENVS = """
import gym
import numpy as np
from gym import spaces
from gym.utils import seeding


class PlatformEnv(gym.Env):
    metadata = {"render.modes": ["human", "rgb_array"]}

    def __init__(self):
        self.np_random = None
        self.seed()
        boxes = [spaces.Box(np.float32([0]), np.float32([high])) for high in (30, 720, 430)]
        self.action_space = spaces.Tuple((spaces.Discrete(3), spaces.Tuple(boxes)))
        self.observation_space = spaces.Tuple((spaces.Box(0, 1, (2,)), spaces.Discrete(200)))

    def seed(self, seed=None):
        self.np_random, seed = seeding.np_random(seed)
        return [seed]

    def reset(self):
        return self.np_random.uniform(size=2), 0

    def step(self, action):
        reward = action[1][action[0]][0]
        return (self.np_random.uniform(size=2), 20), reward, action[0] == 2, {}

    def render(self, mode="human", close=False):
        return np.full((2, 2, 3), mode == "rgb_array", np.uint8)


class UnseededEnv(gym.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, reward):
        self.reward = reward

    def reset(self):
        return self.np_random.uniform(size=1)

    def step(self, action):
        return self.np_random.uniform(size=1), self.reward, False, {}


class ReturnInfoEnv(UnseededEnv):
    def reset(self, *, seed=None, return_info=False, options=None):
        return super().reset()


class ModernEnv(UnseededEnv):
    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        return super().reset(), {}

    def step(self, action):
        return *super().step(action)[:3], False, {}
"""


@pytest.fixture(scope="module", autouse=True)
def package_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("legacy") / "gym_runway"
    directory.mkdir()
    (directory / "__init__.py").write_text(PACKAGE)
    (directory / "envs.py").write_text(ENVS)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory.parent)
        yield directory


def test_the_packages_spaces_rewards_and_time_limit_apply(package_directory):
    env = make_started_env("gym_runway:Platform-v0", [0])
    assert env.task.parameter_high.tolist() == [30, 720, 430]
    assert package_directory / "envs.py" in env.get_source_files()
    outcomes = []
    for action_index in (0, 2, 1, 1, 1, 1):
        step = step_all(env, action_index, [3, 500, 40])
        outcomes.append((step.rewards[0], step.terminated[0], step.truncated[0]))
    assert outcomes == [(3, 0, 0), (40, 1, 0), *[(500, 0, 0)] * 3, (500, 0, 1)]
    assert step.next_observations[0, 2:].tolist() == np.eye(200)[20].tolist()


@pytest.mark.parametrize("name", ["Platform", "Unseeded", "ReturnInfo", "Modern"])
def test_every_api_version_is_seeded_and_restorable(name):
    first, second, other = (make_started_env(f"gym_runway:{name}-v0", [seed]) for seed in (1, 1, 2))
    assert (
        record_rollout(first, 0, 6) == record_rollout(second, 0, 6) != record_rollout(other, 0, 6)
    )
    assert other.restore(0, first.save(0))
    assert record_rollout(other, 0, 6) == record_rollout(first, 0, 6)


def test_the_render_mode_is_passed_to_render():
    env = make_started_env("gym_runway:Platform-v0", [0], {"render_mode": "rgb_array"})
    assert env.render(0).all()


def test_an_id_of_another_package_is_rejected():
    with pytest.raises(InputError, match="gym_runway registers no CartPole-v1"):
        make_batched_env("gym_runway:CartPole-v1", {}, 1)
    with pytest.raises(InputError, match="json registers no Modern-v0"):
        make_batched_env("json:Modern-v0", {}, 1)


def test_a_missing_adapter_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "shimmy", None)
    with pytest.raises(InputError, match=r"qablate\[gym\]"):
        make_batched_env("gym_runway:Platform-v0", {}, 1)
