"""Inductor's files as entries of qablate's cache.

Inductor trusts any file that exists, and its compiler does not write atomically. A truncated
library can crash the process that loads it. So Inductor works in a directory private to this
process, and the files of each completed compilation are archived.
"""

import functools
import io
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from qablate.agents.engine.compiler.jit import describe_cpu
from qablate.cache import create_temp_directory, read_entry, write_entry

# Triton's files hold absolute paths. Inductor restores them from its own graph cache.
_EXCLUDED_DIRECTORIES = {"locks", "triton", "__pycache__"}

_get_temp_directory = functools.cache(create_temp_directory)


@contextmanager
def use_cache_entry(name: str) -> Iterator[None]:
    """Give Inductor the files of the entry `name`, and add those that the block creates.

    Inductor names its files by content hash, so an outdated entry costs only compile time.
    """
    # Kernels are built for this CPU, and the nodes of a cluster may share the cache.
    key = repr((name, sys.version, torch.__version__, describe_cpu()))
    directory = Path(_get_temp_directory().name)
    archived_paths = _extract_entry(key, directory)
    previous_paths = _list_files(directory)
    with _use_cache_directory(directory):
        yield
    if new_paths := _list_files(directory) - previous_paths:
        _archive_entry(key, directory, archived_paths | new_paths)


def _extract_entry(key: str, directory: Path) -> set[Path]:
    if not (payload := read_entry("inductor", key)):
        return set()
    with zipfile.ZipFile(io.BytesIO(payload)) as archive:
        names = archive.namelist()
        # Overwriting a loaded library would crash the process.
        archive.extractall(directory, [name for name in names if not (directory / name).exists()])
    return set(map(Path, names))


def _archive_entry(key: str, directory: Path, paths: set[Path]) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for path in sorted(paths):
            archive.write(directory / path, path)
    write_entry("inductor", key, buffer.getvalue())


def _list_files(directory: Path) -> set[Path]:
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if _EXCLUDED_DIRECTORIES.isdisjoint(path.parts)}


@contextmanager
def _use_cache_directory(directory: Path) -> Iterator[None]:
    """Restores all environment variables on exit, since Inductor derives others from this one."""
    original_variables = dict(os.environ)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_variables.keys():
            del os.environ[name]
        os.environ.update(original_variables)
