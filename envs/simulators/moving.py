"""Moving and Sliding (Xiong et al. 2018; Fan et al. 2019), with constants from Hirtz's gym-hybrid.

A point accelerates, turns and brakes, and must stop inside a target disc. In Moving it travels
along its heading; in Sliding it keeps its momentum through a turn.
"""

import math
from typing import ClassVar

import numpy as np
from pydantic import Field

from qablate.envs.base import DEFAULT_MAX_STEPS, Frame
from qablate.envs.simulators.base import Outcome, Simulator, create_task, sample_uniform
from qablate.envs.simulators.rendering import (
    AGENT_COLOR,
    FOREGROUND_COLOR,
    SCENERY_COLOR,
    TARGET_COLOR,
    Canvas,
)
from qablate.kernel import kernel
from qablate.rng import RngState, sample_unit
from qablate.task import Floats, Observations, Task

ACCELERATE, TURN, BRAKE = range(3)
# Indices in the state. COURSE is the direction of travel.
X, Y, SPEED, HEADING, COURSE, TARGET_X, TARGET_Y, STEP_COUNT = range(8)
# Indices in the constants.
SLIDES, MAX_TURN, MAX_ACCELERATION, BRAKING, DT, STEP_LIMIT, STEP_PENALTY = range(7)

TARGET_RADIUS = 0.1


class Moving(Simulator):
    max_turn: float = Field(math.pi / 2, gt=0)
    max_acceleration: float = Field(0.5, gt=0)
    braking: float = Field(0.1, gt=0)
    dt: float = Field(0.005, gt=0)
    step_limit: int = Field(200, ge=1, lt=DEFAULT_MAX_STEPS)
    step_penalty: float = 0.001

    slides: ClassVar[bool] = False
    dynamics = __name__
    state_size = 8
    reports_success = True
    unconfined = (0, 1, 7, 9)
    frames_per_second = 30

    def task(self) -> Task:
        unit, distance = (-1, 1), (0, (2 - TARGET_RADIUS) * math.sqrt(2))
        observations = [unit, unit, (0, math.inf), unit, unit, unit, unit, distance, (0, 1), (0, 1)]
        return create_task(observations, [[(0, 1)], [unit], []], ["accelerate", "turn", "brake"])

    def constants(self) -> Floats:
        controls = (self.max_turn, self.max_acceleration, self.braking)
        return np.array([self.slides, *controls, self.dt, self.step_limit, self.step_penalty])

    def draw(self, state: Floats) -> Frame:
        canvas = Canvas((-1.35, -1.08), (1.35, 1.08))
        canvas.box((-1, -1), 2, 2, SCENERY_COLOR)
        canvas.disc((state[TARGET_X], state[TARGET_Y]), TARGET_RADIUS, TARGET_COLOR)
        canvas.ray((state[X], state[Y]), state[HEADING], 0.09, FOREGROUND_COLOR, pixels=3)
        canvas.disc((state[X], state[Y]), 0.04, AGENT_COLOR)
        return canvas.frame()


class Sliding(Moving):
    slides = True


@kernel
def begin(state: Floats, constants: Floats, rng_state: RngState) -> None:
    state[:] = 0.0
    state[TARGET_X] = sample_uniform(rng_state, TARGET_RADIUS - 1, 1 - TARGET_RADIUS)
    state[TARGET_Y] = sample_uniform(rng_state, TARGET_RADIUS - 1, 1 - TARGET_RADIUS)
    sample_unit(rng_state)  # the original samples a value here and discards it
    state[X] = sample_uniform(rng_state, -1.0, 1.0)
    state[Y] = sample_uniform(rng_state, -1.0, 1.0)
    state[HEADING] = sample_uniform(rng_state, 0.0, 2 * math.pi)


@kernel
def advance(
    state: Floats, constants: Floats, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    previous_distance = _compute_target_distance(state)
    state[STEP_COUNT] += 1
    if action_index == ACCELERATE:
        _apply_acceleration(
            state, constants[MAX_ACCELERATION] * parameters[0], constants[SLIDES] != 0
        )
    elif action_index == TURN:
        state[HEADING] = (state[HEADING] + constants[MAX_TURN] * parameters[0]) % (2 * math.pi)
    else:
        state[SPEED] = max(state[SPEED] - constants[BRAKING], 0.0)
    if not constants[SLIDES] or state[SPEED] == 0:
        state[COURSE] = state[HEADING]
    state[X] += constants[DT] * state[SPEED] * math.cos(state[COURSE])
    state[Y] += constants[DT] * state[SPEED] * math.sin(state[COURSE])
    distance = _compute_target_distance(state)
    reward = previous_distance - distance - constants[STEP_PENALTY]
    if distance < TARGET_RADIUS and state[SPEED] == 0:
        return reward + 1, True, True, 1
    if abs(state[X]) > 1 or abs(state[Y]) > 1 or state[STEP_COUNT] > constants[STEP_LIMIT]:
        return -1.0, True, False, 1
    return reward, False, False, 1


@kernel
def observe(state: Floats, constants: Floats, out: Observations) -> None:
    distance = _compute_target_distance(state)
    out[0], out[1], out[2] = state[X], state[Y], state[SPEED]
    out[3], out[4] = math.cos(state[HEADING]), math.sin(state[HEADING])
    out[5], out[6] = state[TARGET_X], state[TARGET_Y]
    out[7], out[8] = distance, distance <= TARGET_RADIUS
    out[9] = state[STEP_COUNT] / constants[STEP_LIMIT]


@kernel
def _apply_acceleration(state: Floats, impulse: float, slides: bool) -> None:
    if not slides:
        state[SPEED] += impulse
        return
    speed, drift_angle = state[SPEED], state[COURSE] - state[HEADING]
    cos, sin = math.cos(drift_angle), math.sin(drift_angle)
    # Rounding can make the squared speed negative when `impulse` cancels the velocity.
    state[SPEED] = math.sqrt(max(impulse**2 + speed**2 + 2 * impulse * speed * cos, 0.0))
    state[COURSE] = state[HEADING] + math.atan2(speed * sin, impulse + speed * cos)


@kernel
def _compute_target_distance(state: Floats) -> float:
    return math.sqrt((state[X] - state[TARGET_X]) ** 2 + (state[Y] - state[TARGET_Y]) ** 2)
