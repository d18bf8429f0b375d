"""Format detection for other tools' log files, and dispatch to their readers."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from qablate.analysis.data.csv_reader import has_columns, read_column_labels
from qablate.analysis.data.importing.arrays import read_evaluations, read_returns
from qablate.analysis.data.importing.csv_logs import (
    read_long_table,
    read_mapped_columns,
    read_wide_table,
)
from qablate.analysis.data.importing.event_files import is_event_file, read_event_files
from qablate.analysis.data.importing.json_logs import read_json_log
from qablate.analysis.data.importing.logged_keys import (
    STEP_KEYS,
    create_source,
    select_logged_keys,
)
from qablate.analysis.data.importing.monitor import MONITOR_COLUMNS, group_monitors, merge_workers
from qablate.analysis.data.importing.sources import ImportOptions, LogSource
from qablate.errors import InputError
from qablate.result_format import RUN_KEY

_UNSUPPORTED_FORMATS = {
    r".*\.(xlsx?|ods)": "spreadsheet workbook",
    r".*\.(pkl|pickle|pt|pth)": "pickle",
    r".*\.(zip|gz|tgz|bz2|xz|zst|tar)": "archive",
    r".*\.wandb": "W&B run file",
    r".*\.parquet": "Parquet",
    r".*\.(h5|hdf5)": "HDF5",
}


def read_sources(paths: Sequence[Path], options: ImportOptions) -> Iterator[LogSource]:
    monitor_paths = []
    event_paths = defaultdict(list)  # as in TensorBoard, a directory is one run
    for path in paths:
        if path.suffix == ".npy":
            yield from _read_mpdqn(path, paths)
        elif path.suffix == ".npz":
            yield LogSource(path, read_evaluations(path), log_type="evaluations")
        elif is_event_file(path):
            event_paths[path.resolve().parent].append(path)
        elif _detect_text_format(path) == "json":
            yield from read_json_log(path, options)
        elif not (options.wide or options.columns) and has_columns(path, MONITOR_COLUMNS):
            monitor_paths.append(path)
        else:
            yield from _read_csv_log(path, options)
    for run_paths in event_paths.values():
        yield read_event_files(run_paths, options)
    for workers in group_monitors(monitor_paths, options.monitors):
        names = ", ".join(str(worker.path) for worker in workers)
        notes = [f"merged {len(workers)} workers into one run ({names})"] * (len(workers) > 1)
        rows = merge_workers(workers)
        yield LogSource(workers[0].path, rows, per_episode=True, notes=notes, log_type="monitor")


def _read_csv_log(path: Path, options: ImportOptions) -> Iterator[LogSource]:
    step_key = next((key for key in STEP_KEYS if has_columns(path, [key])), None)
    labels = read_column_labels(path, [step_key or "step"])
    is_wandb_chart = any("_-_" in name and name.endswith("__min") for name in labels)
    if options.wide or (is_wandb_chart and options.x not in options.columns):
        yield from read_wide_table(path, options)
    elif step_key and {*labels, *options.normalized_columns}.isdisjoint(["step", *RUN_KEY]):
        keys = select_logged_keys(path, labels, options, has_step_key=True)
        yield create_source(path, read_mapped_columns(path, keys, [step_key]), keys)
    elif not options.columns and has_columns(path, ["wall_time", "step", "value"]):
        columns = {options.x: "step", options.metric: "value"}
        yield LogSource(path, read_mapped_columns(path, columns, ["step", "value"]), is_long=True)
    else:
        yield read_long_table(path, options)


def _detect_text_format(path: Path) -> str:
    """Return "json" or "csv". Raise InputError that names any other format."""
    try:
        with path.open("rb") as file:
            prefix = file.read(4096)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    for pattern, name in _UNSUPPORTED_FORMATS.items():
        if re.fullmatch(pattern, path.name.casefold()):
            raise InputError(f"{path}: the {name} format is unsupported; export the file as CSV")
    is_utf16 = prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_utf16 and re.search(rb"[\x00-\x08]", prefix):
        raise InputError(
            f"{path} is a binary file of unknown format; expected CSV, JSON, .npy, .npz or a"
            " TensorBoard event file"
        )
    has_json_suffix = path.suffix.casefold() in (".json", ".jsonl", ".ndjson")
    return "json" if has_json_suffix or re.match(rb'\s*\[?\s*\{\s*"', prefix) else "csv"


def _read_mpdqn(path: Path, all_paths: Sequence[Path]) -> Iterator[LogSource]:
    """Read the training returns in <title><seed>.npy and the evaluation in <title><seed>e.npy."""
    if re.search(r"\de$", path.stem):
        training_path = path.with_stem(path.stem[:-1])
        if training_path not in all_paths:
            raise InputError(
                f"{path} contains only evaluation returns; import {training_path.name}, which"
                " also reads this file"
            )
        return
    returns = read_returns(path)
    rows = pd.DataFrame({"episode": np.arange(1.0, len(returns) + 1), "train_return": returns})
    if match := re.fullmatch(r"(.*?)(\d{1,9})", path.stem):
        arm, seed = match.groups()
        rows = rows.assign(seed=float(seed), **({"arm": arm} if arm else {}))
    evaluation_path = path.with_stem(f"{path.stem}e")
    final_return = read_returns(evaluation_path).mean() if evaluation_path.exists() else np.nan
    yield LogSource(path, rows, per_episode=True, final_return=final_return)
