"""Hard Move (Li et al. 2022): push a point mass to a target with any subset of n actuators.

Action k switches on the actuators of its set bits, the most significant one being actuator 0. Its
parameter scales their combined force.
"""

import numpy as np
from pydantic import Field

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

begin, observe = point_mass.begin, point_mass.observe


class HardMove(PointMass):
    actuators: int = Field(4, ge=1, le=12)

    dynamics = __name__

    def task(self) -> Task:
        return create_task(OBSERVATION_BOUNDS, [[(-1, 1)]] * (1 << self.actuators))

    def constants(self) -> Floats:
        return compute_directions(self.actuators)


def compute_directions(actuator_count: int) -> Floats:
    """Return the [2^n, 2] combined force of each action, scaled so that the longest is 1."""
    actuators = np.arange(actuator_count)
    angles = 2 * np.pi * actuators / actuator_count
    unit_forces = np.stack([np.cos(angles), np.sin(angles)], axis=1).round(3)  # as in the original
    is_enabled = np.arange(1 << actuator_count)[:, None] >> actuators[::-1] & 1
    forces = (is_enabled[:, :, None] * unit_forces).sum(1)
    directions: Floats = forces / np.linalg.norm(forces, axis=1).max()
    return directions


@kernel
def advance(
    state: Floats, directions: Floats, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    magnitude, direction = MAX_FORCE * parameters[0], directions[action_index]
    squared_distance = apply_force(state, magnitude * direction[0], magnitude * direction[1])
    if squared_distance <= TARGET_RADIUS**2:
        return SUCCESS_REWARD - squared_distance, True, True, 1
    return -squared_distance, False, False, 1
