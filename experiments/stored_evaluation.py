"""Adds metrics, evaluation variants and probes to a result directory, from its stored weights."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from qablate.analysis.data.study import load
from qablate.analysis.formatting import format_count
from qablate.analysis.inference.claims import validate_claims
from qablate.analysis.plotting.options import validate_figure_options
from qablate.archive import format_names
from qablate.errors import InputError, RunsFailed
from qablate.experiments.discovery import PICKLED_CODE_DIRECTORY
from qablate.experiments.execution.factory import create_worker_pool
from qablate.experiments.execution.failures import format_failure_log, summarize_failures
from qablate.experiments.execution.scheduler import Scheduler
from qablate.experiments.execution.worker_pool import WorkerPool
from qablate.experiments.execution.worker_tasks import PlanRequest
from qablate.experiments.inputs.pickled_code import write_modules
from qablate.experiments.plan import Plan
from qablate.experiments.progress import print_progress_message, show_progress
from qablate.experiments.storage.provenance import Launch
from qablate.experiments.storage.result_directory import ResultDirectory, lock_directory
from qablate.experiments.storage.stored_runs import (
    StoredRuns,
    is_current,
    open_reevaluation,
    read_stored_runs,
    validate_same_training,
)
from qablate.experiments.storage.study_file import render_study_file
from qablate.experiments.storage.unreported_metrics import describe_unreported_metrics
from qablate.experiments.study_loader import StudyArgument, load_study, validate_arguments
from qablate.files import write_atomic
from qablate.manifest.diagnostics import format_value
from qablate.manifest.layers import merge_at
from qablate.manifest.loader import Manifest, Overrides
from qablate.result_format import (
    CURVES_FILE,
    FAILURES_FILE,
    RUN_KEY,
    RUNS_FILE,
    read_run_provenance,
)

_RETURN_TOLERANCE = 1e-4  # covers the rounding differences between CPUs


def evaluate(
    directory: str | PathLike[str],
    manifest: StudyArgument | None = None,
    *,
    metrics: Mapping[str, str] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    probes: Sequence[Any] | Mapping[Any, Mapping[str, Any]] = (),
    overrides: Overrides = (),
    workers: int | None = None,
    scheduler: Any = None,
    device: Literal["cpu", "cuda"] | None = None,
    analyse: bool = True,
) -> Path:
    """Add columns to runs.csv by repeating each run's final evaluation. Nothing is trained.

    The values equal those of a run that had the columns from the start. Their cells in curves.csv
    are empty, and study.yaml is updated. This imports the modules that the study names.

    Args:
        directory: A result directory that still has its work/ subdirectory.
        manifest: An edited copy of the study's manifest, which is read with the stored profile and
            seeds. Defaults to the directory's study.yaml, including any edits.
        metrics: Reductions by `info` key, to add to every environment's `metrics`.
        variants: Keyword arguments by name, to add to every environment's `eval_variants`.
        probes: The names or classes of the probes to add, or a mapping from those to settings.
        overrides: Changes to the manifest, as for `run`.
        workers: The maximum number of workers, as for `run`.
        scheduler: The address of a Dask scheduler, or a Dask cluster, to evaluate on.
        device: "cpu" or "cuda". Defaults to the device of training.
        analyse: Whether to write the figures, verdicts and report afterwards.

    Returns:
        The path of the result directory.

    Raises:
        InputError: Weights are missing, an argument is invalid, or a setting or input of training
            has changed. Nothing has been written.
        RunsFailed: An evaluation raised an exception. The tables and study.yaml are unchanged.
    """
    validate_arguments(overrides=overrides, workers=workers, device=device, analyse=analyse)
    validate_arguments(directory=directory)
    start_time, path = time.monotonic(), Path(directory).expanduser()
    absolute_path = path.absolute()  # An environment may call os.chdir.
    if not (path.is_dir() and (provenance := read_run_provenance(path))):
        raise InputError(f"{path} is not a result directory written by qablate run")
    with lock_directory(absolute_path):
        study = load(path)
        run_keys = study.runs[RUN_KEY].itertuples(index=False)
        if not (stored_runs := read_stored_runs(absolute_path, provenance, run_keys)):
            raise InputError(f"{path} has no finished run; train it with: qablate run {path}")
        additions = _collect_additions(study.manifest, stored_runs, metrics, variants, probes)
        extended = _read_extended_manifest(study.manifest, manifest, overrides, additions)
        device = device or ("cuda" if provenance["mode"] == "cuda" else "cpu")
        request = PlanRequest(extended, device, provenance["mode"] == "eager" and device == "cpu")
        with closing(create_worker_pool(request, workers, scheduler)) as pool:
            plan = pool.build_plan()
            validate_same_training(absolute_path, plan, stored_runs, study.manifest)
            validate_claims(extended, plan.probe_columns)
            validate_figure_options(extended, plan.measured_columns)
            study_content = render_study_file(plan, absolute_path)
            write_modules(extended.pickled_files, absolute_path / PICKLED_CODE_DIRECTORY)
            results = open_reevaluation(absolute_path, plan, stored_runs)
            launch = _evaluate_missing_runs(results, pool, start_time)
        results.mode, results.library_versions = provenance["mode"], provenance["libraries"]
        results.open(study_content, launch)
        _print_notices(results, plan, stored_runs)
        if analyse:
            from qablate.analysis.reporting.terminal import analyze_and_print

            analyze_and_print(path)
    return path


def _collect_additions(
    stored: Manifest, stored_runs: StoredRuns, metrics: Any, variants: Any, probes: Any
) -> dict[str, Any]:
    """Return the overrides that the arguments of `evaluate` imply."""
    given: dict[str, Any] = {
        "metrics": _convert_to_mapping("metrics", metrics, "mean"),
        "eval_variants": _convert_to_mapping("variants", variants, None),
    }
    envs = {name: {key: value for key, value in given.items() if value} for name in stored.envs}
    for (env, _), runs in stored_runs.items():
        # Release 0.1 had no `action_mask`, and ignored masks.
        has_lineage = any(run.result.lineage for run in runs.values())
        if not has_lineage and "action_mask" not in stored.envs[env].model_fields_set:
            envs[env]["action_mask"] = False
    additions = {
        "envs": {name: entry for name, entry in envs.items() if entry},
        "probes": _convert_to_mapping("probes", probes, {}),
    }
    return {key: value for key, value in additions.items() if value}


def _convert_to_mapping(name: str, entries: Any, default: Any) -> dict[Any, Any]:
    """Give each entry of a list the value `default`. A mapping is required if that is None."""
    if not entries or isinstance(entries, Mapping):
        return dict(entries or {})
    keys = entries if isinstance(entries, list | tuple) else [entries]
    if default is None or not all(isinstance(key, str | type) for key in keys):
        expected = "a dict" if default is None else "a dict or a list of names"
        raise InputError(f"{name} must be {expected}, got {format_value(entries)}")
    return dict.fromkeys(keys, default)


def _read_extended_manifest(
    stored: Manifest, study: StudyArgument | None, overrides: Overrides, additions: dict[str, Any]
) -> Manifest:
    """`additions` are applied after `overrides`, in the same form."""
    overrides = overrides or {}
    if isinstance(overrides, Mapping):
        overrides = merge_at(dict(overrides), (), additions)
    else:
        texts = [overrides] if isinstance(overrides, str) else overrides
        try:
            overrides = [*texts, *(f"{key}={json.dumps(additions[key])}" for key in additions)]
        except TypeError:
            raise InputError("overrides must be a dict if another argument has a class") from None
    if study is None:
        return load_study(stored.source.path, None, overrides, None)
    if not isinstance(study, str | PathLike | Mapping):
        raise InputError(f"manifest must be a path or a dict, got {format_value(study)}")
    manifest = load_study(study, stored.profile, overrides, stored.seeds)
    if manifest.name != stored.name:
        raise InputError(f"the manifest has the name {manifest.name}, expected {stored.name}")
    return manifest


def _evaluate_missing_runs(
    results: ResultDirectory, pool: WorkerPool, start_time: float
) -> Launch | None:
    """Write only to work/. Return None if every run already has the columns."""
    if not (runs := results.get_missing_runs()):
        return None
    partition = pool.partition_runs(runs, results.plan.run_config.mode)
    workers = format_count(partition.worker_count, "worker")
    print_progress_message(f"Evaluating {format_count(len(runs), 'run')} on {workers}")
    results.prepare_work_directory()
    pool.start_workers(partition.worker_count)
    launch = Launch(partition.worker_count, start_time, "evaluate")
    scheduler = Scheduler(results, partition.stacks, pool)
    finished_count = 0
    with show_progress(len(runs)) as update_progress:
        try:
            for finished_runs in scheduler.poll_until_done():
                finished_count += len(finished_runs)
                update_progress(finished_count / len(runs), finished_count)
        finally:
            scheduler.stop_jobs()
    if scheduler.failures:
        log_path = results.path / FAILURES_FILE
        write_atomic(log_path, format_failure_log(scheduler.failures))
        heading = (
            f"{len(scheduler.failures):,} of {len(runs):,} evaluations failed, so {RUNS_FILE} is "
            f"unchanged; tracebacks are in {log_path}"
        )
        raise RunsFailed("\n".join([heading, *summarize_failures(scheduler.failures)]))
    if conflicts := results.inputs.conflicts:
        raise RunsFailed(f"an evaluation failed: {next(iter(conflicts.values()))}")
    return launch


def _print_notices(results: ResultDirectory, plan: Plan, stored_runs: StoredRuns) -> None:
    finished_runs = results.get_finished_runs()
    new_columns = {
        name: None
        for run, result in finished_runs
        for name in plan.measured_columns
        if name in result.final and run.source != run.directory and name not in result.curve
    }
    print_progress_message(
        f"Measured {format_names(list(new_columns))} in {RUNS_FILE}. Their cells in {CURVES_FILE} "
        "are empty, since only the final weights are stored."
        if new_columns
        else "No column was added; name one with --metric, --variant, --probe or --manifest."
    )
    for warning in describe_unreported_metrics(finished_runs):
        print_progress_message(warning)
    if mismatches := [
        (run, result)
        for run, result in finished_runs
        if result.reevaluated_return is not None
        and not math.isclose(
            result.reevaluated_return,
            float(result.final["eval_return"]),
            rel_tol=_RETURN_TOLERANCE,
            abs_tol=_RETURN_TOLERANCE,
        )
    ]:
        run, result = mismatches[0]
        print_progress_message(
            f"Warning: the evaluation of {format_count(len(mismatches), 'run')} did not "
            "reproduce the stored eval_return "
            f"({run.label}: {result.reevaluated_return:.6g}, stored "
            f"{float(result.final['eval_return']):.6g}). The stored values are kept, but the new "
            "columns describe other episodes: the code, settings or machine have changed."
        )
    if not all(is_current(condition, stored_runs) for condition in plan.conditions):
        print_progress_message(
            "The code, libraries or mode differ from those of training, so qablate run would "
            "archive these results and retrain."
        )
