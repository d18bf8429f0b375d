"""Panel grids, legends, interval bars and the user's options, shared by all figures."""

import math
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike
from rich.cells import cell_len

from qablate.analysis.formatting import append_run_count, format_range
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.style import PlotStyle, render_literally
from qablate.archive import format_names
from qablate.errors import InputError

WIDTHS = {"single": 3.25, "double": 6.75}  # in inches: one or both columns of a two-column paper
DPI = 200
_ROW_GAP = 0.2  # in inches


class Panel(NamedTuple):
    ax: Axes
    env: str = ""  # selects the limits, if they are given by environment


class Legend(NamedTuple):
    handles: Sequence[Line2D] = ()
    labels: Sequence[str] = ()
    is_default: bool = True  # shown unless `legend` is false; otherwise only on request


def create_panels(
    style: PlotStyle,
    panel_names: Sequence[str],
    aspect: float = 0.68,
    column_count: int | None = None,
    row_height: float | None = None,
    **subplot_kwargs: Any,
) -> list[Axes]:
    """Return the caller's axes, or else those of a new figure.

    Each has `row_height` in inches, or else the height-to-width ratio `aspect`.
    """
    panel_count = len(panel_names)
    if style.axes is not None:
        if len(style.axes) != panel_count:
            raise InputError(
                f"ax must have one Axes per panel ({format_names(panel_names)}), got"
                f" {len(style.axes)}; select panels with envs= or arms="
            )
        return list(style.axes)
    width = style.width or ("single" if panel_count == 1 else "double")
    column_count = column_count or select_column_count(width, panel_count)
    row_count = math.ceil(panel_count / column_count)
    row_height = row_height or aspect * min(WIDTHS[width] / column_count, 4.0)
    height = row_count * row_height
    # hspace is a fraction of the height. It keeps a title apart from the x label above it.
    layout = ConstrainedLayoutEngine(hspace=_ROW_GAP * row_count / height)
    figure = Figure((WIDTHS[width], height), dpi=DPI, layout=layout)
    FigureCanvasAgg(figure)
    axes = list(figure.subplots(row_count, column_count, squeeze=False, **subplot_kwargs).flat)
    for unused_ax in axes[panel_count:]:
        unused_ax.remove()
    return axes[:panel_count]


def select_column_count(width: str | None, panel_count: int) -> int:
    if width == "single":
        return 1
    return 2 if panel_count == 4 else min(panel_count, 3)


def select_grid_columns(style: PlotStyle, metric_count: int, env_count: int) -> int | None:
    """Return the column count that gives each metric a row of panels, if such a grid fits."""
    is_grid = metric_count > 1 and 1 < env_count <= 4 and style.width != "single"
    return env_count if is_grid else None


def create_row_panels(
    style: PlotStyle,
    panel_names: Sequence[str],
    row_labels: Sequence[str],
    column_count: int | None = None,
) -> list[Axes]:
    """Create axes with one row per label, top to bottom, and a height that fits the labels."""
    labels = [wrap_label(label, 24) for label in row_labels]
    line_count = max(2, *(label.count("\n") + 1 for label in labels))
    height = 0.65 + len(labels) * (0.05 + 0.115 * line_count)
    axes = create_panels(style, panel_names, 0, column_count, height, sharey=True)
    for ax in axes:
        ax.set_yticks(range(len(labels)), labels)
        ax.set_ylim(len(labels) - 0.5, -0.5)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
        ax.grid(True, axis="x")
    return axes


def plot_interval(ax: Axes, row: float, interval: ArrayLike, color: str, marker: str = "o") -> None:
    """Plot `interval`, which is (estimate, low, high), as a horizontal bar at y = `row`."""
    estimate, low, high = np.asarray(interval, float)
    ax.plot([low, high], [row, row], color=color, solid_capstyle="butt")
    marker_size = 8 if marker == "|" else 4
    ax.plot(estimate, row, color=color, marker=marker, markersize=marker_size, markeredgewidth=1.3)


def format_axis_as_count(ax: Axes) -> None:
    """Start the x axis at 0, with ticks such as 20k."""
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set_xlim(left=0, auto=None)  # a later call on the same axes can extend the range


def format_panel_title(name: str, run_counts: Collection[int]) -> str:
    return wrap_label(append_run_count(name, format_range(run_counts)), 26)


def create_arm_legend(
    style: PlotStyle,
    arms: Sequence[str],
    run_counts: Mapping[str, int | str] | None = None,
) -> Legend:
    handles = [Line2D([], [], **style.get_line_kwargs(arm)) for arm in arms]
    labels = [
        append_run_count(style.get_name(arm), run_counts[arm])
        if run_counts
        else style.get_name(arm)
        for arm in arms
    ]
    return Legend(handles, labels)


