"""File utilities. Writes are atomic: a reader sees either the old content or the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. Parents are created."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temp_path
        with temp_path.open("rb+") as file:
            os.fsync(file.fileno())
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content`. Text is encoded as UTF-8, without newline translation."""
    with atomic_path(path) as temp_path:
        temp_path.write_bytes(content.encode() if isinstance(content, str) else content)


def is_library_file(path: Path) -> bool:
    """Whether `path` belongs to an installed package."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
