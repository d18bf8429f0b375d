"""Samples states from a `Snapshot`, as inputs for the agent's value functions."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from qablate.agents.common.value_functions import HasValueFunctions, ValueFunctions
from qablate.experiments.probes.base import Episode, Snapshot
from qablate.task import Ints, Mask, Observations, Task

INPUT_COPY_COUNT = 3  # a forward pass holds the states, and two intermediates of their scaling


def compute_input_bytes(state_count: int, task: Task) -> int:
    """Return the memory of the float32 inputs of one forward pass."""
    return INPUT_COPY_COUNT * state_count * 4 * (task.observation_size + task.parameter_size)


def get_value_functions(snapshot: Snapshot) -> ValueFunctions:
    return cast(HasValueFunctions, snapshot.agent).values(snapshot.lane)


def to_float_tensor(array: Observations) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)


def gather_states(episodes: Sequence[Episode], step_indices: Ints) -> Tensor:
    """Return the observations [B, O] at `step_indices` [B] of the concatenated `episodes`."""
    offsets = np.cumsum([0, *(len(episode.observations) for episode in episodes)])
    episode_indices = np.searchsorted(offsets, step_indices, side="right") - 1
    states = np.empty((len(step_indices), episodes[0].observations.shape[1]), np.float32)
    for index in np.unique(episode_indices).tolist():  # concatenating would copy every step
        mask = episode_indices == index
        states[mask] = episodes[index].observations[step_indices[mask] - offsets[index]]
    return to_float_tensor(states)


def gather_action_masks(episodes: Sequence[Episode], step_indices: Ints, action_count: int) -> Mask:
    """Return the valid actions [B, K] at `step_indices` [B] of the concatenated `episodes`."""
    masks = [episode.action_masks for episode in episodes if episode.action_masks is not None]
    if not masks:
        return np.ones((len(step_indices), action_count), np.bool_)
    return np.concatenate(masks)[step_indices]


def sample_indices(population_size: int, max_count: int, rng: np.random.Generator) -> Ints:
    """Sample up to `max_count` indices from `range(population_size)` without replacement."""
    return rng.choice(population_size, min(population_size, max_count), replace=False)
