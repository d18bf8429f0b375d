"""Per-lane counts of environment steps and completed episodes.

A counter array has shape [S, 2 + extra columns]. Its owner may keep other per-lane integers in
the extra columns, so that a kernel receives them all in one argument.
"""

import numpy as np

from qablate.kernel import kernel
from qablate.task import Ints

STEPS, EPISODES = 0, 1  # column indices
FIRST_EXTRA_COLUMN = 2


def create_step_counters(lane_count: int, extra_column_count: int = 0) -> Ints:
    return np.zeros((lane_count, FIRST_EXTRA_COLUMN + extra_column_count), np.int64)


@kernel
def increment_counters(counters: Ints, lane: int, episode_ended: bool) -> None:
    """Count one step of `lane`, and one episode if the step terminated or truncated it."""
    counters[lane, STEPS] += 1
    counters[lane, EPISODES] += episode_ended
