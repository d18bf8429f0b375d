"""The settings of the network that precedes an agent's heads, which docs/networks.md describes."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from qablate.settings import Settings

LayerSize = Annotated[int, Field(gt=0, le=16_384)]
LayerSizes = Annotated[list[LayerSize], Field(max_length=16)]
ActivationName = Literal["relu", "leaky_relu", "tanh", "elu", "gelu", "silu"]


class ConvLayerSettings(Settings):
    channels: LayerSize
    kernel_size: LayerSize
    stride: LayerSize = 1
    padding: Annotated[int, Field(ge=0, le=1024)] = 0  # zeros on each side


class TorsoSettings(Settings):
    hidden: LayerSizes = [64, 64]
    activation: ActivationName | None = None  # None means the agent's default
    layer_norm: bool = False
    conv: Annotated[list[ConvLayerSettings], Field(max_length=16)] = []
    channels_first: bool | None = None  # None infers it from the observation's shape
    network: str | None = None  # module:Class
    network_kwargs: dict[str, Any] = {}

    @field_validator("network")
    @classmethod
    def _validate_network_name(cls, name: str | None) -> str | None:
        if name is not None and not all(name.partition(":")):
            raise ValueError(f"must have the form module:Class, got {name}")
        return name

    @model_validator(mode="after")
    def _validate_torso_settings(self) -> Self:
        if self.conv and self.network:
            raise ValueError(
                f"conv and network={self.network} are mutually exclusive; set `conv: []`, or move "
                "the convolutions into the module"
            )
        if self.network_kwargs and not self.network:
            raise ValueError(f"network_kwargs={self.network_kwargs} requires network, got none")
        if self.channels_first is not None and not self.conv:
            raise ValueError("channels_first requires conv, got none")
        if not (self.hidden or self.conv or self.network):
            raise ValueError("hidden must have at least 1 item without conv or network, got []")
        return self
