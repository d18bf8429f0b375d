import numpy as np
import pytest
from scipy import stats

from qablate.analysis import calibration
from qablate.analysis.inference import (
    selection,
    simulated_claims,
    simulated_interim,
    simulated_scores,
    statistics,
    t_tests,
)


@pytest.fixture
def simulation():
    return simulated_scores.Simulation(20, 500, np.random.default_rng(0))


def get_rates(rows):
    return {(claim, scores): trials[0].mean(-1).max() for claim, scores, trials in rows}


def test_false_positive_rates_are_at_most_five_percent():
    tables, passed = calibration.run_calibration(studies=250)
    assert passed
    assert [len(table.rows) for table in (*tables[:2], *tables[5:7])] == [34, 16, 16, 16]


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        (simulated_claims, "apply_holm_correction", lambda p: p),
        (simulated_interim, "adjust_p_values", lambda p, _: statistics.apply_holm_correction(p)),
        (selection, "BettingTest", lambda values, _: create_single_arm_t_test(values)),
    ],
    ids=["without Holm's correction", "without dividing alpha", "with a t-test of bounded means"],
)
def test_calibration_fails_an_invalid_method(monkeypatch, module, name, replacement):
    monkeypatch.setattr(calibration, "SEED_COUNTS", (10,))
    monkeypatch.setattr(calibration, "INTERIM_DESIGNS", ((5, 7, 10),))
    assert calibration.run_calibration(studies=100)[1]
    monkeypatch.setattr(module, name, replacement)
    assert not calibration.run_calibration(studies=100)[1]


def create_single_arm_t_test(values):
    return t_tests.create_t_test([t_tests.WeightedScores(1, np.arange(values.shape[-1]), values)])


def test_pooling_prevents_false_trends_in_rare_failures(simulation):
    scores = simulation.scores[simulated_scores.RARE_FAILURES]
    comparison = selection.Comparison(
        simulated_scores.create_arms(list(scores)), simulated_claims.TREND_WEIGHTS
    )
    assert (simulated_claims.compute_p_values(comparison)[0] < 0.05).mean() < 0.025
    contrasts = np.tensordot(simulated_claims.TREND_WEIGHTS, scores, 1)
    unpooled = stats.ttest_1samp(contrasts, 0, axis=-1, alternative="greater")
    assert (unpooled.pvalue < 0.025).mean() > 0.05


def test_measured_power_matches_the_closed_form(simulation):
    rates = get_rates(simulated_claims.simulate_power(simulation))
    paired_power = stats.nct.sf(stats.t.isf(0.025, 19), 19, np.sqrt(10))
    assert rates["A > B", "difference of 1 sd"] == pytest.approx(paired_power, abs=0.015)
    sign_power = stats.binom.sf(14, 20, stats.norm.cdf(1))  # 15 of 20 is the critical value
    assert rates["A > c", "difference of 1 sd"] == pytest.approx(sign_power, abs=0.015)


def test_interim_analyses_save_a_third_of_the_seeds_with_valid_intervals():
    simulation = simulated_scores.Simulation(40, 250, np.random.default_rng(0), [10, 20])
    _, _, (is_supported, seed_fractions) = list(simulated_interim.simulate_savings(simulation))[2]
    assert is_supported.mean() > 0.97
    assert seed_fractions.mean() < 2 / 3
    assert min(get_rates(simulated_interim.simulate_estimates(simulation)).values()) > 0.95


def test_four_true_claims_save_a_third_of_the_seeds_with_three_interim_analyses():
    simulation = simulated_scores.Simulation(40, 50, np.random.default_rng(0), [10, 20, 30])
    _, _, (_, seed_fractions) = list(simulated_interim.simulate_savings(simulation))[3]
    assert seed_fractions.mean() < 2 / 3


@pytest.mark.parametrize("distribution", simulated_scores.DISTRIBUTIONS.values())
def test_declared_means_and_medians_match_the_samples(distribution):
    scores = distribution.sample(np.random.default_rng(0), (200_000,))
    assert scores.mean() == pytest.approx(distribution.mean, abs=4 * stats.sem(scores))
    assert (scores < distribution.median).mean() == pytest.approx(0.5, abs=0.005)


def test_the_unseen_failure_rate_is_the_exact_binomial_bound():
    bound = stats.binomtest(0, 30, alternative="less").proportion_ci().high
    assert statistics.compute_unseen_failure_rate(30) == pytest.approx(bound)
