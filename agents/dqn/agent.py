"""DQN (Mnih et al. 2015), with its extensions as settings."""

import functools
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from qablate.agents.base import Stack
from qablate.agents.common.action_grid import create_action_grid, decode_cells, maximize_over_cells
from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.common.exploration import apply_epsilon_greedy
from qablate.agents.common.hooks import Shape, call_hook
from qablate.agents.common.lane_state import copy_lane, create_weight_generator
from qablate.agents.common.metrics import accumulate_metrics
from qablate.agents.common.policy_buffers import PolicyBuffers, bind_program_call
from qablate.agents.common.scaling import ObservationScaling
from qablate.agents.common.value_functions import ValueFunctions
from qablate.agents.dqn.heads import HEAD_TYPES, Head, TDTarget, compute_huber_loss
from qablate.agents.dqn.mask_validation import validate_mask_handling
from qablate.agents.dqn.network import ForwardPass, QNetwork
from qablate.agents.dqn.settings import DQNSettings
from qablate.agents.dqn.targets import DoubleTarget, Target, select_target_type
from qablate.agents.dqn.validation import validate_overrides, validate_task
from qablate.agents.engine.graph import Program
from qablate.agents.engine.program import bind_program
from qablate.agents.engine.sampling import create_sampler_states
from qablate.agents.networks.masking import mask_values, select_best_action
from qablate.agents.networks.mlp import Weights
from qablate.agents.networks.train_state import TrainState
from qablate.agents.off_policy import OffPolicyAgent
from qablate.agents.replay.storage import ReplayBufferSamples
from qablate.calls import Call, CallSequence
from qablate.kernel import kernel
from qablate.rng import RngState, sample_unit
from qablate.task import Actions, Floats, Ints, Mask, Observations, Task


