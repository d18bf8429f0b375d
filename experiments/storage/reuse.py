"""Reuse of the stored runs whose recorded inputs are unchanged.

A run whose inputs have changed moves from work/runs to work/superseded, and moves back if the
inputs are reverted.
"""

import functools
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from qablate.archive import format_names
from qablate.experiments.inputs.digests import Input, compute_digest
from qablate.experiments.inputs.names import Anchors
from qablate.experiments.plan import Condition, Run
from qablate.experiments.storage.run_files import RunResult, read_result
from qablate.result_format import SUPERSEDED_DIRECTORY

_MAX_LISTED_NAMES = 5


class InputValidator:
    """Checks the inputs of the runs of one launch. Only `move_run_directories` writes."""

    def __init__(self, result_directory: Path) -> None:
        self.conflicts: dict[Path, str] = {}  # the reason for each rejection, by run directory
        self._superseded_directory = result_directory / SUPERSEDED_DIRECTORY
        self._working_directory = str(Path.cwd())
        self._compute_digest = functools.cache(compute_digest)
        self._runs: dict[Path, Run] = {}
        self._stale_runs: list[Run] = []
        self._restorations: dict[Path, Path] = {}  # the source of each run directory
        self._changed_names: set[str] = set()
        self._pinned_digests: dict[Input, str] = {}

    def find_reusable_results(self, runs: Iterable[Run]) -> dict[Path, RunResult]:
        """Return the results of the finished runs whose inputs are current, by run directory."""
        self._runs = {run.directory: run for run in runs}
        results = {}
        for directory, run in self._runs.items():
            result = read_result(directory)
            if result and self.are_current(run.condition, result.inputs):
                results[directory] = result
                continue
            if result:
                self._stale_runs.append(run)
            for source in sorted(self._get_versions_directory(run).glob("*")):
                result = read_result(source)
                if result and not self._find_changed_inputs(run.condition, result.inputs):
                    self._pin_digests(run.condition, result.inputs)
                    results[directory], self._restorations[directory] = result, source
                    break
        return results

    def are_current(self, condition: Condition, digests: Mapping[str, str]) -> bool:
        """Return whether `digests` match the inputs. If so, pin them for `accept_result`."""
        changed_names = self._find_changed_inputs(condition, digests)
        self._changed_names.update(changed_names)
        if not changed_names:
            self._pin_digests(condition, digests)
        return not changed_names

    def accept_result(self, directory: Path, result: RunResult) -> bool:
        """Return False if `result` has an input digest that differs from the pinned one."""
        condition = self._runs[directory].condition
        anchors = self._get_anchors(condition)
        for name, digest in result.inputs.items():
            item = anchors.parse_name(name)
            if item and self._pinned_digests.get(item, digest) != digest:
                self.conflicts[directory] = (
                    f"it read another version of `{name}` than the study's other runs; "
                    "run the study again"
                )
                return False
        self._pin_digests(condition, result.inputs)
        return True

    def move_run_directories(self) -> None:
        """Move stale runs to work/superseded, and restore those that are current again."""
        occupied = [self._runs[directory] for directory in self._restorations if directory.exists()]
        for run in dict.fromkeys([*self._stale_runs, *occupied]):
            versions_directory = self._get_versions_directory(run)
            versions_directory.mkdir(parents=True, exist_ok=True)
            candidates = (versions_directory / str(number) for number in count(1))
            run.directory.rename(next(path for path in candidates if not path.exists()))
        for directory, source in self._restorations.items():
            directory.parent.mkdir(parents=True, exist_ok=True)
            source.rename(directory)
        self._stale_runs, self._restorations = [], {}

    def describe_changes(self) -> str:
        """Return a notice for the user, or "" if no input has changed."""
        names = format_names(sorted(self._changed_names), _MAX_LISTED_NAMES)
        return f"Inputs changed since the last launch: {names}." if names else ""

    def _find_changed_inputs(self, condition: Condition, digests: Mapping[str, str]) -> list[str]:
        anchors = self._get_anchors(condition)
        return [
            name
            for name, digest in digests.items()
            if not (item := anchors.parse_name(name)) or self._compute_digest(item) != digest
        ]

    def _pin_digests(self, condition: Condition, digests: Mapping[str, str]) -> None:
        anchors = self._get_anchors(condition)
        for name, digest in digests.items():
            if (item := anchors.parse_name(name)) and item.kind != "output_listing":
                self._pinned_digests[item] = digest

    def _get_anchors(self, condition: Condition) -> Anchors:
        return Anchors(self._working_directory, condition.package_directories)

    def _get_versions_directory(self, run: Run) -> Path:
        return self._superseded_directory / run.directory.parent.name / str(run.seed)
