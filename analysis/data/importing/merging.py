"""Concatenation of imported runs, with each environment's training curves on one grid."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from qablate.analysis.data.importing.resampling import (
    TRAINING_LOG_COLUMNS,
    Grid,
    ResampledRuns,
    infer_grid,
    resample_runs,
)
from qablate.analysis.data.importing.runs import ImportedRuns
from qablate.manifest.schema import Evaluation
from qablate.result_format import AXES, RUN_KEY


def merge_parts(parts: Sequence[ImportedRuns], points: int | None) -> ImportedRuns:
    """Concatenate `parts`, and derive the training columns of runs that are new to their grid."""
    runs = pd.concat([part.runs for part in parts], ignore_index=True)
    curves = pd.concat([part.curves for part in parts], ignore_index=True)
    training_log = pd.concat([part.training_log for part in parts], ignore_index=True)
    training_log = training_log.reindex(columns=TRAINING_LOG_COLUMNS)
    # The runs whose `success` column was derived from their training log by an earlier import.
    derived = pd.concat(map(_select_derived_successes, parts))
    grids = _select_grids(parts, runs[~_match_runs(runs, derived)], training_log, points)
    notes = [note for part in parts for note in part.notes]
    outdated = [
        part.training_log[part.training_log["env"] == env]
        for part in parts
        for env in part.training_log["env"].unique()
        if part.grids.get(env) != grids[env]
    ]
    if outdated:
        log = pd.concat(outdated).reindex(columns=TRAINING_LOG_COLUMNS)
        resampled = resample_runs(log, grids)
        runs, curves = _replace_training_columns(runs, curves, log, derived, resampled)
        notes += [_describe_grid(env, grids[env]) for env in resampled.averaged_envs]
        notes += [
            note for env in log["env"].unique() for note in _describe_columns(env, grids[env])
        ]
    return ImportedRuns(runs, curves, training_log, notes, grids)


def _select_derived_successes(part: ImportedRuns) -> pd.DataFrame:
    log = part.training_log.reindex(columns=TRAINING_LOG_COLUMNS).dropna(subset="success")
    envs = [env for env, grid in part.grids.items() if grid.success_column == "success"]
    return log[log["env"].isin(envs)]


def _select_grids(
    parts: Sequence[ImportedRuns],
    runs: pd.DataFrame,
    training_log: pd.DataFrame,
    points: int | None,
) -> dict[str, Grid]:
    """Return each environment's grid: that of its first trained study, else of its first import."""
    grids: dict[str, Grid] = {}
    for part in parts:
        for env, grid in part.grids.items():
            if env not in grids or grid.trained > grids[env].trained:
                grids[env] = grid
    evaluated = runs.reindex(columns=["env", "success"]).dropna()
    for env in training_log["env"].unique():
        log = training_log[training_log["env"] == env]
        if env not in grids or (points and not grids[env].trained):
            grids[env] = infer_grid(log, points or Evaluation().points)
        if log["success"].notna().any() and (evaluated["env"] == env).any():
            grids[env] = grids[env].model_copy(update={"success_column": "train_success"})
        if log["smoothed"].any() and (grids[env].trained or log["per_episode"].any()):
            grids[env] = grids[env].model_copy(update={"smoothed_column": "train_return_smoothed"})
    return grids


def _replace_training_columns(
    runs: pd.DataFrame,
    curves: pd.DataFrame,
    log: pd.DataFrame,
    derived: pd.DataFrame,
    resampled: ResampledRuns,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    runs, curves = runs.copy(), curves.copy()
    for table in (runs, curves):
        for columns, logged in [
            (["train_return", "final_train_return", "train_return_smoothed"], log),
            (["train_success"], log.dropna(subset="success")),
            (["success"], derived[_match_runs(derived, log)]),
        ]:
            table.loc[_match_runs(table, logged), table.columns.intersection(columns)] = np.nan
    finished = resampled.runs[_match_runs(resampled.runs, runs[runs["status"] == "done"])]
    runs = pd.concat([runs, finished]).groupby(RUN_KEY, as_index=False, sort=False).last()

    is_replaced = _match_runs(curves, log)
    # Keep the rows that hold other columns, and join each to a new point at the same position.
    others = curves[is_replaced]
    cells = others.drop(columns=[*RUN_KEY, *AXES], errors="ignore")
    others = others[(cells.notna() & cells.ne("")).any(axis=1)]
    rows = pd.concat([resampled.curves, others], ignore_index=True)
    positions = rows.reindex(columns=AXES).bfill(axis=1)["step"].rename("row position")
    rows = rows.groupby([*RUN_KEY, positions]).last().reset_index(RUN_KEY)
    return runs, pd.concat([curves[~is_replaced], rows], ignore_index=True)


def _match_runs(table: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows of `table` whose run occurs in `others`."""
    keys = pd.MultiIndex.from_frame(others[RUN_KEY].drop_duplicates())
    return pd.MultiIndex.from_frame(table[RUN_KEY]).isin(keys)


def _describe_grid(env: str, grid: Grid) -> str:
    note = f"{env}: training logs are averaged to {grid.points:,} points per {grid.budget:,}"
    return f"{note} {grid.axis}s" + (", like its trained runs" if grid.trained else "")


def _describe_columns(env: str, grid: Grid) -> Iterator[str]:
    if grid.success_column != "success":
        yield f"{env}: is_success is stored as train_success, since success holds evaluations"
    if grid.smoothed_column != "train_return":
        yield (
            f"{env}: rollout/ep_rew_mean is stored as train_return_smoothed, since a moving average"
            " lags the other runs' train_return; import the monitor files to compare them"
        )
