"""Conversion of a source's rows to runs: restarts, divergence and final scores."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from qablate.analysis.data.importing.resampling import (
    TRAINING_LOG_COLUMNS,
    Grid,
    compute_stored_mean,
    is_evenly_spaced,
)
from qablate.analysis.data.importing.sources import LogSource
from qablate.analysis.formatting import format_count
from qablate.errors import InputError
from qablate.result_format import AXES, RUN_KEY, RUNS_FILE

_DERIVED_COLUMNS = ("status", "diverged", "steps", "episodes")
_CURVE_SUMMARIES = ("eval_auc", "final_train_return")
_RESET_FRACTION = 0.1  # returning to this fraction of a run's progress starts another run


@dataclass(frozen=True)
class ImportedRuns:
    """Runs from one source. The training columns are derived later, from `training_log`."""

    runs: pd.DataFrame
    curves: pd.DataFrame
    training_log: pd.DataFrame
    notes: list[str]
    grids: dict[str, Grid] = field(default_factory=dict)  # by environment
    has_manifest: bool = False


def summarize_source(source: LogSource, rows: pd.DataFrame) -> ImportedRuns:
    """Convert `rows`, which have env, arm and seed columns, to runs and curves."""
    axis = next((axis for axis in AXES if axis in rows), None)
    metrics = [name for name in rows.columns if name not in (*RUN_KEY, *AXES)]
    if reserved := set(metrics) & {*_DERIVED_COLUMNS, *(_CURVE_SUMMARIES if axis else ())}:
        raise InputError(f"a curve cannot be named {min(reserved)}, a column of {RUNS_FILE}")
    has_score = rows[metrics].notna().any(axis=1)
    if not has_score.any():
        raise InputError(
            f"{source.path} contains no scores; name their column, as in"
            " --column eval_return=score, or pass --wide if each run or arm is a column"
        )
    if axis is None:
        return _summarize_final_scores(source, rows, metrics)
    has_position = np.isfinite(rows[axis]) & (rows[axis] >= 0)
    if (is_invalid := has_score & ~has_position).any():
        raise InputError(
            f"{source.path}, line {is_invalid.idxmax()}: a score has no {axis};"
            " expected a non-negative number"
        )
    # A column with no finite value was not measured, unless no column has one.
    metrics = [name for name in metrics if np.isfinite(rows[name]).any()] or metrics
    counts: Counter[str] = Counter()
    summaries, curves = [], []
    for _, run_rows in rows[has_position].groupby(RUN_KEY):
        _validate_single_run(source, run_rows, axis, metrics, counts)
        summary, curve = _summarize_run(source, run_rows, axis, metrics, counts)
        summaries.append(summary)
        curves.append(curve)
    runs, points = pd.DataFrame(summaries), pd.concat(curves, ignore_index=True)
    notes = [f"{format_count(len(runs), 'run')}, {format_count(len(points), 'row')}", *source.notes]
    notes += _describe_counts(counts, axis)
    logged = ["train_return", "success"] if source.per_episode else ["train_return"]
    training_log = points.filter([*RUN_KEY, *AXES, *logged]).reindex(columns=TRAINING_LOG_COLUMNS)
    training_log = training_log.dropna(subset="train_return")
    evaluated = [name for name in metrics if name not in logged]
    return ImportedRuns(
        runs.drop(columns=logged, errors="ignore"),
        points.filter([*RUN_KEY, *AXES, *evaluated]).dropna(subset=evaluated, how="all"),
        training_log.assign(
            per_episode=float(source.per_episode), smoothed=float(source.is_smoothed)
        ),
        [f"{source.path}: {note}" for note in notes],
    )


def join_logs(first: ImportedRuns, second: ImportedRuns) -> ImportedRuns:
    """Combine two logs of one run, which hold different metrics."""
    both = pd.concat([first.runs, second.runs], ignore_index=True)
    lengths = both.filter(["steps", "episodes"]).max()
    if (is_diverged := both["status"] == "diverged").any():
        both = both[is_diverged]
    curves = pd.concat([first.curves, second.curves]).dropna(axis=1, how="all")
    if "step" in curves:
        curves = curves.groupby([*RUN_KEY, "step"], as_index=False).last()
    return ImportedRuns(
        both.groupby(RUN_KEY, as_index=False)
        .last()
        .assign(**dict(zip(lengths.index, lengths, strict=True))),
        curves if len(curves) else first.curves,
        pd.concat([first.training_log, second.training_log], ignore_index=True),
        first.notes + second.notes,
    )


def _summarize_final_scores(
    source: LogSource, rows: pd.DataFrame, metrics: list[str]
) -> ImportedRuns:
    is_empty = rows[metrics].isna().all(axis=1)
    notes = [f"{format_count(int((~is_empty).sum()), 'run')}, final scores only", *source.notes]
    if is_empty.any():
        skipped = format_count(int(is_empty.sum()), "run")
        notes.append(
            f"skipped {skipped} without a score, starting with {_describe_run(rows[is_empty])}"
        )
    runs = rows[~is_empty]
    if (is_repeated := runs.duplicated(RUN_KEY)).any():
        raise InputError(
            f"{source.path}, line {is_repeated.idxmax()}: {_describe_run(runs[is_repeated])} has"
            " several rows but no step or episode column; name it, as in --column step=frame"
        )
    runs = runs.reset_index(drop=True)
    diverged = np.isinf(runs[metrics]).any(axis=1)
    runs.loc[diverged, metrics] = np.nan
    runs["status"] = np.where(diverged, "diverged", "done")
    no_rows = runs[RUN_KEY].iloc[:0]
    return ImportedRuns(runs, no_rows, no_rows, [f"{source.path}: {note}" for note in notes])


def _validate_single_run(
    source: LogSource, rows: pd.DataFrame, axis: str, metrics: list[str], counts: Counter[str]
) -> None:
    """Reject rows of several runs. Add the repeats and reversals of a restart to `counts`."""
    is_repeated, is_changed = np.zeros((2, len(rows)), bool)
    has_reversal = False
    for metric in metrics:
        is_logged = rows[metric].notna().to_numpy()
        log = rows.loc[is_logged, [axis, metric]]
        repeats, copies = log.duplicated(axis).to_numpy(), log.duplicated().to_numpy()
        is_repeated[is_logged] |= repeats
        is_changed[is_logged] |= repeats & ~copies
        has_reversal |= not log[axis].is_monotonic_increasing
        if (index := _find_second_run(log[axis].to_numpy(), repeats, copies)) is not None:
            remedy = (
                "move each run's event files to a directory of its own"
                if source.log_type == "events"
                else "add a seed column or name it with --column seed=NAME, or delete the rows of"
                " an abandoned attempt"
            )
            raise InputError(
                f"{source.path}, {log.index.name or 'line'} {log.index[index]}: {metric} of"
                f" {_describe_run(rows)} is logged again from {axis}"
                f" {log[axis].iloc[index]:,.10g}, so the rows are several runs or workers; {remedy}"
            )
    counts.update(
        repeated=int(is_repeated.sum()), changed=int(is_changed.sum()), reversed=int(has_reversal)
    )


def _find_second_run(positions: np.ndarray, repeats: np.ndarray, copies: np.ndarray) -> int | None:
    """Return the index at which another run's rows start, or None if all are one run's.

    `repeats` marks rows whose position occurred before, and `copies` those whose value did too.
    """
    conflicts = repeats & ~copies
    if not conflicts.any():
        descents = np.diff(positions[~copies]) < 0
        # Frequent descents mean rows that are shuffled or sorted by another column.
        if not descents.any() or descents.mean() > 0.4:
            return None
    progress = np.maximum.accumulate(positions) - positions[0]
    resets = (progress > 0) & (positions - positions[0] <= _RESET_FRACTION * progress)
    resets[1:] &= np.diff(positions) < 0
    if resets.any():
        return int(resets.argmax())
    is_interleaved = 2 * len(np.unique(positions[conflicts])) > len(np.unique(positions))
    return int(conflicts.argmax()) if is_interleaved else None


def _summarize_run(
    source: LogSource, rows: pd.DataFrame, axis: str, metrics: list[str], counts: Counter[str]
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the run's row of runs.csv and its finite values up to any divergence."""
    curve = (
        rows.filter([*RUN_KEY, *AXES, *metrics]).groupby([*RUN_KEY, axis], as_index=False).last()
    )
    is_empty = curve[metrics].isna().all(axis=1).to_numpy()
    if is_empty.all() or (source.is_long and _find_final_gap(is_empty, ~is_empty) is not None):
        position = curve[axis].iloc[_find_final_gap(is_empty, ~is_empty) or 0]
        raise InputError(
            f"{source.path}: {_describe_run(rows)} has rows but no score from {axis}"
            f" {position:,.10g} on; write nan in those cells if the run diverged, or delete the"
            " rows"
        )
    curve = curve[~is_empty]
    scores = curve[metrics].to_numpy()
    gaps = [_find_final_gap(np.isinf(column), np.isfinite(column)) for column in scores.T]
    end = min((gap for gap in gaps if gap is not None), default=len(curve))
    diverged = end < len(curve) or np.isinf(source.final_return)
    summary = {name: rows[name].iloc[0] for name in RUN_KEY}
    summary["status"] = "diverged" if diverged else "done"
    reached = curve.iloc[: end + 1] if diverged else curve[np.isfinite(scores).any(axis=1)]
    summary |= {f"{name}s": reached[name].max() for name in AXES if name in curve}
    counts.update(diverged=int(diverged), non_finite=int(np.isinf(scores[:end]).sum()))
    curve = curve.iloc[:end].replace(np.inf, np.nan)
    if not diverged:
        summary |= {name: curve[name].ffill().iloc[-1] for name in metrics}
        if "eval_return" in metrics:
            summary["eval_auc"] = _compute_auc(curve.dropna(subset="eval_return"), axis)
        elif np.isfinite(source.final_return):
            summary["eval_return"] = source.final_return
    return summary, curve


