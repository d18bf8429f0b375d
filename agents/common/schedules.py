"""Linear schedules over a lane's step count or episode count."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import PositiveInt, model_validator

from qablate.agents.common.setting_types import Probability
from qablate.agents.common.step_counters import EPISODES, STEPS
from qablate.kernel import kernel
from qablate.merge_rules import SCHEDULE_LENGTH
from qablate.settings import Settings
from qablate.task import Floats, Ints


class Schedule(Settings):
    """A value that moves linearly from `start` to `end`, and then stays at `end`.

    Attributes:
        start: The initial value, in [0, 1].
        end: The final value, in [0, 1].
        steps: The duration in environment steps. Set either this or `episodes`.
        episodes: The duration in completed episodes.
    """

    start: Probability
    end: Probability
    steps: PositiveInt | None = None
    episodes: PositiveInt | None = None

    @model_validator(mode="after")
    def _validate_duration(self) -> Self:
        SCHEDULE_LENGTH.validate(self)
        return self


def get_initial_value(schedule: float | Schedule) -> float:
    return schedule.start if isinstance(schedule, Schedule) else schedule


def create_schedule_table(schedules: Iterable[float | Schedule]) -> Floats:
    """[S, 4]: each lane's start, end, duration, and the step counter column of the duration."""
    return np.array([_encode_schedule(schedule) for schedule in schedules], dtype=float)


def _encode_schedule(schedule: float | Schedule) -> tuple[float | None, ...]:
    if not isinstance(schedule, Schedule):
        return schedule, schedule, 1, STEPS
    if schedule.steps:
        return schedule.start, schedule.end, schedule.steps, STEPS
    return schedule.start, schedule.end, schedule.episodes, EPISODES


@kernel
def get_schedule_value(table: Floats, counters: Ints, lane: int) -> float:
    start, end, duration, column = table[lane, 0], table[lane, 1], table[lane, 2], table[lane, 3]
    return start + (end - start) * min(counters[lane, int(column)] / duration, 1.0)
