"""Directory trees of logs, as Stable-Baselines3, its zoo and TensorBoard writers leave them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from qablate.analysis.data.importing.event_files import is_event_file, read_event_files
from qablate.analysis.data.importing.log_readers import read_sources
from qablate.analysis.data.importing.logged_keys import NoKnownKeyError
from qablate.analysis.data.importing.monitor import WORKER_DIRECTORY
from qablate.analysis.data.importing.sources import ImportOptions, LogSource
from qablate.errors import InputError
from qablate.result_format import AXES, STUDY_FILE

MAX_ENTRY_COUNT = 200_000
_LOG_TYPES = ("monitor", "evaluations", "progress", "events")  # earlier ones are more exact
_EVALUATION_NAME = r"(eval|evals|evaluation|evaluations|test)([-_]?(env|logs?|monitor|results))?"
# The subdirectories of one run, as opposed to those that distinguish runs.
_RUN_SUBDIRECTORY = re.compile(
    rf"{_EVALUATION_NAME}|{WORKER_DIRECTORY.pattern}|results|best_model|logs?"
    r"|(monitors?|train|training|tb|tensorboard|sb3)([-_]?(env|logs?|monitor))?",
    re.IGNORECASE,
)
_SEED = re.compile(r"(?<![a-z])seed[-_= ]?(\d{1,10})(?!\d)", re.IGNORECASE)
_CLEANRL_RUN = re.compile(r"(?P<env>.+?)__(?P<arm>.+)__(?P<seed>\d{1,10})__\d{9,}")
_TIMESTAMP = re.compile(r"\d{2,4}([-_:T]\d\d){2,}|\d{8}[-_T]\d{4,6}|\d{10,}")
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")


def read_log_directory(root: Path, options: ImportOptions) -> list[LogSource]:
    """Return a source for each run under `root`, with the run's other logs as companions."""
    paths_by_run = _group_by_run(root, sorted(_find_logs(root), key=_get_natural_key))
    if not paths_by_run:
        raise InputError(
            f"{root} contains no {STUDY_FILE} and no logs; expected monitor.csv, evaluations.npz,"
            " progress.csv or TensorBoard event files, in it or in its subdirectories"
        )
    runs = [
        run
        for directory, paths in paths_by_run.items()
        for run in _read_runs(root, directory, paths, options)
    ]
    _validate_one_arm(root, runs)
    return [source for _, source in runs]


def _find_logs(root: Path) -> Iterator[Path]:
    entry_count = 0
    for directory, subdirectories, names in root.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__"))]
        entry_count += len(names) + 1
        if entry_count > MAX_ENTRY_COUNT:
            raise InputError(
                f"{root} has more than {MAX_ENTRY_COUNT:,} files; pass the directories of the runs"
            )
        paths = (directory / name for name in names if not name.startswith("."))
        yield from (path for path in paths if _get_log_type(path))


def _get_log_type(path: Path) -> str | None:
    if path.name.endswith("monitor.csv"):
        # A monitor of the evaluation environment does not log training episodes.
        names = (path.parent.name, path.name.split(".")[0].removesuffix("_monitor"))
        is_evaluation = any(re.fullmatch(_EVALUATION_NAME, name.casefold()) for name in names)
        return None if is_evaluation else "monitor"
    if path.name == "evaluations.npz":
        return "evaluations"
    if path.name in ("progress.csv", "progress.json"):
        return "progress"
    return "events" if is_event_file(path) else None


def _group_by_run(root: Path, paths: Sequence[Path]) -> dict[Path, list[Path]]:
    def find_run_directory(directory: Path) -> Path:
        while directory != root and _RUN_SUBDIRECTORY.fullmatch(directory.name):
            directory = directory.parent
        return directory

    groups = defaultdict(list)
    for path in paths:
        groups[find_run_directory(path.parent)].append(path)
    # Stable-Baselines3 writes its events to a subdirectory of their own, such as DQN_1.
    children = defaultdict(list)
    for directory in groups.keys() - {root}:
        children[find_run_directory(directory.parent)].append(directory)
    for parent, (child, *others) in children.items():
        if parent in groups and not others and all(map(is_event_file, groups[child])):
            groups[parent] += groups.pop(child)
    return groups


