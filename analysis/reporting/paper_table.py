"""The table that papers print: a row per arm, and a column per metric and environment."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from qablate.analysis.data.columns import is_user_metric
from qablate.analysis.data.combined_study import Directories, load_combined
from qablate.analysis.data.metrics import get_headline_metrics
from qablate.analysis.data.study import StrPath, Study
from qablate.analysis.expressions import Metric
from qablate.analysis.formatting import (
    INTERIM_CAPTION,
    append_run_count,
    format_metric_filename,
    format_range,
)
from qablate.analysis.inference.statistics import MIN_RUNS
from qablate.analysis.plotting.options import parse_arguments, validate_choice, validate_keywords
from qablate.analysis.plotting.presentation import (
    Presentation,
    create_presentation,
    list_columns,
    parse_metrics,
)
from qablate.analysis.reporting.markup import FORMATTERS, Table
from qablate.analysis.reporting.score_columns import ScoreColumn, compute_column, format_column
from qablate.analysis.reporting.table_layout import TABLE_WIDTHS
from qablate.errors import InputError
from qablate.manifest.ablation import FULL_ARM
from qablate.manifest.diagnostics import format_value

SPREADS = {"ci": "half-width of the 95% interval (Student's t)", "sd": "standard deviation"}
_TABLE_OPTIONS = ("names", "order", "labels", "goals", "reference")
_MAX_DECIMALS = 12


def format_table(
    directory: Directories,
    columns: str | Sequence[str] = "eval_return",
    *,
    format: str = "latex",
    arms: Sequence[str] | None = None,
    envs: Sequence[str] | None = None,
    spread: str = "ci",
    decimals: int | None = None,
    width: str = "single",
    options_file: StrPath | None = None,
    **options: Any,
) -> str:
    """Return a table of each arm's mean on each environment, with the best arms in bold.

    Args:
        directory: A result directory or a study returned by `load`, or a list of them.
        columns: The column names or claim metrics to show.
        format: "latex" for a booktabs `tabular`, or "markdown".
        arms: The arms to show, in this order. Defaults to all.
        envs: The environments to show, in this order. Defaults to all.
        spread: "ci" for the half-width of the 95% interval, or "sd" for the standard deviation.
        decimals: The number of decimal places. Defaults to two significant digits of the median
            spread of each column.
        width: "single" or "double": the columns of a two-column paper that a LaTeX table fits.
        options_file: A manifest or other YAML file, whose `figures` replace the study's.
        **options: `names`, `order`, `labels`, `goals` and `reference`, as in `figures`.

    Raises:
        InputError: If a directory or an argument is invalid, or no run has a value of `columns`.
    """
    validate_choice("format", format or "", FORMATTERS)
    validate_choice("spread", spread or "", SPREADS)
    validate_choice("width", width or "", TABLE_WIDTHS)
    if decimals is not None and not (
        isinstance(decimals, numbers.Integral) and 0 <= decimals <= _MAX_DECIMALS
    ):
        raise InputError(
            f"decimals must be an integer in [0, {_MAX_DECIMALS}], got {format_value(decimals)}"
        )
    validate_keywords(format_table, options, _TABLE_OPTIONS)
    study = load_combined(directory)
    arguments = parse_arguments(options, study.manifest, list_columns(study))
    merged_options = create_presentation(study, options_file).options.merge(arguments)
    presentation = Presentation(study.manifest, merged_options)
    study = study.select(envs, arms) if arms else presentation.sort_arms(study.select(envs))
    if arguments.reference and arguments.reference not in study.arms:
        raise InputError(f"reference must be one of the selected arms, got {arguments.reference!r}")
    metrics = dict.fromkeys(parse_metrics(study, columns or "eval_return", "columns"), study.envs)
    table = create_paper_table(study, presentation, metrics, spread, decimals)
    if not table.rows:
        names = ", ".join(metric.column for metric in metrics)
        raise InputError(f"no finished run of {study.path} has a final value of {names}")
    return FORMATTERS[format](table._replace(width=width))


def create_default_tables(study: Study, presentation: Presentation) -> list[Table]:
    """Return a table per headline metric, or one for all if the study has one environment."""
    metrics = get_headline_metrics(study)
    if len(study.envs) == 1:
        return [create_paper_table(study, presentation, metrics)]
    return [
        create_paper_table(study, presentation, {metric: envs})._replace(
            name=f"results-{format_metric_filename(metric)}"
        )
        for metric, envs in metrics.items()
    ]


def create_paper_table(
    study: Study,
    presentation: Presentation,
    metrics: Mapping[Metric, Sequence[str]],
    spread: str = "ci",
    decimals: int | None = None,
) -> Table:
    """`metrics` maps each metric to its environments. Columns without values are omitted."""
    reference = presentation.options.reference or (FULL_ARM if study.manifest.ablation_arms else "")
    reference = reference if reference in study.arms else ""
    candidates = (
        compute_column(study, presentation, metric, env, spread, reference)
        for metric, envs in metrics.items()
        for env in envs
    )
    if not (columns := [column for column in candidates if column.means]):
        return Table("results", "", "", [], [], text_column_count=0)
    arms = [arm for arm in study.arms if any(arm in column.means for column in columns)]
    compared_arms = [arm for arm in arms if any(arm in column.differences for column in columns)]
    formatted = [format_column(column, arms, compared_arms, decimals) for column in columns]
    run_counts = [[c.means[arm].run_count for c in columns if arm in c.means] for arm in arms]
    run_counts += [
        [c.differences[arm].run_count for c in columns if arm in c.differences]
        for arm in compared_arms
    ]
    names = list(map(presentation.get_name, [*arms, *compared_arms]))
    if len(set(map(format_range, run_counts))) > 1:
        names = list(map(append_run_count, names, map(format_range, run_counts), strict=True))
    rows = [list(row) for row in zip(names, *(cells for cells, _ in formatted), strict=True)]
    if compared_arms:
        rows.insert(len(arms), [f"Difference from {presentation.get_name(reference)}"])
    headings, groups = _create_headings(presentation, columns)
    return Table(
        "results",
        presentation.get_metric_label(columns[0].metric),
        _format_caption(study, presentation, columns, spread),
        ["Arm", *(heading + unit for heading, (_, unit) in zip(headings, formatted, strict=True))],
        rows,
        text_column_count=1,
        bold_cells=frozenset(
            (arms.index(arm), index)
            for index, column in enumerate(columns, 1)
            for arm in column.bold_arms
        ),
        header_groups=groups,
        width="single",
    )


def _create_headings(
    presentation: Presentation, columns: Sequence[ScoreColumn]
) -> tuple[list[str], list[str]]:
    """Return the columns' headings, and the label above each, if there are several labels."""
    metrics = [column.metric for column in columns]
    labels = {
        metric: presentation.get_metric_label(metric)
        + (
            "\N{NO-BREAK SPACE}\N{DOWNWARDS ARROW}"
            if presentation.get_goal(metric) == "min"
            else ""
        )
        for metric in metrics
    }
    if len({column.env for column in columns}) == 1:
        return list(labels.values()), []
    headings = [presentation.get_name(column.env) for column in columns]
    return headings, [labels[metric] for metric in metrics] if len(labels) > 1 else []


