"""The settings that `kind: pdqn` and `kind: paddpg` share, which docs/agents.md describes."""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from qablate.agents.common.initial_policy import InitialPolicy
from qablate.agents.common.off_policy_settings import OffPolicySettings
from qablate.agents.common.optimizer_settings import LearningRate
from qablate.agents.common.schedules import Schedule
from qablate.agents.common.setting_types import (
    BatchSize,
    HiddenSizes,
    PolyakRate,
    Probability,
    RewardScale,
)


class ActorCriticSettings(OffPolicySettings):
    """The settings that `kind: pdqn` and `kind: paddpg` share, which docs/agents.md describes."""

    hidden: HiddenSizes = [128, 64]
    batch_size: BatchSize = 128
    learning_starts: NonNegativeInt = 256
    clip_norm: PositiveFloat | None = 10.0
    epsilon: Probability | Schedule = Schedule(start=1, end=0.1, steps=5000)
    reward_scale: RewardScale = "auto"
    actor_hidden: HiddenSizes | None = None  # None means `hidden`, or no layer after a `network`
    actor_learning_rate: LearningRate = 3e-4
    actor_tau: PolyakRate = 0.01
    output_sd: PositiveFloat | None = None  # of the critic's initial output layer; None is uniform
    actor_output_sd: PositiveFloat = 1e-4
    initial_policy: InitialPolicy | None = None
    explore_parameters: bool = True  # a random action also has uniformly sampled parameters
    parameter_noise: NonNegativeFloat = 0.1  # standard deviation per step, for a range of [-1, 1]
    noise_memory: Annotated[float, Field(ge=0, lt=1)] = 0  # the noise's lag-1 autocorrelation

    twin_critic: bool = False
    policy_delay: Annotated[PositiveInt, Field(le=10**6)] = 1  # critic updates per actor update
    target_noise: NonNegativeFloat = 0  # standard deviation, for a range of [-1, 1]
    target_noise_clip: PositiveFloat = 0.5

    default_target: ClassVar[dict[str, float]] = {"tau": 0.01}

    def get_actor_hidden(self) -> list[int]:
        return self.actor_hidden or ([] if self.network else self.hidden)
