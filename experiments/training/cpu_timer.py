"""Attributes a stack's CPU time to activities and lanes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from numba.core import event

from qablate.experiments.training.lane import Lane


class CpuTimer(event.Listener):
    """Adds CPU time to `Lane.cpu_seconds`, divided equally among the lanes that used it.

    numba compiles or loads a kernel at its first call, which may be in any activity. That time is
    attributed to "start_up".
    """

    def __init__(self) -> None:
        self._interval_start = time.process_time()
        self._compile_seconds = 0.0  # since `_interval_start`
        self._compiler_depth = 0

    def track_compilation(self) -> AbstractContextManager[Any]:
        return event.install_listener("numba:compiler_lock", self)

    def record_interval(self, activity: str, lanes: Sequence[Lane]) -> None:
        """Attribute to `activity` all the time since the previous call that is unattributed."""
        start, self._interval_start = self._interval_start, time.process_time()
        activity_seconds = self._interval_start - start - self._compile_seconds
        for lane in lanes:
            lane.cpu_seconds[activity] += activity_seconds / len(lanes)
            lane.cpu_seconds["start_up"] += self._compile_seconds / len(lanes)
        self._compile_seconds = 0.0

    @contextmanager
    def time_block(self, activity: str, lanes: Sequence[Lane]) -> Iterator[None]:
        """Attribute the block to `activity`. The time before it remains in the open interval."""
        pending_seconds = time.process_time() - self._interval_start
        pending_compile_seconds, self._compile_seconds = self._compile_seconds, 0.0
        self._interval_start += pending_seconds
        yield
        self.record_interval(activity, lanes)
        self._interval_start -= pending_seconds
        self._compile_seconds = pending_compile_seconds

    def on_start(self, _: Any) -> None:
        if not self._compiler_depth:
            self._compile_seconds -= time.process_time()
        self._compiler_depth += 1

    def on_end(self, _: Any) -> None:
        self._compiler_depth -= 1
        if not self._compiler_depth:
            self._compile_seconds += time.process_time()
