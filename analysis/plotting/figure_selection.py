"""Validates a request for figures, and creates them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qablate.analysis.data.metrics import get_headline_metrics
from qablate.analysis.data.study import Study, get_numeric_columns
from qablate.analysis.expressions import Column, Metric
from qablate.analysis.formatting import format_metric_label
from qablate.analysis.plotting.curve_figures import create_curve_figure
from qablate.analysis.plotting.effect_figures import (
    create_contributions_figure,
    create_effects_figure,
)
from qablate.analysis.plotting.export import FigureSpec
from qablate.analysis.plotting.options import (
    AGGREGATE_KINDS,
    METRIC_KINDS,
    PROBE_KINDS,
    validate_choice,
)
from qablate.analysis.plotting.presentation import parse_metrics
from qablate.analysis.plotting.probe_figures import create_probe_figures
from qablate.analysis.plotting.score_figures import create_score_figure
from qablate.analysis.plotting.sensitivity_figures import (
    create_sensitivity_figure,
    list_numeric_factors,
)
from qablate.analysis.plotting.style import LINE_STYLES, PlotStyle
from qablate.errors import InputError
from qablate.result_format import AXES, CURVES_FILE, LEARNING_COLUMNS

# Columns without a curve figure by default: they are plotted on request or in a probe figure.
_EXCLUDED_COLUMNS = (*AXES, *LEARNING_COLUMNS, "q_estimate", "q_actual")
REQUIREMENTS = {
    "curve": f"a column of {CURVES_FILE} with values",
    "scores": "a metric with values in runs.csv",
    "contributions": "a study with `ablate`, and two runs of Full and of a leave-one-out arm",
    "effects": "a study with `factors`, and two runs of every arm",
    "sensitivity": "a numeric factor",
    **dict.fromkeys(AGGREGATE_KINDS, "two environments with equal numbers of evaluated runs"),
    **dict.fromkeys(("jacobian", "sweep"), "the leakage probe"),
    "values": "the values probe",
}

type Figures = Iterator[FigureSpec | None]


class FigureRequest(NamedTuple):
    """The arguments of `plot` that select figures. The defaults select the default figures."""

    metrics: Sequence[Metric] = ()
    kind: str | None = None
    x: str | None = None  # an axis, or the factor of a sensitivity figure
    smooth: int = 1
    combine: bool = False
    overlay: bool = False


def complete_request(study: Study, request: FigureRequest, needs_kind: bool) -> FigureRequest:
    """Validate `request`, and fill in the default metric and, if `needs_kind`, the default kind."""
    kind, metrics = request.kind, request.metrics
    if kind in METRIC_KINDS or (needs_kind and not kind):
        metrics = metrics or parse_metrics(study, "eval_return", "columns")
        has_curves = all(_has_curve(study, metric) for metric in metrics)
        kind = kind or ("curve" if has_curves or request.overlay else "scores")
    elif kind and metrics not in ([], [Column("eval_return")]):
        raise InputError(f"kind {kind!r} takes no columns, got {metrics[0].column}")
    validate_choice("x", request.x, list_numeric_factors(study) if kind == "sensitivity" else AXES)
    if request.x and kind != "sensitivity" and not _get_curve_axes(study, request.x):
        raise InputError(
            f"x is {request.x!r}, but {study.path / CURVES_FILE} has no values of {request.x}"
        )
    for metric in metrics if kind == "curve" else []:
        if not _has_curve(study, metric):
            name = metric.column if isinstance(metric, Column) else format_metric_label(metric)
            raise InputError(
                f"a curve needs {REQUIREMENTS['curve']}, got {name!r}; use kind 'scores'"
            )
    if request.overlay and (kind != "curve" or len(metrics) > len(LINE_STYLES)):
        raise InputError(
            f"overlay takes at most {len(LINE_STYLES)} columns of kind 'curve',"
            f" got {len(metrics)} of kind {kind!r}"
        )
    if request.combine and len(metrics) > 1 and kind not in ("curve", "scores"):
        raise InputError(
            f"several columns in one figure need kind 'curve' or 'scores', got {kind!r}"
        )
    return request._replace(
        kind=kind, metrics=metrics, combine=request.combine and len(metrics) > 1
    )


def validate_single_figure(study: Study, request: FigureRequest) -> None:
    prefix = f"kind {request.kind!r} has one figure per"
    if request.kind in PROBE_KINDS and len(study.envs) > 1:
        raise InputError(f"{prefix} environment; select one of {', '.join(study.envs)} with envs")
    factors = list_numeric_factors(study)
    if request.kind == "sensitivity" and not request.x and len(factors) > 1:
        raise InputError(f"{prefix} factor; select one of {', '.join(factors)} with x")


def create_figures(study: Study, style: PlotStyle, request: FigureRequest) -> Figures:
    """Yield the figures, with None for each one that has no data."""
    if request.kind in AGGREGATE_KINDS:
        yield _create_aggregate_figure(study, style, request)
    elif request.kind in PROBE_KINDS:
        yield from create_probe_figures(study, style, request.kind)
    elif request.combine or request.overlay:
        yield _create_combined_figure(study, style, request)
    elif request.metrics:
        for metric in request.metrics:
            yield from _create_metric_figures(study, style, request, metric)
    else:
        yield from _create_default_figures(study, style, request)


def _has_curve(study: Study, metric: Metric) -> bool:
    is_column = isinstance(metric, Column) and metric.column in study.curves
    return is_column and bool(study.curves[metric.column].notna().any())


def _get_curve_axes(study: Study, x: str | None) -> list[str]:
    """Return `[x]`, or else both axes with the budget's first, omitting any without values."""
    budget_unit = study.manifest.budget.unit
    requested = [x] if x else sorted(AXES, key=lambda axis: f"{axis}s" != budget_unit)
    return [axis for axis in requested if axis in study.curves and study.curves[axis].notna().any()]


