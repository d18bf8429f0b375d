"""Strip plots of final scores, with a row per arm and a point per run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from qablate.analysis.data.metrics import Scores
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Column, Metric
from qablate.analysis.formatting import append_run_count, format_metric_filename, format_range
from qablate.analysis.inference.statistics import compute_mean_interval
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.layout import (
    Legend,
    Panel,
    create_row_panels,
    finish_figure,
    plot_interval,
    select_grid_columns,
    wrap_label,
)
from qablate.analysis.plotting.style import REFERENCE_LINE_COLOR, PlotStyle
from qablate.result_format import Array, encode_filename

# Multiples of the inverse golden ratio modulo 1 give an even, deterministic jitter.
_JITTER_STEP = (5**0.5 - 1) / 2


def create_score_figure(
    study: Study, style: PlotStyle, metrics: Sequence[Metric], envs: list[str]
) -> FigureSpec | None:
    """Return a figure with a panel per metric and environment, or None if there are no values."""
    contents = [
        (metric, env, scores)
        for metric in metrics
        for env, scores in compute_scores_by_env(study, style, envs, study.arms, metric).items()
    ]
    counts_by_arm = {
        arm: [int(np.isfinite(scores.values[arm]).sum()) for *_, scores in contents]
        for arm in study.arms
    }
    run_counts = {
        arm: list(filter(None, counts)) for arm, counts in counts_by_arm.items() if any(counts)
    }
    if not run_counts:
        return None
    # A run count that all arms share goes in the titles, and otherwise in the row labels.
    distinct_counts = {count for counts in run_counts.values() for count in counts}
    has_equal_counts = len(distinct_counts) == 1
    row_labels = [
        style.get_name(arm)
        if has_equal_counts
        else append_run_count(style.get_name(arm), format_range(counts))
        for arm, counts in run_counts.items()
    ]
    panel_envs = [env for _, env, _ in contents]
    column_count = select_grid_columns(style, len(metrics), len(set(panel_envs)))
    axes = create_row_panels(style, panel_envs, row_labels, column_count)
    for ax, (metric, env, scores) in zip(axes, contents, strict=True):
        for row, arm in enumerate(run_counts):
            is_diverged = study.get_runs(env, arm)["diverged"].to_numpy() == 1
            is_imputed = scores.lower[arm] < scores.upper[arm]
            _plot_strip(ax, row, scores.values[arm], is_diverged | is_imputed, style.get_color(arm))
            interval = style.clip_interval(compute_mean_interval(scores.values[arm]), metric, env)
            plot_interval(ax, row, interval, "black", "|")
        base_column = style.get_base_column(metric.column)
        if isinstance(metric, Column) and base_column in ("success", "diverged"):
            ax.set_xlim(-0.04, 1.04)
        title = style.get_name(env)
        title = append_run_count(title, *distinct_counts) if has_equal_counts else title
        ax.set(title=wrap_label(title, 26), xlabel=wrap_label(style.get_metric_label(metric), 30))
    name = "scores-" + "-".join(map(format_metric_filename, metrics))
    name = name if len(metrics) == 1 else encode_filename(f"combined-{name}")
    handles = [
        Line2D([], [], color=REFERENCE_LINE_COLOR, marker="o", linestyle="", markeredgewidth=0),
        Line2D([], [], color="black", marker="|", markersize=8, markeredgewidth=1.3),
    ]
    return finish_figure(
        style,
        name,
        "; ".join(map(style.get_metric_label, metrics)),
        _format_caption(study, contents),
        list(map(Panel, axes, panel_envs, strict=True)),
        Legend(handles, ["One run", "Mean, 95% interval"], is_default=False),
    )


def compute_scores_by_env(
    study: Study, style: PlotStyle, envs: list[str], arms: list[str], metric: Metric
) -> dict[str, Scores]:
    """Return the scores of `arms` on each of `envs` on which any run has a value of `metric`."""
    scores_by_env = {env: style.compute_scores(study, env, arms, metric) for env in envs}
    return {env: scores for env, scores in scores_by_env.items() if scores.measured_arms}


def _plot_strip(ax: Axes, row: int, values: Array, is_cross: NDArray[np.bool_], color: str) -> None:
    y = row + 0.56 * ((np.arange(len(values)) * _JITTER_STEP) % 1 - 0.5)
    point_kwargs: dict[str, Any] = {
        "color": color,
        "markersize": 4 if len(values) <= 50 else 2.2,
        "rasterized": len(values) > 500,
    }
    ax.plot(values[~is_cross], y[~is_cross], "o", alpha=0.65, markeredgewidth=0, **point_kwargs)
    ax.plot(values[is_cross], y[is_cross], "x", **point_kwargs)


def _format_caption(study: Study, contents: Sequence[tuple[Metric, str, Scores]]) -> str:
    metric = contents[0][0]
    point = f"one run's {metric.column}" if isinstance(metric, Column) else "one run"
    caption = f"Each point is {point}. Bars show the mean and its 95% interval (Student's t)."
    if any(scores.censored for *_, scores in contents):
        caption += " Crosses are diverged runs, or censored runs at the end of the longest run."
    elif study.runs["diverged"].any():
        caption += " Crosses are diverged runs, at the panel's worst value if one is defined."
    for _, env, scores in contents:
        caption += "".join(f" On {env}, {remark}." for remark in scores.remarks)
    return caption
