"""Figures of probe measurements: the Jacobian of Q, parameter sweeps and value estimates."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator

from qablate.analysis.data.study import Study
from qablate.analysis.inference.statistics import compute_mean_interval
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.layout import (
    Legend,
    Panel,
    create_panels,
    finish_figure,
    format_axis_as_count,
    format_panel_title,
    select_column_count,
    wrap_label,
)
from qablate.analysis.plotting.style import LINE_STYLES, PlotStyle
from qablate.result_format import AXES, Array, encode_filename

type RowsByArm = dict[str, pd.DataFrame]

_GRAY = "#999999"
_CHARACTERS_PER_INCH = 17
_MAX_NAMED_ACTIONS = 12  # the names of more actions would overlap

# By environment id, for runs whose provenance.json has no `action_names`.
DEFAULT_ACTION_NAMES = {
    "Platform-v0": ("run", "hop", "leap"),
    "Goal-v0": ("kick to", "shoot left", "shoot right"),
    "Moving-v0": ("accelerate", "turn", "brake"),
    "Sliding-v0": ("accelerate", "turn", "brake"),
}


def create_probe_figures(study: Study, style: PlotStyle, kind: str) -> Iterator[FigureSpec]:
    """Yield the figure of `kind` for each environment on which its columns have values."""
    create_figure, columns = {
        "jacobian": (_create_jacobian_figure, ["action", "parameter", "owner", "gradient"]),
        "sweep": (_create_sweep_figure, ["parameter", "owner", "value", "action", "q"]),
        "values": (_create_value_figure, ["step", "q_estimate", "q_actual"]),
    }[kind]
    table = study.curves if kind == "values" else study.read_details(kind)
    if table is None or not set(columns) <= set(table.columns):
        return
    table = table.dropna(subset=columns)
    if kind != "values":  # `used` is stored only for tasks whose actions share parameters
        is_owner = (table["owner"] == table["action"]).astype(float)
        table = table.assign(used=table.get("used", is_owner).fillna(is_owner))
    groups = dict(list(table.groupby(["env", "arm"], observed=True)))
    for env in study.envs:
        if rows_by_arm := {arm: groups[env, arm] for arm in study.arms if (env, arm) in groups}:
            yield create_figure(study, style, env, rows_by_arm)


def _get_action_names(study: Study, style: PlotStyle, env: str, arm: str, count: int) -> list[str]:
    """Return the names of the first `count` actions; an action without one has its index."""
    records = study.provenance.get("arms", [])
    record: dict[str, Any] = next(
        (r for r in records if (r.get("env"), r.get("arm")) == (env, arm)), {}
    )
    setup = next(item for item in study.manifest.arms if item.name == arm).setups[env]
    names = (
        style.options.action_names.get(env)
        or record.get("action_names")
        or DEFAULT_ACTION_NAMES.get(setup.env.id.removeprefix("qablate:"), ())
    )
    return [str(names[index] if index < len(names) else index) for index in range(count)]


def _create_jacobian_figure(
    study: Study, style: PlotStyle, env: str, rows_by_arm: RowsByArm
) -> FigureSpec:
    name = f"jacobian-{encode_filename(env)}"
    column_count = select_column_count(style.width, len(rows_by_arm))
    axes = create_panels(style, list(rows_by_arm), 0.62 if column_count < 3 else 0.8, column_count)
    fractions = {arm: _compute_gradient_fractions(rows) for arm, rows in rows_by_arm.items()}
    # A square-root color scale makes small leaked gradients visible.
    norm = PowerNorm(0.5, 0, max(matrix.max() for matrix in fractions.values()) or 1)
    for ax, (arm, rows) in zip(axes, rows_by_arm.items(), strict=True):
        usage = rows.pivot_table("used", "action", "parameter", "max", fill_value=0).to_numpy()
        image = _plot_heatmap(ax, fractions[arm], usage, norm)
        _label_heatmap(ax, usage, _get_action_names(study, style, env, arm, len(usage)))
        ax.set_title(_format_title(style, arm, rows))
    if style.get_axes_options(name).legend is not False:
        axes[0].figure.colorbar(
            image,
            ax=axes,
            label="Fraction of |∂Q/∂x|",
            format=FuncFormatter(lambda fraction, _: f"{100 * fraction:g}%"),
            ticks=MaxNLocator(4, steps=[1, 2, 5]),
            fraction=0.04,
            aspect=25,
        ).outline.set_visible(False)
    caption = (
        "The mean absolute gradient of each Q-value with respect to each action parameter on"
        " visited states after training, as a fraction of the total, averaged over runs. Outlines"
        " mark each action's own parameters; gradient outside them is leakage."
    )
    title, panels = f"Jacobian of Q on {style.get_name(env)}", [Panel(ax, env) for ax in axes]
    return finish_figure(style, name, title, caption, panels, Legend())


def _compute_gradient_fractions(rows: pd.DataFrame) -> Array:
    """Return [actions, parameters], averaged over the runs whose total gradient is nonzero."""
    fractions = rows["gradient"] / rows.groupby("seed")["gradient"].transform("sum")
    means = fractions.groupby([rows["action"], rows["parameter"]]).mean()
    return means.unstack().fillna(0).to_numpy()


def _plot_heatmap(ax: Axes, fractions: Array, usage: Array, norm: PowerNorm) -> AxesImage:
    """`usage` is [actions, parameters], and 1 where the action uses the parameter."""
    image = ax.imshow(fractions, cmap="Purples", norm=norm, aspect="auto", interpolation="none")
    for action, row in enumerate(usage):
        for start, end in np.flatnonzero(np.diff([0, *row, 0])).reshape(-1, 2):
            corner = (start - 0.5, action - 0.5)
            ax.add_patch(Rectangle(corner, end - start, 1, fill=False, linewidth=1, clip_on=False))
    if max(fractions.shape) <= 5:
        for (action, parameter), fraction in np.ndenumerate(fractions):
            text = "0" if fraction == 0 else "<1%" if fraction < 0.005 else f"{fraction:.0%}"
            color = "white" if norm(fraction) > 0.6 else "black"
            ax.text(parameter, action, text, ha="center", va="center", color=color, size=7)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return image


def _label_heatmap(ax: Axes, usage: Array, action_names: Sequence[str]) -> None:
    """Name the rows, and each group of columns if every parameter belongs to one action."""
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.set(xlabel="Parameter", ylabel="Q-value of action")
    if len(action_names) > _MAX_NAMED_ACTIONS:
        return
    ax.set_yticks(range(len(usage)), [wrap_label(name, 12) for name in action_names])
    if (usage.sum(0) == 1).all() and (np.diff(usage.argmax(0)) >= 0).all():
        owners = np.flatnonzero(usage.any(1)).tolist()
        centers = [np.flatnonzero(usage[owner]).mean() for owner in owners]
        names = [action_names[owner] for owner in owners]
        labels = [textwrap.fill(name, 8, break_long_words=False) for name in names]
        label_length = max(len(line) for label in labels for line in label.split("\n"))
        ax.set_xticks(centers, labels, rotation=90 if label_length * len(labels) > 30 else 0)
        ax.set_xlabel("Parameters of action")


def _create_sweep_figure(
    study: Study, style: PlotStyle, env: str, rows_by_arm: RowsByArm
) -> FigureSpec:
    runs = {arm: rows[rows["seed"] == rows["seed"].min()] for arm, rows in rows_by_arm.items()}
    plotted_rows = pd.concat(runs.values())
    owners, actions = np.unique(plotted_rows["owner"]), np.unique(plotted_rows["action"])
    action_count = int(max(*owners, *actions)) + 1
    names = _get_action_names(study, style, env, next(iter(runs)), action_count)
    names = [f"action {name}" if name.isdigit() else name for name in names]
    panel_names = [f"{arm}: {names[int(owner)]}" for arm in runs for owner in owners]
    row_height = 1.25 + 0.5 / len(runs)
    axes = create_panels(style, panel_names, 0, len(owners), row_height, sharex=True, sharey="row")
    axes_grid = np.array(axes).reshape(len(runs), len(owners))
    line_kwargs: dict[float, dict[str, Any]] = {
        action: {"linestyle": line_style}
        for action, line_style in zip(actions, itertools.cycle(LINE_STYLES))
    }
    for row_axes, (arm, run) in zip(axes_grid, runs.items(), strict=True):
        for ax, owner in zip(row_axes, owners, strict=True):
            sweep = run[run["owner"] == owner].sort_values("value")
            for action, points in sweep.groupby("action"):
                color = _GRAY if points["used"].any() else style.get_color(arm)
                ax.plot(points["value"], points["q"], color=color, **line_kwargs[action])
        row_axes[0].set_ylabel(f"{wrap_label(style.get_name(arm), 20)}\nQ-value")
    for ax, owner in zip(axes_grid[-1], owners, strict=True):
        label_width = int(ax.bbox.width / ax.figure.dpi * _CHARACTERS_PER_INCH)
        label = wrap_label(f"Parameter of {names[int(owner)]}", label_width)
        ax.set(xlabel=label, xticks=[-1, 0, 1])
    handles = [Line2D([], [], color="black", **kwargs) for kwargs in line_kwargs.values()]
    legend = Legend(handles, [f"Q of {names[int(action)]}" for action in actions])
    caption = (
        "The Q-values of one initial state as an action's first parameter is swept over its range,"
        " for each arm's first seed (n = 1). Gray is that action's own Q-value; without leakage,"
        " the colored lines are constant."
    )
    title, panels = f"Parameter sweep on {style.get_name(env)}", [Panel(ax, env) for ax in axes]
    return finish_figure(style, f"sweep-{encode_filename(env)}", title, caption, panels, legend)


def _create_value_figure(
    study: Study, style: PlotStyle, env: str, rows_by_arm: RowsByArm
) -> FigureSpec:
    aspect = 0.62 if len(rows_by_arm) in (2, 4) else 0.8
    axes = create_panels(style, list(rows_by_arm), aspect, sharey=True)
    # Runs share their evaluation points on the budget's axis, which has fewer distinct values.
    positions = pd.concat(rows_by_arm.values()).filter(AXES).dropna(axis=1)
    axis = str(positions.nunique().idxmin())
    for ax, (arm, rows) in zip(axes, rows_by_arm.items(), strict=True):
        lines = {"q_actual": (_GRAY, "--"), "q_estimate": (style.get_color(arm), "-")}
        for column, (color, line_style) in lines.items():
            table = rows.pivot_table(column, index="seed", columns=axis)
            mean, low, high = compute_mean_interval(table.to_numpy())
            marker = "o" if len(mean) < 2 else ""
            ax.fill_between(table.columns, low, high, color=color, alpha=0.2, linewidth=0)
            ax.plot(table.columns, mean, line_style, color=color, marker=marker)
        is_first_column = style.axes is not None or ax.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        ax.set(
            title=_format_title(style, arm, rows),
            xlabel=style.get_column_label(axis),
            ylabel="Discounted return" if is_first_column else "",
        )
        format_axis_as_count(ax)
        ax.grid(True, axis="y")
    handles = [Line2D([], [], color="black"), Line2D([], [], color=_GRAY, linestyle="--")]
    legend = Legend(handles, ["Estimated Q", "Monte Carlo return"])
    caption = (
        "The Q-value of the selected action on visited states, and the discounted return that the"
        " greedy policy obtains from those states. Means over runs, with 95% intervals."
    )
    title = f"Estimated Q and Monte Carlo return on {style.get_name(env)}"
    panels = [Panel(ax, env) for ax in axes]
    return finish_figure(style, f"values-{encode_filename(env)}", title, caption, panels, legend)


def _format_title(style: PlotStyle, arm: str, rows: pd.DataFrame) -> str:
    return format_panel_title(style.get_name(arm), [rows["seed"].nunique()])
