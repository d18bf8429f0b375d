"""A result directory during `run`: locking it, reusing stored runs and writing its tables.

Each run is stored in work/runs under its condition's fingerprint and is never deleted. The
top-level files are generated from the runs that the current study requests.
"""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from qablate.archive import OutputDirectory
from qablate.errors import InputError
from qablate.experiments.inputs.fingerprint import get_library_versions
from qablate.experiments.plan import Condition, Plan, Run
from qablate.experiments.progress import print_progress_message
from qablate.experiments.storage.continuation import find_continued_runs
from qablate.experiments.storage.launch_archive import ArchivePlan, plan_archive
from qablate.experiments.storage.provenance import Launch, compute_table_digests, format_provenance
from qablate.experiments.storage.reuse import InputValidator
from qablate.experiments.storage.run_files import RunResult, read_result, write_result
from qablate.experiments.storage.tables import FinishedRuns, format_tables, parse_tables
from qablate.result_format import (
    CONTROL_DIRECTORY,
    DETAILS_DIRECTORY,
    EXPLORATORY_VERDICTS_FILE,
    LOCK_FILE,
    PROVENANCE_FILE,
    RUNS_DIRECTORY,
    RUNS_FILE,
    STUDY_FILE,
    WORK_DIRECTORY,
    encode_filename,
    read_run_provenance,
)

_TEMP_FILE_NAME = re.compile(r"\..+\.(csv|html|json|npz|yaml)\.\d+\.tmp")  # see atomic_path


def is_result_directory(path: Path) -> bool:
    """Return whether `run` has written to `path`."""
    return (path / STUDY_FILE).is_file() and (
        bool(read_run_provenance(path)) or (path / LOCK_FILE).exists()
    )


