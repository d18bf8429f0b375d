"""The optimizer settings of the deep agents."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from qablate.agents.common.schedules import Schedule
from qablate.agents.networks.optimizers import OPTIMIZER_TYPES, Optimizer
from qablate.settings import Settings

LearningRate = PositiveFloat | Schedule


class OptimizerSettings(Settings):
    optimizer: Literal["adam", "adamw", "rmsprop", "sgd"] = "adam"
    optimizer_eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat | None = None  # None is torch's default: 0.01 for adamw, else 0

    def create_optimizer(self) -> Optimizer:
        """Create the optimizer of all the agent's networks. Override it to use a custom one."""
        optimizer_type, decay = OPTIMIZER_TYPES[self.optimizer], self.weight_decay
        return optimizer_type(
            self.optimizer_eps, optimizer_type.default_weight_decay if decay is None else decay
        )
