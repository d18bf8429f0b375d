"""Scalar expressions of loop variables. Equal expressions are the same object."""

import math
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

import torch

from qablate.agents.engine.compiler.indices import Axis, Index, Substitution

type Operand = Expression | float

COMPARISONS = ("lt", "le", "eq", "ne")
_FENCE = "arithmetic.fence"  # the identity, across which LLVM does not fuse operations

_instances: WeakValueDictionary[tuple[Any, ...], Expression] = WeakValueDictionary()


class Expression:
    """An operation on `operands`, or one of these leaves.

    "constant" has a `value`. "index" is the int64 value of `index`. "load" reads `buffer` at
    `index` plus its operand, if it has one. "accumulator" is the result of a kernel's reduction.
    """

    operation: str
    dtype: torch.dtype
    operands: tuple[Expression, ...]
    value: Any
    buffer: Any
    index: Index
    axes: frozenset[Axis]  # on which it depends
    depth: int

    def __new__(
        cls,
        operation: str,
        dtype: torch.dtype,
        operands: tuple[Expression, ...] = (),
        value: Any = None,
        buffer: Any = None,
        index: Index = Index(),  # noqa: B008
    ) -> Expression:
        key = (operation, dtype, operands, repr(value), buffer, index)
        if (self := _instances.get(key)) is None:
            self = _instances[key] = super().__new__(cls)
            self.operation, self.dtype, self.operands = operation, dtype, operands
            self.value, self.buffer, self.index = value, buffer, index
            self.axes = frozenset(index.strides).union(*(operand.axes for operand in operands))
            self.depth = 1 + max((operand.depth for operand in operands), default=0)
        return self

    def __add__(self, other: Operand) -> Expression:
        return apply("or" if self.dtype == torch.bool else "add", self, other)

    def __mul__(self, other: Operand) -> Expression:
        return apply("and" if self.dtype == torch.bool else "mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Expression:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expression:
        return apply("sub", other, self)

    def __truediv__(self, other: Operand) -> Expression:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expression:
        return apply("div", other, self)

    def __neg__(self) -> Expression:
        return apply("neg", self) if self.dtype.is_floating_point else 0 - self

    def __abs__(self) -> Expression:
        return apply("fabs", self) if self.dtype.is_floating_point else maximum(self, -self)

    def __and__(self, other: Operand) -> Expression:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expression:
        return apply("or", self, other)

    def __lt__(self, other: Operand) -> Expression:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expression:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expression:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expression:
        return apply("le", other, self)

    def equals(self, other: Operand) -> Expression:
        return apply("eq", self, other)

    def is_nan(self) -> Expression:
        return apply("ne", self, self)

    def cast(self, dtype: torch.dtype) -> Expression:
        if dtype == self.dtype:
            return self
        if self.operation == "constant":
            return create_constant(self.value, dtype)
        return apply("ne", self, 0) if dtype == torch.bool else Expression("cast", dtype, (self,))

    def bitcast(self, dtype: torch.dtype) -> Expression:
        return Expression("bitcast", dtype, (self,))


def create_constant(value: float, dtype: torch.dtype) -> Expression:
    source_dtype = torch.float64 if isinstance(value, float) else torch.int64
    return Expression(
        "constant", dtype, value=torch.tensor(value, dtype=source_dtype).to(dtype).item()
    )


def convert_index(index: Index) -> Expression:
    return Expression("index", torch.int64, index=index)


def apply(operation: str, *operands: Operand) -> Expression:
    """Apply `operation` to operands of one dtype, which Python numbers take from the others."""
    expressions = _convert_operands(operands)
    first, last = expressions[0], expressions[-1]
    if operation in ("add", "mul"):
        identity = int(operation == "mul")
        if identity in (first.value, last.value):
            return first if last.value == identity else last
    is_division = operation == "div" and first.dtype.is_floating_point
    if is_division and last.value and math.frexp(last.value)[0] == 0.5:
        return first * (1 / last.value)  # exact for a power of 2
    return Expression(
        operation, torch.bool if operation in COMPARISONS else first.dtype, expressions
    )


def select(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    operands = _convert_operands((if_true, if_false))
    return Expression("select", operands[0].dtype, (condition, *operands))


def maximum(x: Expression, other: Operand) -> Expression:
    """Propagates NaN, like torch. It is one instruction if `other` is a constant."""
    return select(_include_nan(x < other, other), other, x)


def minimum(x: Expression, other: Operand) -> Expression:
    return select(_include_nan(x > other, other), other, x)


def reduce_pair(reduction: str, total: Expression, item: Expression) -> Expression:
    if reduction in ("max", "min"):
        return maximum(total, item) if reduction == "max" else minimum(total, item)
    return total + item if reduction == "sum" else total * item


def get_identity(reduction: str, dtype: torch.dtype) -> Expression:
    if dtype.is_floating_point:
        low, high = -math.inf, math.inf
    else:
        low, high = (
            (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
    return create_constant({"sum": 0, "prod": 1, "max": low, "min": high}[reduction], dtype)


def list_subexpressions(roots: Iterable[Expression]) -> list[Expression]:
    """Return each distinct subexpression once, after its operands."""
    visited: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in visited:
            for operand in expression.operands:
                visit(operand)
            visited[expression] = None

    for root in roots:
        visit(root)
    return list(visited)


def list_loads(roots: Iterable[Expression]) -> list[Expression]:
    return [x for x in list_subexpressions(roots) if x.operation == "load"]


def rewrite(root: Expression, replace: Callable[[Expression], Expression]) -> Expression:
    """Apply `replace` to each "load" and "index" in `root`, innermost first."""
    results: dict[Expression, Expression] = {}
    for x in list_subexpressions([root]):
        operands = tuple(results[operand] for operand in x.operands)
        result = x
        if x.operation == "le" and _is_relu_of_operand(*operands):
            operands = (operands[0].operands[2], operands[1])  # ReLU's gradient needs no ReLU
        if operands != x.operands:
            result = Expression(x.operation, x.dtype, operands, x.value, x.buffer, x.index)
        results[x] = replace(result) if x.operation in ("load", "index") else result
    return results[root]


def fix_rounding(root: Expression) -> Expression:
    """Decide which products fuse with an addition, so that all copies of `root` are bitwise equal.

    LLVM decides by context. An element could then exceed the maximum that was computed from it.
    """
    results: dict[Expression, Expression] = {}
    for x in list_subexpressions([root]):
        operands = tuple(results[operand] for operand in x.operands)
        result = Expression(x.operation, x.dtype, operands, x.value, x.buffer, x.index)
        if x.operation == "mul" and x.dtype.is_floating_point:
            result = apply(_FENCE, result)
        elif x.operation == _FENCE:  # from an earlier call
            result = operands[0]
        elif x.operation == "add":
            addend, product = sorted(operands, key=lambda y: y.operation == _FENCE)
            if product.operation == _FENCE:
                result = apply("fmuladd", *product.operands[0].operands, addend)
        results[x] = result
    return results[root]


def replace_index(access: Expression, index: Index, buffer: Any = None) -> Expression:
    return Expression(
        access.operation, access.dtype, access.operands, None, buffer or access.buffer, index
    )


def substitute(root: Expression, substitution: Substitution) -> Expression:
    return rewrite(root, lambda x: replace_index(x, x.index.substitute(substitution)))


def _convert_operands(operands: tuple[Operand, ...]) -> tuple[Expression, ...]:
    dtype = next(x.dtype for x in operands if isinstance(x, Expression))
    return tuple(x if isinstance(x, Expression) else create_constant(x, dtype) for x in operands)


def _is_relu_of_operand(x: Expression, bound: Expression) -> bool:
    return x.operation == "select" and x is maximum(x.operands[2], bound) and bound.value == 0


def _include_nan(condition: Expression, operand: Operand) -> Expression:
    if not isinstance(operand, Expression) or not operand.dtype.is_floating_point:
        return condition
    is_number = operand.value is not None and not math.isnan(operand.value)
    return condition if is_number else condition | operand.is_nan()
