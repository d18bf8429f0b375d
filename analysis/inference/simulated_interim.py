"""Runs the interim analyses of comparisons on simulated scores whose true effect is known."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qablate.analysis.inference.selection import Comparison, compute_interval
from qablate.analysis.inference.simulated_claims import (
    CONTRAST_WEIGHTS,
    PAIR_WEIGHTS,
    TrialRows,
    Trials,
    compute_p_values,
    iter_analyses,
)
from qablate.analysis.inference.simulated_scores import FAMILY_SIZE, Simulation, create_arms
from qablate.analysis.inference.statistics import ALPHA, adjust_p_values
from qablate.result_format import Array

DIFFERENCES = (0.5, 1, 2)  # in standard deviations of one arm
SMALL_FAMILY_SIZE = 4


class Decisions(NamedTuple):
    """The outcomes of simulated claims, each of shape [study, claim]."""

    is_decided: Trials
    is_supported: Trials
    analysis_index: NDArray[np.int64]  # at which the claim stopped


def decide_claims(simulation: Simulation, p: Array, family_size: int) -> Decisions:
    """Apply the rule of `evaluate_family` to `p`, of shape [analysis, direction, study, claim].

    The claims are regrouped into studies of `family_size`.
    """
    p = p.reshape(*p.shape[:2], -1, family_size)
    is_decided, is_supported = np.zeros((2, *p.shape[2:]), bool)
    analysis_index = np.zeros(p.shape[2:], np.int64)
    for index, analysis in enumerate(simulation.analyses):
        analysis_index[~is_decided] = index
        open_p = np.where(is_decided, np.nan, p[index].min(0))
        is_rejected = adjust_p_values(open_p, analysis.alpha_fraction) < ALPHA
        is_supported |= is_rejected & (p[index, 0] < 1)
        is_decided |= is_rejected
    return Decisions(is_decided, is_supported, analysis_index)


def simulate_comparisons(simulation: Simulation) -> TrialRows:
    """Count a verdict in either direction between arms with equal means."""
    for claim, weights in CONTRAST_WEIGHTS.items():
        for name, scores in simulation.scores.items():
            comparison = Comparison(create_arms(list(scores[-len(weights) :])), weights)
            p = _compute_analysis_p_values(simulation, comparison)
            decisions = [decide_claims(simulation, p, size) for size in (1, FAMILY_SIZE)]
            yield claim, name, [decision.is_decided.any(-1) for decision in decisions]
    # The true claims leave the family early, which raises the level of the one that remains.
    first, second = simulation.scores["normal"][:2]
    differences = np.r_[0, [3] * (FAMILY_SIZE - 1)][:, None]
    comparison = Comparison(create_arms([first + differences, second]), PAIR_WEIGHTS)
    p = _compute_analysis_p_values(simulation, comparison)
    errors = [decide_claims(simulation, p[..., :n], n).is_decided[:, 0] for n in (1, FAMILY_SIZE)]
    yield "A > B", "normal; the other claims are true", errors


def simulate_savings(simulation: Simulation) -> TrialRows:
    """Measure the power for true claims, and the fraction of the seeds that a claim uses."""
    seed_counts = np.array([analysis.seed_count for analysis in simulation.analyses])
    for difference, comparison in _iter_true_comparisons(simulation):
        p = _compute_analysis_p_values(simulation, comparison)
        for family_size, claim in [(1, "A > B"), (SMALL_FAMILY_SIZE, f"{SMALL_FAMILY_SIZE} such")]:
            _, is_supported, index = decide_claims(simulation, p, family_size)
            rates = [is_supported.ravel(), seed_counts[index].ravel() / seed_counts[-1]]
            yield claim, f"difference of {difference} sd", rates


def simulate_estimates(simulation: Simulation) -> TrialRows:
    """Measure the interval's coverage and the estimate's bias where a claim stops."""
    for difference, comparison in _iter_true_comparisons(simulation):
        p = _compute_analysis_p_values(simulation, comparison)
        index = decide_claims(simulation, p, 1).analysis_index.ravel()
        coverage, errors = [], []
        for subset, alpha_fraction in iter_analyses(simulation, comparison):
            above, below = subset.create_tests()
            low, high = compute_interval(above, below, alpha_fraction)
            coverage.append(((low <= difference) & (difference <= high)).ravel())
            errors.append((above.estimate - difference).ravel())
        rates: list[Trials | Array] = [np.choose(index, coverage), np.choose(index, errors)]
        yield "A minus B", f"difference of {difference} sd", rates


def _iter_true_comparisons(simulation: Simulation) -> Iterator[tuple[float, Comparison]]:
    first, second = simulation.scores["normal"][:2]
    for difference in DIFFERENCES:
        yield difference, Comparison(create_arms([first + difference, second]), PAIR_WEIGHTS)


def _compute_analysis_p_values(simulation: Simulation, comparison: Comparison) -> Array:
    return np.array([compute_p_values(c) for c, _ in iter_analyses(simulation, comparison)])
