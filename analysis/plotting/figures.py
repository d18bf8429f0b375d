"""Validates the arguments of `plot`, and writes figures or draws them on the caller's axes."""

import hashlib
import numbers
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from qablate.analysis.data.combined_study import CombinedStudy, Directories, load_combined
from qablate.analysis.data.study import StrPath, Study
from qablate.analysis.plotting.export import FigureSpec, save_figure
from qablate.analysis.plotting.figure_selection import (
    REQUIREMENTS,
    FigureRequest,
    complete_request,
    create_figures,
    validate_single_figure,
)
from qablate.analysis.plotting.layout import WIDTHS
from qablate.analysis.plotting.options import (
    KINDS,
    parse_arguments,
    validate_choice,
    validate_keywords,
)
from qablate.analysis.plotting.presentation import (
    Presentation,
    create_presentation,
    list_columns,
    parse_metrics,
)
from qablate.analysis.plotting.style import (
    PlotStyle,
    find_missing_glyphs,
    use_paper_style,
)
from qablate.archive import open_output
from qablate.errors import InputError
from qablate.manifest.diagnostics import format_value
from qablate.manifest.figure_options import AxesOptions, FigureOptions
from qablate.result_format import FIGURES_DIRECTORY

MAX_ARMS = 40  # per figure
MAX_ENVS = 60
_PARTIAL_LABEL = "Partial study"
_AXES_KEYS = AxesOptions.model_fields.keys() - {"legend"}  # these fit only one kind of figure


class SavedFigure(NamedTuple):
    title: str
    caption: str
    paths: list[Path]  # PNG, then PDF
    width_inches: float


def plot(
    directory: Directories,
    columns: str | Sequence[str] | None = None,
    *,
    kind: str | None = None,
    x: str | None = None,
    arms: Sequence[str] | None = None,
    envs: Sequence[str] | None = None,
    smooth: int = 1,
    combine: bool = False,
    overlay: bool = False,
    width: str | None = None,
    out: StrPath | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    options_file: StrPath | None = None,
    **options: Any,
) -> list[Path]:
    """Plot a study, as PNG and PDF files or on the caller's axes.

    Args:
        directory: A result directory or a study returned by `load`, or a list of them, whose
            arms then share each figure.
        columns: Column names or claim metrics to plot instead of the default figures.
        kind: The only kind of figure to plot, such as "curve", "scores" or "jacobian".
        x: The x axis of curves, "step" or "episode", or the factor of a sensitivity figure.
        arms: The arms to plot, in this order. Defaults to all.
        envs: The environments to plot, in this order. Defaults to all.
        smooth: The length of each curve's trailing mean, in points. 1 disables smoothing.
        combine: Plot all `columns` in one figure, each in its own panels.
        overlay: Plot the curves of all `columns` in the same panels.
        width: "single" (3.25 inches) or "double" (6.75 inches). Defaults to "single" for one panel.
        out: The output directory, or a .pdf or .png path for a single figure. Defaults to figures/
            in the first result directory.
        ax: One matplotlib `Axes` per panel. If given, one figure is plotted there, and no file is
            written.
        options_file: A manifest or other YAML file, whose `figures` replace the study's.
        **options: Keys of the manifest's `figures`, such as `title`, `ylim`, `names` or `colors`.

    Returns:
        The paths of the files, the PNG then the PDF of each figure; empty if `ax` is given.

    Raises:
        InputError: If a directory is invalid, a name is unknown, an option is out of range, or
            the study has no data for `kind`.
    """
    validate_keywords(plot, options, list(FigureOptions.model_fields))
    validate_choice("kind", kind, KINDS)
    validate_choice("width", width, WIDTHS)
    if not isinstance(smooth, numbers.Integral) or smooth < 1:
        raise InputError(f"smooth must be an integer of at least 1, got {format_value(smooth)}")
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out must be a path, got {format_value(out)}")
    axes, study = _validate_axes(ax), load_combined(directory)
    presentation = create_presentation(study, options_file)
    arguments = parse_arguments(options, study.manifest, list_columns(study))
    merged_options = presentation.options.merge(arguments, exclude=AxesOptions.model_fields)
    style = PlotStyle(study.manifest, merged_options, width, axes, arguments)
    study = study.select(envs, arms)
    request = FigureRequest(parse_metrics(study, columns, "columns"), kind, x, smooth)
    if not len(study.runs):
        return []
    suffix = _format_filename_suffix(study, smooth, width, arguments)
    is_file = out is not None and Path(out).suffix.lower() in (".pdf", ".png")
    is_single = axes is not None or is_file
    request = request._replace(
        combine=combine or (is_single and len(request.metrics) > 1), overlay=overlay
    )
    needs_kind = is_single or combine or overlay or bool(arguments.model_fields_set & _AXES_KEYS)
    study = study if arms else style.sort_arms(study)
    request = complete_request(study, request, needs_kind)
    if is_single:
        validate_single_figure(study, request)
    if axes is not None:
        next(_create_figures(study, style, request))
        if study.is_partial:
            axes[0].set_title(f"{_PARTIAL_LABEL}\n{axes[0].get_title()}".strip())
        return []
    output_directory = study.path / FIGURES_DIRECTORY if out is None else Path(out)
    with use_paper_style():
        specs = (
            spec._replace(name=output_directory.stem if is_file else spec.name + suffix)
            for spec in _create_figures(study, style, request)
        )
        saved = _save_figures(
            study, specs, output_directory.parent if is_file else output_directory
        )
    return [path for figure in saved for path in figure.paths]


