"""The base of P-DQN and PA-DDPG: a deterministic actor that maximizes a critic's value."""

import functools
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from qablate.agents.base import Stack
from qablate.agents.common import td3
from qablate.agents.common.actor import Actor, invert_gradients, mask_scores
from qablate.agents.common.actor_critic_settings import ActorCriticSettings as ActorCriticSettings
from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.common.hooks import call_hook
from qablate.agents.common.hybrid_exploration import apply_hybrid_exploration
from qablate.agents.common.initial_policy import build_linear_policy
from qablate.agents.common.lane_state import create_weight_generator
from qablate.agents.common.metrics import accumulate_metrics
from qablate.agents.common.policy_buffers import PolicyBuffers, bind_program_call
from qablate.agents.common.scaling import ObservationScaling, unscale_parameters
from qablate.agents.engine.graph import Program
from qablate.agents.engine.program import bind_program
from qablate.agents.networks.action_parameters import create_index_table
from qablate.agents.networks.mlp import Weights
from qablate.agents.networks.torso import Torso
from qablate.agents.networks.torso_layers import ACTIVATIONS
from qablate.agents.networks.train_state import TrainState
from qablate.agents.off_policy import OffPolicyAgent
from qablate.agents.replay.storage import ReplayBufferSamples
from qablate.calls import Call, CallSequence
from qablate.errors import SettingError
from qablate.task import Actions, Mask, Task

type TrainStates = dict[str, TrainState]


