"""Removes dead statements, and inlines the buffers that are not worth storing."""

import math
from collections import defaultdict

from qablate.agents.engine.compiler.expressions import (
    Expression,
    fix_rounding,
    list_subexpressions,
    substitute,
)
from qablate.agents.engine.compiler.indices import count_iterations
from qablate.agents.engine.compiler.statements import Assignment, Buffer, Statement

MAX_INLINED_DEPTH = 60  # bounds the recursion over expressions
# Each reader recomputes a large buffer that is cheap and this many times larger than its inputs.
MIN_RECOMPUTED_SIZE = 2**15
MIN_RECOMPUTED_EXPANSION = 2
MAX_RECOMPUTED_OPERATIONS = 10
MAX_RECOMPUTED_BROADCAST = 3  # a tile can cover so short an axis, and computes the value once


def inline_buffers(outputs: list[Assignment]) -> list[Statement]:
    """Return the statements that `outputs` need, in order. No buffer is inlined into `outputs`."""
    statements = _list_live_statements(outputs)
    read_counts = _count_reads(statements, outputs)
    inlined: dict[Buffer, Assignment] = {}

    def inline_load(load: Expression) -> Expression:
        if definition := inlined.get(load.buffer):
            return substitute(definition.value, definition.target.index.solve(load.index) or {})
        return load

    results: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Assignment):
            buffer = statement.target.buffer
            is_definition = statement is buffer.definition
            statement = statement.rewrite(inline_load)
            if is_definition and _should_inline(statement, read_counts[buffer]):
                if len(read_counts[buffer]) > 1:
                    statement.value = fix_rounding(statement.value)
                inlined[buffer] = statement
                continue
        results.append(statement)
    return results


def _list_live_statements(outputs: list[Assignment]) -> list[Statement]:
    pending: list[Statement] = list(outputs)
    live = set(pending)
    while pending:
        for buffer in pending.pop().inputs:
            pending += (writer for writer in buffer.writers if writer not in live)
            live.update(buffer.writers)
    return sorted(live, key=lambda statement: statement.serial_number)


def _count_reads(
    statements: list[Statement], outputs: list[Assignment]
) -> dict[Buffer, list[float]]:
    """Return how often each load of a buffer executes, or infinity if it cannot be inlined."""
    counts: dict[Buffer, list[float]] = defaultdict(list)
    for statement in statements:
        if not isinstance(statement, Assignment) or statement in outputs:
            for buffer in statement.inputs:
                counts[buffer].append(math.inf)
            continue
        iteration_count = count_iterations(statement.axes + statement.reduction_axes)
        for load in statement.list_loads():
            if definition := load.buffer.definition:
                is_affine = definition.target.index.solve(load.index) is not None
                counts[load.buffer].append(
                    iteration_count if is_affine and not load.operands else math.inf
                )
    return counts


def _should_inline(definition: Assignment, read_counts: list[float]) -> bool:
    size = definition.target.buffer.size
    if definition.reduction or definition.value.depth > MAX_INLINED_DEPTH:
        return False
    if sum(read_counts) <= size:
        return True
    input_size = sum(count_iterations(load.axes) for load in definition.list_loads())
    operation_count = sum(bool(x.operands) for x in list_subexpressions([definition.value]))
    return (
        max(read_counts) <= MAX_RECOMPUTED_BROADCAST * size
        and size >= max(MIN_RECOMPUTED_SIZE, MIN_RECOMPUTED_EXPANSION * input_size)
        and operation_count <= MAX_RECOMPUTED_OPERATIONS
    )
