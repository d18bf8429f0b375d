"""CartPole (Barto, Sutton and Anderson 1983), with the same dynamics as Gymnasium's.

The state is the cart's position and velocity, and the pole's angle and angular velocity.
"""

import math

from qablate.envs.base import Frame
from qablate.envs.simulators.base import Outcome, Simulator, create_task, sample_uniform
from qablate.envs.simulators.rendering import (
    AGENT_COLOR,
    FOREGROUND_COLOR,
    OPPONENT_COLOR,
    SCENERY_COLOR,
    Canvas,
)
from qablate.kernel import kernel
from qablate.rng import RngState
from qablate.task import Floats, Observations, Task

GRAVITY, FORCE, DT = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
MAX_X, MAX_ANGLE = 2.4, math.radians(12)


class CartPole(Simulator):
    dynamics = __name__
    state_size = 4
    frames_per_second = 50

    def task(self) -> Task:
        limits = (2 * MAX_X, math.inf, 2 * MAX_ANGLE, math.inf)
        return create_task([(-limit, limit) for limit in limits], [[]] * 2, ["left", "right"])

    def draw(self, state: Floats) -> Frame:
        x, _, angle, _ = state
        canvas = Canvas((-2.8, -0.5), (2.8, 1.4))
        canvas.line([(-MAX_X, 0), (MAX_X, 0)], SCENERY_COLOR)
        canvas.box((x - 0.25, -0.12), 0.5, 0.24, AGENT_COLOR)
        canvas.ray((x, 0.06), math.pi / 2 - angle, 2 * HALF_LENGTH, OPPONENT_COLOR, pixels=8)
        canvas.disc((x, 0.06), 0.04, FOREGROUND_COLOR)
        return canvas.frame()


@kernel
def begin(state: Floats, constants: int, rng_state: RngState) -> None:
    for j in range(4):
        state[j] = sample_uniform(rng_state, -0.05, 0.05)


@kernel
def advance(
    state: Floats, constants: int, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    velocity, angle, angular_velocity = state[1], state[2], state[3]
    cos, sin = math.cos(angle), math.sin(angle)
    moment = POLE_MASS * HALF_LENGTH
    base_acceleration = (
        (FORCE if action_index == 1 else -FORCE) + moment * angular_velocity**2 * sin
    ) / TOTAL_MASS
    inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS)
    angular_acceleration = (GRAVITY * sin - cos * base_acceleration) / inertia
    state[0] += DT * velocity
    state[1] += DT * (base_acceleration - moment * angular_acceleration * cos / TOTAL_MASS)
    state[2] += DT * angular_velocity
    state[3] += DT * angular_acceleration
    return 1.0, abs(state[0]) > MAX_X or abs(state[2]) > MAX_ANGLE, False, 1


@kernel
def observe(state: Floats, constants: int, out: Observations) -> None:
    for j in range(4):
        out[j] = state[j]
