"""Environments that use the global generators of `numpy.random` and `random`."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

from qablate.envs.adapters.batched_env import GymnasiumBatchedEnv
from tests.envs.rollouts import record_rollout, step_all


class UnseededEnv(gymnasium.Env):
    """Five-step episodes. Each step samples one gaussian per generator, so one stays cached."""

    observation_space = gymnasium.spaces.Box(-9, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(2), {}

    def step(self, action):
        self.step_count += 1
        observation = np.array([np.random.normal(), random.gauss()])
        return observation, 0.0, self.step_count == 5, False, {}


class IndependentEnv(UnseededEnv):
    independent_episodes = True


class SeedsInResetEnv(UnseededEnv):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        random.seed(seed)
        return super().reset()


class SeedsInConstructorEnv(UnseededEnv):
    def __init__(self):
        np.random.seed(42)
        random.seed(42)


class SamplesInConstructorEnv(UnseededEnv):
    def __init__(self):
        self.layout = np.array([np.random.random(), random.random()])

    def reset(self, *, seed=None, options=None):
        super().reset()
        return self.layout, {}


ENV_CLASSES = [UnseededEnv, IndependentEnv, SeedsInResetEnv, SamplesInConstructorEnv]


def start_envs(env_class, seeds):
    env = GymnasiumBatchedEnv(EnvSpec("GlobalRng-v0", env_class), len(seeds), 100)
    for env_index, seed in enumerate(seeds):
        env.reset(env_index, seed)
    return env


@pytest.mark.parametrize("env_class", ENV_CLASSES)
def test_a_sub_env_is_identical_alone_and_in_a_batch(env_class):
    expected = record_rollout(start_envs(env_class, [7]), 0, 12)
    assert record_rollout(start_envs(env_class, [1, 7, 2]), 1, 12) == expected
    assert record_rollout(start_envs(env_class, [8]), 0, 12) != expected


@pytest.mark.parametrize("env_class", ENV_CLASSES)
def test_a_restored_sub_env_continues_exactly(env_class):
    env, restored = start_envs(env_class, [7]), start_envs(env_class, [8])
    record_rollout(env, 0, 8)
    assert restored.restore(0, env.save(0))
    assert record_rollout(restored, 0, 12) == record_rollout(env, 0, 12)


def test_a_sub_env_samples_the_sequence_of_a_standalone_generator():
    env = start_envs(SeedsInConstructorEnv, [1, 2])
    numpy_generator, python_generator = np.random.RandomState(42), random.Random(42)
    for _ in range(700):  # past one regeneration of the 624-word state
        expected = np.float32([numpy_generator.normal(), python_generator.gauss()]).tolist()
        assert step_all(env, 0).next_observations.tolist() == [expected] * 2


def test_the_callers_generators_are_preserved():
    np.random.seed(3)
    random.seed(3)
    env = start_envs(SeedsInResetEnv, [1])
    env.validate()
    assert not env.reports_success
    record_rollout(env, 0, 12)
    assert np.random.random() == np.random.RandomState(3).random()
    assert random.random() == random.Random(3).random()


def test_evaluation_gets_the_task_that_the_training_constructor_sampled():
    training, evaluation = (start_envs(SamplesInConstructorEnv, [seed]) for seed in (7, 8))
    assert evaluation.observations.tolist() != training.observations.tolist()
    evaluation.begin_evaluation(0, training.get_evaluation_state(0))
    evaluation.reset(0, 99)
    assert evaluation.observations.tolist() == training.observations.tolist()
