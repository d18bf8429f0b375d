"""Monitor files of Stable-Baselines3 and OpenAI Baselines, grouped into runs by worker."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from qablate.analysis.data.csv_reader import read_table
from qablate.errors import InputError

MONITOR_COLUMNS = ["r", "l", "t"]

_SUFFIX = "monitor.csv"
# Matches the index in 3, 0.3 (MPI rank and environment), ppo_worker3 and seed0_3.
_WORKER_INDEX = re.compile(
    r"^\d+(\.\d+)*$|(?<![a-z])(worker|rank|env|proc|process|actor)[-_ ]?\d+"
    r"|(?P<run>(seed|run|trial)[-_ ]?\d+)[-_.]\d+$"
)
WORKER_DIRECTORY = re.compile(r"(worker|rank|env|proc|process|actor)[-_ ]?\d+", re.IGNORECASE)
_RUN_INDEX = re.compile(r"(seed|run|trial)[-_ =]?\d+", re.IGNORECASE)
_SUCCESS_VALUES = {"true": 1.0, "false": 0.0, "": np.nan, "none": np.nan} | {
    f"{value}{decimals}": float(value) for value in (0, 1) for decimals in ("", ".0", ",0")
}
_GROUPING_HINT = (
    "pass --monitors workers if the monitor files of a directory are one run,"
    " or --monitors runs if each file is a run"
)


@dataclass(frozen=True, eq=False)
class Monitor:
    path: Path
    episodes: pd.DataFrame  # r, l, t and, if logged, success
    start_time: float | None
    env: str | None


def group_monitors(paths: Sequence[Path], grouping: str | None) -> list[list[Monitor]]:
    """Return the workers of each run in `paths`, including workers that `paths` omits.

    `grouping` is "workers", "runs" or None, which infers it from file names and checks it against
    the logged times.
    """
    if grouping == "runs":
        return [[_read_monitor(path)] for path in paths]
    groups: dict[tuple[Path, str], dict[Path, Path]] = defaultdict(dict)
    for path in paths:
        key = _get_run_key(path, grouping)
        if key not in groups:
            groups[key] = {other.resolve(): other for other in _find_workers(path, grouping)}
        groups[key].setdefault(path.resolve(), path)
    runs = [[_read_monitor(path) for path in group.values()] for group in groups.values()]
    if grouping is None:
        _validate_grouping(runs)
    return runs


def merge_workers(workers: Sequence[Monitor]) -> pd.DataFrame:
    """Return one row per episode of a run, in order of completion."""
    envs = {worker.env: worker.path for worker in workers if worker.env}
    if len(envs) > 1:
        listed = ", ".join(f"{env!r} in {path}" for env, path in envs.items())
        raise InputError(
            f"the workers of one run must share env_id, got {listed};"
            " pass --monitors runs if each file is a run"
        )
    episodes = workers[0].episodes
    # A single file is already ordered, even if a restart has reset its clock.
    if len(workers) > 1:
        start_times = [worker.start_time for worker in workers if worker.start_time is not None]
        offsets = start_times if len(start_times) == len(workers) else [0.0] * len(workers)
        episodes = pd.concat(
            worker.episodes.assign(t=worker.episodes["t"] + offset)
            for worker, offset in zip(workers, offsets, strict=True)
        ).sort_values("t", kind="stable")
    rows = episodes.drop(columns=MONITOR_COLUMNS).assign(
        step=episodes["l"].cumsum().to_numpy(),
        episode=np.arange(1.0, len(episodes) + 1),
        train_return=episodes["r"].to_numpy(),
    )
    return rows.assign(env=next(iter(envs))) if envs else rows


def _get_run_key(path: Path, grouping: str | None) -> tuple[Path, str]:
    """Return the run's directory and the file name without its worker index."""
    directory, name = path.absolute().parent, path.name.casefold()
    if WORKER_DIRECTORY.fullmatch(directory.name):
        directory = directory.parent
    if grouping == "workers":
        name = ""
    elif name.endswith(f".{_SUFFIX}"):
        name = _WORKER_INDEX.sub(r"\g<run>*", name.removesuffix(f".{_SUFFIX}"))
    return directory.resolve(), name


def _find_workers(path: Path, grouping: str | None) -> list[Path]:
    key, directory = _get_run_key(path, grouping), path.absolute().parent
    if WORKER_DIRECTORY.fullmatch(directory.name):
        candidates = directory.parent.glob(f"*/*{_SUFFIX}")
    else:
        candidates = path.parent.glob(f"*{_SUFFIX}")
    return sorted(other for other in candidates if _get_run_key(other, grouping) == key)


def _validate_grouping(runs: Sequence[Sequence[Monitor]]) -> None:
    """Require that workers are concurrent, and that concurrent runs are named as runs."""
    for first, *others in runs:
        for other in others:
            if _are_concurrent(first, other) is False:
                raise InputError(
                    f"{first.path} and {other.path} are named like workers of one run, but one"
                    f" ended before the other started; {_GROUPING_HINT}"
                )
    by_directory = defaultdict(list)
    for first, *_ in runs:
        if first.path.name.endswith(_SUFFIX) and not _RUN_INDEX.search(first.path.name):
            by_directory[first.path.absolute().parent].append(first)
    for monitors in by_directory.values():
        for first, other in combinations(monitors, 2):
            if first.env == other.env and _are_concurrent(first, other):
                raise InputError(
                    f"{first.path} and {other.path} were written concurrently, and their names"
                    f" identify neither workers nor seeds; {_GROUPING_HINT}"
                )


def _are_concurrent(first: Monitor, second: Monitor) -> bool | None:
    """Return whether the logged time spans overlap, or None if either is unknown."""
    starts, ends = [], []
    for monitor in (first, second):
        if monitor.start_time is None or monitor.episodes.empty:
            return None
        starts.append(monitor.start_time)
        ends.append(monitor.start_time + monitor.episodes["t"].max())
    return bool(max(starts) < min(ends))


def _read_monitor(path: Path) -> Monitor:
    columns = {*MONITOR_COLUMNS, "is_success"}
    episodes = read_table(
        path, MONITOR_COLUMNS, ["is_success"], (), columns.__contains__, keep_non_finite=True
    )
    is_valid = episodes["r"].notna() & np.isfinite(episodes["t"])
    is_valid &= (episodes["l"] >= 0) & (episodes["l"] % 1 == 0)
    if not is_valid.all():
        raise InputError(
            f"{path}, line {is_valid.idxmin()}: an episode needs a return r, a non-negative"
            " integer length l and a finite time t"
        )
    if "is_success" in episodes:
        cells = episodes.pop("is_success").map(str.casefold)
        if not (is_valid := cells.isin(list(_SUCCESS_VALUES))).all():
            raise InputError(
                f"{path}, line {is_valid.idxmin()}: is_success must be True, False, 1 or 0,"
                f" got {cells[~is_valid].iloc[0]!r}"
            )
        episodes["success"] = cells.map(_SUCCESS_VALUES).astype(float)
    with path.open(encoding="utf-8-sig") as file:
        line = file.readline(2**16)
    try:
        metadata = json.loads(line.removeprefix("#"))
        start_time = float(metadata["t_start"]) if "t_start" in metadata else None
        env = str(metadata.get("env_id"))
    except ValueError, TypeError, AttributeError, RecursionError:
        return Monitor(path, episodes, None, None)
    return Monitor(path, episodes, start_time, None if env == "None" else env)
