"""Learning curves: columns of curves.csv by step or episode, with 95% bands."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Column
from qablate.analysis.formatting import append_run_count, format_range
from qablate.analysis.inference.robust_intervals import (
    compute_iqm_interval,
    compute_median_interval,
)
from qablate.analysis.inference.statistics import compute_mean_interval
from qablate.analysis.plotting.curve_data import AlignedCurves, align_curves
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.layout import (
    Legend,
    Panel,
    create_arm_legend,
    create_panels,
    finish_figure,
    format_axis_as_count,
    select_grid_columns,
    wrap_label,
)
from qablate.analysis.plotting.style import LINE_STYLES, PlotStyle
from qablate.result_format import Array, encode_filename

# statistic: (function, name in captions, method of its interval)
_STATISTICS = {
    "mean": (compute_mean_interval, "Mean", "Student's t"),
    "median": (compute_median_interval, "Median", "order statistics; the range, for n below 6"),
    "iqm": (compute_iqm_interval, "Interquartile mean", "Tukey-McLaughlin"),
}

type CurvesByColumn = dict[str, dict[str, AlignedCurves]]
"""The content of one panel, by column and arm."""


def create_curve_figure(
    study: Study,
    style: PlotStyle,
    columns: Sequence[str],
    axis: str,
    window: int = 1,
    overlay: bool = False,
) -> FigureSpec | None:
    """Return a figure with a panel per column and environment, or None if there are no values.

    `axis` is "step" or "episode", and `window` is the length of the trailing mean in points.
    With `overlay`, an environment's columns share a panel and differ in line style.
    """
    groups = [columns] if overlay else [[column] for column in columns]
    contents = [
        (env, {column: align_curves(study, style, env, column, axis, window) for column in group})
        for group, env in itertools.product(groups, study.envs)
    ]
    measured = [(env, content) for env, content in contents if any(content.values())]
    if not measured:
        return None
    contents = measured if style.axes is None else contents
    run_counts: dict[str, list[int]] = {arm: [] for arm in study.arms}
    column_count = select_grid_columns(style, len(groups), len({env for env, _ in contents}))
    axes = create_panels(style, [env for env, _ in contents], column_count=column_count)
    for ax, (env, content) in zip(axes, contents, strict=True):
        _plot_panel(ax, style, env, content, axis, window)
        for arm, curves in (item for by_arm in content.values() for item in by_arm.items()):
            run_counts[arm].append(len(curves.values))
    count_ranges = {arm: format_range(counts) for arm, counts in run_counts.items() if counts}
    has_equal_counts = len({count for counts in run_counts.values() for count in counts}) == 1
    legend = create_arm_legend(
        style, list(count_ranges), None if has_equal_counts else count_ranges
    )
    labels = [style.get_column_label(column) for column in columns]
    if overlay and len(columns) > 1:
        for handle in legend.handles:  # the line style identifies the column, not the arm
            handle.set_linestyle("-")
        line_styles = LINE_STYLES[: len(columns)]
        handles = [Line2D([], [], color="black", linestyle=dashes) for dashes in line_styles]
        legend = Legend([*legend.handles, *handles], [*legend.labels, *labels])
    prefix = "" if len(columns) == 1 else "overlaid-" if overlay else "combined-"
    name = f"{prefix}curve-{encode_filename('-'.join(columns))}-by-{axis}"
    caption = _format_caption(study, style, columns, window, list(count_ranges))
    panels = [Panel(ax, env) for ax, (env, _) in zip(axes, contents, strict=True)]
    return finish_figure(style, name, f"{'; '.join(labels)} by {axis}", caption, panels, legend)


def plot_band(
    ax: Axes,
    style: PlotStyle,
    arm: str,
    grid: Array,
    interval: Sequence[Array] | Array,
    arms: Sequence[str],
    **overrides: Any,
) -> None:
    """Plot `interval`, which is (estimate, low, high), for one of the `arms` on `ax`.

    A scripted arm is a horizontal line.
    """
    estimate, low, high = interval
    color, alpha = style.get_color(arm), 0.2 if len(arms) <= 4 else 0.1
    line_kwargs = style.get_line_kwargs(arm) | overrides
    if style.is_scripted(arm) and len(grid) == 1:
        if np.isfinite(low[0]):
            ax.axhspan(low[0], high[0], color=color, alpha=alpha / 2, linewidth=0)
        ax.axhline(estimate[0], **line_kwargs)
        return
    if len(grid) == 1:
        line_kwargs["marker"] = style.get_marker(arm)
        ax.vlines(grid, low, high, color=color)
    stride = max(1, len(grid) // 5)
    ax.fill_between(grid, low, high, color=color, alpha=alpha, linewidth=0)
    ax.plot(grid, estimate, markevery=(arms.index(arm) % stride, stride), **line_kwargs)


def _plot_panel(
    ax: Axes, style: PlotStyle, env: str, content: CurvesByColumn, axis: str, window: int
) -> None:
    compute_interval = _STATISTICS[style.options.statistic][0]
    for (column, curves), line_style in zip(content.items(), LINE_STYLES, strict=False):
        overrides = {"linestyle": line_style} if len(content) > 1 else {}
        for arm, (grid, values) in curves.items():
            interval = style.clip_interval(compute_interval(values), Column(column), env)
            plot_band(ax, style, arm, grid, interval, list(curves), **overrides)
    all_curves = [curves for by_arm in content.values() for curves in by_arm.values()]
    base_columns = list(dict.fromkeys(map(style.get_base_column, content)))
    if base_columns == ["success"]:
        ax.set_ylim(-0.04, 1.04)
    elif all_curves and style.axes is None:  # the caller's axes may have other content
        _clip_y_limits(ax, all_curves)
    title = style.get_name(env)
    if len(run_counts := {len(values) for _, values in all_curves}) == 1:
        title = append_run_count(title, *run_counts)
    label = " / ".join(map(style.get_column_label, base_columns if len(content) > 1 else content))
    if style.options.statistic != "mean":
        label += {"median": " (median)", "iqm": " (IQM)"}[style.options.statistic]
    smoothing = f"\n(trailing mean of {window} points)" if window > 1 else ""
    ax.set(
        title=wrap_label(title, 30),
        xlabel=style.get_column_label(axis),
        ylabel=wrap_label(label, 26) + smoothing,
    )
    format_axis_as_count(ax)
    ax.grid(True, axis="y")


def _clip_y_limits(ax: Axes, curves: Collection[AlignedCurves]) -> None:
    """Limit the y axis to the range of the runs, which a band of few runs can far exceed."""
    minimum = min(np.nanmin(values) for _, values in curves)
    maximum = max(np.nanmax(values) for _, values in curves)
    if (padding := 0.06 * (maximum - minimum)) > 0:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, minimum - padding), min(top, maximum + padding))


def _format_caption(
    study: Study, style: PlotStyle, columns: Sequence[str], window: int, arms: Sequence[str]
) -> str:
    _, statistic, method = _STATISTICS[style.options.statistic]
    smoothing = f"Each run is smoothed by a trailing mean of {window} points."
    caption = (
        f"{statistic} of {', '.join(columns)} over n runs, truncated to the shortest run, with a"
        f" pointwise 95% interval ({method}). {smoothing if window > 1 else 'No smoothing.'}"
    )
    if any(map(style.is_scripted, arms)):
        caption += " A horizontal line is the final evaluation of a scripted arm."
    if study.runs["diverged"].any():
        has_goal = style.get_goal(Column(columns[0]))
        rule = "imputed as the panel's worst value" if has_goal else "excluded"
        caption += f" After a run diverges, it is {rule}."
    return caption
