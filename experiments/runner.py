"""Runs a study: from a manifest to a result directory."""

import functools
import importlib
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from qablate.analysis.data.columns import list_measured_columns
from qablate.analysis.inference.claims import validate_claims
from qablate.analysis.plotting.options import validate_figure_options
from qablate.errors import RunsFailed
from qablate.experiments.discovery import PICKLED_CODE_DIRECTORY
from qablate.experiments.execution.directory_claim import DirectoryClaim
from qablate.experiments.execution.factory import create_worker_pool
from qablate.experiments.execution.failures import Failure, format_failure_log, summarize_failures
from qablate.experiments.execution.supervisor import train_missing_runs
from qablate.experiments.execution.worker_pool import WorkerPool
from qablate.experiments.execution.worker_tasks import PlanRequest
from qablate.experiments.inputs.pickled_code import write_modules
from qablate.experiments.plan import Run
from qablate.experiments.planning.partitioning import Partition
from qablate.experiments.progress import print_progress_message
from qablate.experiments.sequential import TrainingStages
from qablate.experiments.storage.result_directory import (
    ResultDirectory,
    is_result_directory,
)
from qablate.experiments.storage.study_file import render_study_file
from qablate.experiments.storage.unreported_metrics import describe_unreported_metrics
from qablate.experiments.study_loader import StudyArgument, load_study, validate_arguments
from qablate.files import write_atomic
from qablate.manifest.loader import Manifest, Overrides
from qablate.result_format import (
    FAILURES_FILE,
    STUDY_FILE,
    VERDICTS_FILE,
    encode_filename,
    read_run_provenance,
)


def run(
    study: StudyArgument,
    out: str | PathLike[str] | None = None,
    *,
    profile: str | None = None,
    seeds: int | str | Sequence[int] | None = None,
    overrides: Overrides = (),
    workers: int | None = None,
    scheduler: Any = None,
    device: Literal["cpu", "cuda"] | None = None,
    eager: bool = False,
    dry_run: bool = False,
    analyse: bool = True,
) -> Path:
    """Train the missing runs of a study, then plot its figures and test its claims.

    Args:
        study: The path of a manifest, the name of a shipped study, a result directory, or a dict
            with the keys of a manifest, in which classes and functions may replace their names.
            Without `out`, a result directory is resumed in place, in its stored mode unless
            `device` or `eager` is given.
        out: The result directory. Defaults to `results/local/NAME`, or `NAME-PROFILE` there.
        profile: The name of a profile of the manifest to apply.
        seeds: Replaces the manifest's seeds: a count, a range such as "100..129", or a sequence.
        overrides: Changes to the manifest: `KEY=VALUE` strings as for `--set`, or a mapping from
            dotted keys to values.
        workers: The maximum number of workers. Defaults to one per core, one for a GPU, or one
            per thread of a cluster. 0 trains in this process, for use with a debugger.
        scheduler: The address of a Dask scheduler, or a Dask cluster, to train on.
        device: "cpu" (the default) or "cuda".
        eager: Whether to train without compiling.
        dry_run: Whether to print the plan and its estimated cost instead of training.
        analyse: Whether to write the figures, verdicts and report after training.

    Returns:
        The path of the result directory.

    Raises:
        InputError: If the manifest or an argument is invalid. This is raised before any training.
        RunsFailed: If any run failed. This is raised after all other runs have been trained.
    """
    validate_arguments(study=study, out=out, profile=profile, overrides=overrides, workers=workers)
    validate_arguments(device=device, eager=eager, dry_run=dry_run, analyse=analyse)
    directory = None if isinstance(study, Mapping) else Path(study).expanduser()
    if directory and is_result_directory(directory) and _is_same_path(out or directory, directory):
        study, out = directory / STUDY_FILE, directory
        if device is None and not eager:
            device, eager = _read_stored_mode(directory)
    manifest = load_study(study, profile, overrides, seeds)
    return run_manifest(
        manifest,
        out,
        workers=workers,
        scheduler=scheduler,
        device=device or "cpu",
        eager=eager,
        dry_run=dry_run,
        analyse=analyse,
        stop_early=True,
        validate_columns=functools.partial(validate_analysis, manifest),
    )


def validate_analysis(manifest: Manifest, probe_columns: Sequence[str]) -> None:
    """Raise InputError if the claims or figure options of `manifest` would fail after training."""
    validate_claims(manifest, probe_columns)
    validate_figure_options(manifest, [*probe_columns, *list_measured_columns(manifest)])


