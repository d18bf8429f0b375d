"""Reports accesses to files and environment variables by the user's code.

Audit events cover opening, listing and modifying paths. `sys.monitoring` covers the few standard
library functions that raise none, and slows no other code. A native library raises no event at
all, so a path that the user's code builds is reported as a possible read.
"""

# Paths are str, not Path: any text must be accepted, and normalized without resolving symlinks.
# ruff: noqa: PTH100, PTH113, PTH118, PTH202

import functools
import importlib.util
import os
import pathlib
import sqlite3
import sys
import threading
import urllib.parse
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, MethodType
from typing import Any, Literal, NamedTuple

from qablate.experiments.inputs.fingerprint import LIBRARIES
from qablate.experiments.inputs.module_source import get_module_name

type Operation = Literal[
    "read",
    "possible_read",
    "import",
    "list",
    "check_type",
    "write",
    "create_directory",
    "create_temporary_directory",
    "change_directory",
    "spawn",
    "get_variable",
    "copy_environment",
    "set_variable",
]


class Access(NamedTuple):
    operation: Operation
    target: str
    modules: tuple[str, ...]  # the user's modules on the call stack, innermost first
    importing_module: str | None  # the module whose top-level code is running


_MONITORING_TOOL_ID = 4  # CPython reserves 0, 1, 2 and 5
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SQL_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
# The search of the call stack for the user's modules skips frames of these packages.
_TRANSPARENT_PACKAGES = {*sys.stdlib_module_names, *LIBRARIES, "pydantic"}
# The search stops at these: they read sources and caches, which are not their caller's inputs.
_OPAQUE_MODULES = ("linecache", "numba.", "torch._inductor", "torch._dynamo", "qablate.")
# Exceptions to _OPAQUE_MODULES: weights that the user's code loads through these are inputs.
_POLICY_LOADERS = ("qablate.experiments.playback", "qablate.experiments.storage.run_files")
_PATH_MODULES = ("os", "posixpath", "genericpath", "pathlib", "collections", "_collections_abc")

_listeners: list[tuple[Callable[[Access], None], threading.Thread]] = []
_child_threads = weakref.WeakSet[threading.Thread]()  # started by a thread that was being reported


class _ThreadState(threading.local):
    is_muted = False
    iteration_site: tuple[CodeType, int] | None = None  # where os.environ was last iterated


_thread_state = _ThreadState()


@contextmanager
def report_accesses(listener: Callable[[Access], None]) -> Iterator[None]:
    """Call `listener` for each access within the block. Outer listeners are suspended."""
    _install_hooks()
    _listeners.append((listener, threading.current_thread()))
    try:
        yield
    finally:
        _listeners.pop()


@functools.cache
def _install_hooks() -> None:
    sys.addaudithook(_handle_audit_event)
    monitoring, events = sys.monitoring, sys.monitoring.events
    monitoring.use_tool_id(_MONITORING_TOOL_ID, "qablate")
    monitoring.register_callback(_MONITORING_TOOL_ID, events.PY_START, _handle_call)
    monitoring.register_callback(_MONITORING_TOOL_ID, events.PY_RETURN, _handle_built_path)
    environ, path = type(os.environ), os.path
    monitored: list[Any] = [environ.__getitem__, environ.__iter__, pathlib.Path.stat]
    monitored += [path.exists, path.lexists, path.isfile, path.isdir, path.getsize]
    for function in monitored:
        monitoring.set_local_events(_MONITORING_TOOL_ID, function.__code__, events.PY_START)
    for function in (path.join, pathlib.PurePath.__str__):
        monitoring.set_local_events(_MONITORING_TOOL_ID, function.__code__, events.PY_RETURN)
    sqlite3.connect = sqlite3.dbapi2.connect = _wrap_connect(sqlite3.connect)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _AUDIT_EVENTS or not _listeners:
        return
    match event, arguments:
        case "open", (path, _, flags):
            is_updatable = flags & os.O_RDWR  # numpy.memmap's default, even for reading
            read_operation: Operation = "possible_read" if is_updatable else "read"
            _report_access("write" if flags & _WRITE_FLAGS else read_operation, path)
        case "os.listdir" | "os.scandir", (path,):
            _report_access("list", os.curdir if path is None else path)
        case "os.mkdir", (path, _, -1):
            _report_access("create_directory", path)
        case "os.remove", (path, -1):
            _report_access("write", path)
        case "os.rename", (source, destination, -1, -1):
            _report_access("write", source)
            _report_access("write", destination)
        case "tempfile.mkdtemp", (path,):
            _report_access("create_temporary_directory", path)
        case "os.chdir", (path,):
            _report_access("change_directory", path)
        case "os.putenv" | "os.unsetenv", (name, *_):
            _report_access("set_variable", name)
        case "sqlite3.connect", (database,):
            _report_access("possible_read", _parse_database_path(database))
        case "ctypes.dlopen", (path,):
            _report_access("possible_read", path)
        case "subprocess.Popen", (_, command, directory, _):
            _report_access("spawn", event)
            for argument in map(os.fsdecode, command):
                _report_access(
                    "possible_read", os.path.join(os.fsdecode(directory or ""), argument)
                )
        case "os.system" | "os.fork", _:
            _report_access("spawn", event)
        case "_thread.start_joinable_thread", (
            MethodType(__self__=threading.Thread() as child),
            *_,
        ):
            if _is_reported_thread(_listeners[-1][1]):
                _child_threads.add(child)


