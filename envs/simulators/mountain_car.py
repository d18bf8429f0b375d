"""MountainCar (Moore 1990), with the same dynamics as Gymnasium's.

The state is the car's position and velocity.
"""

import math

import numpy as np

from qablate.envs.base import Frame
from qablate.envs.simulators.base import Outcome, Simulator, clip, create_task, sample_uniform
from qablate.envs.simulators.rendering import (
    AGENT_COLOR,
    SCENERY_COLOR,
    TARGET_COLOR,
    Canvas,
    Point,
)
from qablate.kernel import kernel
from qablate.rng import RngState
from qablate.task import Floats, Observations, Task

MIN_X, MAX_X, GOAL_X = -1.2, 0.6, 0.5
MAX_SPEED, FORCE, GRAVITY = 0.07, 0.001, 0.0025


class MountainCar(Simulator):
    dynamics = __name__
    state_size = 2
    frames_per_second = 30

    def task(self) -> Task:
        return create_task(
            [(MIN_X, MAX_X), (-MAX_SPEED, MAX_SPEED)], [[]] * 3, ["left", "coast", "right"]
        )

    def draw(self, state: Floats) -> Frame:
        def get_track_point(x: float) -> Point:
            return x, 0.45 * math.sin(3 * x)

        canvas = Canvas((MIN_X - 0.06, -0.52), (MAX_X + 0.06, 0.65))
        track = [get_track_point(x) for x in np.linspace(MIN_X, MAX_X, 100)]
        canvas.line(track, SCENERY_COLOR, pixels=4)
        canvas.ray(get_track_point(GOAL_X), math.pi / 2, 0.15, TARGET_COLOR, pixels=5)
        canvas.disc(get_track_point(state[0]), 0.04, AGENT_COLOR)
        return canvas.frame()


@kernel
def begin(state: Floats, constants: int, rng_state: RngState) -> None:
    state[0], state[1] = sample_uniform(rng_state, -0.6, -0.4), 0.0


@kernel
def advance(
    state: Floats, constants: int, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    acceleration = (action_index - 1) * FORCE - GRAVITY * math.cos(3 * state[0])
    velocity = clip(state[1] + acceleration, -MAX_SPEED, MAX_SPEED)
    x = clip(state[0] + velocity, MIN_X, MAX_X)
    if x == MIN_X and velocity < 0:
        velocity = 0.0
    state[0], state[1] = x, velocity
    return -1.0, x >= GOAL_X and velocity >= 0, False, 1


@kernel
def observe(state: Floats, constants: int, out: Observations) -> None:
    out[0], out[1] = state[0], state[1]
