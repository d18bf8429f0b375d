"""Q-PAMDP's action selection and Sarsa(lambda) update, for all lanes in one call.

F is the number of Fourier features, and N the size of `theta`. A lane's episode count determines
whether it is in a Sarsa phase or collects rollouts for the parameter policy. Action masks have
width 0 on a task without them.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from qablate.agents.common.softmax import find_best_action, sample_softmax
from qablate.agents.common.step_counters import EPISODES, increment_counters
from qablate.agents.qpamdp.config import ModelConfig, TrainingConfig
from qablate.agents.qpamdp.fourier import compute_fourier_features
from qablate.kernel import kernel
from qablate.rng import RngState, sample_normal
from qablate.task import Floats, Ints, Mask, Observations

SARSA_PHASE = -1  # used instead of a rollout index
NO_ACTION = -1
MIN_TEMPERATURE = 1e-16  # below this, action selection is greedy


class LearnerState(NamedTuple):
    """All mutable state, with one row per lane."""

    weights: Floats  # [S, K, F], of the Q-function
    theta: Floats  # [S, N], of the parameter policy
    traces: Floats  # [S, K, F], premultiplied by `feature_rates`
    features: Floats  # [S, F], of the state in which `action_indices` is taken
    action_indices: Ints  # [S]; selected one step ahead, and NO_ACTION between episodes
    learning_rates: Floats  # [S]
    scores: Floats  # [S, rollouts, N + baseline size]: summed score functions, baseline features
    returns: Floats  # [S, rollouts]
    counters: Ints
    metric_sums: Floats  # [S, 3]: the Sarsa update count, squared TD errors, Q-values
    rng_states: RngState


@kernel
def sample_actions(
    model: ModelConfig,
    config: TrainingConfig,
    state: LearnerState,
    observations: Observations,
    action_masks: Mask,
    active: Mask,
    action_indices: Ints,
    parameters: Floats,
) -> None:
    inputs, workspace = np.empty(1 + len(model.center)), np.empty(state.features.shape[1])
    rollout_count = state.returns.shape[1]
    for lane in np.flatnonzero(active):
        rollout, temperature = get_phase(config, state.counters[lane, EPISODES], rollout_count)
        observation, rng_state = observations[lane], state.rng_states[lane]
        is_first_step = state.action_indices[lane] == NO_ACTION
        if is_first_step:
            features = state.features[lane]
            _compute_features(model, observation, features, workspace)
            state.action_indices[lane] = _select_action(
                state.weights[lane], features, temperature, action_masks[lane], rng_state
            )
        action = action_indices[lane] = state.action_indices[lane]
        _compute_means(model, state.theta[lane], observation, inputs, parameters[lane])
        if is_first_step and rollout != SARSA_PHASE:
            _reset_scores(model, inputs, state.scores[lane, rollout])
            state.returns[lane, rollout] = 0
        for entry in range(model.parameter_offsets[action], model.parameter_offsets[action + 1]):
            j, noise = model.parameter_indices[entry], sample_normal(rng_state)
            parameters[lane, j] += config.noise_stds[j] * noise
            if rollout != SARSA_PHASE:
                _accumulate_score(model, j, noise, inputs, state.scores[lane, rollout])


@kernel
def observe_step(
    model: ModelConfig,
    config: TrainingConfig,
    state: LearnerState,
    next_observations: Observations,
    next_action_masks: Mask,
    rewards: Floats,
    terminated: Mask,
    truncated: Mask,
    ticks: Ints,
    active: Mask,
    update_mask: Mask,
) -> bool:
    """Set `update_mask` where the step ends a lane's last rollout, and return if any is set."""
    feature_count, rollout_count = state.features.shape[1], state.returns.shape[1]
    next_features, workspace = np.zeros(feature_count), np.empty(feature_count)
    update_mask[:] = False
    for lane in np.flatnonzero(active):
        rollout, temperature = get_phase(config, state.counters[lane, EPISODES], rollout_count)
        next_action, discount = 0, 0.0
        if terminated[lane]:
            next_features[:] = 0
        else:
            _compute_features(model, next_observations[lane], next_features, workspace)
            action_mask, rng_state = next_action_masks[lane], state.rng_states[lane]
            next_action = _select_action(
                state.weights[lane], next_features, temperature, action_mask, rng_state
            )
            discount = config.gamma ** (ticks[lane] if config.discount_ticks else 1)
        if rollout == SARSA_PHASE:
            _update_sarsa(
                config, state, int(lane), rewards[lane], discount, next_features, next_action
            )
        else:
            state.returns[lane, rollout] += rewards[lane]
        done = terminated[lane] or truncated[lane]
        increment_counters(state.counters, int(lane), done)
        if done:
            state.action_indices[lane] = NO_ACTION
            update_mask[lane] = rollout == rollout_count - 1
            if rollout == SARSA_PHASE:
                state.traces[lane] = 0
        else:
            state.action_indices[lane], features = next_action, state.features[lane]
            for i in range(len(features)):
                features[i] = next_features[i]
    return bool(update_mask.any())


