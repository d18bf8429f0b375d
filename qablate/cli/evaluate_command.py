"""The `evaluate` command. It defers its imports, to keep --help fast."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from qablate.errors import InputError


def evaluate(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A result directory.")],
    manifest: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The study's edited manifest. [default: DIR/study.yaml]"),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY[=REDUCTION]",
            help="Add an info key: mean (the default), sum, last, min or max. Repeatable.",
        ),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=KWARGS",
            help="Add an evaluation variant, such as 'heavy={load: 2}'. Repeatable.",
        ),
    ] = None,
    probe: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=SETTINGS]", help="Add a probe. Repeatable.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key with a YAML value."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Worker processes; 0 evaluates in-process. [default: all cores]"
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
    ] = None,
    device: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="[default: the device of training]")
    ] = None,
    analyse: Annotated[bool, typer.Option(help="Write figures and verdicts afterwards.")] = True,
) -> None:
    """Add final metrics, variants and probes from stored weights, without training."""
    from qablate.experiments import stored_evaluation

    stored_evaluation.evaluate(
        directory,
        manifest,
        metrics=_parse_entries("--metric", metric, "mean"),
        variants=_parse_entries("--variant", variant, None),
        probes=_parse_entries("--probe", probe, {}),
        overrides=overrides or (),
        workers=workers,
        scheduler=scheduler,
        device=device,
        analyse=analyse,
    )


def register_commands(app: typer.Typer) -> None:
    app.command()(evaluate)


def _parse_entries(option: str, texts: list[str] | None, default: Any) -> dict[str, Any]:
    """Parse `NAME=YAML` items. The value is required if `default` is None."""
    from qablate.manifest.yaml_io import parse_yaml

    entries = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or (default is None and not value):
            raise InputError(f"{option} must be NAME=VALUE, got {text!r}")
        entries[name] = parse_yaml(value, f"{option} {text}") if value else default
    return entries
