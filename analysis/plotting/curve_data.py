"""Smooths the runs of each arm, and interpolates them onto common x values."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Column
from qablate.analysis.plotting.presentation import Presentation
from qablate.result_format import Array

MAX_POINTS = 1000

type CurvesBySeed = dict[int, tuple[Array, Array]]
"""The x and y values of each run."""


class AlignedCurves(NamedTuple):
    """The curves of one arm, interpolated onto common x values."""

    grid: Array  # [points]
    values: Array  # [runs, points]; NaN where a run has no value


def align_curves(
    study: Study, presentation: Presentation, env: str, column: str, axis: str, window: int = 1
) -> dict[str, AlignedCurves]:
    """Interpolate each arm's runs onto one grid, which ends with its shortest finished run.

    `window` is the length of the trailing mean. A scripted arm does not learn, so it has one
    point at x = 0: its final evaluation.
    """
    tables = {
        arm: table
        for arm in study.arms
        if len(table := study.get_curves(env, arm)[["seed", axis, column]].dropna())
    }
    if not tables:
        return {}
    pooled = np.concatenate([table[column] for table in tables.values()])
    worst_values = {"max": pooled.min(), "min": pooled.max(), None: np.nan}
    diverged_value = worst_values[presentation.get_goal(Column(column))]
    aligned = {}
    for arm, table in tables.items():
        runs = study.get_runs(env, arm)
        if presentation.is_scripted(arm) and column in runs and runs[column].notna().any():
            aligned[arm] = AlignedCurves(np.zeros(1), runs[[column]].to_numpy(float))
            continue
        diverged_seeds = set(runs["seed"][runs["diverged"] == 1])
        curves = _split_by_seed(table, window)
        aligned[arm] = _interpolate_curves(curves, diverged_seeds, diverged_value)
    return {arm: curves for arm, curves in aligned.items() if len(curves.grid)}


def _split_by_seed(table: pd.DataFrame, window: int) -> CurvesBySeed:
    """Split and smooth `table`, which has the columns (seed, x, y) and is sorted by seed."""
    row_seeds, xs, ys = table.to_numpy(float).T
    seeds, starts = np.unique(row_seeds, return_index=True)
    runs = zip(seeds, np.split(xs, starts[1:]), np.split(ys, starts[1:]), strict=True)
    return {int(seed): (x, _compute_trailing_mean(y, window)) for seed, x, y in runs}


def _compute_trailing_mean(values: Array, window: int) -> Array:
    if window == 1:
        return values
    return pd.Series(values).rolling(min(window, len(values)), min_periods=1).mean().to_numpy()


def _interpolate_curves(
    curves: CurvesBySeed, diverged_seeds: set[int], diverged_value: float
) -> AlignedCurves:
    """A diverged run takes `diverged_value` after its last point."""
    finished_xs = [x for seed, (x, _) in curves.items() if seed not in diverged_seeds]
    xs = finished_xs or [max((x for x, _ in curves.values()), key=len)]
    start, end = max(x[0] for x in xs), min(x[-1] for x in xs)
    grid, point_count = np.unique(np.concatenate(xs)), min(max(map(len, xs)), MAX_POINTS)
    if len(grid) > point_count:  # the runs have different x values, or more than MAX_POINTS
        grid = np.unique(np.linspace(start, end, point_count))
    grid = grid[(start <= grid) & (grid <= end)]
    values = [np.interp(grid, x, y, left=np.nan, right=diverged_value) for x, y in curves.values()]
    if not np.isnan(diverged_value):  # add the runs that diverged before their first point
        values += [np.full(len(grid), diverged_value) for _ in diverged_seeds - set(curves)]
    return AlignedCurves(grid, np.array(values))
