"""Environments that keep state between episodes, and an agent with a fixed decision rule."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward
from gymnasium.wrappers.utils import RunningMeanStd

from qablate import SingleAgent


class SignAgent(SingleAgent):
    """Selects action 1 for a positive observation, which is optimal after centering."""

    def explore(self, observation):
        return self.greedy(observation)

    def greedy(self, observation):
        return int(observation[0] > 0)

    def learn(self, step):
        pass

    def weights(self):
        return {}


class SignalEnv(gymnasium.Env):
    """One-step episodes. The observation is 100 or 101; action 0 or 1 respectively has reward 5."""

    observation_space = spaces.Box(100, 101, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = int(self.np_random.integers(2))
        return np.float32([100 + self.target]), {}

    def step(self, action):
        return np.float32([100 + self.target]), 5.0 * (action == self.target), True, False, {}


class DatasetEnv(SignalEnv):
    """Episode i has reward i."""

    item_index = -1

    def reset(self, **kwargs):
        self.item_index += 1
        return super().reset(**kwargs)

    def step(self, action):
        return np.float32([100]), float(self.item_index), True, False, {}


class SumNormalizer(gymnasium.ObservationWrapper):
    total = sample_count = 0

    def observation(self, observation):
        self.total, self.sample_count = self.total + observation, self.sample_count + 1
        return observation - self.total / self.sample_count


class LazyNormalizer(gymnasium.ObservationWrapper):
    moments = None

    def observation(self, observation):
        self.moments = self.moments or {"signal": RunningMeanStd(1e-9, observation.shape)}
        self.moments["signal"].update(observation[None])
        return observation - self.moments["signal"].mean


class SelfNormalizingEnv(SignalEnv):
    running_statistics = ("samples",)

    def __init__(self):
        self.samples = []

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        self.samples.append(observation.item())
        return observation - np.mean(self.samples), info


class ScaleObservation(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.offset = 100.5

    def observation(self, observation):
        return observation - self.offset


CONSTRUCTORS = {
    "Dataset": DatasetEnv,
    "Normalized": lambda: NormalizeObservation(SignalEnv()),
    "SumNormalized": lambda: SumNormalizer(SignalEnv()),
    "LazyNormalized": lambda: LazyNormalizer(SignalEnv()),
    "SelfNormalizing": SelfNormalizingEnv,
    "RewardNormalized": lambda: TransformReward(
        NormalizeReward(ScaleObservation(SignalEnv())), lambda reward: min(reward, 10)
    ),
}
for name, constructor in CONSTRUCTORS.items():
    gymnasium.register(f"{name}Signal-v0", entry_point=constructor)
