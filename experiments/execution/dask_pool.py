"""A pool of workers on a Dask cluster.

Each thread of a Dask worker is a slot, which one long-running task occupies for the whole study.
`dask_slot` is the parent's side of that task, and `dask_host` is the Dask worker's side. All
messages pass through queues on the Dask scheduler.
"""

import pickle
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, override

from distributed import Client, Queue

from qablate.agents.base import Mode
from qablate.errors import InputError
from qablate.experiments.execution.dask_host import collect_requirements
from qablate.experiments.execution.dask_slot import WorkerSlot, generate_name
from qablate.experiments.execution.failures import WorkerLost
from qablate.experiments.execution.local_pool import LocalWorkerPool
from qablate.experiments.execution.worker_pool import Worker, WorkerPool
from qablate.experiments.execution.worker_tasks import PlanRequest
from qablate.experiments.plan import Plan, Run
from qablate.experiments.planning.partitioning import Partition, partition_runs
from qablate.experiments.progress import print_progress_message
from qablate.experiments.system_info import get_usable_memory

CONNECT_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.1
_MAX_POLL_GAP_SECONDS = 2.0  # A longer gap means that this process was suspended.
# After the first slot is ready, wait this long for the others, so that stacks are split among all.
_START_TIMEOUT_SECONDS = 10.0


