"""Per-run values of a metric, with imputation for diverged and censored runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qablate.analysis.data.columns import is_score_column, is_user_metric, list_measured_columns
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Column, CurveMean, Metric, TimeToThreshold, parse_metric
from qablate.result_format import Array


class ArmScores(NamedTuple):
    """An arm's scores, each of shape [..., runs]. All three are equal for a measured score."""

    seeds: NDArray[np.int64]  # ascending
    values: Array  # finite: an unknown score is imputed as the worst among the compared runs
    lower: Array  # may be -inf
    upper: Array  # may be +inf


@dataclass(frozen=True)
class Scores:
    """Each arm's values, of shape [runs] in order of seed, with NaN for a missing value.

    The return of a diverged run and the time of a censored run are unknown. `values` imputes the
    worst value among the compared runs, and `lower` and `upper` bound the true value.
    """

    values: dict[str, Array]
    lower: dict[str, Array]
    upper: dict[str, Array]
    remarks: list[str] = field(default_factory=list)  # describe the imputation
    censored: bool = False  # some run never reached the metric's threshold

    def count_unknown(self, arm: str) -> int:
        return int((self.lower[arm] < self.upper[arm]).sum())

    @property
    def measured_arms(self) -> list[str]:
        """The arms that have at least one finite value."""
        return [arm for arm, values in self.values.items() if np.isfinite(values).any()]


def get_headline_metrics(study: Study) -> dict[Metric, list[str]]:
    """Map the final scores, user metrics and metrics of the claims to their environments."""
    metrics: dict[Metric, set[str]] = {
        Column(name): set(study.envs)
        for name in ("eval_return", "final_train_return", "success")
        if name in study.runs and study.runs[name].notna().any()
    }
    for name in list_measured_columns(study.manifest):
        if name in study.runs:
            metrics[Column(name)] = set(study.runs["env"][study.runs[name].notna()])
    for claim in study.manifest.claims:
        envs = metrics.setdefault(parse_metric(claim.metric), set())
        envs.update([claim.env] if claim.env else study.envs)
    ordered = {
        metric: [env for env in study.envs if env in envs] for metric, envs in metrics.items()
    }
    return {metric: envs for metric, envs in ordered.items() if envs}


def compute_compared_scores(
    study: Study, env: str, arms: Sequence[str], metric: Metric, minimum: float = -np.inf
) -> Scores:
    """Return the imputed scores of `arms`. `minimum` is the lower bound of an unknown score."""
    values = {arm: compute_run_values(study, env, arm, metric) for arm in arms}
    diverged = {arm: study.get_runs(env, arm)["diverged"].to_numpy() == 1 for arm in arms}
    counts = _format_counts(diverged)
    remarks = [f"diverged runs ({counts})"] if counts else []
    if isinstance(metric, TimeToThreshold):
        return _censor_times(study, env, metric, values, remarks)
    pooled = np.concatenate(list(values.values()))
    if not counts or not is_score_column(study.manifest, metric.column) or np.isnan(pooled).all():
        return Scores(values, values, values, remarks)
    upper = {arm: np.where(diverged[arm], np.nanmin(pooled), values[arm]) for arm in arms}
    lower = {arm: np.where(diverged[arm], minimum, values[arm]) for arm in arms}
    remark = f"{remarks[0]} score at most the lowest score among the compared arms"
    return Scores(upper, lower, upper, [remark])


def compute_tested_scores(
    study: Study,
    env: str,
    arms: Sequence[str],
    metric: Metric,
    bounds: tuple[float, float] | None = None,
) -> Scores:
    """Like `compute_compared_scores`, but a diverged run's user metric is anywhere in `bounds`.

    Such a run is in `values` only as a finite placeholder, so the result is for tests alone.
    """
    minimum, maximum = bounds or (-np.inf, np.inf)
    scores = compute_compared_scores(study, env, arms, metric, minimum)
    if isinstance(metric, TimeToThreshold) or not is_user_metric(study.manifest, metric.column):
        return scores
    if not (scores.remarks and scores.measured_arms):
        return scores

    def replace_diverged(value: float) -> dict[str, Array]:
        return {
            arm: np.where(study.get_runs(env, arm)["diverged"] == 1, value, values)
            for arm, values in scores.values.items()
        }

    placeholder = np.nanmin(np.concatenate(list(scores.values.values())))
    remark = f"{scores.remarks[0]} take the value least favorable to each direction"
    return Scores(
        replace_diverged(placeholder),
        replace_diverged(minimum),
        replace_diverged(maximum),
        [remark],
    )


