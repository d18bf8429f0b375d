"""Fuses assignments that iterate over the same elements into kernels, and orders the kernels.

This makes the bias and the activation an epilogue of their matrix product, and an optimizer step
one loop that updates its arguments in place.
"""

import dataclasses
import graphlib
import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import TypeGuard

from qablate.agents.engine.compiler.expressions import Expression, list_loads, replace_index
from qablate.agents.engine.compiler.indices import Substitution, count_iterations, get_axes
from qablate.agents.engine.compiler.statements import (
    Assignment,
    Buffer,
    Kernel,
    Statement,
    TorchCall,
)

MAX_FUSED_STATEMENTS = 16  # bounds the code size and the register pressure


@dataclass(eq=False)
class _Group:
    positions: list[int]  # of its statements
    members: int  # `positions` as a bit set
    ancestors: int  # the bit set of all statements that must run earlier


def fuse_statements(statements: list[Statement]) -> list[Kernel | TorchCall]:
    """Return kernels that are equivalent to `statements`, in which arguments are written last."""
    fuser = _Fuser(statements)
    edges = [(i, position) for position, sources in enumerate(fuser.predecessors) for i in sources]
    # Reductions come last, when it is known what they would be fused with.
    for edge in sorted(edges, key=lambda edge: bool(getattr(statements[edge[0]], "reduction", 0))):
        fuser.try_to_fuse(*edge)
    groups = [[fuser.statements[i] for i in group.positions] for group in fuser.sort_groups()]
    external_inputs = set()
    for group in groups:
        outputs = {buffer for statement in group for buffer in statement.outputs}
        external_inputs.update({x for statement in group for x in statement.inputs} - outputs)
    return [
        group[0] if isinstance(group[0], TorchCall) else _create_kernel(group, external_inputs)  # type: ignore[arg-type]
        for group in groups
    ]


class _Fuser:
    def __init__(self, statements: list[Statement]) -> None:
        self.statements = list(statements)  # those of one group share their axes
        self.predecessors: list[list[int]] = []
        self._groups: list[_Group] = []
        readers: dict[Buffer, list[int]] = defaultdict(list)
        last_writers: dict[Buffer, int] = {}
        for position, statement in enumerate(statements):
            inputs, outputs = statement.inputs, statement.outputs
            predecessors = {last_writers[x] for x in inputs + outputs if x in last_writers}
            predecessors.update(*(readers[buffer] for buffer in outputs))
            self.predecessors.append(sorted(predecessors, reverse=True))
            ancestors = 0
            for predecessor in predecessors:
                ancestors |= self._groups[predecessor].ancestors | 1 << predecessor
            self._groups.append(_Group([position], 1 << position, ancestors))
            last_writers |= dict.fromkeys(outputs, position)
            for buffer in inputs:
                readers[buffer].append(position)

    def try_to_fuse(self, producer: int, consumer: int) -> None:
        first, second = self._groups[producer], self._groups[consumer]
        positions = sorted(first.positions + second.positions)
        if first is second or len(positions) > MAX_FUSED_STATEMENTS:
            return
        aligned = self._align_axes(producer, consumer)
        if aligned is None or self._has_indirect_dependency(first, second):
            return
        if not _can_share_loops([aligned.get(i, self.statements[i]) for i in positions]):  # type: ignore[arg-type]
            return
        members = first.members | second.members
        fused = _Group(positions, members, (first.ancestors | second.ancestors) & ~members)
        for position in positions:
            self.statements[position] = aligned.get(position, self.statements[position])
            self._groups[position] = fused
        for group in self._groups:
            if group.ancestors & members:
                group.ancestors |= members | fused.ancestors

    def sort_groups(self) -> list[_Group]:
        """Stay close to the traced order, in which a value tends to be read while it is cached."""
        starts = [group.positions[0] for group in self._groups]
        sorter = graphlib.TopologicalSorter[int]()
        for start, predecessors in zip(starts, self.predecessors, strict=True):
            sorter.add(start, *{starts[i] for i in predecessors} - {start})
        sorter.prepare()
        ready: list[int] = []
        order = []
        while sorter.is_active():
            for start in sorter.get_ready():
                heapq.heappush(ready, start)
            order.append(heapq.heappop(ready))
            sorter.done(order[-1])
        return [self._groups[start] for start in order]

    def _align_axes(self, producer: int, consumer: int) -> dict[int, Assignment] | None:
        """Rewrite one of the two groups in terms of the other's axes, if `consumer` reads each
        element of `producer` once."""
        writer, reader = self.statements[producer], self.statements[consumer]
        if not (_is_fusible(writer) and _is_fusible(reader)):
            return None
        buffer = writer.target.buffer
        if reader.reduction or count_iterations(reader.axes) != buffer.size:
            return None
        load = next((load for load in reader.list_loads() if load.buffer is buffer), None)
        if load is None or load.axes != set(reader.axes) or not load.index.is_dense():
            return None
        for position, index, other in (
            (consumer, load.index, writer.target.index),
            (producer, writer.target.index, load.index),
        ):
            if (solution := index.solve(other)) is not None:
                positions = self._groups[position].positions
                return {i: _substitute_axes(self.statements[i], solution) for i in positions}  # type: ignore[arg-type]
        return None

    def _has_indirect_dependency(self, first: _Group, second: _Group) -> bool:
        members, ancestors = first.members | second.members, first.ancestors | second.ancestors
        return any(
            group.members & ancestors & ~members and group.ancestors & members
            for group in self._groups
        )


def _is_fusible(statement: Statement) -> TypeGuard[Assignment]:
    if isinstance(statement, TorchCall):
        return False
    buffer = statement.target.buffer
    return buffer.definition is not None or buffer.argument_index is not None


def _substitute_axes(assignment: Assignment, solution: Substitution) -> Assignment:
    result = assignment.rewrite(lambda x: replace_index(x, x.index.substitute(solution)))
    result.axes = get_axes([result.target.index])
    return result


def _can_share_loops(group: list[Assignment]) -> bool:
    """Each iteration must read only its own elements of the buffers that `group` writes.

    An in-place update is kept out of reductions, because it is faster as one sequential pass. So
    is a gather at an index that `group` computes, because an accumulator has no axes to vary with.
    """
    targets = {assignment.target.buffer: assignment.target for assignment in group}
    reduction_count = sum(bool(assignment.reduction) for assignment in group)
    offsets = [x for assignment in group for load in assignment.list_loads() for x in load.operands]
    if reduction_count and any(load.buffer in targets for load in list_loads(offsets)):
        return False
    return reduction_count <= 1 and all(
        load is targets[load.buffer]
        and not assignment.reduction
        and not (reduction_count and load.buffer.argument_index is not None)
        for assignment in group
        for load in assignment.list_loads()
        if load.buffer in targets
    )


def _create_kernel(group: list[Assignment], external_inputs: set[Buffer]) -> Kernel:
    """Forward the values of temporaries, and store only those that other kernels read."""
    kernel = Kernel(group[0].axes, [], None)
    values: dict[Expression, Expression] = {}
    for assignment in group:
        assignment = assignment.rewrite(lambda load: values.get(load, load))
        target = assignment.target
        if assignment.reduction:
            accumulator = Expression("accumulator", target.dtype)
            kernel.reduction = dataclasses.replace(assignment, target=accumulator)
            assignment = Assignment(target, accumulator, assignment.axes)
        if target.buffer.definition:
            values[target] = assignment.value
        if target.buffer in external_inputs or not target.buffer.definition:
            kernel.stores.append(assignment)
    return kernel
