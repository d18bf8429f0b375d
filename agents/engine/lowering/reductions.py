"""Lowerings of reductions and matrix products."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qablate.agents.engine.compiler.expressions import Expression, convert_index, select
from qablate.agents.engine.compiler.indices import (
    Index,
    combine_indices,
    compute_contiguous_strides,
)
from qablate.agents.engine.lowering import elementary
from qablate.agents.engine.lowering.values import (
    LOWERINGS,
    Indices,
    UnsupportedError,
    Value,
    define_reduction,
    define_value,
    register_lowering,
    replace_item,
)

type Dims = Sequence[int] | int | None

MAX_CUMSUM_SIZE = 128  # the native form takes quadratic time


def reduce_dims(
    reduction: str, x: Value, dims: Dims, function: Callable[[Indices], Expression]
) -> Value:
    """Reduce `function` over `dims` of the shape of `x`. The result keeps them, with size 1."""
    reduced_dims = _normalize_dims(x, dims)
    shape = [1 if dim in reduced_dims else size for dim, size in enumerate(x.shape)]
    sizes = [size if dim in reduced_dims else 1 for dim, size in enumerate(x.shape)]
    return define_reduction(
        reduction,
        shape,
        sizes,
        lambda indices, terms: function([i + j for i, j in zip(indices, terms, strict=True)]),
    )


def find_first_match(element: Expression, extremum: Expression, position: Index) -> Expression:
    """The minimum of this over all positions is the first position of `extremum`, or of a NaN."""
    is_match = element.equals(extremum) | element.is_nan()
    return select(is_match, convert_index(position).cast(torch.int32), torch.iinfo(torch.int32).max)


def _normalize_dims(x: Value, dims: Dims) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return sorted(dim % len(x.shape) for dim in dims if x.shape)


def _count_terms(x: Value, dims: Dims) -> int:
    return math.prod(x.shape[dim] for dim in _normalize_dims(x, dims))


def _lower_reduction(
    reduction: str, result: Tensor, x: Value, dim: Dims = None, *_: Any, **__: Any
) -> Value:
    return reduce_dims(reduction, x, dim, lambda i: x.load(i).cast(result.dtype)).reshape(
        result.shape
    )


def _lower_truth_reduction(
    reduction: str, result: Tensor, x: Value, dim: Dims = None, *_: Any
) -> Value:
    if result.dtype != torch.bool:
        raise UnsupportedError
    return _lower_reduction(reduction, result, x, dim)


def _lower_argument(reduction: str, result: Tensor, x: Value, dim: Dims = None, *_: Any) -> Value:
    return _find_extremum(reduction, x, dim)[1].reshape(result.shape)


def _lower_extremum(reduction: str, result: Any, x: Value, dim: Any = None, *_: Any) -> Any:
    if isinstance(dim, Value):
        return LOWERINGS[f"{reduction}imum"](result, x, dim)
    if dim is None:
        return _lower_reduction(reduction, result, x)
    return [value.reshape(result[0].shape) for value in _find_extremum(reduction, x, dim)]


def _find_extremum(reduction: str, x: Value, dim: Dims) -> tuple[Value, Value]:
    dims = _normalize_dims(x, dim)
    strides = compute_contiguous_strides([x.shape[dim] for dim in dims])
    extremum = reduce_dims(reduction, x, dims, x.load)

    def compute_candidate(indices: Indices) -> Expression:
        position = combine_indices([indices[dim] for dim in dims], strides)
        return find_first_match(x.load(indices), extremum.load(indices), position)

    positions = reduce_dims("min", x, dims, compute_candidate)
    return extremum, define_value(positions.shape, lambda i: positions.load(i).cast(torch.int64))


for _name, _lowering, _reduction in [
    ("sum", _lower_reduction, "sum"),
    ("prod", _lower_reduction, "prod"),
    ("amax", _lower_reduction, "max"),
    ("amin", _lower_reduction, "min"),
    ("any", _lower_truth_reduction, "sum"),
    ("all", _lower_truth_reduction, "prod"),
    ("argmax", _lower_argument, "max"),
    ("argmin", _lower_argument, "min"),
    ("max", _lower_extremum, "max"),
    ("min", _lower_extremum, "min"),
]:
    LOWERINGS[_name] = functools.partial(_lowering, _reduction)


def _compute_mean(
    x: Value, dims: Dims, function: Callable[[Indices], Expression], correction: float = 0
) -> Value:
    total = reduce_dims("sum", x, dims, function)
    return define_value(
        total.shape, lambda i: total.load(i) / max(0, _count_terms(x, dims) - correction)
    )


@register_lowering("mean")
def _lower_mean(result: Tensor, x: Value, dim: Dims = None, *_: Any, **__: Any) -> Value:
    return _compute_mean(x, dim, lambda i: x.load(i).cast(result.dtype)).reshape(result.shape)


@register_lowering("var_mean")
def _lower_var_mean(
    result: Any, x: Value, dim: Dims = None, *, correction: float | None = None, **_: Any
) -> list[Value]:
    mean = _compute_mean(x, dim, x.load)

    def compute_square(indices: Indices) -> Expression:
        deviation = x.load(indices) - mean.load(indices)
        return deviation * deviation

    variance = _compute_mean(x, dim, compute_square, 1 if correction is None else correction)
    return [variance.reshape(result[0].shape), mean.reshape(result[0].shape)]


@register_lowering("var")
def _lower_var(result: Tensor, *args: Any, **kwargs: Any) -> Value:
    return _lower_var_mean([result], *args, **kwargs)[0]


@register_lowering("std")
def _lower_std(result: Tensor, *args: Any, **kwargs: Any) -> Value:
    return LOWERINGS["sqrt"](result, _lower_var(result, *args, **kwargs))


@register_lowering("linalg_vector_norm")
def _lower_norm(
    result: Tensor, x: Value, order: float = 2, dim: Dims = None, *_: Any, **__: Any
) -> Value:
    if order not in (1, 2, math.inf):
        raise UnsupportedError

    def compute_term(indices: Indices) -> Expression:
        element = x.load(indices).cast(result.dtype)
        return element * element if order == 2 else abs(element)

    total = reduce_dims("max" if order == math.inf else "sum", x, dim, compute_term).reshape(
        result.shape
    )
    return LOWERINGS["sqrt"](result, total) if order == 2 else total


def _compute_exponentials(x: Value, dim: int) -> tuple[Value, Value, Value]:
    """Return the maximum of `x` over `dim`, exp(x - maximum), and the sum of that over `dim`."""
    peak = reduce_dims("max", x, dim, x.load)
    exponentials = define_value(x.shape, lambda i: elementary.exp(x.load(i) - peak.load(i)))
    return peak, exponentials, reduce_dims("sum", x, dim, exponentials.load)


@register_lowering("_softmax")
def _lower_softmax(result: Tensor, x: Value, dim: int, _: bool) -> Value:
    _peak, exponentials, total = _compute_exponentials(x, dim)
    factor = define_value(total.shape, lambda i: 1 / total.load(i))
    return define_value(x.shape, lambda i: exponentials.load(i) * factor.load(i))


@register_lowering("_log_softmax")
def _lower_log_softmax(result: Tensor, x: Value, dim: int, _: bool) -> Value:
    peak, _exponentials, total = _compute_exponentials(x, dim)
    log_total = define_value(total.shape, lambda i: elementary.log(total.load(i)))
    return define_value(x.shape, lambda i: x.load(i) - peak.load(i) - log_total.load(i))


@register_lowering("_log_softmax_backward_data")
def _lower_log_softmax_backward(
    result: Tensor, gradient: Value, y: Value, dim: int, _: Any
) -> Value:
    total = reduce_dims("sum", gradient, dim, gradient.load)
    return define_value(
        y.shape, lambda i: gradient.load(i) - elementary.exp(y.load(i)) * total.load(i)
    )


@register_lowering("cumsum")
def _lower_cumsum(result: Tensor, x: Value, dim: int, **_: Any) -> Value:
    if not x.shape or x.shape[dim] > MAX_CUMSUM_SIZE:
        raise UnsupportedError

    def compute_term(indices: Indices, terms: Indices) -> Expression:
        element = x.load(replace_item(indices, dim, terms[0])).cast(result.dtype)
        last, position = (convert_index(i).cast(torch.int32) for i in (indices[dim], terms[0]))
        return select(position <= last, element, 0)

    return define_reduction("sum", x.shape, [x.shape[dim]], compute_term)


@register_lowering("mm", "bmm")
def _lower_matmul(result: Tensor, left: Value, right: Value) -> Value:
    def compute_term(indices: Indices, terms: Indices) -> Expression:
        *batch, row, column = indices
        return left.load([*batch, row, *terms]) * right.load([*batch, *terms, column])

    return define_reduction("sum", result.shape, left.shape[-1:], compute_term)


@register_lowering("mv", "dot")
def _lower_vector_product(result: Tensor, left: Value, right: Value) -> Value:
    return reduce_dims("sum", left, -1, lambda i: left.load(i) * right.load(i)).reshape(
        result.shape
    )


@register_lowering("addmm", "baddbmm")
def _lower_addmm(
    result: Tensor, addend: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1
) -> Value:
    product = _lower_matmul(result, left, right)
    return define_value(
        result.shape, lambda i: alpha * product.load(i) + (beta * addend.load(i) if beta else 0)
    )
