"""Lowerings of operations that read their indices from a tensor: gathers and scatters.

Native code cannot raise an exception, so an index that is out of range is clamped. Reading a float
at such an index gives NaN, which makes the run diverge instead of continuing with a wrong value.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qablate.agents.engine.compiler.expressions import (
    Expression,
    convert_index,
    create_constant,
    maximum,
    minimum,
    select,
)
from qablate.agents.engine.compiler.indices import Index, create_indices
from qablate.agents.engine.lowering.slicing import allocate_copy, allocate_filled
from qablate.agents.engine.lowering.values import (
    Indices,
    UnsupportedError,
    Value,
    define_value,
    register_lowering,
    replace_item,
    write_elements,
)


def locate_element(
    x: Value, indices: Sequence[Index | Expression]
) -> tuple[Indices, Expression | None]:
    """Split `indices` into affine indices, and an offset for those that are read from a tensor."""
    if not x.shape or 0 in x.shape:
        raise UnsupportedError
    offset = None
    for index, size, stride in zip(indices, x.shape, x.strides, strict=True):
        if isinstance(index, Expression):
            index = index.cast(torch.int64)
            term = minimum(maximum(select(index < 0, index + size, index), 0), size - 1) * stride
            offset = term if offset is None else offset + term
    return [Index() if isinstance(index, Expression) else index for index in indices], offset


def _gather_element(
    x: Value, indices: Sequence[Index | Expression], allows_negative: bool = False
) -> Expression:
    element = x.load(*locate_element(x, indices))
    for index, size in zip(indices, x.shape, strict=True):
        if isinstance(index, Expression) and x.dtype.is_floating_point:
            index = index.cast(torch.int64)
            is_valid = (index >= (-size if allows_negative else 0)) & (index < size)
            element = select(is_valid, element, math.nan)
    return element


def scatter_elements(
    destination: Value,
    shape: Sequence[int],
    locate: Callable[[Indices], Sequence[Index | Expression]],
    function: Callable[[Indices], Expression],
    accumulates: bool = True,
) -> Value:
    """For all `indices` below `shape`, write `function(indices)` at `locate(indices)`."""
    indices = create_indices(shape)
    affine_indices, offset = locate_element(destination, locate(indices))
    target = destination.buffer.load(destination.locate(affine_indices), offset)
    write_elements(target, function(indices), indices, accumulates)
    return destination


def _index_along(
    x: Value, dim: int, index: Value, is_vector: bool
) -> Callable[[Indices], list[Any]]:
    """Map indices to those of `x`, where `index` gives the one for `dim`."""
    if not x.shape or (not is_vector and len(index.shape) != len(x.shape)):
        raise UnsupportedError
    return lambda i: replace_item(i, dim, index.load([i[dim]] if is_vector else i))


@register_lowering("gather")
def _lower_gather(result: Tensor, x: Value, dim: int, index: Value, **_: Any) -> Value:
    locate = _index_along(x, dim, index, is_vector=False)
    return define_value(result.shape, lambda i: _gather_element(x, locate(i)))


@register_lowering("index_select")
def _lower_index_select(result: Tensor, x: Value, dim: int, index: Value) -> Value:
    locate = _index_along(x, dim, index, is_vector=True)
    return define_value(result.shape, lambda i: _gather_element(x, locate(i)))


@register_lowering("scatter")
def _lower_scatter(
    result: Tensor,
    x: Value,
    dim: int,
    index: Value,
    source: Value | float,
    reduce: str | None = None,
) -> Value:
    if reduce not in (None, "add"):
        raise UnsupportedError
    locate = _index_along(x, dim, index, is_vector=False)

    def load_source(indices: Indices) -> Expression:
        return (
            source.load(indices) if isinstance(source, Value) else create_constant(source, x.dtype)
        )

    if index.shape != tuple(replace_item(x.shape, dim, 1)):
        return scatter_elements(allocate_copy(x), index.shape, locate, load_source, bool(reduce))

    # One element per row, as in the gradient of a gather, is a mask that fuses with its readers.
    def compute_element(indices: Indices) -> Expression:
        element, item = x.load(indices), load_source(replace_item(indices, dim, Index()))
        is_selected = convert_index(indices[dim]).equals(index.load(indices).cast(torch.int64))
        return select(is_selected, element + item if reduce else item, element)

    return define_value(x.shape, compute_element)


@register_lowering("scatter_add")
def _lower_scatter_add(result: Tensor, *args: Any) -> Value:
    return _lower_scatter(result, *args, reduce="add")  # type: ignore[misc]


@register_lowering("index_add")
def _lower_index_add(
    result: Tensor, x: Value, dim: int, index: Value, source: Value, alpha: float = 1
) -> Value:
    locate = _index_along(x, dim, index, is_vector=True)
    return scatter_elements(
        allocate_copy(x), source.shape, locate, lambda i: alpha * source.load(i)
    )


@register_lowering("embedding")
def _lower_embedding(result: Tensor, weight: Value, index: Value, *_: Any) -> Value:
    return define_value(
        result.shape, lambda i: _gather_element(weight, [index.load(i[:-1]), i[-1]])
    )


@register_lowering("embedding_dense_backward")
def _lower_embedding_backward(
    result: Tensor, gradient: Value, index: Value, _: int, padding_index: int, is_scaled: bool
) -> Value:
    if is_scaled:
        raise UnsupportedError
    return scatter_elements(
        allocate_filled(result.shape, result.dtype),
        gradient.shape,
        lambda i: [index.load(i[:-1]), i[-1]],
        lambda i: select(index.load(i[:-1]).equals(padding_index), 0, gradient.load(i)),
    )


def _plan_advanced_indexing(
    x: Value, tensors: list[Value | None]
) -> tuple[list[int], Callable[[Indices], list[Any]]]:
    """Return the shape of `x[tensors]`, and the map from its indices to those of `x`."""
    selectors = {dim: tensor for dim, tensor in enumerate(tensors) if tensor is not None}
    if any(tensor.dtype in (torch.bool, torch.uint8) for tensor in selectors.values()):
        raise UnsupportedError
    selected_shape = np.broadcast_shapes(*(tensor.shape for tensor in selectors.values()))
    is_adjacent = max(selectors) - min(selectors) + 1 == len(selectors)
    start = min(selectors) if is_adjacent else 0
    stop = start + len(selected_shape)
    shape = [size for dim, size in enumerate(x.shape) if dim not in selectors]
    shape[start:start] = selected_shape

    def locate(indices: Indices) -> list[Any]:
        others = iter(indices[:start] + indices[stop:])
        return [
            selectors[dim].load(indices[start:stop]) if dim in selectors else next(others)
            for dim in range(len(x.shape))
        ]

    return shape, locate


@register_lowering("index", "_unsafe_index")
def _lower_index(result: Tensor, x: Value, tensors: list[Value | None]) -> Value:
    shape, locate = _plan_advanced_indexing(x, tensors)
    return define_value(shape, lambda i: _gather_element(x, locate(i), allows_negative=True))


@register_lowering("index_put", "_index_put_impl", "_unsafe_index_put")
def _lower_index_put(
    result: Tensor,
    x: Value,
    tensors: list[Value | None],
    source: Value,
    accumulate: bool = False,
    *_: Any,
) -> Value:
    shape, locate = _plan_advanced_indexing(x, tensors)
    if len(source.shape) > len(shape):
        raise UnsupportedError
    return scatter_elements(allocate_copy(x), shape, locate, source.load, accumulate)