@kernel
def select_greedy_actions(
    model: ModelConfig,
    weights: Floats,
    theta: Floats,
    observations: Observations,
    action_masks: Mask,
    active: Mask,
    action_indices: Ints,
    parameters: Floats,
) -> None:
    inputs = np.empty(1 + len(model.center))
    features, workspace = np.empty(weights.shape[2]), np.empty(weights.shape[2])
    for row in np.flatnonzero(active):
        lane = row // (len(active) // len(weights))
        _compute_features(model, observations[row], features, workspace)
        q_values = _compute_q_values(weights[lane], features)
        action_indices[row] = find_best_action(q_values, action_masks[row])
        _compute_means(model, theta[lane], observations[row], inputs, parameters[row])


@kernel
def get_phase(config: TrainingConfig, episode: int, rollout_count: int) -> tuple[int, float]:
    """The rollout index of `episode` or SARSA_PHASE, and the softmax temperature."""
    if episode >= config.initial_episodes and config.actor_episodes:
        round_length = config.actor_episodes + config.relearning_episodes
        index_in_round = (episode - config.initial_episodes) % round_length
        if index_in_round < config.actor_episodes:
            return index_in_round % rollout_count, 0.0
        episode = index_in_round - config.actor_episodes
    return SARSA_PHASE, config.temperature * config.cooling**episode


@kernel
def _update_sarsa(
    config: TrainingConfig,
    state: LearnerState,
    lane: int,
    reward: float,
    discount: float,
    next_features: Floats,
    next_action: int,
) -> None:
    weights, traces, features = state.weights[lane], state.traces[lane], state.features[lane]
    action = state.action_indices[lane]
    for i in range(len(features)):
        traces[action, i] += features[i] * config.feature_rates[i]
    if config.adaptive_rate:  # the bound of Dabney and Barto (2012)
        bound = _dot(traces[action], features) - discount * _dot(traces[next_action], next_features)
        if bound > 0:
            state.learning_rates[lane] = min(state.learning_rates[lane], 1 / bound)
    q_taken = _dot(weights[action], features)
    td_error = reward + discount * _dot(weights[next_action], next_features) - q_taken
    scaled_error, decay = state.learning_rates[lane] * td_error, config.trace_decay * discount
    for k in range(len(weights)):
        for i in range(len(features)):
            weights[k, i] += scaled_error * traces[k, i]
            traces[k, i] *= decay
    for column, value in enumerate((1.0, td_error * td_error, q_taken)):
        state.metric_sums[lane, column] += value


@kernel
def _select_action(
    weights: Floats, features: Floats, temperature: float, action_mask: Mask, rng_state: RngState
) -> int:
    q_values = _compute_q_values(weights, features)
    if temperature < MIN_TEMPERATURE:
        return find_best_action(q_values, action_mask)
    return sample_softmax(q_values, temperature, action_mask, rng_state)


@kernel
def _compute_q_values(weights: Floats, features: Floats) -> Floats:
    q_values = np.empty(len(weights))
    for k in range(len(weights)):
        q_values[k] = _dot(weights[k], features)
    return q_values


@kernel
def _compute_features(
    model: ModelConfig, observation: Observations, features: Floats, workspace: Floats
) -> None:
    inputs = np.empty(len(model.basis_inputs))
    for i, observation_index in enumerate(model.basis_inputs):
        inputs[i] = (_scale_observation(model, observation, observation_index) + 1) / 2
    compute_fourier_features(model.basis_plan, model.order, inputs, features, workspace)


@kernel
def _compute_means(
    model: ModelConfig, theta: Floats, observation: Observations, inputs: Floats, means: Floats
) -> None:
    """Write the policy's `inputs` [1 + O], and the `means` [P] of the parameters."""
    inputs[0] = 1
    for i in range(len(observation)):
        if model.scale_policy_inputs:
            inputs[1 + i] = _scale_observation(model, observation, i)
        else:
            inputs[1 + i] = observation[i]
    for j in range(len(means)):
        means[j] = model.initial_bias[j] + _dot(model.initial_weight[j], observation)
    for n in range(len(theta)):
        means[model.theta_indices[n, 0]] += theta[n] * inputs[model.theta_indices[n, 1]]


@kernel
def _scale_observation(model: ModelConfig, observation: Observations, index: int) -> float:
    if model.scale[index] == 0:
        return math.tanh(observation[index])  # the basis is periodic, so inputs must be bounded
    return (observation[index] - model.center[index]) * model.scale[index]


@kernel
def _reset_scores(model: ModelConfig, inputs: Floats, scores: Floats) -> None:
    """Zero the N scores, and set the baseline features: 1, then each input and its square."""
    theta_size = len(model.theta_indices)
    scores[:theta_size], scores[theta_size] = 0, 1
    for i, observation_index in enumerate(model.baseline_inputs):
        scores[theta_size + 1 + 2 * i] = inputs[1 + observation_index]
        scores[theta_size + 2 + 2 * i] = inputs[1 + observation_index] ** 2


@kernel
def _accumulate_score(
    model: ModelConfig, parameter_index: int, noise: float, inputs: Floats, scores: Floats
) -> None:
    """Add the gradient of the log density, with `theta` in units of standard deviations."""
    for n in range(len(model.theta_indices)):
        if model.theta_indices[n, 0] == parameter_index:
            scores[n] += noise * inputs[model.theta_indices[n, 1]]


# Reassociation allows vectorization. The summation order then depends only on the CPU model.
@numba.njit(fastmath={"reassoc", "contract"})
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total
