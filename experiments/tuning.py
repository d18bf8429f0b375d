"""Selects each arm's settings on tuning seeds, so that claims can be tested on held-out seeds."""

import functools
import itertools
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from qablate.analysis.data.columns import is_score_column, list_measured_columns
from qablate.analysis.data.study import load
from qablate.analysis.expressions import Metric, TimeToThreshold, parse_metric
from qablate.analysis.formatting import format_count, format_number
from qablate.analysis.inference.claims import validate_metric
from qablate.errors import InputError
from qablate.experiments.discovery import find_module_directories
from qablate.experiments.planning.ranking import (
    Candidate,
    Objective,
    Ranking,
    rank_trials,
    rerank_finalists,
)
from qablate.experiments.planning.search import Trial, generate_trials
from qablate.experiments.planning.trial_manifest import (
    build_finalist_manifest,
    build_trial_manifest,
)
from qablate.experiments.runner import run_manifest, validate_analysis
from qablate.experiments.storage.study_file import render_manifest
from qablate.experiments.study_loader import StudyArgument, load_study, validate_arguments
from qablate.files import write_atomic
from qablate.manifest.arms import format_level
from qablate.manifest.loader import Manifest
from qablate.manifest.overrides import Overrides
from qablate.manifest.tuning_schema import Tuning
from qablate.result_format import TUNED_FILE

_METRIC_KEY = ("tune", "metric")
_FINALISTS_DIRECTORY = "finalists"
_LOG_WIDTH = 1000  # columns; keeps each table row on one line when stdout is not a terminal


def tune(
    study: StudyArgument,
    out: str | PathLike[str] | None = None,
    *,
    profile: str | None = None,
    overrides: Overrides = (),
    workers: int | None = None,
    scheduler: Any = None,
    device: Literal["cpu", "cuda"] = "cpu",
    eager: bool = False,
    dry_run: bool = False,
) -> Path:
    """Search the space in the manifest's `tune` section, and write a manifest of the best settings.

    Args:
        study: A manifest path, the name of a shipped study, a result directory or a dict.
        out: The result directory of the trials, which is resumed like any other. Defaults to a
            directory in results/local.
        profile: The manifest profile to apply.
        overrides: Manifest values to override, as for `run`.
        workers: The number of worker processes; 0 trains in this process.
        scheduler: The address of a Dask scheduler, or a Dask cluster, to train on.
        device: "cpu" or "cuda".
        eager: Train without compiling.
        dry_run: Print the trials and their estimated cost, and train nothing.

    Returns:
        The path of the tuned manifest or, with `dry_run`, of the result directory.

    Raises:
        InputError: The manifest is invalid, or no trial of an arm has a finite score.
        RunsFailed: A run raised an exception.
    """
    validate_arguments(study=study, out=out, profile=profile, overrides=overrides, workers=workers)
    validate_arguments(device=device, eager=eager, dry_run=dry_run)
    manifest = load_study(study, profile, overrides, None)
    if not manifest.document.tune:
        raise manifest.source.create_error((), "has no `tune` section to define a search space")
    tuning = manifest.document.tune
    objective = _parse_objective(manifest, tuning)
    trials_by_arm = generate_trials(manifest, tuning)
    setup_keys = list(itertools.product(manifest.envs, trials_by_arm))

    def validate_before_training(probe_columns: Sequence[str]) -> None:
        validate_analysis(manifest, probe_columns)
        _render_tuned_manifest(manifest, tuning, {}, Path())  # raises if it cannot be stored
        with manifest.source.add_error_location(_METRIC_KEY):
            validate_metric(objective.metric, [*probe_columns, *list_measured_columns(manifest)])

    train = functools.partial(
        run_manifest, workers=workers, scheduler=scheduler, device=device, eager=eager
    )
    trial_manifest = build_trial_manifest(manifest, tuning, trials_by_arm)
    # Built in advance, so that it fails before training if it exceeds a limit.
    finalist_manifest = build_finalist_manifest(
        manifest,
        tuning,
        {(env, arm): trials_by_arm[arm][: tuning.finalists] for env, arm in setup_keys},
    )
    directory = train(
        trial_manifest, out, dry_run=dry_run, validate_columns=validate_before_training
    )
    if dry_run:
        if len(finalist_manifest.arms) > len(trials_by_arm):
            run_count = (
                len(finalist_manifest.arms) * len(manifest.envs) * len(finalist_manifest.seeds)
            )
            print(f"The finalists then add up to {run_count:,} runs, which are not included above.")
        return directory

    results = load(directory)
    rankings = {
        (env, arm): rank_trials(results, env, arm, trials_by_arm[arm], objective)
        for env, arm in setup_keys
    }
    finalists = {key: ranking.candidates[: tuning.finalists] for key, ranking in rankings.items()}
    summary = (
        f"Searched {format_count(len(trial_manifest.arms) // len(trials_by_arm), 'trial')} "
        f"per arm and environment, on {format_count(len(tuning.seeds), 'seed')} each."
    )
    if (finalist_count := max(map(len, finalists.values()))) > 1:
        trials = {key: [c.settings for c in candidates] for key, candidates in finalists.items()}
        finalist_manifest = build_finalist_manifest(manifest, tuning, trials)
        results = load(train(finalist_manifest, directory / _FINALISTS_DIRECTORY))
        finalists = {
            key: rerank_finalists(results, *key, finalists[key], objective) for key in finalists
        }
        tuning = tuning.model_copy(update={"finalist_seeds": finalist_manifest.seeds})
        more_seeds = format_count(len(finalist_manifest.seeds), "more seed")
        summary += f" Re-ranked the best {finalist_count} with {more_seeds} each."

    selected = {key: candidates[0] for key, candidates in finalists.items()}
    content = _render_tuned_manifest(manifest, tuning, selected, directory)
    tuned_path = _write_tuned_manifest(directory, content)
    print(summary)
    _print_selected_trials(selected, rankings, tuning.metric)
    print(f"Selection biases these scores. To test on held-out seeds: qablate run {tuned_path}")
    return tuned_path


