"""Reads the state of a run's input: a cheap signature from metadata, or a content digest."""

# Paths are str, not Path: any text must be accepted, and normalized without resolving symlinks.
# ruff: noqa: PTH110, PTH112, PTH113, PTH116, PTH118, PTH123, PTH202, PTH208

import functools
import hashlib
import os
import stat
import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from qablate.cache import get_cache_directory
from qablate.experiments.inputs.fingerprint import compute_json_digest
from qablate.files import write_atomic
from qablate.result_format import LOCK_FILE

ABSENT = "absent"
_MIN_CACHED_BYTES = 1 << 20
# Within a coarse file system's timestamp resolution, a second edit can keep the same signature.
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9

type InputKind = Literal["file", "tree", "listing", "output_listing", "type", "variable"]


class Input(NamedTuple):
    """A path or environment variable that a run depends on.

    `tree` is the content of all files below a directory, `listing` the names in a directory,
    and `type` whether a path is a file, a directory or absent. An `output_listing` lists
    a directory that the study also writes to, so it can differ between the runs of one launch.
    """

    kind: InputKind
    target: str  # an absolute path with symlinks unresolved, or a variable's name


class _FileStatus(NamedTuple):
    device: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def read_signature(item: Input) -> Hashable:
    """Return a value that changes whenever `item` does, without reading file content."""
    match item.kind:
        case "file":
            # SQLite keeps committed rows in a write-ahead log; readers create an empty one.
            log_status = _read_status(f"{item.target}-wal")
            has_log = isinstance(log_status, _FileStatus) and log_status.size > 0
            # Readers also change the log's ctime, so it is left out.
            return _read_status(item.target), log_status[:-1] if has_log else None
        case "tree":
            return tuple(
                (path, read_signature(Input("file", path))) for path in _walk_files(item.target)
            )
        case "listing" | "output_listing":
            return frozenset(_list_directory(item.target))
        case "type":
            status = _read_status(item.target)
            return "file" if isinstance(status, _FileStatus) else status
        case "variable":
            return os.environ.get(item.target)


def compute_digest(item: Input) -> str:
    match item.kind:
        case "file":
            digest, log_path = _hash_file(item.target), f"{item.target}-wal"
            has_log = os.path.isfile(log_path) and os.path.getsize(log_path) > 0
            return compute_json_digest([digest, _hash_file(log_path)]) if has_log else digest
        case "tree":
            digests = {
                os.path.relpath(path, item.target): compute_digest(Input("file", path))
                for path in _walk_files(item.target)
            }
            return compute_json_digest(digests)
        case "listing" | "output_listing":
            return compute_json_digest(_list_directory(item.target))
        case "type":
            return str(read_signature(item))
        case "variable":
            value = os.environ.get(item.target)
            return ABSENT if value is None else _hash_variable(item.target, value)


def _read_status(path: str) -> _FileStatus | str:
    """Return the status of a regular file, or else "directory", "special" or ABSENT."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return ABSENT
    if not stat.S_ISREG(status.st_mode):
        return "directory" if stat.S_ISDIR(status.st_mode) else "special"
    return _FileStatus(
        status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )


def _hash_file(path: str) -> str:
    status = _read_status(path)
    if not isinstance(status, _FileStatus):
        return status
    is_cacheable = time.time_ns() - status.ctime_ns > _TIMESTAMP_RESOLUTION_NS
    try:
        return _hash_with_cache(path, status) if is_cacheable else _hash_content(path)
    except OSError:
        return "unreadable"


@functools.cache
def _hash_with_cache(path: str, status: _FileStatus) -> str:
    """Cache the digest in memory and, for a large file, on disk for other processes."""
    if status.size < _MIN_CACHED_BYTES:
        return _hash_content(path)
    cache_path = get_cache_directory() / "digests" / compute_json_digest([path, status])
    with suppress(OSError, ValueError):
        return cache_path.read_text()
    digest = _hash_content(path)
    if _read_status(path) == status:
        with suppress(OSError):
            write_atomic(cache_path, digest)
    return digest


def _hash_content(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@functools.cache
def _hash_variable(name: str, value: str) -> str:
    """Use a password hash, since `value` may be secret and provenance.json may be published."""
    key = hashlib.scrypt(os.fsencode(value), salt=os.fsencode(name), n=2**14, r=8, p=1, dklen=8)
    return key.hex()


def _list_directory(directory: str) -> list[str]:
    """Return the sorted names, without bytecode, hidden entries and result directories."""
    try:
        names = os.listdir(directory)
    except OSError:
        return []
    return sorted(
        name
        for name in names
        if not name.startswith(".") and name != "__pycache__"
        if not os.path.exists(os.path.join(directory, name, LOCK_FILE))
    )


def _walk_files(directory: str, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the files below `directory`, following symlinks except those that form a cycle."""
    if (resolved := Path(directory).resolve()) in ancestors:
        return
    for name in _list_directory(directory):
        path = os.path.join(directory, name)
        yield from _walk_files(path, (*ancestors, resolved)) if os.path.isdir(path) else [path]
