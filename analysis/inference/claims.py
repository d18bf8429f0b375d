"""Parses claims and validates them against a manifest. Imports neither pandas nor scipy."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from qablate.analysis.data.columns import (
    get_base_column,
    is_user_metric,
    list_measured_columns,
    map_setup_columns,
)
from qablate.analysis.expressions import (
    Column,
    Expectation,
    Metric,
    Published,
    TimeToThreshold,
    match_pattern,
    normalize_column_name,
    parse_expectation,
    parse_metric,
)
from qablate.analysis.inference.contrasts import compute_arm_weights, compute_term_coding
from qablate.errors import InputError, suggest_name
from qablate.manifest.diagnostics import KeyPath, SourceMap
from qablate.manifest.loader import Manifest
from qablate.manifest.schema import Claim
from qablate.result_format import CURVE_COLUMNS, CURVES_FILE, RUN_COLUMNS, RUNS_FILE

BUILT_IN_BOUNDS = dict.fromkeys(("success", "leakage", "diverged"), (0.0, 1.0))


@dataclass(frozen=True)
class Hypothesis:
    """A parsed claim, whose tested quantity is the sum of `weights` times the arms' scores."""

    claim: Claim
    metric: Metric
    expectation: Expectation
    weights: dict[str, float]
    envs: list[str]
    index: int  # of `claim` in its list
    base_column: str | None  # the metric's column without its variant; None for a user metric
    matched_arm: str | None = None  # the arm that replaces the claim's pattern

    @property
    def name(self) -> str:
        """The claim's id, followed by `[matched_arm]` if the claim has a pattern."""
        return self.claim.id if self.matched_arm is None else f"{self.claim.id}[{self.matched_arm}]"

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest value that a run can have, if they are known."""
        if self.claim.bounds or isinstance(self.metric, TimeToThreshold):
            return self.claim.bounds
        return BUILT_IN_BOUNDS.get(self.base_column or "")

    @property
    def needs_exact_test(self) -> bool:
        """True for a threshold, a published score or an equivalence, where t-tests are invalid."""
        expectation = self.expectation
        return not expectation.every and (len(self.weights) == 1 or expectation.relation == "~")


def validate_claims(manifest: Manifest, probe_columns: Iterable[str] = ()) -> None:
    """Raise InputError for a claim that cannot be tested on the runs that `manifest` plans."""
    measured_columns = list_measured_columns(manifest)
    columns = [*probe_columns, *measured_columns]
    for hypothesis in parse_claims(manifest, manifest.claims, manifest.source):
        with manifest.source.add_error_location(get_claim_key(hypothesis.index, "metric")):
            validate_metric(hypothesis.metric, columns)
            if hypothesis.metric.column in measured_columns:
                _validate_measured(manifest, hypothesis)


def _validate_measured(manifest: Manifest, hypothesis: Hypothesis) -> None:
    """Raise InputError unless each compared arm has the column on each of the claim's envs."""
    column = hypothesis.metric.column
    for arm in manifest.arms:
        for env in hypothesis.envs if arm.name in hypothesis.weights else []:
            if column not in map_setup_columns(arm.setups[env]):
                raise InputError(
                    f"{column} is not measured for {arm.name} on {env}; add it to the metrics or"
                    " eval_variants of that environment, or set the claim's env"
                )


def validate_metric(metric: Metric, probe_columns: Iterable[str]) -> None:
    """Raise InputError unless `metric` reads a built-in column or one of `probe_columns`."""
    built_in_columns = RUN_COLUMNS if isinstance(metric, Column) else CURVE_COLUMNS
    require_column(metric, [*built_in_columns, *map(normalize_column_name, probe_columns)])


def require_column(metric: Metric, columns: Collection[str]) -> None:
    if metric.column not in columns:
        filename = RUNS_FILE if isinstance(metric, Column) else CURVES_FILE
        raise InputError(
            f"{filename} has no numeric column {metric.column}, and no probe adds it, nor any"
            " entry of metrics or eval_variants;"
            f" {suggest_name(metric.column, columns)}"
        )


def get_claim_key(index: int, field: str) -> KeyPath:
    """Return the manifest key of `field` in the claim at `index`."""
    return "claims", str(index), field


