"""An environment with hybrid actions: heat or cool by a continuous amount, or do nothing."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Thermostat(gymnasium.Env):
    independent_episodes = True  # reset(seed=...) clears all state, which speeds up resuming

    def __init__(self, target=21.0):
        self.target = target
        self.observation_space = spaces.Box(0.0, 40.0, (1,))
        degrees, no_parameters = spaces.Box(0.0, 5.0, (1,)), spaces.Box(0.0, 0.0, (0,))
        parameter_space = spaces.Tuple((degrees, degrees, no_parameters))
        self.action_space = spaces.Tuple((spaces.Discrete(3), parameter_space))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature = self.np_random.uniform(10, 30)
        return np.array([self.temperature], np.float32), {}

    def step(self, action):
        action_index, parameters = action
        change = (1, -1, 0)[action_index] * float(parameters[action_index].sum())
        self.temperature = np.clip(self.temperature + change, 0, 40)
        error = abs(self.temperature - self.target)
        observation = np.array([self.temperature], np.float32)
        return observation, -error / 10, False, False, {"is_success": error < 1}


gymnasium.register("Thermostat-v0", entry_point=Thermostat, max_episode_steps=10)
