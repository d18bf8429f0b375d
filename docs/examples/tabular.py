"""A single-run agent: tabular Q-learning for a Discrete observation space."""

import numpy as np

from qablate import Settings, SingleAgent


class TabularSettings(Settings):
    learning_rate: float = 0.1
    gamma: float = 0.95
    epsilon: float = 0.2


class Tabular(SingleAgent):
    settings_type = TabularSettings

    def __init__(self, task, settings, rng):
        super().__init__(task, settings, rng)
        self.q_table = np.ones((task.observation_size, task.actions))  # observations are one-hot

    def explore(self, observation):
        if self.rng.random() < self.settings.epsilon:
            return self.rng.integers(self.task.actions)
        return self.greedy(observation)

    def greedy(self, observation):
        return self.q_table[observation.argmax()].argmax()

    def learn(self, transition):
        next_state = transition.next_observation.argmax()
        next_value = 0 if transition.terminated else self.q_table[next_state].max()
        index = transition.observation.argmax(), transition.action
        td_error = transition.reward + self.settings.gamma * next_value - self.q_table[index]
        self.q_table[index] += self.settings.learning_rate * td_error

    def weights(self):
        return {"q": self.q_table}
