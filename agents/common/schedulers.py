"""Hyperparameters that follow a lane's step counters.

A scheduler writes one value per lane into a tensor that the traced update reads, so lanes with
different schedules share one compiled program.
"""

import functools
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from qablate.agents.common.schedules import Schedule, create_schedule_table, get_schedule_value
from qablate.agents.common.step_counters import STEPS
from qablate.calls import Call, CallSequence
from qablate.kernel import kernel
from qablate.task import Floats, Ints


class _Scheduler:
    def __init__(self, target: Tensor) -> None:
        host_tensor = target.cpu()  # `target` itself, unless it is on a GPU
        self._values = host_tensor.numpy()
        self._upload_values: Call = (
            CallSequence() if target.is_cpu else functools.partial(target.copy_, host_tensor)
        )


class LearningRateScheduler(_Scheduler):
    """Writes the current value of each lane's schedule to `learning_rates` [S]."""

    def __init__(self, schedules: Sequence[float | Schedule], learning_rates: Tensor) -> None:
        super().__init__(learning_rates)
        self._table = create_schedule_table(schedules)

    def bind(self, counters: Ints) -> Call:
        evaluate = functools.partial(_evaluate_schedules, self._table, counters, self._values)
        return CallSequence(evaluate, self._upload_values)


class TargetCopyScheduler(_Scheduler):
    """Implements `target_every: {steps: N}` by setting `taus` [S] to 1 for a copy, and else to 0.

    The online network does not change between training steps. Copying it at a multiple of N is
    therefore the same as copying it after the last update at or before that step.

    Args:
        periods: Each lane's N, or 0 for a lane whose tau is constant.
        train_every: The number of steps between training steps.
        taus: The Polyak coefficients that the update reads.
    """

    def __init__(self, periods: Sequence[int], train_every: int, taus: Tensor) -> None:
        super().__init__(taus)
        self._periods, self._train_every = np.array(periods), train_every

    def bind(self, counters: Ints, is_last_update: bool) -> Call:
        """`is_last_update` says whether the next update is the last one of its training step."""
        arguments = self._periods, self._train_every, counters, is_last_update, self._values
        return CallSequence(functools.partial(_find_copies, *arguments), self._upload_values)


@kernel
def _evaluate_schedules(table: Floats, counters: Ints, values: Floats) -> None:
    for lane in range(len(values)):
        values[lane] = get_schedule_value(table, counters, lane)


@kernel
def _find_copies(
    periods: Ints, train_every: int, counters: Ints, is_last_update: bool, taus: Floats
) -> None:
    for lane in range(len(periods)):
        if periods[lane]:
            steps_until_copy = -counters[lane, STEPS] % periods[lane]
            taus[lane] = is_last_update and steps_until_copy < train_every
