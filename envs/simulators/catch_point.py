"""Catch Point (Li et al. 2022): steer a point mass to a target, and catch it within 11 attempts."""

import dataclasses
import math

from qablate.envs.simulators import point_mass
from qablate.envs.simulators.base import Outcome, create_task
from qablate.envs.simulators.point_mass import (
    MAX_FORCE,
    OBSERVATION_BOUNDS,
    SUCCESS_REWARD,
    TARGET_RADIUS,
    PointMass,
    apply_force,
)
from qablate.kernel import kernel
from qablate.rng import RngState
from qablate.task import Floats, Task

MOVE, CATCH = range(2)
MISS_COUNT = PointMass.state_size  # index in the state
MAX_MISSES = 11

begin, observe = point_mass.begin, point_mass.observe


class CatchPoint(PointMass):
    dynamics = __name__
    state_size = MISS_COUNT + 1

    def task(self) -> Task:
        task = create_task(OBSERVATION_BOUNDS, [[(-1, 1)], []])
        return dataclasses.replace(task, action_names=("move", "catch"))


@kernel
def advance(
    state: Floats, constants: int, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    force_x = force_y = 0.0
    if action_index == MOVE:
        bearing = math.pi * parameters[0]  # clockwise from the y-axis
        force_x, force_y = MAX_FORCE * math.sin(bearing), MAX_FORCE * math.cos(bearing)
    squared_distance = apply_force(state, force_x, force_y)
    if state[MISS_COUNT] == MAX_MISSES:  # as in the original, one step after the last miss
        return 0.0, True, False, 1
    if action_index == CATCH:
        if squared_distance <= TARGET_RADIUS**2:
            return SUCCESS_REWARD - squared_distance, True, True, 1
        state[MISS_COUNT] += 1
    return -squared_distance, False, False, 1
