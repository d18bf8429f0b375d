"""The damped point mass and fixed target that Catch Point and Hard Move share (Li et al. 2022)."""

import math
from typing import Any

from qablate.envs.base import Frame
from qablate.envs.simulators.base import Simulator, sample_uniform
from qablate.envs.simulators.rendering import AGENT_COLOR, SCENERY_COLOR, TARGET_COLOR, Canvas
from qablate.kernel import kernel
from qablate.rng import RngState
from qablate.task import Floats, Observations

# Indices in the state.
X, Y, TARGET_X, TARGET_Y, VELOCITY_X, VELOCITY_Y = range(6)

OBSERVATION_BOUNDS = [(-math.inf, math.inf)] * 4
VELOCITY_DECAY, DT, MAX_FORCE = 0.75, 0.1, 2.0
TARGET_RADIUS, SUCCESS_REWARD = 0.2, 20.0


class PointMass(Simulator):
    state_size = 6
    reports_success = True
    frames_per_second = 10

    def draw(self, state: Floats) -> Frame:
        canvas = Canvas((-1.75, -1.4), (1.75, 1.4))
        canvas.box((-1, -1), 2, 2, SCENERY_COLOR)
        canvas.disc((state[TARGET_X], state[TARGET_Y]), TARGET_RADIUS, TARGET_COLOR)
        canvas.disc((state[X], state[Y]), 0.05, AGENT_COLOR)
        return canvas.frame()


@kernel
def begin(state: Floats, constants: Any, rng_state: RngState) -> None:
    state[:] = 0.0
    for index in (X, Y, TARGET_X, TARGET_Y):
        state[index] = sample_uniform(rng_state, -1.0, 1.0)


@kernel
def observe(state: Floats, constants: Any, out: Observations) -> None:
    out[0], out[1] = state[VELOCITY_X], state[VELOCITY_Y]
    out[2], out[3] = state[TARGET_X] - state[X], state[TARGET_Y] - state[Y]


@kernel
def apply_force(state: Floats, force_x: float, force_y: float) -> float:
    """Advance the mass by one step, and return its squared distance from the target."""
    state[VELOCITY_X] = VELOCITY_DECAY * state[VELOCITY_X] + DT * force_x
    state[VELOCITY_Y] = VELOCITY_DECAY * state[VELOCITY_Y] + DT * force_y
    state[X] += DT * state[VELOCITY_X]
    state[Y] += DT * state[VELOCITY_Y]
    return float((state[TARGET_X] - state[X]) ** 2 + (state[TARGET_Y] - state[Y]) ** 2)
