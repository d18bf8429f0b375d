"""Runs the verdicts' tests on simulated scores whose true effect is known."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from qablate.analysis.data.metrics import ArmScores
from qablate.analysis.expressions import Published
from qablate.analysis.inference.contrasts import compute_slope_coding
from qablate.analysis.inference.exact_tests import UnionTest
from qablate.analysis.inference.selection import Comparison, compute_interval
from qablate.analysis.inference.simulated_scores import (
    DISTRIBUTIONS,
    DIVERGENCE_RATE,
    FAMILY_SIZE,
    RARE_FAILURES,
    UNIT_BOUNDS,
    Simulation,
    create_arm,
    create_arms,
)
from qablate.analysis.inference.statistics import ALPHA, OneSidedTest, apply_holm_correction
from qablate.analysis.inference.t_tests import MIN_WELCH_RUNS
from qablate.result_format import Array

STUDIES_PER_LARGE_STUDY = 5
LARGE_FAMILY_SIZE = FAMILY_SIZE * STUDIES_PER_LARGE_STUDY
PAIR_WEIGHTS = (1.0, -1.0)
TREND_WEIGHTS = tuple(compute_slope_coding([0, 4, 16, 64]).values())
INTERACTION_WEIGHTS = (1.0, -1.0, -1.0, 1.0)
CONTRAST_WEIGHTS = {
    "A > B": PAIR_WEIGHTS,
    "trend > 0": TREND_WEIGHTS,
    "interaction > 0": INTERACTION_WEIGHTS,
}
PUBLISHED_RUN_COUNT = 5

type Trials = NDArray[np.bool_]
"""Whether the counted event occurred, of shape [trials] or [directions, trials]."""

type TrialRows = Iterator[tuple[str, str, Sequence[Trials | Array]]]
"""Table rows: a claim, a description of its scores, and the trials of each reported mean."""


def iter_analyses(
    simulation: Simulation, comparison: Comparison
) -> Iterator[tuple[Comparison, float]]:
    """Yield `comparison` on the runs of each analysis, with that analysis' fraction of ALPHA."""
    for _, seed_count, alpha_fraction in simulation.analyses:
        arms = [
            ArmScores._make(np.asarray(array)[..., :seed_count] for array in arm)
            for arm in comparison.arms
        ]
        yield replace(comparison, arms=arms), alpha_fraction


def compute_p_values(comparison: Comparison, threshold: float = 0) -> Array:
    """Return the two-sided p-values of `>` and of `<`, stacked on a new first axis."""
    above, below = comparison.create_tests()
    one_sided = [above.compute_p_value(threshold), below.compute_p_value(-threshold)]
    return np.minimum(2 * np.array(one_sided), 1)


def find_false_positives(comparison: Comparison) -> list[Trials]:
    """Return the false positives for a true value of 0: per claim, study and large study."""

    def find_family_errors(p: Array) -> Trials:
        return ((p < 1) & (apply_holm_correction(p.min(0)) < ALPHA)).any(-1)

    p = large_p = compute_p_values(replace(comparison, test_count=FAMILY_SIZE))
    if min(len(arm.seeds) for arm in comparison.arms) < MIN_WELCH_RUNS:
        large_p = compute_p_values(replace(comparison, test_count=LARGE_FAMILY_SIZE))
    study_count = p.shape[1] - p.shape[1] % STUDIES_PER_LARGE_STUDY
    large_p = large_p[:, :study_count].reshape(2, -1, LARGE_FAMILY_SIZE)
    return [p.reshape(2, -1) < ALPHA, find_family_errors(p), find_family_errors(large_p)]


def is_rejected(test: OneSidedTest, threshold: float, level: float) -> Trials:
    if isinstance(test, UnionTest):  # equivalent to its p-value, without the nested bisection
        return test.compute_lower_bound(level) > threshold
    return test.compute_p_value(threshold) < level


