"""Checks that a policy trained on one task can act in another."""

import re
import reprlib

import numpy as np

from qablate.task import State, Task

_COMPARED_ATTRIBUTES = (
    "observation_shape",
    "observation_dtype",
    "actions",
    "action_parameter_indices",
    "has_action_mask",
)


def describe_task_difference(expected: Task, actual: Task) -> str | None:
    """Describe the first structural difference between two tasks; None if there is none.

    Bounds may differ: an agent scales by those of its own task, and an environment clips
    parameters to its own.
    """
    for name in _COMPARED_ATTRIBUTES:
        expected_value, actual_value = getattr(expected, name), getattr(actual, name)
        if expected_value != actual_value:
            return (
                f"{name} is {reprlib.repr(actual_value)} instead of {reprlib.repr(expected_value)}"
            )
    return None


def describe_statistics_difference(expected: State, actual: State) -> str | None:
    """Describe the first statistic that two new instances both have with different values."""
    for key in expected:
        if key in actual and not np.array_equal(expected[key], actual[key], equal_nan=True):
            values = (reprlib.repr(state[key].tolist()) for state in (actual, expected))
            name = re.sub(r"\[\d+\]", "", key).replace(":", ".")
            return f"{name} is {' instead of '.join(values)}"
    return None
