"""Tensors as strided views of buffers, and the constructors that lowerings use."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from qablate.agents.engine.compiler.expressions import (
    Expression,
    get_identity,
    reduce_pair,
    substitute,
)
from qablate.agents.engine.compiler.indices import (
    Index,
    combine_indices,
    compute_contiguous_strides,
    count_iterations,
    create_indices,
    get_axes,
)
from qablate.agents.engine.compiler.statements import Assignment, Buffer

type Indices = list[Index]

MAX_UNROLLED_REDUCTION = 3  # a reduction of up to this many terms is an elementwise expression

LOWERINGS: dict[str, Callable[..., Any]] = {}
"""By operator name. Each takes the example result, then the arguments with tensors as `Value`s."""


class UnsupportedError(Exception):
    """These arguments have no native form, so the operation must run through torch."""


def register_lowering[Function: Callable[..., Any]](*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


class Value(NamedTuple):
    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    def locate(self, indices: Sequence[Index]) -> Index:
        """Return the flat index of an element, with `indices` broadcast as in torch."""
        own_indices = indices[len(indices) - len(self.shape) :]
        strides = [0 if n == 1 else x for n, x in zip(self.shape, self.strides, strict=True)]
        return combine_indices(own_indices, strides, self.offset)

    def load(self, indices: Sequence[Index], offset: Expression | None = None) -> Expression:
        """Read the element at `indices`, or `offset` elements after it. Copies are bypassed."""
        index, definition = self.locate(indices), self.buffer.definition
        if (
            offset is None
            and definition
            and not (definition.reduction or definition.value.operands)
        ):
            solution = definition.target.index.solve(index)
            if solution is not None or not definition.value.axes:
                return substitute(definition.value, solution or {})
        return self.buffer.load(index, offset)

    def reshape(self, shape: Sequence[int]) -> Value:
        """Requires contiguous strides."""
        return Value(self.buffer, tuple(shape), compute_contiguous_strides(shape), self.offset)

    def narrow(self, dim: int, start: int, size: int, step: int = 1) -> Value:
        shape = replace_item(self.shape, dim, size)
        strides = replace_item(self.strides, dim, self.strides[dim] * step)
        return Value(
            self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[dim]
        )


def allocate_value(
    shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] | None = None
) -> Value:
    strides = compute_contiguous_strides(shape) if strides is None else strides
    size = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return Value(Buffer(dtype, size if math.prod(shape) else 0), tuple(shape), tuple(strides))


def define_value(
    shape: Sequence[int],
    function: Callable[[Indices], Expression],
    strides: Sequence[int] | None = None,
) -> Value:
    """Return the tensor whose element at each `indices` is `function(indices)`."""
    indices = create_indices(shape)
    expression = function(indices)
    used_shape = [
        n if expression.axes & index.strides.keys() else 1
        for n, index in zip(shape, indices, strict=True)
    ]
    if expression.operands and used_shape != list(shape):
        # Compute each distinct element once, and broadcast the result.
        expression = define_value(used_shape, function).load(indices)
    return _create_definition(allocate_value(shape, expression.dtype, strides), indices, expression)


def define_reduction(
    reduction: str,
    shape: Sequence[int],
    sizes: Sequence[int],
    function: Callable[[Indices, Indices], Expression],
) -> Value:
    """Return the tensor that reduces `function(indices, terms)` over all `terms` below `sizes`."""
    indices, terms = create_indices(shape), create_indices(sizes)
    expression = function(indices, terms)

    def unroll_reduction(indices: Indices) -> Expression:
        items = [
            function(indices, [Index(offset=i) for i in term])
            for term in itertools.product(*map(range, sizes))
        ] or [get_identity(reduction, expression.dtype)]
        return functools.reduce(functools.partial(reduce_pair, reduction), items)

    if math.prod(sizes) <= MAX_UNROLLED_REDUCTION:
        return define_value(shape, unroll_reduction)
    value = _create_definition(allocate_value(shape, expression.dtype), indices, expression)
    assert value.buffer.definition
    value.buffer.definition.reduction = reduction
    value.buffer.definition.reduction_axes = get_axes(terms)
    return value


def write_elements(
    target: Expression, value: Expression, indices: Indices, accumulates: bool = False
) -> None:
    """Append `target = value`, for all `indices`, to the writers of an allocated buffer."""
    if count_iterations(axes := get_axes(indices)):
        assignment = Assignment(target, value.cast(target.dtype), axes, accumulates=accumulates)
        target.buffer.writers.append(assignment)


def write_value(destination: Value, function: Callable[[Indices], Expression]) -> None:
    indices = create_indices(destination.shape)
    write_elements(destination.buffer.load(destination.locate(indices)), function(indices), indices)


def replace_item[Item](items: Sequence[Item], position: int, item: Item) -> list[Item]:
    result = list(items)
    result[position] = item
    return result


def _create_definition(value: Value, indices: Indices, expression: Expression) -> Value:
    buffer = value.buffer
    buffer.definition = Assignment(
        buffer.load(value.locate(indices)), expression, get_axes(indices)
    )
    if buffer.size:
        buffer.writers.append(buffer.definition)
    return value
