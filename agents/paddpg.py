"""PA-DDPG (Hausknecht and Stone 2016)."""

from typing import Any

import torch
from torch import Tensor

from qablate.agents.actor_critic import ActorCritic, ActorCriticSettings
from qablate.agents.base import Stack
from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.networks.masking import select_best_action
from qablate.agents.networks.mlp import Weights, apply_output_layer, init_output_layer
from qablate.agents.networks.torso import Torso
from qablate.agents.replay.storage import ReplayBufferSamples
from qablate.task import Task


class PADDPG(ActorCritic[ActorCriticSettings]):
    """DDPG on a continuous action of K action scores followed by the P parameters.

    `ActorCritic` documents the methods that a subclass can override.
    """

    settings_type = ActorCriticSettings
    per_lane = ActorCritic.per_lane
    default_activation = "leaky_relu"

    def __init__(self, stack: Stack[ActorCriticSettings], extra: tuple[Any, ...] = ()) -> None:
        settings = stack.settings[0]
        self._critic_torso = Torso(settings, stack.task, settings.hidden, self.activation)
        super().__init__(stack, extra)

    @classmethod
    def get_actor_output_size(cls, task: Task) -> int:
        return task.actions + task.parameter_size

    def init_critic(self, generator: torch.Generator) -> Weights:
        torso, output_std = self._critic_torso, self.settings.output_sd
        weights = torso.init_weights(generator, self.get_actor_output_size(self.task))
        return weights | {"output": init_output_layer(torso.output_size, 1, generator, output_std)}

    def select_action(self, weights: Weights, observations: Tensor, actor_output: Tensor) -> Tensor:
        return select_best_action(actor_output[:, : self.task.actions], self.action_masks)

    def compute_q_taken(
        self, weights: Weights, observations: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        return self._apply_critic(weights, observations, batch.parameters, is_training=True)

    def next_value(self, weights: Weights, observations: Tensor, emitted: Tensor) -> Tensor:
        return self._apply_critic(weights, observations, emitted, is_training=False)

    def ascent(
        self,
        weights: Weights,
        observations: Tensor,
        emitted: Tensor,
        batch: ReplayBufferSamples,
        *extra: Tensor,
    ) -> Tensor:
        def compute_objective(actor_output: Tensor) -> Tensor:
            return self._apply_critic(weights, observations, actor_output, is_training=True).mean()

        return torch.func.grad(compute_objective)(emitted)

    @classmethod
    def estimate_update_cost(cls, settings: ActorCriticSettings, task: Task) -> UpdateCost:
        feature_size = Torso(settings, task, settings.hidden).encoder.output_size
        sizes = [feature_size + cls.get_actor_output_size(task), *settings.hidden, 1]
        critic_cost = UpdateCost.from_layer_sizes(sizes, forward_passes=4)
        return cls.estimate_total_cost(settings, task, critic_cost)

    def _apply_critic(
        self, weights: Weights, observations: Tensor, actions: Tensor, is_training: bool
    ) -> Tensor:
        features = self._critic_torso.apply_with_actions(
            weights, observations, actions, is_training
        )
        return apply_output_layer(weights["output"], features)[:, 0]