class ActorCritic[SettingsType: ActorCriticSettings](OffPolicyAgent[SettingsType]):
    """An off-policy agent for hybrid action spaces, whose subclass defines the critic.

    The actor has W = `get_actor_output_size(task)` outputs, nominally in [-1, 1]. The last P are
    the scaled parameters, and any others are action scores. Methods that take tensors are torch
    code for one lane, and are traced once. Their `weights` are the critic's, and their
    `observations` [B, O] are scaled, unless stated otherwise.

    Args:
        stack: The runs to train.
        extra: Arrays with a leading lane axis, whose rows are passed to `ascent`.

    Attributes:
        action_masks: While `select_action`, `next_value` or `ascent` is traced, the valid actions
            [B, K] of its `observations`. It is [B, 0] on a task without action masks.
    """

    per_lane = OffPolicyAgent.per_lane | {"actor_learning_rate", "actor_tau"}
    default_activation: ClassVar[str] = "relu"

    action_masks: Tensor
    _is_training_actor = False  # true while the differentiated pass is traced, to enable dropout

    def __init__(self, stack: Stack[SettingsType], extra: tuple[Any, ...] = ()) -> None:
        super().__init__(stack)
        settings, task = self.settings, self.task
        torso = Torso(settings, task, settings.get_actor_hidden(), self.activation)
        self.actor = Actor(torso, self.get_actor_output_size(task), settings.initial_policy, task)
        self._critic_names = ["q", "twin_q"] if settings.twin_critic else ["q"]
        self._add_train_states()
        self._parameter_index_table = create_index_table(task)
        self._noise = np.zeros((self.lanes, task.parameter_size))
        self._update_counts = np.zeros(self.lanes, np.int64)  # used only by `policy_delay`
        self._update_program = self._bind_update_program(extra, trains_actor=True)
        if settings.policy_delay > 1:
            critic_program = self._bind_update_program(extra, trains_actor=False)
            self._update_program = td3.DelayedPolicyUpdates(
                critic_program, self._update_program, settings.policy_delay, self._update_counts
            )
        self._greedy_program = self._bind_greedy_program(self._buffers)

    @abstractmethod
    def init_critic(self, generator: torch.Generator) -> Weights:
        """Initialize one lane's critic, with `generator` as the only source of randomness."""

    @abstractmethod
    def select_action(self, weights: Weights, observations: Tensor, actor_output: Tensor) -> Tensor:
        """Return the greedy action indices [B], given `actor_output` [B, W]."""

    @abstractmethod
    def compute_q_taken(
        self, weights: Weights, observations: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        """Return the critic's values [B] for the actions that are stored in `batch`."""

    @abstractmethod
    def next_value(self, weights: Weights, observations: Tensor, emitted: Tensor) -> Tensor:
        """Compute the value that the TD target bootstraps from.

        Args:
            weights: The target critic's weights.
            observations: The scaled next observations [B, O].
            emitted: The target actor's output [B, W] for `observations`.

        Returns:
            Values [B]. The TD target is `batch.rewards + batch.discounts * values`.
        """

    @abstractmethod
    def ascent(
        self,
        weights: Weights,
        observations: Tensor,
        emitted: Tensor,
        batch: ReplayBufferSamples,
        *extra: Tensor,
    ) -> Tensor:
        """Compute the gradient of the actor's objective with respect to the actor's output.

        Args:
            weights: The online critic's weights, after its gradient step.
            observations: The scaled observations [B, O] of `batch`.
            emitted: The online actor's output [B, W] for `observations`.
            batch: The sampled transitions.
            *extra: This lane's rows of the constructor's `extra`.

        Returns:
            The ascent direction [B, W], to which the update applies `invert_gradients`.
        """

    def activation(self, x: Tensor) -> Tensor:
        """The activation function of the actor's hidden layers."""
        return ACTIVATIONS[self.settings.activation or self.default_activation](x)

    def compute_actor_output(
        self, actor_weights: Weights, scaling: ObservationScaling, raw_observations: Tensor
    ) -> Tensor:
        """[B, W]: the actor network plus the fixed `initial_policy`, without squashing."""
        return self.actor.apply(actor_weights, scaling, raw_observations, self._is_training_actor)

    def compute_update(
        self,
        states: TrainStates,
        metric_sums: Tensor,
        batch_priorities: Any,
        scaling: ObservationScaling,
        batch: ReplayBufferSamples,
        *extra: Tensor,
        trains_actor: bool,
    ) -> tuple[TrainStates, Tensor, Any]:
        """One lane's gradient update of the critics and then the actor, as a pure function."""
        states, observations = dict(states), scaling(batch.observations)
        td_targets = self._compute_td_targets(states, scaling, batch)
        importance_weights = self.replay.compute_importance_weights(batch_priorities)

        def compute_critic_loss(weights: Weights) -> tuple[Tensor, Tensor]:
            q_taken = call_hook(
                self.compute_q_taken, td_targets.shape, weights, observations, batch
            )
            return (importance_weights * (q_taken - td_targets) ** 2).mean(), q_taken

        compute_gradients = torch.func.grad_and_value(compute_critic_loss, has_aux=True)
        results = {name: compute_gradients(states[name].online) for name in self._critic_names}
        for name, (gradients, _) in results.items():
            critic = states[name].apply_gradients(
                gradients, self.settings.clip_norm, self.optimizer, update_target=trains_actor
            )
            states[name] = critic if trains_actor else td3.update_only_hard_target(critic)
        if trains_actor:
            states["actor"] = self._update_actor(states, scaling, observations, batch, *extra)
        _, (loss, q_taken) = results["q"]
        priorities = self.replay.compute_priorities(batch_priorities, q_taken - td_targets)
        return states, accumulate_metrics(metric_sums, loss, q_taken), priorities

    @classmethod
    def check(cls, settings: ActorCriticSettings, task: Task) -> None:
        if not task.parameter_size:
            raise SettingError(
                "kind",
                f"{cls.__name__} requires actions with continuous parameters, but this task's "
                "actions are discrete; use `kind: dqn`",
            )
        build_linear_policy(settings.initial_policy, task)
        Torso(settings, task, settings.hidden)

    @classmethod
    def estimate_total_cost(
        cls, settings: ActorCriticSettings, task: Task, critic_cost: UpdateCost
    ) -> UpdateCost:
        """Add the cost of the actor to `critic_cost`, that of one critic without an encoder."""
        torso = Torso(settings, task, settings.get_actor_hidden())
        actor_cost = UpdateCost.from_torso(torso, cls.get_actor_output_size(task), forward_passes=2)
        critic_cost += UpdateCost.from_layer_costs(torso.encoder.layer_costs, forward_passes=3)
        return sum([critic_cost] * (1 + settings.twin_critic), actor_cost)

    def _compute_td_targets(
        self, states: TrainStates, scaling: ObservationScaling, batch: ReplayBufferSamples
    ) -> Tensor:
        settings, self.action_masks = self.settings, batch.next_action_masks
        output = self.compute_actor_output(states["actor"].target, scaling, batch.next_observations)
        output = td3.smooth_target_action(output, settings.target_noise, settings.target_noise_clip)
        output = mask_scores(output, self.action_masks, self.task)
        observations = scaling(batch.next_observations)
        next_values = td3.compute_clipped_double_q(
            call_hook(self.next_value, output.shape[:1], states[name].target, observations, output)
            for name in self._critic_names
        )
        return batch.rewards + batch.discounts * next_values

    def _update_actor(
        self,
        states: TrainStates,
        scaling: ObservationScaling,
        observations: Tensor,
        batch: ReplayBufferSamples,
        *extra: Tensor,
    ) -> TrainState:
        actor, self.action_masks = states["actor"], batch.action_masks

        def compute_output(weights: Weights) -> Tensor:
            output = self.compute_actor_output(weights, scaling, batch.observations)
            return mask_scores(output, batch.action_masks, self.task)

        self._is_training_actor = True
        output, backpropagate = torch.func.vjp(compute_output, actor.online)[:2]
        self._is_training_actor = False
        output_gradient = call_hook(
            self.ascent, output.shape, states["q"].online, observations, output, batch, *extra
        )
        (gradients,) = backpropagate(-invert_gradients(output_gradient, output))
        return actor.apply_gradients(gradients, self.settings.clip_norm, self.optimizer)

    def _add_train_states(self) -> None:
        generators = list(map(create_weight_generator, self.stack.seeds))
        actors = [self.actor.init_weights(x, self.settings.actor_output_sd) for x in generators]
        for name in self._critic_names:
            self.add_train_state(name, list(map(self.init_critic, generators)))
        learning_rates = [settings.actor_learning_rate for settings in self.stack.settings]
        taus = [settings.actor_tau for settings in self.stack.settings]
        self.add_train_state("actor", actors, learning_rates, taus)

    def _bind_update_program(self, extra: tuple[Any, ...], trains_actor: bool) -> Program:
        outputs = (self.train_states, self.metric_sums, self.replay.batch_priorities)
        return bind_program(
            self.stack.mode,
            functools.partial(self.compute_update, trains_actor=trains_actor),
            inputs=(*outputs, self.scaling, self.replay.batch, *extra),
            outputs=outputs,
            sampler_states=self.update_sampler_states,
        )

    def _bind_greedy_program(self, buffers: PolicyBuffers) -> Program:
        def select_greedy_action(
            weights: Weights, scaling: ObservationScaling, observation: Tensor, action_mask: Tensor
        ) -> tuple[Tensor, Tensor]:
            self.action_masks = action_mask[None]
            output = self.compute_actor_output(weights["actor"], scaling, observation[None])
            output = mask_scores(output, self.action_masks, self.task)
            action_index = self.select_action(weights["q"], scaling(observation[None]), output)
            return action_index[0], output[0]

        inputs = (
            self._get_online_weights(),
            self.scaling,
            buffers.observations,
            buffers.action_masks,
        )
        outputs = (buffers.action_indices, buffers.actor_outputs)
        return bind_program(self.stack.mode, select_greedy_action, inputs, outputs)

    def _bind_exploration(self, active: Mask) -> Call:
        settings, buffers = self.settings, self._buffers
        explore = functools.partial(
            apply_hybrid_exploration,
            self._exploration_rngs,
            active,
            self._epsilon_table,
            self.replay.counters,
            buffers.action_masks,
            settings.explore_parameters,
            settings.parameter_noise,
            settings.noise_memory,
            self._parameter_index_table,
            self._noise,
            buffers.action_indices,
            buffers.actor_outputs,
        )
        return CallSequence(bind_program_call(self._greedy_program, active), explore)

    def _bind_decoder(self, buffers: PolicyBuffers, active: Mask) -> tuple[Actions, Call]:
        bounds = self.task.parameter_low, self.task.parameter_high
        actions = Actions(buffers.action_indices, buffers.actions.parameters)
        return actions, functools.partial(
            unscale_parameters, buffers.actor_outputs, active, *bounds, actions.parameters
        )

    def _get_training_state(self) -> dict[str, Any]:
        state = {"noise": self._noise, "update_count": self._update_counts}
        return super()._get_training_state() | state
