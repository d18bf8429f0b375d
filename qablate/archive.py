"""Replacing generated files without losing a user's edits.

The digest of every file that qablate writes is appended to a log in the output directory. A file
with any other content is archived in set-aside/TIME/ before it is replaced or removed.
"""

import hashlib
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from qablate.errors import InputError
from qablate.files import write_atomic
from qablate.result_format import (
    ARCHIVE_DIRECTORY,
    DIGEST_LOG_FILE,
    encode_analysis_cell,
    format_csv,
)


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first `max_count` names, and count the others."""
    omitted_count = len(names) - max_count
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(names[:max_count]) + suffix


class OutputDirectory:
    """A directory of generated files. The constructor writes nothing.

    Every `name` parameter is a POSIX path relative to `path`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._archive_path: Path | None = None
        self._archived_user_files: list[str] = []
        self._replaceable_entries: set[str] = set()  # of generated or archived content
        if (path / DIGEST_LOG_FILE).is_file():
            log = (path / DIGEST_LOG_FILE).read_text("utf-8", errors="replace")
            self._replaceable_entries.update(log.splitlines())

    def mark_replaceable(self, name: str, digest: str) -> None:
        """Allow `name` to be replaced without archiving while its content has `digest`."""
        self._replaceable_entries.add(f"{digest} {name}")

    def find_user_files(self, names: Iterable[str]) -> list[str]:
        """Return the files in or under `names` whose content is not known to be generated."""
        paths = (
            path
            for name in names
            for path in (self.path / name, *sorted((self.path / name).rglob("*")))
            if path.is_file()
        )
        file_names = (path.relative_to(self.path).as_posix() for path in paths)
        return [
            name for name in file_names if self._read_entry(name) not in self._replaceable_entries
        ]

    def write_file(self, name: str, content: bytes) -> None:
        """Write `content`, unless the file already has it. A user's version is archived first."""
        path = self.path / name
        if path.is_file():
            if path.read_bytes() == content:
                return
            if self.find_user_files([name]):
                self.copy_to_archive(name)
        # Appending before the write is safe against both a crash and a concurrent command.
        digest = compute_digest(content)
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / DIGEST_LOG_FILE).open("a", encoding="utf-8") as log:
            log.write(f"{digest} {name}\n")
        self.mark_replaceable(name, digest)
        write_atomic(path, content)

    def remove_file(self, name: str) -> None:
        """Delete the file if it exists. A user's version is archived first."""
        if (self.path / name).is_file():
            if self.find_user_files([name]):
                self.copy_to_archive(name)
            (self.path / name).unlink()

    def copy_to_archive(self, name: str) -> None:
        shutil.copy2(self.path / name, self._prepare_destination(name))
        self._replaceable_entries.add(self._read_entry(name))

    def move_to_archive(self, name: str) -> None:
        """Move a file or a directory. A symbolic link is retargeted, so that it still resolves."""
        source, destination = self.path / name, self._prepare_destination(name)
        if source.is_symlink():
            destination.symlink_to(source.resolve())
            source.unlink()
        else:
            shutil.move(source, destination)

    def close_archive(self, summary: str = "") -> str:
        """Return a notice of what was archived, or "". Later files go to a new archive.

        `summary` describes the generated files that were archived.
        """
        if self._archive_path is None:
            return ""
        notice = f"Archived in {self._archive_path}: "
        notice += describe_archive(summary, self._archived_user_files)
        self._archive_path, self._archived_user_files = None, []
        return notice

    def _read_entry(self, name: str) -> str:
        return f"{compute_digest((self.path / name).read_bytes())} {name}"

    def _prepare_destination(self, name: str) -> Path:
        self._archive_path = self._archive_path or self._create_archive()
        self._archived_user_files += self.find_user_files([name])
        destination = self._archive_path / name
        destination.parent.mkdir(parents=True, exist_ok=True)
        return destination

    def _create_archive(self) -> Path:
        timestamp = datetime.now(UTC).strftime("%Y-%m-%d-%H%M%S")
        names = (f"{timestamp}-{index}" if index > 1 else timestamp for index in count(1))
        paths = (self.path / ARCHIVE_DIRECTORY / name for name in names)
        archive_path = next(path for path in paths if not path.exists())
        archive_path.mkdir(parents=True)
        return archive_path


def describe_archive(summary: str, user_files: Sequence[str]) -> str:
    """Join `summary` and the names in `user_files` into the end of a sentence."""
    edits = f"{format_names(user_files)} (edited, or not recorded as generated)" * bool(user_files)
    return "; ".join(filter(None, [summary, edits])) + "."


_active_output: ContextVar[OutputDirectory | None] = ContextVar("active_output", default=None)


@contextmanager
def open_output(directory: Path) -> Iterator[OutputDirectory]:
    """Group the writes under `directory`, so that they share one archive and one notice.

    Inside a block that already covers `directory`, this joins that block.
    """
    if (output := _active_output.get()) and directory.is_relative_to(output.path):
        yield output
        return
    output = OutputDirectory(directory)
    try:
        with _active_output.set(output):
            yield output
    finally:
        if notice := output.close_archive():
            print(notice, file=sys.stderr)


def write_if_changed(path: Path, content: str | bytes) -> None:
    """Write `content` to `path`, archiving a user's version first.

    An equal file is not touched, so a read-only copy of a study can still be verified.
    """
    content = content.encode() if isinstance(content, str) else content
    with _open_file_output(path) as (output, name):
        output.write_file(name, content)


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file of imported or computed values with `write_if_changed`."""
    write_if_changed(path, format_csv(header, (map(encode_analysis_cell, row) for row in rows)))


def remove_output(path: Path) -> None:
    """Delete `path` if it exists, archiving a user's version first."""
    with _open_file_output(path) as (output, name):
        output.remove_file(name)


@contextmanager
def _open_file_output(path: Path) -> Iterator[tuple[OutputDirectory, str]]:
    try:
        with open_output(path.parent) as output:
            yield output, path.relative_to(output.path).as_posix()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
