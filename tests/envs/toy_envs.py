"""Third-party environments for tests. The id of `<Name>Env` is `tests.envs.toy_envs:<Name>-v0`."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces

UNIT_BOX = spaces.Box(-1, 1, (1,))
BINARY = spaces.Discrete(2)


class SpacesEnv(gymnasium.Env):
    """Returns samples of any space, never terminates, and records its last action."""

    def __init__(self, observations=UNIT_BOX, actions=BINARY, sizes=None):
        self.observation_space, self.action_space = observations, actions
        if sizes:
            self.parameter_sizes = sizes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        SpacesEnv.last_action, SpacesEnv.last_observation = action, self.observation_space.sample()
        return SpacesEnv.last_observation, 0, False, False, {}


class HybridEnv(gymnasium.Env):
    """Three steps, whose reward is the action's parameter. A positive last reward is a success."""

    observation_space = UNIT_BOX
    action_space = spaces.Tuple((spaces.Discrete(2), spaces.Tuple((UNIT_BOX, UNIT_BOX))))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.observation_buffer = 0, np.zeros(1, np.float32)
        return self.sample_observation(), {}

    def sample_observation(self):
        self.observation_buffer[:] = self.np_random.uniform(-1, 1)  # the adapter must copy it
        return self.observation_buffer

    def step(self, action):
        self.step_count += 1
        action_index, parameters = action
        reward, terminated = self.compute_reward(parameters[action_index]), self.step_count == 3
        info = {"is_success": reward > 0} if terminated else {}
        return self.sample_observation(), reward, terminated, False, info

    def compute_reward(self, parameter):
        return parameter


class CurriculumEnv(HybridEnv):
    """Doubles its rewards after ten episodes. The episode count is not observable."""

    episode_count = 0

    def reset(self, **kwargs):
        self.episode_count += 1
        return super().reset(**kwargs)

    def compute_reward(self, parameter):
        return parameter * (2 if self.episode_count > 10 else 1)


class IndependentEnv(HybridEnv):
    independent_episodes = True


class NondeterministicEnv(HybridEnv):
    call_counter = itertools.count()

    def compute_reward(self, parameter):
        return next(self.call_counter)


class ReciprocalEnv(HybridEnv):
    """Raises ZeroDivisionError for a parameter of 0."""

    def compute_reward(self, parameter):
        return 1 / parameter.item()


def make_normalized_env():
    return gymnasium.wrappers.NormalizeObservation(IndependentEnv())


for env_class in (
    SpacesEnv,
    HybridEnv,
    CurriculumEnv,
    IndependentEnv,
    NondeterministicEnv,
    ReciprocalEnv,
):
    gymnasium.register(f"{env_class.__name__.removesuffix('Env')}-v0", entry_point=env_class)
gymnasium.register("Normalized-v0", entry_point=make_normalized_env)