def finish_figure(
    style: PlotStyle, name: str, title: str, caption: str, panels: Sequence[Panel], legend: Legend
) -> FigureSpec:
    """Apply the user's options for the figure `name` to `panels`, and add the legend."""
    options, axes = style.get_axes_options(name), [panel.ax for panel in panels]
    figure = cast(Figure, axes[0].get_figure(root=True))
    figure_height = figure.get_figheight()
    if options.title is not None:
        _set_title(figure, axes, options.title, is_own_figure=style.axes is None)
    for label, axis_name in [(options.xlabel, "xaxis"), (options.ylabel, "yaxis")]:
        if label is not None:
            texts = [getattr(ax, axis_name).label for ax in axes]
            for text in [text for text in texts if text.get_text()] or texts[:1]:
                text.set_text(_wrap_lines(label, 30 if axis_name == "yaxis" else 40))
    if style.axes is None:
        _wrap_y_labels(axes, figure_height)
    for ax, env in panels:
        for limits, set_limits in [(options.xlim, ax.set_xlim), (options.ylim, ax.set_ylim)]:
            if env_limits := (limits.get(env) if isinstance(limits, dict) else limits):
                set_limits(*env_limits)  # type: ignore[operator]
    if legend.labels and (legend.is_default if options.legend is None else options.legend):
        location: Any = options.legend if isinstance(options.legend, str) else None
        if style.axes is not None:
            for ax in style.axes:
                _extend_legend(ax, legend, location)
        elif location:
            frame: dict[str, Any] = {"frameon": True, "edgecolor": "none", "framealpha": 0.5}
            axes[0].legend(legend.handles, legend.labels, loc=location, **frame)
        else:
            _add_legend_below(figure, legend)
    for ax in style.axes or []:
        legend_texts = ax_legend.get_texts() if (ax_legend := ax.get_legend()) else []
        tick_labels = [*ax.get_xticklabels(), *ax.get_yticklabels()]
        # Numeric tick labels are mathtext if the caller uses a log scale or TeX.
        names = [text for text in tick_labels if not text.get_text().startswith("$\\mathdefault")]
        for text in [ax.title, ax.xaxis.label, ax.yaxis.label, *names, *legend_texts]:
            render_literally(text)
    return FigureSpec(name, options.title or title, caption, figure)


def _set_title(figure: Figure, axes: Sequence[Axes], title: str, is_own_figure: bool) -> None:
    """Several panels keep their own titles, which identify them, unless `title` is empty."""
    width, height = figure.get_size_inches()
    wrapped = _wrap_lines(title, int(width * 13))
    if len(axes) == 1 or not title:
        for ax in axes:
            ax.set_title(wrapped)
    elif is_own_figure:
        figure.suptitle(wrapped, size=9)
        figure.set_figheight(height + 0.18 * (wrapped.count("\n") + 1))
    else:
        for ax in axes:
            ax.set_title(f"{title}\n{ax.get_title()}".strip())


def _wrap_y_labels(axes: Sequence[Axes], figure_height: float) -> None:
    """Wrap each line that is longer than its panel is high, since it would be clipped."""
    for ax in axes:
        row_count = cast(GridSpec, ax.get_gridspec()).nrows
        width = int((figure_height / row_count - 0.3) * 16)  # inches times characters per inch
        lines = ax.get_ylabel().split("\n")
        ax.yaxis.label.set_text("\n".join(wrap_label(line, width) for line in lines))


def _extend_legend(ax: Axes, legend: Legend, location: Any) -> None:
    """Keep the entries of the labeled artists that the caller plotted on `ax`."""
    own_labels = {handle.get_label() for handle in legend.handles}
    others = [
        item for item in ax.get_legend_handles_labels()[0] if item.get_label() not in own_labels
    ]
    labels = [*(str(item.get_label()) for item in others), *legend.labels]
    ax.legend([*others, *legend.handles], labels, loc=location)


def _add_legend_below(figure: Figure, legend: Legend) -> None:
    """Increase the figure's height by that of the legend."""
    width, height = figure.get_size_inches()
    characters_per_line = int(width * 16)
    labels = [wrap_label(label, characters_per_line - 8) for label in legend.labels]
    lengths = [max(map(cell_len, label.split("\n"))) + 5 for label in labels]  # with the handle
    # Use the fewest rows that fit. matplotlib fills the columns as np.array_split does.
    column_counts = [math.ceil(len(labels) / rows) for rows in range(1, len(labels) + 1)]
    fitting_counts = (
        count
        for count in column_counts
        if sum(map(max, np.array_split(lengths, count))) <= characters_per_line
    )
    artist = figure.legend(
        legend.handles, labels, loc="outside lower center", ncols=next(fitting_counts, 1)
    )
    figure.set_size_inches(width, height + artist.get_window_extent().height / figure.dpi)


def _wrap_lines(text: str, width: int) -> str:
    """Wrap `text`, unless the user has broken it into lines."""
    return text if "\n" in text else wrap_label(text, width)


def wrap_label(text: str, width: int) -> str:
    """Wrap `text` to about `width` Latin characters, at spaces and at commas outside numbers."""
    width = max(4, width * len(text) // max(1, cell_len(text)))
    breakable = text if len(text) <= width else re.sub(r"(?<!\d),(?! )|,(?! |\d)", ", ", text)
    return textwrap.fill(breakable, width, max_lines=6, placeholder="…")
