"""Resolves Q-PAMDP's settings against a task, into the constant arrays that its kernels read.

F is the number of Fourier features, and N the size of the parameter policy's weights `theta`.
"""

import itertools
from typing import NamedTuple

import numpy as np

from qablate.agents.common.initial_policy import build_linear_policy
from qablate.agents.qpamdp.fourier import count_features, plan_basis
from qablate.agents.qpamdp.settings import AbsoluteNoise, QPAMDPSettings
from qablate.errors import SettingError
from qablate.task import Floats, Ints, Task

MAX_Q_WEIGHTS = 10**7


class ModelConfig(NamedTuple):
    """Defines the Fourier features and the linear parameter policy."""

    center: Floats  # [O]; (observation - center) * scale is in [-1, 1]
    scale: Floats  # [O], 0 where the observation is unbounded
    basis_inputs: Ints  # observation indices
    basis_plan: Ints
    order: int
    scale_policy_inputs: bool
    parameter_indices: Ints  # those of action 0, then those of action 1, and so on
    parameter_offsets: Ints  # [K + 1], where each action starts in `parameter_indices`
    initial_weight: Floats  # [P, O], of `initial_policy`, to which the learned term is added
    initial_bias: Floats  # [P]
    theta_indices: Ints  # [N, 2]: the parameter index and the policy input index of each weight
    baseline_inputs: Ints  # observation indices, from which an episode's return is predicted


class TrainingConfig(NamedTuple):
    gamma: float
    discount_ticks: bool
    trace_decay: float
    adaptive_rate: bool
    feature_rates: Floats  # [F], multipliers of the learning rate
    temperature: float
    cooling: float
    noise_stds: Floats  # [P], in the task's units
    initial_episodes: int
    actor_episodes: int  # per round
    relearning_episodes: int


def validate_settings(settings: QPAMDPSettings, task: Task) -> None:
    """Raise SettingError if `create_configs` would, without allocating the basis."""
    build_linear_policy(settings.initial_policy, task)
    _resolve_theta_indices(settings, task)
    _resolve_noise_stds(settings, task)
    _resolve_indices(settings.baseline_observations, task, "baseline_observations")
    if (weight_count := count_q_weights(settings, task)) > MAX_Q_WEIGHTS:
        raise SettingError(
            "basis",
            f"must have at most {MAX_Q_WEIGHTS:,} weights, got {weight_count:,}; "
            "reduce order or coupling, or list fewer observations",
        )


def create_configs(settings: QPAMDPSettings, task: Task) -> tuple[ModelConfig, TrainingConfig]:
    basis = settings.basis
    basis_inputs = _resolve_indices(basis.observations, task, "basis.observations")
    basis_plan, frequency_norms = plan_basis(len(basis_inputs), basis.order, basis.coupling)
    is_bounded = np.isfinite(task.observation_low) & np.isfinite(task.observation_high)
    low, high = np.where(is_bounded, [task.observation_low, task.observation_high], 0).astype(float)
    initial_weight, initial_bias = build_linear_policy(settings.initial_policy, task)
    model = ModelConfig(
        center=(low + high) / 2,
        scale=2 / np.where(high > low, high - low, np.inf),
        basis_inputs=basis_inputs,
        basis_plan=basis_plan,
        order=basis.order,
        scale_policy_inputs=settings.scale_observations,
        parameter_indices=np.fromiter(itertools.chain(*task.action_parameter_indices), np.int64),
        parameter_offsets=np.cumsum([0, *task.parameter_sizes]),
        initial_weight=np.ascontiguousarray(initial_weight.T),
        initial_bias=initial_bias.astype(float),
        theta_indices=_resolve_theta_indices(settings, task),
        baseline_inputs=_resolve_indices(
            settings.baseline_observations, task, "baseline_observations"
        ),
    )
    training = TrainingConfig(
        gamma=float(settings.gamma),
        discount_ticks=settings.discount_ticks,
        trace_decay=float(settings.trace_decay),
        adaptive_rate=settings.adaptive_rate,
        feature_rates=1 / np.where(frequency_norms > 0, basis.rate_divisor * frequency_norms, 1),
        temperature=float(settings.temperature),
        cooling=float(settings.cooling),
        noise_stds=_resolve_noise_stds(settings, task),
        initial_episodes=settings.initial_episodes,
        actor_episodes=settings.actor_updates * settings.rollouts if task.parameter_size else 0,
        relearning_episodes=settings.relearning_episodes,
    )
    return model, training


def count_q_weights(settings: QPAMDPSettings, task: Task) -> int:
    basis = settings.basis
    input_size = len(_resolve_indices(basis.observations, task, "basis.observations"))
    return task.actions * count_features(input_size, basis.order, basis.coupling)


def _resolve_indices(indices: list[int] | None, task: Task, key: str) -> Ints:
    """The observation indices of the setting `key`, where None means all."""
    if indices is None:
        return np.arange(task.observation_size)
    if max(indices, default=0) >= task.observation_size or len(set(indices)) < len(indices):
        raise SettingError(
            key, f"must be distinct indices in [0, {task.observation_size}), got {indices}"
        )
    return np.array(indices, np.int64)


def _resolve_theta_indices(settings: QPAMDPSettings, task: Task) -> Ints:
    """Policy input 0 is the constant 1, and input 1 + i is observation feature i.

    A shared parameter has the inputs of all the actions that use it.
    """
    key, index_lists = "policy_observations", settings.policy_observations
    if index_lists is not None and len(index_lists) != task.actions:
        raise SettingError(
            key, f"must have {task.actions} lists, one per action, got {len(index_lists)}"
        )
    indices_by_action = [
        _resolve_indices(index_lists[k] if index_lists else None, task, key)
        for k in range(task.actions)
    ]
    pairs = dict.fromkeys(
        (parameter_index, input_index)
        for action_index, parameter_indices in enumerate(task.action_parameter_indices)
        for parameter_index in parameter_indices
        for input_index in [0, *(1 + indices_by_action[action_index])]
    )
    return np.array(list(pairs), np.int64).reshape(-1, 2)


def _resolve_noise_stds(settings: QPAMDPSettings, task: Task) -> Floats:
    noise = settings.parameter_noise
    if not isinstance(noise, AbsoluteNoise):
        return noise * (task.parameter_high - task.parameter_low).astype(float) / 2
    if len(noise.absolute) != task.actions:
        raise SettingError(
            "parameter_noise.absolute",
            f"must have {task.actions} values, one per action, got {noise.absolute}",
        )
    stds = np.zeros(task.parameter_size)
    for std, indices in zip(noise.absolute, task.action_parameter_indices, strict=True):
        for index in indices:
            if stds[index] not in (0, std):
                raise SettingError(
                    "parameter_noise.absolute",
                    f"must be equal for the actions that share parameter {index}, "
                    f"got {noise.absolute}",
                )
            stds[index] = std
    return stds
