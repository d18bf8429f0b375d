"""P-DQN (Xiong et al. 2018), and its variants MP-DQN and SP-DQN (Bester et al. 2019)."""

import functools
from typing import Literal, Self

import numpy as np
import torch
from pydantic import NonNegativeInt, model_validator
from torch import Tensor

from qablate.agents.actor_critic import ActorCritic, ActorCriticSettings
from qablate.agents.base import Stack
from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.common.lane_state import copy_lane
from qablate.agents.common.value_functions import ValueFunctions
from qablate.agents.networks.critics import CRITIC_TYPES, MAX_ONE_HOT_ACTIONS, BlockedJointCritic
from qablate.agents.networks.masking import mask_values, select_best_action
from qablate.agents.networks.mlp import Weights, one_hot
from qablate.agents.networks.torso import Torso
from qablate.agents.replay.storage import ReplayBufferSamples
from qablate.calls import Call, CallSequence
from qablate.kernel import kernel
from qablate.rng import RngState, sample_unit
from qablate.task import Floats, Mask, Task


class PDQNSettings(ActorCriticSettings):
    """The settings of `kind: pdqn`, which docs/agents.md describes."""

    critic: Literal["joint", "multipass", "split"] = "multipass"
    shared_layers: NonNegativeInt = 0  # of a split critic
    block_false_gradients: bool = False  # of a joint critic; its Q-values are unchanged
    weighting: Literal["none", "weighted", "average", "random"] = "none"
    indexed: bool = False  # the actor maximizes only the stored action's Q-value
    zero_index_gradients: bool = False  # only the stored action's parameters get a gradient

    @model_validator(mode="after")
    def _validate_critic_settings(self) -> Self:
        if self.shared_layers and self.critic != "split":
            raise ValueError(
                f"shared_layers={self.shared_layers} requires critic=split, got {self.critic}"
            )
        if self.shared_layers >= len(self.hidden):
            raise ValueError(
                f"shared_layers must be less than the number of hidden layers, {len(self.hidden)}, "
                f"got {self.shared_layers}"
            )
        if self.block_false_gradients and self.critic != "joint":
            raise ValueError(f"block_false_gradients=true requires critic=joint, got {self.critic}")
        return self