def _has_bold_gap(column: ScoreColumn) -> bool:
    """Return whether the mean of an arm that is not bold lies between two bold means."""
    bold_means = [column.means[arm].value for arm in column.bold_arms]
    return any(
        min(bold_means) < cell.value < max(bold_means)
        for arm, cell in column.means.items()
        if bold_means and arm not in column.bold_arms
    )


def _format_caption(
    study: Study, presentation: Presentation, columns: Sequence[ScoreColumn], spread: str
) -> str:
    metrics = list(dict.fromkeys(column.metric for column in columns))
    goals = list(map(presentation.get_goal, metrics))
    cells = [cell for column in columns for cell in column.means.values()]
    subject = presentation.get_metric_label(metrics[0]) if len(metrics) == 1 else "Results"
    if len({column.env for column in columns}) == 1:
        subject += f" on {presentation.get_name(columns[0].env)}"
    run_counts = format_range([cell.run_count for cell in cells])
    sentences = ["Partial study."] if study.is_partial else []
    sentences.append(f"{subject}: mean \N{PLUS-MINUS SIGN} {SPREADS[spread]}, n = {run_counts}.")
    if "min" in goals:
        sentences.append(
            "Lower is better." if len(metrics) == 1 else "\N{DOWNWARDS ARROW}: lower is better."
        )
    if any(
        goal == "max" and is_user_metric(study.manifest, metric.column)
        for metric, goal in zip(metrics, goals, strict=True)
    ):
        sentences.append("Otherwise, higher is better." if "min" in goals else "Higher is better.")
    if any(column.bold_arms for column in columns):
        sentences.append(
            "Bold: the best arm, and those not significantly worse (t-tests at 5%,"
            " Bonferroni-corrected in each column)."
        )
    if any(map(_has_bold_gap, columns)):
        sentences.append("A high variance can make an arm bold although a better mean is not.")
    if min(cell.run_count for cell in cells) < MIN_RUNS:
        sentences.append(f"Arms with fewer than {MIN_RUNS} runs are neither tested nor bold.")
    if any(column.differences for column in columns):
        sentences.append(
            "Differences have uncorrected 95% intervals, paired where seeds are shared."
            + INTERIM_CAPTION * study.has_interim_analyses
        )
    if any(cell.has_unknown_runs for cell in cells):
        sentences.append(
            "\N{DAGGER}: has diverged or censored runs, which count as the column's worst value"
            + ("." if all(goals) else ", or are omitted if neither direction is better.")
        )
    if unranked := [metric for metric, goal in zip(metrics, goals, strict=True) if not goal]:
        labels = ", ".join({presentation.get_base_column(item.column): None for item in unranked})
        sentences.append(f"Not ranked, for lack of an entry in figures.goals: {labels}.")
    return " ".join(sentences)
