"""Compares retrained runs with stored runs, cell by cell or by a rank test."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import permutation_test, rankdata

from qablate.analysis.data.metrics import compute_run_values
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Column
from qablate.analysis.formatting import format_count, format_number, format_p_equation
from qablate.analysis.inference.statistics import ALPHA, apply_holm_correction
from qablate.result_format import (
    CURVES_FILE,
    DETAILS_DIRECTORY,
    RUN_KEY,
    RUNS_FILE,
    Array,
    get_details_file,
)

_TESTED_COLUMNS = ("eval_auc", "eval_return")
_RESAMPLE_COUNT = 20_000


class Agreement(NamedTuple):
    """How the retrained runs of one arm on one environment compare with the stored runs.

    Attributes:
        env: The environment's name.
        arm: The arm's name.
        outcome: "identical", "consistent", "different" or "inconclusive".
        reason: The run count, the first differing cell, or the result of the rank tests.
    """

    env: str
    arm: str
    outcome: str
    reason: str

    @property
    def agrees(self) -> bool:
        """Whether `outcome` is "identical" or "consistent"."""
        return self.outcome in ("identical", "consistent")


class _TablePair(NamedTuple):
    filename: str
    stored: pd.DataFrame
    retrained: pd.DataFrame


class _RankTestResult(NamedTuple):
    summary: str
    p: float
    stored_count: int
    retrained_count: int


def compare_studies(stored: Study, retrained: Study, exactly: bool) -> list[Agreement]:
    """Compare each environment and arm of `retrained` with `stored`.

    An arm whose rows differ is "different" if `exactly`; otherwise rank tests decide its outcome.
    """
    keys = [(env, arm) for env in retrained.envs for arm in retrained.arms]
    tables = list(_align_tables(stored, retrained))
    differences = {key: next(_describe_differences(tables, *key), "") for key in keys}
    results = {
        key: [_compare_scores(stored, retrained, *key, column) for column in _TESTED_COLUMNS]
        for key, difference in differences.items()
        if difference and not exactly
    }
    p_adjusted = apply_holm_correction([result.p for group in results.values() for result in group])
    p_by_key = dict(zip(results, p_adjusted.reshape(-1, len(_TESTED_COLUMNS)), strict=True))
    agreements = []
    for key, difference in differences.items():
        if not difference:
            outcome, reason = "identical", format_count(len(retrained.get_runs(*key)), "run")
        elif exactly:
            outcome, reason = "different", difference
        else:
            outcome, reason = _decide_outcome(results[key], p_by_key[key].min(), len(p_adjusted))
        agreements.append(Agreement(*key, outcome, reason))
    return agreements


def _align_tables(stored: Study, retrained: Study) -> Iterator[_TablePair]:
    """Yield both versions of each table, limited to the retrained runs and the stored columns."""
    tables = {
        RUNS_FILE: (stored.runs, retrained.runs),
        CURVES_FILE: (stored.curves, retrained.curves),
    }
    for name in sorted(path.stem for path in stored.path.glob(f"{DETAILS_DIRECTORY}/*.csv")):
        old, new = stored.read_details(name), retrained.read_details(name)
        assert old is not None
        tables[get_details_file(name)] = old, old.iloc[:0] if new is None else new
    for filename, (old, new) in tables.items():
        yield _TablePair(
            filename, old.merge(retrained.runs[RUN_KEY]), new.reindex(columns=old.columns)
        )


def _describe_differences(tables: list[_TablePair], env: str, arm: str) -> Iterator[str]:
    for filename, *versions in tables:
        old, new = (
            table[(table["env"] == env) & (table["arm"] == arm)].reset_index(drop=True)
            for table in versions
        )
        if len(old) != len(new):
            yield f"{filename}: row count is {len(old):,} stored, {len(new):,} retrained"
            continue
        for row, column in np.argwhere((old != new) & ~(old.isna() & new.isna())):
            old_cell, new_cell = (_format_cell(table.iat[row, column]) for table in (old, new))
            location = f"{filename}, seed {old['seed'][row]}"
            yield f"{location}: {old.columns[column]} is {old_cell} stored, {new_cell} retrained"


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return "empty" if np.isnan(value) else f"{value:.9g}"
    return str(value)


def _compare_scores(
    stored: Study, retrained: Study, env: str, arm: str, column: str
) -> _RankTestResult:
    old, new = (
        compute_run_values(study, env, arm, Column(column)) for study in (stored, retrained)
    )
    old_mean, new_mean = (format_number(pd.Series(runs).mean()) or "empty" for runs in (old, new))
    summary = (
        f"mean {column} is {old_mean} stored (n = {len(old)}),"
        f" {new_mean} retrained (n = {len(new)})"
    )
    p = _run_rank_test(np.nan_to_num(np.r_[old, new], nan=-np.inf), len(old))
    return _RankTestResult(summary, p, len(old), len(new))


def _run_rank_test(values: Array, split_index: int) -> float:
    """Return the permutation p-value of Wilcoxon's rank sum for `values` split at `split_index`.

    The test is valid for non-normal scores, ties and diverged runs (-inf). Seeds shared by the two
    samples only make it conservative.
    """
    if min(split_index, len(values) - split_index) < 2:  # scipy needs two values per sample
        return 1.0
    ranks = rankdata(values)
    result = permutation_test(
        (ranks[:split_index], ranks[split_index:]),
        lambda _, retrained_ranks, axis: retrained_ranks.sum(axis),
        vectorized=True,
        n_resamples=_RESAMPLE_COUNT,
        batch=1000,
        rng=0,
    )
    return float(result.pvalue)


def _compute_min_p_value(result: _RankTestResult) -> float:
    """Return the p-value of two completely separated samples of the sizes in `result`."""
    values = np.arange(result.stored_count + result.retrained_count, dtype=float)
    return _run_rank_test(values, result.stored_count)


def _decide_outcome(
    results: list[_RankTestResult], p_adjusted: float, test_count: int
) -> tuple[str, str]:
    summary = "; ".join(result.summary for result in results)
    if p_adjusted >= ALPHA and _compute_min_p_value(results[0]) * test_count >= ALPHA:
        return "inconclusive", f"{summary}; too few runs for any difference to be significant"
    outcome = "different" if p_adjusted < ALPHA else "consistent"
    return outcome, f"{summary}; adjusted {format_p_equation(p_adjusted)}"
