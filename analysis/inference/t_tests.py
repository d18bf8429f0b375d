"""Student's t-tests of a weighted sum of arm means, with the seed as the independent unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from qablate.analysis.inference.statistics import (
    POWER,
    RELATIVE_TOLERANCE,
    SEED_COUNTS,
    select_seed_count,
)
from qablate.result_format import Array

# Above this many tests in a study, Holm's level is so far in the tail that Welch's degrees of
# freedom need MIN_WELCH_RUNS runs per arm.
MAX_WELCH_TESTS = 20
MIN_WELCH_RUNS = 10


class WeightedScores(NamedTuple):
    """One term of a contrast: an arm's scores, multiplied by the arm's weight."""

    weight: float
    seeds: NDArray[np.int64]  # ascending
    values: Array  # [..., runs]


@dataclass(frozen=True)
class TTest:
    """The p-value is the larger of two: with separate variances, and with a pooled variance.

    If weights or run counts are unequal, an influential arm that sampled none of its rare failures
    has both a high mean and a small variance. Pooling removes that bias. For two arms of equal
    size the p-value is always the one with separate variances.
    """

    estimate: Array
    standard_error: Array  # NaN if the variance is zero
    degrees_of_freedom: Array | float
    pooled_error: Array
    pooled_degrees_of_freedom: float
    run_count: int  # of the smallest arm
    conservative: bool = False  # use run_count - 1 degrees of freedom for p (Hsu's rule)

    def compute_p_value(self, threshold: float) -> Array:
        """Return the one-sided p-value, which is 1 unless the estimate exceeds `threshold`."""
        difference = np.asarray(self.estimate - threshold)
        positive = difference > 0

        def compute_tail(error: Array, degrees_of_freedom: Array | float) -> Array:
            selected = np.broadcast_to(degrees_of_freedom, positive.shape)[positive]
            with np.errstate(divide="ignore"):
                return stdtr(selected, -difference[positive] / np.asarray(error)[positive])

        degrees_of_freedom = self.run_count - 1 if self.conservative else self.degrees_of_freedom
        p = np.ones(positive.shape)
        p[positive] = np.maximum(
            compute_tail(self.standard_error, degrees_of_freedom),
            compute_tail(self.pooled_error, self.pooled_degrees_of_freedom),
        )
        # If every seed has the same contrast, t is undefined and the sign-flip test is exact.
        return np.where(np.isnan(p), 0.5**self.run_count, p)

    def compute_lower_bound(self, level: float | Array) -> Array:
        return self.estimate + stdtrit(self.degrees_of_freedom, level) * self.standard_error

    def compute_seed_count(self, threshold: float, level: float, power: float = POWER) -> float:
        scale = SEED_COUNTS / self.run_count
        if np.isnan(self.standard_error):
            return select_seed_count(np.log(0.5) * SEED_COUNTS < np.log(level))
        projected_degrees_of_freedom = (
            self.degrees_of_freedom * (SEED_COUNTS - 1) / (self.run_count - 1)
        )
        error = np.maximum(self.standard_error, self.pooled_error) / np.sqrt(scale)
        critical_t = stdtrit(projected_degrees_of_freedom, 1 - level)
        detectable_difference = (critical_t + stdtrit(projected_degrees_of_freedom, power)) * error
        return select_seed_count(detectable_difference <= self.estimate - threshold)


def is_paired(terms: Sequence[WeightedScores]) -> bool:
    return all(np.array_equal(term.seeds, terms[0].seeds) for term in terms)


def merge_terms(terms: Sequence[WeightedScores]) -> list[WeightedScores]:
    """Sum the terms with equal weights and seeds, so that an inert factor changes no result."""
    groups: dict[tuple[str, bytes], list[WeightedScores]] = {}
    for term in terms:
        groups.setdefault((f"{term.weight:.12g}", term.seeds.tobytes()), []).append(term)
    return [
        WeightedScores(
            first.weight * (1 + len(others)),
            first.seeds,
            sum((term.values for term in others), first.values),
        )
        for first, *others in groups.values()
    ]


def create_t_test(terms: Sequence[WeightedScores], test_count: int = 1) -> TTest:
    """Paired if all `terms` have the same seeds, Welch's if none is shared, else cluster-robust.

    `test_count` is the number of tests in the study.
    """
    terms = merge_terms(terms)
    counts = np.array([len(term.seeds) for term in terms])
    weights = np.array([term.weight for term in terms])
    means = np.stack([term.values.mean(-1) for term in terms], -1)
    residuals = [term.values - means[..., [index]] for index, term in enumerate(terms)]
    squares = np.stack([_sum_squares(residual) for residual in residuals], -1)
    run_count = int(counts.min())
    seeds = np.unique(np.concatenate([term.seeds for term in terms]))
    pooled_squares = (squares / weights**2).sum(-1)
    pooled_degrees_of_freedom = float((counts - 1).sum())
    degrees_of_freedom: Array | float = run_count - 1
    conservative = False
    if len(seeds) == counts.sum():
        variances = squares / (counts * (counts - 1))
        variance = variances.sum(-1)
        with np.errstate(invalid="ignore"):
            degrees_of_freedom = 1 / ((variances / variance[..., None]) ** 2 / (counts - 1)).sum(-1)
        conservative = test_count > MAX_WELCH_TESTS and run_count < MIN_WELCH_RUNS
    elif is_paired(terms):
        variance = _sum_squares(sum(residuals[1:], residuals[0])) / (run_count * (run_count - 1))
        # Seeds are blocks: the pooled variance is the residual of the two-way layout.
        seed_totals = np.tensordot(1 / weights, residuals, 1)
        pooled_squares = np.maximum(pooled_squares - _sum_squares(seed_totals) / len(terms), 0)
        pooled_degrees_of_freedom -= run_count - 1
    else:
        # Each seed is a cluster. This variance reduces to the two above in their special cases.
        influence = np.zeros((*means.shape[:-1], len(seeds)))
        for term, residual, count in zip(terms, residuals, counts, strict=True):
            influence[..., seeds.searchsorted(term.seeds)] += residual / np.sqrt(count**2 - count)
        variance = _sum_squares(influence)
    error = np.sqrt(variance)
    return TTest(
        estimate=means.sum(-1),
        standard_error=np.where(error > RELATIVE_TOLERANCE * np.abs(means).sum(-1), error, np.nan),
        degrees_of_freedom=degrees_of_freedom,
        pooled_error=np.sqrt(
            pooled_squares / pooled_degrees_of_freedom * (weights**2 / counts).sum()
        ),
        pooled_degrees_of_freedom=pooled_degrees_of_freedom,
        run_count=run_count,
        conservative=conservative,
    )


def _sum_squares(values: Array) -> Array:
    return np.vecdot(values, values)
