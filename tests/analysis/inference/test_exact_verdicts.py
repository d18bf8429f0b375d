"""Threshold, published-score and equivalence claims: the median, or with bounds the mean."""

import numpy as np
import pytest
from scipy import optimize, stats

from qablate.analysis.inference.exact_tests import BettingTest, create_summary_betting_test
from qablate.analysis.reporting.tables import create_verdict_table
from qablate.errors import InputError
from tests.analysis.studies import verify_claim, verify_imported_claim

A = np.array([10.2, 11.9, 9.4, 12.5, 10.8, 11.1, 9.9, 12.0, 10.5, 11.4, 10.1, 11.6])
B = np.array([8.1, 8.9, 7.7, 9.6, 8.4, 8.8, 9.1, 8.0, 8.3, 9.3, 7.9, 8.6])


def compute_e_value(scores, threshold, minimum=0):
    ratios = (np.asarray(scores) - minimum) / (threshold - minimum)
    return np.mean([np.prod(1 - bet + bet * ratios) for bet in np.linspace(0.1, 1, 10)])


@pytest.mark.parametrize(
    ("expect", "expected"),
    [("A > 9.5", "supported"), ("A < 9.5", "refuted"), ("A > 10.3", "inconclusive")],
)
def test_a_threshold_without_bounds_is_a_sign_test_of_the_median(tmp_path, expect, expected):
    verdict = verify_claim(tmp_path, {"A": A}, expect)
    reference = stats.quantile_test(A, q=float(expect[4:]))
    assert (verdict.verdict, verdict.estimate) == (expected, pytest.approx(np.median(A)))
    assert verdict.p == pytest.approx(reference.pvalue)
    assert (verdict.low, verdict.high) == tuple(reference.confidence_interval())
    assert verdict.reason.startswith("median")
    assert verdict.finding.startswith("median of A")
    assert create_verdict_table([verdict]).rows[0][3].startswith("median")


def test_five_runs_without_a_failure_do_not_pass_a_threshold(tmp_path):
    scores = {"A": [0.99, 1.0, 0.98, 0.995, 0.985]}
    for bounds in (None, [0, 1]):
        verdict = verify_claim(tmp_path, scores, {"expect": "A > 0.95", "bounds": bounds})
        assert verdict.verdict == "inconclusive"


def test_a_score_equal_to_the_limit_counts_for_neither_side(tmp_path):
    assert verify_claim(tmp_path, {"A": [500] * 5 + [501] * 7}, "A > 500").p == pytest.approx(
        2 * stats.binom.sf(6, 12, 0.5)
    )
    claim = {"expect": "A ~ B", "margin": 0.1}  # in floating point, 0.3 - 0.2 is below 0.1
    assert verify_claim(tmp_path, {"A": [0.3] * 12, "B": [0.2] * 12}, claim).p == 1


@pytest.mark.parametrize(
    ("margin", "expected", "expected_p"),
    [
        (3.5, "supported", stats.binom.sf(10, 12, 0.5)),
        (2.5, "inconclusive", stats.binom.sf(7, 12, 0.5)),
        (1, "refuted", 2 * stats.binom.sf(10, 12, 0.5)),
    ],
)
def test_equivalence_without_bounds_tests_the_median_difference(
    tmp_path, margin, expected, expected_p
):
    verdict = verify_claim(tmp_path, {"A": A, "B": B}, {"expect": "A ~ B", "margin": margin})
    assert (verdict.verdict, verdict.p) == (expected, pytest.approx(expected_p))
    assert verdict.estimate == pytest.approx(np.median(A - B))


def test_equivalence_on_separate_seeds_combines_the_intervals_of_both_medians(tmp_path):
    scores = {"A": A, "B": dict(enumerate(B, 100))}
    verdict = verify_imported_claim(tmp_path, scores, {"expect": "A ~ B", "margin": 4.5})
    a, b = (stats.quantile_test(values).confidence_interval(0.975) for values in (A, B))
    assert (verdict.low, verdict.high) == pytest.approx((a.low - b.high, a.high - b.low))
    # The second-highest A minus the second-lowest B is the widest difference below 4.5.
    assert verdict.p == pytest.approx(2 * stats.binom.sf(10, 12, 0.5), rel=1e-5)
    assert verdict.verdict == "supported"


def test_the_e_value_of_a_worked_example():
    p = BettingTest(np.array([1, 1, 0, 1, 0.8]), 0).compute_p_value(0.5)
    assert 1 / p == pytest.approx(1.597179)


