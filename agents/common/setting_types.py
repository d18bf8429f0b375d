"""Constrained types for the settings that several agents have."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

Probability = Annotated[float, Field(ge=0, le=1)]
PolyakRate = Annotated[float, Field(gt=0, le=1)]
BatchSize = Annotated[int, Field(gt=0, le=16_384)]
HiddenSizes = Annotated[
    list[Annotated[int, Field(gt=0, le=16_384)]], Field(min_length=1, max_length=16)
]
RewardScale = PositiveFloat | Literal["auto"]
ScaleObservations = bool | Literal["auto"]