def simulate_comparisons(simulation: Simulation) -> TrialRows:
    """Test directional claims between arms with equal means."""
    for claim, weights in CONTRAST_WEIGHTS.items():
        for overlap, design in [(1.0, "shared"), (0.0, "separate")]:
            for name, scores in simulation.scores.items():
                arms = create_arms(list(scores[-len(weights) :]), overlap)
                yield (
                    f"{claim}, {design} seeds",
                    name,
                    find_false_positives(Comparison(arms, weights)),
                )
    for overlap, design in [(1, "shared"), (0.5, "partly shared")]:
        arms = simulation.create_correlated_arms(overlap)
        yield (
            f"A > B, {design} seeds",
            "correlated",
            find_false_positives(Comparison(arms, PAIR_WEIGHTS)),
        )
    arms = create_arms(list(simulation.scores[RARE_FAILURES][:2]), 0.5)
    yield (
        "A > B, partly shared seeds",
        RARE_FAILURES,
        find_false_positives(Comparison(arms, PAIR_WEIGHTS)),
    )
    repeated = Comparison(create_arms(list(simulation.scores["normal"][:2])) * 4, PAIR_WEIGHTS * 4)
    yield "effect > 0, shared seeds", "normal, with an inert factor", find_false_positives(repeated)


def simulate_exact_claims(simulation: Simulation) -> TrialRows:
    """Test claims whose true value is on their boundary, or on its false side."""

    def find_threshold_errors(comparison: Comparison, true_value: float) -> list[Trials]:
        rejected = [
            [
                is_rejected(test, sign * true_value, ALPHA * alpha_fraction / 2)
                for sign, test in zip((1, -1), subset.create_tests(), strict=True)
            ]
            for subset, alpha_fraction in iter_analyses(simulation, comparison)
        ]
        return [np.any(rejected, 0)]

    def find_equivalence_errors(comparison: Comparison, true_value: float) -> list[Trials]:
        # Only the limit at the true value is tested, as if the other were infinitely far away.
        rejected = [
            is_rejected(subset.create_test(), true_value, ALPHA * alpha_fraction)
            for subset, alpha_fraction in iter_analyses(simulation, comparison)
        ]
        return [np.any(rejected, 0)]

    for name, distribution in DISTRIBUTIONS.items():
        single = Comparison(create_arms(simulation.get_scores(name, 1)), [1.0], exact=True)
        yield "A > its median", name, find_threshold_errors(single, distribution.median)
        if distribution.is_bounded:
            bounded = replace(single, bounds=UNIT_BOUNDS)
            yield (
                "A > its mean, with bounds",
                name,
                find_threshold_errors(bounded, distribution.mean),
            )
    failing, other = simulation.get_scores(RARE_FAILURES, 2)
    published_runs = other[:, :PUBLISHED_RUN_COUNT]
    # Published is annotated for one study; here each field has one value per study.
    mean, std = published_runs.mean(-1), published_runs.std(-1, ddof=1)
    published = Published(cast(float, mean), cast(float, std), PUBLISHED_RUN_COUNT)
    stable = 1 - 0.04 * simulation.rng.random(failing.shape)
    for bounds, suffix in [(None, ""), (UNIT_BOUNDS, ", with bounds")]:
        single = Comparison([create_arm(failing)], [1.0], True, bounds, published)
        yield f"A > published{suffix}", RARE_FAILURES, find_threshold_errors(single, 0)
        for overlap, design in [(1, "shared"), (0, "separate")]:
            pair = Comparison(create_arms([failing, stable], overlap), PAIR_WEIGHTS, True, bounds)
            # The median of the per-seed differences solves 0.1 + 0.9 F(x) = 0.5 for triangular F.
            paired_median = 0.04 * (np.sqrt(8 / 9) - 1)
            median = paired_median if overlap else DISTRIBUTIONS[RARE_FAILURES].median - 0.98
            true_value = DISTRIBUTIONS[RARE_FAILURES].mean - 0.98 if bounds else median
            claim = f"A ~ B, {design} seeds{suffix}"
            yield claim, f"{RARE_FAILURES}, in A only", find_equivalence_errors(pair, true_value)
    first, second = simulation.get_scores("normal", 2)
    pair = Comparison(create_arms([first, second]), PAIR_WEIGHTS, exact=True)
    yield "A ~ B, shared seeds", "normal", find_equivalence_errors(pair, 0)
    arms = [simulation.create_diverging_arm(values) for values in (first, second)]
    description = "normal, one in five diverges"
    median = ndtri((0.5 - DIVERGENCE_RATE) / (1 - DIVERGENCE_RATE))
    single = Comparison(arms[:1], [1.0], exact=True)
    yield "A > its median", description, find_threshold_errors(single, median)
    yield (
        "A > B, shared seeds",
        description,
        find_threshold_errors(Comparison(arms, PAIR_WEIGHTS), 0),
    )
    pair = Comparison(
        [simulation.create_diverging_arm(first, 0.5), create_arm(second)], PAIR_WEIGHTS, True
    )
    yield "A ~ B, shared seeds", "normal, half of A diverges", find_equivalence_errors(pair, -100)


