"""Wide tables: selecting the columns that are runs, as opposed to summaries or other metrics."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from qablate.errors import InputError

_WANDB_COLUMN = re.compile(r"(?P<run>.+)_-_(?P<metric>.+)")  # "run - metric", normalized
_WANDB_BOUNDS = ("__min", "__max")
_RUN_INDEX = re.compile(r"(?:seed|run|trial)[-_=#]*(\d+)")
_SEED = re.compile(r"seed[-_=#:]*(\d{1,10})(?!\d)")
_WORKER_INDEX = re.compile(r"(?<![a-z])(worker|rank|actor|proc|process)[-_=#]*\d+|^env[-_]?\d+$")
_MEAN_WORD = re.compile(r"mean|avg|average")
_SUMMARY_WORD = re.compile(
    r"std|stds|stdev|stddev|sd|deviation|sem|se|stderr|err|error|var|variance|median|iqm|iqr"
    r"|min|max|minimum|maximum|ci|lower|upper|quantile|quartile|percentile|smoothed|ema"
)
_COUNTER_COLUMN = re.compile(
    r"_?(global_|env_|total_|num_)?(time_?)?(step|episode|epoch|frame|iteration|update)s?"
    r"|_?((wall|relative|elapsed|run)_?)?time(stamp)?(_\(.*\))?|index|unnamed:_\d+"
    r"|n|count|n_(seeds|runs)|total|sum|low|high|best|worst|[pq]\d\d|\d+%"
)


def select_run_columns(
    path: Path, table: pd.DataFrame, labels: Mapping[str, str], metric: str
) -> list[str]:
    """Return the columns of `table` that each hold one run's values of `metric`."""
    columns = [name for name in table.columns if not name.endswith(_WANDB_BOUNDS)]
    matches = [match for name in columns if (match := _WANDB_COLUMN.fullmatch(name))]
    if any(f"{match[0]}__min" in table or match["metric"][0] == "_" for match in matches):
        columns = _select_wandb_columns(path, table, labels, matches, metric)
    else:
        columns = [name for name in columns if not _is_summary_column(name)]
        runs = table[[name for name in columns if re.search(r"\d", name)]]
        columns = [name for name in columns if name in runs or not _is_statistic(table[name], runs)]
    if not columns:
        raise InputError(
            f"{path} has no column of a single run, only"
            f" {_format_labels(labels, list(table.columns))}; summaries over seeds cannot be"
            " imported, so export one column per run"
        )
    if len(workers := list(filter(_WORKER_INDEX.search, columns))) > 1:
        raise InputError(
            f"{path}: the columns {_format_labels(labels, workers)} are named as workers, which are"
            " not independent runs; --wide expects one column per seed"
        )
    by_run_index = defaultdict(list)
    for name in filter(_RUN_INDEX.search, columns):
        by_run_index[tuple(_RUN_INDEX.findall(name))].append(name)
    for repeated in by_run_index.values():
        if len(repeated) > 1:
            raise InputError(
                f"{path}: the columns {_format_labels(labels, repeated)} name the same seed, so"
                " they are different arms or metrics; --wide expects one column per seed"
            )
    return columns


def parse_seeds(columns: list[str]) -> dict[str, int]:
    """Map `columns` to the seeds that they name, in order of seed; empty unless all name one."""
    seeds = {name: int(match[1]) for name in columns if (match := _SEED.search(name))}
    if len(set(seeds.values())) < len(columns):
        return {}
    return dict(sorted(seeds.items(), key=lambda item: item[1]))


def select_arm_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns of a table with one row per seed that each hold an arm's scores."""
    return [
        name
        for name in table.columns
        if not (_is_counter_column(name) or _has_word(name, _MEAN_WORD, _SUMMARY_WORD, last=True))
    ]


def _is_summary_column(name: str) -> bool:
    """Return whether the normalized column `name` denotes a statistic, a counter or a clock."""
    if _RUN_INDEX.search(name):  # quantile_dqn_seed0 and seed0_mean are runs; seed0_std is not
        return _has_word(name, _SUMMARY_WORD, last=True)
    return _is_counter_column(name) or _has_word(name, _MEAN_WORD, _SUMMARY_WORD, last=False)


def _has_word(name: str, *patterns: re.Pattern[str], last: bool) -> bool:
    """Return whether a word of `name`, or only the last one, matches one of `patterns`."""
    words = re.findall(r"[^\W\d_]+", name)[-1 if last else 0 :]
    return any(pattern.fullmatch(word) for word in words for pattern in patterns)


def _is_counter_column(name: str) -> bool:
    return bool(_COUNTER_COLUMN.fullmatch(name))


def _is_statistic(column: pd.Series[float], runs: pd.DataFrame) -> bool:
    """Return whether `column` is a row-wise statistic of `runs`, up to rounding."""
    if len(runs.columns) < 2:
        return False
    runs = runs.where(np.isfinite(runs))
    statistics = [runs.std(axis=1, ddof=ddof) for ddof in (0, 1)]
    statistics += [runs.sem(axis=1), runs.mean(axis=1), runs.median(axis=1)]
    statistics += [runs.min(axis=1), runs.max(axis=1)]
    return any(np.allclose(column, values, rtol=2e-3, equal_nan=True) for values in statistics)


def _select_wandb_columns(
    path: Path,
    table: pd.DataFrame,
    labels: Mapping[str, str],
    matches: list[re.Match[str]],
    metric: str,
) -> list[str]:
    # Internal keys, such as _step and _runtime, start with an underscore.
    matches = [
        match
        for match in matches
        if match["metric"][0] != "_" and not _is_counter_column(match["metric"])
    ]
    metrics = sorted({match["metric"] for match in matches})
    if metric not in metrics and len(metrics) != 1:
        raise InputError(
            f"{path} contains the metrics {', '.join(metrics) or '(none)'}, and none is named"
            f" {metric}; select one, as in --column eval_return=eval/mean_reward"
        )
    matches = [match for match in matches if len(metrics) == 1 or match["metric"] == metric]
    for match in matches:
        name = match[0]
        bounds = table.filter([name + suffix for suffix in _WANDB_BOUNDS]).dropna()
        differs = bounds.min(axis=1) < bounds.max(axis=1)
        # A single run's bounds differ too, at steps where it logged several values.
        if differs.mean() > (0 if ":_" in match["run"] else 0.5):
            raise InputError(
                f"{path}: column {labels[name]!r} is an aggregate, since its __MIN and __MAX differ"
                f" in {differs.sum():,} of {len(differs):,} rows; export the runs without grouping"
            )
    return [match[0] for match in matches]


def _format_labels(labels: Mapping[str, str], columns: list[str]) -> str:
    return ", ".join(repr(labels[name]) for name in columns[:8]) or "its index"
