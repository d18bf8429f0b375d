"""Reduces numeric `info` values over each episode."""

import functools
import math
import reprlib
from collections.abc import Callable, Mapping

import numpy as np

from qablate.envs.base import Info
from qablate.errors import InputError
from qablate.kernel import kernel
from qablate.task import Floats, Ints, Mask, State, Step

_REDUCTIONS = ("mean", "sum", "last", "min", "max")
_MEAN, _SUM, _LAST, _MIN, _MAX = range(len(_REDUCTIONS))
_STEP_VALUE, _TOTAL, _COUNT, _RESULT = range(4)


class EpisodeMetrics:
    """Accumulates the M keys of `reductions`, which maps each to a name in `_REDUCTIONS`.

    A step without the key, or with None or NaN, is skipped. If a whole episode is, its sum is 0 and
    its other reductions are NaN.

    Attributes:
        step_values: [S, M] values of the current step, which the caller or `read_info` writes.
        results: [S, M] results of each sub-environment's last finished episode.
    """

    def __init__(self, reductions: Mapping[str, str], num_envs: int) -> None:
        self.names = tuple(reductions)
        self._codes = np.array([_REDUCTIONS.index(name) for name in reductions.values()], np.int64)
        self._state = np.zeros((4, num_envs, len(reductions)))
        self.step_values, self.results = self._state[_STEP_VALUE], self._state[_RESULT]
        self.results[:] = np.nan
        # Assigning to a memoryview is faster than to an array, and does not parse strings.
        self._rows = [row.data for row in self.step_values]
        self._columns = list(enumerate(self.names))

    def read_info(self, env_index: int, info: Info) -> None:
        row = self._rows[env_index]
        for column, name in self._columns:
            value = info.get(name, math.nan)
            try:
                row[column] = value
            except TypeError:
                row[column] = _convert_value(name, value)
            if math.isinf(row[column]):
                raise _create_value_error(name, value)

    def bind_accumulator(self, step: Step, active: Mask) -> Callable[[], None]:
        """Return a call that equals `accumulate` on these arrays, and can be compiled."""
        arguments = self._state, self._codes, step.terminated, step.truncated, active
        return functools.partial(_accumulate, *arguments)

    def accumulate(self, step: Step, active: Mask) -> None:
        """Add `step_values` to the episodes in `active`, and finish those that `step` ended."""
        self.bind_accumulator(step, active)()

    def reset(self, env_index: int) -> None:
        """Discard the sub-environment's unfinished episode."""
        self._state[_COUNT, env_index] = 0

    def save(self, env_index: int) -> State:
        return {"metrics": self._state[:, env_index].copy()}

    def restore(self, env_index: int, state: State) -> None:
        self._state[:, env_index] = state["metrics"]


def _convert_value(name: str, value: object) -> float:
    if value is None:
        return math.nan
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
        return float(value.item())
    raise _create_value_error(name, value)


def _create_value_error(name: str, value: object) -> InputError:
    return InputError(
        f"the environment returned info[{name!r}] = {reprlib.repr(value)}, which is listed in "
        "metrics; expected one finite number, or None or NaN for a step without a value"
    )


@kernel
def _accumulate(
    state: Floats, codes: Ints, terminated: Mask, truncated: Mask, active: Mask
) -> None:
    for i in range(len(active)):
        if not active[i]:
            continue
        for j in range(len(codes)):
            code, value = codes[j], state[_STEP_VALUE, i, j]
            total, count = state[_TOTAL, i, j], state[_COUNT, i, j]
            if not math.isnan(value):
                if count == 0 or code == _LAST:
                    total = value
                elif code == _MIN:
                    total = min(total, value)
                elif code == _MAX:
                    total = max(total, value)
                else:
                    total += value
                count += 1
            if terminated[i] or truncated[i]:
                if count == 0:
                    total = 0.0 if code == _SUM else math.nan
                state[_RESULT, i, j] = total / count if code == _MEAN else total
                count = 0
            state[_TOTAL, i, j], state[_COUNT, i, j] = total, count
