"""Evaluates one claim on one environment, before the correction for multiple tests."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qablate.analysis.data.metrics import (
    compute_run_values,
    compute_tested_scores,
    get_arm_scores,
    get_curve_ends,
)
from qablate.analysis.data.study import Study
from qablate.analysis.expressions import Published, TimeToThreshold
from qablate.analysis.formatting import format_count, format_number
from qablate.analysis.inference.claims import Hypothesis
from qablate.analysis.inference.selection import Comparison, GuardedTTest, compute_interval
from qablate.analysis.inference.statistics import (
    ALPHA,
    MIN_RUNS,
    POWER,
    RELATIVE_TOLERANCE,
    OneSidedTest,
)
from qablate.errors import InputError
from qablate.result_format import SCORE_COLUMNS, Array

_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
}


@dataclass(frozen=True)
class Evidence:
    """The estimate, 95% interval and uncorrected p-value of one claim on one environment."""

    run_count: int  # of the smallest arm
    remarks: list[str] = field(default_factory=list)
    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    inconclusive_reason: str = ""  # if set, the verdict is inconclusive for any `p`
    matches_claim: bool = False  # the estimate is on the claimed side of the boundary
    p: float = math.nan  # NaN if no test was run
    on_boundary: bool = False  # the estimate equals the claim's threshold
    statistic: str = "mean"  # or "median"
    is_untestable: bool = False  # a run has no value, so no larger sample can be tested either
    # The one-sided tests that `p` combines, each with its threshold.
    tests: Sequence[tuple[OneSidedTest, float]] = ()

    def compute_seed_count(
        self, family_size: int, power: float = POWER, alpha_fraction: float = 1
    ) -> float:
        """Return the seeds per arm that reach `power` at Holm's strictest level, or NaN."""
        level = ALPHA * alpha_fraction / family_size * len(self.tests) / 2
        counts = [test.compute_seed_count(limit, level, power) for test, limit in self.tests]
        return float(np.max(counts)) if counts else math.nan


def evaluate_claim(study: Study, hypothesis: Hypothesis, env: str, test_count: int) -> Evidence:
    """Evaluate `hypothesis` on `env`. `test_count` is the number of tests in the study."""
    _validate_bounds(study, hypothesis, env)
    if hypothesis.expectation.every:
        return _check_every_run(study, hypothesis, env)
    return _run_hypothesis_test(study, hypothesis, env, test_count)


def _validate_bounds(study: Study, hypothesis: Hypothesis, env: str) -> None:
    """Check declared bounds always, and built-in bounds if the verdict depends on them."""
    if hypothesis.bounds is None:
        return
    is_declared = hypothesis.claim.bounds is not None
    has_diverged = any(study.get_runs(env, arm)["diverged"].any() for arm in hypothesis.weights)
    imputes_bound = has_diverged and hypothesis.base_column in SCORE_COLUMNS
    if not (is_declared or hypothesis.needs_exact_test or imputes_bound):
        return
    low, high = hypothesis.bounds
    tolerance = RELATIVE_TOLERANCE * (abs(low) + abs(high))
    for arm in hypothesis.weights:
        values = compute_run_values(study, env, arm, hypothesis.metric)
        outside = np.isfinite(values) & ((values < low - tolerance) | (values > high + tolerance))
        if outside.any():
            seed = study.get_runs(env, arm)["seed"].iloc[outside.argmax()]
            raise InputError(
                f"{hypothesis.claim.metric} must be within the"
                f" {'declared' if is_declared else 'built-in'} bounds [{low:.12g}, {high:.12g}],"
                f" got {values[outside][0]:.12g} for {arm} on {env}, seed {seed}; set bounds to"
                " the lowest and highest values that a run can have"
            )


def _run_hypothesis_test(
    study: Study, hypothesis: Hypothesis, env: str, test_count: int
) -> Evidence:
    reference, bounds = hypothesis.expectation.reference, hypothesis.bounds
    published = reference if isinstance(reference, Published) else None
    scores = compute_tested_scores(study, env, list(hypothesis.weights), hypothesis.metric, bounds)
    run_count = min(len(values) for values in scores.values.values())
    reason = _describe_missing_data(study, hypothesis, env, scores.values)
    if not reason and run_count < MIN_RUNS:
        reason = f"a test needs at least {MIN_RUNS} runs per arm, got {run_count}"
    arms = get_arm_scores(study, env, scores)
    if arms is None:
        has_nan = any(np.isnan(values).any() for values in scores.values.values())
        return Evidence(
            run_count, scores.remarks, inconclusive_reason=reason, is_untestable=has_nan
        )
    if not reason and published and published.run_count < MIN_RUNS:
        reason = f"a test needs at least {MIN_RUNS} published runs, got {published.run_count}"
    is_exact, weights = hypothesis.needs_exact_test, list(hypothesis.weights.values())
    is_constant = all(
        np.ptp(arm.values) <= RELATIVE_TOLERANCE * np.abs(arm.values).max() for arm in arms
    )
    if not reason and is_constant and not is_exact:
        reason = "every arm has zero variance, so the t-test is undefined"
    comparison = Comparison(arms, weights, is_exact, bounds, published, test_count)
    evidence = _evaluate_comparison(
        comparison, hypothesis, run_count, study.analysis.alpha_fraction
    )
    evidence = replace(evidence, remarks=[*evidence.remarks, *scores.remarks])
    return replace(evidence, inconclusive_reason=reason, p=math.nan) if reason else evidence


