"""The child's side of a WorkerProcess.

The parent sends `("call", pickled_call)` and `("interrupt", (call_id, message))`. The child sends
the pickled `(result, error)` of each call as bytes, and a Sample or None every SAMPLE_SECONDS while
a call is in progress.
"""

import faulthandler
import gc
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from qablate.cache import WORKER_DIRECTORY_VARIABLE
from qablate.errors import InputError
from qablate.experiments.execution.descendants import kill_descendants, list_descendants
from qablate.experiments.execution.watchdog import (
    DUMP_FILENAME,
    DUMP_SIGNAL,
    SAMPLE_SECONDS,
    Sample,
    StackSampler,
)
from qablate.signals import reopen_stream


def serve_calls() -> None:
    """Run the parent's calls in the main thread, until the parent exits or kills this process."""
    connection = _redirect_standard_streams()
    directory = os.environ[WORKER_DIRECTORY_VARIABLE]
    dump_flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    faulthandler.register(DUMP_SIGNAL, os.open(Path(directory, DUMP_FILENAME), dump_flags))
    pending_calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    sampler, send_lock, is_busy = StackSampler(), threading.Lock(), threading.Event()

    def send_message(message: bytes | Sample | None) -> None:
        with send_lock:
            connection.send(message)

    def serve_connection() -> None:
        with suppress(EOFError, OSError):
            while True:
                if connection.poll(SAMPLE_SECONDS):
                    kind, payload = connection.recv()
                    if kind == "call":
                        pending_calls.put(payload)
                    else:
                        sampler.interrupt_call(*payload)
                elif is_busy.is_set():
                    send_message(sampler.take_sample())
        # The parent has exited, so it cannot clean up.
        kill_descendants(directory, list_descendants(psutil.Process()))
        shutil.rmtree(directory, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=serve_connection, daemon=True).start()
    is_first_call = True
    while True:
        pickled_call = pending_calls.get()
        is_busy.set()
        reply = _run_call(pickled_call)
        is_busy.clear()
        with suppress(ConnectionError):  # `serve_connection` handles the parent's exit.
            send_message(pickle.dumps(reply))
        if is_first_call:
            # It has imported torch and numba, whose objects would add 0.2 s to each collection.
            gc.collect()
            gc.freeze()
            is_first_call = False


def _redirect_standard_streams() -> Connection:
    """Return the connection on stdin, and redirect stdin to /dev/null and stdout to stderr."""
    connection = Connection(os.dup(0))
    os.register_at_fork(after_in_child=connection.close)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr = reopen_stream(sys.stderr)
    return connection


def _run_call(pickled_call: bytes) -> tuple[Any, Exception | None]:
    try:
        function, args, kwargs = pickle.loads(pickled_call)
        return function(*args, **kwargs), None
    except Exception as error:
        if not isinstance(error, InputError):
            error.add_note(f"In the worker:\n{traceback.format_exc()}")
        return None, error
