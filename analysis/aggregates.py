"""Aggregate scores over environments, after Agarwal et al. (2021), arXiv 2108.13264.

A score matrix has shape [runs, environments]. Intervals are 95% stratified percentile bootstrap
intervals: runs are resampled within each environment, from a fixed seed.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from qablate.analysis.data.metrics import compute_compared_scores
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Column
from qablate.result_format import Array

RESAMPLE_COUNT = 2000
TITLE = "Aggregates over environments"
_MAX_BATCH_VALUES = 2_000_000  # resampled scores in memory at once


class Estimate(NamedTuple):
    """A statistic and the ends of its 95% interval, all of the same shape."""

    value: Array
    low: Array
    high: Array


def interquartile_mean(scores: Array, draws: int = RESAMPLE_COUNT) -> Estimate:
    """Estimate the mean of the middle 50% of all scores.

    Args:
        scores: Shape [runs, environments], with at least two runs.
        draws: The number of bootstrap resamples.

    Returns:
        The scalars `(value, low, high)`.
    """

    def compute_statistic(strata: list[Array]) -> Array | np.float64:
        return stats.trim_mean(np.concatenate(strata, -1), 0.25, axis=-1)

    return _run_bootstrap(compute_statistic, [scores], draws)


def probability_of_improvement(
    scores: Array, baseline: Array, draws: int = RESAMPLE_COUNT
) -> Estimate:
    """Estimate P(score > baseline) + P(score = baseline) / 2, averaged over environments.

    Args:
        scores: Shape [runs, environments], with at least two runs.
        baseline: Shape [baseline runs, environments], with at least two runs.
        draws: The number of bootstrap resamples.

    Returns:
        The scalars `(value, low, high)`.
    """
    run_count, env_count = scores.shape

    def compute_statistic(strata: list[Array]) -> Array:
        pooled = np.concatenate([strata[:env_count], strata[env_count:]], -1)
        rank_sums = stats.rankdata(pooled, axis=-1)[..., :run_count].sum(-1)
        mann_whitney_u = rank_sums - run_count * (run_count + 1) / 2
        return mann_whitney_u.mean(0) / (run_count * len(baseline))

    return _run_bootstrap(compute_statistic, [scores, baseline], draws)


def performance_profile(scores: Array, thresholds: Array, draws: int = RESAMPLE_COUNT) -> Estimate:
    """Estimate the fraction of all scores that is above each threshold.

    Args:
        scores: Shape [runs, environments], with at least two runs.
        thresholds: Shape [thresholds].
        draws: The number of bootstrap resamples.

    Returns:
        `(value, low, high)`, each of shape [thresholds]. The interval is pointwise.
    """

    def compute_statistic(strata: list[Array]) -> Array:
        pooled = np.concatenate(strata, -1)
        return np.array([(pooled > threshold).mean(-1) for threshold in thresholds])

    return _run_bootstrap(compute_statistic, [scores], draws)


def summarize_arms(scores: dict[str, Array]) -> dict[str, list[Estimate]]:
    """Return each arm's interquartile mean, then its probability of improvement over the first arm.

    The first arm has only the former.
    """
    estimates = {arm: [interquartile_mean(matrix)] for arm, matrix in scores.items()}
    arms = list(scores)
    for arm in arms[1:]:
        estimates[arm].append(probability_of_improvement(scores[arm], scores[arms[0]]))
    return estimates


def compute_normalized_scores(study: Study) -> dict[str, Array]:
    """Return the score matrix of each arm that has equally many runs on every environment.

    The manifest's `score_ranges`, or else the lowest and highest final return of any arm, map to
    0 and 1. A diverged run scores 0, or the lowest score if that is negative.
    """
    if len(study.envs) < 2:
        return {}
    study = study.select_common_seeds()
    columns_by_arm: dict[str, list[Array]] = {arm: [] for arm in study.arms}
    for env in study.envs:
        scores = compute_compared_scores(study, env, study.arms, Column("eval_return"))
        if not scores.measured_arms:
            return {}
        minimum = np.nanmin(np.concatenate(list(scores.values.values())))
        normalize = create_normalizer(study, env)
        # Strictly below every finished run, so that a diverged run never ties with one.
        diverged_score = np.nextafter(min(0.0, normalize(minimum)), -np.inf)
        for arm, values in scores.values.items():
            is_diverged = np.isinf(scores.lower[arm])
            columns_by_arm[arm].append(np.where(is_diverged, diverged_score, normalize(values)))
    return {
        arm: np.column_stack(columns)
        for arm, columns in columns_by_arm.items()
        if all(len(column) == len(columns[0]) > 1 for column in columns)
        and np.isfinite(columns).all()
    }


def create_normalizer(study: Study, env: str) -> Callable[[Any], Any]:
    """Return the function that maps returns on `env` to normalized scores."""
    scores = compute_compared_scores(study, env, study.arms, Column("eval_return"))
    pooled = np.concatenate(list(scores.values.values()))
    observed_range = np.nanmin(pooled), np.nanmax(pooled)
    low, high = study.manifest.document.score_ranges.get(env, observed_range)
    return lambda returns: (returns - low) / (high - low) if high > low else 0 * returns + 0.5


def estimate_iqm_curve(curves: Sequence[Array]) -> Estimate:
    """Estimate the interquartile mean over all runs at each point, with a pointwise interval.

    `curves` has one array [runs, points] per environment.
    """
    rng, pooled = np.random.default_rng(0), np.concatenate(curves)
    offsets = np.cumsum([0, *map(len, curves)])
    indices = np.hstack(
        [
            rng.integers(start, end, (RESAMPLE_COUNT, end - start))
            for start, end in pairwise(offsets)
        ]
    )
    # np.sort is several times faster than the np.partition in stats.trim_mean.
    middle = slice(len(pooled) // 4, len(pooled) - len(pooled) // 4)
    resampled = [np.sort(scores[indices])[:, middle].mean(1) for scores in pooled.T]
    low, high = np.percentile(resampled, [2.5, 97.5], axis=1)
    return Estimate(np.sort(pooled, 0)[middle].mean(0), low, high)


def describe_method(study: Study) -> str:
    """Return the caption that states how the scores of `study` are normalized and resampled."""
    has_range = [env in study.manifest.document.score_ranges for env in study.envs]
    scale = "so that the lowest is 0 and the highest is 1"
    if all(has_range):
        scale = "to the manifest's score_ranges"
    elif any(has_range):
        scale = f"to the manifest's score_ranges if given, and otherwise {scale}"
    return (
        f"Final returns are normalized per environment {scale}. Intervals are 95% stratified"
        " bootstrap intervals over n runs per environment; they are too narrow for n below"
        " about 10."
    )


def _run_bootstrap(
    compute_statistic: Callable[[list[Array]], Any], matrices: list[Array], resample_count: int
) -> Estimate:
    """`compute_statistic` receives one array [..., runs] per column of each of `matrices`."""
    strata = [np.sort(column) for matrix in matrices for column in matrix.T]
    low, high = stats.bootstrap(
        strata,
        lambda *resampled, axis: compute_statistic(list(resampled)),
        n_resamples=resample_count,
        batch=max(1, _MAX_BATCH_VALUES // sum(map(len, strata))),
        vectorized=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(compute_statistic(strata), np.asarray(low), np.asarray(high))