def get_arm_scores(study: Study, env: str, scores: Scores) -> list[ArmScores] | None:
    """Return `scores` by arm, or None if an arm has under two runs or a value is missing."""
    if any(len(values) < 2 or np.isnan(values).any() for values in scores.values.values()):
        return None
    return [
        ArmScores(
            study.get_runs(env, arm)["seed"].to_numpy(),
            values,
            scores.lower[arm],
            scores.upper[arm],
        )
        for arm, values in scores.values.items()
    ]


def compute_run_values(study: Study, env: str, arm: str, metric: Metric) -> Array:
    """Return each run's value without imputation: NaN if diverged, +inf if censored."""
    runs = study.get_runs(env, arm)
    table = runs if isinstance(metric, Column) else study.get_curves(env, arm)
    diverged = runs["diverged"].to_numpy() == 1
    if isinstance(metric, CurveMean) and math.isinf(metric.limit) and metric.column in table:
        means = table.groupby("seed")[metric.column].mean()
        return np.where(diverged, np.nan, means.reindex(runs["seed"]))
    if metric.column not in table or getattr(metric, "axis", "seed") not in table:
        return np.full(len(runs), np.nan)
    if isinstance(metric, Column):
        values = runs[metric.column].to_numpy(float)
        return values if metric.column == "diverged" else np.where(diverged, np.nan, values)
    if isinstance(metric, CurveMean):
        return np.where(diverged, np.nan, _compute_curve_means(table, metric).reindex(runs["seed"]))
    times = _compute_threshold_times(table, metric).reindex(runs["seed"]).to_numpy(float)
    return np.where(diverged & np.isnan(times), np.inf, times)


def get_curve_ends(study: Study, env: str, arm: str, metric: TimeToThreshold) -> Array:
    """Return each run's last position with a value of `metric`, or +inf if the run diverged."""
    runs = study.get_runs(env, arm)
    curves = study.get_curves(env, arm).dropna(subset=[metric.column])
    ends = curves.groupby("seed")[metric.axis].max().reindex(runs["seed"])
    return np.where(runs["diverged"] == 1, np.inf, ends.to_numpy(float))


def _compute_curve_means(curves: pd.DataFrame, metric: CurveMean) -> pd.Series[float]:
    """Weight each point by its distance from the previous point that has a value of `metric`.

    A run that ends before `metric.limit` has no mean.
    """
    is_complete = curves.groupby("seed")[metric.axis].max() >= metric.limit
    points = curves[curves[metric.column].notna() & (curves[metric.axis] <= metric.limit)]
    points = points.sort_values(metric.axis, kind="stable")
    positions, seeds = points[metric.axis], points["seed"]
    widths = positions.groupby(seeds).diff().fillna(positions)
    means = (widths * points[metric.column]).groupby(seeds).sum() / widths.groupby(seeds).sum()
    return means.where(is_complete)


def _compute_threshold_times(curves: pd.DataFrame, metric: TimeToThreshold) -> pd.Series[float]:
    curves = curves.dropna(subset=[metric.axis, metric.column])
    values = curves[metric.column]
    is_reached = values >= metric.threshold if metric.rising else values <= metric.threshold
    return curves[metric.axis].where(is_reached, np.inf).groupby(curves["seed"]).min()


def _censor_times(
    study: Study, env: str, metric: TimeToThreshold, times: dict[str, Array], remarks: list[str]
) -> Scores:
    """Bound each censored time below by the length of its run. It has no upper bound."""
    censored = {arm: np.isinf(values) for arm, values in times.items()}
    counts = _format_counts(censored)
    if not counts:
        return Scores(times, times, times, remarks)
    horizon = max(
        np.nanmax(study.get_curves(env, arm)[metric.axis].to_numpy(), initial=0) for arm in times
    )
    values = {arm: np.minimum(times[arm], horizon) for arm in times}
    lower = {arm: np.minimum(values[arm], get_curve_ends(study, env, arm, metric)) for arm in times}
    remark = (
        f"censored runs ({counts}) never reached the threshold, and the longest run ends at"
        f" {metric.axis} {horizon:,.0f}"
    )
    return Scores(values, lower, times, [*remarks, remark], censored=True)


def _format_counts(masks: dict[str, NDArray[np.bool_]]) -> str:
    return ", ".join(f"{arm}: {mask.sum()}" for arm, mask in masks.items() if mask.any())
