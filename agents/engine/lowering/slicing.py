"""Lowerings of operations that move elements to fixed locations, such as concatenation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qablate.agents.engine.compiler.expressions import (
    create_constant,
)
from qablate.agents.engine.compiler.statements import Buffer
from qablate.agents.engine.lowering.values import (
    Value,
    allocate_value,
    define_value,
    register_lowering,
    write_value,
)


def allocate_filled(shape: Sequence[int], dtype: torch.dtype, fill: float = 0) -> Value:
    result = allocate_value(shape, dtype)
    write_value(result, lambda _: create_constant(fill, dtype))
    return result


def pad_value(x: Value, padding: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    """Pad the last dimensions of `x` by (before, after) each. A negative amount crops."""
    if not any(map(any, padding)):
        return x
    padding = [(0, 0)] * (len(x.shape) - len(padding)) + list(padding)
    shape = [size + sum(amounts) for size, amounts in zip(x.shape, padding, strict=True)]
    result = interior = allocate_filled(shape, x.dtype, fill)
    for dim, (before, after) in enumerate(padding):
        size = max(0, x.shape[dim] + min(before, 0) + min(after, 0))
        x, interior = (
            x.narrow(dim, max(-before, 0), size),
            interior.narrow(dim, max(before, 0), size),
        )
    write_value(interior, x.load)
    return result


def allocate_copy(x: Value) -> Value:
    result = allocate_value(x.shape, x.dtype)
    write_value(result, x.load)
    return result


@register_lowering("constant_pad_nd")
def _lower_padding(result: Tensor, x: Value, amounts: list[int], fill: float = 0) -> Value:
    return pad_value(x, list(zip(amounts[-2::-2], amounts[::-2], strict=True)), fill)


@register_lowering("cat")
def _lower_cat(result: Tensor, parts: list[Value], dim: int = 0) -> Value:
    value, start = allocate_value(result.shape, result.dtype), 0
    for part in (part for part in parts if 0 not in part.shape):
        write_value(value.narrow(dim, start, part.shape[dim]), part.load)
        start += part.shape[dim]
    return value


@register_lowering("stack")
def _lower_stack(result: Tensor, parts: list[Value], dim: int = 0) -> Value:
    return _lower_cat(result, [_unsqueeze(part, dim % result.ndim) for part in parts], dim)


def _unsqueeze(x: Value, dim: int) -> Value:
    return x._replace(
        shape=(*x.shape[:dim], 1, *x.shape[dim:]), strides=(*x.strides[:dim], 0, *x.strides[dim:])
    )


def _write_slice(
    destination: Value,
    source: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> Value:
    positions = range(destination.shape[dim])[start:end:step]
    write_value(destination.narrow(dim, positions.start, len(positions), step), source.load)
    return destination


@register_lowering("slice_scatter")
def _lower_slice_scatter(result: Tensor, x: Value, source: Value, *args: Any) -> Value:
    return _write_slice(allocate_copy(x), source, *args)


@register_lowering("slice_backward")
def _lower_slice_backward(result: Tensor, gradient: Value, shape: list[int], *args: Any) -> Value:
    return _write_slice(allocate_filled(shape, result.dtype), gradient, *args)


@register_lowering("select_scatter")
def _lower_select_scatter(result: Tensor, x: Value, source: Value, dim: int, index: int) -> Value:
    position = index % x.shape[dim]
    return _lower_slice_scatter(
        result, x, _unsqueeze(source, dim % result.ndim), dim, position, position + 1
    )


@register_lowering("select_backward")
def _lower_select_backward(
    result: Tensor, gradient: Value, shape: list[int], dim: int, index: int
) -> Value:
    zeros = define_value(shape, lambda _: create_constant(0, result.dtype))
    return _lower_select_scatter(result, zeros, gradient, dim, index)


@register_lowering("as_strided_scatter")
def _lower_strided_scatter(
    result: Tensor, x: Value, source: Value, shape: Any, strides: Any, offset: int | None = None
) -> Value:
    """`strides` and `offset` refer to the storage of `result`, so the copy must have its layout."""
    buffer = Buffer(result.dtype, result.untyped_storage().nbytes() // result.element_size())
    copy = Value(buffer, x.shape, result.stride(), int(result.storage_offset()))
    write_value(copy, x.load)
    offset = copy.offset if offset is None else offset
    write_value(Value(buffer, tuple(shape), tuple(strides), offset), source.load)
    return copy


@register_lowering("flip")
def _lower_flip(result: Tensor, x: Value, dims: list[int]) -> Value:
    for dim in dims if x.shape else ():
        x = x.narrow(dim, x.shape[dim] - 1, x.shape[dim], -1)
    return define_value(x.shape, x.load)
