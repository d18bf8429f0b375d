"""Selects the test for a weighted sum of arms whose scores may be known only as intervals.

Each direction is tested with every unknown score at the end of its interval that is least
favorable to that direction. An unknown score therefore causes neither support nor refutation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qablate.analysis.data.metrics import ArmScores
from qablate.analysis.expressions import Published
from qablate.analysis.inference.exact_tests import (
    BettingTest,
    SignTest,
    SummaryMedianBound,
    UnionTest,
    create_summary_betting_test,
)
from qablate.analysis.inference.statistics import ALPHA, POWER, RELATIVE_TOLERANCE, OneSidedTest
from qablate.analysis.inference.t_tests import (
    TTest,
    WeightedScores,
    create_t_test,
    is_paired,
    merge_terms,
)
from qablate.result_format import Array


@dataclass(frozen=True)
class GuardedTTest:
    """A t-test on imputed scores, which the median test must confirm where `unbounded` is true.

    No imputed value is conservative for the mean of scores that can be arbitrarily bad. The median
    test uses their infinite values.
    """

    mean_test: TTest
    median_test: OneSidedTest
    unbounded: NDArray[np.bool_]

    @property
    def estimate(self) -> Array:
        return np.where(np.isfinite(self.median_test.estimate), self.mean_test.estimate, -np.inf)

    def compute_p_value(self, threshold: float) -> Array:
        median_p = np.where(self.unbounded, self.median_test.compute_p_value(threshold), 0)
        return np.maximum(self.mean_test.compute_p_value(threshold), median_p)

    def compute_lower_bound(self, level: float | Array) -> Array:
        median_bound = np.where(self.unbounded, self.median_test.compute_lower_bound(level), np.nan)
        return np.fmin(self.mean_test.compute_lower_bound(level), median_bound)

    def compute_seed_count(self, threshold: float, level: float, power: float = POWER) -> float:
        return np.nan


@dataclass(frozen=True)
class Comparison:
    """The sum of `weights` times `arms`, minus any `published` score."""

    arms: Sequence[ArmScores]
    weights: Sequence[float]
    exact: bool = False  # use a distribution-free test: of the mean with `bounds`, else the median
    bounds: tuple[float, float] | None = None
    published: Published | None = None
    test_count: int = 1  # the number of tests in the study

    @property
    def tolerance(self) -> float:
        """The largest difference from a threshold that can be rounding error."""
        return RELATIVE_TOLERANCE * sum(
            abs(weight) * float(np.abs(arm.values).max())
            for weight, arm in zip(self.weights, self.arms, strict=True)
        )

    def create_test(self, sign: int = 1) -> OneSidedTest:
        """Return the test of `sign * sum > threshold`, for `sign` 1 or -1."""
        terms = [
            WeightedScores(weight, arm.seeds, weight * (arm.lower if weight > 0 else arm.upper))
            for weight, arm in zip(np.multiply(sign, self.weights), self.arms, strict=True)
        ]
        if self.exact:
            return self._create_exact_test(terms, self.bounds, sign)
        unbounded = np.any([np.isinf(term.values).any(-1) for term in terms], 0)
        if not unbounded.any():
            return create_t_test(terms, self.test_count)
        lowest = np.min([arm.values.min(-1, keepdims=True) for arm in self.arms], 0)
        highest = np.max([arm.values.max(-1, keepdims=True) for arm in self.arms], 0)
        imputed = [
            term._replace(
                values=np.where(
                    np.isinf(term.values),
                    term.weight * (lowest if term.weight > 0 else highest),
                    term.values,
                )
            )
            for term in terms
        ]
        median_test = self._create_exact_test(terms, None, sign)
        return GuardedTTest(create_t_test(imputed, self.test_count), median_test, unbounded)

    def create_tests(self) -> tuple[OneSidedTest, OneSidedTest]:
        """Return the tests of the sum and of its negation."""
        test = self.create_test()
        if isinstance(test, TTest) and all(arm.lower is arm.upper for arm in self.arms):
            return test, replace(test, estimate=-test.estimate)
        return test, self.create_test(-1)

    def _create_exact_test(
        self, terms: Sequence[WeightedScores], bounds: tuple[float, float] | None, sign: int
    ) -> OneSidedTest:
        def compute_minimum(weights: Sequence[float]) -> float:
            assert bounds
            return sum(min(weight * bound for bound in bounds) for weight in weights)

        groups = [terms] if is_paired(terms) else [[term] for term in merge_terms(terms)]
        tests: list[OneSidedTest] = []
        for group in groups:
            values = np.sum([term.values for term in group], 0)
            weights = [term.weight for term in group]
            tests.append(
                BettingTest(values, compute_minimum(weights)) if bounds else SignTest(values)
            )
        if self.published is None:
            return tests[0] if len(tests) == 1 else UnionTest(tests)
        summary = np.multiply(-sign, self.published.mean), self.published.std
        if not bounds:
            return UnionTest([*tests, SummaryMedianBound(*summary, self.published.run_count)])
        minimum = compute_minimum([-sign])
        return UnionTest(
            [*tests, create_summary_betting_test(*summary, self.published.run_count, minimum)]
        )


def compute_interval(
    above: OneSidedTest, below: OneSidedTest, alpha_fraction: float = 1
) -> tuple[Array, Array]:
    """Return the 95% interval from the two tests of `Comparison.create_tests`.

    Each analysis of a study uses its `alpha_fraction` of the error rate. The intervals of all
    analyses then hold simultaneously, and so does that of the analysis at which a claim stops.
    """
    level = ALPHA * alpha_fraction / 2
    return above.compute_lower_bound(level), 0.0 - below.compute_lower_bound(level)
