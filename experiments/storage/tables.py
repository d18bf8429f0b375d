"""Conversion between run results and the text of runs.csv, curves.csv and details/*.csv."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from qablate.experiments.plan import Plan, Run
from qablate.experiments.storage.run_files import Columns, RunResult
from qablate.result_format import (
    BASE_CURVE_COLUMNS,
    BASE_RUN_COLUMNS,
    CURVES_FILE,
    LEARNING_COLUMNS,
    RUN_KEY,
    RUNS_FILE,
    encode_filename,
    encode_training_cell,
    format_csv,
    get_details_file,
    unescape_cell,
)

type RunKey = tuple[str, str, str]  # the cells of RUN_KEY
type FinishedRuns = Sequence[tuple[Run, RunResult]]


def format_tables(finished_runs: FinishedRuns, plan: Plan) -> dict[str, str]:
    """Return the text of each table by its relative path, in writing order: runs.csv is last."""
    finished_runs = sorted(finished_runs, key=lambda pair: _get_run_key(pair[0]))
    has_success = any("success" in result.final for _, result in finished_runs)
    factors = list(plan.document["factors"])
    shared_columns = [
        *factors,
        *["success"] * has_success,
        *LEARNING_COLUMNS,
        *(c.name for c in plan.env_columns if has_success or c.base_column != "success"),
        *plan.probe_columns,
    ]
    tables = {}
    for name in sorted({name for _, result in finished_runs for name in result.details}):
        details = [(run, r.details[name]) for run, r in finished_runs if name in r.details]
        column_names = list(dict.fromkeys(column for _, columns in details for column in columns))
        tables[get_details_file(encode_filename(name))] = _format_table(column_names, details, ())
    curves = ((run, result.curve) for run, result in finished_runs)
    final_rows = (
        (run, {name: [value] for name, value in result.final.items()})
        for run, result in finished_runs
    )
    tables[CURVES_FILE] = _format_table([*BASE_CURVE_COLUMNS, *shared_columns], curves, factors)
    tables[RUNS_FILE] = _format_table([*BASE_RUN_COLUMNS, *shared_columns], final_rows, factors)
    return tables


def parse_tables(tables: dict[str, str]) -> dict[RunKey, RunResult]:
    """Invert `format_tables`, except that cells remain strings."""
    results = {
        key: RunResult({name: cells[0] for name, cells in columns.items()}, {})
        for key, columns in _parse_table(tables[RUNS_FILE]).items()
    }
    for path, text in tables.items():
        for key, columns in _parse_table(text).items():
            if path == CURVES_FILE:
                results[key].curve = columns
            elif path != RUNS_FILE:
                results[key].details[PurePosixPath(path).stem] = columns
    return results


def count_displaced_runs(
    old_text: str, new_text: str, factors: Iterable[str], ignore_extra_columns: bool
) -> int:
    """Count the rows of the runs.csv `old_text` that have a value which `new_text` lacks.

    With `ignore_extra_columns`, columns that only `old_text` has are not compared.
    """
    new_runs, ignored = _parse_table(new_text), set(factors)
    try:
        old_runs = _parse_table(old_text)
    except KeyError, ValueError, csv.Error:  # unparsable, so no row is known to be retained
        return len(old_text.splitlines()[1:]) or 1
    if ignore_extra_columns:
        header = map(unescape_cell, next(csv.reader(io.StringIO(new_text))))
        ignored |= {name for columns in old_runs.values() for name in columns}.difference(header)
    return sum(
        any(new_runs.get(key, {}).get(name) != columns[name] for name in columns.keys() - ignored)
        for key, columns in old_runs.items()
    )


def _get_run_key(run: Run) -> tuple[str, str, int]:
    return run.condition.env, run.condition.arm, run.seed


def _format_table(
    column_names: list[str], run_columns: Iterable[tuple[Run, Columns]], factors: Sequence[str]
) -> str:
    rows = (
        row
        for run, columns in run_columns
        for row in _encode_rows(run, column_names, columns, factors)
    )
    return format_csv([*RUN_KEY, *column_names], rows)


def _encode_rows(
    run: Run, column_names: list[str], columns: Columns, factors: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    """Return the rows of `run`. A factor's column holds its level; a missing column is empty."""
    row_count = max(map(len, columns.values()), default=0)

    def repeat_cell(value: object) -> list[str]:
        return [encode_training_cell(value)] * row_count

    def encode_column(name: str) -> Iterable[str]:
        if name in factors:
            return repeat_cell(run.condition.levels.get(name))
        return map(encode_training_cell, columns[name]) if name in columns else repeat_cell(None)

    return zip(*map(repeat_cell, _get_run_key(run)), *map(encode_column, column_names), strict=True)


def _parse_table(text: str) -> dict[RunKey, Columns]:
    """Return the non-empty columns of each run in the CSV `text`."""
    rows = csv.reader(io.StringIO(text))
    header = [unescape_cell(name) for name in next(rows, [])]
    runs: dict[RunKey, Columns] = defaultdict(lambda: defaultdict(list))
    for row in filter(any, rows):
        cells = dict(zip(header, map(unescape_cell, row), strict=True))
        columns = runs[cells.pop("env"), cells.pop("arm"), cells.pop("seed")]
        for name, cell in cells.items():
            columns[name].append(cell)
    return {
        key: {name: cells for name, cells in columns.items() if any(cells)}
        for key, columns in runs.items()
    }
