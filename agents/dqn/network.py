"""DQN's network: a torso and an output layer, whose fully connected layers may be noisy."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from qablate.agents.common.action_grid import count_cells
from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.common.hooks import call_hook
from qablate.agents.dqn.heads import Head
from qablate.agents.dqn.noisy import init_noisy_weights, sample_noisy_weights
from qablate.agents.dqn.output_layers import DuelingOutput, LinearOutput, reduce_layers
from qablate.agents.dqn.selection import is_sparse, select_entries
from qablate.agents.dqn.settings import DQNSettings
from qablate.agents.networks.mlp import Weights
from qablate.agents.networks.torso import Torso
from qablate.errors import SettingError
from qablate.task import Task

NOISE_OPERATIONS = 32  # the time to perturb one weight, in multiply-adds of a matrix product


class ForwardPass(NamedTuple):
    """The results of one forward pass. Tracing removes the computation of the unused ones."""

    predictions: Tensor  # [B, K, N]
    values: Tensor  # [B, K]
    select_outputs: Callable[[Tensor], Tensor]  # maps action indices [B] to their outputs [B, N]

    @classmethod
    def from_outputs(cls, head: Head, outputs: Tensor) -> Self:
        predictions = head.predict(outputs)
        values = call_hook(head.compute_values, outputs.shape[:-1], predictions)
        return cls(predictions, values, partial(select_entries, outputs))

    def predict_policy(self, head: Head, policy: Tensor) -> Tensor:
        """[B, N]: the predictions under `policy`, which is indices [B] or probabilities [B, K]."""
        if policy.ndim == 1:
            return head.predict(self.select_outputs(policy))
        return (policy[..., None] * self.predictions).sum(1)


class QNetwork:
    """Maps observations to `output_count` outputs for each cell of the action grid.

    The weights are one dict with the keys of the torso and the output layer. With `noisy` these
    are the means, and "sigma" holds the noise scales of the hidden and output layers.

    Raises:
        SettingError: `settings` do not fit `task`.
    """

    def __init__(
        self, settings: DQNSettings, task: Task, output_count: int, is_cuda: bool = False
    ) -> None:
        self._settings, self._torso = settings, Torso(settings, task)
        if settings.dueling and self._torso.output_size < 2:
            raise SettingError(
                "dueling",
                "requires at least 2 features from the last hidden layer or the network, got "
                f"{self._torso.output_size}",
            )
        output_type = DuelingOutput if settings.dueling else LinearOutput
        self._output = output_type(count_cells(task, settings.bins), output_count)
        self._output_shapes = self._output.get_shapes(self._torso.output_size)
        # On a GPU, the gradient of indexed rows is summed in a nondeterministic order.
        self._is_sparse = is_sparse(self._output.action_count, output_count) and not is_cuda

    def init_weights(self, generator: torch.Generator) -> Weights:
        weights = self._torso.init_weights(generator)
        weights |= self._output.init_layers(self._torso.output_size, generator)
        if not self._settings.noisy:
            return weights
        names, sigma = list(self._output_shapes), self._settings.noisy_sigma
        return init_noisy_weights(weights, names, sigma, generator)

    def sample_weights(self, weights: Weights) -> Weights:
        """Return the weights of one forward pass, which have fresh noise with `noisy`."""
        if not self._settings.noisy:
            return weights
        return sample_noisy_weights(weights, list(self._output_shapes))

    def apply(
        self, head: Head, weights: Weights, observations: Tensor, is_training: bool = False
    ) -> ForwardPass:
        """Run the network on scaled `observations` [B, O]. `is_training` enables dropout."""
        output, features = self._output, self._torso.apply(weights, observations, is_training)
        layers = {name: weights[name] for name in self._output_shapes}
        result = ForwardPass.from_outputs(head, output.apply(layers, features))
        if head.is_linear:
            value_layers = reduce_layers(layers, output.output_count, head.compute_values)
            values = dataclasses.replace(output, output_count=1).apply(value_layers, features)
            result = result._replace(values=values.squeeze(-1))
        if self._is_sparse:
            return result._replace(select_outputs=partial(output.apply_selected, layers, features))
        return result

    def estimate_update_cost(self, head_type: type[Head]) -> UpdateCost:
        settings, torso, output_count = self._settings, self._torso, self._output.output_count
        pass_count = 2 + settings.double + settings.munchausen
        # Each pass computes at least one action's outputs, and the training pass nothing else.
        cost = UpdateCost.from_torso(torso, output_count, pass_count)
        fan_in, all_count = self._output_shapes["advantage" if settings.dueling else "output"]
        value_count = self._output.action_count if head_type.is_linear else all_count
        if not self._is_sparse:  # forward and backward, the target, and the other passes' values
            fan_in, extra_count = torso.output_size, 4 * all_count + (pass_count - 2) * value_count
        else:
            extra_count = value_count + settings.munchausen * all_count
        output_parameters = sum((m + 1) * n for m, n in self._output_shapes.values())
        cost += UpdateCost(
            parameter_count=output_parameters - (torso.output_size + 1) * output_count,
            multiply_add_count=extra_count * fan_in,
            activation_count=extra_count + head_type.loss_operations * output_count**2,
            max_layer_size=all_count,
        )
        if not settings.noisy:
            return cost
        encoder_parameters = sum(layer.parameter_count for layer in torso.encoder.layer_costs)
        sigma_count = cost.parameter_count - encoder_parameters
        noise_operations = NOISE_OPERATIONS * sigma_count * pass_count // settings.batch_size
        return cost + UpdateCost(parameter_count=sigma_count, multiply_add_count=noise_operations)
