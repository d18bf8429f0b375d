"""The seeds that a paired t-test needs, with or without interim analyses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import nctdtr, stdtrit

from qablate.analysis.data.analyses import Analysis, plan_analyses
from qablate.analysis.inference.statistics import MAX_SEEDS, MIN_RUNS

SIMULATED_STUDIES = 100_000  # gives a standard error of 0.0013 at a power of 0.8
_MAX_NONCENTRALITY = 1e4  # the power is 1 beyond it, and nctdtr loses accuracy


class SampleSize(NamedTuple):
    seed_count: float  # infinite if above MAX_SEEDS
    expected_seed_count: float  # the mean at which training stops


def compute_sample_size(
    effect_size: float, level: float, power: float, interim_seeds: Sequence[int] = ()
) -> SampleSize:
    """Return the fewest seeds with which a two-sided test at `level` reaches `power`.

    `effect_size` is the mean of the per-seed differences over their standard deviation.
    """
    counts = np.arange(MIN_RUNS, MAX_SEEDS + 1)
    critical_t = stdtrit(counts - 1, 1 - level / 2)
    noncentrality = np.minimum(effect_size * np.sqrt(counts), _MAX_NONCENTRALITY)
    # nctdtr can return NaN where its value underflows.
    miss_rates = np.nan_to_num(nctdtr(counts - 1, noncentrality, critical_t))
    sufficient_counts = counts[1 - miss_rates >= power]
    if not len(sufficient_counts):
        return SampleSize(math.inf, math.inf)
    # Interim analyses cannot add power. It is not monotonic in the seed count, so search linearly,
    # in steps of at most 1%.
    seed_count = int(sufficient_counts[0])
    while seed_count <= MAX_SEEDS:
        analyses = plan_analyses(interim_seeds, seed_count)
        if len(analyses) == 1:
            return SampleSize(seed_count, seed_count)
        simulated_power, expected_count = simulate_analyses(effect_size, level, analyses)
        if simulated_power >= power:
            return SampleSize(seed_count, expected_count)
        seed_count += max(1, seed_count // 100)
    return SampleSize(math.inf, math.inf)


def simulate_analyses(
    effect_size: float, level: float, analyses: Sequence[Analysis]
) -> tuple[float, float]:
    """Return the power and the mean seed count at stopping, for normal differences.

    Only the mean and the sum of squares of each stage are sampled, from a fixed seed.
    """
    rng = np.random.default_rng(0)
    mean, sum_of_squares = np.zeros((2, SIMULATED_STUDIES))
    is_open = np.ones(SIMULATED_STUDIES, bool)
    supported_rate, expected_count, previous_count = 0.0, 0.0, 0
    for _, count, alpha_fraction in analyses:
        added_count = count - previous_count
        expected_count += added_count * float(is_open.mean())
        deviation = rng.normal(effect_size, added_count**-0.5, SIMULATED_STUDIES) - mean
        sum_of_squares += rng.gamma((added_count - 1) / 2, 2, SIMULATED_STUDIES)  # chi-square
        sum_of_squares += deviation**2 * previous_count * added_count / count
        mean += deviation * added_count / count
        t = mean / np.sqrt(sum_of_squares / (count - 1) / count)
        critical_t = stdtrit(count - 1, 1 - level * alpha_fraction / 2)
        supported_rate += float((is_open & (t > critical_t)).mean())
        is_open &= np.abs(t) <= critical_t
        previous_count = count
    return supported_rate, expected_count
