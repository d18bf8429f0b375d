"""Sensitivity figures: a metric against the levels of a numeric factor."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, StrMethodFormatter

from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Metric
from qablate.analysis.formatting import (
    format_metric_filename,
)
from qablate.analysis.inference.contrasts import is_log_scaled, is_numeric
from qablate.analysis.inference.statistics import compute_mean_interval
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.layout import (
    Legend,
    Panel,
    create_panels,
    finish_figure,
    format_panel_title,
    wrap_label,
)
from qablate.analysis.plotting.score_figures import compute_scores_by_env
from qablate.analysis.plotting.style import LINE_STYLES, MARKERS, PlotStyle
from qablate.manifest.arms import format_level
from qablate.result_format import encode_filename

# Paul Tol's high-contrast palette. A series connects several arms, so it has no arm's color.
SERIES_COLORS = ("#004488", "#BB5566", "#DDAA33", "#000000")

type Series = dict[float, str]
"""The arm at each level of one factor, with the other factors fixed."""


def list_numeric_factors(study: Study) -> list[str]:
    factors = study.manifest.factors
    return [name for name, levels in factors.items() if len(levels) > 1 and is_numeric(levels)]


def create_sensitivity_figure(
    study: Study, style: PlotStyle, metric: Metric, envs: list[str], factor: str
) -> FigureSpec | None:
    series_by_label = _group_arms_into_series(study, factor)
    arms = [arm for series in series_by_label.values() for arm in series.values()]
    if not arms or not (scores_by_env := compute_scores_by_env(study, style, envs, arms, metric)):
        return None
    label, factor_label = style.get_metric_label(metric), style.get_factor_label(factor)
    line_kwargs = [_get_series_kwargs(index) for index in range(len(series_by_label))]
    axes = create_panels(style, list(scores_by_env))
    for ax, (env, scores) in zip(axes, scores_by_env.items(), strict=True):
        for series, kwargs in zip(series_by_label.values(), line_kwargs, strict=True):
            levels = sorted(series)
            intervals = [compute_mean_interval(scores.values[series[level]]) for level in levels]
            mean, low, high = style.clip_interval(np.transpose(intervals), metric, env)
            errors = [mean - low, high - mean]
            ax.errorbar(levels, mean, errors, elinewidth=0.8, capsize=2, capthick=0.8, **kwargs)
        run_counts = [int(np.isfinite(scores.values[arm]).sum()) for arm in scores.measured_arms]
        ax.set(
            title=format_panel_title(style.get_name(env), run_counts),
            xlabel=wrap_label(factor_label, 30),
            ylabel=wrap_label(label, 26),
        )
        _set_level_ticks(ax, study.manifest.factors[factor])
        ax.grid(True, axis="y")
    legend = Legend(
        [Line2D([], [], **kwargs) for kwargs in line_kwargs],
        [series_label or "Mean, 95% interval" for series_label in series_by_label],
        is_default=len(series_by_label) > 1,
    )
    name = f"sensitivity-{format_metric_filename(metric)}-to-{encode_filename(factor)}"
    caption = "Mean over n runs at each level, with its 95% interval (Student's t)."
    panels = list(map(Panel, axes, scores_by_env, strict=True))
    return finish_figure(style, name, f"{label} by {factor_label}", caption, panels, legend)


def _group_arms_into_series(study: Study, factor: str) -> dict[str, Series]:
    """Return one series over `factor` per combination of the other factors, keyed by its label."""
    series_by_label: dict[str, Series] = {}
    for arm in study.manifest.arms:
        if arm.levels and arm.name in study.arms:
            label = ",".join(
                f"{name}={format_level(level)}"
                for name, level in arm.levels.items()
                if name != factor
            )
            series_by_label.setdefault(label, {})[arm.levels[factor]] = arm.name
    return series_by_label


def _get_series_kwargs(index: int) -> dict[str, Any]:
    return {
        "color": SERIES_COLORS[index % len(SERIES_COLORS)],
        "linestyle": LINE_STYLES[index // len(SERIES_COLORS) % len(LINE_STYLES)],
        "marker": MARKERS[index % len(MARKERS)],
    }


def _set_level_ticks(ax: Axes, levels: list[float]) -> None:
    """Set the scale of the x axis, and a tick at each level unless the labels would overlap."""
    logarithmic = is_log_scaled(levels)
    if logarithmic:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))  # the default needs mathtext
        ax.xaxis.set_minor_locator(NullLocator())
    positions = np.sort(np.log10(levels) if logarithmic else levels)
    labels = [f"{level:g}" for level in levels]
    if np.diff(positions).min() >= 0.028 * max(map(len, labels)) * np.ptp(positions):
        ax.set_xticks(levels, labels)
