"""DQN and its extensions, as parts: network, head, target and loss."""

from qablate.agents.dqn.agent import DQN
from qablate.agents.dqn.heads import Head, TDTarget
from qablate.agents.dqn.settings import DQNSettings
from qablate.agents.dqn.targets import Target
from qablate.agents.networks.masking import MASKED_VALUE

__all__ = ["DQN", "MASKED_VALUE", "DQNSettings", "Head", "TDTarget", "Target"]
