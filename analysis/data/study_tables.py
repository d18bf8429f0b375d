"""Reading the tables of a result directory, and validating them against its manifest."""

import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from qablate.analysis.data.columns import list_measured_columns
from qablate.analysis.data.csv_reader import read_column_labels, read_table
from qablate.analysis.expressions import normalize_column_name
from qablate.errors import InputError, suggest_name
from qablate.manifest.loader import Manifest
from qablate.result_format import (
    AXES,
    CURVE_COLUMNS,
    CURVES_FILE,
    RUN_COLUMNS,
    RUN_KEY,
    RUNS_FILE,
    WORK_DIRECTORY,
)


def read_runs(directory: Path, manifest: Manifest) -> pd.DataFrame:
    """Return runs.csv sorted by RUN_KEY, with an added column `diverged` of 0 or 1."""
    path = directory / RUNS_FILE
    if not path.exists() and (directory / WORK_DIRECTORY).is_dir():  # no run has finished yet
        return pd.DataFrame(columns=[*RUN_KEY, "status", "diverged"])
    numeric_columns = [*RUN_COLUMNS, *list_measured_columns(manifest)]
    runs = _read_study_table(path, manifest, [*RUN_KEY, "status"], numeric_columns)
    runs["status"] = _match_names(path, runs["status"], ["done", "diverged"])
    runs["diverged"] = (runs["status"] == "diverged").astype(float)
    _validate_unique_rows(path, runs, RUN_KEY, "run")
    return runs.sort_values(RUN_KEY, ignore_index=True)


def read_curves(
    directory: Path, manifest: Manifest, runs: pd.DataFrame, is_imported: bool
) -> pd.DataFrame:
    """Return the rows of curves.csv that belong to `runs`, sorted by RUN_KEY and AXES."""
    path = directory / CURVES_FILE
    if not path.exists():
        return runs[RUN_KEY].iloc[:0]
    numeric_columns = [*CURVE_COLUMNS, *list_measured_columns(manifest)]
    curves = _read_study_table(path, manifest, RUN_KEY, numeric_columns)
    axes = [axis for axis in AXES if axis in curves and curves[axis].notna().any()]
    if len(curves) and not axes:
        raise InputError(f"{path} must have a non-empty column named step or episode")
    _validate_unique_rows(path, curves, [*RUN_KEY, *axes], "point")
    if not is_imported:  # an imported run may continue past its last point
        _validate_last_curve(path, curves, runs)
    # During training, curves.csv is written before runs.csv and can have more runs.
    return curves.merge(runs[RUN_KEY]).sort_values([*RUN_KEY, *axes], ignore_index=True)


def read_details_table(path: Path, manifest: Manifest, runs: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the details table `path` that belong to `runs`, sorted by all columns."""
    details = _read_study_table(path, manifest, RUN_KEY, ()).merge(runs[RUN_KEY])
    return details.sort_values(list(details.columns), ignore_index=True)


def add_text_columns(path: Path, manifest: Manifest, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table`, which was read from `path`, with the columns that reading omitted."""
    if not path.exists():
        return table
    omitted = [column for column in read_column_labels(path, RUN_KEY) if column not in table]
    if not omitted:
        return table
    axes = [axis for axis in AXES if axis in table] if path.name == CURVES_FILE else []
    keys = [*RUN_KEY, *axes]
    text = read_table(path, RUN_KEY, ["env", "arm", *omitted], (), {*keys, *omitted}.__contains__)
    return table.merge(_parse_run_keys(path, text, manifest), how="left", on=keys)


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _read_study_table(
    path: Path, manifest: Manifest, required_columns: list[str], numeric_columns: Collection[str]
) -> pd.DataFrame:
    # Factor levels come from the manifest, since a spreadsheet can translate `true` to `WAHR`.
    factors = {normalize_column_name(factor) for factor in manifest.factors}
    factors -= {*required_columns, *numeric_columns}
    table = read_table(
        path,
        required_columns,
        ("env", "arm", "status"),
        numeric_columns,
        lambda name: name not in factors,
    )
    return _parse_run_keys(path, table, manifest)


def _parse_run_keys(path: Path, table: pd.DataFrame, manifest: Manifest) -> pd.DataFrame:
    table["env"] = _match_names(path, table["env"], list(manifest.envs))
    table["arm"] = _match_names(path, table["arm"], [arm.name for arm in manifest.arms])
    seeds = table["seed"]
    if (is_invalid := ~(seeds % 1 == 0) | (seeds.abs() > 2**53)).any():
        raise InputError(
            f"{path}, line {is_invalid.idxmax()}: seed must be an integer of magnitude at most"
            f" 2**53, got {seeds[is_invalid].iloc[0]:.17g}"
        )
    return table.astype({"seed": "int64"})


def _match_names(path: Path, cells: pd.Series[Any], names: list[str]) -> pd.Series[Any]:
    """Map each cell to its spelling in `names`, since a spreadsheet can turn `true` into `TRUE`."""
    spellings = {}
    for line, cell in cells.drop_duplicates().items():
        key = normalize_name(cell)
        matches = [cell] if cell in names else [n for n in names if normalize_name(n) == key]
        if len(matches) != 1:
            raise InputError(
                f"{path}, line {line}: unknown {cells.name} {cell!r}; {suggest_name(cell, names)}"
            )
        spellings[cell] = matches[0]
    return cells.map(spellings).astype(str)


def _validate_unique_rows(path: Path, table: pd.DataFrame, keys: list[str], noun: str) -> None:
    if (is_duplicate := table.duplicated(keys)).any():
        groups = table.groupby(keys, dropna=False).ngroup()
        line = int(table.index[is_duplicate][0])
        first_line = (groups == groups[line]).idxmax()
        env, arm, seed = table[is_duplicate].iloc[0][RUN_KEY]
        raise InputError(
            f"{path}, line {line}: duplicates the {noun} on line {first_line}"
            f" ({env}, {arm}, seed {seed}); delete one of the rows"
        )


def _validate_last_curve(path: Path, curves: pd.DataFrame, runs: pd.DataFrame) -> None:
    """Detect truncation at a line boundary: only the file's last run ends before its `steps`."""
    if not len(curves) or "step" not in curves or "steps" not in runs:
        return
    last_run = tuple(curves.iloc[-1][RUN_KEY])
    last_steps = curves.groupby(RUN_KEY)["step"].max()
    expected_steps = runs[runs["diverged"] == 0].set_index(RUN_KEY)["steps"]
    is_short = last_steps.reindex(expected_steps.index) < expected_steps
    if len(is_short) > 1 and is_short.sum() == 1 and is_short.get(last_run):
        raise InputError(
            f"{path}, line {curves.index[-1]}: the file is truncated; its last run ends at step"
            f" {last_steps[last_run]:,.0f}, expected {expected_steps[last_run]:,.0f}"
        )
