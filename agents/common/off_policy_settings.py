"""The settings that the deep agents with a replay buffer share, which docs/agents.md describes."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from qablate.agents.common.optimizer_settings import LearningRate, OptimizerSettings
from qablate.agents.common.schedules import Schedule
from qablate.agents.common.setting_types import (
    BatchSize,
    PolyakRate,
    Probability,
    RewardScale,
    ScaleObservations,
)
from qablate.agents.networks.torso_settings import TorsoSettings
from qablate.merge_rules import TARGET_INTERVAL, TARGET_UPDATE
from qablate.settings import Settings

PeriodLength = Annotated[int, Field(gt=0, le=2**62)]


class TargetPeriod(Settings):
    """The time between hard target updates, in environment steps or in gradient updates."""

    steps: PeriodLength | None = None
    updates: PeriodLength | None = None

    @model_validator(mode="after")
    def _validate_unit(self) -> Self:
        TARGET_INTERVAL.validate(self)
        return self


class OffPolicySettings(OptimizerSettings, TorsoSettings):
    learning_rate: LearningRate = 1e-3
    gamma: Probability = 0.99
    batch_size: BatchSize = 64
    replay_size: Annotated[int, Field(gt=0, le=2**30)] = 100_000
    learning_starts: NonNegativeInt = 500  # in steps; raised to `batch_size` if smaller
    train_every: PositiveInt = 1  # in steps
    updates_per_step: PositiveInt = 1  # on each step that trains
    target_every: PeriodLength | TargetPeriod | None = None  # a number counts updates
    tau: PolyakRate | None = None  # mutually exclusive with `target_every`
    clip_norm: PositiveFloat | None = None  # maximum L2 norm of each network's gradient
    epsilon: Probability | Schedule = Schedule(start=1, end=0.05, steps=10_000)
    n_step: Annotated[int, Field(gt=0, le=1000)] = 1
    sampling: Literal["uniform", "contiguous"] = "uniform"
    prioritized: bool = False  # Schaul et al. 2016
    priority_alpha: Probability = 0.6
    priority_beta: Probability | Schedule = Schedule(start=0.4, end=1, steps=100_000)
    reward_clip: PositiveFloat | None = None  # applied before `reward_scale`
    reward_scale: RewardScale = 1.0
    scale_observations: ScaleObservations = "auto"

    default_target: ClassVar[dict[str, float]] = {"target_every": 100}

    @model_validator(mode="before")
    @classmethod
    def _apply_default_target(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("tau") is data.get("target_every") is None:
            return data | cls.default_target
        return data

    @model_validator(mode="after")
    def _validate_off_policy_settings(self) -> Self:
        TARGET_UPDATE.validate(self)
        if self.replay_size < self.batch_size:
            raise ValueError(
                f"replay_size must be at least batch_size={self.batch_size}, got {self.replay_size}"
            )
        if self.prioritized and self.sampling == "contiguous":
            raise ValueError("prioritized=true requires sampling=uniform, got contiguous")
        return self

    def get_target_period(self) -> TargetPeriod:
        """Return `target_every` with its unit. Polyak averaging has a period of one update."""
        period = self.target_every or 1
        return period if isinstance(period, TargetPeriod) else TargetPeriod(updates=period)
