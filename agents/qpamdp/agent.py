"""Q-PAMDP (Masson et al. 2016), which alternates between two linear learners.

Sarsa(lambda) learns to select actions, and an episodic natural actor-critic (Peters and Schaal
2008) learns their parameters.
"""

import numpy as np

from qablate.agents.base import Agent, Policy, Stack
from qablate.agents.common.lane_state import read_lane, write_lane
from qablate.agents.common.metrics import convert_to_statistics
from qablate.agents.common.step_counters import EPISODES, create_step_counters
from qablate.agents.qpamdp.config import count_q_weights, create_configs, validate_settings
from qablate.agents.qpamdp.kernels import (
    NO_ACTION,
    LearnerState,
    get_phase,
    observe_step,
    sample_actions,
    select_greedy_actions,
)
from qablate.agents.qpamdp.settings import QPAMDPSettings
from qablate.rng import create_rng_states
from qablate.task import Actions, Floats, Mask, Observations, State, Step, Task

SINGULAR_VALUE_CUTOFF = 1e-10  # relative to the largest; smaller ones are treated as 0


class QPAMDP(Agent[QPAMDPSettings]):
    settings_type = QPAMDPSettings
    supports_action_masks = True

    def __init__(self, stack: Stack[QPAMDPSettings]) -> None:
        super().__init__(stack)
        self.check(self.settings, self.task)
        self._model, self._config = create_configs(self.settings, self.task)
        self._state = self._init_state()
        self._policy_state = {"weights": self._state.weights, "theta": self._state.theta}
        self._actions = Actions.empty(self.lanes, self.task)
        self._update_mask = np.zeros(self.lanes, bool)
        self._empty_masks = np.zeros((self.lanes, 0), bool)

    @classmethod
    def check(cls, settings: QPAMDPSettings, task: Task) -> None:
        validate_settings(settings, task)

    @classmethod
    def lane_bytes(cls, settings: QPAMDPSettings, task: Task) -> int:
        score_count = settings.rollouts * (task.parameter_size + 2) * (task.observation_size + 1)
        return 8 * (3 * count_q_weights(settings, task) + score_count)

    @classmethod
    def step_seconds(cls, settings: QPAMDPSettings, task: Task) -> float:
        return 6e-6 + 1.5e-9 * count_q_weights(settings, task)

    @property
    def parameter_count(self) -> int:
        return sum(array[0].size for array in self._policy_state.values())

    def act(
        self, observations: Observations, active: Mask, action_masks: Mask | None = None
    ) -> Actions:
        masks = self._empty_masks if action_masks is None else action_masks
        sample_actions(
            self._model, self._config, self._state, observations, masks, active, *self._actions
        )
        return self._actions

    def observe(self, step: Step, active: Mask, next_action_masks: Mask | None = None) -> None:
        has_update = observe_step(
            self._model,
            self._config,
            self._state,
            step.next_observations,
            self._empty_masks if next_action_masks is None else next_action_masks,
            step.rewards,
            step.terminated,
            step.truncated,
            step.ticks,
            active,
            self._update_mask,
        )
        if has_update:
            for lane in np.flatnonzero(self._update_mask).tolist():
                self._update_parameter_policy(lane)

    def policy(self, episodes: int) -> Policy:
        actions = Actions.empty(self.lanes * episodes, self.task)
        weights, theta = self._state.weights, self._state.theta
        empty_masks = np.zeros((self.lanes * episodes, 0), bool)

        def select_actions(
            observations: Observations, active: Mask, action_masks: Mask = empty_masks
        ) -> Actions:
            select_greedy_actions(
                self._model, weights, theta, observations, action_masks, active, *actions
            )
            return actions

        return select_actions

    def statistics(self, lane: int) -> dict[str, float]:
        return convert_to_statistics(self._state.metric_sums[lane])

    def diagnostics(self, lane: int) -> dict[str, float]:
        state = self._state
        episode, learning_rate = state.counters[lane, EPISODES], state.learning_rates[lane]
        _, temperature = get_phase(self._config, episode, self.settings.rollouts)
        return {"temperature": temperature, "learning_rate": float(learning_rate)}

    def weights(self, lane: int) -> State:
        return read_lane(self._policy_state, lane)

    def load_weights(self, lane: int, weights: State) -> None:
        write_lane(self._policy_state, lane, weights)

    def save(self, lane: int) -> State:
        return read_lane(self._state, lane)

    def restore(self, lane: int, state: State) -> None:
        write_lane(self._state, lane, state)

    def _update_parameter_policy(self, lane: int) -> None:
        state, settings = self._state, self.settings
        noise_stds = self._config.noise_stds[self._model.theta_indices[:, 0]]
        coefficients = fit_natural_gradient(state.scores[lane], state.returns[lane], settings.ridge)
        gradient = coefficients[: len(noise_stds)]  # the remaining ones are the baseline's
        if settings.normalise_gradient:
            gradient /= np.linalg.norm(gradient) or 1
        state.theta[lane] += settings.actor_learning_rate * noise_stds * gradient

    def _init_state(self) -> LearnerState:
        lane_count, action_count, rollouts = self.lanes, self.task.actions, self.settings.rollouts
        feature_count, theta_size = len(self._config.feature_rates), len(self._model.theta_indices)
        baseline_size = 1 + 2 * len(self._model.baseline_inputs)
        return LearnerState(
            weights=np.zeros((lane_count, action_count, feature_count)),
            theta=np.zeros((lane_count, theta_size)),
            traces=np.zeros((lane_count, action_count, feature_count)),
            features=np.zeros((lane_count, feature_count)),
            action_indices=np.full(lane_count, NO_ACTION),
            learning_rates=np.full(lane_count, float(self.settings.learning_rate)),
            scores=np.zeros((lane_count, rollouts, theta_size + baseline_size)),
            returns=np.zeros((lane_count, rollouts)),
            counters=create_step_counters(lane_count),
            metric_sums=np.zeros((lane_count, 3)),
            rng_states=create_rng_states(self.stack.seeds, "exploration"),
        )


def fit_natural_gradient(scores: Floats, returns: Floats, ridge: float) -> Floats:
    """The coefficients [D] of a ridge regression of `returns` [R] on `scores` [R, D]."""
    size = scores.shape[1]
    if not (np.isfinite(scores).all() and np.isfinite(returns).all()):
        return np.full(size, np.nan)
    if np.ptp(returns) == 0:  # otherwise rounding error would be normalized to a full step
        return np.zeros(size)
    # A regularized or underdetermined fit would attribute a constant offset to the gradient.
    targets = returns - returns.mean()
    u, singular_values, vh = np.linalg.svd(scores, full_matrices=False)
    mask = singular_values > SINGULAR_VALUE_CUTOFF * singular_values[0]
    factors = singular_values[mask] / (singular_values[mask] ** 2 + ridge * len(returns))
    return (targets @ u[:, mask] * factors) @ vh[mask]
