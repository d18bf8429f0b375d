"""Tests a study's claims as one family, at each planned analysis until they are decided.

Each analysis applies Holm's method to the undecided rows at its own fraction of ALPHA. The
fractions sum to 1, so by the union bound the family-wise error rate is at most ALPHA, for any test
whose p-value is valid at a fixed sample size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from qablate.analysis.data.analyses import Analysis
from qablate.analysis.data.study import Study, get_numeric_columns
from qablate.analysis.expressions import Column
from qablate.analysis.formatting import format_count
from qablate.analysis.inference.claims import Hypothesis, get_claim_key, require_column
from qablate.analysis.inference.evidence import Evidence, evaluate_claim
from qablate.analysis.inference.statistics import ALPHA, adjust_p_values
from qablate.manifest.diagnostics import SourceMap


@dataclass(eq=False)
class Row:
    """One hypothesis on one environment, as of the last analysis that evaluated it."""

    hypothesis: Hypothesis
    env: str
    evidence: Evidence
    analysis: Analysis
    p_adjusted: float = math.nan
    family_size: int = 0  # the number of tests in `analysis`
    pending_analysis: Analysis | None = None  # the row needs it, but runs are missing

    @property
    def is_decided(self) -> bool:
        """Whether more seeds cannot change the verdict. `every` is supported only by all seeds."""
        if self.hypothesis.expectation.every:
            return not (self.evidence.inconclusive_reason or self.evidence.matches_claim)
        return self.p_adjusted < ALPHA


def evaluate_family(study: Study, hypotheses: Sequence[Hypothesis], source: SourceMap) -> list[Row]:
    """Return a row per hypothesis and environment. Errors give the claim's location in `source`."""
    validate_columns(study, hypotheses, source)
    test_count = sum(len(h.envs) for h in hypotheses if not h.expectation.every)
    rows = [Row(h, env, Evidence(0), study.analyses[0]) for h in hypotheses for env in h.envs]
    family = rows
    for analysis in study.analyses:
        subset = study.select_analysis(analysis)
        evaluated = {row for row in family if _update_evidence(row, subset, test_count, source)}
        p_values = [row.evidence.p if row in evaluated else math.nan for row in family]
        if study.has_interim_analyses:
            # An untested row stays in the family, so the levels do not depend on which runs exist.
            p_values = [
                1.0 if math.isnan(p) and not row.hypothesis.expectation.every else p
                for row, p in zip(family, p_values, strict=True)
            ]
        adjusted = adjust_p_values(p_values, analysis.alpha_fraction).tolist()
        family_size = sum(not math.isnan(p) for p in p_values)
        for row, p_adjusted in zip(family, adjusted, strict=True):
            if row.analysis == analysis:
                row.p_adjusted = math.nan if math.isnan(row.evidence.p) else p_adjusted
                row.family_size = family_size
        family = [row for row in family if not row.is_decided]
    return rows


def count_required_seeds(study: Study, rows: Sequence[Row]) -> dict[tuple[str, str], int]:
    """Return the seed count of each environment and arm, up to the first incomplete analysis.

    Every arm takes part in the first analysis, and then continues while an undecided row needs it.
    """
    pending_counts = [row.pending_analysis.seed_count for row in rows if row.pending_analysis]
    limit = min(pending_counts, default=study.analyses[-1].seed_count)
    counts = {(env, arm): study.analyses[0].seed_count for env in study.envs for arm in study.arms}
    for row in rows:
        seed_count = min((row.pending_analysis or row.analysis).seed_count, limit)
        for arm in row.hypothesis.weights:
            counts[row.env, arm] = max(counts[row.env, arm], seed_count)
    return counts


def validate_columns(study: Study, hypotheses: Sequence[Hypothesis], source: SourceMap) -> None:
    for hypothesis in hypotheses if len(study.runs) else []:
        table = study.runs if isinstance(hypothesis.metric, Column) else study.curves
        columns = set(get_numeric_columns(table))
        # `success` is absent if no environment reported it, which is unknown before training.
        if hypothesis.base_column == "success":
            columns.add(hypothesis.metric.column)
        with source.add_error_location(get_claim_key(hypothesis.index, "metric")):
            require_column(hypothesis.metric, columns)


def collect_evidence(
    study: Study, hypothesis: Hypothesis, env: str, test_count: int, source: SourceMap
) -> Evidence:
    """Call `evaluate_claim`, and give an error the claim's location in `source`."""
    field = "bounds" if hypothesis.claim.bounds else "metric"
    with source.add_error_location(get_claim_key(hypothesis.index, field)):
        return evaluate_claim(study, hypothesis, env, test_count)


def _update_evidence(row: Row, subset: Study, test_count: int, source: SourceMap) -> bool:
    """Evaluate `row` on `subset`, the runs of one analysis, and return whether that is possible."""
    if row.pending_analysis or row.evidence.is_untestable:
        return False
    hypothesis, analysis = row.hypothesis, subset.analysis
    if missing_count := sum(subset.count_missing_runs(row.env, arm) for arm in hypothesis.weights):
        row.pending_analysis = analysis
        if analysis.number > 1:
            reason = (
                f"undecided at {row.analysis.seed_count:,} seeds, and the analysis at"
                f" {analysis.seed_count:,} seeds lacks {format_count(missing_count, 'run')}"
            )
            row.evidence = replace(row.evidence, inconclusive_reason=reason)
            return False
    row.evidence = collect_evidence(subset, hypothesis, row.env, test_count, source)
    row.analysis = analysis
    return True
