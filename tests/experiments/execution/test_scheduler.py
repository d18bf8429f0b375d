"""The scheduler, with threads in place of worker processes."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from qablate.experiments.execution.failures import Failure, WorkerLost
from qablate.experiments.execution.scheduler import Scheduler
from qablate.experiments.execution.worker_pool import Worker
from qablate.experiments.plan import Run


class ThreadWorker(Worker):
    """Calls `train_stack(runs, channel)` in a thread."""

    def __init__(self, train_stack):
        self._train_stack, self._executor = train_stack, ThreadPoolExecutor(1)

    def submit_stack(self, runs, run_config, channel):
        return self._executor.submit(self._train_stack, runs, channel)

    def shutdown(self):
        self._executor.shutdown()


class ThreadPool:
    """The part of WorkerPool that the scheduler uses."""

    def __init__(self, train_stack, worker_count):
        self.workers = [ThreadWorker(train_stack) for _ in range(worker_count)]

    def replace_worker(self, worker):
        assert worker in self.workers

    def close(self):
        for worker in self.workers:
            worker.shutdown()


def create_runs(label, seed_count):
    setup = SimpleNamespace(budget=SimpleNamespace(amount=1))
    condition = SimpleNamespace(label=label, estimated_seconds=1.0, setup=setup)
    return [Run(condition, seed, Path(label, str(seed))) for seed in range(seed_count)]


def create_results(control_directory, finished_runs):
    return SimpleNamespace(
        control_directory=control_directory,
        plan=SimpleNamespace(run_config=None),
        collect_results=lambda runs: [run for run in runs if run not in finished_runs],
    )


def test_an_idle_worker_takes_half_of_the_stack_with_the_most_time_left(tmp_path):
    stack_sizes, finished_runs = [], set()

    def train_stack(runs, channel):
        stack_sizes.append(len(runs))
        start_time = time.monotonic()
        while len(runs) == 8:  # At this rate, it would take 1000 seconds.
            channel.write_progress([(time.monotonic() - start_time) / 1000] * 8)
            if channel.pop_request("split") or time.monotonic() > start_time + 30:
                return
            time.sleep(0.01)
        finished_runs.update(runs)

    stacks = [create_runs("long", 8), create_runs("short", 1)]
    with closing(ThreadPool(train_stack, worker_count=2)) as pool:
        scheduler = Scheduler(create_results(tmp_path, finished_runs), stacks, pool)
        for _ in scheduler.poll_until_done():
            assert len(stack_sizes) <= 4
    assert sorted(stack_sizes) == [1, 4, 4, 8]


def schedule_with_losses(directory, runs, get_loss_fraction):
    """Return (finished runs, failures). A stack's worker is lost at `get_loss_fraction(stack)`."""
    finished_runs = set()

    def train_stack(stack, channel):
        if (fraction := get_loss_fraction(stack)) is not None:
            scheduler.progress.update(dict.fromkeys(stack, fraction))
            raise WorkerLost("the worker was lost")
        finished_runs.update(stack)

    with closing(ThreadPool(train_stack, worker_count=1)) as pool:
        scheduler = Scheduler(create_results(directory, finished_runs), [runs], pool)
        for _ in scheduler.poll_until_done():
            pass
    return finished_runs, scheduler.failures


def test_lost_workers_do_not_fail_a_run(tmp_path):
    runs = create_runs("preempted", 1)
    fractions = iter([0.0] * 4 + [index / 20 for index in range(1, 20)] + [None])
    assert schedule_with_losses(tmp_path, runs, lambda stack: next(fractions)) == (set(runs), {})


def test_a_run_that_kills_every_worker_fails_alone(tmp_path):
    runs = create_runs("fatal", 8)
    finished_runs, failures = schedule_with_losses(
        tmp_path, runs, lambda stack: 0.5 if runs[5] in stack else None
    )
    assert list(failures) == [runs[5]]
    assert finished_runs == set(runs) - {runs[5]}


def test_a_run_whose_inputs_change_in_every_attempt_fails_alone(tmp_path):
    runs, finished_runs, stack_sizes = create_runs("edited", 4), set(), []
    failure = Failure("an input changed", can_restart=True)

    def train_stack(stack, channel):
        if runs[2] in stack:
            stack_sizes.append(len(stack))
            return failure
        finished_runs.update(stack)
        return None

    with closing(ThreadPool(train_stack, worker_count=1)) as pool:
        scheduler = Scheduler(create_results(tmp_path, finished_runs), [runs], pool)
        for _ in scheduler.poll_until_done():
            assert len(stack_sizes) < 20
    assert stack_sizes == [4, 4, 4, 4, 2, 1]  # the first attempt, three restarts, then bisection
    assert scheduler.failures == {runs[2]: failure}
    assert finished_runs == set(runs) - {runs[2]}
