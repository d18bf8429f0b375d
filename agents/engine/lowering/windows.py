"""Lowerings of convolution and pooling, in any number of spatial dimensions.

A window is an affine index into the padded input, so a convolution is tiled like a matrix product
and needs no unfolded copy.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qablate.agents.engine.compiler.expressions import Expression, get_identity
from qablate.agents.engine.lowering.indexing import scatter_elements
from qablate.agents.engine.lowering.reductions import find_first_match, reduce_dims
from qablate.agents.engine.lowering.slicing import allocate_filled, pad_value
from qablate.agents.engine.lowering.values import (
    Indices,
    UnsupportedError,
    Value,
    define_reduction,
    define_value,
    register_lowering,
)


class _Windows(NamedTuple):
    """Each field has one entry per spatial dimension."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[tuple[int, int]]

    def locate(self, indices: Indices, offsets: Indices) -> Indices:
        """Return the indices into the padded input of one element of the window at `indices`."""
        rank = len(self.sizes)
        terms = zip(indices[-rank:], self.strides, offsets, self.dilations, strict=True)
        return indices[:-rank] + [i * stride + j * dilation for i, stride, j, dilation in terms]

    def allocate_gradient(self, x: Value) -> tuple[Value, Value]:
        """Return zeros with the shape of the padded `x`, and their view without the padding."""
        rank = len(self.sizes)
        sizes = [n + sum(amounts) for n, amounts in zip(x.shape[-rank:], self.padding, strict=True)]
        padded = interior = allocate_filled([*x.shape[:-rank], *sizes], x.dtype)
        for dim, (before, _) in enumerate(self.padding, -rank):
            interior = interior.narrow(dim, before, x.shape[dim])
        return padded, interior


