"""The commands that analyze results. Each defers its imports, to keep `qablate --help` fast."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from qablate.cli.directories import Directories, expand_directories, map_directories
from qablate.cli.figure_commands import Axis, plot, print_table, report
from qablate.cli.power_command import plan_power
from qablate.errors import InputError


class MonitorGrouping(StrEnum):
    workers = "workers"
    runs = "runs"


def register_commands(app: typer.Typer) -> None:
    for command in (plot, verify, report):
        app.command()(command)
    app.command("table")(print_table)
    app.command("import")(import_results)
    app.command("power")(plan_power)
    app.command()(calibrate)


def verify(
    directories: Directories,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with status 1 unless every claim is supported.")
    ] = False,
    claims: Annotated[
        Path | None, typer.Option(help="Test this file's claims instead, as exploratory.")
    ] = None,
) -> None:
    """Test a study's claims, and write verdicts.csv."""
    from qablate.analysis.data.study import load
    from qablate.analysis.inference import verdicts
    from qablate.analysis.reporting import terminal

    def verify_study(directory: Path) -> list[verdicts.Verdict]:
        study = load(directory)
        study_verdicts = verdicts.verify(study, claims)
        terminal.print_verdicts(study, study_verdicts, exploratory=claims is not None)
        return study_verdicts

    verdicts_by_study = map_directories(verify_study, expand_directories(directories))
    all_verdicts = [verdict for study_verdicts in verdicts_by_study for verdict in study_verdicts]
    if len(verdicts_by_study) > 1 and all_verdicts:
        summary = terminal.format_verdict_counts(all_verdicts)
        terminal.print_message()
        terminal.print_message(summary.append(f" in {len(verdicts_by_study)} studies"))
    if strict and any(verdict.verdict != "supported" for verdict in all_verdicts):
        raise typer.Exit(1)


def import_results(
    sources: Annotated[
        list[Path], typer.Argument(help="Log files, log directories, or result directories.")
    ],
    out: Annotated[Path, typer.Option(help="The result directory to create or extend.")],
    env: Annotated[str | None, typer.Option(help="The environment's name.")] = None,
    arm: Annotated[str | None, typer.Option(help="The arm's name.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 1, help="Number the runs from this seed.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=SOURCE_COLUMN", help="Map a column, such as step=frame. Repeatable."
        ),
    ] = None,
    wide: Annotated[bool, typer.Option("--wide", help="The file has one column per run.")] = False,
    x: Annotated[Axis, typer.Option("--x", help="The unit of TensorBoard's Step.")] = Axis.step,
    metric: Annotated[
        str, typer.Option(help="The metric in a TensorBoard export or a wide file.")
    ] = "train_return",
    step_scale: Annotated[
        float,
        typer.Option(
            help="Steps per unit of the source: 0.25 for Atari frames, 250000 for Dopamine."
        ),
    ] = 1,
    points: Annotated[
        int | None,
        typer.Option(
            min=1, max=10_000, help="Points per training curve, unless a trained run sets them."
        ),
    ] = None,
    monitors: Annotated[
        MonitorGrouping | None,
        typer.Option(help="Whether the monitor files of one directory are workers or runs."),
    ] = None,
) -> None:
    """Convert other tools' logs to a result directory."""
    from qablate.analysis.data.importing import importer
    from qablate.analysis.data.importing.sources import ImportOptions
    from qablate.analysis.data.study import load
    from qablate.analysis.expressions import normalize_column_name
    from qablate.analysis.reporting import terminal

    column_names = dict(map(_parse_column_mapping, column or []))
    options = ImportOptions(column_names, wide, str(x), normalize_column_name(metric), monitors)
    notes = importer.import_results(
        sources,
        out,
        env=env,
        arm=arm,
        seed=seed,
        options=options,
        step_scale=step_scale,
        points=points,
    )
    study = load(out)
    for line in [*notes, f"{out}: {study.size_summary}", *study.notes]:
        terminal.print_message(line)


def calibrate(
    studies: Annotated[
        int, typer.Option(min=100, max=50_000, help="Simulated studies per table cell.")
    ] = 5000,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the simulation.")] = 0,
) -> None:
    """Measure the verdicts' error rates by simulation. Exits with status 1 if one is too high."""
    from qablate.analysis.calibration import run_calibration
    from qablate.analysis.reporting.markup import format_markdown_table

    tables, is_calibrated = run_calibration(studies, seed)
    for table in tables:
        typer.echo(f"### {table.title}\n\n{format_markdown_table(table)}")
    comparison = "are within" if is_calibrated else "exceed"
    typer.echo(f"False positive rates {comparison} 5% plus sampling error.")
    if not is_calibrated:
        raise typer.Exit(1)


def _parse_column_mapping(text: str) -> tuple[str, str]:
    column, _, source_column = text.partition("=")
    if not (column and source_column):
        raise InputError(f"--column must be COLUMN=SOURCE_COLUMN, such as step=frame, got {text!r}")
    return column, source_column
