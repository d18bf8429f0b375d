"""Kills the processes that a worker started: compilers, and its environments' subprocesses."""

import os
from collections.abc import Iterable
from contextlib import suppress

import psutil

from qablate.cache import WORKER_DIRECTORY_VARIABLE


def list_descendants(process: psutil.Process) -> list[psutil.Process]:
    try:
        return process.children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def kill_descendants(worker_directory: str, known_descendants: Iterable[psutil.Process]) -> None:
    """Kill `known_descendants`, and the orphans that inherited `worker_directory` as a variable.

    A process group per worker would miss children that start a session, and would hide the
    worker from Ctrl-Z.
    """
    start_time = psutil.Process().create_time()
    descendants = set(known_descendants)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid == os.getpid() or process.create_time() < start_time:
                continue
            if process.environ().get(WORKER_DIRECTORY_VARIABLE) == worker_directory:
                descendants.add(process)
    for process in descendants.union(*map(list_descendants, descendants)):
        with suppress(psutil.Error):
            process.kill()
