"""Figures of the normalized scores of all environments together."""

import numpy as np

from qablate.analysis import aggregates
from qablate.analysis.data.study import Study
from qablate.analysis.formatting import format_count
from qablate.analysis.plotting.curve_data import AlignedCurves, align_curves
from qablate.analysis.plotting.curve_figures import plot_band
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.layout import (
    Legend,
    Panel,
    create_arm_legend,
    create_panels,
    create_row_panels,
    finish_figure,
    format_axis_as_count,
    format_panel_title,
    plot_interval,
    wrap_label,
)
from qablate.analysis.plotting.style import REFERENCE_LINE_COLOR, PlotStyle
from qablate.result_format import Array

_MAX_CURVE_POINTS = 25  # each point has its own bootstrap


def create_summary_figure(study: Study, style: PlotStyle) -> FigureSpec | None:
    """A single Axes from the caller gets only the interquartile means."""
    if not (scores := aggregates.compute_normalized_scores(study)):
        return None
    legend = _create_legend(style, scores)._replace(is_default=False)
    panel_count = min(2, len(scores), len(style.axes or scores))
    panel_names = ["interquartile mean", "probability of improvement"][:panel_count]
    axes = create_row_panels(style, panel_names, legend.labels)
    axes[0].set_title(_format_title(study, scores))
    axes[0].set_xlabel(wrap_label("Interquartile mean of normalized return", 30))
    for row, (arm, estimates) in enumerate(aggregates.summarize_arms(scores).items()):
        for ax, estimate in zip(axes, estimates, strict=False):
            plot_interval(ax, row, estimate, style.get_color(arm))
    for ax in axes[1:]:
        ax.axvline(0.5, color=REFERENCE_LINE_COLOR, linewidth=0.7, zorder=1)
        label = f"Probability of improvement over {style.get_name(next(iter(scores)))}"
        ax.set(xlim=(-0.03, 1.03), xlabel=wrap_label(label, 30))
    caption, panels = aggregates.describe_method(study), list(map(Panel, axes))
    return finish_figure(style, "aggregate", aggregates.TITLE, caption, panels, legend)


def create_profile_figure(study: Study, style: PlotStyle) -> FigureSpec | None:
    if not (scores := aggregates.compute_normalized_scores(study)):
        return None
    (ax,) = create_panels(style, ["performance profiles"])
    pooled = np.concatenate(list(scores.values()))
    thresholds = np.linspace(min(0, pooled.min()) - 0.02, max(1, pooled.max()) + 0.02, 53)
    for arm, matrix in scores.items():
        profile = aggregates.performance_profile(matrix, thresholds)
        plot_band(ax, style, arm, thresholds, profile, list(scores))
    ax.set_title(_format_title(study, scores))
    ax.set(xlabel="Normalized return τ", ylabel="Fraction of runs above τ", ylim=(-0.03, 1.03))
    ax.grid(True, axis="y")
    caption, legend = aggregates.describe_method(study), _create_legend(style, scores)
    return finish_figure(style, "profiles", "Performance profiles", caption, [Panel(ax)], legend)


def create_iqm_figure(
    study: Study, style: PlotStyle, axis: str, window: int = 1
) -> FigureSpec | None:
    """Plot the interquartile mean of the normalized returns of all environments against `axis`."""
    study = study.select_common_seeds()
    scores = aggregates.compute_normalized_scores(study)
    if not scores or "eval_return" not in study.curves:
        return None
    by_env = [align_curves(study, style, env, "eval_return", axis, window) for env in study.envs]
    lengths = [max((grid[-1] for grid, _ in curves.values()), default=0) for curves in by_env]
    if not all(lengths):
        return None
    # Environments with different budgets are aligned by the fraction of their own budget.
    is_relative = min(lengths) < 0.95 * max(lengths)
    scales = [100 / length if is_relative else 1 for length in lengths]
    normalizers = [aggregates.create_normalizer(study, env) for env in study.envs]
    curves_by_arm = {}
    for arm in [arm for arm in scores if all(arm in curves for curves in by_env)]:
        normalized = [
            AlignedCurves(curves[arm].grid * scale, normalize(curves[arm].values))
            for curves, scale, normalize in zip(by_env, scales, normalizers, strict=True)
        ]
        if len(grid := _create_common_grid(normalized)):
            curves_by_arm[arm] = grid, [_resample_runs(curves, grid) for curves in normalized]
    if not curves_by_arm:
        return None
    (ax,) = create_panels(style, ["interquartile mean"])
    for arm, (grid, runs) in curves_by_arm.items():
        plot_band(ax, style, arm, grid, aggregates.estimate_iqm_curve(runs), list(curves_by_arm))
    smoothing = f"\n(trailing mean of {window} points)" if window > 1 else ""
    ax.set(
        title=_format_title(study, scores),
        xlabel=f"Training progress (% of {axis}s)" if is_relative else style.get_column_label(axis),
        ylabel=f"Normalized return (IQM){smoothing}",
    )
    format_axis_as_count(ax)
    ax.grid(True, axis="y")
    caption = (
        "The interquartile mean of the evaluation returns of all runs, on the scale of the final"
        f" returns. {aggregates.describe_method(study)}"
    )
    legend = _create_legend(style, {arm: scores[arm] for arm in curves_by_arm})
    title = f"Interquartile mean over environments by {axis}"
    return finish_figure(style, f"iqm-by-{axis}", title, caption, [Panel(ax)], legend)


def _create_common_grid(curves: list[AlignedCurves]) -> Array:
    """Return x values in the range that all `curves` cover; empty if there is none."""
    start, end = max(grid[0] for grid, _ in curves), min(grid[-1] for grid, _ in curves)
    point_count = min(max(len(grid) for grid, _ in curves), _MAX_CURVE_POINTS)
    return np.unique(np.linspace(start, end, point_count if start <= end else 0))


def _resample_runs(curves: AlignedCurves, grid: Array) -> Array:
    """A diverged run that has no value yet counts as the lowest one."""
    runs = np.nan_to_num(curves.values, nan=np.nanmin(curves.values))
    return np.array([np.interp(grid, curves.grid, values) for values in runs])


def _create_legend(style: PlotStyle, scores: dict[str, Array]) -> Legend:
    """The labels have the run counts only if those differ; otherwise the title states them."""
    run_counts = {arm: len(runs) for arm, runs in scores.items()}
    has_equal_counts = len(set(run_counts.values())) == 1
    return create_arm_legend(style, list(scores), None if has_equal_counts else run_counts)


def _format_title(study: Study, scores: dict[str, Array]) -> str:
    envs = format_count(len(study.envs), "environment")
    return format_panel_title(envs, [len(runs) for runs in scores.values()])