def validate_output_directory(path: Path, study_name: str) -> None:
    """Raise InputError unless `path` is absent, empty or a result directory of `study_name`."""
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"--out must be a directory, but {path} is a file")
    stored_name = read_run_provenance(path).get("study")
    if stored_name not in (None, study_name):
        raise InputError(
            f"{path} contains the study {stored_name}, expected {study_name};"
            " pass a different --out"
        )
    names = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith("."))
    is_empty = names in ([], [WORK_DIRECTORY]) and not any(path.glob(f"{WORK_DIRECTORY}/*"))
    if stored_name is None and not is_empty and not (path / LOCK_FILE).exists():
        raise InputError(
            f"{path} contains files that are not results of qablate run ({', '.join(names[:3])});"
            " --out must be a new directory, an empty one or this study's result directory"
        )


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`. The operating system releases it if the process dies."""
    lock_path = path / LOCK_FILE
    lock = FileLock(lock_path)
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another qablate run is using {path}; wait until it exits, or pass a different --out"
        ) from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def find_condition_directories(path: Path) -> dict[str, Path]:
    """Map fingerprints to directories named ENV--ARM--FINGERPRINT.

    ENV and ARM are ignored, so a renamed arm keeps its runs.
    """
    directories = path.glob(f"{RUNS_DIRECTORY}/*--*")
    return {directory.name.rpartition("--")[2]: directory for directory in directories}


class ResultDirectory:
    """The runs of `plan` in the directory `path`. Nothing is written before `open`."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self.plan = path, plan
        self.control_directory = path / CONTROL_DIRECTORY
        # Those of training, for provenance.json.
        self.mode, self.library_versions = plan.run_config.mode, get_library_versions()
        self._stored_provenance = read_run_provenance(path)
        self._output = OutputDirectory(path)
        for name, digest in self._stored_provenance.get("files", {}).items():
            self._output.mark_replaceable(name, digest)
        self._condition_directories = find_condition_directories(path)
        self.runs = [
            Run(condition, seed, self._get_condition_directory(condition) / str(seed))
            for condition in plan.conditions
            for seed in plan.document["seeds"]
        ]
        self.inputs = InputValidator(path)
        self._results = self.inputs.find_reusable_results(self.runs)  # by run directory
        self._recovered_results = self._recover_results() if self.get_missing_runs() else {}
        self._results |= self._recovered_results
        missing_runs = [run for run in self.runs if run.directory not in self._results]
        continued_runs = find_continued_runs(path, missing_runs, plan.run_config, self.inputs)
        self.runs = [continued_runs.get(run, run) for run in self.runs]
        self._stored_launches = (
            self._stored_provenance.get("launches", []) if self._results or continued_runs else []
        )

    def collect_results(self, runs: Iterable[Run]) -> list[Run]:
        """Load the results of the finished `runs`, and return the unfinished ones."""
        pending_runs = [run for run in runs if run.directory not in self._results]
        new_results = {
            run.directory: result for run in pending_runs if (result := read_result(run.directory))
        }
        for directory, result in new_results.items():
            if self.inputs.accept_result(directory, result):
                self._results[directory] = result
        return [run for run in pending_runs if run.directory not in new_results]

    def get_finished_runs(self) -> FinishedRuns:
        return [
            (run, self._results[run.directory])
            for run in self.runs
            if run.directory in self._results
        ]

    def get_missing_runs(self) -> list[Run]:
        """Return the runs without a result. A run that several arms share is listed once."""
        missing = {run.directory: run for run in self.runs if run.directory not in self._results}
        return list(missing.values())

    def plan_archive(self, study_content: bytes) -> ArchivePlan:
        """Return what `open` would archive, without writing anything."""
        files = {STUDY_FILE: study_content, **self._render_results(None)}
        return self._plan_archive(files, will_train=bool(self.get_missing_runs()))

    def prepare_work_directory(self) -> None:
        """Make work/ ready for workers. No file outside it changes."""
        shutil.rmtree(self.control_directory, ignore_errors=True)
        self.control_directory.mkdir(parents=True)
        self._remove_temp_files()
        self.inputs.move_run_directories()
        for directory, result in self._recovered_results.items():
            write_result(directory, result)

    def open(self, study_content: bytes, launch: Launch | None = None) -> None:
        """Archive what the launch displaces, then write study.yaml and the finished runs."""
        self.prepare_work_directory()
        files = {STUDY_FILE: study_content, **self._render_results(launch)}
        self._execute_archive(self._plan_archive(files, will_train=bool(self.get_missing_runs())))
        self._write_files(files)

    def write_results(self, launch: Launch) -> None:
        """Write the tables and provenance.json for the runs that have finished so far."""
        files = self._render_results(launch)
        # Exploratory verdicts written during training describe fewer runs than `files`.
        if (self.path / EXPLORATORY_VERDICTS_FILE).exists():
            self._execute_archive(self._plan_archive(files, will_train=False))
        self._write_files(files)

    def _remove_temp_files(self) -> None:
        """Delete the temporary files that a killed process left behind."""
        for pattern in (".*.tmp", f"{DETAILS_DIRECTORY}/.*.tmp", f"{RUNS_DIRECTORY}/*/*/.*.tmp"):
            for temp_path in self.path.glob(pattern):
                if _TEMP_FILE_NAME.fullmatch(temp_path.name):
                    temp_path.unlink(missing_ok=True)

    def _plan_archive(self, files: dict[str, bytes], will_train: bool) -> ArchivePlan:
        factors = self.plan.document["factors"]
        return plan_archive(self._output, self._select_changed_files(files), factors, will_train)

    @staticmethod
    def _execute_archive(archive_plan: ArchivePlan) -> None:
        if notice := archive_plan.execute():
            print_progress_message(notice)

    def _render_results(self, launch: Launch | None) -> dict[str, bytes]:
        """Return the content of the tables and provenance.json, by relative path."""
        finished_runs = self.get_finished_runs()
        tables = format_tables(finished_runs, self.plan)
        launches = [*self._stored_launches, *([launch.get_metadata()] if launch else [])]
        provenance = format_provenance(
            self.plan, finished_runs, tables, launches, self.mode, self.library_versions
        )
        texts = tables | {PROVENANCE_FILE: provenance}
        return {name: text.encode() for name, text in texts.items()}

    def _select_changed_files(self, files: dict[str, bytes]) -> dict[str, bytes]:
        """Line endings do not count as a change, since a git checkout may have converted them."""
        return {
            name: content
            for name, content in files.items()
            if content.decode(errors="replace").replace("\r\n", "\n") != self._read_text(name)
        }

    def _write_files(self, files: dict[str, bytes]) -> None:
        for name, content in self._select_changed_files(files).items():
            self._output.write_file(name, content)
        if notice := self._output.close_archive():  # a file was edited during training
            print_progress_message(notice)

    def _read_text(self, name: str) -> str:
        try:
            return (self.path / name).read_text("utf-8", errors="replace")
        except FileNotFoundError:
            return ""

    def _get_condition_directory(self, condition: Condition) -> Path:
        env, arm = encode_filename(condition.env), encode_filename(condition.arm)
        default = self.path / RUNS_DIRECTORY / f"{env}--{arm}--{condition.fingerprint}"
        return self._condition_directories.setdefault(condition.fingerprint, default)

    def _recover_results(self) -> dict[Path, RunResult]:
        """Return the results that are in unedited tables but not in work/, as after a git clone."""
        digests = self._stored_provenance.get("files", {})
        tables = {name: self._read_text(name) for name in digests}
        if RUNS_FILE not in tables or compute_table_digests(tables) != digests:
            return {}
        arms = {arm["fingerprint"]: arm for arm in self._stored_provenance["arms"]}
        candidates = [
            (run, arm)
            for run in self.get_missing_runs()
            if (arm := arms.get(run.condition.fingerprint))
            and arm["runs"]
            and self.inputs.are_current(run.condition, arm.get("inputs", {}))
        ]
        stored_results = parse_tables(tables) if candidates else {}
        results = {}
        for run, arm in candidates:
            if result := stored_results.get((arm["env"], arm["arm"], str(run.seed))):
                result.seconds = {
                    activity: total / arm["runs"] for activity, total in arm["cpu_seconds"].items()
                }
                result.processor = arm["processor"]
                result.fallback_operations = arm.get("fallback_operations", [])
                result.inputs = arm.get("inputs", {})
                results[run.directory] = result
        return results
