"""Constants, Holm's correction and the interval of a mean, shared by tests, tables and figures."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit  # scipy.stats takes a second to import

from qablate.result_format import Array

ALPHA = 0.05
MIN_RUNS = 5
POWER = 0.8
MAX_SEEDS = 10_000
RELATIVE_TOLERANCE = 1e-12  # differences below this fraction of the scores are rounding error
SEED_COUNTS = np.r_[MIN_RUNS:100, 100:1000:10, 1000 : MAX_SEEDS + 1 : 100]
"""Candidate sample sizes for power calculations, to two significant digits."""


class OneSidedTest(Protocol):
    """A test of `quantity <= threshold` against `quantity > threshold`.

    Scores have shape [..., runs] and results have shape [...], so that the calibration runs the
    same code on many simulated studies at once.
    """

    @property
    def estimate(self) -> Array: ...

    def compute_p_value(self, threshold: float) -> Array: ...

    def compute_lower_bound(self, level: float | Array) -> Array:
        """Return the lower confidence bound with one-sided error rate `level`."""

    def compute_seed_count(self, threshold: float, level: float, power: float = POWER) -> float:
        """Return the seeds per arm that reach `power` at `level` for the observed distribution.

        Infinite if that exceeds MAX_SEEDS, and NaN if the test has no power formula.
        """


def select_seed_count(sufficient: NDArray[np.bool_]) -> float:
    """Return the first of SEED_COUNTS at which `sufficient` is true, or infinity."""
    return float(SEED_COUNTS[sufficient.argmax()]) if sufficient.any() else np.inf


def apply_holm_correction(p: ArrayLike) -> Array:
    """Adjust `p` by Holm's method over the last axis. NaN is kept, and is not a family member."""
    p = np.asarray(p, dtype=float)
    order = np.argsort(p, axis=-1)
    factors = np.isfinite(p).sum(-1, keepdims=True) - np.arange(p.shape[-1])
    monotonic = np.maximum.accumulate(np.take_along_axis(p, order, -1) * factors, axis=-1)
    adjusted = np.empty_like(p)
    np.put_along_axis(adjusted, order, np.minimum(monotonic, 1), -1)
    return adjusted


def adjust_p_values(p: ArrayLike, alpha_fraction: float) -> Array:
    """Adjust `p` by Holm's method, for an analysis that has `alpha_fraction` of ALPHA."""
    return np.minimum(apply_holm_correction(p) / alpha_fraction, 1)


def compute_mean_interval(values: ArrayLike) -> tuple[Array, Array, Array]:
    """Return the mean and the ends of its 95% t interval over the first axis, ignoring NaN."""
    values = np.asarray(values, dtype=float)
    counts = np.isfinite(values).sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, 0) / counts
        standard_error = np.sqrt(np.nansum((values - mean) ** 2, 0) / (counts - 1) / counts)
    half_width = stdtrit(counts - 1, 1 - ALPHA / 2) * standard_error
    return mean, mean - half_width, mean + half_width


def compute_unseen_failure_rate(run_count: int) -> float:
    """Return the 95% upper bound on the failure rate after `run_count` runs without a failure."""
    return 1 - ALPHA ** (1 / run_count)