_AUDIT_EVENTS = {
    *("open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename", "os.chdir"),
    *("os.putenv", "os.unsetenv", "os.system", "os.fork", "subprocess.Popen"),
    *("tempfile.mkdtemp", "sqlite3.connect", "ctypes.dlopen", "_thread.start_joinable_thread"),
}


def _handle_call(code: CodeType, _offset: int) -> None:
    if not _listeners or not (caller := _find_direct_caller(frame := sys._getframe(1))):
        return
    site = caller.f_code, caller.f_lasti
    match code.co_name:
        case "__iter__":
            _thread_state.iteration_site = site
            _report_access("copy_environment", "os.environ")
        case "__getitem__":
            if site != _thread_state.iteration_site:  # otherwise it is part of the copy
                _report_access("get_variable", frame.f_locals["key"])
        case name:
            path = frame.f_locals[code.co_varnames[0]]
            _report_access("possible_read" if name in ("stat", "getsize") else "check_type", path)


def _handle_built_path(code: CodeType, _offset: int, path: Any) -> None:
    """Report `Path.__str__` for any caller, since libraries call it on the user's paths."""
    if _listeners and (code.co_name == "__str__" or _find_direct_caller(sys._getframe(1))):
        _report_access("possible_read", path)


def _wrap_connect(connect: Any) -> Any:
    """Wrap `sqlite3.connect` to report writes through an authorizer callback.

    SQLite opens every database for writing, so only its statements show whether it is an output.
    The authorizer runs when a statement is compiled, not each time that it is executed.
    """

    @functools.wraps(connect)
    def connect_and_report(database: Any, *args: Any, **kwargs: Any) -> Any:
        if not _listeners or not (path := _parse_database_path(database)):
            return connect(database, *args, **kwargs)
        _report_access("read" if _is_nonempty(path) else "write", path)
        absolute_path = os.path.abspath(path)

        def authorize(action: int, name: Any, _: Any, schema: Any, _trigger: Any) -> int:
            if action in _SQL_WRITES and schema == "main" and not name.startswith("sqlite_"):
                _report_access("write", absolute_path)
            elif action == sqlite3.SQLITE_ATTACH and name:
                _report_access("possible_read", _parse_database_path(name))
            return sqlite3.SQLITE_OK

        connection = connect(database, *args, **kwargs)
        connection.set_authorizer(authorize)
        return connection

    return connect_and_report


def _is_nonempty(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _parse_database_path(database: Any) -> str:
    """Return the file of a SQLite path or URI, or "" for an in-memory database."""
    path = os.fsdecode(database)
    if path.startswith("file:"):
        path = urllib.parse.unquote(urllib.parse.urlsplit(path).path)
    return "" if path == ":memory:" else path


def _find_direct_caller(frame: FrameType | None) -> FrameType | None:
    """Return the caller of `os` or `pathlib`, or None if it is qablate or a core library."""
    while frame and get_module_name(frame).partition(".")[0] in _PATH_MODULES:
        frame = frame.f_back
    package = get_module_name(frame).partition(".")[0] if frame else "qablate"
    return None if package == "qablate" or package in _TRANSPARENT_PACKAGES else frame


def _is_reported_thread(listener_thread: threading.Thread) -> bool:
    """A worker process listens in its main thread, and all its threads belong to the run.

    With workers=0, the process also has the caller's threads, such as those of a notebook kernel.
    """
    thread = threading.current_thread()
    return listener_thread in (thread, threading.main_thread()) or thread in _child_threads


def _report_access(operation: Operation, target: Any) -> None:
    if _thread_state.is_muted or not _listeners:
        return
    listener, thread = _listeners[-1]
    if not _is_reported_thread(thread):
        return
    if not isinstance(target, str | bytes | os.PathLike):  # a file descriptor
        return
    _thread_state.is_muted = True  # the listener's own accesses are not reported
    try:
        if access := _attribute_access(operation, os.fsdecode(target), sys._getframe()):
            listener(access)
    finally:
        _thread_state.is_muted = False


def _attribute_access(operation: Operation, target: str, frame: FrameType | None) -> Access | None:
    """Return None for an access by qablate itself. In a thread pool, `modules` is empty."""
    while frame and get_module_name(frame) == __name__:
        frame = frame.f_back
    if frame and frame.f_code.co_name == "get_data" and target.endswith((".py", ".pyc")):
        if getattr(frame.f_locals.get("self"), "name", "").startswith("qablate."):
            return None
        operation = "import"
        target = importlib.util.source_from_cache(target) if "__pycache__" in target else target
    modules: list[str] = []
    importing_module = None
    while frame:
        name = get_module_name(frame)
        if name.startswith(_OPAQUE_MODULES) and name not in _POLICY_LOADERS:
            break
        if (name, frame.f_code.co_name) == ("torch.serialization", "save"):
            operation = "write"  # it opens the file natively
        if name.startswith("importlib._bootstrap") and not modules and operation != "import":
            break  # the import system's own search, or a core library's start-up
        if name not in _POLICY_LOADERS and name.partition(".")[0] not in _TRANSPARENT_PACKAGES:
            modules.append(name)
            if frame.f_code.co_name == "<module>":
                importing_module = importing_module or name
        frame = frame.f_back
    is_internal = frame is not None and not modules
    if is_internal or not target:
        return None
    return Access(operation, target, tuple(modules), importing_module)