class DQN(OffPolicyAgent[DQNSettings]):
    """Deep Q-learning. A subclass may override `next_value` or `loss`, or replace a part.

    Hooks and parts are torch code for one lane and are traced once, so they cannot branch on a
    tensor's value. Their random numbers come from the lane's own stream.

    Attributes:
        head_type: A custom `Head`. If None, `distribution` selects it.
        target_type: A custom `Target`. If None, settings such as `double` select it.
    """

    settings_type = DQNSettings
    per_lane = OffPolicyAgent.per_lane
    head_type: ClassVar[type[Head] | None] = None
    target_type: ClassVar[type[Target] | None] = None

    def __init__(self, stack: Stack[DQNSettings]) -> None:
        super().__init__(stack)
        settings, task = self.settings, self.task
        self._grid = create_action_grid(task, settings.bins)
        self._network = self._create_network(settings, task, is_cuda=stack.mode == "cuda")
        self._target = (self.target_type or select_target_type(settings))(settings, task)
        generators = map(create_weight_generator, stack.seeds)
        q_state = self.add_train_state("q", list(map(self._network.init_weights, generators)))
        batch, batch_priorities = self.replay.batch, self.replay.batch_priorities
        if task.has_action_mask and (self.target_type or self._overrides("next_value")):
            validate_mask_handling(
                self.next_value, self._target, batch, len(self._grid.cell_actions)
            )
        self._update_program = bind_program(
            stack.mode,
            self.compute_update,
            inputs=(q_state, self.metric_sums, self.scaling, batch, batch_priorities),
            outputs=(q_state, self.metric_sums, batch_priorities),
            sampler_states=self.update_sampler_states,
        )
        self._acting_sampler_states = create_sampler_states(stack.seeds, "acting")
        self._acting_program = self._bind_greedy_program(self._buffers, self._acting_sampler_states)

    def compute_q_values(self, weights: Weights, observations: Tensor) -> Tensor:
        """Map scaled `observations` [B, O] to Q-values [B, K], for a `reward_scale` of 1."""
        return self._network.apply(self._create_head(torch.ones(())), weights, observations).values

    def next_value(self, online: Tensor, target: Tensor, batch: ReplayBufferSamples) -> Tensor:
        """Compute the value that the TD target bootstraps from.

        Args:
            online: The online network's Q-values [B, K] at `batch.next_observations`. Those of
                invalid actions are MASKED_VALUE.
            target: The target network's Q-values [B, K], likewise.
            batch: The sampled transitions.

        Returns:
            Values [B]. The TD target is `batch.rewards + batch.discounts * values`. With
            `distribution`, the next distribution is shifted so that they are its means.
        """
        return call_hook(self._target.compute_next_values, target.shape[:1], online, target, batch)

    def loss(self, errors: Tensor) -> Tensor:
        """Compute the loss of each transition.

        Args:
            errors: The Q-values of the stored actions minus their TD targets, [B]. For quantiles,
                the differences [B, N, N] of all pairs.

        Returns:
            Losses with the shape of `errors`. The update minimizes their importance-weighted mean.
        """
        if self.settings.huber:
            return compute_huber_loss(errors)
        return errors.abs() if self.settings.distribution == "quantile" else errors * errors

    def compute_update(
        self,
        q_state: TrainState,
        metric_sums: Tensor,
        scaling: ObservationScaling,
        batch: ReplayBufferSamples,
        batch_priorities: Any,
    ) -> tuple[TrainState, Tensor, Any]:
        """One lane's gradient update, as a pure function."""
        head, observations = self._create_head(batch.reward_scale), scaling(batch.observations)
        next_observations = scaling(batch.next_observations)
        td_target = self._compute_td_target(head, q_state, observations, next_observations, batch)
        importance_weights = self.replay.compute_importance_weights(batch_priorities)

        def compute_loss(weights: Weights) -> tuple[Tensor, tuple[Tensor, Tensor]]:
            weights = self._network.sample_weights(weights)
            forward_pass = self._run_network(head, weights, observations, is_training=True)
            outputs = forward_pass.select_outputs(batch.choices)
            losses = call_hook(head.compute_losses, outputs.shape[:1], outputs, td_target)
            return (importance_weights * losses).mean(), (outputs, losses)

        compute_gradients = torch.func.grad_and_value(compute_loss, has_aux=True)
        gradients, (loss, (outputs, losses)) = compute_gradients(q_state.online)
        errors = call_hook(head.compute_priorities, losses.shape, outputs, td_target, losses)
        return (
            q_state.apply_gradients(gradients, self.settings.clip_norm, self.optimizer),
            accumulate_metrics(metric_sums, loss, head.compute_values(head.predict(outputs))),
            self.replay.compute_priorities(batch_priorities, errors),
        )

    def _compute_td_target(
        self,
        head: Head,
        q_state: TrainState,
        observations: Tensor,
        next_observations: Tensor,
        batch: ReplayBufferSamples,
    ) -> TDTarget:
        """Tracing removes each forward pass whose result the target and the head do not read."""
        masks, next_masks = map(self._expand_masks, (batch.action_masks, batch.next_action_masks))
        batch = batch._replace(action_masks=masks, next_action_masks=next_masks)
        sample_weights = self._network.sample_weights
        target_pass = self._run_network(head, sample_weights(q_state.target), next_observations)
        online_pass = self._run_network(head, sample_weights(q_state.online), next_observations)
        current_pass = self._run_network(head, sample_weights(q_state.target), observations)
        online, target = (mask_values(x.values, next_masks) for x in (online_pass, target_pass))

        policy_shapes: list[Shape] = [batch.rewards.shape, target.shape]
        policy = call_hook(self._target.select_next_actions, policy_shapes, online, target, batch)
        next_predictions = target_pass.predict_policy(head, policy)
        policy_values = next_values = head.compute_values(next_predictions)
        # Double DQN evaluates a single action, so it can skip the target's values of the others.
        if type(self._target) is not DoubleTarget or self._overrides("next_value"):
            next_values = call_hook(self.next_value, batch.rewards.shape, online, target, batch)
        current = mask_values(current_pass.values, masks)
        rewards = call_hook(self._target.compute_rewards, batch.rewards.shape, current, batch)
        offsets = next_values - policy_values
        return TDTarget(rewards, batch.discounts, next_values, next_predictions, offsets)

    def values(self, lane: int) -> ValueFunctions:
        """Return a copy of the noise-free Q-function of `lane`, for probes."""
        weights, scaling = copy_lane((self.train_states["q"].online, self.scaling), lane)
        reward_scale = self.reward_scales[lane]
        head = self._create_head(torch.tensor(reward_scale))
        values = ValueFunctions(
            parameters=lambda observations: observations[:, :0],
            q_values=lambda observations, _: (
                self._run_network(head, weights, scaling(observations)).values / reward_scale
            ),
            gamma=self._gammas[lane],
            evaluated=self.settings.policy_evaluation,
        )
        return maximize_over_cells(values, self.task, self._grid) if self.settings.bins else values

    @classmethod
    def check(cls, settings: DQNSettings, task: Task) -> None:
        validate_task(settings, task)
        validate_overrides(settings, cls.__name__, cls._overrides)
        cls._create_network(settings, task)

    @classmethod
    def estimate_update_cost(cls, settings: DQNSettings, task: Task) -> UpdateCost:
        return cls._create_network(settings, task).estimate_update_cost(
            cls._get_head_type(settings)
        )

    @classmethod
    def _overrides(cls, member: str) -> bool:
        return getattr(cls, member) is not getattr(DQN, member)

    @classmethod
    def _get_head_type(cls, settings: DQNSettings) -> type[Head]:
        return cls.head_type or HEAD_TYPES[settings.distribution]

    @classmethod
    def _create_network(cls, settings: DQNSettings, task: Task, is_cuda: bool = False) -> QNetwork:
        output_count = cls._get_head_type(settings).count_outputs(settings)
        return QNetwork(settings, task, output_count, is_cuda)

    def _create_head(self, reward_scale: Tensor) -> Head:
        head_type = self._get_head_type(self.settings)
        return head_type(
            self.settings, reward_scale.float(), lambda x: call_hook(self.loss, x.shape, x)
        )

    def _run_network(
        self, head: Head, weights: Weights, observations: Tensor, is_training: bool = False
    ) -> ForwardPass:
        if self._overrides("compute_q_values"):
            q_values = self.compute_q_values(weights, observations)
            return ForwardPass.from_outputs(head, q_values[..., None])
        return self._network.apply(head, weights, observations, is_training)

    def _expand_masks(self, masks: Tensor) -> Tensor:
        """Convert `masks` [..., K] of the task's actions to masks of the grid's cells."""
        is_expanded = self.settings.bins and self.task.has_action_mask
        return masks[..., self._grid.cell_actions] if is_expanded else masks

    def _bind_greedy_program(
        self, buffers: PolicyBuffers, sampler_states: Ints | None = None
    ) -> Program:
        """Noisy layers use their means, unless there are `sampler_states` to draw noise from."""

        def select_cell(
            weights: Weights,
            scaling: ObservationScaling,
            reward_scale: Tensor,
            observation: Tensor,
            mask: Tensor,
        ) -> Tensor:
            if sampler_states is not None:
                weights = self._network.sample_weights(weights)
            head = self._create_head(reward_scale)
            q_values = self._run_network(head, weights, scaling(observation[None])).values[0]
            return select_best_action(q_values, self._expand_masks(mask))

        buffers.actions.parameters[:] = self._grid.midpoints
        lane_inputs = (self.train_states["q"].online, self.scaling, self.reward_scales)
        inputs = (*lane_inputs, buffers.observations, buffers.action_masks)
        return bind_program(
            self.stack.mode, select_cell, inputs, buffers.action_indices, sampler_states
        )

    def _bind_exploration(self, active: Mask) -> Call:
        buffers, rng_states = self._buffers, self._exploration_rngs
        select = bind_program_call(self._acting_program, active)
        if self.settings.policy_evaluation:
            assert self.task.evaluated_policy is not None
            arguments = buffers.observations, self.task.evaluated_policy, buffers.action_indices
            select = functools.partial(_sample_actions, rng_states, active, *arguments)
        explore = functools.partial(
            apply_epsilon_greedy,
            rng_states,
            active,
            self._epsilon_table,
            self.replay.counters,
            self._grid.cell_actions,
            buffers.action_masks,
            buffers.action_indices,
        )
        return CallSequence(select, explore)

    def _bind_decoder(self, buffers: PolicyBuffers, active: Mask) -> tuple[Actions, Call]:
        cells, actions = buffers.action_indices, buffers.actions
        if not self.settings.bins:
            return Actions(cells, actions.parameters), CallSequence()
        return actions, functools.partial(decode_cells, *self._grid, cells, active, *actions)

    def _get_training_state(self) -> dict[str, Any]:
        return super()._get_training_state() | {"acting_sampler": self._acting_sampler_states}


@kernel
def _sample_actions(
    rng_states: RngState,
    active: Mask,
    observations: Observations,
    policy: Floats,
    action_indices: Ints,
) -> None:
    """Sample from the row of `policy` [O, K] that each one-hot observation selects."""
    for lane in range(len(active)):
        if active[lane]:
            cdf = np.cumsum(policy[observations[lane].argmax(), :-1])
            action_indices[lane] = np.searchsorted(cdf, sample_unit(rng_states[lane]), side="right")
