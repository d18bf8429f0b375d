"""The layers from the torso's F features to N outputs for each of K actions.

Row k * N + n of a layer's weight computes output n of action k.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from qablate.agents.dqn.selection import is_sparse
from qablate.agents.networks.mlp import Layer, apply_output_layer, init_output_layer

type Layers = dict[str, Layer]


@dataclass(frozen=True)
class LinearOutput:
    action_count: int
    output_count: int

    def get_shapes(self, feature_size: int) -> dict[str, tuple[int, int]]:
        """The fan-in and fan-out of each layer, by its key in the weights."""
        return {"output": (feature_size, self.action_count * self.output_count)}

    def init_layers(self, feature_size: int, generator: torch.Generator) -> Layers:
        shapes = self.get_shapes(feature_size).items()
        return {name: init_output_layer(*shape, generator, std=None) for name, shape in shapes}

    def apply(self, layers: Layers, features: Tensor) -> Tensor:
        """[B, K, N]: the outputs of all actions."""
        return self._apply_layer(layers["output"], features)

    def apply_selected(self, layers: Layers, features: Tensor, actions: Tensor) -> Tensor:
        """[B, N]: the outputs of `actions` [B], computed from their rows alone."""
        return self._apply_rows(layers["output"], features, actions)

    def _apply_layer(self, layer: Layer, features: Tensor) -> Tensor:
        return apply_output_layer(layer, features).unflatten(-1, (-1, self.output_count))

    def _apply_rows(self, layer: Layer, features: Tensor, actions: Tensor) -> Tensor:
        weight, bias = (self._group_rows(x).index_select(0, actions.long()) for x in layer)
        return (weight * features[:, None]).sum(-1) + bias

    def _group_rows(self, tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, (-1, self.output_count))


class DuelingOutput(LinearOutput):
    """Q = V + A - mean(A), separately for each of the N outputs (Wang et al. 2016).

    The value stream and the advantage stream each read half of the features.
    """

    def get_shapes(self, feature_size: int) -> dict[str, tuple[int, int]]:
        value_size = feature_size // 2
        return {
            "value": (value_size, self.output_count),
            "advantage": (feature_size - value_size, self.action_count * self.output_count),
        }

    def apply(self, layers: Layers, features: Tensor) -> Tensor:
        if is_sparse(self.action_count, self.output_count):
            baselines, advantage_features = self._compute_baselines(layers, features)
            return baselines[:, None] + self._apply_layer(layers["advantage"], advantage_features)
        return self._apply_layer(self._merge_streams(layers), features)

    def apply_selected(self, layers: Layers, features: Tensor, actions: Tensor) -> Tensor:
        baselines, advantage_features = self._compute_baselines(layers, features)
        return baselines + self._apply_rows(layers["advantage"], advantage_features, actions)

    def _compute_baselines(self, layers: Layers, features: Tensor) -> tuple[Tensor, Tensor]:
        """V - mean(A) [B, N], through the mean of A's rows, and the features that A reads."""
        value_size = layers["value"].weight.shape[1]
        value_features, advantage_features = features[:, :value_size], features[:, value_size:]
        mean_layer = Layer(*(self._group_rows(x).mean(0) for x in layers["advantage"]))
        values = apply_output_layer(layers["value"], value_features)
        return values - apply_output_layer(mean_layer, advantage_features), advantage_features

    def _merge_streams(self, layers: Layers) -> Layer:
        """Q is linear in the features, and with few actions one layer is faster than three."""
        value, (weight, bias) = layers["value"], map(self._group_rows, layers["advantage"])
        stream_weights = [value.weight.expand(self.action_count, -1, -1), weight - weight.mean(0)]
        return Layer(
            torch.cat(stream_weights, -1).flatten(0, 1),
            (value.bias + bias - bias.mean(0)).flatten(),
        )


def reduce_layers(layers: Layers, output_count: int, reduce: Callable[[Tensor], Tensor]) -> Layers:
    """Layers with one output per action: the linear function `reduce` of its N outputs."""
    return {
        name: Layer(*(reduce(x.unflatten(0, (-1, output_count)).movedim(1, -1)) for x in layer))
        for name, layer in layers.items()
    }