def _plan_windows(
    x: Value, output_shape: Sequence[int], rank: int, *settings: Sequence[int]
) -> _Windows:
    """`settings` are the sizes, strides, padding and dilations, as torch's operators take them."""
    sizes, strides, padding, dilations = (
        list(items or settings[0]) * (rank // len(items or settings[0])) for items in settings
    )
    amounts = []
    for dim in range(-rank, 0):  # with `ceil_mode`, the last window may exceed the usual padding
        extent = (output_shape[dim] - 1) * strides[dim] + (sizes[dim] - 1) * dilations[dim] + 1
        amounts.append((padding[dim], max(0, extent - padding[dim] - x.shape[dim])))
    return _Windows(sizes, strides, dilations, amounts)


def _split_channels(x: Value, dim: int, group_count: int) -> Value:
    size, stride = x.shape[dim] // group_count, x.strides[dim]
    shape = (*x.shape[:dim], group_count, size, *x.shape[dim + 1 :])
    return x._replace(shape=shape, strides=(*x.strides[:dim], size * stride, *x.strides[dim:]))


def _plan_convolution(
    x: Value, weight: Value, output_shape: Sequence[int], *settings: Any
) -> tuple[_Windows, int]:
    strides, padding, dilations, is_transposed, _, group_count = settings
    if is_transposed:
        raise UnsupportedError
    sizes = weight.shape[2:]
    return _plan_windows(
        x, output_shape, len(sizes), sizes, strides, padding, dilations
    ), group_count


@register_lowering("convolution")
def _lower_convolution(
    result: Tensor, x: Value, weight: Value, bias: Value | None, *settings: Any
) -> Value:
    windows, group_count = _plan_convolution(x, weight, result.shape, *settings)
    inputs = _split_channels(pad_value(x, windows.padding), 1, group_count)
    filters = _split_channels(weight, 0, group_count)

    def compute_term(indices: Indices, terms: Indices) -> Expression:
        sample, group, output, *pixel = indices
        element = inputs.load(windows.locate([sample, group, terms[0], *pixel], terms[1:]))
        return element * filters.load([group, output, *terms])

    shape = [result.shape[0], *filters.shape[:2], *result.shape[2:]]
    total = define_reduction("sum", shape, weight.shape[1:], compute_term).reshape(result.shape)
    if bias is None:
        return total
    return define_value(result.shape, lambda i: total.load(i) + bias.load([i[1]]))


@register_lowering("convolution_backward")
def _lower_convolution_backward(
    result: Any, gradient: Value, x: Value, weight: Value, _: Any, *settings: Any
) -> list[Value]:
    windows, group_count = _plan_convolution(x, weight, gradient.shape, *settings[:-1])
    inputs = _split_channels(pad_value(x, windows.padding), 1, group_count)
    filters = _split_channels(weight, 0, group_count)
    gradients = _split_channels(gradient, 1, group_count)
    rank = len(windows.sizes)

    def compute_weight_term(indices: Indices, terms: Indices) -> Expression:
        (group, output, channel, *offsets), (sample, *pixel) = indices, terms
        element = inputs.load(windows.locate([sample, group, channel, *pixel], offsets))
        return element * gradients.load([sample, group, output, *pixel])

    def compute_window_term(indices: Indices, terms: Indices) -> Expression:
        (sample, group, channel, *pixel), offsets = indices[:-rank], indices[-rank:]
        return gradients.load([sample, group, *terms, *pixel]) * filters.load(
            [group, *terms, channel, *offsets]
        )

    # The gradient of each element of each window, which is then added to the input's gradient.
    shape = [*inputs.shape[:3], *gradient.shape[2:], *windows.sizes]
    window_gradients = define_reduction("sum", shape, filters.shape[1:2], compute_window_term)
    padded, input_gradient = windows.allocate_gradient(x)
    scatter_elements(
        _split_channels(padded, 1, group_count),
        shape,
        lambda i: windows.locate(i[:-rank], i[-rank:]),
        window_gradients.load,
    )
    sizes = [gradient.shape[0], *gradient.shape[2:]]
    weight_gradient = define_reduction("sum", filters.shape, sizes, compute_weight_term)
    bias_gradient = reduce_dims("sum", gradient, [0, *range(2, rank + 2)], gradient.load)
    return [
        input_gradient,
        weight_gradient.reshape(weight.shape),
        bias_gradient.reshape(weight.shape[:1]),
    ]


@register_lowering("max_pool2d_with_indices")
def _lower_max_pool(
    result: Any,
    x: Value,
    sizes: Any,
    strides: Any = (),
    padding: Any = (0,),
    dilations: Any = (1,),
    *_: Any,
) -> list[Value]:
    shape = result[0].shape
    windows = _plan_windows(x, shape, 2, sizes, strides, padding, dilations)
    padded = pad_value(x, windows.padding, get_identity("max", x.dtype).value)
    peaks = define_reduction(
        "max", shape, windows.sizes, lambda i, j: padded.load(windows.locate(i, j))
    )

    def compute_candidate(indices: Indices, offsets: Indices) -> Expression:
        *_, row, column = location = windows.locate(indices, offsets)
        position = (row + -windows.padding[0][0]) * x.shape[-1] + column + -windows.padding[1][0]
        return find_first_match(padded.load(location), peaks.load(indices), position)

    positions = define_reduction("min", shape, windows.sizes, compute_candidate)
    return [peaks, define_value(shape, lambda i: positions.load(i).cast(torch.int64))]


@register_lowering("max_pool2d_with_indices_backward")
def _lower_max_pool_backward(result: Tensor, gradient: Value, x: Value, *settings: Any) -> Value:
    positions, planes = (
        settings[-1],
        allocate_filled([*x.shape[:-2], math.prod(x.shape[-2:])], x.dtype),
    )
    scatter_elements(planes, gradient.shape, lambda i: [*i[:-2], positions.load(i)], gradient.load)
    return planes.reshape(x.shape)


def _plan_average(
    x: Value,
    output_shape: Sequence[int],
    sizes: Any,
    strides: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> tuple[_Windows, int]:
    if not divisor and (ceil_mode or (any(padding) and not count_include_pad)):
        raise UnsupportedError  # the divisor differs between windows
    windows = _plan_windows(x, output_shape, 2, sizes, strides, padding, (1,))
    return windows, divisor or math.prod(windows.sizes)


@register_lowering("avg_pool2d")
def _lower_average_pool(result: Tensor, x: Value, *settings: Any) -> Value:
    windows, divisor = _plan_average(x, result.shape, *settings)
    padded = pad_value(x, windows.padding)
    total = define_reduction(
        "sum", result.shape, windows.sizes, lambda i, j: padded.load(windows.locate(i, j))
    )
    return define_value(result.shape, lambda i: total.load(i) / divisor)


@register_lowering("avg_pool2d_backward")
def _lower_average_pool_backward(
    result: Tensor, gradient: Value, x: Value, *settings: Any
) -> Value:
    windows, divisor = _plan_average(x, gradient.shape, *settings)
    shares = define_value(gradient.shape, lambda i: gradient.load(i) / divisor)
    padded, interior = windows.allocate_gradient(x)
    shape = [*gradient.shape, *windows.sizes]
    scatter_elements(
        padded, shape, lambda i: windows.locate(i[:-2], i[-2:]), lambda i: shares.load(i[:-2])
    )
    return interior


def _get_adaptive_sizes(x: Value, output_shape: Sequence[int]) -> list[int]:
    if any(x.shape[dim] % output_shape[dim] for dim in (-2, -1)):
        raise UnsupportedError  # the size differs between windows
    return [x.shape[dim] // output_shape[dim] for dim in (-2, -1)]


@register_lowering("_adaptive_avg_pool2d")
def _lower_adaptive_pool(result: Tensor, x: Value, _: Any) -> Value:
    return _lower_average_pool(result, x, _get_adaptive_sizes(x, result.shape))


@register_lowering("_adaptive_avg_pool2d_backward")
def _lower_adaptive_pool_backward(result: Tensor, gradient: Value, x: Value) -> Value:
    return _lower_average_pool_backward(result, gradient, x, _get_adaptive_sizes(x, gradient.shape))