def simulate_violated_assumption(simulation: Simulation) -> TrialRows:
    """Compare two arms with equal means, of which only one has rare failures."""
    (failing,) = simulation.get_scores(RARE_FAILURES, 1)
    stable = DISTRIBUTIONS[RARE_FAILURES].mean + simulation.rng.uniform(-0.02, 0.02, failing.shape)
    comparison = Comparison(create_arms([failing, stable]), PAIR_WEIGHTS)
    rejected = [
        compute_p_values(subset) < ALPHA * alpha_fraction
        for subset, alpha_fraction in iter_analyses(simulation, comparison)
    ]
    yield "A > B, shared seeds", f"{RARE_FAILURES}, in A only", [np.any(rejected, 0)]


def simulate_power(simulation: Simulation) -> TrialRows:
    """Test one true claim, alone and in a family of claims without an effect."""
    pair = Comparison(create_arms(list(simulation.scores["normal"][:2])), PAIR_WEIGHTS)
    other_p = compute_p_values(pair).min(0)[:, 1:]

    def find_support(p: Array) -> list[Trials]:
        return [
            p.ravel() < ALPHA,
            apply_holm_correction(np.column_stack([p[:, 0], other_p]))[:, 0] < ALPHA,
        ]

    for difference in (0.5, 1, 2):
        yield (
            "A > B",
            f"difference of {difference} sd",
            find_support(compute_p_values(pair, -difference)[0]),
        )
    single = Comparison(pair.arms[:1], [1.0], exact=True)
    yield "A > c", "difference of 1 sd", find_support(compute_p_values(single, -1)[0])
    tests = replace(pair, exact=True).create_tests()
    p = np.maximum(*(test.compute_p_value(-1) for test in tests))
    yield "A ~ B", "equal; margin 1 sd", find_support(p)


def simulate_coverage(simulation: Simulation) -> TrialRows:
    """Check whether each 95% interval contains the true value."""

    def find_coverage(comparison: Comparison, true_value: float) -> list[Trials]:
        low, high = compute_interval(*comparison.create_tests())
        return [((low <= true_value) & (true_value <= high)).ravel()]

    for name, scores in simulation.scores.items():
        yield (
            "A minus B",
            name,
            find_coverage(Comparison(create_arms(list(scores[-2:])), PAIR_WEIGHTS), 0),
        )
    for name, distribution in DISTRIBUTIONS.items():
        single = Comparison(create_arms(simulation.get_scores(name, 1)), [1.0])
        yield "median of A", name, find_coverage(replace(single, exact=True), distribution.median)
        yield "mean of A, in figures", name, find_coverage(single, distribution.mean)