class DaskWorkerPool(WorkerPool):
    """Dask workers may join or leave at any time. Those whose code differs are rejected.

    `scheduler` is an address or a Dask cluster. `max_workers` limits the number of slots.
    """

    def __init__(self, request: PlanRequest, max_workers: int | None, scheduler: Any) -> None:
        if max_workers is not None and max_workers < 1:
            raise InputError(f"workers must be at least 1 on a cluster, got {max_workers}")
        self._request, self._max_workers, self._max_slots = request, max_workers, max_workers
        # The relay thread replaces this list and never mutates it, so readers need no lock.
        self._slots: list[WorkerSlot] = []
        self._rejected_addresses: set[str] = set()
        self._timeout = request.manifest.document.timeouts.cluster
        self._seconds_without_workers = 0.0
        self._relay_error: Exception | None = None
        self._closed = threading.Event()
        self._relay_thread = threading.Thread(target=self._relay_messages, daemon=True)
        self._client = _connect_client(scheduler)

    @override
    def prestart_workers(self, run_count: int) -> None:
        """Do nothing: a slot cannot start before there is a plan to compare its code with."""

    @override
    def build_plan(self) -> Plan:
        """Plan on this machine, which sets the requirements for the Dask workers."""
        with closing(LocalWorkerPool(self._request, max_workers=1)) as local_pool:
            plan = local_pool.build_plan()
        manifest = self._request.manifest
        import_directories = [str(directory) for directory in plan.run_config.import_from]
        document = manifest.document.model_copy(update={"import_from": import_directories})
        remote_request = self._request._replace(manifest=replace(manifest, document=document))
        self._requirements = collect_requirements(plan)
        self._pickled_request = pickle.dumps(remote_request)
        return plan

    @override
    def partition_runs(self, runs: Sequence[Run], mode: Mode) -> Partition:
        if not runs:
            return Partition(0, [])
        if not self._client.nthreads():
            print_progress_message("The cluster has no workers; waiting for one.")
        while not (worker_infos := self._client.scheduler_info(n_workers=-1)["workers"].values()):
            time.sleep(1)
        self._max_slots = min(self._max_workers or len(runs), len(runs))
        slot_bytes = min(
            (info["memory_limit"] or get_usable_memory()) // info["nthreads"]
            for info in worker_infos
        )
        slot_count = min(self._max_slots, sum(info["nthreads"] for info in worker_infos))
        return partition_runs(runs, mode, 1, slot_bytes)._replace(worker_count=slot_count)

    @override
    def start_workers(self, worker_count: int) -> None:
        """Occupy the cluster's slots. Their number may exceed `worker_count` as workers join."""
        if self._relay_thread.ident is None:  # A study with interim analyses starts each stage.
            self._relay_thread.start()
        while not self.workers:
            time.sleep(_POLL_SECONDS)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while len(self.workers) < len(self._slots) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    @property
    @override
    def workers(self) -> list[Worker]:
        if self._relay_error:
            raise self._relay_error
        return [slot for slot in self._slots if slot.is_ready and not slot.is_shut_down]

    @override
    def replace_worker(self, worker: Worker) -> None:
        worker.shutdown()  # The relay thread opens a new slot if the Dask worker is still present.

    @override
    def close(self) -> None:
        """Disconnect. Dask cancels the tasks of a disconnected client, even one that was killed."""
        self._closed.set()
        if self._relay_thread.is_alive():
            self._relay_thread.join(CONNECT_TIMEOUT_SECONDS)
        self._client.close()

    def _relay_messages(self) -> None:
        """Exchange messages with the slots and track the cluster's workers, until `close`."""
        try:
            with closing(Queue(generate_name(), self._client)) as replies:
                previous_time = time.monotonic()
                while not self._closed.wait(_POLL_SECONDS):
                    # Read the workers first, so that a departed one's last replies are delivered.
                    thread_counts = self._client.nthreads()
                    self._deliver_messages(replies.get(batch=True))
                    self._remove_slots(thread_counts)
                    self._add_slots(thread_counts, replies.name)
                    current_time = time.monotonic()
                    self._check_timeout(current_time - previous_time)
                    previous_time = current_time
        except Exception as error:
            self._relay_error = (
                ConnectionError("the connection to the Dask scheduler was lost")
                if self._client.status != "running" or _is_connection_error(error)
                else error
            )
        finally:
            for slot in self._slots:
                slot.release_task(self._relay_error)

    def _deliver_messages(self, replies: list[bytes]) -> None:
        slots_by_name = {slot.name: slot for slot in self._slots}
        for name, kind, *payload in map(pickle.loads, replies):
            if name in slots_by_name:
                slots_by_name[name].handle_reply(kind, *payload)
        for slot in self._slots:
            slot.forward_requests()

    def _remove_slots(self, thread_counts: dict[str, int]) -> None:
        """Remove the slots that were shut down, whose task has ended or whose worker has left."""
        for slot in self._slots:
            is_present, has_task_ended = slot.address in thread_counts, slot.task.done()
            has_failed_to_start = slot.task.status == "error" and not slot.is_ready
            if has_failed_to_start and slot.address not in self._rejected_addresses:
                self._rejected_addresses.add(slot.address)
                print_progress_message(f"Rejected worker {slot.address}: {slot.task.exception()}")
            if slot.is_shut_down or has_task_ended or not is_present:
                self._slots = [other for other in self._slots if other is not slot]
                slot.release_task(WorkerLost(f"worker {slot.address} was lost"))
                if not thread_counts and not self._slots:
                    print_progress_message(
                        f"The cluster has no workers left; waiting up to {self._timeout:g} s."
                    )

    def _add_slots(self, thread_counts: dict[str, int], reply_queue_name: str) -> None:
        """Open a slot on each free thread, up to the limit. `thread_counts` is by address."""
        if thread_counts and thread_counts.keys() <= self._rejected_addresses and not self._slots:
            raise InputError(
                "every worker of the cluster was rejected; each needs this machine's versions of "
                "Python, qablate and its libraries, and identical copies of your modules and data "
                "files"
            )
        used_addresses = [slot.address for slot in self._slots]
        free_addresses = [
            address
            for address, thread_count in thread_counts.items()
            if address not in self._rejected_addresses
            for _ in range(thread_count - used_addresses.count(address))
        ]
        for address in free_addresses[: (self._max_slots or 0) - len(used_addresses)]:
            slot = WorkerSlot(
                self._client, address, reply_queue_name, self._requirements, self._pickled_request
            )
            self._slots = [*self._slots, slot]

    def _check_timeout(self, elapsed: float) -> None:
        """A slot that is still starting pauses the timer; only one that is ready resets it."""
        if any(slot.is_ready for slot in self._slots):
            self._seconds_without_workers = 0.0
        elif not self._slots:
            self._seconds_without_workers += min(elapsed, _MAX_POLL_GAP_SECONDS)
        if self._seconds_without_workers > self._timeout:
            self._relay_error = TimeoutError(
                f"the cluster has had no workers for {self._timeout:g} s (timeouts.cluster)"
            )
            self._closed.set()


def _connect_client(scheduler: Any) -> Client:
    if not scheduler:  # Client would start a local cluster.
        raise InputError(
            f"scheduler must be an address such as tcp://10.0.0.1:8786, got {scheduler!r}"
        )
    try:
        return Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None


def _is_connection_error(error: Exception) -> bool:
    """Dask's connection errors are OSErrors without an errno, unlike disk errors."""
    return isinstance(error, OSError) and error.errno is None
