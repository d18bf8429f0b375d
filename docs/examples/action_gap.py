"""A probe: the mean difference between the two highest Q-values, over visited states."""

import numpy as np
import torch
from pydantic import PositiveInt

from qablate import Measurement, Probe, Settings


class GapSettings(Settings):
    states: PositiveInt = 256


class ActionGap(Probe):
    settings_type = GapSettings
    columns = ("action_gap",)

    def applies(self, agent_type, environment):
        return hasattr(agent_type, "values")

    def measure(self, snapshot):
        observations = np.concatenate([episode.observations for episode in snapshot.episodes])
        rng = np.random.default_rng(snapshot.seed)
        states = torch.tensor(rng.choice(observations, self.settings.states)).float()
        value_functions = snapshot.agent.values(snapshot.lane)
        q_values = value_functions.q_values(states, value_functions.parameters(states))
        best, second_best = q_values.topk(2).values.T
        return Measurement({"action_gap": (best - second_best).mean().item()})
