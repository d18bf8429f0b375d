"""The `values` probe: estimated Q-values against the discounted returns of the greedy policy.

Agents bootstrap through a time limit, so they estimate the return of an episode that continues. The
part of a return after truncation is its tail. A tail of 0 would report overestimation that does not
exist, and the agent's own estimate of the tail would hide some that does. The probe therefore uses
the agent's estimate minus the overestimation itself. If the mean weight of the tails is too large,
it reruns episodes with a longer time limit.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field

from qablate.agents.base import Agent
from qablate.agents.common.value_functions import HasValueFunctions, ValueFunctions
from qablate.envs.base import BatchedEnv
from qablate.experiments.probes.base import (
    MAX_BLOCK_BYTES,
    Episode,
    Measurement,
    Probe,
    Snapshot,
    compute_step_bytes,
)
from qablate.experiments.probes.sampling import (
    compute_input_bytes,
    gather_states,
    get_value_functions,
    sample_indices,
)
from qablate.kernel import kernel
from qablate.settings import Settings
from qablate.task import Floats, Ints, Mask

NEGLIGIBLE_TAIL_WEIGHT = 0.01
MAX_EXTRA_STEPS = 5000  # enough for gamma=0.999
# Truncated episodes are expected if the mean length exceeds this fraction of the time limit.
TRUNCATED_LENGTH_FRACTION = 0.5
# Observation values in one forward pass. Smaller float32 chunks would fragment the heap.
MAX_CHUNK_VALUES = MAX_BLOCK_BYTES // 4


class ValuesSettings(Settings):
    states: int = Field(256, ge=1, le=65536, description="States sampled per evaluation point.")
    final_states: int = Field(
        4096, ge=1, le=65536, description="States sampled at the final evaluation."
    )
    replays: int = Field(
        4, ge=1, description="Episodes rerun past the time limit per evaluation point."
    )
    final_replays: int = Field(
        20, ge=1, description="Episodes rerun past the time limit at the final evaluation."
    )
    tail: float = Field(
        0.25,
        ge=NEGLIGIBLE_TAIL_WEIGHT,
        lt=1,
        description="Maximum mean weight of the returns' tails, above which episodes are rerun.",
    )


class Returns(NamedTuple):
    """For each of the N steps of concatenated episodes: return = observed + tail_weight * tail."""

    observed: Floats  # [N], the discounted sum of the rewards before the tail
    tail_weights: Floats  # [N], 0 in an episode that terminated
    last_steps: Ints  # [N], the last step of the episode, whose Q-value estimates the tail
    valid_steps: Ints  # the steps within the task's own time limit

    @property
    def mean_tail_weight(self) -> float:
        return float(self.tail_weights[self.valid_steps].mean())


class ValuesProbe(Probe[ValuesSettings]):
    settings_type = ValuesSettings
    columns = ("q_estimate", "q_actual", "overestimation")

    def applies(self, agent_type: type[Agent[Any]], environment: BatchedEnv) -> bool:
        return issubclass(agent_type, HasValueFunctions)

    def estimate_peak_bytes(
        self, environment: BatchedEnv, episode_steps: float, gamma: float
    ) -> int:
        settings, task = self.settings, environment.task
        state_count = max(settings.states, settings.final_states)
        chunk_size = min(state_count, _compute_chunk_size(task.observation_size))
        # If episodes reach the time limit, some are recorded again and continue past it.
        is_truncated = episode_steps > TRUNCATED_LENGTH_FRACTION * environment.max_steps
        replay_count = max(settings.replays, settings.final_replays) * is_truncated
        replay_steps = round(replay_count * (episode_steps + _compute_horizon(gamma)))
        replay_bytes = replay_steps * compute_step_bytes(environment)
        return compute_input_bytes(chunk_size, task) + replay_bytes

    def measure(self, snapshot: Snapshot) -> Measurement:
        value_functions = get_value_functions(snapshot)
        episodes, returns = self._collect_returns(snapshot, value_functions.gamma)
        max_states = self.settings.final_states if snapshot.final else self.settings.states
        rng = np.random.default_rng(snapshot.seed)
        steps = returns.valid_steps[sample_indices(len(returns.valid_steps), max_states, rng)]
        last_steps, inverse = np.unique(returns.last_steps[steps], return_inverse=True)
        q_taken = _compute_q_taken(value_functions, episodes, np.concatenate([steps, last_steps]))
        estimates, tails = q_taken[: len(steps)], q_taken[len(steps) :][inverse]
        tail_weights = returns.tail_weights[steps]

        mean_estimate, overestimation = float(estimates.mean()), math.nan
        if returns.mean_tail_weight <= self.settings.tail and tail_weights.mean() < 1:
            # Solves x = mean(estimates - observed - tail_weights * (tails - x)).
            errors = estimates - returns.observed[steps] - tail_weights * tails
            overestimation = float(errors.mean() / (1 - tail_weights.mean()))
        metrics = mean_estimate, mean_estimate - overestimation, overestimation
        return Measurement(dict(zip(self.columns, metrics, strict=True)))

    def _collect_returns(self, snapshot: Snapshot, gamma: float) -> tuple[list[Episode], Returns]:
        """Use the snapshot's episodes, or longer reruns if their tails have too much weight."""
        episodes = snapshot.episodes
        lengths = [len(episode.rewards) for episode in episodes]
        returns = _compute_returns(episodes, lengths, gamma)
        max_tail_weight = NEGLIGIBLE_TAIL_WEIGHT if snapshot.final else self.settings.tail
        if returns.mean_tail_weight <= max_tail_weight:
            return episodes, returns
        # Rerun the first episodes, truncated or not: selecting by outcome would bias the sample.
        max_replays = self.settings.final_replays if snapshot.final else self.settings.replays
        lengths = lengths[:max_replays]
        reruns = snapshot.play(len(lengths), max(lengths) + _compute_horizon(gamma))
        return reruns, _compute_returns(reruns, lengths, gamma)