def _parse_objective(manifest: Manifest, tuning: Tuning) -> Objective:
    with manifest.source.add_error_location(_METRIC_KEY):
        metric = parse_metric(tuning.metric)
        implied_goal = _get_implied_goal(manifest, metric)
        if not (goal := implied_goal or tuning.goal):
            raise InputError(
                f"{tuning.metric} is not a return or a time, so it needs goal: min or goal: max"
            )
    if tuning.goal not in (None, goal):
        message = f"must be {goal} for {tuning.metric}, got {tuning.goal}"
        raise manifest.source.create_error(("tune", "goal"), message)
    return Objective(metric, 1 if goal == "max" else -1)


def _get_implied_goal(manifest: Manifest, metric: Metric) -> str | None:
    """Return the direction that the scoring of diverged runs assumes for `metric`, if any."""
    if isinstance(metric, TimeToThreshold):
        return "min"
    return "max" if is_score_column(manifest, metric.column) else None


def _render_tuned_manifest(
    manifest: Manifest, tuning: Tuning, selected: dict[tuple[str, str], Candidate], directory: Path
) -> bytes:
    """The `tune` section is kept, so that validation rejects any later use of its seeds."""
    document = manifest.document.model_dump(exclude={"profiles"}, exclude_defaults=True)
    document["tune"] = tuning.model_dump(exclude_defaults=True)
    tuned: dict[str, dict[str, Trial]] = document.get("tuned", {})
    for (env, arm), candidate in selected.items():
        tuned.setdefault(arm, {})[env] = candidate.settings
    name = manifest.name.removesuffix("-tuned") + "-tuned"
    document |= {"name": name, "seeds": manifest.seeds, "tuned": tuned}
    return render_manifest(document, find_module_directories(manifest), directory / TUNED_FILE)


def _write_tuned_manifest(directory: Path, content: bytes) -> Path:
    """Write the first of tuned.yaml, tuned-2.yaml, ... that is absent or already has `content`.

    A file with other content is never overwritten, since the user may have edited it.
    """
    path = first_path = directory / TUNED_FILE
    numbers = itertools.count(2)
    while path.exists() and path.read_bytes() != content:
        path = first_path.with_stem(f"{first_path.stem}-{next(numbers)}")
    if not path.exists():
        write_atomic(path, content)
    return path


def _print_selected_trials(
    selected: dict[tuple[str, str], Candidate],
    rankings: dict[tuple[str, str], Ranking],
    metric: str,
) -> None:
    table = Table(box=None, pad_edge=False)
    headings = "env", "arm", "trial", "rank in search", f"mean {metric}"
    for heading in (*headings, "its runs diverged", "search runs diverged", "settings"):
        table.add_column(Text(heading), overflow="fold")
    for (env, arm), trial in selected.items():
        ranking = rankings[env, arm]
        rank = [candidate.number for candidate in ranking.candidates].index(trial.number) + 1
        cells = (
            *(env, arm, f"#{trial.number}", str(rank), format_number(trial.scores.mean())),
            f"{trial.diverged_count:,} of {len(trial.scores):,}",
            f"{ranking.diverged_count:,} of {ranking.run_count:,}",
            ", ".join(f"{key}={format_level(value)}" for key, value in trial.settings.items()),
        )
        table.add_row(*map(Text, cells))
    console = Console()
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    console.print(table)
