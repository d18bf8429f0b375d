"""The files in the directory of one run: checkpoint, weights, episode log and result."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from qablate.errors import InputError
from qablate.experiments.inputs.recording import get_active_recorder
from qablate.experiments.plan import Lineage
from qablate.files import atomic_path, write_atomic
from qablate.result_format import (
    CHECKPOINT_FILE,
    EPISODE_COLUMNS,
    EPISODES_FILE,
    RESULT_FILE,
    TRAINING_FLOAT_FORMAT,
    WEIGHTS_FILE,
    WEIGHTS_FORMAT_VERSION,
    encode_training_cell,
    format_csv,
    validate_format_version,
)
from qablate.task import Floats, State

type Columns = dict[str, list[Any]]


@dataclass
class RunResult:
    """The output of a finished run. The field names are the keys of result.json."""

    final: dict[str, Any]  # its row of runs.csv
    curve: Columns  # its rows of curves.csv
    details: dict[str, Columns] = field(default_factory=dict)  # its rows of each details table
    seconds: dict[str, float] = field(default_factory=dict)  # CPU time by activity
    processor: str = ""
    fallback_operations: list[str] = field(default_factory=list)  # not compiled to native code
    inputs: dict[str, str] = field(default_factory=dict)  # digests by input name
    lineage: Lineage = field(default_factory=Lineage)
    reevaluated_return: float | None = None  # `eval_return`, as `qablate evaluate` measured it


def write_result(directory: Path, result: RunResult) -> None:
    """Write result.json, which marks the run as finished, so call this after the other writers.

    In a worker, this adds the recorded inputs, and raises InputChangedError if one has been edited.
    """
    if recorder := get_active_recorder():
        result = replace(result, inputs=recorder.compute_verified_digests() | result.inputs)
    write_atomic(directory / RESULT_FILE, json.dumps(asdict(result)))
    (directory / CHECKPOINT_FILE).unlink(missing_ok=True)


def read_result(directory: Path) -> RunResult | None:
    """Return the run's result, or None if result.json is missing or corrupt."""
    try:
        return RunResult(**json.loads((directory / RESULT_FILE).read_bytes()))
    except FileNotFoundError, ValueError:
        return None


def write_episodes(
    directory: Path, episodes: Floats, with_success: bool, metric_names: Sequence[str] = ()
) -> None:
    """Write episodes.csv. The columns of `episodes` are last step, return, success and metrics."""
    steps, returns, successes, *metrics = episodes.T.tolist()
    columns = [
        map(str, range(1, len(episodes) + 1)),
        map("{:.0f}".format, steps),
        (format(value, TRAINING_FLOAT_FORMAT) for value in returns),
        map("{:.0f}".format, successes),
    ][: 3 + with_success]
    header = [*EPISODE_COLUMNS[: len(columns)], *metric_names]
    columns += [map(encode_training_cell, values) for values in metrics]
    text = format_csv(header, zip(*columns, strict=True))
    write_atomic(directory / EPISODES_FILE, text)


def write_checkpoint(
    directory: Path, states: dict[str, State], file_name: str = CHECKPOINT_FILE
) -> None:
    """Write `states` by component name. Inputs are stored and verified as in `write_result`."""
    if recorder := get_active_recorder():
        encoded = json.dumps(recorder.compute_verified_digests()).encode()
        states = states | {"inputs": {"digests": np.frombuffer(encoded, np.uint8)}}
    _write_states(directory / file_name, states)


def read_checkpoint(directory: Path, file_name: str = CHECKPOINT_FILE) -> dict[str, State] | None:
    """Return the saved states, or None if the file is missing, corrupt or has stale inputs."""
    try:
        states = _read_states(directory / file_name)
    except FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile:
        return None
    recorder, inputs = get_active_recorder(), states.pop("inputs", None)
    if recorder and inputs and not recorder.restore_inputs(json.loads(bytes(inputs["digests"]))):
        return None
    return states


def write_weights(directory: Path, weights: State) -> None:
    metadata = {"format_version": np.array(WEIGHTS_FORMAT_VERSION)}
    _write_states(directory / WEIGHTS_FILE, {"about": metadata, "weights": weights})


def read_weights(directory: Path) -> State:
    path = directory / WEIGHTS_FILE
    try:
        states = _read_states(path)
        version = int(states["about"]["format_version"])
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} does not hold weights as plain arrays: {error}") from None
    validate_format_version(path, version, WEIGHTS_FORMAT_VERSION)
    return states.get("weights", {})


def _write_states(path: Path, states: dict[str, State]) -> None:
    arrays = {
        f"{component}/{name}": array
        for component, state in states.items()
        for name, array in state.items()
    }
    with atomic_path(path) as temp_path, temp_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read_states(path: Path) -> dict[str, State]:
    states: dict[str, State] = {}
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        for key in archive.files:
            component, _, name = key.partition("/")
            states.setdefault(component, {})[name] = archive[key]
    return states
