"""The median and the interquartile mean of runs, with 95% intervals that need no resampling.

`values` has shape [runs, points], and NaN is ignored. Results have shape [points].
"""

import numpy as np
from scipy.special import bdtr, stdtrit

from qablate.analysis.inference.statistics import ALPHA
from qablate.result_format import Array


def compute_median_interval(values: Array) -> tuple[Array, Array, Array]:
    """The interval lies between two order statistics, and is valid for any distribution.

    Fewer than six runs have no 95% interval, so their range is returned.
    """
    ordered, counts = np.sort(values, 0), np.isfinite(values).sum(0)
    ranks = np.arange(len(values))[:, None]
    cut_counts = np.maximum((bdtr(ranks, counts, 0.5) <= ALPHA / 2).sum(0) - 1, 0)
    points = np.arange(values.shape[1])
    median = (ordered[(counts - 1) // 2, points] + ordered[counts // 2, points]) / 2
    return median, ordered[cut_counts, points], ordered[counts - 1 - cut_counts, points]


def compute_iqm_interval(values: Array) -> tuple[Array, Array, Array]:
    """The interval is Tukey and McLaughlin's (1963): Student's t with the winsorized variance."""
    ordered, counts = np.sort(values, 0), np.isfinite(values).sum(0)
    cut_counts, points = counts // 4, np.arange(values.shape[1])
    kept_counts, ranks = counts - 2 * cut_counts, np.arange(len(values))[:, None]
    is_kept = (cut_counts <= ranks) & (ranks < counts - cut_counts)
    winsorized = np.clip(
        ordered, ordered[cut_counts, points], ordered[counts - 1 - cut_counts, points]
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        iqm = ordered.sum(0, where=is_kept) / kept_counts
        squares = np.nansum((winsorized - np.nansum(winsorized, 0) / counts) ** 2, 0)
        standard_error = np.sqrt(squares / (kept_counts * (kept_counts - 1)))
    half_width = stdtrit(kept_counts - 1, 1 - ALPHA / 2) * standard_error
    return iqm, iqm - half_width, iqm + half_width
