"""The built-in layers of a torso: fully connected and convolutional."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qablate.agents.networks.mlp import Activation, Layer, Weights, init_hidden_layers
from qablate.agents.networks.torso_settings import TorsoSettings
from qablate.errors import SettingError

ACTIVATIONS: dict[str, Activation] = {
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "tanh": lambda x: 2 * torch.sigmoid(2 * x) - 1,  # compiles to faster code than torch.tanh
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


class LayerCost(NamedTuple):
    """The size of one layer, and its operations per observation in a forward pass."""

    parameter_count: int
    multiply_add_count: int
    output_size: int


def init_layer_norm(*shape: int) -> Layer:
    return Layer(torch.ones(shape), torch.zeros(shape))


def apply_layer_norm(layer: Layer, x: Tensor) -> Tensor:
    """Normalize the last axis of `x`, then apply a learned gain and bias (Ba et al. 2016)."""
    return functional.layer_norm(x, x.shape[-1:]) * layer.weight + layer.bias


@dataclass(frozen=True)
class HiddenLayers:
    """Fully connected layers, each linear, then optionally LayerNorm, then `activation`.

    Their weights are the lists "hidden" and, with `layer_norm`, "norm" (Gallici et al. 2025).
    """

    sizes: Sequence[int]
    activation: Activation
    layer_norm: bool
    gain: float = 2.0  # the initial weights have variance gain / fan_in

    def init_weights(self, input_size: int, generator: torch.Generator) -> dict[str, Weights]:
        weights = {"hidden": init_hidden_layers([input_size, *self.sizes], generator, self.gain)}
        if self.layer_norm:
            weights["norm"] = [init_layer_norm(size) for size in self.sizes]
        return weights

    def activate(self, weights: Weights, index: int, pre_activation: Tensor) -> Tensor:
        """Apply what follows the linear map of layer `index`."""
        if self.layer_norm:
            pre_activation = apply_layer_norm(weights["norm"][index], pre_activation)
        return self.activation(pre_activation)

    def apply(self, weights: Weights, x: Tensor, start: int = 0) -> Tensor:
        """Apply the layers from index `start` on to `x` [..., input size of that layer]."""
        for index, layer in enumerate(weights["hidden"][start:], start):
            x = self.activate(weights, index, x @ layer.weight + layer.bias)
        return x


class ConvEncoder:
    """Two-dimensional convolutions. With no layers it is the identity, for any observation."""

    is_stochastic = False

    def __init__(
        self, settings: TorsoSettings, shape: tuple[int, ...], activation: Activation, gain: float
    ) -> None:
        self._settings, self._activation, self._gain = settings, activation, gain
        self.output_size = math.prod(shape)
        self.layer_costs: list[LayerCost] = []
        self._kernel_shapes: list[tuple[int, ...]] = []
        if not settings.conv:
            return
        self._image_shape = _convert_to_frame_stack(shape, settings.channels_first)
        frame_count, height, width, channel_count = self._image_shape
        channel_count *= frame_count
        for index, layer in enumerate(settings.conv):
            height, width = height + 2 * layer.padding, width + 2 * layer.padding
            if layer.kernel_size > min(height, width):
                raise SettingError(
                    "conv",
                    f"kernel_size of layer {index} must fit its input of height {height} and width "
                    f"{width}, got {layer.kernel_size}; observations have shape {shape}",
                )
            kernel_shape = (layer.channels, channel_count, layer.kernel_size, layer.kernel_size)
            self._kernel_shapes.append(kernel_shape)
            height, width = ((n - layer.kernel_size) // layer.stride + 1 for n in (height, width))
            channel_count, weight_count = layer.channels, math.prod(kernel_shape)
            self.output_size = channel_count * height * width
            self.layer_costs.append(
                LayerCost(
                    weight_count + channel_count, weight_count * height * width, self.output_size
                )
            )

    def init_weights(self, generator: torch.Generator) -> dict[str, Weights]:
        if not self._kernel_shapes:
            return {}
        layers = [
            Layer(
                torch.randn(shape, generator=generator)
                * math.sqrt(self._gain / math.prod(shape[1:])),
                torch.zeros(shape[0]),
            )
            for shape in self._kernel_shapes
        ]
        if not self._settings.layer_norm:
            return {"conv": layers}
        return {"conv": layers, "conv_norm": [init_layer_norm(len(x.bias)) for x in layers]}

    def apply(self, weights: Weights, observations: Tensor, is_training: bool = False) -> Tensor:
        """Map `observations` [B, O] to features [B, channels * height * width]."""
        if not self._kernel_shapes:
            return observations
        x = observations.unflatten(1, self._image_shape).movedim(-1, 2).flatten(1, 2)
        for index, settings in enumerate(self._settings.conv):
            layer = weights["conv"][index]
            x = functional.conv2d(x, layer.weight, layer.bias, settings.stride, settings.padding)
            if self._settings.layer_norm:  # over the channels of each pixel
                x = apply_layer_norm(weights["conv_norm"][index], x.movedim(1, -1)).movedim(-1, 1)
            x = self._activation(x)
        return x.flatten(1)


def _convert_to_frame_stack(shape: tuple[int, ...], channels_first: bool | None) -> tuple[int, ...]:
    """Return the equivalent shape (frames, height, width, channels) of an image."""
    match shape:
        case (height, width):
            return (1, height, width, 1)
        case (first_size, *other_sizes) if len(shape) == 3:
            if channels_first is None:
                channels_first = first_size < min(other_sizes)
            return (*shape, 1) if channels_first else (1, *shape)
        case (frame_count, channel_count, height, width):
            if channels_first is None:
                channels_first = channel_count < min(height, width)
            return (frame_count * channel_count, height, width, 1) if channels_first else shape
    raise SettingError(
        "conv",
        f"requires observations with 2 to 4 axes, got shape {shape}; remove conv, or use `network`",
    )
