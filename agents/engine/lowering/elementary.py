"""Elementary functions as polynomials, which vectorize where calls of the C library do not.

They are accurate to a few units in the last place of float32. float64 uses the C library.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.polynomial import Chebyshev, chebyshev, polynomial

from qablate.agents.engine.compiler.expressions import Expression, apply, maximum, minimum, select
from qablate.agents.engine.lowering.values import UnsupportedError

MANTISSA_BITS, EXPONENT_BIAS = 23, 127
LN_2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
LN_2_LOW = math.log(2) - LN_2_HIGH
ERF_SATURATION = 4  # beyond this, erf rounds to 1
SQRT_HALF_BITS = 0x3F3504F3


def exp(x: Expression) -> Expression:
    if x.dtype != torch.float32:
        return apply("exp", x)
    exponent, fraction = _split_exponential(minimum(maximum(x, -104), 89))
    half = apply("shr", exponent, 1)  # two factors, because 2**exponent may be out of range
    return (1 + fraction) * _create_power_of_2(half) * _create_power_of_2(exponent - half)


def expm1(x: Expression) -> Expression:
    return select(x > 20, exp(x), _compute_bounded_expm1(maximum(x, -20)))


def tanh(x: Expression) -> Expression:
    if x.dtype != torch.float32:
        return apply("tanh", x)
    growth = _compute_bounded_expm1(2 * minimum(abs(x), 10))
    return apply("copysign", growth / (growth + 2), x)


def log(x: Expression) -> Expression:
    """log(2**e * m) = e log(2) + 2 atanh((m - 1) / (m + 1)), with m in [sqrt(1/2), sqrt(2))."""
    if x.dtype != torch.float32:
        return apply("log", x)
    is_subnormal = x < torch.finfo(x.dtype).tiny
    bits = select(is_subnormal, x * 2.0**MANTISSA_BITS, x).bitcast(torch.int32)
    shift = apply("shr", bits - SQRT_HALF_BITS, MANTISSA_BITS)
    mantissa = (bits - apply("shl", shift, MANTISSA_BITS)).bitcast(x.dtype)
    exponent = select(is_subnormal, shift - MANTISSA_BITS, shift).cast(x.dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _evaluate_polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)])
    result = select(x < math.inf, exponent * math.log(2) + series, x)
    return select(x < 0, math.nan, select(x.equals(0), -math.inf, result))


def log1p(x: Expression) -> Expression:
    """The quotient corrects for the rounding of 1 + x (Goldberg 1991)."""
    total = 1 + x
    return select(total.equals(1) | x.equals(math.inf), x, log(total) * (x / (total - 1)))


def erf(x: Expression) -> Expression:
    """erf(x) = u / sqrt(1 + u**2), where u is close to an odd polynomial of x."""
    _require_float32(x)
    x = minimum(maximum(x, -ERF_SATURATION), ERF_SATURATION)
    u = x * _evaluate_polynomial(x * x, _fit_erf_polynomial())
    return u / apply("sqrt", 1 + u * u)


def erfinv(x: Expression) -> Expression:
    """erfinv(x) / x is a smooth function of sqrt(-log(1 - x**2)) (Giles 2011)."""
    radius = apply("sqrt", maximum(-log((1 - x) * (1 + x)), 0))
    center = _interpolate(radius, _compute_erfinv_ratio, 0, 2, degree=10)
    tail = _interpolate(radius, _compute_erfinv_ratio, 2, 4, degree=10)
    return x * select(radius < 2, center, select(radius < math.inf, tail, radius))


@functools.cache
def _fit_erf_polynomial() -> list[float]:
    """Fit u / x as a function of x**2, weighted by its effect on the relative error of erf."""
    x = np.linspace(0, ERF_SATURATION, 401)[1:]
    values = np.vectorize(math.erf)(x)
    complements = np.vectorize(math.erfc)(x) * (1 + values)  # 1 - erf**2
    ratios = values / np.sqrt(complements) / x
    return polynomial.polyfit(x * x, ratios, deg=8, w=complements / ratios).tolist()


def _compute_erfinv_ratio(radius: float) -> float:
    x = math.sqrt(-math.expm1(-radius * radius))
    return torch.tensor(x, dtype=torch.float64).erfinv().item() / x


def _split_exponential(x: Expression) -> tuple[Expression, Expression]:
    """Return an int32 n and an f such that exp(x) = 2**n * (1 + f)."""
    _require_float32(x)
    exponent = apply("roundeven", x * math.log2(math.e))
    remainder = x - exponent * LN_2_HIGH - exponent * LN_2_LOW
    series = _evaluate_polynomial(remainder, [1 / math.factorial(n) for n in range(1, 8)])
    return exponent.cast(torch.int32), remainder * series


def _compute_bounded_expm1(x: Expression) -> Expression:
    """Requires abs(x) < 87."""
    exponent, fraction = _split_exponential(x)
    scale = _create_power_of_2(exponent)
    return scale * fraction + (scale - 1)


def _create_power_of_2(exponent: Expression) -> Expression:
    return apply("shl", exponent + EXPONENT_BIAS, MANTISSA_BITS).bitcast(torch.float32)


def _interpolate(
    x: Expression, function: Callable[[float], float], low: float, high: float, degree: int
) -> Expression:
    """Evaluate the polynomial that matches `function` at the Chebyshev points of [low, high]."""
    _require_float32(x)
    scaled = x * (2 / (high - low)) - (high + low) / (high - low)
    return _evaluate_polynomial(scaled, _fit_polynomial(function, low, high, degree))


@functools.cache
def _fit_polynomial(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> list[float]:
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return chebyshev.cheb2poly(series.coef).tolist()


def _evaluate_polynomial(x: Expression, coefficients: Sequence[float]) -> Expression:
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        result = result * x + coefficient
    return result


def _require_float32(x: Expression) -> None:
    if x.dtype != torch.float32:
        raise UnsupportedError
