"""DQN whose target uses mellowmax (Asadi and Littman 2017) instead of the maximum."""

import torch
from pydantic import PositiveFloat

from qablate.agents.dqn import DQN, MASKED_VALUE, DQNSettings


class MellowSettings(DQNSettings):
    omega: PositiveFloat = 10.0  # interpolates from the mean (near 0) to the maximum (large)


class MellowDQN(DQN):
    settings_type = MellowSettings

    def next_value(self, online, target, batch):
        omega, action_count = self.settings.omega, (target > MASKED_VALUE).sum(-1)
        return (torch.logsumexp(omega * target, -1) - action_count.log()) / omega
