"""The on-disk cache of compiled code. Deleting it costs only compile time.

Each entry is one file that is written atomically and starts with a checksum. An unreadable or
corrupt entry is a cache miss, and a failed write is ignored.
"""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path

from qablate.files import write_atomic

WORKER_DIRECTORY_VARIABLE = "QABLATE_WORKER_DIRECTORY"
"""Names a worker's temporary directory, which is deleted even if the worker is killed."""

_LOCK_TIMEOUT_SECONDS = 20
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    return _resolve_directory(os.environ.get("QABLATE_CACHE", ""))


@functools.cache
def _resolve_directory(configured_path: str) -> Path:
    """Cached, because an environment may call os.chdir later."""
    return Path(configured_path or user_cache_path("qablate")).expanduser().absolute()


def read_entry(namespace: str, key: str) -> bytes | None:
    try:
        content = _get_entry_path(namespace, key).read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return payload if checksum == _compute_checksum(key, payload) else None


def write_entry(namespace: str, key: str, payload: bytes) -> None:
    with suppress(OSError):
        write_atomic(_get_entry_path(namespace, key), _compute_checksum(key, payload) + payload)


def get_or_create_entry(namespace: str, key: str, create: Callable[[], bytes]) -> bytes:
    """Return the entry, calling `create` in only one of the processes that need it at once."""
    if (payload := read_entry(namespace, key)) is None:
        with lock_entry(namespace, key):
            if (payload := read_entry(namespace, key)) is None:
                write_entry(namespace, key, payload := create())
    return payload


@contextmanager
def lock_entry(namespace: str, key: str) -> Iterator[None]:
    """Hold the entry's lock if possible. It only saves duplicate work, so failure is ignored."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # a timeout is an OSError
            path = _get_entry_path(namespace, key).with_suffix(".lock")
            stack.enter_context(FileLock(path, timeout=_LOCK_TIMEOUT_SECONDS))
        yield


def create_temp_directory() -> TemporaryDirectory[str]:
    """Create it in the cache if that is writable, because /tmp may be mounted noexec."""
    parent = Path(os.environ.get(WORKER_DIRECTORY_VARIABLE) or get_cache_directory() / "tmp")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
    except OSError:
        return TemporaryDirectory(prefix="qablate-", ignore_cleanup_errors=True)


def _get_entry_path(namespace: str, key: str) -> Path:
    digest = hashlib.sha256(key.encode()).hexdigest()[:32]
    return get_cache_directory() / namespace / f"{digest}.bin"


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
