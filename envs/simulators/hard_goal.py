"""Hard Goal (Li et al. 2022): Goal, with its shots split into ten actions of narrower range.

The mapping is that of the authors' code, which offers five ranges twice each. Every range runs
backward in its parameter, and the middle one is a single point.
"""

import dataclasses

import numpy as np

from qablate.envs.simulators import goal
from qablate.envs.simulators.base import Outcome, clip, create_task
from qablate.envs.simulators.goal import GOAL_LINE_X, KICK_TO, POST_Y, TOUCHLINE_Y, Goal
from qablate.kernel import kernel
from qablate.rng import RngState
from qablate.task import Floats, Task

# The center and slope of each shot's aim, as fractions of the goal's half-width.
SHOT_CENTERS = (-0.8, -0.4, 0.2, 0.4, 0.8)
SHOT_SLOPES = (-0.2, -0.2, 0.0, -0.2, -0.2)
SHOT_SCALE = float(np.float32(POST_Y))  # the original reads it from a float32 action space
SHOT_COUNT = 2 * len(SHOT_CENTERS)

begin, observe = goal.begin, goal.observe


class HardGoal(Goal):
    dynamics = __name__

    def task(self) -> Task:
        goal_task = super().task()
        observations = list(zip(goal_task.observation_low, goal_task.observation_high, strict=True))
        task = create_task(observations, [[(-1, 1)] * 2, *[[(-1, 1)]] * SHOT_COUNT])
        shot_names = (f"shoot {number}" for number in range(1, SHOT_COUNT + 1))
        return dataclasses.replace(task, action_names=("kick to", *shot_names))


@kernel
def advance(
    state: Floats, repair_kick_to: bool, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    if action_index == KICK_TO:
        first = clip(GOAL_LINE_X * (parameters[0] + 1), 0.0, 2 * GOAL_LINE_X)
        second = clip(TOUCHLINE_Y * parameters[1], -TOUCHLINE_Y, TOUCHLINE_Y)
    else:
        shot_index = (action_index - 1) % len(SHOT_CENTERS)
        aim = SHOT_SCALE * (SHOT_CENTERS[shot_index] + SHOT_SLOPES[shot_index] * parameters[0])
        first, second = clip(aim, -POST_Y, POST_Y), 0.0
    return goal.advance(state, repair_kick_to, rng_state, action_index, (first, second))
