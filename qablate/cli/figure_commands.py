"""The commands that write figures, tables and reports. Each defers its imports, for speed."""

import os
import warnings
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from qablate.cli.directories import Directories, expand_directories, map_directories
from qablate.errors import InputError
from qablate.result_format import FIGURES_DIRECTORY, INDEX_FILE, STUDY_FILE


class Axis(StrEnum):
    step = "step"
    episode = "episode"


class Width(StrEnum):
    single = "single"
    double = "double"


class Statistic(StrEnum):
    mean = "mean"
    median = "median"
    iqm = "iqm"


class Spread(StrEnum):
    ci = "ci"
    sd = "sd"


class TableFormat(StrEnum):
    latex = "latex"
    markdown = "markdown"


def _create_option(help_text: str, metavar: str | None = None, *flags: str) -> Any:
    return typer.Option(*flags, help=help_text, metavar=metavar)


Arms = Annotated[list[str] | None, typer.Option(help="Show only this arm. Repeatable.")]
Envs = Annotated[list[str] | None, typer.Option(help="Show only this environment. Repeatable.")]
Names = Annotated[
    list[str] | None, _create_option("Rename an arm or environment. Repeatable.", "NAME=TEXT")
]
Labels = Annotated[
    list[str] | None, _create_option("The label of a column. Repeatable.", "COLUMN=TEXT")
]
Order = Annotated[list[str] | None, _create_option("Put this arm first. Repeatable.", "ARM")]
Goals = Annotated[
    list[str] | None, _create_option("Which direction is better. Repeatable.", "COLUMN=min|max")
]
OptionsFile = Annotated[
    Path | None,
    _create_option("Use the `figures` of this manifest or YAML file.", "FILE", "--options"),
]
Limits = Annotated[
    tuple[str, str] | None, _create_option("The axis limits; an end may be `auto`.", "LOW HIGH")
]


def plot(
    directories: Directories,
    column: Annotated[
        list[str] | None, typer.Option(help="Plot only this column or claim metric. Repeatable.")
    ] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            help="Plot only this kind: curve, scores, contributions, effects, sensitivity,"
            " aggregate, profiles, iqm, jacobian, sweep or values."
        ),
    ] = None,
    x: Annotated[
        str | None,
        typer.Option("--x", help="The x-axis: step or episode, or a sensitivity figure's factor."),
    ] = None,
    arm: Arms = None,
    env: Envs = None,
    smooth: Annotated[
        int, typer.Option(min=1, help="Trailing moving-average window, in evaluation points.")
    ] = 1,
    statistic: Annotated[
        Statistic | None, typer.Option(help="The statistic of learning curves. [default: mean]")
    ] = None,
    combine: Annotated[
        bool, typer.Option("--combine", help="Plot all directories and columns in one figure.")
    ] = False,
    overlay: Annotated[
        bool, typer.Option("--overlay", help="Like --combine, with all columns in the same panels.")
    ] = False,
    width: Annotated[Width | None, typer.Option(help="Figure width, in paper columns.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The output directory, or a .pdf or .png file. [default: DIR/figures]"),
    ] = None,
    title: Annotated[str | None, _create_option('The title; "" removes all titles.')] = None,
    xlabel: Annotated[str | None, _create_option("The label of the x-axis.")] = None,
    ylabel: Annotated[str | None, _create_option("The label of the y-axis.")] = None,
    xlim: Limits = None,
    ylim: Limits = None,
    legend: Annotated[bool | None, _create_option("Show or hide the legend.")] = None,
    legend_location: Annotated[
        str | None, _create_option('Put the legend inside the first panel, as in "lower right".')
    ] = None,
    name: Names = None,
    order: Order = None,
    color: Annotated[
        list[str] | None, _create_option("The color of an arm. Repeatable.", "ARM=COLOR")
    ] = None,
    label: Labels = None,
    goal: Goals = None,
    options_file: OptionsFile = None,
) -> None:
    """Plot a study's results as PDF and PNG figures."""
    from qablate.analysis.data.combined_study import load_combined
    from qablate.analysis.formatting import format_count
    from qablate.analysis.plotting import figures
    from qablate.analysis.reporting import terminal

    study_directories = expand_directories(directories)
    is_combined = combine or overlay or out is not None

    def plot_study(directory: Path) -> None:
        with terminal.print_warnings_as_notes():
            study = load_combined(study_directories if is_combined else directory)
            paths = figures.plot(
                study,
                column,
                kind=kind,
                x=x,
                arms=arm,
                envs=env,
                smooth=smooth,
                combine=combine,
                overlay=overlay,
                width=width,
                out=out,
                options_file=options_file,
                statistic=statistic and statistic.value,
                title=title,
                xlabel=xlabel,
                ylabel=ylabel,
                xlim=xlim and [None if end == "auto" else end for end in xlim],
                ylim=ylim and [None if end == "auto" else end for end in ylim],
                legend=legend_location or legend,
                names=_parse_assignments("--name", name, [*study.arms, *study.envs]),
                order=order,
                colors=_parse_assignments("--color", color, study.arms),
                labels=_parse_assignments("--label", label),
                goals=_parse_assignments("--goal", goal),
            )
        names = [path.stem for path in paths if path.suffix == ".png"]
        output_directory = paths[0].parent if paths else out or directory / FIGURES_DIRECTORY
        terminal.print_message(f"{output_directory}: {format_count(len(names), 'figure')}")
        for line in [*names, *study.notes]:
            terminal.print_message(f"  {line}")

    map_directories(plot_study, study_directories[:1] if is_combined else study_directories)