def _compute_returns(
    episodes: Sequence[Episode], valid_lengths: list[int], gamma: float
) -> Returns:
    """Compute the return from every step. Episode i has `valid_lengths[i]` valid steps."""
    lengths = np.array([len(episode.rewards) for episode in episodes])
    stops = lengths.cumsum()
    rewards = np.concatenate([episode.rewards for episode in episodes], dtype=np.float64)
    terminated = np.array([episode.terminated for episode in episodes])
    observed, tail_weights = _discount_rewards(rewards, stops, terminated, float(gamma))
    is_valid = np.arange(len(rewards)) < np.repeat(stops - lengths + valid_lengths, lengths)
    return Returns(observed, tail_weights, np.repeat(stops - 1, lengths), np.flatnonzero(is_valid))


@kernel
def _discount_rewards(
    rewards: Floats, stops: Ints, terminated: Mask, gamma: float
) -> tuple[Floats, Floats]:
    """Return `Returns.observed` and `Returns.tail_weights`. Episode i ends before `stops[i]`."""
    observed, tail_weights = np.zeros_like(rewards), np.zeros_like(rewards)
    start = 0
    for episode_index, stop in enumerate(stops):
        if terminated[episode_index]:
            observed[stop - 1] = rewards[stop - 1]
        else:
            tail_weights[stop - 1] = 1
        for step in range(stop - 2, start - 1, -1):
            observed[step] = rewards[step] + gamma * observed[step + 1]
            tail_weights[step] = gamma * tail_weights[step + 1]
        start = stop
    return observed, tail_weights


def _compute_horizon(gamma: float) -> int:
    """Return the step count at which gamma**steps is negligible, at most MAX_EXTRA_STEPS."""
    if gamma**MAX_EXTRA_STEPS > NEGLIGIBLE_TAIL_WEIGHT:
        return MAX_EXTRA_STEPS
    return math.ceil(math.log(NEGLIGIBLE_TAIL_WEIGHT, max(gamma, NEGLIGIBLE_TAIL_WEIGHT)))


def _compute_chunk_size(observation_size: int) -> int:
    return max(1, MAX_CHUNK_VALUES // observation_size)


@torch.no_grad()
def _compute_q_taken(
    value_functions: ValueFunctions, episodes: Sequence[Episode], steps: Ints
) -> Floats:
    """Return the Q-values [B] of the actions taken at `steps` [B] of the concatenated episodes."""
    chunk_size = _compute_chunk_size(episodes[0].observations.shape[1])
    chunks = []
    for start in range(0, len(steps), chunk_size):
        states = gather_states(episodes, steps[start : start + chunk_size])
        q_values = value_functions.q_values(states, value_functions.parameters(states))
        chunks.append(q_values.double().numpy())
    action_indices = np.concatenate([episode.choices for episode in episodes])[steps]
    return np.concatenate(chunks)[np.arange(len(steps)), action_indices]
