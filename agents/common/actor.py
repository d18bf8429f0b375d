"""The policy network of P-DQN, PA-DDPG and H-PPO."""

import torch
from torch import Tensor

from qablate.agents.common.initial_policy import InitialPolicy, build_scaled_linear_policy
from qablate.agents.common.scaling import ObservationScaling
from qablate.agents.networks.mlp import Weights, apply_output_layer, init_output_layer
from qablate.agents.networks.torso import Torso
from qablate.task import Task

MASKED_SCORE = -1.0  # of an invalid action: the lower bound of the actor's range


class Actor:
    """A torso and a linear layer with W outputs, whose last P are the scaled parameters.

    The fixed `initial_policy` is added to the parameters. Nothing is squashed.
    """

    def __init__(
        self, torso: Torso, output_size: int, initial_policy: InitialPolicy | None, task: Task
    ) -> None:
        self._torso, self._output_size = torso, output_size
        self._initial_weight, self._initial_bias = (
            torch.nn.functional.pad(torch.tensor(x).float(), (output_size - task.parameter_size, 0))
            for x in build_scaled_linear_policy(initial_policy, task)
        )
        self._has_initial_weight = bool(self._initial_weight.any())
        self._has_initial_bias = bool(self._initial_bias.any())

    def init_weights(self, generator: torch.Generator, output_std: float) -> Weights:
        weights, input_size = self._torso.init_weights(generator), self._torso.output_size
        output_layer = init_output_layer(input_size, self._output_size, generator, output_std)
        return weights | {"output": output_layer}

    def apply(
        self,
        weights: Weights,
        scaling: ObservationScaling,
        raw_observations: Tensor,
        is_training: bool = False,
    ) -> Tensor:
        """Map `raw_observations` [B, O] to outputs [B, W]."""
        features = self._torso.apply(weights, scaling(raw_observations), is_training)
        outputs = apply_output_layer(weights["output"], features)
        if self._has_initial_weight:
            return outputs + (self._initial_bias + raw_observations.float() @ self._initial_weight)
        return outputs + self._initial_bias if self._has_initial_bias else outputs


def mask_scores(actor_output: Tensor, action_masks: Tensor, task: Task) -> Tensor:
    """If `actor_output` [B, W] starts with K action scores, set the invalid ones to MASKED_SCORE.

    A critic of the scores can then infer the selected action, and invalid scores get no gradient.
    """
    if not task.has_action_mask or actor_output.shape[1] == task.parameter_size:
        return actor_output
    is_kept = torch.nn.functional.pad(action_masks, (0, task.parameter_size), value=True)
    return torch.where(is_kept, actor_output, MASKED_SCORE)


def invert_gradients(gradient: Tensor, actor_output: Tensor) -> Tensor:
    """Scale `gradient` by the distance from `actor_output` to the bound that it points to.

    The sign flips beyond that bound (Hausknecht and Stone 2016).
    """
    return gradient * torch.where(gradient > 0, 1 - actor_output, 1 + actor_output) / 2
