"""The Gymnasium spaces of a simulator."""

from typing import Any

import numpy as np
from gymnasium import spaces

from qablate.envs.base import compute_slices
from qablate.envs.simulators.base import Simulator
from qablate.task import Task


def create_observation_space(simulator: Simulator) -> spaces.Box:
    """Use the task's nominal bounds, except for the values that can exceed them."""
    task = simulator.task()
    low = task.observation_low.astype(np.float32)
    high = task.observation_high.astype(np.float32)
    unbounded_indices = list(simulator.unconfined)
    low[unbounded_indices], high[unbounded_indices] = -np.inf, np.inf
    return spaces.Box(low, high)


def create_action_space(task: Task) -> spaces.Space[Any]:
    if not task.parameter_size:
        return spaces.Discrete(task.actions)
    low, high = task.parameter_low.astype(np.float32), task.parameter_high.astype(np.float32)
    boxes = [spaces.Box(low[span], high[span]) for span in compute_slices(task.parameter_sizes)]
    return spaces.Tuple((spaces.Discrete(task.actions), spaces.Tuple(boxes)))
