"""The settings of `kind: dqn`, which docs/agents.md describes."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonPositiveFloat, field_validator, model_validator

from qablate.agents.common.off_policy_settings import OffPolicySettings
from qablate.agents.common.setting_types import Probability

ValueBound = Annotated[float, Field(ge=-1e15, le=1e15)]
ValueRange = Annotated[list[ValueBound], Field(min_length=2, max_length=2)]


class DQNSettings(OffPolicySettings):
    double: bool = False  # van Hasselt et al. 2016
    dueling: bool = False  # Wang et al. 2016
    huber: bool = False  # the default is true for quantiles
    noisy: bool = False  # Fortunato et al. 2018; the default `epsilon` becomes 0
    noisy_sigma: NonNegativeFloat = 0.1  # the initial noise scale is this / sqrt(fan_in)
    distribution: Literal["categorical", "quantile"] | None = None
    atoms: Annotated[int, Field(ge=2, le=1024)] = 51  # or quantiles, per action
    value_range: ValueRange | None = None  # of the atoms, in raw reward units
    munchausen: bool = False  # Vieillard et al. 2020
    munchausen_tau: Annotated[float, Field(ge=1e-12)] = 0.03  # in scaled reward units
    munchausen_alpha: Probability = 0.9
    munchausen_clip: NonPositiveFloat = -1.0  # the lower bound of tau * log(policy)
    bins: Annotated[int, Field(ge=2)] | None = None  # values per parameter, on a hybrid task
    policy_evaluation: bool = False  # learn the values of `Task.evaluated_policy`

    @field_validator("distribution", mode="before")
    @classmethod
    def _convert_disabled_distribution(cls, value: Any) -> Any:
        return None if value is False or value == "none" else value

    @field_validator("value_range")
    @classmethod
    def _validate_value_range(cls, bounds: list[float] | None) -> list[float] | None:
        if bounds and (bounds[0] > bounds[1] or math.isclose(*bounds, rel_tol=1e-5, abs_tol=1e-12)):
            raise ValueError(
                f"must be [low, high] with low < high by more than float32 rounding, got {bounds}"
            )
        return bounds

    @model_validator(mode="after")
    def _apply_dependent_defaults(self) -> Self:
        # The model is frozen, and these defaults depend on fields that are validated later.
        if self.noisy and "epsilon" not in self.model_fields_set:
            vars(self)["epsilon"] = 0.0
        if self.distribution == "quantile" and "huber" not in self.model_fields_set:
            vars(self)["huber"] = True
        return self

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        names = [x for x in ("policy_evaluation", "double", "munchausen") if getattr(self, x)]
        if len(names) > 1:
            raise ValueError(
                f"{names[0]}=true and {names[1]}=true are mutually exclusive; set only one"
            )
        if self.policy_evaluation and self.distribution == "quantile":
            raise ValueError(
                "policy_evaluation=true requires distribution=categorical or null, got quantile: "
                "the quantiles of a mixture over actions are not the average of their quantiles"
            )
        return self

    @model_validator(mode="after")
    def _validate_distribution(self) -> Self:
        if self.distribution == "categorical" and not self.value_range:
            raise ValueError(
                "distribution=categorical requires value_range, the lowest and highest discounted "
                "return in raw reward units, such as [-10, 10]; got none"
            )
        if self.distribution == "categorical" and self.huber:
            raise ValueError(
                "huber=true does not apply to distribution=categorical, whose loss is the "
                "cross-entropy; set `huber: false`"
            )
        return self