def _read_runs(
    root: Path, directory: Path, paths: Sequence[Path], options: ImportOptions
) -> Iterator[tuple[Path, LogSource]]:
    """Yield the run in `directory`, or one per monitor file if they are named as runs."""
    paths_by_type = defaultdict(list)
    for path in paths:
        paths_by_type[_get_log_type(path)].append(path)
    if progress_paths := paths_by_type.get("progress"):  # these formats hold the same scalars
        paths_by_type["progress"] = [
            path for path in progress_paths if path.name == progress_paths[0].name
        ]
        paths_by_type.pop("events", None)
    requested = options.normalized_columns.keys()
    if requested and not paths_by_type.keys() & {"progress", "events"}:
        raise InputError(
            f"--column selects a key of progress.csv or of event files, but {directory} has neither"
        )
    # A requested key replaces the log that would otherwise provide its column.
    for log_type, column in [("monitor", "train_return"), ("evaluations", "eval_return")]:
        if column in requested:
            paths = [path for path in paths if _get_log_type(path) != log_type]
            paths_by_type.pop(log_type, None)
    has_exact_logs = {"monitor", "evaluations"} <= paths_by_type.keys()
    logs: list[LogSource] = []
    for log_type in _LOG_TYPES[: 2 if has_exact_logs and not requested else None]:
        try:
            sources = _read_logs(log_type, paths_by_type[log_type], options)
        except NoKnownKeyError:
            if not logs:
                raise
            continue
        if len(sources) > 1 and len(paths) > len(paths_by_type[log_type]):
            raise InputError(
                f"{directory} has several runs' logs ({sources[0].path.name},"
                f" {sources[1].path.name}), so its other logs cannot be assigned to a run; pass"
                " the files of one kind instead of the directory"
            )
        if len(sources) > 1:
            yield from ((source.path, _label_run(source, root, source.path)) for source in sources)
            return
        logs += sources
    yield directory, _label_run(_combine_logs(logs), root, directory)


def _read_logs(log_type: str, paths: Sequence[Path], options: ImportOptions) -> list[LogSource]:
    if log_type == "events" and paths:  # one run, even with a writer in train/ and one in eval/
        return [read_event_files(paths, options)]
    if log_type == "progress":
        return list(read_sources(paths, options))
    replaced = {"success"} & options.normalized_columns.keys() if log_type == "evaluations" else ()
    return [
        replace(source, rows=source.rows.drop(columns=list(replaced), errors="ignore"))
        for source in read_sources(paths, replace(options, columns={}))
    ]


def _combine_logs(logs: Sequence[LogSource]) -> LogSource:
    """Attach to the first log the metrics of each other one that no earlier log has."""
    primary, companions = logs[0], []
    metrics = set(primary.rows) - ({"success"} if primary.per_episode else set())
    for log in logs[1:]:
        rows = log.rows.drop(
            columns=[name for name in metrics | {"episode"} if name != "step"], errors="ignore"
        )
        if rows.drop(columns=list(AXES), errors="ignore").notna().any(axis=None):
            companions.append(replace(log, rows=rows))
            metrics |= set(rows)
    return replace(
        primary, companions=companions, log_type="events" * (primary.log_type == "events")
    )


def _label_run(source: LogSource, root: Path, path: Path) -> LogSource:
    """Add the names and the seed that the run's `path` states."""
    labels: dict[str, str | int] = {}
    if match := _CLEANRL_RUN.fullmatch(path.resolve().name):
        labels = {"env": match["env"], "arm": match["arm"], "seed": int(match["seed"])}
    elif seeds := _SEED.findall(
        "/".join([os.path.relpath(path, root), *path.resolve().parts[-2:]])
    ):
        labels = {"seed": int(seeds[-1])}
    return replace(source, rows=source.rows.assign(**labels))


def _validate_one_arm(root: Path, runs: Sequence[tuple[Path, LogSource]]) -> None:
    """Reject runs whose paths differ in more than run indices, timestamps and environment names.

    A number is a run index if it is an integer that differs between all runs of an environment.
    Any other number that varies is a setting, as in lr0.1/run1 or batch32/run1.
    """
    paths_by_pattern: dict[str, Path] = {}
    numbers_by_env: dict[tuple[str, ...], dict[Path, list[str]]] = defaultdict(dict)
    for path, source in runs:
        if "arm" not in source.rows:
            name = _TIMESTAMP.sub("", os.path.relpath(path, root))
            envs = tuple(source.rows["env"].unique()) if "env" in source.rows else ()
            for env in envs:
                name = name.replace(env.replace("/", "-"), "")
            paths_by_pattern.setdefault(_NUMBER.sub("", name), path)
            numbers_by_env[envs][path] = _NUMBER.findall(name)
    conflicts = [list(paths_by_pattern.values())]
    for numbers_by_path in numbers_by_env.values():
        for numbers in zip_longest(*numbers_by_path.values(), fillvalue="0"):
            if len(set(numbers)) < len(numbers) or not all(map(str.isdigit, numbers)):
                conflicts.append(list(dict(zip(numbers, numbers_by_path, strict=True)).values()))
    for first, second, *_ in (paths for paths in conflicts if len(paths) > 1):
        raise InputError(
            f"{first} and {second} are named like different arms or tasks; import each one's"
            " directory with its --arm and --env, or list the run directories of one arm"
        )


def _get_natural_key(path: Path) -> str:
    """Sort run_2 before run_10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), str(path))
