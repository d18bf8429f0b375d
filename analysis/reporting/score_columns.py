"""Computes and formats one column of the results table: one metric on one environment."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Metric, TimeToThreshold
from qablate.analysis.inference.contributions import compute_contributions, find_best_arms
from qablate.analysis.inference.statistics import MIN_RUNS, compute_mean_interval
from qablate.analysis.plotting.presentation import Presentation

_MISSING = "\N{EN DASH}"


class ScoreCell(NamedTuple):
    value: float
    spread: float  # NaN if it is unknown
    has_unknown_runs: bool  # diverged or censored
    run_count: int


class ScoreColumn(NamedTuple):
    metric: Metric
    env: str
    means: dict[str, ScoreCell]  # by arm
    differences: dict[str, ScoreCell]
    bold_arms: list[str]


def compute_column(
    study: Study, presentation: Presentation, metric: Metric, env: str, spread: str, reference: str
) -> ScoreColumn:
    scores, means = presentation.compute_scores(study, env, study.arms, metric), {}
    for arm in scores.measured_arms:
        values = scores.values[arm][np.isfinite(scores.values[arm])]
        mean, _, high = map(float, compute_mean_interval(values))
        deviation = float(values.std(ddof=1)) if len(values) > 1 else math.nan
        # A run that reached a threshold before it diverged has a known time.
        is_known = isinstance(metric, TimeToThreshold) or metric.column == "diverged"
        has_diverged = not is_known and bool(study.get_runs(env, arm)["diverged"].any())
        has_unknown_runs = has_diverged or scores.count_unknown(arm) > 0
        width = high - mean if spread == "ci" else deviation
        means[arm] = ScoreCell(mean, width, has_unknown_runs, len(values))
    differences = {}
    if reference in means:
        effects = compute_contributions(study, env, metric, reference, list(means))
        effects_by_arm = {effect.name: effect for effect in effects}
        for arm in [arm for arm in means if arm != reference]:
            has_unknown_runs = means[arm].has_unknown_runs or means[reference].has_unknown_runs
            difference, width = means[arm].value - means[reference].value, math.nan
            run_count = min(means[arm].run_count, means[reference].run_count)
            if (effect := effects_by_arm.get(arm)) and not has_unknown_runs:
                difference, width = -effect.estimate, (effect.high - effect.low) / 2
            differences[arm] = ScoreCell(difference, width, has_unknown_runs, run_count)
    bold_arms = _select_bold_arms(study, env, metric, presentation.get_goal(metric), means)
    return ScoreColumn(metric, env, means, differences, bold_arms)


def _select_bold_arms(
    study: Study, env: str, metric: Metric, goal: str | None, means: Mapping[str, ScoreCell]
) -> list[str]:
    """Unknown scores weaken a test, so an arm that has some is bold only if it is strictly best."""
    if not goal or len(means) < 2:
        return []
    best_arms = find_best_arms(study, env, metric, goal == "max", list(means))
    if not best_arms or means[best_arms[0]].run_count < MIN_RUNS:
        return []
    best, *ties = best_arms
    is_strictly_best = all(means[arm].value != means[best].value for arm in ties)
    return [
        arm
        for arm in best_arms
        if means[arm].run_count >= MIN_RUNS
        and (not means[arm].has_unknown_runs or (arm == best and is_strictly_best))
    ]


def format_column(
    column: ScoreColumn, arms: Sequence[str], compared_arms: Sequence[str], decimals: int | None
) -> tuple[list[str], str]:
    """Return the means of `arms`, then the differences, and a suffix for the column's heading."""
    exponent = 0
    if decimals is None:
        decimals, exponent = _select_precision(list(column.means.values()))
    cells = [*map(column.means.get, arms), *map(column.differences.get, compared_arms)]
    signs = [""] * len(arms) + ["+"] * len(compared_arms)

    def format_number(value: float, sign: str = "") -> str:
        rounded = round(value / 10.0**exponent, decimals)
        return f"{rounded:{sign if rounded else ''}z,.{decimals}f}" if math.isfinite(value) else ""

    spreads = [format_number(cell.spread) if cell else "" for cell in cells]
    width, texts = max(map(len, spreads)), []
    for cell, sign, spread in zip(cells, signs, spreads, strict=True):
        text = format_number(cell.value, sign) if cell else _MISSING
        text += "\N{DAGGER}" if cell and cell.has_unknown_runs else ""
        # Padding with digit-wide spaces aligns the decimal points of the column.
        padded = spread.rjust(width, "\N{FIGURE SPACE}")
        texts.append(f"{text} \N{PLUS-MINUS SIGN} {padded}" if spread else text)
    return texts, f" (\N{MULTIPLICATION SIGN}1e{exponent})" if exponent else ""


def _select_precision(cells: Sequence[ScoreCell]) -> tuple[int, int]:
    """Return the decimal places, and the power of ten by which the column is divided."""
    magnitude = max(abs(cell.value) for cell in cells) or 1
    spreads = [cell.spread for cell in cells if cell.spread > 1e-6 * magnitude]
    leading_exponent = math.floor(math.log10(magnitude))
    decimals = 1 - math.floor(math.log10(np.median(spreads))) if spreads else 2 - leading_exponent
    decimals = min(decimals, 4 - leading_exponent)
    exponent = leading_exponent if not -4 < leading_exponent < 7 else 0
    return max(0, decimals + exponent), exponent
