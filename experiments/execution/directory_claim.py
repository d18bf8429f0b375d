"""Reserves the output directory of a launch."""

from contextlib import ExitStack
from pathlib import Path

from qablate.experiments.storage.result_directory import lock_directory, validate_output_directory


class DirectoryClaim:
    """Validates an output directory, and holds its lock from when it exists until `close`.

    With `read_only`, the directory is neither locked nor created.
    """

    def __init__(self, path: Path, study_name: str, read_only: bool) -> None:
        validate_output_directory(path, study_name)
        self.absolute_path = path.absolute()  # An environment may call os.chdir.
        self._path, self._study_name = path, study_name
        self._resources = ExitStack()
        self._needs_creation = not (read_only or path.exists())
        if not (read_only or self._needs_creation):
            self._resources.enter_context(lock_directory(self.absolute_path))

    def create_directory(self) -> None:
        """Create and lock a new directory. Another process may have created it in the meantime."""
        if self._needs_creation:
            self._resources.enter_context(lock_directory(self.absolute_path))
            validate_output_directory(self._path, self._study_name)

    def close(self) -> None:
        self._resources.close()
