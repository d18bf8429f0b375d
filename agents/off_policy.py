"""The base of the deep agents that learn from a replay buffer."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from qablate.agents.base import BindableAgent, Policy, Stack
from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.common.lane_state import count_parameters, read_lane, stack_lanes, write_lane
from qablate.agents.common.metrics import convert_to_statistics, init_metric_sums
from qablate.agents.common.off_policy_settings import OffPolicySettings as OffPolicySettings
from qablate.agents.common.policy_buffers import BindablePolicy, PolicyBuffers, bind_program_call
from qablate.agents.common.scaling import (
    compute_observation_scaling,
    compute_reward_scale,
    init_reward_scales,
)
from qablate.agents.common.schedulers import LearningRateScheduler, TargetCopyScheduler
from qablate.agents.common.schedules import (
    Schedule,
    create_schedule_table,
    get_initial_value,
    get_schedule_value,
)
from qablate.agents.engine.graph import Program
from qablate.agents.engine.sampling import create_sampler_states
from qablate.agents.networks.mlp import Weights
from qablate.agents.networks.torso_frozen import drop_frozen
from qablate.agents.networks.train_state import TrainState, init_train_state
from qablate.agents.replay.buffer import Prioritization, ReplayConfig
from qablate.agents.replay.prioritized import select_buffer_type
from qablate.call_compiler import CompiledCall
from qablate.calls import Call, CallSequence, ConditionalCall, RepeatedCall
from qablate.rng import create_rng_states
from qablate.task import Actions, Mask, Observations, State, Step, Task


class OffPolicyAgent[SettingsType: OffPolicySettings](BindableAgent[SettingsType]):
    """Stores transitions, schedules updates, and saves and restores lanes.

    A subclass calls `add_train_state` and sets `_update_program` in `__init__`. `act` leaves
    its inputs and the selected actions in `_buffers`, from where `observe` stores them.
    """

    per_lane = frozenset({"learning_rate", "gamma", "epsilon", "tau", "target_every"})
    supports_action_masks = True

    _update_program: Program  # one gradient update on `replay.batch`

    def __init__(self, stack: Stack[SettingsType]) -> None:
        super().__init__(stack)
        settings, task, lane_count = self.settings, self.task, self.lanes
        scaling = compute_observation_scaling(task, settings.scale_observations)
        self.scaling = stack_lanes([scaling] * lane_count, stack.mode)
        self.reward_scales = init_reward_scales(settings.reward_scale, lane_count)
        self.metric_sums = stack_lanes([init_metric_sums()] * lane_count, stack.mode)

        self._gammas = np.array([lane_settings.gamma for lane_settings in stack.settings], float)
        config = self.create_replay_config(settings, task)
        self.replay = select_buffer_type(config)(
            config, task, stack.seeds, self._gammas, self.reward_scales
        )
        self._buffers = PolicyBuffers(task, lane_count, config.actor_output_size)
        self._epsilon_table = create_schedule_table(
            lane_settings.epsilon for lane_settings in stack.settings
        )
        self._exploration_rngs = create_rng_states(stack.seeds, "exploration")
        self.update_sampler_states = create_sampler_states(stack.seeds, "update")

        self.optimizer = settings.create_optimizer()
        self.train_states: dict[str, TrainState] = {}  # the keys are prefixes in weights.npz
        self._learning_rate_schedulers: list[LearningRateScheduler] = []
        self._target_copy_schedulers: list[TargetCopyScheduler] = []

    def add_train_state(
        self,
        name: str,
        lane_weights: Sequence[Weights],
        learning_rates: Sequence[float | Schedule] | None = None,
        taus: Sequence[float] | None = None,
    ) -> TrainState:
        """Create the stacked state of a network, and store it as `train_states[name]`.

        Args:
            name: The network's prefix in weights.npz.
            lane_weights: Each lane's initial weights.
            learning_rates: Each lane's learning rate. The default is `learning_rate`.
            taus: Each lane's Polyak coefficient. The default is `tau` or `target_every`.
        """
        lane_settings = self.stack.settings
        learning_rates = learning_rates or [settings.learning_rate for settings in lane_settings]
        periods = [settings.get_target_period() for settings in lane_settings]
        lane_states = [
            init_train_state(
                weights,
                get_initial_value(learning_rates[lane]),
                taus[lane] if taus else lane_settings[lane].tau,
                None if taus else periods[lane].updates,
                self.optimizer,
            )
            for lane, weights in enumerate(lane_weights)
        ]
        state = self.train_states[name] = stack_lanes(lane_states, self.stack.mode)
        if any(isinstance(rate, Schedule) for rate in learning_rates):
            scheduler = LearningRateScheduler(learning_rates, state.learning_rate)
            self._learning_rate_schedulers.append(scheduler)
        step_periods = [period.steps or 0 for period in periods]
        if any(step_periods) and not taus:
            self._target_copy_schedulers.append(
                TargetCopyScheduler(step_periods, self.settings.train_every, state.tau)
            )
        return state

    @classmethod
    def first_update(cls, settings: OffPolicySettings) -> int:
        return max(settings.learning_starts, settings.batch_size)

    @classmethod
    def get_actor_output_size(cls, task: Task) -> int:
        """Return W, the number of actor outputs that are stored with each action index."""
        return 0

    @classmethod
    def create_replay_config(cls, settings: Any, task: Task) -> ReplayConfig:
        prioritization = Prioritization(settings.priority_alpha, settings.priority_beta)
        return ReplayConfig(
            capacity=settings.replay_size,
            batch_size=settings.batch_size,
            actor_output_size=cls.get_actor_output_size(task),
            first_update=cls.first_update(settings),
            train_every=settings.train_every,
            n_step=settings.n_step,
            reward_clip=settings.reward_clip or np.inf,
            contiguous=settings.sampling == "contiguous",
            prioritization=prioritization if settings.prioritized else None,
        )

    @classmethod
    @abstractmethod
    def estimate_update_cost(cls, settings: Any, task: Task) -> UpdateCost:
        """Count the operations of one update, over all networks."""

    @classmethod
    def lane_bytes(cls, settings: OffPolicySettings, task: Task) -> int:
        config = cls.create_replay_config(settings, task)
        network_bytes = cls.estimate_update_cost(settings, task).estimate_bytes(settings.batch_size)
        return select_buffer_type(config).estimate_lane_bytes(config, task) + network_bytes

    @classmethod
    def step_seconds(cls, settings: OffPolicySettings, task: Task) -> float:
        replay_ratio = settings.updates_per_step / settings.train_every
        cost = cls.estimate_update_cost(settings, task)
        return 1e-6 + replay_ratio * cost.estimate_seconds(settings.batch_size)

    @property
    def parameter_count(self) -> int:
        return count_parameters(drop_frozen(self._get_online_weights()))

    @property
    def can_bind(self) -> bool:
        """A GPU needs all lanes in each call, and an override of a method has to be called."""
        is_overridden = any(
            getattr(getattr(self, name), "__func__", None) is not getattr(OffPolicyAgent, name)
            for name in ("act", "observe")
        )
        return self.stack.mode != "cuda" and not is_overridden

    def act(
        self, observations: Observations, active: Mask, action_masks: Mask | None = None
    ) -> Actions:
        self._buffers.write_inputs(observations, action_masks)
        self._buffers.active[:] = active
        actions, select_actions = self._compiled_selection
        select_actions()
        return actions

    def bind_act(
        self, observations: Observations, active: Mask, action_masks: Mask | None
    ) -> tuple[Actions, Call]:
        write_inputs = self._buffers.bind_inputs(observations, action_masks, active)
        actions, select_actions = self._bind_selection(active)
        return actions, CallSequence(write_inputs, select_actions)

    def observe(self, step: Step, active: Mask, next_action_masks: Mask | None = None) -> None:
        self.bind_observe(step, active, next_action_masks)()

    def bind_observe(self, step: Step, active: Mask, next_action_masks: Mask | None) -> Call:
        store = self.replay.bind_add(self._buffers, step, active, next_action_masks)
        return CallSequence(store, self._compiled_updates)

    def policy(self, episodes: int) -> Policy:
        actor_output_size = self.get_actor_output_size(self.task)
        buffers = PolicyBuffers(self.task, self.lanes * episodes, actor_output_size)
        return BindablePolicy(buffers, self._bind_greedy_program(buffers), self._bind_decoder)

    def statistics(self, lane: int) -> dict[str, float]:
        return convert_to_statistics(self.metric_sums[lane], self.reward_scales[lane])

    def diagnostics(self, lane: int) -> dict[str, float]:
        return {"epsilon": get_schedule_value(self._epsilon_table, self.replay.counters, lane)}

    def weights(self, lane: int) -> State:
        return read_lane(self._get_policy_state(), lane)

    def load_weights(self, lane: int, weights: State) -> None:
        write_lane(self._get_policy_state(), lane, weights)

    def save(self, lane: int) -> State:
        return read_lane(self._get_training_state(), lane) | self.replay.save(lane)

    def restore(self, lane: int, state: State) -> None:
        write_lane(self._get_training_state(), lane, state)
        self.replay.restore(lane, state)

    @abstractmethod
    def _bind_greedy_program(self, buffers: PolicyBuffers) -> Program:
        """A program that writes the greedy outputs for `buffers.observations` to `buffers`."""

    @abstractmethod
    def _bind_exploration(self, active: Mask) -> Call:
        """A call that writes the behaviour policy's outputs for its inputs in `_buffers`."""

    @abstractmethod
    def _bind_decoder(self, buffers: PolicyBuffers, active: Mask) -> tuple[Actions, Call]:
        """Actions in the task's units, and a call that fills them from the outputs in `buffers`."""

    def _bind_selection(self, active: Mask) -> tuple[Actions, Call]:
        actions, decode = self._bind_decoder(self._buffers, active)
        return actions, CallSequence(self._bind_exploration(active), decode)

    @functools.cached_property
    def _compiled_selection(self) -> tuple[Actions, Call]:
        actions, select_actions = self._bind_selection(self._buffers.active)
        return actions, CompiledCall(select_actions)

    def _bind_update(self) -> Call:
        """A call that runs one update of the lanes in `replay.update_mask`."""
        replay = self.replay
        update = bind_program_call(self._update_program, replay.update_mask)
        return CallSequence(replay.bind_sample(), update, replay.bind_priority_update())

    @functools.cached_property
    def _compiled_updates(self) -> Call:
        """A call that runs the updates that the replay buffer has scheduled."""
        replay, update = self.replay, self._bind_update()
        calls: list[Call] = [ConditionalCall(replay.first_update_mask, self._calibrate_scales)]
        calls += [scheduler.bind(replay.counters) for scheduler in self._learning_rate_schedulers]
        for is_last_update, count in [(False, self.settings.updates_per_step - 1), (True, 1)]:
            copies = [x.bind(replay.counters, is_last_update) for x in self._target_copy_schedulers]
            calls.append(RepeatedCall(count, CallSequence(*copies, update)))
        return CompiledCall(ConditionalCall(replay.update_mask, CallSequence(*calls)))

    def _calibrate_scales(self) -> None:
        """Set the "auto" scales permanently, from the transitions before a lane's first update."""
        for lane in np.flatnonzero(self.replay.first_update_mask).tolist():
            observations, rewards = self.replay.get_warmup_data(lane)
            self.scaling.centre[lane], self.scaling.factor[lane] = compute_observation_scaling(
                self.task, self.settings.scale_observations, observations
            )
            if self.settings.reward_scale == "auto":
                self.reward_scales[lane] = compute_reward_scale(rewards)

    def _get_online_weights(self) -> dict[str, Any]:
        return {name: state.online for name, state in self.train_states.items()}

    def _get_policy_state(self) -> dict[str, Any]:
        scales = {"scaling": self.scaling, "reward_scale": self.reward_scales}
        return self._get_online_weights() | scales

    def _get_training_state(self) -> dict[str, Any]:
        return {
            **self._get_policy_state(),
            **self.train_states,
            "metric_sums": self.metric_sums,
            "exploration_rng": self._exploration_rngs.view(np.int64),
            "update_sampler": self.update_sampler_states,
        }
