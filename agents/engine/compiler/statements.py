"""The compiler's intermediate representation: buffers, and the loop nests that write them."""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from qablate.agents.engine.compiler.expressions import Expression, list_loads, rewrite
from qablate.agents.engine.compiler.indices import Axis, Index

_serial_numbers = itertools.count()


@dataclass(eq=False)
class Buffer:
    """A flat array: an argument of the program, a constant, or a temporary."""

    dtype: torch.dtype
    size: int
    argument_index: int | None = None
    constant: Tensor | None = None
    writers: list[Statement] = field(default_factory=list)
    # If one assignment writes each element once, the compiler may inline it or change its layout.
    definition: Assignment | None = None

    def load(self, index: Index, offset: Expression | None = None) -> Expression:
        operands = () if offset is None else (offset,)
        return Expression("load", self.dtype, operands, buffer=self, index=index)


@dataclass(eq=False)
class Assignment:
    """`target = value` for all `axes`, where `value` is first reduced over `reduction_axes`."""

    target: Expression  # a load of the element to write
    value: Expression
    axes: tuple[Axis, ...]
    reduction: str | None = None  # "sum", "prod", "max" or "min"
    reduction_axes: tuple[Axis, ...] = ()
    accumulates: bool = False  # `target += value`
    serial_number: int = field(default_factory=_serial_numbers.__next__)

    def list_loads(self) -> list[Expression]:
        return list_loads([self.value, *self.target.operands])

    def rewrite(self, replace: Callable[[Expression], Expression]) -> Assignment:
        target, value = rewrite(self.target, replace), rewrite(self.value, replace)
        return dataclasses.replace(self, target=target, value=value)

    @property
    def inputs(self) -> list[Buffer]:
        return [load.buffer for load in self.list_loads()]

    @property
    def outputs(self) -> list[Buffer]:
        return [self.target.buffer]


@dataclass(eq=False)
class TorchCall:
    """An operation without a native form."""

    name: str
    inputs: list[Buffer]
    outputs: list[Buffer]
    bind: Callable[[Callable[[Buffer], Tensor]], Callable[[], Any]]  # given each buffer's memory
    serial_number: int = field(default_factory=_serial_numbers.__next__)


type Statement = Assignment | TorchCall


@dataclass
class Kernel:
    """A loop nest that computes at most one reduction, and then stores functions of it."""

    axes: tuple[Axis, ...]
    stores: list[Assignment]  # without reductions; `accumulator` stands for the result
    reduction: Assignment | None  # whose `target` is `accumulator`

    @property
    def assignments(self) -> list[Assignment]:
        return [self.reduction, *self.stores] if self.reduction else self.stores

    @property
    def inputs(self) -> list[Buffer]:
        return [buffer for assignment in self.assignments for buffer in assignment.inputs]

    @property
    def outputs(self) -> list[Buffer]:
        return [store.target.buffer for store in self.stores]

    def rewrite(self, replace: Callable[[Expression], Expression]) -> Kernel:
        reduction = self.reduction and self.reduction.rewrite(replace)
        return Kernel(self.axes, [store.rewrite(replace) for store in self.stores], reduction)
