"""The Dask worker's side of a slot: a task that relays between the parent and a WorkerProcess.

Training runs in a child process, as in the local pool. A Dask worker that serves many studies
therefore runs no stale code, survives a crash of the training code, and can cancel it mid-step.
"""

import importlib.metadata
import pickle
import platform
import signal
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Queue, get_worker

from qablate.errors import InputError
from qablate.experiments.execution.failures import WorkerLost
from qablate.experiments.execution.worker_process import WorkerProcess
from qablate.experiments.execution.worker_tasks import PlanRequest, plan_study, train_stack
from qablate.experiments.inputs.fingerprint import LIBRARIES
from qablate.experiments.plan import Plan, Run, SharedRunConfig
from qablate.experiments.training.control_channel import ControlChannel, Request
from qablate.result_format import CHECKPOINT_FILE, RESULT_FILE

_IDLE_POLL_SECONDS = 0.2
_BUSY_POLL_SECONDS = 0.5


class _TaskCancelled(Exception):
    """The parent has cancelled the task or disconnected."""


def collect_requirements(plan: Plan | None = None) -> dict[str, str]:
    """Return the versions and digests that must be equal on the parent and on a Dask worker.

    Only the first mismatch is reported, so each entry precedes those that depend on it.
    """
    requirements = {"Python": ".".join(platform.python_version_tuple()[:2])}
    requirements |= {name: importlib.metadata.version(name) for name in ("qablate", *LIBRARIES)}
    if plan:
        requirements["mode"] = plan.run_config.mode
        requirements |= {f"code for {c.label}": c.code.digest for c in plan.conditions}
        requirements |= {f"settings for {c.label}": c.fingerprint for c in plan.conditions}
        inputs = (item for condition in plan.conditions for item in condition.inputs.items())
        requirements |= {f"data ({name})": digest for name, digest in inputs}
    return requirements


def serve_slot(
    slot_name: str, reply_queue_name: str, requirements: dict[str, str], pickled_request: bytes
) -> None:
    """Train the stacks that arrive on the queue `slot_name`, until the task is cancelled.

    Messages are pickled tuples. The parent sends `("train", runs, sentinel_path)`, and
    `(request,)` for each Request. A reply is `slot_name` followed by one of:

    - `"ready"`
    - `"progress", progress`
    - `"files", lane_index, files`
    - `"done", failure, error`

    `pickled_request` is a PlanRequest, which is unpickled only once the versions match. Raises
    InputError if this worker does not meet `requirements`.
    """
    _validate_requirements(collect_requirements(), requirements)
    with suppress(_TaskCancelled), ExitStack() as resources:
        request: PlanRequest = pickle.loads(pickled_request)
        timeout = request.manifest.document.timeouts.environment
        host = _Host(slot_name, reply_queue_name, timeout, resources)
        plan = host.build_plan(request)
        _validate_requirements(collect_requirements(plan), requirements)
        host.serve_stacks(plan.run_config)


def _validate_requirements(actual: dict[str, str], expected: dict[str, str]) -> None:
    for name, value in actual.items():
        if value != expected.get(name):
            raise InputError(f"{name} differs: expected {expected.get(name)}, got {value}")


class _Host:
    def __init__(
        self, slot_name: str, reply_queue_name: str, timeout: float, resources: ExitStack
    ) -> None:
        self._slot_name, self._dask_worker = slot_name, get_worker()
        self._task = self._dask_worker.state.tasks[self._dask_worker.get_current_task()]
        self._requests = resources.enter_context(closing(Queue(slot_name)))
        self._replies = resources.enter_context(closing(Queue(reply_queue_name)))
        self._process = resources.enter_context(WorkerProcess(timeout))

    def build_plan(self, request: PlanRequest) -> Plan:
        future = self._process.submit_interruptible(plan_study, request)
        for _ in self._poll_requests(future):  # Polling detects cancellation.
            pass
        return future.result()

    def serve_stacks(self, run_config: SharedRunConfig) -> None:
        self._send_reply("ready")
        while True:
            for kind, *payload in self._receive_messages():
                if kind == "train":
                    runs, sentinel_path = payload
                    with TemporaryDirectory(
                        dir=self._dask_worker.local_directory, ignore_cleanup_errors=True
                    ) as temp_directory:
                        # The parent has just created the sentinel, so a shared disk shows it.
                        is_disk_shared = sentinel_path.exists()
                        self._run_stack(runs, run_config, Path(temp_directory), is_disk_shared)
            time.sleep(_IDLE_POLL_SECONDS)

    def _run_stack(
        self,
        runs: list[Run],
        run_config: SharedRunConfig,
        temp_directory: Path,
        is_disk_shared: bool,
    ) -> None:
        channel = ControlChannel(temp_directory / "progress")
        if not is_disk_shared:
            runs = [replace(run, directory=temp_directory / str(i)) for i, run in enumerate(runs)]
        unsent_directories = dict(enumerate(run.directory for run in runs))
        future = self._process.submit(train_stack, runs, run_config, channel)
        for requests in self._poll_requests(future):
            # A split needs checkpoints that another worker can read.
            for request in requests if is_disk_shared else requests - {"split"}:
                channel.send_request(request)
            # Read first, so that a finished run's files are sent before its progress is.
            progress = channel.read_progress()
            for lane_index, directory in list(unsent_directories.items()):
                if (directory / RESULT_FILE).exists():
                    del unsent_directories[lane_index]
                    files = _read_run_files(directory, is_disk_shared)
                    self._send_reply("files", lane_index, files)
            if progress:
                self._send_reply("progress", progress)
        error = future.exception()
        if self._process.exit_status == -signal.SIGTERM:  # for example, the job was preempted
            error = WorkerLost(f"worker {self._dask_worker.address} was terminated")
        self._send_reply("done", None if error else future.result(), error)

    def _poll_requests(self, future: Future[Any]) -> Iterator[set[Request]]:
        """Yield the parent's requests until `future` completes, and once after that."""
        is_done = False
        while not is_done:
            is_done = bool(wait([future], _BUSY_POLL_SECONDS).done)
            yield {kind for kind, *_ in self._receive_messages()}

    def _receive_messages(self) -> list[Any]:
        if self._task.state == "cancelled":
            raise _TaskCancelled
        return [pickle.loads(message) for message in self._requests.get(batch=True)]

    def _send_reply(self, kind: str, *payload: Any) -> None:
        self._replies.put(pickle.dumps((self._slot_name, kind, *payload)))


def _read_run_files(directory: Path, is_disk_shared: bool) -> dict[str, bytes]:
    """The result file is sent even on a shared disk, where the parent may see it only later."""
    paths = [directory / RESULT_FILE] if is_disk_shared else directory.iterdir()
    return {path.name: path.read_bytes() for path in paths if path.name != CHECKPOINT_FILE}
