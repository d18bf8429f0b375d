"""Normalization of observations, rewards and action parameters."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qablate.agents.common.setting_types import RewardScale, ScaleObservations
from qablate.kernel import kernel
from qablate.task import Floats, Mask, Observations, Task


class ObservationScaling(NamedTuple):
    """The field names are keys of weights.npz."""

    centre: Tensor  # [O]
    factor: Tensor  # [O]

    def __call__(self, observations: Tensor) -> Tensor:
        return (observations.float() - self.centre) * self.factor


def compute_observation_scaling(
    task: Task, setting: ScaleObservations, observations: Observations | None = None
) -> ObservationScaling:
    """Compute one lane's scaling for the `scale_observations` setting.

    True maps bounded features to [-1, 1], and uint8 features to [0, 1]. "auto" differs in two
    ways: it leaves features in [0, 1] unchanged, because one-hot inputs learn poorly as -1 and 1,
    and it standardizes unbounded features over `observations` [N, O].
    """
    low, high = task.observation_low, task.observation_high
    center, scale = np.zeros(len(low)), np.ones(len(low))
    if setting and task.observation_dtype == np.uint8:
        scale = np.maximum(high, 1)
    elif setting:
        is_bounded = np.isfinite(low) & np.isfinite(high)
        is_mapped = is_bounded & ~((low == 0) & (high == 1) & (setting == "auto"))
        center[is_mapped] = (high[is_mapped] + low[is_mapped]) / 2
        scale[is_mapped] = (high[is_mapped] - low[is_mapped]) / 2
        if setting == "auto" and observations is not None:
            features = observations[:, ~is_bounded].astype(float)
            center[~is_bounded], scale[~is_bounded] = features.mean(0), features.std(0)
    factor = 1 / np.where(scale > 0, scale, 1)
    return ObservationScaling(torch.tensor(center).float(), torch.tensor(factor).float())


def init_reward_scales(setting: RewardScale, lane_count: int) -> Floats:
    """[S]. "auto" starts at 1, and `compute_reward_scale` replaces it at the first update."""
    return np.full(lane_count, 1.0 if setting == "auto" else setting, float)


def compute_reward_scale(rewards: Floats) -> float:
    """1 / max(abs(rewards)), or 1 if all `rewards` are 0."""
    return 1 / (float(np.abs(rewards).max()) or 1)


def get_half_ranges(task: Task) -> Floats:
    """[P]: half of each parameter's range, or 1 where its bounds are equal."""
    low, high = task.parameter_low, task.parameter_high
    return np.where(high > low, (high - low) / 2, 1)


def scale_parameters(parameters: Floats, task: Task) -> Floats:
    """Map `parameters` [..., P] from the task's bounds to [-1, 1]."""
    return (parameters - (task.parameter_low + task.parameter_high) / 2) / get_half_ranges(task)


@kernel
def unscale_parameters(
    scaled: Floats, active: Mask, low: Floats, high: Floats, out: Floats
) -> None:
    """Map the last P columns of `scaled` from [-1, 1] to [low, high], without clipping."""
    offset = scaled.shape[1] - len(low)
    for row in range(len(active)):
        if active[row]:
            for j in range(len(low)):
                out[row, j] = low[j] + (high[j] - low[j]) * (scaled[row, offset + j] + 1.0) / 2