def print_table(
    directories: Directories,
    column: Annotated[
        list[str] | None,
        typer.Option(help="A column or claim metric. Repeatable. [default: eval_return]"),
    ] = None,
    arm: Arms = None,
    env: Envs = None,
    reference: Annotated[
        str | None, typer.Option(metavar="ARM", help="Add each arm's difference from this arm.")
    ] = None,
    spread: Annotated[
        Spread, typer.Option(help="The 95% confidence interval, or the standard deviation.")
    ] = Spread.ci,
    decimals: Annotated[
        int | None, typer.Option(help="Decimal places. [default: chosen per column]")
    ] = None,
    width: Annotated[
        Width, typer.Option(help="The paper columns that a LaTeX table must fit.")
    ] = Width.single,
    table_format: Annotated[
        TableFormat | None, typer.Option("--format", help="[default: markdown, or latex for .tex]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write this file instead of printing.")] = None,
    name: Names = None,
    order: Order = None,
    label: Labels = None,
    goal: Goals = None,
    options_file: OptionsFile = None,
) -> None:
    """Print a table of arms by environments for a paper, with the best arms in bold."""
    from qablate.analysis.data.combined_study import load_combined
    from qablate.analysis.reporting.paper_table import format_table
    from qablate.archive import write_if_changed

    with warnings.catch_warnings(record=True) as caught:
        study = load_combined(expand_directories(directories))
    for warning in caught:
        typer.echo(f"Note: {warning.message}.", err=True)  # stdout may be redirected to a file
    text = format_table(
        study,
        column or "eval_return",
        format=table_format or ("latex" if out and out.suffix.lower() == ".tex" else "markdown"),
        arms=arm,
        envs=env,
        spread=spread,
        decimals=decimals,
        width=width.value,
        options_file=options_file,
        reference=reference,
        names=_parse_assignments("--name", name, [*study.arms, *study.envs]),
        order=order,
        labels=_parse_assignments("--label", label),
        goals=_parse_assignments("--goal", goal),
    )
    if out:
        write_if_changed(out, text)
    typer.echo(f"Table:   {out}" if out else text.rstrip("\n"))


def report(
    directories: Directories,
    index: Annotated[
        Path | None,
        typer.Option(help="The index file. [default: index.html in the studies' parent directory]"),
    ] = None,
) -> None:
    """Write verdicts, figures, tables and an HTML report. Several studies also get an index."""
    from qablate.analysis.reporting import terminal
    from qablate.analysis.reporting.report import write_index

    study_directories = expand_directories(directories)
    with terminal.open_report_pool(study_directories) as write_report:
        entries = map_directories(write_report, study_directories)
    if index is None and (len(entries) > 1 or not (directories[0] / STUDY_FILE).exists()):
        common_parent = os.path.commonpath([path.resolve() for path in directories])
        index = Path(directories[0] if len(directories) == 1 else common_parent) / INDEX_FILE
    if index:
        write_index(entries, index)
        terminal.print_message(f"Index:   {index}")


def _parse_assignments(
    flag: str, assignments: list[str] | None, known_keys: Sequence[str] = ()
) -> dict[str, str] | None:
    """Parse KEY=VALUE items. A key of `known_keys` may contain =, as in `double=true=Double`."""
    mapping = {}
    for text in assignments or []:
        if "=" not in text:
            raise InputError(f"{flag} must have the form KEY=VALUE, got {text!r}")
        matches = [key for key in known_keys if text.startswith(f"{key}=")]
        guess = text.rpartition("=")[0] if known_keys else text.partition("=")[0]
        key = max(matches, key=len, default=guess)
        mapping[key] = text[len(key) + 1 :]
    return mapping or None
