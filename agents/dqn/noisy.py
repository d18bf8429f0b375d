"""Noisy linear layers with factorized Gaussian noise (Fortunato et al. 2018)."""

import math
from collections.abc import Sequence

import torch

from qablate.agents.networks.mlp import Layer, Weights


def init_noisy_weights(
    weights: Weights, output_names: Sequence[str], sigma: float, generator: torch.Generator
) -> Weights:
    """Make the hidden layers of `weights`, and those under `output_names`, noisy.

    Their means are uniform within 1 / sqrt(fan_in) of 0. The new key "sigma" holds their noise
    scales, which start at sigma / sqrt(fan_in).
    """
    means, scales = [], []
    for layer, output_axis in _list_layers(weights, output_names):
        bound = 1 / math.sqrt(layer.weight.shape[1 - output_axis])
        samples = (torch.rand(x.shape, generator=generator) for x in layer)
        means.append(Layer(*((2 * x - 1) * bound for x in samples)))
        scales.append(Layer(*(torch.full_like(x, sigma * bound) for x in layer)))
    return (
        weights | _name_layers(means, output_names) | {"sigma": _name_layers(scales, output_names)}
    )


def sample_noisy_weights(weights: Weights, output_names: Sequence[str]) -> Weights:
    """Replace each noisy layer with mean + sigma * f(e_out) f(e_in), for standard normal e."""
    means, scales = (_list_layers(x, output_names) for x in (weights, weights["sigma"]))
    sizes = [size for layer, _ in means for size in layer.weight.shape]
    noise = torch.randn(sum(sizes))  # one random operation compiles faster than one per layer
    factors = (noise.sign() * noise.abs().sqrt()).split(sizes)
    layers = []
    for index, ((mean, output_axis), (scale, _)) in enumerate(zip(means, scales, strict=True)):
        row_factors, column_factors = axis_factors = factors[2 * index : 2 * index + 2]
        weight = mean.weight + scale.weight * (row_factors[:, None] * column_factors)
        layers.append(Layer(weight, mean.bias + scale.bias * axis_factors[output_axis]))
    return weights | _name_layers(layers, output_names)


def _list_layers(weights: Weights, output_names: Sequence[str]) -> list[tuple[Layer, int]]:
    """Each fully connected layer, with the axis of its weight that indexes its outputs."""
    return [(x, 1) for x in weights["hidden"]] + [(weights[name], 0) for name in output_names]


def _name_layers(layers: list[Layer], output_names: Sequence[str]) -> Weights:
    """The inverse of `_list_layers`."""
    hidden_count = len(layers) - len(output_names)
    output_layers = zip(output_names, layers[hidden_count:], strict=True)
    return {"hidden": layers[:hidden_count], **dict(output_layers)}