def _find_final_gap(is_gap: np.ndarray, is_value: np.ndarray) -> int | None:
    """Return the index from which only gaps follow, or None if there is no such final gap.

    A final gap that is no longer than an earlier one is padding between evaluations.
    """
    gap_counts = np.cumsum(is_gap)
    gaps_before_values = gap_counts[is_value]
    final_length = gap_counts[-1] - gaps_before_values.max(initial=0)
    lengths = np.diff(gaps_before_values) if len(gaps_before_values) > 1 else gaps_before_values
    if final_length <= lengths.max(initial=0):
        return None
    return int(np.flatnonzero(is_gap)[-final_length])


def _compute_auc(curve: pd.DataFrame, axis: str) -> float:
    """Return the mean eval_return over training, which starts after position 0."""
    if (curve[axis] > 0).any():
        curve = curve[curve[axis] > 0]
    if any(is_evenly_spaced(curve[name].to_numpy()) for name in AXES if name in curve):
        return compute_stored_mean(curve["eval_return"])
    return float(np.average(curve["eval_return"], weights=np.diff(curve[axis], prepend=0)))


def _describe_counts(counts: Counter[str], axis: str) -> list[str]:
    diverged_runs = format_count(counts["diverged"], "run")
    notes = {
        "repeated": f"{format_count(counts['repeated'], 'row')} repeat a {axis} within a run,"
        f" {counts['changed']:,} with new values; the value written last is kept",
        "reversed": f"the {axis} goes backwards in {format_count(counts['reversed'], 'run')};"
        f" rows are sorted by {axis}",
        "diverged": f"{diverged_runs} diverged: a score became non-finite",
        "non_finite": f"treated {format_count(counts['non_finite'], 'non-finite value')} before or"
        " between finite values as missing",
    }
    return [note for name, note in notes.items() if counts[name]]


def _describe_run(rows: pd.DataFrame) -> str:
    env, arm, seed = rows.iloc[0][RUN_KEY]
    return f"the run ({env}, {arm}, seed {seed})"