@pytest.mark.parametrize(("threshold", "seed_count"), [(0.5, 8), (0.8, 23), (0.9, 48), (0.95, 99)])
def test_perfect_success_passes_a_threshold_at_a_known_seed_count(tmp_path, threshold, seed_count):
    too_few, enough = (
        verify_claim(tmp_path, {"A": [1] * count}, f"A > {threshold}", column="success")
        for count in (seed_count - 1, seed_count)
    )
    assert (too_few.verdict, enough.verdict) == ("inconclusive", "supported")
    assert f"about {seed_count} held-out seeds" in too_few.reason


def test_a_threshold_with_bounds_is_a_betting_test_of_the_mean(tmp_path):
    verdict = verify_claim(tmp_path, {"A": A}, {"expect": "A < 14", "bounds": [5, 15]})
    assert (verdict.verdict, verdict.estimate) == ("supported", pytest.approx(A.mean()))
    assert verdict.p == pytest.approx(2 / compute_e_value(-A, -14, -15))
    low = optimize.brentq(lambda threshold: compute_e_value(A, threshold, 5) - 40, 6, 11)
    assert verdict.low == pytest.approx(low)
    assert "median" not in verdict.reason + verdict.finding


def test_equivalence_with_bounds_is_a_betting_test_of_the_differences(tmp_path):
    claim = {"expect": "A ~ B", "margin": 5, "bounds": [7, 13]}
    verdict = verify_claim(tmp_path, {"A": A, "B": B}, claim)
    assert verdict.verdict == "supported"
    assert verdict.p == pytest.approx(1 / compute_e_value(B - A, -5, -6))


@pytest.mark.parametrize("bounds", [None, [0, 13]])
def test_the_uncertainty_of_a_published_score_is_included(tmp_path, bounds):
    def verify_published(arguments):
        claim = {"expect": f"A > published({arguments})", "bounds": bounds}
        return verify_claim(tmp_path, {"A": np.tile(A, 3)}, claim)

    assert verify_published("2, 1, 10").verdict == "supported"
    assert verify_published("9, 0.1, 1000").verdict == "supported"
    assert verify_published("9, 3, 5").verdict == "inconclusive"
    assert verify_published("12.9, 0.1, 1000").verdict == "refuted"
    assert "5 published runs, got 3" in verify_published("1, 2, 3").reason


def test_skewed_runs_do_not_exceed_their_own_published_summary(tmp_path):
    scores = np.array([1.0] * 80 + [0.1] * 20)
    expect = f"A > published({scores.mean()}, {scores.std(ddof=1)}, 100)"
    assert verify_claim(tmp_path, {"A": scores}, expect).verdict == "inconclusive"


def test_a_summary_is_never_more_significant_than_its_runs():
    scores = np.random.default_rng(0).beta(2, 0.5, (500, 8))
    summary = create_summary_betting_test(scores.mean(-1), scores.std(-1, ddof=1), 8, 0)
    summary_p = summary.compute_p_value(0.4)
    assert (summary_p >= BettingTest(scores, 0).compute_p_value(0.4)).all()
    assert np.median(summary_p) < 0.05


@pytest.mark.parametrize(
    ("claim", "column", "message"),
    [
        ({"expect": "A > B", "bounds": [0, 12]}, "eval_return", "declared.*got 12.5 for A.*seed 3"),
        ({"expect": "every B > 0", "bounds": [8, 12]}, "eval_return", "got 7.7 for B on E, seed 2"),
        ({"expect": "A > 0.5"}, "success", r"built-in bounds \[0, 1\], got 10.2"),
        ({"expect": "A > published(93, 5, 5)"}, "success", "published mean must be within"),
        *(
            ({"expect": "A > 1", "bounds": bounds}, "eval_return", r"must be \[low, high\]")
            for bounds in ([1, 1], [2, 1], [0], 5, [False, True], [0, float("inf")], "0, 1")
        ),
    ],
)
def test_invalid_bounds_are_an_error(tmp_path, claim, column, message):
    with pytest.raises(InputError, match=rf"study.yaml, line \d+: claims\.0\..*{message}"):
        verify_claim(tmp_path, {"A": A, "B": B}, claim, column=column)


def test_declared_bounds_replace_the_built_in_ones(tmp_path):
    claim = {"expect": "A > 5", "bounds": [0, 100]}
    assert verify_claim(tmp_path, {"A": A}, claim, column="success").verdict == "supported"
