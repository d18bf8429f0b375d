"""A masked environment with metrics, and scripts and a probe for it, all computable by hand."""

import pkgutil
import random

import gymnasium
import numpy as np
from gymnasium import spaces

from qablate import Measurement, Probe

TICKETS = "tests.experiments.ticket_env:Tickets-v0"


class Tickets(gymnasium.Env):
    """Four steps. Step t forbids action t % 3, and gives the reward `scale` * action.

    `info["delay"]` is `scale` * (t + 1), and `info["choice"]` is the action.
    """

    observation_space = spaces.Box(0, 4, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, scale=1.0, failing_step=None):
        self.scale = pkgutil.resolve_name(scale) if isinstance(scale, str) else scale
        self.failing_step = failing_step

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self._observe()

    def step(self, action):
        assert action != self.step_count % 3, "a masked action was selected"
        if self.step_count == self.failing_step and self.np_random.random() < 0.3:
            raise RuntimeError("the ticket office is closed")
        self.step_count += 1
        observation, info = self._observe()
        info |= {"delay": self.scale * self.step_count, "choice": action}
        return observation, self.scale * action, self.step_count == 4, False, info

    def _observe(self):
        mask = np.arange(3) != self.step_count % 3
        return np.float32([self.step_count]), {"action_mask": mask}


def select_highest(observation, info):
    """Selects 2, 2, 1, 2."""
    return int(np.flatnonzero(info["action_mask"])[-1])


def select_from_observation(observation, info):
    """Selects 1, 2, 0, 1."""
    assert observation[0] in range(4)
    return int(observation[0] + 1) % 3


def select_constant(observation, info, action):
    return action


def pop_action(observation, info, actions):
    return actions.pop(0)


def sample_with_rng(observation, info, rng):
    return rng.choice(np.flatnonzero(info["action_mask"]))


def sample_with_globals(observation, info):
    return random.choice(np.flatnonzero(info["action_mask"]).tolist())


class HighestOnce:
    """Selects 2, 0, 0, 1, provided that each episode has a new instance."""

    def __init__(self):
        self.is_first_call = True

    def __call__(self, observation, info):
        index, self.is_first_call = -self.is_first_call, False
        return int(np.flatnonzero(info["action_mask"])[index])


class InfoProbe(Probe):
    columns = ("third_delay",)
    reads_info = True

    def measure(self, snapshot):
        episode = snapshot.episodes[-1]
        assert [info["choice"] for info in episode.infos] == episode.choices.tolist()
        assert episode.action_masks.argmin(1).tolist() == [0, 1, 2, 0]
        return Measurement({"third_delay": episode.infos[2]["delay"]})


def make_ticket_envs(**entry):
    return {"Tickets": {"id": TICKETS, **entry}}


gymnasium.register("Tickets-v0", Tickets)
