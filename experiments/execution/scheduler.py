"""Assigns stacks to the workers of a pool.

Each lane has its own checkpoint, so a stack can be split at any time. The scheduler splits stacks
to occupy idle workers, and to isolate the run that makes a stack fail.
"""

import itertools
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from pathlib import Path

from qablate.experiments.execution.failures import CodeChanged, Failure, WorkerLost
from qablate.experiments.execution.watchdog import EnvironmentTimeout
from qablate.experiments.execution.worker_pool import Worker, WorkerPool
from qablate.experiments.plan import Run
from qablate.experiments.planning.partitioning import estimate_stack_seconds, split_stack
from qablate.experiments.progress import print_progress_message
from qablate.experiments.storage.result_directory import ResultDirectory
from qablate.experiments.training.control_channel import ControlChannel

POLL_SECONDS = 0.25
MIN_SPLIT_SECONDS = 6.0  # A stack with less time left would finish before its halves started.
STOP_TIMEOUT_SECONDS = 15.0
MAX_WORKER_LOSSES = 5  # consecutive, while a run is alone on its worker and makes no progress
MAX_RESTARTS = 3  # of a run, after changes to its inputs
_MIN_PROGRESS = 0.01  # fraction of the budget that a run must gain to reset its loss count


@dataclass
class _Job:
    """A stack that has been submitted to a worker."""

    runs: list[Run]
    worker: Worker
    channel: ControlChannel
    progress: list[float] | None = None  # completed fraction of each run's budget
    first_report: tuple[float, float] | None = None  # (time, sum of `progress`)
    is_split_requested: bool = False

    def estimate_remaining_seconds(self) -> float:
        """Return 0 if the rate is still unknown, or if fewer than two runs are unfinished."""
        if not (self.progress and self.first_report):
            return 0.0
        start_time, start_progress = self.first_report
        elapsed, total_progress = time.monotonic() - start_time, sum(self.progress)
        unfinished_count = sum(fraction < 1 for fraction in self.progress)
        if unfinished_count < 2 or total_progress <= start_progress or elapsed <= 1:
            return 0.0
        return (len(self.runs) - total_progress) * elapsed / (total_progress - start_progress)


