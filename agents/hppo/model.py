"""H-PPO's networks, losses and gradient update, as pure functions of one lane's tensors."""

from typing import NamedTuple

import torch
from torch import Tensor

from qablate.agents.common.actor import Actor
from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.common.lane_state import create_weight_generator
from qablate.agents.common.metrics import accumulate_metrics, init_metric_sums
from qablate.agents.common.scaling import ObservationScaling
from qablate.agents.common.schedules import get_initial_value
from qablate.agents.hppo.rollout import ActionDistribution, RolloutBufferSamples
from qablate.agents.hppo.settings import HPPOSettings
from qablate.agents.networks.action_parameters import ActionBlocks, create_index_table
from qablate.agents.networks.masking import mask_values
from qablate.agents.networks.mlp import Weights, apply_output_layer, init_output_layer, one_hot
from qablate.agents.networks.optimizers import OptimizerState, clip_grad_norm
from qablate.agents.networks.torso import Torso
from qablate.agents.networks.torso_frozen import preserve_frozen
from qablate.agents.networks.torso_layers import ACTIVATIONS
from qablate.task import Task

ACTOR_OUTPUT_STD = 1e-3  # small, so that the initial policy is nearly independent of its input


class PPOTrainState(NamedTuple):
    weights: Weights  # {"actor": ..., "critic": ...}
    optimizer_state: OptimizerState
    learning_rate: Tensor
    metric_sums: Tensor


def estimate_actor_cost(settings: HPPOSettings, task: Task) -> UpdateCost:
    """The critic costs about the same."""
    output_size = task.actions + task.parameter_size
    return UpdateCost.from_torso(Torso(settings, task), output_size, forward_passes=1)


class HPPOModel:
    """Holds the constants of the traced functions. All `observations` are raw."""

    def __init__(self, settings: HPPOSettings, task: Task) -> None:
        self._settings, self._task, self._optimizer = settings, task, settings.create_optimizer()
        activation = ACTIVATIONS[settings.activation or "tanh"]
        self._torso = Torso(settings, task, activation=activation, gain=1)
        output_size = task.actions + task.parameter_size
        self._actor = Actor(self._torso, output_size, settings.initial_policy, task)
        self._parameter_blocks = ActionBlocks(create_index_table(task))

    def init_train_state(self, seed: int, settings: HPPOSettings) -> PPOTrainState:
        generator, torso = create_weight_generator(seed), self._torso
        actor = self._actor.init_weights(generator, ACTOR_OUTPUT_STD)
        stds = torch.full([self._task.parameter_size], settings.parameter_noise)
        critic = torso.init_weights(generator)
        critic["output"] = init_output_layer(torso.output_size, 1, generator, std=None)
        weights = {"actor": actor | {"log_deviation": stds.log()}, "critic": critic}
        optimizer_state = self._optimizer.init_state(weights)
        learning_rate = torch.tensor(get_initial_value(settings.learning_rate))
        return PPOTrainState(weights, optimizer_state, learning_rate, init_metric_sums())

    def compute_distribution(
        self, actor: Weights, scaling: ObservationScaling, observation: Tensor
    ) -> ActionDistribution:
        """The policy for one `observation` [O], before action masking."""
        logits, means, log_stds = self._apply_actor(actor, scaling, observation[None])
        return ActionDistribution(logits[0], means[0], log_stds[0].exp())

    def evaluate_rollout(
        self,
        weights: Weights,
        scaling: ObservationScaling,
        rollout: RolloutBufferSamples,
        next_observations: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The log probabilities [T, 2], and the values [2, T] of each state and its successor."""
        values = torch.stack(
            [
                self._apply_critic(weights["critic"], scaling, observations)
                for observations in (rollout.observations, next_observations)
            ]
        )
        log_probs, _ = self._evaluate_actions(weights["actor"], scaling, rollout)
        return log_probs, values

    def compute_update(
        self, state: PPOTrainState, scaling: ObservationScaling, batch: RolloutBufferSamples
    ) -> PPOTrainState:
        def compute_loss(weights: Weights) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            values = self._apply_critic(
                weights["critic"], scaling, batch.observations, is_training=True
            )
            value_loss = (values - batch.returns).square().mean()
            policy_loss = self._compute_policy_loss(weights["actor"], scaling, batch)
            return policy_loss + value_loss, (value_loss, values)

        gradients, (value_loss, values) = torch.func.grad(compute_loss, has_aux=True)(state.weights)
        gradients = {
            name: clip_grad_norm(network_gradients, self._settings.clip_norm)
            for name, network_gradients in gradients.items()
        }
        weights, optimizer_state = self._optimizer.apply(
            state.weights, gradients, state.optimizer_state, state.learning_rate
        )
        metric_sums = accumulate_metrics(state.metric_sums, value_loss, values)
        new_state = PPOTrainState(weights, optimizer_state, state.learning_rate, metric_sums)
        return preserve_frozen(new_state, state)

    def _apply_critic(
        self,
        critic: Weights,
        scaling: ObservationScaling,
        observations: Tensor,
        is_training: bool = False,
    ) -> Tensor:
        features = self._torso.apply(critic, scaling(observations), is_training)
        return apply_output_layer(critic["output"], features)[:, 0]

    def _apply_actor(
        self,
        actor: Weights,
        scaling: ObservationScaling,
        observations: Tensor,
        is_training: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logits [B, K], and the means and log standard deviations [B, P] of the parameters."""
        outputs = self._actor.apply(actor, scaling, observations, is_training)
        logits, means = outputs[:, : self._task.actions], outputs[:, self._task.actions :]
        return logits, means, actor["log_deviation"].expand_as(means)

    def _evaluate_actions(
        self,
        actor: Weights,
        scaling: ObservationScaling,
        batch: RolloutBufferSamples,
        is_training: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The log probabilities [B, 2] of the stored actions, and the discrete entropy [B].

        Column 0 is for the action index. Column 1 is the log density of that action's parameters,
        up to a constant.
        """
        logits, means, log_stds = self._apply_actor(actor, scaling, batch.observations, is_training)
        log_policy = mask_values(logits, batch.action_masks).log_softmax(-1)
        index_log_prob = (log_policy * one_hot(batch.action_indices, self._task.actions)).sum(-1)
        z_scores = (batch.parameters - means) * (-log_stds).exp()
        usage = self._parameter_blocks.compute_usage(batch.action_indices, means.shape[1])
        parameter_log_prob = (usage * (-z_scores * z_scores / 2 - log_stds)).sum(-1)
        log_probs = torch.stack([index_log_prob, parameter_log_prob], -1)
        return log_probs, -(log_policy.exp() * log_policy).sum(-1)

    def _compute_policy_loss(
        self, actor: Weights, scaling: ObservationScaling, batch: RolloutBufferSamples
    ) -> Tensor:
        """Each head has its own probability ratio and clipped objective, with shared advantages."""
        log_probs, entropy = self._evaluate_actions(actor, scaling, batch, is_training=True)
        ratios, clip_ratio = (log_probs - batch.old_log_probs).exp(), self._settings.clip_ratio
        advantages = batch.advantages[:, None]
        objectives = torch.minimum(
            ratios * advantages, ratios.clamp(1 - clip_ratio, 1 + clip_ratio) * advantages
        )
        return -(objectives.sum(-1) + self._settings.entropy_bonus * entropy).mean()
