"""Detects an environment call that does not return, at no cost per step.

A thread in the worker samples the main thread's stack. A frame that is on the stack in two samples
is one call, so the parent can time it. Native code that holds the GIL stops that thread too; the
parent then has faulthandler dump the stack.
"""

import importlib.util
import itertools
import re
import signal
import sys
import threading
import traceback
from concurrent.futures import BrokenExecutor
from pathlib import Path
from traceback import FrameSummary, StackSummary
from types import FrameType
from typing import Any, NamedTuple

from qablate.experiments.inputs.module_source import get_module_name

SAMPLE_SECONDS = 0.25
DUMP_SIGNAL = signal.SIGURG  # ignored by default, so it is harmless during start-up
DUMP_FILENAME = "stack.txt"  # in the worker's temporary directory
_INTERRUPT_SIGNAL = signal.SIGVTALRM

_COMPILER_PATH = re.compile(r"/(numba/core|llvmlite|torch/_inductor|torch/_dynamo)/")
_WRAPPER_PATH = re.compile(r"/gymnasium/(core|wrappers/.*|envs/registration)\.py$|^<frozen ")


class Sample(NamedTuple):
    """An environment call in progress."""

    call_id: int
    lane_index: int | None  # None if the call belongs to no single lane, or the lane is unknown
    stack: list[tuple[str, int, str]]  # (filename, line number, function), outermost first

    def describe_call(self) -> str:
        """Return the name and location of the outermost frame outside Gymnasium's wrappers."""
        frames = (frame for frame in self.stack if not _WRAPPER_PATH.search(frame[0]))
        filename, line_number, function = next(frames, self.stack[-1])
        return f"{function} ({filename}, line {line_number})"


class EnvironmentTimeout(BrokenExecutor):
    """The worker was killed because an environment call exceeded `timeout` seconds."""

    def __init__(self, sample: Sample, timeout: float) -> None:
        super().__init__(sample, timeout)
        self.sample, self.timeout = sample, timeout

    def __str__(self) -> str:
        return (
            f"the environment call {self.sample.describe_call()} did not return within "
            f"{self.timeout:g} s (timeouts.environment)"
        )

    def format_traceback(self) -> str:
        stack = StackSummary.from_list([FrameSummary(*frame) for frame in self.sample.stack])
        return f"Traceback (most recent call last):\n{''.join(stack.format())}{self}\n"


class StackSampler:
    """Samples the worker's main thread. Create it in that thread, and use it from another."""

    def __init__(self) -> None:
        self._thread_id = threading.get_ident()
        # The reference keeps the frame alive, so no later call can have the same identity.
        self._call_frame: FrameType | None = None
        self._call_id = 0
        self._interrupt: tuple[int, str] | None = None
        signal.signal(_INTERRUPT_SIGNAL, self._raise_timeout)

    def take_sample(self) -> Sample | None:
        """Return the current environment call, or None if there is none or it is compiling."""
        frames = _list_frames(sys._current_frames().get(self._thread_id))
        call_index = _find_call_index(frames)
        call_frame = None if call_index is None else frames[call_index]
        if call_frame is not self._call_frame:
            self._call_frame, self._call_id = call_frame, self._call_id + 1
        if call_index is None:
            return None
        stack = [
            (frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_qualname)
            for frame in frames[call_index:]
        ]
        return Sample(self._call_id, _find_lane_index(frames[:call_index]), stack)

    def interrupt_call(self, call_id: int, message: str) -> None:
        """Raise TimeoutError in the call `call_id`, if it is still in progress."""
        self._interrupt = call_id, message
        signal.pthread_kill(self._thread_id, _INTERRUPT_SIGNAL)

    def _raise_timeout(self, signal_number: int, frame: FrameType | None) -> None:
        call_id, message = self._interrupt or (None, "")
        if call_id == self._call_id and self._call_frame in _list_frames(frame):
            raise TimeoutError(message)


class CallTimer:
    """Times the sampled call in the parent, counting only time when both processes are running."""

    def __init__(self) -> None:
        self.sample: Sample | None = None
        self.call_seconds = 0.0  # between the first and the latest sample of the current call
        self.silent_seconds = 0.0  # since the latest sample

    def advance_clock(self, elapsed: float) -> None:
        """Add `elapsed` seconds, with a cap: a longer gap means that the process was suspended."""
        self.silent_seconds += min(elapsed, 4 * SAMPLE_SECONDS)

    def record_sample(self, sample: Sample | None) -> None:
        is_same_call = sample and self.sample and sample.call_id == self.sample.call_id
        self.call_seconds = self.call_seconds + self.silent_seconds if is_same_call else 0.0
        self.sample, self.silent_seconds = sample, 0.0


def parse_stack_dump(dump: str) -> Sample | None:
    """Return the environment call in faulthandler's `dump`, which lists the main thread last."""
    section = dump.rpartition("(most recent call first)")[2]
    matches = re.findall(r'File "(.*)", line (\d+) in (.*)', section)
    stack = [
        (_unescape_text(file), int(line), _unescape_text(name))
        for file, line, name in matches[::-1]
    ]
    spec: Any = importlib.util.find_spec("qablate.envs")
    envs_directory = Path(spec.origin).parent
    indices = [i for i, frame in enumerate(stack) if envs_directory in Path(frame[0]).parents]
    if not indices or any(_COMPILER_PATH.search(frame[0]) for frame in stack):
        return None
    # A simulator's kernel has no Python frame of its own.
    return Sample(0, None, stack[indices[-1] + 1 :] or stack[-1:])


def _unescape_text(text: str) -> str:
    return re.sub(
        r"\\(?:x(\w{2})|u(\w{4})|U(\w{8}))", lambda match: chr(int(match[0][2:], 16)), text
    )


def _list_frames(innermost: FrameType | None) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def _is_adapter_frame(frame: FrameType) -> bool:
    return get_module_name(frame).startswith("qablate.envs.")


def _find_call_index(frames: list[FrameType]) -> int | None:
    """Return the index of the first third-party frame below `qablate.envs`, unless compiling."""
    if any(_COMPILER_PATH.search(frame.f_code.co_filename) for frame in frames):
        return None
    is_below_adapter = False
    for index, frame in enumerate(frames):
        is_below_adapter = is_below_adapter or _is_adapter_frame(frame)
        package = get_module_name(frame).partition(".")[0]
        if is_below_adapter and package != "qablate" and package not in sys.stdlib_module_names:
            return index
    return None


def _find_lane_index(frames: list[FrameType]) -> int | None:
    """Infer the lane from local variables, because publishing it would cost time at every step.

    If the caller of the BatchedEnv has a `lane`, use its index. Otherwise use the BatchedEnv's
    `env_index`, since each of the `runs` in `train_stack` has an equal block of sub-environments.
    """
    callers = list(itertools.takewhile(lambda frame: not _is_adapter_frame(frame), frames))
    if isinstance(index := getattr(callers[-1].f_locals.get("lane"), "index", None), int):
        return index
    runs = next(filter(None, (frame.f_locals.get("runs") for frame in callers)), None)
    for frame in frames[len(callers) :]:
        env_index, env = frame.f_locals.get("env_index"), frame.f_locals.get("self")
        num_envs = len(getattr(env, "observations", ()))
        if runs and num_envs and isinstance(env_index, int):
            return env_index * len(runs) // num_envs
    return None
