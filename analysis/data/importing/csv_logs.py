"""CSV logs with one row per point and run (long), or with one column per run (wide)."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from qablate.analysis.data.csv_reader import has_columns, read_column_labels, read_table
from qablate.analysis.data.importing.logged_keys import STEP_KEYS, get_known_metric
from qablate.analysis.data.importing.sources import ImportOptions, LogSource
from qablate.analysis.data.importing.wide_tables import (
    parse_seeds,
    select_arm_columns,
    select_run_columns,
)
from qablate.analysis.formatting import format_count
from qablate.errors import InputError
from qablate.result_format import AXES, RUN_KEY

_KEY_COLUMNS = [*RUN_KEY, *AXES]
_DEFAULT_COLUMNS = [*_KEY_COLUMNS, "train_return", "eval_return", "success"]
_IDENTIFIER_COLUMNS = {
    "env": re.compile(r"(env|environment|game|task)(_?(id|name))?"),
    "arm": re.compile(r"(algo|algorithm|agent|method|variant)(_?(id|name))?"),
    "seed": re.compile(r"(run|trial|repetition|replicate|(random_|rng_)?seed)(_?(id|name|index))?"),
}


def read_mapped_columns(
    path: Path, columns: Mapping[str, str], required_columns: Sequence[str]
) -> pd.DataFrame:
    text_columns = [columns[name] for name in ("env", "arm") if name in columns]
    source_columns = list(columns.values())
    table = read_table(
        path,
        required_columns,
        text_columns,
        source_columns,
        source_columns.__contains__,
        keep_non_finite=True,
    )
    return pd.DataFrame(
        {target: table[source] for target, source in columns.items() if source in table}
    )


def read_long_table(path: Path, options: ImportOptions) -> LogSource:
    """Read the source columns in `options.columns`, and those that have a default name."""
    mapping = options.normalized_columns
    columns = {name: name for name in _DEFAULT_COLUMNS if name not in mapping.values()} | mapping
    # A table with a seed but no axis holds final scores.
    candidates = (name for name in (*AXES, "seed") if name in mapping or has_columns(path, [name]))
    index_column = next(candidates, None)
    if index_column is None or index_column not in columns:
        raise InputError(
            f"{path} has an unknown format; name its columns, as in"
            " --column step=frame --column eval_return=score"
        )
    required_columns = list(dict.fromkeys([columns[index_column], *mapping.values()]))
    rows = read_mapped_columns(path, columns, required_columns)
    labels = read_column_labels(path, required_columns)
    unread_columns = [name for name in labels if name not in columns.values()]
    validate_identifiers(
        path,
        rows,
        unread_columns,
        lambda name: read_table(path, required_columns, [name], (), name.__eq__)[name],
    )
    ignored = ", ".join(labels[name] for name in unread_columns)
    notes = [f"ignored the columns {ignored}"] if unread_columns else []
    return LogSource(path, rows, notes=notes, is_long=True)


def validate_identifiers(
    path: Path,
    rows: pd.DataFrame,
    unread_columns: Sequence[str],
    read_column: Callable[[str], pd.Series],
) -> None:
    """Reject an unread column that distinguishes runs or arms which `rows` would merge."""
    for target, pattern in _IDENTIFIER_COLUMNS.items():
        for name in filter(pattern.fullmatch, unread_columns) if target not in rows else ():
            # Different seeds do not make two agents one arm, or two tasks one environment.
            key_names = RUN_KEY if target == "seed" else ["env", "arm"]
            keys = [rows.get(key, pd.Series(0, index=rows.index)) for key in key_names]
            cells = read_column(name)
            if (count := cells.where(cells != "").groupby(keys).nunique().max()) > 1:
                noun = "run" if target == "seed" else target
                raise InputError(
                    f"{path}: column {name} has {count} distinct values in what would be one"
                    f" {noun}; pass --column {target}={name}, or remove the column if it does not"
                    f" identify {noun}s"
                )


def read_wide_table(path: Path, options: ImportOptions) -> Iterator[LogSource]:
    """Read each score column as a run or, if the table has a seed column, as an arm."""
    mapping = options.normalized_columns
    metrics = {target: source for target, source in mapping.items() if target not in _KEY_COLUMNS}
    if len(metrics) > 1 or {"env", "arm"} & mapping.keys() or set(AXES) <= mapping.keys():
        raise InputError(
            "with --wide, --column names at most one axis (step or episode), the seed and one"
            f" metric, got {', '.join(mapping)}"
        )
    metric, source_metric = next(iter(metrics.items()), (options.metric, options.metric))
    key_columns = {target: source for target, source in mapping.items() if target not in metrics}
    if any(key_columns.get(axis) == "seed" for axis in AXES):
        raise InputError(f"{path}: seed is not an axis; omit --column to import final scores")
    if "seed" not in key_columns and has_columns(path, ["seed"]):
        key_columns["seed"] = "seed"
    if not key_columns.keys() & AXES:
        names = [options.x] if key_columns else [options.x, *STEP_KEYS]
        if axis_column := next((name for name in names if has_columns(path, [name])), None):
            key_columns[options.x] = axis_column
        elif not key_columns:
            key_columns[options.x] = options.x  # `read_table` reports that it is missing
    required_columns = list(key_columns.values())
    labels = read_column_labels(path, required_columns)
    text_columns = [name for name in ("env", "arm") if name in labels]
    key_columns |= {name: name for name in text_columns}
    table = read_table(path, required_columns, text_columns, keep_non_finite=True)
    keys = pd.DataFrame({target: table.pop(source) for target, source in key_columns.items()})
    if "seed" in keys:
        columns = select_arm_columns(table)
        if "arm" in keys or not columns:
            raise InputError(f"{path} has a seed column but no column per arm; omit --wide")
        arms = [keys.assign(arm=labels[name], **{metric: table[name]}) for name in columns]
        sources = [LogSource(path, pd.concat(arms))]
    else:
        columns = select_run_columns(path, table, labels, source_metric)
        if not metrics and metric == ImportOptions.metric:
            metric = get_known_metric(columns[0].rpartition("_-_")[2]) or metric
        runs = {name: keys.assign(**{metric: table[name]}) for name in columns}
        if seeds := parse_seeds(columns):
            runs = {name: runs[name].assign(seed=seed) for name, seed in seeds.items()}
        sources = [LogSource(path, rows) for rows in runs.values()]
    notes = [f"read the columns {', '.join(labels[name] for name in columns)}"]
    used_columns = {*columns, *key_columns.values()}
    if ignored := [label for name, label in labels.items() if name not in used_columns]:
        listed = ", ".join(ignored[:12]) + ", ..." * (len(ignored) > 12)
        notes.append(
            f"ignored {format_count(len(ignored), 'column')} without a run's scores: {listed}"
        )
    for name in columns:
        if table[name].isna().all():
            raise InputError(f"{path}: column {labels[name]!r} is empty; fill it or delete it")
    yield replace(sources[0], notes=notes)
    yield from sources[1:]