def parse_claims(
    manifest: Manifest, claims: Sequence[Claim], source: SourceMap
) -> list[Hypothesis]:
    """Resolve `claims` against `manifest`. An error gives the claim's location in `source`.

    A claim with a pattern yields one hypothesis per matching arm.
    """
    return [
        hypothesis
        for index, claim in enumerate(claims)
        for hypothesis in _parse_claim(manifest, claim, source, index)
    ]


def _parse_claim(
    manifest: Manifest, claim: Claim, source: SourceMap, index: int
) -> list[Hypothesis]:
    def create_error(field: str, message: str) -> InputError:
        return source.create_error(get_claim_key(index, field), message)

    with source.add_error_location(get_claim_key(index, "metric")):
        metric = parse_metric(claim.metric)
    with source.add_error_location(get_claim_key(index, "expect")):
        expectation = parse_expectation(claim.expect)
        expansions = _expand_pattern(manifest, expectation)
        weights = {arm: _compute_weights(manifest, item) for arm, item in expansions.items()}
    if expectation.relation == "~" and not claim.margin:
        message = "~ needs a margin above 0, the largest difference that counts as equivalent"
        raise create_error("expect", message)
    if expectation.every and claim.margin:
        message = f"is not allowed with `every`, got {claim.margin:g}; change the threshold instead"
        raise create_error("margin", message)
    if claim.env is not None and claim.env not in manifest.envs:
        message = f"unknown environment {claim.env}; {suggest_name(claim.env, manifest.envs)}"
        raise create_error("env", message)
    envs = [claim.env] if claim.env else list(manifest.envs)
    column = metric.column
    base_column = None if is_user_metric(manifest, column) else get_base_column(manifest, column)
    hypotheses = [
        Hypothesis(claim, metric, item, weights[arm], envs, index, base_column, arm)
        for arm, item in expansions.items()
    ]
    if hypotheses[0].bounds and isinstance(published := expectation.reference, Published):
        low, high = hypotheses[0].bounds
        if not low <= published.mean <= high:
            raise create_error(
                "expect",
                f"the published mean must be within bounds [{low:g}, {high:g}],"
                f" got {published.mean:g}",
            )
    return hypotheses


def _expand_pattern(manifest: Manifest, expectation: Expectation) -> dict[str | None, Expectation]:
    """Return an expectation per matching arm, or `expectation` under None if it has no pattern.

    An operand that is exactly an arm's name is not a pattern, even if it contains `*`.
    """
    arm_names = [arm.name for arm in manifest.arms]
    operands = {"subject": expectation.subject, "reference": expectation.reference}
    patterns = {
        role: operand
        for role in expectation.patterns
        if isinstance(operand := operands[role], str) and operand not in arm_names
    }
    if not patterns:
        return {None: expectation}
    if len(patterns) > 1:
        raise InputError(
            f"only one operand can be a pattern, got {' and '.join(patterns.values())}"
        )
    ((role, pattern),) = patterns.items()
    other = operands["reference" if role == "subject" else "subject"]
    candidates = [name for name in arm_names if name != other]
    if not (matches := [name for name in candidates if match_pattern(pattern, name)]):
        raise InputError(f"no other arm matches {pattern}; {suggest_name(pattern, candidates)}")
    if role == "subject":
        return {name: replace(expectation, subject=name) for name in matches}
    return {name: replace(expectation, reference=name) for name in matches}


def _compute_weights(manifest: Manifest, expectation: Expectation) -> dict[str, float]:
    subject, reference = expectation.subject, expectation.reference
    if isinstance(subject, tuple):
        codings = {term.factor: compute_term_coding(manifest, term) for term in subject}
        return compute_arm_weights(manifest, codings)
    if subject == reference:
        raise InputError(f"expected two different arms, got {subject} on both sides")
    weights = {subject: 1.0, reference: -1.0} if isinstance(reference, str) else {subject: 1.0}
    arm_names = [arm.name for arm in manifest.arms]
    for name in weights:
        if name not in arm_names:
            raise InputError(f"unknown arm {name}; {suggest_name(name, arm_names)}")
    return weights
