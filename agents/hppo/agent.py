"""H-PPO (Fan et al. 2019): PPO with a discrete head and a continuous head on a shared encoder."""

from functools import partial
from typing import Any

import numpy as np

from qablate.agents.base import Agent, Policy, Stack
from qablate.agents.common.initial_policy import build_linear_policy
from qablate.agents.common.lane_state import count_parameters, read_lane, stack_lanes, write_lane
from qablate.agents.common.metrics import convert_to_statistics
from qablate.agents.common.policy_buffers import BindablePolicy, PolicyBuffers, get_mask_size
from qablate.agents.common.scaling import (
    compute_observation_scaling,
    compute_reward_scale,
    init_reward_scales,
    unscale_parameters,
)
from qablate.agents.common.schedulers import LearningRateScheduler
from qablate.agents.common.step_counters import STEPS, create_step_counters
from qablate.agents.engine.graph import Program
from qablate.agents.engine.program import bind_program
from qablate.agents.engine.sampling import create_sampler_states
from qablate.agents.hppo.model import HPPOModel, estimate_actor_cost
from qablate.agents.hppo.rollout import (
    ActionDistribution,
    RolloutBufferSamples,
    StepResults,
    compute_gae,
    gather_minibatch,
    sample_and_store_actions,
    sample_permutation,
    select_most_probable_actions,
    store_step,
)
from qablate.agents.hppo.settings import HPPOSettings
from qablate.agents.networks.torso import Torso
from qablate.agents.networks.torso_frozen import drop_frozen
from qablate.calls import Call, CallSequence
from qablate.rng import create_rng_states
from qablate.task import Actions, Mask, Observations, State, Step, Task


