"""Multilayer perceptrons as pytrees of weights, and pure functions that apply them for one lane."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

type Weights = Any
"""A pytree of dicts, lists and `Layer`s whose leaves are tensors."""

type Activation = Callable[[Tensor], Tensor]

MAX_FUSED_OUTPUTS = 4  # up to this many outputs, multiply-and-sum is faster than a matmul


class Layer(NamedTuple):
    weight: Tensor  # [inputs, outputs] in a hidden layer, [outputs, inputs] in an output layer
    bias: Tensor  # [outputs]


def init_hidden_layers(
    sizes: Sequence[int], generator: torch.Generator, gain: float = 2.0
) -> list[Layer]:
    """One layer per consecutive pair of `sizes`, with variance gain / fan_in (He et al. 2015)."""
    return [
        Layer(
            torch.randn(fan_in, fan_out, generator=generator) * math.sqrt(gain / fan_in),
            torch.zeros(fan_out),
        )
        for fan_in, fan_out in itertools.pairwise(sizes)
    ]


def init_output_layer(
    fan_in: int, fan_out: int, generator: torch.Generator, std: float | None
) -> Layer:
    """Weights are normal with `std` or, if that is None, uniform within 1 / sqrt(fan_in) of 0."""
    if std is None:
        weight = (2 * torch.rand(fan_out, fan_in, generator=generator) - 1) / math.sqrt(fan_in)
    else:
        weight = torch.randn(fan_out, fan_in, generator=generator) * std
    return Layer(weight, torch.zeros(fan_out))


def init_mlp(
    sizes: Sequence[int],
    generator: torch.Generator,
    output_std: float | None = None,
    gain: float = 2.0,
) -> Weights:
    """Initialize the weights of one lane's MLP. Biases start at 0.

    Args:
        sizes: The input size, the size of each hidden layer, and the output size.
        generator: The source of the random weights.
        output_std: The standard deviation of the output layer's weights. If None, they are
            uniform within 1 / sqrt(fan_in) of 0.
        gain: Hidden weights are normal with variance gain / fan_in.
    """
    return {
        "hidden": init_hidden_layers(sizes[:-1], generator, gain),
        "output": init_output_layer(sizes[-2], sizes[-1], generator, output_std),
    }


def apply_hidden_layers(
    layers: Sequence[Layer], x: Tensor, activation: Activation = torch.relu
) -> Tensor:
    for layer in layers:
        x = activation(x @ layer.weight + layer.bias)
    return x


def apply_output_layer(layer: Layer, x: Tensor) -> Tensor:
    if len(layer.weight) <= MAX_FUSED_OUTPUTS:
        return (x.unsqueeze(-2) * layer.weight).sum(-1) + layer.bias
    return x @ layer.weight.T + layer.bias


def apply_mlp(weights: Weights, x: Tensor, activation: Activation = torch.relu) -> Tensor:
    """Run the forward pass of an MLP.

    Args:
        weights: One lane's weights, in the layout of `init_mlp`.
        x: Inputs of shape [B, input size].
        activation: Applied after each hidden layer.

    Returns:
        Outputs of shape [B, output size].
    """
    features = apply_hidden_layers(weights["hidden"], x, activation)
    return apply_output_layer(weights["output"], features)


def one_hot(indices: Tensor, class_count: int) -> Tensor:
    """[..., class_count]. The compiler fuses a multiplication by this mask, unlike a gather."""
    return (indices.unsqueeze(-1) == torch.arange(class_count, dtype=indices.dtype)).float()
