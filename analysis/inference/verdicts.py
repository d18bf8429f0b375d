"""Tests a study's claims as one family and gives each a verdict with its reason."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from qablate.analysis.data.study import StrPath, Study, load
from qablate.analysis.expressions import Published
from qablate.analysis.formatting import format_count, format_estimate, format_p_equation
from qablate.analysis.inference.claim_arguments import ClaimsArgument, resolve_claims
from qablate.analysis.inference.claims import Hypothesis, parse_claims
from qablate.analysis.inference.evidence import Evidence
from qablate.analysis.inference.family import Row, evaluate_family
from qablate.analysis.inference.statistics import ALPHA, MAX_SEEDS, POWER
from qablate.archive import write_table
from qablate.manifest.schema import Claim
from qablate.result_format import EXPLORATORY_VERDICTS_FILE, VERDICT_COLUMNS, VERDICTS_FILE


@dataclass(frozen=True)
class Verdict:
    """The result of one claim on one environment: a row of verdicts.csv.

    Attributes:
        claim: The claim's id; `id[arm]` for each arm that matches a pattern.
        env: The environment's name.
        verdict: "supported", "refuted" or "inconclusive".
        estimate: The tested quantity, in the metric's units; NaN if it is unknown.
        low: Lower end of the uncorrected 95% interval, which allows for interim analyses.
        high: Upper end of that interval.
        p: The uncorrected p-value; NaN if no test was run.
        p_adjusted: `p` after Holm's correction over the study, and that for interim analyses.
        n: Run count of the smallest compared arm, at the analysis where the claim stopped.
        reason: The explanation of the verdict.
        hypothesis: The parsed claim.
        statistic: "mean" or "median": what `estimate`, `low` and `high` refer to.
        analysis_count: The number of planned analyses; 1 without `interim_seeds`.
        is_pending: Whether the next analysis of this row lacks runs.
    """

    claim: str
    env: str
    verdict: str
    estimate: float
    low: float
    high: float
    p: float
    p_adjusted: float
    n: int
    reason: str
    hypothesis: Hypothesis
    statistic: str = "mean"
    analysis_count: int = 1
    is_pending: bool = False

    @property
    def effect(self) -> str:
        """The estimated quantity, its value and its interval; empty without an estimate."""
        value = format_estimate(self.estimate, self.low, self.high)
        return value and f"{_describe_quantity(self.hypothesis, self.statistic)} = {value}"

    @property
    def formatted_estimate(self) -> str:
        """The estimate and its interval as a table cell, labeled if it is a median."""
        value = format_estimate(self.estimate, self.low, self.high)
        return f"median {value}" if value and self.statistic == "median" else value

    @property
    def finding(self) -> str:
        """`effect`, the adjusted p-value and `n` on one line."""
        p = "" if math.isnan(self.p_adjusted) else f"adjusted {format_p_equation(self.p_adjusted)}"
        effect = self.effect or self.hypothesis.matched_arm
        return ", ".join(filter(None, [effect, p, f"n = {self.n}"]))


def group_by_claim(verdicts: Sequence[Verdict]) -> list[tuple[Claim, list[Verdict]]]:
    groups = groupby(verdicts, lambda verdict: verdict.hypothesis.claim)
    return [(claim, list(group)) for claim, group in groups]


def verify(directory: StrPath | Study, claims: ClaimsArgument | None = None) -> list[Verdict]:
    """Test a study's claims and write verdicts.csv.

    Args:
        directory: A result directory, or a study returned by `load`.
        claims: Claims to test instead of the study's own: the path of a YAML file, or a list. An
            item is a mapping with the keys of a manifest's claim, where `id` is optional and
            `metric` defaults to eval_return, or just its `expect`, such as "A > B". They were not
            declared before training, so they are labeled exploratory and written to
            verdicts-exploratory.csv.

    Returns:
        One verdict per claim, matching arm and environment, in the order of the claims.

    Raises:
        InputError: If the directory or a claim is invalid, or a claim's metric is not a column.
    """
    study = load(directory)
    claim_list, source = resolve_claims(study.manifest, claims)
    hypotheses = parse_claims(study.manifest, claim_list, source)
    filename = VERDICTS_FILE if claims is None else EXPLORATORY_VERDICTS_FILE
    reason_prefix = "" if claims is None else "exploratory: "
    verdicts = [
        _create_verdict(study, row, reason_prefix)
        for row in evaluate_family(study, hypotheses, source)
    ]
    rows = [[getattr(verdict, column) for column in VERDICT_COLUMNS] for verdict in verdicts]
    write_table(study.path / filename, VERDICT_COLUMNS, rows)
    return verdicts


def _create_verdict(study: Study, row: Row, reason_prefix: str) -> Verdict:
    evidence, analysis_count = row.evidence, len(study.analyses)
    outcome, reasons = _decide_outcome(row, analysis_count)
    clauses = [*reasons, *_describe_stopping(study, row), *evidence.remarks]
    return Verdict(
        claim=row.hypothesis.name,
        env=row.env,
        verdict=outcome,
        estimate=evidence.estimate,
        low=evidence.low,
        high=evidence.high,
        p=evidence.p,
        p_adjusted=row.p_adjusted,
        n=evidence.run_count,
        reason=reason_prefix + "; ".join(clauses),
        hypothesis=row.hypothesis,
        statistic=evidence.statistic,
        analysis_count=analysis_count,
        is_pending=row.pending_analysis is not None,
    )


def _describe_stopping(study: Study, row: Row) -> list[str]:
    if not study.has_interim_analyses or row.pending_analysis:
        return []
    analysis, final = row.analysis, study.analyses[-1]
    position = f"{final.seed_count:,} seeds (analysis {analysis.number} of {final.number})"
    if analysis == final:
        return [f"used all {position}"]
    clause = f"stopped at {analysis.seed_count:,} of {position}"
    if row.p_adjusted < ALPHA:
        return [f"{clause}, which biases the estimate but leaves the interval valid"]
    return [clause]


def _decide_outcome(row: Row, analysis_count: int) -> tuple[str, list[str]]:
    """Return the verdict and the clauses of its reason."""
    hypothesis, evidence, family_size = row.hypothesis, row.evidence, row.family_size
    if evidence.inconclusive_reason:
        return "inconclusive", [evidence.inconclusive_reason]
    outcome = "supported" if evidence.matches_claim else "refuted"
    if hypothesis.expectation.every:
        return outcome, []
    if evidence.on_boundary:
        return "inconclusive", ["the estimate is exactly on the claim's boundary"]
    direction = _describe_direction(hypothesis, evidence.matches_claim)
    prefix = "median " if evidence.statistic == "median" else ""
    if row.p_adjusted < ALPHA:
        return outcome, [f"{prefix}significantly {direction}"]
    if evidence.p < ALPHA:
        analyses = f" and {analysis_count} analyses" if analysis_count > 1 else ""
        tests = format_count(family_size, "test")
        reason = f"{outcome} before Holm's correction for {tests}{analyses}, but not after it"
    else:
        reason = f"{prefix}{direction}, but not significantly"
    return "inconclusive", [reason, *_describe_required_seeds(evidence, family_size)]


def _describe_direction(hypothesis: Hypothesis, matches_claim: bool) -> str:
    """Describe the side of the claim's boundary on which the estimate lies."""
    relation, margin = hypothesis.expectation.relation, hypothesis.claim.margin
    if relation == "~":
        return f"{'inside' if matches_claim else 'outside'} the margin of {margin:g}"
    claimed, opposite = ("higher", "lower") if relation == ">" else ("lower", "higher")
    if margin and matches_claim:
        return f"{claimed} by more than {margin:g}"
    if margin:
        return f"below the required margin of {margin:g}"
    reference = hypothesis.expectation.reference
    suffix = f" than {reference:g}" if isinstance(reference, float) else ""
    return f"{claimed}{suffix}" if matches_claim else f"{opposite}{suffix} (opposite to the claim)"


def _describe_required_seeds(evidence: Evidence, family_size: int) -> list[str]:
    seed_count = evidence.compute_seed_count(family_size)
    if math.isnan(seed_count):
        return []
    amount = f"more than {MAX_SEEDS:,}" if math.isinf(seed_count) else f"about {seed_count:,.0f}"
    return [f"{POWER:.0%} power needs {amount} held-out seeds per arm"]


def _describe_quantity(hypothesis: Hypothesis, statistic: str) -> str:
    subject, reference = hypothesis.expectation.subject, hypothesis.expectation.reference
    prefix = "median of " if statistic == "median" else ""
    if isinstance(subject, tuple):
        kind = "effect" if len(subject) == 1 else "interaction"
        return f"{prefix}{kind}({', '.join(map(str, subject))})"
    if hypothesis.expectation.every:
        return f"worst run of {subject}"
    if isinstance(reference, float):
        return f"{statistic} of {subject}"
    reference_name = "published" if isinstance(reference, Published) else reference
    return f"{prefix}{subject} minus {reference_name}"
