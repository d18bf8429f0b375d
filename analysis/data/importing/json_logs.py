"""JSON logs: Dopamine's baselines, and arrays or lines of records such as a W&B run's history."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qablate.analysis.data.csv_reader import validate_file_size
from qablate.analysis.data.importing.arrays import replace_non_finite
from qablate.analysis.data.importing.csv_logs import validate_identifiers
from qablate.analysis.data.importing.logged_keys import STEP_KEYS, create_source, select_logged_keys
from qablate.analysis.data.importing.sources import ImportOptions, LogSource
from qablate.analysis.expressions import normalize_column_name
from qablate.errors import InputError
from qablate.result_format import AXES, RUN_KEY

_DOPAMINE_KEYS = {"iteration", "value", "agent"}

type _Record = dict[str, Any]


def read_json_log(path: Path, options: ImportOptions) -> Iterator[LogSource]:
    if path.name.endswith(".vg.json"):  # the chart beside each of Dopamine's data files
        return
    records = _read_records(path)
    names = {normalize_column_name(key): key for record in records for key in record}

    def read_columns(keys: dict[str, str]) -> pd.DataFrame:
        columns = {
            column: _read_column(path, records, names[key], is_text=column in ("env", "arm"))
            for column, key in keys.items()
        }
        return pd.DataFrame(columns, pd.RangeIndex(1, len(records) + 1, name="record"))

    if names.keys() >= _DOPAMINE_KEYS and not options.columns:
        rows = read_columns({"step": "iteration", options.metric: "value", "arm": "agent"})
        # An agent's runs are concatenated, and are not numbered.
        increments = rows.groupby("arm")["step"].diff()
        if (is_repeated := increments == 0).any() and rows["step"].nunique() > 1:
            raise InputError(
                f"{path}, record {is_repeated.idxmax()}: Iteration repeats, so the runs cannot be"
                " told apart; expected each run's records in sequence, or a key that identifies"
                " the run, named with --column seed=KEY"
            )
        is_first_row = ~(increments > 0)
        seeds = is_first_row.groupby(rows["arm"]).cumsum() - 1
        rows = rows.assign(step=rows["step"] + 1, seed=seeds, env=path.stem)
        yield LogSource(path, rows, is_long=True, counts_iterations=True)
        return
    default_columns = {
        name: name
        for name in (*RUN_KEY, *AXES)
        if name in names and name not in options.normalized_columns.values()
    }
    options = replace(options, columns=default_columns | options.normalized_columns)
    # Records with a seed and no axis are final scores.
    has_step_key = "seed" not in options.columns or not names.keys().isdisjoint(STEP_KEYS)
    keys = select_logged_keys(path, names, options, has_step_key)
    rows = read_columns(keys)
    validate_identifiers(
        path,
        rows,
        [name for name in names if name not in keys.values()],
        lambda name: pd.Series(_read_column(path, records, names[name], is_text=True), rows.index),
    )
    yield create_source(path, rows, keys)


def _read_records(path: Path) -> list[_Record]:
    validate_file_size(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        if text.lstrip().startswith("[") or not text.split("\n", 1)[0].rstrip().endswith("}"):
            records = json.loads(text)
        else:
            records = [_parse_line(*line) for line in enumerate(text.split("\n"), start=1)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(records, list) or not all(isinstance(item, dict) for item in records):
        raise InputError(
            f"{path} is JSON of an unknown format; expected an array of objects, or one per line"
        )
    return records


def _parse_line(line_number: int, line: str) -> Any:
    try:
        return json.loads(line.strip() or "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} in line {line_number}, column {error.colno}") from None


def _read_column(path: Path, records: list[_Record], key: str, is_text: bool) -> np.ndarray:
    """Return the values of `key`: NaN where it is absent or null, and +inf where not finite."""
    cells: list[Any] = [record.get(key) for record in records]
    if is_text:
        return np.array(["" if cell is None else str(cell).strip() for cell in cells], object)
    values, is_absent = np.zeros(len(cells)), [cell in (None, "") for cell in cells]
    for index, cell in enumerate(cells):
        try:
            values[index] = 0 if is_absent[index] else float(cell)  # W&B writes "NaN" as a string
        except TypeError, ValueError, OverflowError:
            raise InputError(
                f"{path}, record {index + 1}: {key} must be a number, got {repr(cell)[:40]}"
            ) from None
    return np.where(is_absent, np.nan, replace_non_finite(values))
