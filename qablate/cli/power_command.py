"""The command that plans seed counts. It defers its imports, to keep `qablate --help` fast."""

from pathlib import Path
from typing import Annotated

import typer

from qablate.errors import InputError


def plan_power(
    pilot: Annotated[
        Path | None, typer.Argument(help="The result directory of a pilot study.")
    ] = None,
    gap: Annotated[
        float | None,
        typer.Option(help="The smallest difference that matters. [default: the pilot's estimates]"),
    ] = None,
    sd: Annotated[
        float | None, typer.Option(help="Without a pilot, the standard deviation of an arm.")
    ] = None,
    correlation: Annotated[
        float | None,
        typer.Option(help="Without a pilot, that of two arms on a shared seed. [default: 0]"),
    ] = None,
    tests: Annotated[
        int | None,
        typer.Option(help="The number of tests in the study. [default: the pilot's, or 1]"),
    ] = None,
    interim_seeds: Annotated[
        str | None,
        typer.Option(metavar="N,N", help="The interim analyses. [default: the pilot's]"),
    ] = None,
    power: Annotated[float, typer.Option(help="The probability of a verdict.")] = 0.8,
    metric: Annotated[
        str | None, typer.Option(help="Plan only for the claims on this metric.")
    ] = None,
    claims: Annotated[
        Path | None, typer.Option(help="Plan for this file's claims instead of the pilot's.")
    ] = None,
) -> None:
    """Compute the seeds that a study needs, from a pilot or from --gap and --sd."""
    from qablate.analysis.inference.seed_plans import create_seed_plans
    from qablate.analysis.reporting.terminal import print_seed_plans

    counts = None if interim_seeds is None else _parse_counts(interim_seeds)
    design, plans = create_seed_plans(
        pilot, gap, sd, correlation, tests, counts, power, metric, claims
    )
    print_seed_plans(design, plans, uses_pilot_gaps=gap is None)


def _parse_counts(text: str) -> list[int]:
    try:
        return [int(count) for count in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        raise InputError(
            f"--interim-seeds must be integers separated by commas, such as 10,20, got {text!r}"
        ) from None
