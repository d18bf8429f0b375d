"""Plans the seed count of a study, from a pilot or from a stated gap and standard deviation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple

from qablate.analysis.data.analyses import plan_analyses
from qablate.analysis.data.study import StrPath, Study, load
from qablate.analysis.expressions import parse_metric
from qablate.analysis.inference.claim_arguments import (
    DEFAULT_METRIC,
    ClaimsArgument,
    resolve_claims,
)
from qablate.analysis.inference.claims import Hypothesis, parse_claims
from qablate.analysis.inference.evidence import Evidence
from qablate.analysis.inference.family import collect_evidence, validate_columns
from qablate.analysis.inference.power import compute_sample_size
from qablate.analysis.inference.statistics import ALPHA, MAX_SEEDS, MIN_RUNS, POWER, SEED_COUNTS
from qablate.analysis.inference.t_tests import TTest
from qablate.errors import InputError, suggest_name
from qablate.manifest.diagnostics import SourceMap, format_value

MAX_TESTS = 100_000
MAX_INTERIM_ANALYSES = 20


@dataclass(frozen=True)
class SeedPlan:
    """The seeds per arm that one claim needs on one environment.

    Attributes:
        claim: The claim's id; empty without a pilot.
        env: The environment's name; empty without a pilot.
        gap: The assumed distance of the true value from the claim's boundary.
        difference_sd: The standard deviation of the per-seed differences; NaN unless the claim
            has a t-test.
        seeds: The value for `seeds`, an int. Infinite above 10,000, and NaN if it is unknown.
        expected_seeds: The mean seed count at which training stops; NaN if it is unknown.
        remark: Why `seeds` is unknown, or what it assumes.
    """

    claim: str
    env: str
    gap: float
    difference_sd: float
    seeds: float
    expected_seeds: float
    remark: str = ""


class Design(NamedTuple):
    """The validated arguments of `plan_seeds` that apply to every claim."""

    test_count: int
    interim_seeds: Sequence[int]
    power: float


def plan_seeds(
    pilot: StrPath | Study | None = None,
    *,
    gap: float | None = None,
    sd: float | None = None,
    correlation: float | None = None,
    tests: int | None = None,
    interim_seeds: Sequence[int] | None = None,
    power: float = POWER,
    metric: str | None = None,
    claims: ClaimsArgument | None = None,
) -> list[SeedPlan]:
    """Return the seeds per arm with which `verify` detects a true difference with `power`.

    Args:
        pilot: A result directory or a study, from which the variation between seeds is estimated.
        gap: The smallest difference that matters. Defaults to each estimate of the pilot.
        sd: Without a pilot, the standard deviation of one arm's scores.
        correlation: Without a pilot, that of two arms' scores on a shared seed. Defaults to 0.
        tests: The number of tests in the planned study. Defaults to the pilot's, or else 1.
        interim_seeds: The planned interim analyses. Defaults to the pilot's.
        power: The probability of a verdict, in [0.5, 0.999].
        metric: Plan only for the claims on this metric. If the pilot has no claims, its first arm
            is compared with each other arm on this metric, by default eval_return.
        claims: Claims to plan for instead of the pilot's own, as for `verify`.

    Returns:
        One plan per tested claim and environment, or a single plan without a pilot.

    Raises:
        InputError: If the pilot or an argument is invalid.
    """
    return create_seed_plans(
        pilot, gap, sd, correlation, tests, interim_seeds, power, metric, claims
    )[1]


def create_seed_plans(
    pilot: StrPath | Study | None,
    gap: float | None,
    sd: float | None,
    correlation: float | None,
    tests: int | None,
    interim_seeds: Sequence[int] | None,
    power: float,
    metric: str | None,
    claims: ClaimsArgument | None,
) -> tuple[Design, list[SeedPlan]]:
    """Return the result of `plan_seeds`, preceded by the design that it assumes."""
    _validate_number("power", power, 0.5, 0.999)
    for name, value, low, high in [
        ("gap", gap, 1e-100, 1e100),
        ("sd", sd, 1e-100, 1e100),
        ("correlation", correlation, -1, 0.999),
    ]:
        if value is not None:
            _validate_number(name, value, low, high)
    if tests is not None:
        _validate_number("tests", tests, 1, MAX_TESTS, Integral)
    if interim_seeds is not None:
        _validate_interim_seeds(interim_seeds)
    if pilot is None:
        if gap is None or sd is None:
            raise InputError(f"without a pilot, gap and sd are required, got {gap=} and {sd=}")
        if metric is not None or claims is not None:
            raise InputError("metric and claims require a pilot")
        design = Design(tests or 1, interim_seeds or (), power)
        difference_sd = sd * math.sqrt(2 * (1 - (correlation or 0)))
        return design, [_plan_t_test("", "", gap, difference_sd, design)]
    if sd is not None or correlation is not None:
        raise InputError("sd and correlation are estimated from the pilot; omit them, or the pilot")

    study = load(pilot)
    hypotheses, source = _parse_tested_claims(study, claims, metric)
    if interim_seeds is None:
        interim_seeds = study.manifest.document.interim_seeds
    design = Design(tests or sum(len(h.envs) for h in hypotheses), interim_seeds, power)
    plans = []
    for hypothesis in _select_hypotheses(hypotheses, metric, has_gap=gap is not None):
        for env in hypothesis.envs:
            subset = study.select_common_seeds([env], list(hypothesis.weights))
            evidence = collect_evidence(subset, hypothesis, env, design.test_count, source)
            plans.append(_plan_claim(hypothesis.name, env, evidence, gap, design))
    return design, plans


def _validate_number(name: str, value: Any, low: float, high: float, kind: type = Real) -> None:
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        noun = "an integer" if kind is Integral else "a number"
        raise InputError(f"{name} must be {noun} in [{low:g}, {high:g}], got {format_value(value)}")


def _validate_interim_seeds(counts: Any) -> None:
    if not isinstance(counts, list | tuple | range) or len(counts) > MAX_INTERIM_ANALYSES:
        raise InputError(
            f"interim_seeds must be a list of at most {MAX_INTERIM_ANALYSES} seed counts,"
            f" got {format_value(counts)}"
        )
    for count in counts:
        _validate_number("each entry of interim_seeds", count, MIN_RUNS, MAX_SEEDS, Integral)
    if any(first >= second for first, second in pairwise(counts)):
        raise InputError(f"interim_seeds must be ascending, got {format_value(counts)}")


def _parse_tested_claims(
    study: Study, claims: ClaimsArgument | None, metric: str | None
) -> tuple[list[Hypothesis], SourceMap]:
    if not isinstance(metric, str | None):
        raise InputError(f"metric must be a string, got {format_value(metric)}")
    if claims is None and not study.manifest.claims:
        first, *others = ("`" + arm.replace("`", "``") + "`" for arm in study.arms)
        claims = [
            {"expect": f"{first} > {other}", "metric": metric or DEFAULT_METRIC} for other in others
        ] or None
    hypotheses = parse_claims(study.manifest, *(resolved := resolve_claims(study.manifest, claims)))
    if not (tested := [h for h in hypotheses if not h.expectation.every]):
        raise InputError(f"{study.path} has no claim with a test to plan for; pass some as claims")
    validate_columns(study, tested, resolved[1])
    return tested, resolved[1]


def _select_hypotheses(
    hypotheses: list[Hypothesis], metric: str | None, has_gap: bool
) -> list[Hypothesis]:
    names = {hypothesis.metric: hypothesis.claim.metric for hypothesis in hypotheses}
    if metric is None:
        if has_gap and len(names) > 1:
            raise InputError(
                "gap is in the units of one metric, but the claims use"
                f" {', '.join(names.values())}; select one with metric"
            )
        return hypotheses
    if (selected := parse_metric(metric)) not in names:
        raise InputError(
            f"no claim uses the metric {metric}; {suggest_name(metric, names.values())}"
        )
    return [hypothesis for hypothesis in hypotheses if hypothesis.metric == selected]


def _plan_claim(
    claim: str, env: str, evidence: Evidence, gap: float | None, design: Design
) -> SeedPlan:
    unknown = SeedPlan(claim, env, math.nan, math.nan, math.nan, math.nan)
    if not evidence.tests:
        reason = evidence.inconclusive_reason or "the estimate is exactly on the claim's boundary"
        return replace(unknown, remark=reason)
    (test, _), *other_tests = evidence.tests
    remarks = []
    if gap is None or other_tests:  # An equivalence has a margin instead of a gap.
        gap = min(float(test.estimate) - threshold for test, threshold in evidence.tests)
        remarks += [] if evidence.matches_claim else ["the pilot contradicts the claim"]
    else:
        evidence = replace(evidence, tests=[(test, float(test.estimate) - gap)])
    if isinstance(test, TTest):
        if math.isnan(test.standard_error):
            return replace(unknown, remark="the pilot's differences have zero variance")
        error = max(float(test.standard_error), float(test.pooled_error))
        plan = _plan_t_test(claim, env, gap, error * math.sqrt(test.run_count), design)
        return replace(plan, remark="; ".join(remarks))
    if math.isnan(seed_count := _plan_exact_test(evidence, design)):
        remark = "no power formula for published scores, imputed scores or unshared seeds"
        return replace(unknown, gap=gap, remark=remark)
    remarks.append(f"exact test of the {evidence.statistic}, for the pilot's distribution")
    return replace(unknown, gap=gap, seeds=seed_count, remark="; ".join(remarks))


def _plan_t_test(
    claim: str, env: str, gap: float, difference_sd: float, design: Design
) -> SeedPlan:
    level = ALPHA / design.test_count  # Holm's strictest
    size = compute_sample_size(gap / difference_sd, level, design.power, design.interim_seeds)
    return SeedPlan(claim, env, gap, difference_sd, *size)


def _plan_exact_test(evidence: Evidence, design: Design) -> float:
    """Return the fewest seeds with which the final analysis alone reaches the power."""
    minimum = evidence.compute_seed_count(design.test_count, design.power)
    if not math.isfinite(minimum):
        return minimum
    for seed_count in SEED_COUNTS[minimum <= SEED_COUNTS].tolist():
        fraction = plan_analyses(design.interim_seeds, seed_count)[-1].alpha_fraction
        if evidence.compute_seed_count(design.test_count, design.power, fraction) <= seed_count:
            return seed_count
    return math.inf
