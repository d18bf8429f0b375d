"""Supervises training from the parent process: progress, partial results and interruptions."""

import time
from collections import Counter
from contextlib import suppress

from qablate.analysis.formatting import format_count
from qablate.experiments.execution.failures import Failure
from qablate.experiments.execution.scheduler import Scheduler
from qablate.experiments.execution.worker_pool import WorkerPool
from qablate.experiments.plan import Run
from qablate.experiments.planning.partitioning import Partition
from qablate.experiments.progress import format_duration, print_progress_message, show_progress
from qablate.experiments.storage.continuation import describe_continuation
from qablate.experiments.storage.provenance import Launch
from qablate.experiments.storage.result_directory import ResultDirectory

_MIN_WRITE_INTERVAL_SECONDS = 5.0
_MAX_WRITE_FRACTION = 0.02  # of the wall time, for rewriting the CSVs during training


def train_missing_runs(
    results: ResultDirectory,
    partition: Partition,
    pool: WorkerPool,
    start_time: float,
    keep_results: bool,
) -> dict[Run, Failure]:
    """Train the stacks of `partition`, write `results`, and return the runs that failed.

    `start_time` is the `time.monotonic()` of the launch. If `keep_results` is true, any exception,
    including KeyboardInterrupt, first checkpoints the running stacks and writes the finished runs.
    """
    if not partition.stacks:
        return {}
    print_progress_message(
        f"Training {len(results.get_missing_runs()):,} of {format_count(len(results.runs), 'run')} "
        f"on {format_count(partition.worker_count, 'worker')}"
        + (f", into {results.path}" if keep_results else "")
    )
    for line in describe_continuation(results.get_missing_runs()):
        print_progress_message(line)
    pool.start_workers(partition.worker_count)
    launch = Launch(partition.worker_count, start_time)
    scheduler = Scheduler(results, partition.stacks, pool)
    try:
        _monitor_progress(scheduler, results, launch)
    except BaseException:
        if keep_results:
            _stop_and_save(scheduler, results, launch)
        raise
    results.write_results(launch)
    print_progress_message(f"Trained in {format_duration(time.monotonic() - start_time)}.")
    return scheduler.failures | _find_input_conflicts(results)


def _monitor_progress(scheduler: Scheduler, results: ResultDirectory, launch: Launch) -> None:
    """Drive `scheduler` to completion, showing progress and periodically writing `results`.

    Between writes, an iteration must not traverse all runs: there is one iteration per stack.
    """
    total_seconds = sum(run.estimated_seconds for run in scheduler.progress)
    row_counts = Counter(run.directory for run in results.runs)  # Identical arms share their runs.
    written_count = finished_count = len(results.get_finished_runs())
    next_write_at, is_fallback_reported = 0.0, False
    with show_progress(len(results.runs)) as update_progress:
        for finished_runs in scheduler.poll_until_done():
            finished_count += sum(row_counts[run.directory] for run in finished_runs)
            update_progress(scheduler.completed_seconds / total_seconds, finished_count)
            if finished_count > written_count and (now := time.monotonic()) > next_write_at:
                is_fallback_reported = is_fallback_reported or _report_fallback(results)
                results.write_results(launch)
                interval = (time.monotonic() - now) / _MAX_WRITE_FRACTION
                written_count = finished_count
                next_write_at = now + max(_MIN_WRITE_INTERVAL_SECONDS, interval)
    if not is_fallback_reported:
        _report_fallback(results)


def _report_fallback(results: ResultDirectory) -> bool:
    """Print a notice for the first run that left the native path, and return whether one did."""
    for run, result in results.get_finished_runs():
        if result.fallback_operations:
            print_progress_message(
                f"{run.condition.label} calls torch for some operations, which is slower than "
                f"native code. Unsupported operations: {', '.join(result.fallback_operations)}."
            )
            return True
    return False


def _stop_and_save(scheduler: Scheduler, results: ResultDirectory, launch: Launch) -> None:
    with suppress(OSError):  # stderr may be closed, which must not prevent the checkpoints.
        print_progress_message("Stopping. Run the same command again to resume.")
    with suppress(OSError):
        scheduler.stop_jobs()
        results.collect_results(results.runs)
        results.write_results(launch)


def _find_input_conflicts(results: ResultDirectory) -> dict[Run, Failure]:
    """Return the runs that were rejected because they read a different version of an input."""
    conflicts = results.inputs.conflicts
    return {
        run: Failure(conflicts[run.directory])
        for run in results.get_missing_runs()
        if run.directory in conflicts
    }