class HPPO(Agent[HPPOSettings]):
    settings_type = HPPOSettings
    per_lane = frozenset({"learning_rate", "gamma", "trace_decay"})
    supports_action_masks = True

    def __init__(self, stack: Stack[HPPOSettings]) -> None:
        super().__init__(stack)
        settings, task, lane_count, mode = self.settings, self.task, self.lanes, stack.mode
        self.model = HPPOModel(settings, task)
        lane_states = map(self.model.init_train_state, stack.seeds, stack.settings, strict=True)
        state = self.train_state = stack_lanes(list(lane_states), mode)
        learning_rates = [lane_settings.learning_rate for lane_settings in stack.settings]
        self._scheduler = LearningRateScheduler(learning_rates, state.learning_rate)
        scaling = compute_observation_scaling(task, settings.scale_observations)
        self.scaling = stack_lanes([scaling] * lane_count, mode)
        self.reward_scales = init_reward_scales(settings.reward_scale, lane_count)

        self.rollout = RolloutBufferSamples.allocate(lane_count, settings.rollout_steps, task)
        self._results = StepResults.allocate(lane_count, settings.rollout_steps, task)
        self._values = np.zeros((lane_count, 2, settings.rollout_steps), np.float32)
        self._permutations = np.zeros((lane_count, settings.rollout_steps), np.int64)
        self._batch = RolloutBufferSamples.allocate(lane_count, settings.batch_size, task)
        self._counters = create_step_counters(lane_count)
        self._update_mask = np.zeros(lane_count, bool)
        self._exploration_rngs = create_rng_states(stack.seeds, "exploration")
        self._minibatch_rngs = create_rng_states(stack.seeds, "replay")
        self._sampler_states = create_sampler_states(stack.seeds, "update")

        self._buffers = PolicyBuffers(task, lane_count)
        self._distribution, self._actor_program = self._bind_actor_program(self._buffers)
        self._evaluate_rollout_program = bind_program(
            mode,
            self.model.evaluate_rollout,
            inputs=(state.weights, self.scaling, self.rollout, self._results.next_observations),
            outputs=(self.rollout.old_log_probs, self._values),
        )
        self._update_program = bind_program(
            mode,
            self.model.compute_update,
            inputs=(state, self.scaling, self._batch),
            outputs=state,
            sampler_states=self._sampler_states,
        )

    def act(
        self, observations: Observations, active: Mask, action_masks: Mask | None = None
    ) -> Actions:
        self._buffers.write_inputs(observations, action_masks)
        self._actor_program(active)
        actions = self._buffers.actions
        sample_and_store_actions(
            self._distribution,
            self._exploration_rngs,
            observations,
            self._buffers.action_masks,
            active,
            self._counters,
            self.rollout,
            *actions,
        )
        low, high = self.task.parameter_low, self.task.parameter_high
        unscale_parameters(actions.parameters, active, low, high, actions.parameters)
        return actions

    def observe(self, step: Step, active: Mask, next_action_masks: Mask | None = None) -> None:
        if store_step(step, active, self._counters, self._results, self._update_mask):
            self._train_on_rollouts(self._update_mask)

    def policy(self, episodes: int) -> Policy:
        buffers = PolicyBuffers(self.task, self.lanes * episodes)
        distribution, actor_program = self._bind_actor_program(buffers)
        low, high = self.task.parameter_low, self.task.parameter_high

        def bind_decoder(buffers: PolicyBuffers, active: Mask) -> tuple[Actions, Call]:
            (choices, parameters), masks = buffers.actions, buffers.action_masks
            return buffers.actions, CallSequence(
                partial(select_most_probable_actions, distribution.logits, masks, active, choices),
                partial(unscale_parameters, distribution.means, active, low, high, parameters),
            )

        return BindablePolicy(buffers, actor_program, bind_decoder)

    @classmethod
    def check(cls, settings: HPPOSettings, task: Task) -> None:
        build_linear_policy(settings.initial_policy, task)
        Torso(settings, task)

    @classmethod
    def first_update(cls, settings: HPPOSettings) -> int:
        return settings.rollout_steps

    @classmethod
    def lane_bytes(cls, settings: HPPOSettings, task: Task) -> int:
        step_bytes = 8 * task.observation_size + 4 * task.parameter_size + get_mask_size(task) + 50
        network_bytes = 24 * estimate_actor_cost(settings, task).parameter_count
        return settings.rollout_steps * step_bytes + network_bytes

    @classmethod
    def step_seconds(cls, settings: HPPOSettings, task: Task) -> float:
        actor_seconds = estimate_actor_cost(settings, task).estimate_seconds(settings.batch_size)
        return 6e-6 + 2 * actor_seconds * settings.epochs / settings.batch_size

    @property
    def parameter_count(self) -> int:
        return count_parameters(drop_frozen(self.train_state.weights))

    def statistics(self, lane: int) -> dict[str, float]:
        return convert_to_statistics(self.train_state.metric_sums[lane], self.reward_scales[lane])

    def weights(self, lane: int) -> State:
        return read_lane(self._get_policy_state(), lane)

    def load_weights(self, lane: int, weights: State) -> None:
        write_lane(self._get_policy_state(), lane, weights)

    def save(self, lane: int) -> State:
        return read_lane(self._get_training_state(), lane)

    def restore(self, lane: int, state: State) -> None:
        write_lane(self._get_training_state(), lane, state)

    def _train_on_rollouts(self, update_mask: Mask) -> None:
        settings, lanes = self.settings, np.flatnonzero(update_mask).tolist()
        for lane in lanes:
            if self._counters[lane, STEPS] == settings.rollout_steps:
                self._calibrate_scales(lane)
        self._scheduler.bind(self._counters)()
        self._evaluate_rollout_program(update_mask)
        for lane in lanes:
            self._compute_returns_and_advantages(lane)
        for _ in range(settings.epochs):
            for lane in lanes:
                sample_permutation(self._minibatch_rngs[lane], self._permutations[lane])
            for start in range(0, settings.rollout_steps, settings.batch_size):
                gather_minibatch(self.rollout, self._permutations, start, update_mask, self._batch)
                self._update_program(update_mask)

    def _calibrate_scales(self, lane: int) -> None:
        """Set the "auto" scales permanently, from the first rollout.

        That rollout stays on-policy, because the initial policy is nearly independent of its input.
        """
        self.scaling.centre[lane], self.scaling.factor[lane] = compute_observation_scaling(
            self.task, self.settings.scale_observations, self.rollout.observations[lane]
        )
        if self.settings.reward_scale == "auto":
            self.reward_scales[lane] = compute_reward_scale(self._results.rewards[lane])

    def _compute_returns_and_advantages(self, lane: int) -> None:
        settings, results = self.stack.settings[lane], self._results
        values, next_values = self._values[lane]
        advantages = compute_gae(
            results.rewards[lane] * self.reward_scales[lane],
            values,
            next_values,
            results.terminated[lane],
            results.done[lane],
            settings.gamma,
            settings.trace_decay,
        )
        self.rollout.returns[lane] = advantages + values
        self.rollout.advantages[lane] = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    def _bind_actor_program(self, buffers: PolicyBuffers) -> tuple[ActionDistribution, Program]:
        """A new distribution, and a program that fills it from `buffers.observations`."""
        distribution = ActionDistribution.allocate(len(buffers.observations), self.task)
        inputs = (self.train_state.weights["actor"], self.scaling, buffers.observations)
        program = bind_program(
            self.stack.mode, self.model.compute_distribution, inputs, distribution
        )
        return distribution, program

    def _get_policy_state(self) -> dict[str, Any]:
        return self.train_state.weights | {"scaling": self.scaling}

    def _get_training_state(self) -> dict[str, Any]:
        rollout = self.rollout
        return self._get_policy_state() | {
            "optimizer_state": self.train_state.optimizer_state,
            "metric_sums": self.train_state.metric_sums,
            "reward_scale": self.reward_scales,
            "rollout": (rollout.observations, rollout.action_indices, rollout.parameters),
            "action_masks": rollout.action_masks,
            "results": self._results,
            "counters": self._counters,
            "exploration_rng": self._exploration_rngs.view(np.int64),
            "minibatch_rng": self._minibatch_rngs.view(np.int64),
            "sampler": self._sampler_states,
        }