def _create_default_figures(study: Study, style: PlotStyle, request: FigureRequest) -> Figures:
    axes = _get_curve_axes(study, request.x)
    columns = [name for name in get_numeric_columns(study.curves) if name not in _EXCLUDED_COLUMNS]
    if "eval_return" in columns:
        for axis in axes:
            yield create_curve_figure(study, style, ["eval_return"], axis, request.smooth)
    metrics = get_headline_metrics(study)
    for metric, envs in metrics.items():
        yield create_score_figure(study, style, [metric], envs)
    for metric, envs in metrics.items():
        yield from _create_design_figures(study, style, request, metric, envs)
    for kind in AGGREGATE_KINDS if len(study.envs) > 1 else []:
        yield _create_aggregate_figure(study, style, request._replace(kind=kind))
    for column in [name for name in columns if axes and name != "eval_return"]:
        # Imported runs may have values on the second axis only.
        lacks_first_axis = (study.curves[column].notna() & study.curves[axes[0]].isna()).any()
        for axis in axes if lacks_first_axis else axes[:1]:
            yield create_curve_figure(study, style, [column], axis, request.smooth)
    for kind in PROBE_KINDS:
        yield from create_probe_figures(study, style, kind)


def _create_metric_figures(
    study: Study, style: PlotStyle, request: FigureRequest, metric: Metric
) -> Figures:
    if request.kind in (None, "curve") and _has_curve(study, metric):
        for axis in _get_curve_axes(study, request.x)[:1]:
            yield create_curve_figure(study, style, [metric.column], axis, request.smooth)
    if request.kind in (None, "scores"):
        yield create_score_figure(study, style, [metric], study.envs)
    yield from _create_design_figures(study, style, request, metric, study.envs)


def _create_design_figures(
    study: Study, style: PlotStyle, request: FigureRequest, metric: Metric, envs: list[str]
) -> Figures:
    """Yield the figures of `ablate` and `factors`."""
    if request.kind in (None, "contributions"):
        yield create_contributions_figure(study, style, metric, envs)
    if request.kind in (None, "effects"):
        # The score figure and the table already show a single effect.
        yield create_effects_figure(study, style, metric, envs, 1 if request.kind else 2)
    if request.kind in (None, "sensitivity"):
        for factor in [request.x] if request.kind and request.x else list_numeric_factors(study):
            yield create_sensitivity_figure(study, style, metric, envs, factor)


def _create_combined_figure(
    study: Study, style: PlotStyle, request: FigureRequest
) -> FigureSpec | None:
    if request.kind == "scores":
        return create_score_figure(study, style, request.metrics, study.envs)
    columns, axis = [metric.column for metric in request.metrics], _get_curve_axes(study, request.x)
    return create_curve_figure(study, style, columns, axis[0], request.smooth, request.overlay)


def _create_aggregate_figure(
    study: Study, style: PlotStyle, request: FigureRequest
) -> FigureSpec | None:
    from qablate.analysis.plotting import aggregate_figures  # scipy.stats is slow to import

    if request.kind == "aggregate":
        return aggregate_figures.create_summary_figure(study, style)
    if request.kind == "profiles":
        return aggregate_figures.create_profile_figure(study, style)
    if axes := _get_curve_axes(study, request.x):
        return aggregate_figures.create_iqm_figure(study, style, axes[0], request.smooth)
    return None
