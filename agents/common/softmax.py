"""Softmax and greedy action selection. An `action_mask` is [K], or empty if all are valid."""

import math

import numpy as np

from qablate.kernel import kernel
from qablate.rng import RngState, sample_unit
from qablate.task import Floats, Mask


@kernel
def sample_softmax(
    logits: Floats, temperature: float, action_mask: Mask, rng_state: RngState
) -> int:
    """Sample a valid index with a probability proportional to exp(logits / temperature)."""
    if not action_mask.any():
        return _sample_index(logits, temperature, rng_state)
    valid_indices = np.flatnonzero(action_mask)
    return valid_indices[_sample_index(logits[valid_indices], temperature, rng_state)]


@kernel
def find_best_action(values: Floats, action_mask: Mask) -> int:
    """Return the valid index with the largest value. It is valid even if `values` has NaN."""
    if not action_mask.any():
        return int(values.argmax())
    valid_indices = np.flatnonzero(action_mask)
    return valid_indices[values[valid_indices].argmax()]


@kernel
def _sample_index(logits: Floats, temperature: float, rng_state: RngState) -> int:
    max_logit, normalizer = logits.max(), 0.0
    for logit in logits:
        normalizer += math.exp((logit - max_logit) / temperature)
    remaining_mass = sample_unit(rng_state) * normalizer
    for index in range(len(logits) - 1):
        remaining_mass -= math.exp((logits[index] - max_logit) / temperature)
        if remaining_mass < 0:
            return index
    return len(logits) - 1
