"""The reads and writes of the user's code since this process started.

A module can cache what it has read, so a stack's inputs include those that its modules read on
import or for an earlier stack.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from qablate.experiments.inputs.digests import Input, read_signature
from qablate.experiments.inputs.names import is_within

# qablate sets these in each worker process, whatever the parent's values are.
_WORKER_VARIABLES = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTHONHASHSEED",
    "QABLATE_WORKER_DIRECTORY",
)


@dataclass
class Observation:
    """The state of an input when it was read, and the context of the reads."""

    signature: Hashable
    settings: set[tuple[str, str]]  # the (key, value) pairs that named the input at every access
    is_relative: bool = False  # whether the code gave a relative path
    is_certain: bool = False  # a read was reported, as opposed to inferred from a path
    importing_module: str | None = None  # the module that read it on import
    modules: set[str] = field(default_factory=set)


@dataclass
class History:
    observations: dict[Input, Observation] = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)
    generated_files: set[str] = field(default_factory=set)  # written once, after a failed lookup
    temporary_directories: set[str] = field(default_factory=set)
    assigned_variables: set[str] = field(default_factory=lambda: set(_WORKER_VARIABLES))
    changed_signatures: dict[Input, Hashable] = field(default_factory=dict)  # at the first change
    import_directories: dict[str, str] = field(default_factory=dict)  # from os.chdir, by module
    spawning_modules: set[str] = field(default_factory=set)  # those that start subprocesses

    def add_write(self, path: str) -> bool:
        """Record a write to `path`, and return whether it had been observed as an input.

        A file that is created because it was missing, such as a download, can become an input.
        Any other file that the code writes is an output.
        """
        items = Input("type", path), Input("file", path)
        lookups = [self.observations.pop(item) for item in items if item in self.observations]
        was_missing = any(lookup.modules for lookup in lookups) and not Path(path).exists()
        is_generated = was_missing and path not in self.generated_files
        (self.generated_files if is_generated else self.outputs).add(path)
        return bool(lookups)

    def is_output(self, item: Input) -> bool:
        if item.kind == "tree":
            return any(is_within(file, item.target) for file in self.outputs | self.generated_files)
        path = Path(item.target)
        is_temporary = not self.temporary_directories.isdisjoint(map(str, [path, *path.parents]))
        return is_temporary or item.target in self.outputs

    def classify_listing(self, item: Input) -> Input:
        """Return an `output_listing` if `item` lists a directory with outputs, or else `item`."""
        if item.kind == "listing":
            paths = self.outputs | self.generated_files
            if any(str(Path(path).parent) == item.target for path in paths):
                return Input("output_listing", item.target)
        return item

    def has_changed(self, item: Input, observation: Observation) -> bool:
        """Return whether `item` has changed since `observation`, other than by the user's code."""
        if item.kind == "variable" and item.target in self.assigned_variables:
            return False
        signature = read_signature(item)
        if isinstance(signature, frozenset) and isinstance(observation.signature, frozenset):
            paths = {str(Path(item.target, name)) for name in signature ^ observation.signature}
            return bool(paths - self.outputs - self.generated_files)
        return signature != observation.signature
