"""The parent's side of the task that occupies one thread of a Dask worker."""

import pickle
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args, override

from distributed import Client, Queue

from qablate.experiments.execution.failures import Failure
from qablate.experiments.execution.worker_pool import Worker
from qablate.experiments.plan import Run, SharedRunConfig
from qablate.experiments.training.control_channel import ControlChannel, Request
from qablate.files import write_atomic
from qablate.result_format import CHECKPOINT_FILE, RESULT_FILE

# The task is source text, so that the Dask scheduler does not need qablate, and a worker without
# qablate reports an ImportError and stays alive.
_BOOTSTRAP = "from qablate.experiments.execution.dask_host import serve_slot; serve_slot(*args)"


class WorkerSlot(Worker):
    """Mirrors a remote stack's control channel and results onto the parent's disk.

    The scheduler's thread calls `submit_stack` and `shutdown`, and the pool's relay thread calls
    the other methods. See `dask_host.serve_slot` for the arguments and the messages.
    """

    def __init__(
        self,
        client: Client,
        address: str,
        reply_queue_name: str,
        requirements: dict[str, str],
        pickled_request: bytes,
    ) -> None:
        self.name, self.address = generate_name(), address
        self.is_ready = self.is_shut_down = False
        self._requests = Queue(self.name, client)
        self._lock = threading.Lock()
        self._future: Future[Failure | None] | None = None  # of the stack in progress
        namespace = {"args": [self.name, reply_queue_name, requirements, pickled_request]}
        self.task = client.submit(
            exec, _BOOTSTRAP, namespace, key=generate_name(), workers=[address]
        )

    @override
    def submit_stack(
        self, runs: Sequence[Run], run_config: SharedRunConfig, channel: ControlChannel
    ) -> Future[Failure | None]:
        """The host ignores `run_config`: its own has the import paths of its machine."""
        self._runs, self._channel = runs, channel
        sentinel_path = channel.path.with_name(self.name).absolute()
        sentinel_path.touch()
        remote_runs = [replace(run, directory=run.directory.absolute()) for run in runs]
        future: Future[Failure | None] = Future()
        with self._lock:
            if self.is_shut_down:
                future.set_result(None)  # Report a pause, so that the scheduler requeues the stack.
            else:
                self._requests.put(pickle.dumps(("train", remote_runs, sentinel_path)))
                self._future = future
        return future

    @override
    def shutdown(self) -> None:
        self.is_shut_down = True

    def forward_requests(self) -> None:
        """Send the pending requests of the stack's control channel to the host."""
        if self._future:
            channel = self._channel
            for request in get_args(Request):
                if channel.pop_request(request):
                    self._requests.put(pickle.dumps((request,)))

    def handle_reply(self, kind: str, *payload: Any) -> None:
        with self._lock:
            match kind, payload:
                case "ready", ():
                    # A second "ready" means that Dask has restarted the task, without its stack.
                    self.is_shut_down |= self.is_ready
                    self.is_ready = True
                case "progress", (progress,):
                    self._channel.write_progress(progress)
                case "files", (lane_index, files):
                    _write_run_files(self._runs[lane_index].directory, files)
                case "done", (failure, error):
                    self._resolve_future(failure, error)

    def release_task(self, error: Exception | None) -> None:
        """Cancel the task. A stack in progress raises `error`, or is paused if that is None."""
        with self._lock:
            self.is_shut_down = True
            self._resolve_future(None, error)
        self.task.release()
        with suppress(OSError):
            self._requests.close()

    def _resolve_future(self, failure: Failure | None, error: Exception | None) -> None:
        future, self._future = self._future, None
        if future and error:
            future.set_exception(error)
        elif future:
            future.set_result(failure)


def generate_name() -> str:
    """Return a unique name for a Dask task or queue."""
    return f"qablate-{uuid.uuid4().hex}"


def _write_run_files(directory: Path, files: dict[str, bytes]) -> None:
    # The result file marks the run as finished, so it is written last.
    for name in sorted(files, key=lambda name: name == RESULT_FILE):
        write_atomic(directory / name, files[name])
    (directory / CHECKPOINT_FILE).unlink(missing_ok=True)
