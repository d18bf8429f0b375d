"""Measures this CPU's speed, to scale the time estimate of a dry run."""

import functools
import time
import timeit

import numpy as np
import torch

from qablate.agents.engine.program import bind_program

MATRIX_SIZE = 512
# Of the Zen 3 core on which the cost models were fitted.
_REFERENCE_FLOPS = 96e9
_REFERENCE_INTERPRETER_SECONDS = 7.4e-4


def measure_matmul_flops(repeats: int) -> float:
    """Return the best FLOP/s of the engine's float32 matmul on one core, over `repeats` calls."""
    left, right, product = (torch.ones(1, MATRIX_SIZE, MATRIX_SIZE) for _ in range(3))
    program = bind_program("compiled", torch.mm, (left, right), product)
    multiply = functools.partial(program, np.ones(1, bool))
    # CPU time rather than wall time, because other processes may share the core.
    durations = timeit.repeat(multiply, timer=time.thread_time, number=1, repeat=repeats)
    return 2 * MATRIX_SIZE**3 / min(durations)


def measure_slowdown() -> float:
    """Return the factor that converts `Condition.estimated_seconds` to seconds on this CPU."""
    return _REFERENCE_FLOPS / measure_matmul_flops(repeats=20)


def measure_interpreter_slowdown() -> float:
    """Like `measure_slowdown`, for start-up, which depends on the speed of Python code."""
    statement = "{str(index): [index] for index in range(5000)}"
    durations = timeit.repeat(statement, timer=time.thread_time, number=1, repeat=200)
    return min(durations) / _REFERENCE_INTERPRETER_SECONDS
