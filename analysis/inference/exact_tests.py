"""One-sided tests whose error rate does not depend on the distribution of the scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, ndtri, stdtrit, xlogy

from qablate.analysis.inference.statistics import (
    POWER,
    SEED_COUNTS,
    OneSidedTest,
    select_seed_count,
)
from qablate.result_format import Array

BET_FRACTIONS = np.arange(1, 11) / 10
BISECTION_STEPS = 24
MIN_UNION_P_VALUE = 1e-16
_MIN_DENOMINATOR = 1e-200  # its reciprocal does not overflow


@dataclass(frozen=True)
class SignTest:
    """The exact test of a median. A value equal to the threshold counts as not above it."""

    values: Array  # [..., runs]; may contain -inf

    @property
    def estimate(self) -> Array:
        return np.median(self.values, -1)

    def compute_p_value(self, threshold: float) -> Array:
        return bdtrc((self.values > threshold).sum(-1) - 1, self.values.shape[-1], 0.5)

    def compute_lower_bound(self, level: float | Array) -> Array:
        *shape, run_count = self.values.shape
        # error_rates[k] is the probability that the order statistic k exceeds the median.
        error_rates = bdtrc(np.arange(run_count)[::-1], run_count, 0.5)
        rank = np.broadcast_to(error_rates.searchsorted(level, "right"), shape)
        candidates = np.concatenate([np.full((*shape, 1), -np.inf), np.sort(self.values)], -1)
        return np.take_along_axis(candidates, rank[..., None], -1)[..., 0]

    def compute_seed_count(self, threshold: float, level: float, power: float = POWER) -> float:
        def is_significant(success_counts: Array) -> NDArray[np.bool_]:
            return bdtrc(np.floor(success_counts), SEED_COUNTS, 0.5) < level

        _, critical_counts = bisect(is_significant, np.zeros(len(SEED_COUNTS)), SEED_COUNTS * 1.0)
        rejection_rates = bdtrc(
            np.floor(critical_counts), SEED_COUNTS, (self.values > threshold).mean()
        )
        return select_seed_count(np.asarray(rejection_rates >= power))


@dataclass(frozen=True)
class BettingTest:
    """The Kaplan-Wald test of the mean of any distribution bounded below by `minimum`.

    With x = (value - minimum) / (threshold - minimum), the e-value is the mean over BET_FRACTIONS g
    of prod(1 - g + g x). Its expectation is at most 1 under the null hypothesis, so its reciprocal
    is a p-value. It is taken after the last run, not as a running maximum, so that every run counts
    and the order of seeds is irrelevant.
    """

    values: Array  # [..., runs]; -inf makes every p-value 1
    minimum: float
    multiplicities: Array | float = 1.0

    @property
    def estimate(self) -> Array:
        weights = np.broadcast_to(self.multiplicities, self.values.shape)
        return np.average(self.values, -1, weights)

    def compute_p_value(self, threshold: float | Array) -> Array:
        log_wealth = xlogy(
            np.expand_dims(np.atleast_1d(self.multiplicities), -2),
            self._compute_factors(threshold),
        ).sum(-1)
        p = np.where(np.less(threshold, self.minimum), 0, _convert_to_p_value(log_wealth))
        return np.where(np.isneginf(self.values).any(-1), 1, p)

    def compute_lower_bound(self, level: float | Array) -> Array:
        estimate = self.estimate
        minimum = np.full_like(estimate, self.minimum)
        bound, _ = bisect(
            lambda threshold: self.compute_p_value(threshold) > level,
            minimum,
            np.maximum(estimate, minimum),
        )
        return np.minimum(bound, estimate)

    def compute_seed_count(self, threshold: float, level: float, power: float = POWER) -> float:
        growth = np.log(np.maximum(self._compute_factors(threshold), _MIN_DENOMINATOR))
        counts = SEED_COUNTS[:, None]
        log_wealth = counts * growth.mean(-1) - ndtri(power) * np.sqrt(counts) * growth.std(-1)
        return select_seed_count(_convert_to_p_value(log_wealth) < level)

    def _compute_factors(self, threshold: float | Array) -> Array:
        """Return the factor by which each run multiplies each bet's wealth: [..., bets, runs]."""
        scale = np.maximum(np.subtract(threshold, self.minimum), _MIN_DENOMINATOR)
        ratios = np.maximum(self.values - self.minimum, 0) / scale[..., None]
        return (1 - BET_FRACTIONS[:, None]) + BET_FRACTIONS[:, None] * ratios[..., None, :]


def create_summary_betting_test(
    mean: float | Array, std: float | Array, run_count: int, minimum: float
) -> BettingTest:
    """Return a betting test of runs known only by their mean and sample standard deviation.

    The logarithm has a positive third derivative, so of all samples with these two moments, the
    one on two points, one of them `minimum`, has the least wealth for every bet.
    """
    distance = np.maximum(np.subtract(mean, minimum), np.sqrt(_MIN_DENOMINATOR))
    second_moment = distance**2 + np.square(std) * (run_count - 1) / run_count
    fraction = distance**2 / second_moment
    values = minimum + np.stack([0 * distance, second_moment / distance], -1)
    return BettingTest(values, minimum, run_count * np.stack([1 - fraction, fraction], -1))


@dataclass(frozen=True)
class SummaryMedianBound:
    """Bounds the median of runs known only by their mean and sample standard deviation.

    The median of any distribution is within one standard deviation of its mean, and Student's
    interval accounts for the sampling error of that mean.
    """

    estimate: Array  # the mean
    std: float | Array
    run_count: int

    def compute_lower_bound(self, level: float | Array) -> Array:
        quantile = stdtrit(self.run_count - 1, level)
        return self.estimate + self.std * (quantile / np.sqrt(self.run_count) - 1)


@dataclass(frozen=True)
class UnionTest:
    """A test of a sum that adds its terms' lower bounds, each at an equal fraction of the level.

    By the union bound it is valid for any dependence between the terms.
    """

    terms: Sequence[OneSidedTest | SummaryMedianBound]

    @property
    def estimate(self) -> Array:
        return np.sum([term.estimate for term in self.terms], 0)

    def compute_p_value(self, threshold: float) -> Array:
        zeros = np.zeros_like(self.estimate)
        _, log_level = bisect(
            lambda log_level: self.compute_lower_bound(np.exp(log_level)) > threshold,
            zeros + np.log(MIN_UNION_P_VALUE),
            zeros,
        )
        return np.exp(log_level)

    def compute_lower_bound(self, level: float | Array) -> Array:
        return np.sum([term.compute_lower_bound(level / len(self.terms)) for term in self.terms], 0)

    def compute_seed_count(self, threshold: float, level: float, power: float = POWER) -> float:
        return np.nan


def bisect(
    predicate: Callable[[Array], NDArray[np.bool_]], low: Array, high: Array
) -> tuple[Array, Array]:
    """Narrow each [low, high] around the point where the monotonic `predicate` becomes true."""
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        satisfied = predicate(middle)
        low, high = np.where(satisfied, low, middle), np.where(satisfied, middle, high)
    return low, high


def _convert_to_p_value(log_wealth: Array) -> Array:
    """Return the reciprocal of the mean wealth over the last axis, at most 1."""
    log_e_value = np.logaddexp.reduce(log_wealth, -1) - np.log(log_wealth.shape[-1])
    return np.exp(-np.maximum(log_e_value, 0))
