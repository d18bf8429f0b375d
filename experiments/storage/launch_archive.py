"""The files that a launch archives before writing to a result directory, as --dry-run shows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from qablate.analysis.formatting import format_count
from qablate.archive import OutputDirectory, describe_archive, format_names
from qablate.experiments.storage.tables import count_displaced_runs
from qablate.result_format import (
    ARCHIVE_DIRECTORY,
    CURVES_FILE,
    DETAILS_DIRECTORY,
    EXPLORATORY_VERDICTS_FILE,
    FIGURES_DIRECTORY,
    PROVENANCE_FILE,
    REPORT_FILE,
    RUNS_FILE,
    STUDY_FILE,
    TABLES_DIRECTORY,
    VERDICTS_FILE,
)

_METADATA_FILES = (STUDY_FILE, PROVENANCE_FILE)
_VERDICT_FILES = (VERDICTS_FILE, REPORT_FILE)
_REPORT_DIRECTORIES = (FIGURES_DIRECTORY, TABLES_DIRECTORY)


@dataclass(frozen=True)
class ArchivePlan:
    output: OutputDirectory
    summary: str  # describes the generated results that are archived
    copied: list[str]
    moved: list[str]
    deleted: list[str]  # generated files that the launch makes obsolete

    def execute(self) -> str:
        """Archive the files, and return a notice for the user, or "" if there were none."""
        for name in self.copied:
            self.output.copy_to_archive(name)
        for name in self.moved:
            self.output.move_to_archive(name)
        for name in self.deleted:
            self.output.remove_file(name)
        return self.output.close_archive(self.summary)

    def describe(self, analyse: bool) -> Iterator[str]:
        """Yield the lines that --dry-run prints. `analyse` is the parameter of `run`."""
        archived = [*self.copied, *self.moved]
        other_names = [
            name for name in (*_VERDICT_FILES, *_REPORT_DIRECTORIES) if name not in archived
        ]
        unrecorded = self.output.find_user_files(other_names) if analyse else []
        if archived:
            contents = describe_archive(self.summary, self.output.find_user_files(archived))
            yield f"A launch would archive in {self.output.path / ARCHIVE_DIRECTORY}: {contents}"
        if unrecorded:
            yield (
                "Analysis would archive any of these that it replaces, since they are edited or "
                f"not recorded as generated: {format_names(unrecorded)}."
            )
        if not (archived or unrecorded):
            yield "A launch would archive nothing."


def plan_archive(
    output: OutputDirectory, changes: dict[str, bytes], factors: Iterable[str], will_train: bool
) -> ArchivePlan:
    """Plan the archive for `changes`, the new content of each replaced file by relative path."""
    edited = output.find_user_files(changes)
    edited_tables = [name for name in edited if name not in _METADATA_FILES]
    has_data_changes = will_train or bool(changes.keys() - _METADATA_FILES)

    def select_existing(*names: str) -> list[str]:
        return [name for name in names if (output.path / name).exists()]

    displaced_count = 0
    if RUNS_FILE in changes and select_existing(RUNS_FILE):
        old_text = (output.path / RUNS_FILE).read_text("utf-8-sig", errors="replace")
        displaced_count = count_displaced_runs(
            old_text, changes[RUNS_FILE].decode(), factors, ignore_extra_columns=RUNS_FILE in edited
        )
    has_exploratory = bool(select_existing(EXPLORATORY_VERDICTS_FILE))
    if not (displaced_count or edited_tables or (has_exploratory and has_data_changes)):
        are_verdicts_stale = has_data_changes or STUDY_FILE in changes
        obsolete = select_existing(*_VERDICT_FILES) if are_verdicts_stale else []
        return ArchivePlan(output, "", edited, output.find_user_files(obsolete), obsolete)

    # The archive is a complete result directory, so that it can be loaded and verified.
    summary = "the existing results"
    if displaced_count:
        displaced_runs = format_count(displaced_count, "finished run")
        summary += f", of which this launch displaces {displaced_runs}"
    summary += f", with {EXPLORATORY_VERDICTS_FILE}" * has_exploratory
    report_directories = _REPORT_DIRECTORIES if displaced_count else ()
    # runs.csv moves last, so that the next launch completes an interrupted archive.
    moved = select_existing(
        *_VERDICT_FILES,
        EXPLORATORY_VERDICTS_FILE,
        *report_directories,
        DETAILS_DIRECTORY,
        CURVES_FILE,
        RUNS_FILE,
    )
    return ArchivePlan(output, summary, select_existing(*_METADATA_FILES), moved, [])
