"""The settings of `kind: hppo`."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from qablate.agents.common.initial_policy import InitialPolicy
from qablate.agents.common.optimizer_settings import LearningRate, OptimizerSettings
from qablate.agents.common.setting_types import (
    BatchSize,
    Probability,
    RewardScale,
    ScaleObservations,
)
from qablate.agents.networks.torso_settings import TorsoSettings


class HPPOSettings(OptimizerSettings, TorsoSettings):
    learning_rate: LearningRate = 3e-4
    optimizer_eps: PositiveFloat = 1e-5
    gamma: Probability = 0.99
    trace_decay: Probability = 0.95  # the lambda of GAE
    rollout_steps: Annotated[int, Field(ge=2, le=2**20)] = 2048
    batch_size: BatchSize = 64
    epochs: Annotated[int, Field(gt=0, le=1000)] = 10  # per rollout
    clip_ratio: PositiveFloat = 0.2
    clip_norm: PositiveFloat | None = 0.5  # applied to the actor and the critic separately
    entropy_bonus: NonNegativeFloat = 0.01  # the coefficient of the discrete head's entropy
    parameter_noise: PositiveFloat = 0.5  # initial standard deviation, for a range of [-1, 1]
    initial_policy: InitialPolicy | None = None
    reward_scale: RewardScale = "auto"
    scale_observations: ScaleObservations = "auto"

    @model_validator(mode="after")
    def _validate_batch_size(self) -> Self:
        if self.rollout_steps % self.batch_size:
            raise ValueError(
                f"rollout_steps must be a multiple of batch_size={self.batch_size}, "
                f"got {self.rollout_steps}"
            )
        return self
