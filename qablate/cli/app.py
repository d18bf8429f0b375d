"""The entry point and the training commands. Each defers its imports, to keep --help fast."""

import functools
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from qablate.cli import analysis_commands, evaluate_command
from qablate.cli.directories import Directories, expand_directories, map_directories
from qablate.errors import InputError, RunsFailed
from qablate.signals import install_signal_handlers, reopen_stream

app = typer.Typer(
    help="Fast, reproducible ablations for reinforcement learning.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[
    str, typer.Argument(help="A manifest, a shipped study's name, or a result directory.")
]
Profile = Annotated[
    str | None, typer.Option(metavar="NAME", help="One of the manifest's profiles.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key with a YAML value."),
]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", help="Worker processes; 0 trains in-process. [default: all cores]"),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask scheduler's workers.")
]
Device = Annotated[Literal["cpu", "cuda"], typer.Option(help="The training device.")]
Eager = Annotated[bool, typer.Option("--eager", help="Disable compilation, for debugging.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show the runs, their cost and what would be archived.")
]


@app.command()
def run(
    study: Study,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The result directory. [default: results/local/NAME]"),
    ] = None,
    profile: Profile = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="N|A..B", help="A count (30) or a range (100..129).")
    ] = None,
    overrides: Overrides = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Annotated[
        Literal["cpu", "cuda"] | None,
        typer.Option(help="The training device. [default: cpu, or that of a resumed study]"),
    ] = None,
    eager: Eager = False,
    dry_run: DryRun = False,
    analyse: Annotated[
        bool, typer.Option(help="Write figures and verdicts after training.")
    ] = True,
) -> None:
    """Train a study's missing runs, plot it and test its claims."""
    from qablate.experiments.runner import run

    run(
        study,
        out,
        profile=profile,
        seeds=seeds,
        overrides=overrides or (),
        workers=workers,
        scheduler=scheduler,
        device=device,
        eager=eager,
        dry_run=dry_run,
        analyse=analyse,
    )


@app.command()
def tune(
    study: Study,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The result directory. [default: results/local/NAME-tuning]"
        ),
    ] = None,
    profile: Profile = None,
    overrides: Overrides = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
    eager: Eager = False,
    dry_run: DryRun = False,
) -> None:
    """Tune each arm's hyperparameters on the tuning seeds. Writes a manifest with the best."""
    from qablate.experiments.tuning import tune

    tune(
        study,
        out,
        profile=profile,
        overrides=overrides or (),
        workers=workers,
        scheduler=scheduler,
        device=device,
        eager=eager,
        dry_run=dry_run,
    )


@app.command()
def reproduce(
    directories: Directories,
    seeds: Annotated[
        str | None,
        typer.Option(
            metavar="N|A..B",
            help="The seeds to retrain. [default: the first; five on a different machine]",
        ),
    ] = None,
    arm: Annotated[list[str] | None, typer.Option(help="Only this arm. Repeatable.")] = None,
    env: Annotated[
        list[str] | None, typer.Option(help="Only this environment. Repeatable.")
    ] = None,
    workers: Workers = None,
    device: Device = "cpu",
    eager: Eager = False,
) -> None:
    """Retrain stored runs and compare the results. Exits with status 1 unless they agree."""
    from qablate.experiments.reproduction import reproduce

    reproduce_study = functools.partial(
        reproduce, seeds=seeds, arms=arm, envs=env, workers=workers, device=device, eager=eager
    )
    comparisons_by_study = map_directories(reproduce_study, expand_directories(directories))
    if not all(item.agrees for comparisons in comparisons_by_study for item in comparisons):
        raise typer.Exit(1)


@app.command("list")
def list_studies() -> None:
    """List the shipped studies."""
    from qablate.experiments.discovery import list_shipped_studies
    from qablate.manifest.yaml_io import read_yaml

    for name, path in list_shipped_studies().items():
        manifest, _ = read_yaml(path)
        profiles = ", ".join(manifest.get("profiles", ()))
        print(f"{name}  (profiles: {profiles})" if profiles else name)
        print(f"    {manifest.get('question', '').strip()}")


@app.command()
def play(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A result directory.")],
    arm: Annotated[str | None, typer.Option(help="Required if the study has several.")] = None,
    seed: Annotated[int | None, typer.Option(help="The run's seed. [default: the first]")] = None,
    env: Annotated[str | None, typer.Option(help="Required if the study has several.")] = None,
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help="The episode count. [default: evaluation.final_episodes; 1 with --save]",
        ),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Record the episodes to a .gif, .mp4 or .webm file."),
    ] = None,
) -> None:
    """Re-evaluate a run's final weights. Imports the modules that its study names."""
    from qablate.analysis.formatting import format_count
    from qablate.experiments.playback import replay_evaluation

    returns = replay_evaluation(directory, arm, seed, env, episodes, save)
    print(
        f"Mean return {returns.mean():.6g} over {format_count(len(returns), 'episode')} "
        f"(min {returns.min():.6g}, max {returns.max():.6g})."
    )


evaluate_command.register_commands(app)
analysis_commands.register_commands(app)


def main() -> None:
    install_signal_handlers()  # typer exits with 130 on KeyboardInterrupt
    sys.stdout, sys.stderr = reopen_stream(sys.stdout), reopen_stream(sys.stderr)
    try:
        app()
    except (InputError, RunsFailed, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
