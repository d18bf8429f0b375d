"""A pool of worker processes on this machine."""

from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from typing import override

from qablate.agents.base import Mode
from qablate.errors import InputError
from qablate.experiments.execution.failures import Failure
from qablate.experiments.execution.watchdog import EnvironmentTimeout
from qablate.experiments.execution.worker_pool import Worker, WorkerPool
from qablate.experiments.execution.worker_process import WorkerProcess
from qablate.experiments.execution.worker_tasks import PlanRequest, plan_study, train_stack
from qablate.experiments.plan import Plan, Run, SharedRunConfig
from qablate.experiments.planning.partitioning import WORKER_BYTES, Partition, partition_runs
from qablate.experiments.system_info import count_usable_cores, get_usable_memory
from qablate.experiments.training.control_channel import ControlChannel


class LocalWorkerPool(WorkerPool):
    """Starts its first worker on construction.

    `max_workers=None` allows one worker per core, or one for a GPU. `max_workers=0` trains in a
    thread of this process.
    """

    def __init__(self, request: PlanRequest, max_workers: int | None) -> None:
        if request.device not in ("cpu", "cuda"):
            raise InputError(f"device must be 'cpu' or 'cuda', got {request.device!r}")
        if max_workers is not None and max_workers < 0:
            raise InputError(f"workers must be at least 0, got {max_workers}")
        self._request, self._in_process = request, max_workers == 0
        self._memory_bytes = get_usable_memory()  # measured before any worker allocates
        if max_workers is None:
            # Workers share a GPU by time slicing, which helps only if the environment is slow.
            max_workers = 1 if request.device == "cuda" else count_usable_cores()
        self._max_workers = max(1, min(max_workers, self._memory_bytes // WORKER_BYTES))
        self._workers: list[_LocalWorker] = []
        self._resize(1)

    @override
    def prestart_workers(self, run_count: int) -> None:
        self._resize(max(run_count, len(self._workers)))

    @override
    def build_plan(self) -> Plan:
        worker = self._workers[0]
        error = worker.plan_future.exception()
        if isinstance(error, BrokenExecutor) and not isinstance(error, EnvironmentTimeout):
            self.replace_worker(worker)  # Retry once: a worker crash can be transient.
            worker = self._workers[-1]
        try:
            return worker.plan_future.result()
        except BrokenExecutor as error:
            source = self._request.manifest.source
            raise source.create_error((), f"cannot be loaded: {error}") from None

    @override
    def partition_runs(self, runs: Sequence[Run], mode: Mode) -> Partition:
        return partition_runs(runs, mode, self._max_workers, self._memory_bytes)

    @override
    def start_workers(self, worker_count: int) -> None:
        self._resize(worker_count)

    @property
    @override
    def workers(self) -> list[Worker]:
        return list(self._workers)

    @override
    def replace_worker(self, worker: Worker) -> None:
        worker.shutdown()
        self._workers = [other for other in self._workers if other is not worker]
        self._resize(len(self._workers) + 1)

    @override
    def close(self) -> None:
        self._resize(0)

    def _resize(self, worker_count: int) -> None:
        while len(self._workers) > worker_count:
            self._workers.pop().shutdown()
        while len(self._workers) < min(worker_count, self._max_workers):
            self._workers.append(_LocalWorker(self._request, self._in_process))


class _LocalWorker(Worker):
    """Plans the study on start-up. That imports all its code, so later edits have no effect."""

    def __init__(self, request: PlanRequest, in_process: bool) -> None:
        if in_process:
            self._executor = ThreadPoolExecutor(1)
            self.plan_future = self._executor.submit(plan_study, request)
        else:
            process = WorkerProcess(request.manifest.document.timeouts.environment)
            self._executor = process
            self.plan_future = process.submit_interruptible(plan_study, request)

    @override
    def submit_stack(
        self, runs: Sequence[Run], run_config: SharedRunConfig, channel: ControlChannel
    ) -> Future[Failure | None]:
        return self._executor.submit(train_stack, runs, run_config, channel)

    @override
    def shutdown(self) -> None:
        self._executor.shutdown()
