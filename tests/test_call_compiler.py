"""A compiled call must behave like the same call in Python."""

import functools
import sys
import time
from typing import NamedTuple

import numpy as np
import pytest

from qablate.call_compiler import CompiledCall
from qablate.calls import CallSequence, ConditionalCall, RepeatedCall
from qablate.kernel import kernel


class Operands(NamedTuple):
    matrix: object
    scalars: tuple


@kernel
def add_operands(operands, is_enabled, total):
    if total[0] < 0:
        raise ValueError("total must not be negative")
    if is_enabled:
        count, scale, offset = operands.scalars
        total[0] += count * scale * operands.matrix[1, 2] + offset + operands.matrix.shape[1]
    return total[0] >= 100


def bind_addition(total, is_enabled=True):
    """Adds -2 * -0.25 * 10 + 2 + 3 = 10, through a strided view."""
    matrix = np.arange(12, dtype=np.int32).reshape(2, 6)[:, ::2]
    operands = Operands(matrix, (-2, -0.25, np.float32(2)))
    return functools.partial(add_operands, operands, is_enabled, total)


@pytest.mark.parametrize("wrap", [lambda call: call, CompiledCall], ids=["python", "compiled"])
def test_control_flow_and_arguments(wrap):
    total, mask, seen_totals = np.zeros(1), np.zeros(11, bool), []
    add = bind_addition(total)
    call = wrap(
        CallSequence(
            RepeatedCall(3, add),
            RepeatedCall(0, add),
            bind_addition(total, is_enabled=False),
            ConditionalCall(mask, CallSequence(add, lambda: seen_totals.append(total[0]))),
        )
    )
    call()
    assert (total[0], seen_totals) == (30, [])
    mask[-1] = True
    call()
    assert (total[0], seen_totals) == (70, [70])


def test_a_loop_ends_at_its_stop_condition_or_its_duration():
    total = np.zeros(1)
    assert CompiledCall(CallSequence(), bind_addition(total))(60 * 10**9)
    assert total[0] == 100

    run_loop = CompiledCall(CallSequence(), bind_addition(np.zeros(1), is_enabled=False))
    assert not run_loop()
    start_time = time.monotonic()
    assert not run_loop(20 * 10**6)
    assert time.monotonic() - start_time >= 0.02


@pytest.mark.parametrize(
    ("failing_call", "error_type", "message"),
    [
        (bind_addition(-np.ones(1)), ValueError, "total must not be negative"),
        (lambda: {}["key"], KeyError, "key"),
    ],
)
def test_an_exception_propagates_and_skips_the_remaining_calls(failing_call, error_type, message):
    total = np.zeros(1)
    with pytest.raises(error_type, match=message):
        CompiledCall(CallSequence(bind_addition(total), failing_call, bind_addition(total)))()
    assert total[0] == 10


def test_the_result_of_a_python_call_is_released():
    result = object()
    call, reference_count = CompiledCall(RepeatedCall(5, lambda: result)), sys.getrefcount(result)
    call()
    assert sys.getrefcount(result) == reference_count