def _evaluate_comparison(
    comparison: Comparison, hypothesis: Hypothesis, run_count: int, alpha_fraction: float
) -> Evidence:
    """Test the side of the claim's boundary on which the estimate lies."""
    above, below = comparison.create_tests()
    low, high = map(float, compute_interval(above, below, alpha_fraction))
    # These differ only if some scores are unknown.
    min_estimate, max_estimate = float(above.estimate), 0.0 - float(below.estimate)
    relation, reference = hypothesis.expectation.relation, hypothesis.expectation.reference
    target = reference if isinstance(reference, float) else 0.0
    margin, tolerance = hypothesis.claim.margin or 0.0, comparison.tolerance
    lower_limit = target + margin if relation == ">" else target - margin
    upper_limit = target - margin if relation == "<" else target + margin
    statistic = "median" if comparison.exact and not comparison.bounds else "mean"
    remarks = _describe_test(comparison)
    evidence = Evidence(run_count, remarks, low=low, high=high, statistic=statistic)
    if min_estimate > upper_limit + tolerance:
        estimate, matches_claim = min_estimate, relation == ">"
        tests = [(above, upper_limit + tolerance)]
    elif max_estimate < lower_limit - tolerance:
        estimate, matches_claim = max_estimate, relation == "<"
        tests = [(below, tolerance - lower_limit)]
    elif lower_limit + tolerance < min_estimate and max_estimate < upper_limit - tolerance:
        estimate = max(min_estimate, max_estimate, key=lambda value: abs(value - target))
        matches_claim = True
        tests = [(above, lower_limit + tolerance), (below, tolerance - upper_limit)]
    elif max_estimate - min_estimate <= tolerance:
        return replace(evidence, estimate=min_estimate, p=1.0, on_boundary=True)
    else:
        reason = f"the {statistic} depends on the unknown scores of diverged or censored runs"
        return replace(evidence, inconclusive_reason=reason, p=1.0)
    # A single test is doubled, since the estimate selected its direction. Equivalence (TOST) takes
    # the larger of its two p-values.
    p = max(float(test.compute_p_value(threshold)) for test, threshold in tests) * 2 / len(tests)
    if isinstance(tests[0][0], GuardedTTest):
        remarks = ["both the mean with imputed scores and the median must be significant"]
    return replace(
        evidence,
        remarks=remarks,
        estimate=estimate,
        matches_claim=matches_claim,
        p=min(p, 1.0),
        tests=tests,
    )


def _describe_test(comparison: Comparison) -> list[str]:
    if not comparison.exact:
        return []
    if not comparison.bounds:
        return ["sign test of the median, since the claim has no bounds"]
    low, high = comparison.bounds
    return [f"betting test of the mean, for scores in [{low:g}, {high:g}]"]


def _check_every_run(study: Study, hypothesis: Hypothesis, env: str) -> Evidence:
    """Evaluate an `every` claim, whose estimate is the worst run's value.

    A run without a value neither satisfies nor violates the claim.
    """
    (arm,), metric = hypothesis.weights, hypothesis.metric
    relation, threshold = hypothesis.expectation.relation, hypothesis.expectation.reference
    assert isinstance(threshold, float)
    values, runs = compute_run_values(study, env, arm, metric), study.get_runs(env, arm)
    if isinstance(metric, TimeToThreshold) and np.isinf(values).any():
        ran_long_enough = get_curve_ends(study, env, arm, metric) >= threshold
        values = np.where(np.isinf(values) & ~ran_long_enough, np.nan, values)
    diverged_count = int(runs["diverged"].sum())
    remarks = [f"diverged runs ({arm}: {diverged_count})"] if diverged_count else []
    reason = _describe_missing_data(study, hypothesis, env, {arm: values})
    if np.isnan(values).all():
        return Evidence(len(runs), remarks, inconclusive_reason=reason)
    violations = {"<": values, ">": -values, "=": np.abs(values - threshold)}[relation[0]]
    worst_index = np.nanargmax(violations)
    worst_value = float(values[worst_index])
    failure_count = int((~np.isnan(values) & ~_OPERATORS[relation](values, threshold)).sum())
    if reason and not failure_count:
        return Evidence(len(runs), remarks, worst_value, inconclusive_reason=reason)
    total = format_count(len(runs), "run")
    if failure_count:
        seed, value = runs["seed"].iloc[worst_index], format_number(worst_value) or "never reached"
        summary = f"fails for {failure_count} of {total}, worst seed {seed} ({value})"
    else:
        summary = f"holds for {len(runs)} of {total}"
    return Evidence(len(runs), [summary, *remarks], worst_value, matches_claim=not failure_count)


def _describe_missing_data(
    study: Study, hypothesis: Hypothesis, env: str, values: Mapping[str, Array]
) -> str:
    """Describe the missing runs or NaN `values` of the compared arms; empty if there are none."""
    if missing_count := sum(study.count_missing_runs(env, arm) for arm in values):
        return f"partial study: {format_count(missing_count, 'planned run')} missing"
    nan_counts = {arm: np.isnan(scores).sum() for arm, scores in values.items()}
    if counts := ", ".join(f"{arm}: {count}" for arm, count in nan_counts.items() if count):
        return f"some runs have no value of {hypothesis.claim.metric} ({counts})"
    return ""