def write_default_figures(study: Study, presentation: Presentation) -> list[SavedFigure]:
    if not len(study.runs):
        return []
    style = PlotStyle(study.manifest, presentation.options)
    with use_paper_style():
        specs = _create_figures(study, style, FigureRequest())
        return _save_figures(study, specs, study.path / FIGURES_DIRECTORY)


def _create_figures(study: Study, style: PlotStyle, request: FigureRequest) -> Iterator[FigureSpec]:
    plotted = study.select(study.envs[:MAX_ENVS], study.arms[:MAX_ARMS])
    if plotted is not study:
        warnings.warn(
            f"figures show only the first {MAX_ARMS} arms and {MAX_ENVS} environments;"
            " select others with --arm and --env",
            stacklevel=2,
        )
    texts = [*map(style.get_name, [*plotted.arms, *plotted.envs])]
    texts += [style.options.model_dump_json(), style.arguments.model_dump_json()]
    if missing := find_missing_glyphs("".join(texts)):
        message = f"no installed font has the characters {missing}; try Noto Sans CJK"
        warnings.warn(message, stacklevel=2)
    is_empty = True
    for spec in filter(None, create_figures(plotted, style, request)):
        is_empty = False
        yield spec
    if is_empty and request.kind:
        raise InputError(
            f"{study.path} has no data for kind {request.kind!r} on the selected arms and"
            f" environments; it needs {REQUIREMENTS[request.kind]}"
        )


def _save_figures(study: Study, specs: Iterable[FigureSpec], directory: Path) -> list[SavedFigure]:
    is_default = directory.resolve() == (study.path / FIGURES_DIRECTORY).resolve()
    directory = study.path / FIGURES_DIRECTORY if is_default else directory
    saved_figures = []
    with open_output(study.path if is_default else directory):
        for spec in specs:
            if study.is_partial:
                text = ": ".join(filter(None, [_PARTIAL_LABEL, spec.figure.get_suptitle()]))
                spec.figure.suptitle(text, size=7, color="#B3261E", x=0.99, ha="right")
            paths, width = save_figure(spec, directory), spec.figure.get_figwidth()
            saved_figures.append(SavedFigure(spec.title, spec.caption, paths, width))
    return saved_figures


def _validate_axes(ax: object) -> list[Axes] | None:
    axes = list(np.ravel(np.array(ax, object)))
    if ax is not None and not (axes and all(isinstance(item, Axes) for item in axes)):
        raise InputError(f"ax must be a matplotlib Axes or several, got {format_value(ax)}")
    return None if ax is None else axes


def _format_filename_suffix(
    study: Study, smooth: int, width: str | None, arguments: FigureOptions
) -> str:
    """Encode non-default options, so that such figures do not overwrite the default ones."""
    parts = [f"smooth{smooth}"] if smooth > 1 else []
    selection: tuple[list[str], ...] = (study.envs, study.arms)
    if isinstance(study, CombinedStudy):
        selection += ([part.study.path.resolve().name for part in study.parts],)
    if selection != (list(study.manifest.envs), [arm.name for arm in study.manifest.arms]):
        parts.append(hashlib.sha256(repr(selection).encode()).hexdigest()[:6])
    if "statistic" in arguments.model_fields_set:
        parts.append(arguments.statistic)
    if arguments.model_fields_set - {"statistic"}:
        parts.append("custom")
    return "".join(f"-{part}" for part in [*parts, width] if part)
