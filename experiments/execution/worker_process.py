"""An executor with one child process, so that a worker's death affects only its own stack.

The pools of concurrent.futures, loky and pebble lack guarantees that a study needs. In all three, a
busy worker outlives a parent that is killed, and a crashed worker's descendants keep running. None
can time out one environment call inside a task that runs for hours, which needs messages from the
worker during the task (see `watchdog`). All but loky also import the caller's script again, which
requires a main guard.
"""

import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from qablate.cache import WORKER_DIRECTORY_VARIABLE, create_temp_directory, get_cache_directory
from qablate.experiments.execution.descendants import kill_descendants, list_descendants
from qablate.experiments.execution.watchdog import (
    DUMP_FILENAME,
    DUMP_SIGNAL,
    SAMPLE_SECONDS,
    CallTimer,
    EnvironmentTimeout,
    Sample,
    parse_stack_dump,
)
from qablate.experiments.progress import print_progress_message

# SIGINT and SIGHUP reach the whole process group. The parent handles them, by checkpointing.
_BOOTSTRAP = """\
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from qablate.experiments.execution.worker_main import serve_calls
serve_calls()
"""
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_GRACE_SECONDS = 2.0  # for the worker to act on an interrupt or a dump request


class WorkerProcess(ThreadPoolExecutor):
    """Runs calls one at a time in a child process, which exits when this process does.

    If an environment call takes more than `timeout` seconds, the process is killed and the future
    raises EnvironmentTimeout. If the process dies, the future raises BrokenExecutor. Either way,
    its descendants are killed. `worker_main` is the child's side.
    """

    def __init__(self, timeout: float) -> None:
        super().__init__(max_workers=1)
        self._timeout = timeout
        self._directory = create_temp_directory()
        variables = {
            **os.environ,
            **dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
            "PYTHONHASHSEED": "0",  # Sets then iterate in the same order in every worker.
            "QABLATE_CACHE": str(get_cache_directory()),
            WORKER_DIRECTORY_VARIABLE: self._directory.name,
        }
        self._connection, child_connection = multiprocessing.Pipe()
        with child_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *map(str, sys.path)],
                stdin=child_connection.fileno(),
                env=variables,
            )
        self._psutil_process = psutil.Process(self._process.pid)
        self._descendants: list[psutil.Process] = []
        self._reaper = threading.Thread(target=self._reap_process, daemon=True)
        self._reaper.start()

    @property
    def exit_status(self) -> int | None:
        """None while the process runs, and -N if signal N terminated it."""
        return self._process.returncode

    def submit[Result](
        self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> Future[Result]:
        return super().submit(self._run_call, pickle.dumps((fn, args, kwargs)), False)

    def submit_interruptible[Result](
        self, fn: Callable[..., Result], /, *args: Any
    ) -> Future[Result]:
        """Like `submit`, but a timeout first raises TimeoutError inside the environment call.

        `fn` may handle that error. The process is killed only if the call still does not return.
        """
        return super().submit(self._run_call, pickle.dumps((fn, args, {})), True)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Kill the process. Unlike in other executors, the current call does not finish."""
        self._kill_process()
        super().shutdown(wait, cancel_futures=cancel_futures)
        self._connection.close()

    def _kill_process(self) -> None:
        self._descendants += list_descendants(self._psutil_process)
        self._process.kill()
        self._reaper.join()

    def _reap_process(self) -> None:
        self._process.wait()
        kill_descendants(self._directory.name, self._descendants)
        self._directory.cleanup()
        # A forked child may still hold the other end, in which case no EOF would arrive.
        with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as endpoint:
            endpoint.shutdown(socket.SHUT_RDWR)

    def _run_call(self, pickled_call: bytes, is_interruptible: bool) -> Any:
        try:
            self._connection.send(("call", pickled_call))
            reply = self._wait_for_reply(is_interruptible)
        except OSError, EOFError, psutil.NoSuchProcess:
            self._kill_process()
            status = self._process.wait()
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise BrokenExecutor(f"the worker process died ({cause})") from None
        result, error = pickle.loads(reply)
        if error:
            raise error
        return result

    def _wait_for_reply(self, is_interruptible: bool) -> bytes:
        """Return the pickled reply, and meanwhile time the environment calls in the samples."""
        timer, interrupted_call_id = CallTimer(), None
        start_time, next_scan_seconds = time.monotonic(), 1.0
        while True:
            poll_time = time.monotonic()
            has_message = self._connection.poll(2 * SAMPLE_SECONDS)
            if has_message or self._psutil_process.status() != psutil.STATUS_STOPPED:
                timer.advance_clock(time.monotonic() - poll_time)
            if has_message:
                if isinstance(message := self._connection.recv(), bytes):
                    return message
                timer.record_sample(message)
            elif timer.silent_seconds > self._timeout:
                if sample := self._dump_stack():
                    self._kill_process()
                    raise EnvironmentTimeout(sample, self._timeout)
                timer.record_sample(None)

            if timer.sample and timer.call_seconds > self._timeout:
                error = EnvironmentTimeout(timer.sample, self._timeout)
                if not is_interruptible or timer.call_seconds > self._timeout + _GRACE_SECONDS:
                    self._kill_process()
                    raise error
                if interrupted_call_id != timer.sample.call_id:
                    interrupted_call_id, timer.call_seconds = timer.sample.call_id, self._timeout
                    print_progress_message(f"While validating the manifest, {error}.")
                    self._connection.send(("interrupt", (interrupted_call_id, str(error))))

            # `kill_descendants` cannot find an orphan that has replaced its environment variables,
            # so record the descendants in advance, at doubling intervals.
            if poll_time - start_time > next_scan_seconds:
                self._descendants = list_descendants(self._psutil_process) or self._descendants
                next_scan_seconds *= 2

    def _dump_stack(self) -> Sample | None:
        """Return the environment call that holds the worker's GIL, if any."""
        self._process.send_signal(DUMP_SIGNAL)
        if self._connection.poll(_GRACE_SECONDS):  # The worker has released the GIL.
            return None
        path = Path(self._directory.name, DUMP_FILENAME)
        dump = ""
        with suppress(OSError):
            dump = path.read_text(errors="replace")
            os.truncate(path, 0)
        return parse_stack_dump(dump)
