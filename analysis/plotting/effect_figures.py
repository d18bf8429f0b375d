"""Differences between arms: the effects of factors, and the contributions of components."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Metric
from qablate.analysis.formatting import (
    CONTRIBUTIONS_CAPTION,
    EFFECTS_CAPTION,
    INTERIM_CAPTION,
    decapitalize,
    format_metric_filename,
)
from qablate.analysis.inference.contributions import Effect, compute_contributions
from qablate.analysis.inference.factorial import compute_effects
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.layout import (
    Legend,
    Panel,
    create_row_panels,
    finish_figure,
    format_panel_title,
    plot_interval,
    wrap_label,
)
from qablate.analysis.plotting.style import REFERENCE_LINE_COLOR, PlotStyle
from qablate.manifest.ablation import FULL_ARM

_EFFECT_COLOR = "#004488"
_UNBOUNDED_CAPTION = " An arrow marks an interval that diverged or censored runs leave unbounded."


def create_effects_figure(
    study: Study, style: PlotStyle, metric: Metric, envs: list[str], min_effect_count: int = 1
) -> FigureSpec | None:
    effects_by_env = {env: compute_effects(study, env, metric) for env in envs}
    labels = {effect.name: effect.name for effects in effects_by_env.values() for effect in effects}
    if len(labels) < min_effect_count:
        return None
    label = decapitalize(style.get_metric_label(metric))
    panels = _plot_effects(style, effects_by_env, labels, {}, f"Change in {label}")
    name = f"effects-{format_metric_filename(metric)}"
    caption = EFFECTS_CAPTION + _describe_intervals(study, effects_by_env)
    return finish_figure(style, name, f"Effects on {label}", caption, panels, _create_legend())


def create_contributions_figure(
    study: Study, style: PlotStyle, metric: Metric, envs: list[str]
) -> FigureSpec | None:
    """Return the figure of a study with `ablate`. A row has the color of its leave-one-out arm."""
    labels = style.get_component_names(study)
    effects_by_env = {
        env: compute_contributions(study, env, metric, FULL_ARM, list(labels)) for env in envs
    }
    if not any(effects_by_env.values()):
        return None
    colors = {arm: style.get_color(arm) for arm in labels}
    label = decapitalize(style.get_metric_label(metric))
    panels = _plot_effects(style, effects_by_env, labels, colors, f"Contribution to {label}")
    name = f"contributions-{format_metric_filename(metric)}"
    caption = CONTRIBUTIONS_CAPTION + _describe_intervals(study, effects_by_env)
    if style.get_goal(metric) == "min":
        caption += " Lower is better, so a component that helps has a negative contribution."
    title = f"Contributions to {label}"
    return finish_figure(style, name, title, caption, panels, _create_legend())


def _plot_effects(
    style: PlotStyle,
    effects_by_env: Mapping[str, Sequence[Effect]],
    labels: Mapping[str, str],
    colors: Mapping[str, str],
    xlabel: str,
) -> list[Panel]:
    """Plot a row per key of `labels`. Both `labels` and `colors` are keyed by effect name."""
    envs = [env for env, effects in effects_by_env.items() if effects]
    rows = {name: row for row, name in enumerate(labels)}
    panels = list(
        map(Panel, create_row_panels(style, envs, list(labels.values())), envs, strict=True)
    )
    for ax, env in panels:
        effects = effects_by_env[env]
        ax.axvline(0, color=REFERENCE_LINE_COLOR, linewidth=0.7)
        ends = np.array([0, *(end for effect in effects for end in effect[1:4])])
        ends = ends[np.isfinite(ends)]
        padding = 0.1 * (np.ptp(ends) or 1)
        for effect in effects:
            color = colors.get(effect.name, _EFFECT_COLOR)
            _plot_effect(
                ax, rows[effect.name], effect, ends.min() - padding, ends.max() + padding, color
            )
        title = format_panel_title(style.get_name(env), [effect.run_count for effect in effects])
        ax.set(title=title, xlabel=wrap_label(xlabel, 30))
    return panels


def _plot_effect(ax: Axes, row: int, effect: Effect, left: float, right: float, color: str) -> None:
    """An infinite end of the interval is an arrow at `left` or `right`."""
    low, high = np.clip([effect.low, effect.high], left, right)
    plot_interval(ax, row, (effect.estimate, low, high), color)
    for end, position, marker in [(effect.low, left, "<"), (effect.high, right, ">")]:
        if np.isinf(end):
            ax.plot(position, row, color=color, marker=marker)


def _describe_intervals(study: Study, effects_by_env: Mapping[str, Sequence[Effect]]) -> str:
    ends = [(effect.low, effect.high) for effects in effects_by_env.values() for effect in effects]
    is_unbounded = bool(np.isinf(ends).any())
    return INTERIM_CAPTION * study.has_interim_analyses + _UNBOUNDED_CAPTION * is_unbounded


def _create_legend() -> Legend:
    handle = Line2D([], [], color=REFERENCE_LINE_COLOR, marker="o")
    return Legend([handle], ["Difference in means, 95% interval"], is_default=False)