def run_manifest(
    manifest: Manifest,
    out: str | PathLike[str] | None,
    *,
    workers: int | None,
    device: str,
    eager: bool,
    scheduler: Any = None,
    dry_run: bool = False,
    analyse: bool = False,
    stop_early: bool = False,
    validate_columns: Callable[[Sequence[str]], None] = lambda probe_columns: None,
    keep_results: bool = True,
) -> Path:
    """Run a parsed manifest. The other arguments, the result and the errors are those of `run`.

    Args:
        stop_early: Whether to train in the stages of `interim_seeds`.
        validate_columns: Called with the probes' column names before anything is written.
        keep_results: False if the caller deletes `out` afterwards. Messages then omit its path,
            and an interruption writes no checkpoints.
    """
    start_time = time.monotonic()
    path = Path(out).expanduser() if out is not None else _get_default_directory(manifest)
    request = PlanRequest(manifest, device, eager)
    with (
        closing(DirectoryClaim(path, manifest.name, read_only=dry_run)) as claim,
        closing(create_worker_pool(request, workers, scheduler)) as pool,
    ):
        _preload_during_planning(pool, manifest, path, dry_run, analyse)
        plan = pool.build_plan()
        validate_columns(plan.probe_columns)
        study_content = render_study_file(plan, claim.absolute_path)
        claim.create_directory()  # Only now, so that an invalid manifest leaves no directory.

        results = ResultDirectory(claim.absolute_path, plan)
        stages = TrainingStages(manifest, results, stop_early=stop_early)
        if notice := results.inputs.describe_changes():
            print_progress_message(notice)
        partition = pool.partition_runs(results.get_missing_runs(), plan.run_config.mode)
        if dry_run:
            _print_dry_run(results, stages, partition, study_content, analyse)
            return path

        write_modules(manifest.pickled_files, claim.absolute_path / PICKLED_CODE_DIRECTORY)
        results.open(study_content)
        failures = train_missing_runs(results, partition, pool, start_time, keep_results)
        while not failures and stages.advance(study_content):
            partition = pool.partition_runs(results.get_missing_runs(), plan.run_config.mode)
            failures = train_missing_runs(results, partition, pool, start_time, keep_results)
        pool.close()  # Free the workers' memory for the analysis.

        _report_results(path, results, failures, analyse, keep_results)
    return path


def _read_stored_mode(directory: Path) -> tuple[Literal["cpu", "cuda"], bool]:
    """Return the `device` and `eager` with which `directory` was trained."""
    mode = read_run_provenance(directory).get("mode")
    if mode == "eager":
        print_progress_message(
            f"Resuming {directory} in its stored eager mode; pass --device cpu to compile."
        )
    return "cuda" if mode == "cuda" else "cpu", mode == "eager"


def _is_same_path(first: str | PathLike[str], second: Path) -> bool:
    return Path(first).expanduser().resolve() == second.resolve()


def _get_default_directory(manifest: Manifest) -> Path:
    name = "-".join(filter(None, [manifest.name, manifest.profile]))
    return Path("results", "local", encode_filename(name))


def _preload_during_planning(
    pool: WorkerPool, manifest: Manifest, path: Path, dry_run: bool, analyse: bool
) -> None:
    """Start the slow imports or workers that are likely to be needed once the plan is ready."""
    if dry_run:
        importlib.import_module("qablate.experiments.planning.dry_run")
    elif not (path / VERDICTS_FILE).exists():
        pool.prestart_workers(len(manifest.seeds) * len(manifest.arms) * len(manifest.envs))
    elif analyse:
        importlib.import_module("qablate.analysis.reporting.report")


def _print_dry_run(
    results: ResultDirectory,
    stages: TrainingStages,
    partition: Partition,
    study_content: bytes,
    analyse: bool,
) -> None:
    from qablate.experiments.planning.dry_run import describe_plan

    print(*describe_plan(results, partition), *stages.describe_plan(), sep="\n")
    print(*results.plan_archive(study_content).describe(analyse), sep="\n")


def _report_results(
    path: Path,
    results: ResultDirectory,
    failures: dict[Run, Failure],
    analyse: bool,
    keep_results: bool,
) -> None:
    """Analyze the finished runs if `analyse`. Then log any `failures` and raise RunsFailed."""
    if analyse and results.get_finished_runs():
        from qablate.analysis.reporting.terminal import analyze_and_print

        analyze_and_print(path)
    for warning in describe_unreported_metrics(results.get_finished_runs() if keep_results else ()):
        print_progress_message(warning)
    if failures:
        log_path = results.path / FAILURES_FILE
        write_atomic(log_path, format_failure_log(failures))
        heading = f"{len(failures):,} of {len(results.runs):,} runs failed"
        heading += f"; tracebacks are in {log_path}" if keep_results else ""
        raise RunsFailed("\n".join([heading, *summarize_failures(failures)]))
