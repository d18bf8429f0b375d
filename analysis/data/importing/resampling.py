"""Training curves of imported runs, at evenly spaced points like those of trained runs."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from qablate.curve_metrics import compute_evaluation_points, compute_finite_mean
from qablate.errors import InputError
from qablate.manifest.field_types import Count
from qablate.result_format import AXES, RUN_KEY, TRAINING_FLOAT_FORMAT
from qablate.settings import Settings

TRAINING_LOG_COLUMNS = [*RUN_KEY, *AXES, "train_return", "success", "per_episode", "smoothed"]
MAX_POINT_COUNT = 100_000
_BUDGET_TOLERANCE = 0.05
_METRICS = ["train_return", "success"]


class Grid(Settings):
    """The curve points of one environment: `points` equal intervals per `budget` on `axis`."""

    axis: Literal["step", "episode"]
    budget: Count
    points: Count
    trained: bool = False  # taken from trained runs, as opposed to inferred from the logs
    # A logged metric is renamed where other runs define the usual column differently.
    success_column: Literal["success", "train_success"] = "success"
    smoothed_column: Literal["train_return", "train_return_smoothed"] = "train_return"


class ResampledRuns(NamedTuple):
    runs: pd.DataFrame
    curves: pd.DataFrame
    averaged_envs: list[str]  # the environments on which at least one log was resampled


def infer_grid(training_log: pd.DataFrame, points: int) -> Grid:
    """Return `points` intervals over the median length of the runs in `training_log`."""
    axis: Literal["step", "episode"] = "step" if training_log["step"].notna().any() else "episode"
    lengths = training_log.groupby(RUN_KEY)[axis].max()
    budget = max(1, round(lengths.quantile(0.5, interpolation="lower")))
    return Grid(axis=axis, budget=budget, points=points)


def resample_runs(training_log: pd.DataFrame, grids: Mapping[str, Grid]) -> ResampledRuns:
    """Return the training columns of runs.csv and curves.csv for the runs in `training_log`."""
    summaries, curves, averaged_envs = [], [], []
    for _, log in training_log.groupby(RUN_KEY):
        run: dict[str, Any] = {name: log[name].iloc[0] for name in RUN_KEY}
        grid = grids[run["env"]]
        if (curve := _resample_log(log, grid)) is None:
            curve = log[[*AXES, *_METRICS]].copy()
        else:
            averaged_envs.append(run["env"])
        summary = {name: compute_stored_mean(curve[name]) for name in _METRICS}
        curve[_METRICS] = curve[_METRICS].map(_round_to_stored_precision)
        return_column = grid.smoothed_column if log["smoothed"].iloc[0] else "train_return"
        if return_column == "train_return":
            summary["final_train_return"] = curve["train_return"].dropna().iloc[-1]
        names = {"train_return": return_column, "success": grid.success_column}
        summaries.append(pd.DataFrame([run | summary]).rename(columns=names))
        curves.append(curve.assign(**run).rename(columns=names))
    return ResampledRuns(
        pd.concat(summaries, ignore_index=True).dropna(axis=1, how="all"),
        pd.concat(curves, ignore_index=True).dropna(axis=1, how="all"),
        list(dict.fromkeys(averaged_envs)),
    )


def compute_stored_mean(values: Iterable[float]) -> float:
    """Return the mean at the precision of a trained run's CSVs, so that equal runs tie exactly."""
    return _round_to_stored_precision(compute_finite_mean(values))


def is_evenly_spaced(positions: np.ndarray) -> bool:
    """Return whether the intervals are equal, within 1% or the rounding to integers."""
    widths = np.diff(positions)
    return not len(widths) or bool(np.ptp(widths) <= max(1, 0.01 * widths.mean()))


def _round_to_stored_precision(value: float) -> float:
    return float(format(value, TRAINING_FLOAT_FORMAT))


def _resample_log(log: pd.DataFrame, grid: Grid) -> pd.DataFrame | None:
    """Return the mean of `log` in each interval of `grid`, or None if it is already a curve."""
    axes = [axis for axis in AXES if log[axis].notna().all()]
    if grid.axis not in axes:
        grid = infer_grid(log, grid.points).model_copy(update={"trained": grid.trained})
    log = log.sort_values([grid.axis, *axes])
    positions = log[grid.axis].to_numpy()
    points = _compute_run_points(positions, grid, bool(log["per_episode"].iloc[0]))
    ends = np.searchsorted(positions, points, side="right")
    is_denser = np.diff(ends, prepend=0).max() > 1
    is_comparable = not is_denser or (not grid.trained and is_evenly_spaced(positions))
    if is_comparable and not log["per_episode"].iloc[0]:
        return None
    curve = {axis: np.append(0, log[axis])[ends] for axis in axes} | {grid.axis: points}
    for name in _METRICS:
        intervals = np.split(log[name].to_numpy(), ends)[:-1]
        curve[name] = np.array([compute_finite_mean(values) for values in intervals])
    return pd.DataFrame(curve)


def _compute_run_points(positions: np.ndarray, grid: Grid, per_episode: bool) -> np.ndarray:
    """Return the points of `grid` for a run whose last logged position is `positions[-1]`."""
    length = positions[-1]
    # A log omits the episode that the end of training truncated, so it ends before its budget.
    longest_episode = np.diff(positions, prepend=0).max() if per_episode else 0
    if grid.trained and grid.axis == "step":
        tolerance = max(longest_episode, _BUDGET_TOLERANCE * grid.budget)
        if 0 < grid.budget - length <= tolerance:
            length = grid.budget
    point_count = max(1, round(length * grid.points / grid.budget))
    if point_count > MAX_POINT_COUNT:
        raise InputError(
            f"a run of {length:,.0f} {grid.axis}s would have {point_count:,} points at the spacing"
            f" of the other runs on its environment; the limit is {MAX_POINT_COUNT:,}"
        )
    *points, last_point = compute_evaluation_points(grid.budget, grid.points, point_count)
    # A remainder of under half an interval is omitted on a trained grid, so that the points
    # cover the same intervals as the trained runs'. Otherwise it joins the last interval.
    end = last_point if grid.trained and positions[0] <= last_point < length else length
    return np.array([*(point for point in points if point < end), end], dtype=float)