class Scheduler:
    """Trains `stacks` on `pool`, and collects the finished runs into `results`.

    Attributes:
        progress: The completed fraction of each run's budget. It is 1 for a failed run.
        completed_seconds: The sum of the runs' estimated seconds, weighted by `progress`.
        failures: The runs that have failed and are not retried.
    """

    def __init__(self, results: ResultDirectory, stacks: list[list[Run]], pool: WorkerPool) -> None:
        self.progress = {run: 0.0 for stack in stacks for run in stack}
        self.completed_seconds = 0.0
        self.failures: dict[Run, Failure] = {}
        self._finished_runs: set[Run] = set()
        self._newly_finished_runs: list[Run] = []
        self._results, self._pool, self._pending_stacks = results, pool, deque(stacks)
        self._jobs: dict[Future[Failure | None], _Job] = {}
        self._job_ids = itertools.count()
        self._stale_workers: set[Worker] = set()
        self._retried_directories: set[Path] = set()
        self._restart_counts: Counter[Run] = Counter()
        self._loss_counts: Counter[Run] = Counter()
        self._progress_at_loss: dict[Run, float] = {}
        self._next_split_at = 0.0

    def poll_until_done(self) -> Iterator[list[Run]]:
        """Train all stacks. At least every POLL_SECONDS, yield the runs that have just finished."""
        while self._pending_stacks or self._jobs:
            self._dispatch_stacks()
            if not self._jobs:  # A cluster may temporarily have no workers.
                time.sleep(POLL_SECONDS)
            done, _ = wait(self._jobs, POLL_SECONDS, FIRST_COMPLETED)
            for future in done:
                self._complete_job(future, self._jobs.pop(future))
            for job in self._jobs.values():
                self._read_progress(job)
            yield self._newly_finished_runs
            self._newly_finished_runs = []

    def stop_jobs(self) -> None:
        """Request that all stacks stop, and wait for those that have started to checkpoint."""
        started = [future for future, job in self._jobs.items() if job.channel.read_progress()]
        for job in self._jobs.values():
            job.channel.send_request("stop")
        wait(started, STOP_TIMEOUT_SECONDS)

    def _dispatch_stacks(self) -> None:
        pending, workers = self._pending_stacks, self._pool.workers
        unavailable = self._stale_workers.union(job.worker for job in self._jobs.values())
        idle_workers = [worker for worker in workers if worker not in unavailable]
        if workers and not idle_workers and not self._jobs:  # Every worker is stale.
            failure = Failure("the code was edited while the study ran; run it again")
            self.failures |= {run: failure for stack in pending for run in stack}
            pending.clear()
        self._split_pending_stacks(len(idle_workers))
        while pending and idle_workers:
            runs, worker = pending.popleft(), idle_workers.pop(0)
            channel = ControlChannel(self._results.control_directory / str(next(self._job_ids)))
            future = worker.submit_stack(runs, self._results.plan.run_config, channel)
            self._jobs[future] = _Job(runs, worker, channel)
        if idle_workers and time.monotonic() > self._next_split_at:
            self._request_split()

    def _split_pending_stacks(self, stack_count: int) -> None:
        """Halve the longest pending stack until there are `stack_count`, if the runs allow it."""
        pending = self._pending_stacks
        while len(pending) < stack_count and (splittable := [s for s in pending if len(s) > 1]):
            pending.remove(longest := max(splittable, key=estimate_stack_seconds))
            pending.extend(split_stack(longest, 2))

    def _request_split(self) -> None:
        """Request that the job with the most time left pause, so that idle workers can share it."""
        jobs = [job for job in self._jobs.values() if not job.is_split_requested]
        job = max(jobs, key=_Job.estimate_remaining_seconds, default=None)
        if job and job.estimate_remaining_seconds() > MIN_SPLIT_SECONDS:
            job.channel.send_request("split")
            job.is_split_requested = True
            self._next_split_at = time.monotonic() + MIN_SPLIT_SECONDS / 2

    def _read_progress(self, job: _Job) -> None:
        if progress := job.channel.read_progress():
            job.progress = progress
            job.first_report = job.first_report or (time.monotonic(), sum(progress))
            for run, fraction in zip(job.runs, progress, strict=True):
                self._set_progress(run, fraction)
            self._collect_results([run for run in job.runs if self.progress[run] >= 1])

    def _set_progress(self, run: Run, fraction: float) -> None:
        self.completed_seconds += run.estimated_seconds * (fraction - self.progress[run])
        self.progress[run] = fraction

    def _collect_results(self, runs: list[Run]) -> list[Run]:
        """Record which of `runs` have written their results, and return the others."""
        unfinished = self._results.collect_results(runs)
        for run in set(runs).difference(unfinished) - self._finished_runs:
            self._set_progress(run, 1.0)
            self._finished_runs.add(run)
            self._newly_finished_runs.append(run)
        return unfinished

    def _complete_job(self, future: Future[Failure | None], job: _Job) -> None:
        """Collect the job's results, and requeue or fail each of its unfinished runs."""
        job.channel.delete_files()
        unfinished = self._collect_results(job.runs)
        try:
            failure = future.result()
        except CodeChanged:  # The worker started after an edit. Older workers remain usable.
            self._stale_workers.add(job.worker)
            self._requeue_runs(unfinished, 1)
        except BrokenExecutor as error:
            self._pool.replace_worker(job.worker)
            match error:
                case EnvironmentTimeout():
                    self._handle_timeout(job, unfinished, error)
                case WorkerLost():
                    self._handle_worker_loss(job, unfinished, error)
                case _:
                    self._handle_crash(job, unfinished, error)
        else:
            if failure is None:
                self._requeue_runs(unfinished, 1)
            elif failure.can_restart:
                self._handle_input_change(job, unfinished, failure)
            else:
                self._handle_failure(job, unfinished, failure)

    def _handle_failure(self, job: _Job, unfinished: list[Run], failure: Failure) -> None:
        """Bisect the stack until the responsible run is alone."""
        if len(job.runs) == 1:
            self._fail_runs(unfinished, failure)
        else:
            self._requeue_runs(unfinished, 2)

    def _handle_input_change(self, job: _Job, unfinished: list[Run], failure: Failure) -> None:
        """Requeue the runs, which restart because their checkpoints record the old input."""
        self._restart_counts.update(unfinished)
        if any(self._restart_counts[run] > MAX_RESTARTS for run in unfinished):
            self._handle_failure(job, unfinished, failure)
        else:
            self._requeue_runs(unfinished, 1)

    def _handle_crash(self, job: _Job, unfinished: list[Run], error: BrokenExecutor) -> None:
        directory = job.runs[0].directory
        if len(job.runs) == 1 and directory not in self._retried_directories:
            self._retried_directories.add(directory)  # Retry once: a worker crash can be transient.
            self._requeue_runs(unfinished, 1)
        else:
            self._handle_failure(job, unfinished, Failure(str(error)))

    def _handle_timeout(self, job: _Job, unfinished: list[Run], error: EnvironmentTimeout) -> None:
        lane_index = 0 if len(job.runs) == 1 else error.sample.lane_index
        if lane_index is None:
            print_progress_message(f"{job.runs[0].condition.label}: {error}.")
            self._requeue_runs(unfinished, len(unfinished))  # Bisection costs a timeout per level.
            return
        blocked_run = job.runs[lane_index]
        print_progress_message(f"{blocked_run.label}: {error}.")
        if blocked_run in unfinished:
            self._fail_runs([blocked_run], Failure(str(error), error.format_traceback()))
        self._requeue_runs([run for run in unfinished if run is not blocked_run], 1)

    def _handle_worker_loss(self, job: _Job, unfinished: list[Run], error: WorkerLost) -> None:
        """Requeue the runs. Only repeated losses without progress implicate a run."""
        for run in unfinished:
            if self.progress[run] > self._progress_at_loss.get(run, 0.0) + _MIN_PROGRESS:
                self._progress_at_loss[run], self._loss_counts[run] = self.progress[run], 0
            self._loss_counts[run] += 1
        loss_count = max((self._loss_counts[run] for run in unfinished), default=0)
        if len(job.runs) > 1 and loss_count > 1:
            for run in unfinished:  # Losses of a shared stack count against none of its runs.
                self._loss_counts[run] = 0
            self._requeue_runs(unfinished, 2)
        elif loss_count >= MAX_WORKER_LOSSES:
            summary = f"{error} ({loss_count} consecutive losses without progress)"
            self._fail_runs(unfinished, Failure(summary))
        else:
            self._requeue_runs(unfinished, 1)

    def _fail_runs(self, runs: list[Run], failure: Failure) -> None:
        self.failures |= dict.fromkeys(runs, failure)
        for run in runs:
            self._set_progress(run, 1.0)

    def _requeue_runs(self, runs: list[Run], stack_count: int) -> None:
        if runs:
            self._pending_stacks.extendleft(split_stack(runs, min(len(runs), stack_count)))
