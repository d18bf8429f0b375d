"""A third-party environment with masks and metrics, whose `step` takes a fixed time."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class FixedCostEnv(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (12,))

    def __init__(self, step_microseconds=0, is_hybrid=False, action_count=4, metric_count=0):
        self.step_seconds = 1e-6 * step_microseconds
        self.action_space = spaces.Discrete(action_count)
        if is_hybrid:
            parameters = spaces.Tuple([spaces.Box(0, 1, (1,)) for _ in range(action_count)])
            self.action_space = spaces.Tuple((self.action_space, parameters))
        self.observation = np.full(12, 0.5, np.float32)
        self.info = {"action_mask": np.int8(np.arange(action_count) % 4 != 1)}
        self.info |= {"latency": 0.5, "energy": 2.0}
        self.info |= {f"metric{index}": 1.0 for index in range(metric_count)}

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info.copy()

    def step(self, action):
        deadline = time.perf_counter() + self.step_seconds
        info = self.info.copy()
        while time.perf_counter() < deadline:
            pass
        return self.observation, 1.0, False, False, info


gymnasium.register("FixedCost-v0", entry_point=FixedCostEnv, max_episode_steps=100)
