"""Acrobot (Sutton and Barto 1998), with the same dynamics as Gymnasium's.

Both links have unit length, mass and moment of inertia, with the center of mass in the middle.
The state is the shoulder angle from straight down, the elbow angle, and their angular velocities.
"""

import math

from qablate.envs.base import Frame
from qablate.envs.simulators.base import (
    Outcome,
    Simulator,
    clip,
    create_task,
    sample_uniform,
    wrap_angle,
)
from qablate.envs.simulators.rendering import AGENT_COLOR, FOREGROUND_COLOR, TARGET_COLOR, Canvas
from qablate.kernel import kernel
from qablate.rng import RngState
from qablate.task import Floats, Observations, Task

type Vector = tuple[float, float, float, float]

GRAVITY, DT = 9.8, 0.2
MAX_SHOULDER_SPEED, MAX_ELBOW_SPEED = 4 * math.pi, 9 * math.pi


class Acrobot(Simulator):
    dynamics = __name__
    state_size = 4
    step_seconds = 4e-7
    frames_per_second = 15

    def task(self) -> Task:
        limits = (1, 1, 1, 1, MAX_SHOULDER_SPEED, MAX_ELBOW_SPEED)
        return create_task(
            [(-limit, limit) for limit in limits], [[]] * 3, ["torque -1", "torque 0", "torque +1"]
        )

    def draw(self, state: Floats) -> Frame:
        canvas = Canvas((-3, -2.2), (3, 2.2))
        canvas.line([(-3, 1), (3, 1)], TARGET_COLOR)
        elbow = canvas.ray((0, 0), state[0] - math.pi / 2, 1, AGENT_COLOR, pixels=14)
        canvas.ray(elbow, state[0] + state[1] - math.pi / 2, 1, AGENT_COLOR, pixels=14)
        for joint in ((0, 0), elbow):
            canvas.disc(joint, 0.09, FOREGROUND_COLOR)
        return canvas.frame()


@kernel
def begin(state: Floats, constants: int, rng_state: RngState) -> None:
    for j in range(4):
        state[j] = sample_uniform(rng_state, -0.1, 0.1)


@kernel
def advance(
    state: Floats, constants: int, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    """Integrate one step with fourth-order Runge-Kutta."""
    initial_state, torque = (state[0], state[1], state[2], state[3]), action_index - 1.0
    k1 = _compute_derivatives(initial_state, torque)
    k2 = _compute_derivatives(_take_euler_step(initial_state, k1, DT / 2), torque)
    k3 = _compute_derivatives(_take_euler_step(initial_state, k2, DT / 2), torque)
    k4 = _compute_derivatives(_take_euler_step(initial_state, k3, DT), torque)
    for j in range(4):
        state[j] += DT / 6 * (k1[j] + 2 * k2[j] + 2 * k3[j] + k4[j])
    state[0], state[1] = wrap_angle(state[0]), wrap_angle(state[1])
    state[2] = clip(state[2], -MAX_SHOULDER_SPEED, MAX_SHOULDER_SPEED)
    state[3] = clip(state[3], -MAX_ELBOW_SPEED, MAX_ELBOW_SPEED)
    terminated = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1
    return 0.0 if terminated else -1.0, terminated, False, 1


@kernel
def observe(state: Floats, constants: int, out: Observations) -> None:
    out[0], out[1] = math.cos(state[0]), math.sin(state[0])
    out[2], out[3] = math.cos(state[1]), math.sin(state[1])
    out[4], out[5] = state[2], state[3]


@kernel
def _compute_derivatives(state: Vector, torque: float) -> Vector:
    """Return the time derivative of `state`. d1, d2, phi1 and phi2 are named as in Gymnasium."""
    shoulder_angle, elbow_angle, shoulder_velocity, elbow_velocity = state
    cos, sin = math.cos(elbow_angle), math.sin(elbow_angle)
    d1, d2 = 3.5 + cos, 1.25 + 0.5 * cos
    phi2 = 0.5 * GRAVITY * math.sin(shoulder_angle + elbow_angle)
    coriolis = (0.5 * elbow_velocity + shoulder_velocity) * elbow_velocity * sin
    phi1 = 1.5 * GRAVITY * math.sin(shoulder_angle) - coriolis + phi2
    net_torque = torque + d2 / d1 * phi1 - 0.5 * shoulder_velocity**2 * sin - phi2
    elbow_acceleration = net_torque / (1.25 - d2**2 / d1)
    return (
        shoulder_velocity,
        elbow_velocity,
        -(d2 * elbow_acceleration + phi1) / d1,
        elbow_acceleration,
    )


@kernel
def _take_euler_step(initial_state: Vector, derivatives: Vector, dt: float) -> Vector:
    return (
        initial_state[0] + dt * derivatives[0],
        initial_state[1] + dt * derivatives[1],
        initial_state[2] + dt * derivatives[2],
        initial_state[3] + dt * derivatives[3],
    )
