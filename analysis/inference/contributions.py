"""Differences between arms for figures and tables: from a reference arm, and from the best arm."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qablate.analysis.data.metrics import (
    compute_compared_scores,
    compute_tested_scores,
    get_arm_scores,
)
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Metric
from qablate.analysis.inference.selection import Comparison, compute_interval
from qablate.analysis.inference.statistics import ALPHA, MIN_RUNS


class Effect(NamedTuple):
    """A contrast of arms in the metric's units, with its uncorrected 95% interval."""

    name: str
    estimate: float
    low: float
    high: float
    run_count: int  # of the smallest arm


def estimate_effect(
    study: Study, env: str, metric: Metric, name: str, weights: Mapping[str, float]
) -> Effect | None:
    """Return the sum of `weights` times the arms' means, at the last analysis that has them all.

    Returns None if an arm has fewer than two runs or a missing value.
    """
    study = study.select_common_seeds([env], list(weights))
    scores = compute_compared_scores(study, env, list(weights), metric)
    if not (arms := get_arm_scores(study, env, scores)):
        return None
    tests = Comparison(arms, list(weights.values())).create_tests()
    low, high = map(float, compute_interval(*tests, study.analysis.alpha_fraction))
    estimate = sum(weights[arm] * values.mean() for arm, values in scores.values.items())
    return Effect(name, float(estimate), low, high, min(len(arm.seeds) for arm in arms))


def compute_contributions(
    study: Study, env: str, metric: Metric, reference: str, arms: Sequence[str] | None = None
) -> list[Effect]:
    """Return `reference` minus each other one of `arms`, omitting those without an estimate."""
    effects = (
        estimate_effect(study, env, metric, arm, {reference: 1.0, arm: -1.0})
        for arm in (study.arms if arms is None else arms)
        if arm != reference
    )
    return [effect for effect in effects if effect]


def find_best_arms(
    study: Study, env: str, metric: Metric, maximize: bool = True, arms: Sequence[str] | None = None
) -> list[str]:
    """Return the arm with the best mean, then the arms that are not significantly worse than it.

    Each of k arms is tested at ALPHA / (k - 1), so a truly best arm is excluded with probability
    at most ALPHA. An unknown score counts as the worst one. Arms with a missing value are omitted.
    """
    sign = 1 if maximize else -1
    scores = compute_tested_scores(study, env, study.arms if arms is None else arms, metric)
    measured = [arm for arm in scores.measured_arms if not np.isnan(scores.values[arm]).any()]
    if not measured:
        return []
    worst_value = min((sign * scores.values[arm]).min() for arm in measured)
    unfavorable = scores.lower if maximize else scores.upper
    best = max(
        measured,
        key=lambda arm: (
            np.maximum(sign * unfavorable[arm], worst_value).mean(),
            -scores.count_unknown(arm),
        ),
    )

    def is_worse(arm: str) -> bool:
        subset = study.select_common_seeds([env], [best, arm])
        pair = get_arm_scores(subset, env, compute_tested_scores(subset, env, [best, arm], metric))
        if not pair or min(len(member.seeds) for member in pair) < MIN_RUNS:
            return False
        comparison = Comparison(pair, [sign, -sign], test_count=len(measured) - 1)
        p = 2 * comparison.create_test().compute_p_value(comparison.tolerance)
        return bool(p < ALPHA * subset.analysis.alpha_fraction / (len(measured) - 1))

    return [best, *(arm for arm in measured if arm != best and not is_worse(arm))]
