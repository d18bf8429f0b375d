"""Estimates the time and memory of a gradient update, for partitioning runs into stacks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from qablate.agents.networks.torso import Torso
from qablate.agents.networks.torso_layers import LayerCost

MAX_CACHED_ACTIVATIONS = 2**16  # per layer and batch; more do not fit in the CPU's cache


@dataclass(frozen=True)
class UpdateCost:
    """Operation counts of one gradient update. The costs of several networks add with `+`."""

    parameter_count: int = 0
    multiply_add_count: int = 0  # per transition, over all passes
    activation_count: int = 0  # per transition, over all passes
    max_layer_size: int = 0

    @classmethod
    def from_layer_sizes(
        cls, sizes: Sequence[int], forward_passes: int, is_trained: bool = True
    ) -> UpdateCost:
        """Count the operations of an MLP.

        Args:
            sizes: The input size, the size of each hidden layer, and the output size.
            forward_passes: The number of forward passes per update.
            is_trained: Whether to count the parameters and a backward pass, which costs as much
                as two forward passes.
        """
        return cls.from_layer_costs(_get_dense_costs(sizes), forward_passes, is_trained)

    @classmethod
    def from_torso(cls, torso: Torso, output_size: int, forward_passes: int) -> UpdateCost:
        """Count the operations of `torso` and a linear head, which are trained together."""
        sizes = [torso.encoder.output_size, *torso.hidden_layers.sizes, output_size]
        layers = [*torso.encoder.layer_costs, *_get_dense_costs(sizes)]
        return cls.from_layer_costs(layers, forward_passes)

    @classmethod
    def from_layer_costs(
        cls, layers: Sequence[LayerCost], forward_passes: int, is_trained: bool = True
    ) -> UpdateCost:
        if not layers:
            return cls()
        parameter_counts, multiply_add_counts, output_sizes = zip(*layers, strict=True)
        forward_count = sum(multiply_add_counts)
        backward_count = 2 * forward_count - multiply_add_counts[0]  # the input needs no gradient
        return cls(
            parameter_count=sum(parameter_counts) * is_trained,
            multiply_add_count=forward_passes * forward_count + backward_count * is_trained,
            activation_count=(forward_passes + 2 * is_trained) * sum(output_sizes),
            max_layer_size=max(output_sizes),
        )

    def __add__(self, other: UpdateCost) -> UpdateCost:
        return UpdateCost(
            self.parameter_count + other.parameter_count,
            self.multiply_add_count + other.multiply_add_count,
            self.activation_count + other.activation_count,
            max(self.max_layer_size, other.max_layer_size),
        )

    def estimate_seconds(self, batch_size: int) -> float:
        """The coefficients were fitted on one core of a Zen 3."""
        fits_cache = batch_size * self.max_layer_size < MAX_CACHED_ACTIVATIONS
        per_activation = 1.6e-11 if fits_cache else 9.4e-11
        per_transition = 2.2e-11 * self.multiply_add_count + per_activation * self.activation_count
        return 1e-9 * self.parameter_count + batch_size * (2.5e-8 + per_transition)

    def estimate_bytes(self, batch_size: int) -> int:
        """Online and target weights, two Adam moments, gradients, and one batch's activations."""
        return 4 * (5 * self.parameter_count + batch_size * self.activation_count)


def _get_dense_costs(sizes: Sequence[int]) -> list[LayerCost]:
    return [
        LayerCost((fan_in + 1) * fan_out, fan_in * fan_out, fan_out)
        for fan_in, fan_out in itertools.pairwise(sizes)
    ]