class PDQN(ActorCritic[PDQNSettings]):
    """The actor outputs the P parameters, and the critic gives one Q-value per action.

    `ActorCritic` documents the methods that a subclass can override.
    """

    settings_type = PDQNSettings
    per_lane = ActorCritic.per_lane

    def __init__(self, stack: Stack[PDQNSettings]) -> None:
        settings, task = stack.settings[0], stack.task
        torso = Torso(settings, task, settings.hidden)
        critic_type = (
            BlockedJointCritic if settings.block_false_gradients else CRITIC_TYPES[settings.critic]
        )
        self.critic = critic_type(
            task, torso, settings.shared_layers, use_chunks=stack.mode != "cuda"
        )
        self._random_weights = np.ones((len(stack.seeds), task.actions), np.float32)
        super().__init__(stack, extra=(self._random_weights,))

    @classmethod
    def get_actor_output_size(cls, task: Task) -> int:
        return task.parameter_size

    def init_critic(self, generator: torch.Generator) -> Weights:
        return self.critic.init_weights(generator, self.settings.output_sd)

    def select_action(self, weights: Weights, observations: Tensor, actor_output: Tensor) -> Tensor:
        q_values = self.critic.compute_q_values(weights, observations, actor_output)
        return select_best_action(q_values, self.action_masks)

    def compute_q_taken(
        self, weights: Weights, observations: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        return self.critic.compute_q_taken(weights, observations, batch.parameters, batch.choices)

    def next_value(self, weights: Weights, observations: Tensor, emitted: Tensor) -> Tensor:
        compute_q_values = functools.partial(self.critic.compute_q_values, weights)
        q_values = self.critic.map_chunks(compute_q_values, observations, emitted)
        return mask_values(q_values, self.action_masks).amax(-1)

    def ascent(
        self,
        weights: Weights,
        observations: Tensor,
        emitted: Tensor,
        batch: ReplayBufferSamples,
        *extra: Tensor,
    ) -> Tensor:
        settings, critic = self.settings, self.critic
        action_weights = self._compute_action_weights(batch.choices, *extra)

        def compute_indexed_objective(parameters: Tensor) -> Tensor:
            q_taken = critic.compute_q_taken(weights, observations, parameters, batch.choices)
            return (action_weights.index_select(0, batch.choices) * q_taken).mean()

        def differentiate_q_sum(observations: Tensor, parameters: Tensor, masks: Tensor) -> Tensor:
            valid_weights = action_weights * (masks if self.task.has_action_mask else 1)
            compute_sums = functools.partial(critic.compute_q_sum, weights, observations)
            return torch.func.grad(lambda x: compute_sums(x, valid_weights).sum() / len(emitted))(
                parameters
            )

        if settings.indexed:
            gradient = torch.func.grad(compute_indexed_objective)(emitted)
        else:
            gradient = critic.map_chunks(
                differentiate_q_sum, observations, emitted, self.action_masks
            )
        if settings.zero_index_gradients or (settings.indexed and settings.block_false_gradients):
            return gradient * critic.parameter_blocks.compute_usage(batch.choices, emitted.shape[1])
        return gradient

    def values(self, lane: int) -> ValueFunctions:
        """Return a copy of the actor and the Q-function of `lane`, for probes."""
        weights, scaling = copy_lane((self._get_online_weights(), self.scaling), lane)
        reward_scale = self.reward_scales[lane]

        def compute_parameters(observations: Tensor) -> Tensor:
            return self.compute_actor_output(weights["actor"], scaling, observations)

        def compute_q_values(observations: Tensor, parameters: Tensor) -> Tensor:
            q_values = self.critic.compute_q_values(weights["q"], scaling(observations), parameters)
            return q_values / reward_scale

        return ValueFunctions(compute_parameters, compute_q_values, self._gammas[lane])

    @classmethod
    def estimate_update_cost(cls, settings: PDQNSettings, task: Task) -> UpdateCost:
        return cls.estimate_total_cost(settings, task, _estimate_critic_cost(settings, task))

    def _compute_action_weights(self, action_indices: Tensor, random_weights: Tensor) -> Tensor:
        """[K]: the weight of each action's Q-value in the actor's objective."""
        action_count = self.task.actions
        match self.settings.weighting:
            case "weighted":
                return one_hot(action_indices, action_count).mean(0)
            case "average":
                return torch.full([action_count], 1 / action_count)
            case "random":
                return random_weights / random_weights.norm()
        return torch.ones(action_count)

    def _bind_update(self) -> Call:
        if self.settings.weighting != "random":
            return super()._bind_update()
        arguments = self.replay.rng_states, self.replay.update_mask, self._random_weights
        sample_weights = functools.partial(_sample_random_weights, *arguments)
        return CallSequence(sample_weights, super()._bind_update())


def _estimate_critic_cost(settings: PDQNSettings, task: Task) -> UpdateCost:
    """Besides its training pass, a critic runs once for the TD target and twice for the actor."""
    estimate_cost, hidden = UpdateCost.from_layer_sizes, settings.hidden
    feature_size = Torso(settings, task, hidden).encoder.output_size
    if settings.critic == "split":
        head_cost = estimate_cost([feature_size + 1, *hidden, 1], forward_passes=4)
        return sum([head_cost] * task.actions, UpdateCost())
    is_joint, has_many_actions = settings.critic == "joint", task.actions > MAX_ONE_HOT_ACTIONS
    block_size = max(task.parameter_sizes)
    pass_count = task.actions + 2 * (1 if settings.indexed else task.actions)
    input_size = feature_size + (
        block_size if has_many_actions and not is_joint else task.parameter_size
    )
    sizes = [input_size, *hidden, 1 if has_many_actions else task.actions]
    if is_joint and not settings.block_false_gradients:
        target_output_cost = estimate_cost(
            [hidden[-1], task.actions], has_many_actions, is_trained=False
        )
        return estimate_cost(sizes, forward_passes=4) + target_output_cost
    return (
        estimate_cost(sizes, forward_passes=1)
        + estimate_cost([feature_size, hidden[0]], forward_passes=2, is_trained=False)
        + estimate_cost([block_size, *hidden, 1], pass_count, is_trained=False)
    )


@kernel
def _sample_random_weights(rng_states: RngState, update_mask: Mask, weights: Floats) -> None:
    for lane in np.flatnonzero(update_mask):
        for k in range(weights.shape[1]):
            weights[lane, k] = sample_unit(rng_states[lane])
