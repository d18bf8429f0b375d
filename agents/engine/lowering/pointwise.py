"""Lowerings of elementwise operations."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from qablate.agents.engine.compiler.expressions import (
    Expression,
    apply,
    create_constant,
    maximum,
    minimum,
    select,
)
from qablate.agents.engine.lowering import elementary
from qablate.agents.engine.lowering.values import (
    LOWERINGS,
    Indices,
    UnsupportedError,
    Value,
    define_value,
    register_lowering,
)


def _divide(x: Expression, y: Expression, rounding_mode: str | None = None) -> Expression:
    if x.dtype.is_floating_point:
        if rounding_mode == "floor":  # x / y may round up to an integer
            remainder = _compute_fmod(x, y)
            quotient = (x - remainder) / y - _is_rounded_up(remainder, y).cast(x.dtype)
            return select(y.equals(0), x / y, apply("round", quotient))
        return apply("trunc", x / y) if rounding_mode else x / y
    quotient = select(y.equals(-1) & (y < 0), -x, x / _avoid_trap(y))
    return (
        quotient - _is_rounded_up(_compute_fmod(x, y), y).cast(x.dtype)
        if rounding_mode == "floor"
        else quotient
    )


def _compute_fmod(x: Expression, y: Expression) -> Expression:
    return apply("fmod", x, y if x.dtype.is_floating_point else _avoid_trap(y))


def _compute_remainder(x: Expression, y: Expression) -> Expression:
    remainder = _compute_fmod(x, y)
    return select(_is_rounded_up(remainder, y), remainder + y, remainder)


def _is_rounded_up(remainder: Expression, y: Expression) -> Expression:
    return ((remainder < 0) & (y > 0)) | ((remainder > 0) & (y < 0))


def _avoid_trap(divisor: Expression) -> Expression:
    """Replace 0 and -1 by 1, because the CPU traps on x / 0 and on the minimum integer / -1."""
    return select((divisor >= 1) | (divisor + 1 < 0) & (divisor < 0), divisor, 1)


def _compute_power(x: Expression, exponent: Expression) -> Expression:
    if exponent.value == 0:
        return create_constant(1, x.dtype)
    if exponent.value in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [x] * int(exponent.value))
    if not x.dtype.is_floating_point:
        raise UnsupportedError
    if exponent.value in (-0.5, -1, -2):
        return 1 / _compute_power(x, create_constant(-exponent.value, x.dtype))
    return apply("sqrt", x) if exponent.value == 0.5 else apply("pow", x, exponent)


def _shift(operation: str, x: Expression, count: Expression) -> Expression:
    if count.value not in range(8 * x.dtype.itemsize):
        raise UnsupportedError
    return apply(operation, x, count)


def _clamp(
    x: Expression, min: Expression | None = None, max: Expression | None = None
) -> Expression:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def _round(operation: str, x: Expression, decimals: Expression | None = None) -> Expression:
    if decimals is not None:
        raise UnsupportedError
    return apply(operation, x) if x.dtype.is_floating_point else x


# Each takes its tensor and number arguments as expressions of one dtype.
FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "add": lambda x, y, alpha=1: x + alpha * y,
    "sub": lambda x, y, alpha=1: x - alpha * y,
    "rsub": lambda x, y, alpha=1: y - alpha * x,
    "mul": operator.mul,
    "div": _divide,
    "floor_divide": functools.partial(_divide, rounding_mode="floor"),
    "fmod": _compute_fmod,
    "remainder": _compute_remainder,
    "pow": _compute_power,
    "neg": operator.neg,
    "abs": lambda x: abs(x) if x.dtype.is_signed else x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "maximum": maximum,
    "minimum": minimum,
    "clamp": _clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "relu": lambda x: maximum(x, 0),
    "threshold_backward": lambda gradient, x, threshold: select(x <= threshold, 0, gradient),
    "sigmoid": lambda x: 1 / (1 + elementary.exp(-x)),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "tanh_backward": lambda gradient, y: gradient * (1 - y * y),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": functools.partial(apply, "xor"),
    "bitwise_not": lambda x: apply("xor", x, -1),
    "logical_and": lambda x, y: x.cast(torch.bool) & y.cast(torch.bool),
    "logical_or": lambda x, y: x.cast(torch.bool) | y.cast(torch.bool),
    "logical_not": lambda x: x.equals(0),
    "isnan": Expression.is_nan,
    **dict.fromkeys(("sign", "sgn"), lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)),
    **dict.fromkeys(("__lshift__", "bitwise_left_shift"), functools.partial(_shift, "shl")),
    **dict.fromkeys(("__rshift__", "bitwise_right_shift"), functools.partial(_shift, "shr")),
    "round": functools.partial(_round, "roundeven"),
    **{name: functools.partial(_round, name) for name in ("floor", "ceil", "trunc")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    **{
        name: functools.partial(apply, name)
        for name in ("eq", "ne", "sqrt", "sin", "cos", "log2", "copysign")
    },
    **{
        name: getattr(elementary, name)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "erfinv")
    },
}


def _lower_function(
    function: Callable[..., Expression], result: Tensor, *args: Any, **kwargs: Any
) -> Value:
    dtype = result.dtype
    if dtype == torch.bool:  # a comparison computes in the dtype of its operands
        examples = [
            torch.empty([0] * bool(x.shape), dtype=x.dtype) if isinstance(x, Value) else x
            for x in args
        ]
        dtype = torch.result_type(examples[0], examples[-1])

    def compute_element(indices: Indices) -> Expression:
        def convert(argument: Any) -> Any:
            return (
                _load_operand(argument, indices, dtype)
                if isinstance(argument, Value | int | float)
                else argument
            )

        return function(*map(convert, args), **{key: convert(x) for key, x in kwargs.items()})

    return define_value(result.shape, compute_element, result.stride())


def _load_operand(operand: Value | float, indices: Indices, dtype: torch.dtype) -> Expression:
    if isinstance(operand, Value):
        return operand.load(indices).cast(dtype)
    return create_constant(operand, dtype)


LOWERINGS.update(
    {name: functools.partial(_lower_function, function) for name, function in FUNCTIONS.items()}
)


@register_lowering("where")
def _lower_where(result: Tensor, condition: Value, *choices: Value | float) -> Value:
    def compute_element(indices: Indices) -> Expression:
        if_true, if_false = (_load_operand(x, indices, result.dtype) for x in choices)
        return select(condition.load(indices).cast(torch.bool), if_true, if_false)

    return define_value(result.shape, compute_element, result.stride())


@register_lowering("masked_fill")
def _lower_masked_fill(result: Tensor, x: Value, mask: Value, fill: Value | float) -> Value:
    return _lower_where(result, mask, fill, x)


@register_lowering("clone", "_to_copy", "convert_element_type")
def lower_copy(result: Tensor, x: Value, *_: Any, **__: Any) -> Value:
    return define_value(result.shape, lambda i: x.load(i).cast(result.dtype), result.stride())


@register_lowering("copy")
def _lower_overwrite(result: Tensor, _: Value, source: Value, *__: Any) -> Value:
    return lower_copy(result, source)
