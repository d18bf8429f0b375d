"""Expected values come from scipy.stats, or from worked examples."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from qablate.analysis.inference.statistics import apply_holm_correction
from qablate.analysis.inference.verdicts import verify
from qablate.errors import InputError
from tests.analysis.studies import (
    SPECIAL_NAMES,
    verify_claim,
    verify_imported_claim,
    write_curve_study,
    write_scored_study,
)

A = [10.2, 11.9, 9.4, 12.5, 10.8, 11.1, 9.9, 12.0]
B = [8.1, 8.9, 7.7, 9.6, 8.4, 8.8, 9.1, 8.0]
SIMILAR_TO_B = [8.9, 8.1, 9.6, 7.7, 8.8, 8.4, 8.0, 9.9]


def assert_matches_scipy(verdict, test):
    assert (verdict.low, verdict.high) == pytest.approx(tuple(test.confidence_interval()))
    assert verdict.p == pytest.approx(test.pvalue)


@pytest.mark.parametrize(
    ("expect", "expected", "test"),
    [
        ("A > B", "supported", stats.ttest_rel(A, B)),
        ("A < B", "refuted", stats.ttest_rel(A, B)),
        ("B < A", "supported", stats.ttest_rel(B, A)),
        ("C > B", "inconclusive", stats.ttest_rel(SIMILAR_TO_B, B)),
    ],
)
def test_a_directional_claim_is_a_two_sided_paired_t_test(tmp_path, expect, expected, test):
    verdict = verify_claim(tmp_path, {"A": A, "B": B, "C": SIMILAR_TO_B}, expect)
    assert (verdict.verdict, verdict.n) == (expected, 8)
    assert_matches_scipy(verdict, test)


@pytest.mark.parametrize("expect", ["A > B", "B < A"])
@pytest.mark.parametrize(
    ("margin", "expected"), [(1, "supported"), (2.2, "inconclusive"), (4, "refuted")]
)
def test_a_margin_shifts_the_threshold(tmp_path, expect, margin, expected):
    verdict = verify_claim(tmp_path, {"A": A, "B": B}, {"expect": expect, "margin": margin})
    assert (verdict.verdict, verdict.p) == (
        expected,
        pytest.approx(stats.ttest_rel(np.subtract(A, margin), B).pvalue),
    )
    assert abs(verdict.estimate) == pytest.approx(2.4)


def shift_seeds(scores, first_seed):
    return dict(enumerate(scores, first_seed))


def test_arms_without_shared_seeds_get_welchs_test(tmp_path):
    verdict = verify_imported_claim(tmp_path, {"A": A, "B": shift_seeds(B, 100)}, "A > B")
    assert_matches_scipy(verdict, stats.ttest_ind(A, B, equal_var=False))


def test_scores_are_paired_by_seed_not_by_row(tmp_path):
    reversed_rows = dict(reversed(shift_seeds(B, 0).items()))
    verdict = verify_claim(tmp_path, {"A": A, "B": reversed_rows}, "A > B")
    assert_matches_scipy(verdict, stats.ttest_rel(A, B))


def test_partly_shared_seeds_include_the_covariance_of_the_shared_ones(tmp_path):
    verdict = verify_imported_claim(tmp_path, {"A": A, "B": shift_seeds(B, 3)}, "A > B")
    shared_products = (A - np.mean(A))[3:] @ (B - np.mean(B))[:5]
    variance = stats.sem(A) ** 2 + stats.sem(B) ** 2 - 2 * shared_products / (8 * 7)
    expected = stats.t.interval(0.95, 7, 2.4, np.sqrt(variance))
    assert (verdict.low, verdict.high) == pytest.approx(expected)


@pytest.mark.parametrize("first_seed", [0, 3, 100])
@pytest.mark.parametrize("claim", ["effect(a) > 0", {"expect": "effect(a) ~ 0", "margin": 5}])
def test_an_inert_factor_changes_no_result(tmp_path, claim, first_seed):
    results = []
    for levels in ([1], [1, 2, 3, 4]):
        scores = {f"a=true,b={level}": A for level in levels}
        scores |= {f"a=false,b={level}": shift_seeds(B, first_seed) for level in levels}
        factors = {"a": [False, True], "b": levels}
        verdict = verify_imported_claim(tmp_path, scores, claim, factors=factors)
        results.append((verdict.estimate, verdict.low, verdict.high, verdict.p))
    assert results[1] == pytest.approx(results[0])


@pytest.mark.parametrize(("difference", "expected_p"), [(0.1, 2 / 2**8), (0, 1)])
def test_a_constant_difference_gets_the_sign_flip_test(tmp_path, difference, expected_p):
    verdict = verify_claim(tmp_path, {"A": np.add(B, difference), "B": B}, "A > B")
    assert verdict.p == expected_p


def test_unequal_arms_must_pass_the_pooled_test_too(tmp_path):
    stable, mixed = [1.0, 1.01, 0.99, 1.0, 1.02], [1.0] * 24 + [0.1] * 6
    verdict = verify_claim(tmp_path, {"A": stable, "B": mixed}, "A > B", seeds=5)
    assert stats.ttest_ind(stable, mixed, equal_var=False).pvalue < 0.05
    assert (verdict.verdict, verdict.p) == (
        "inconclusive",
        pytest.approx(stats.ttest_ind(stable, mixed).pvalue),
    )


def test_many_tests_on_few_runs_use_conservative_degrees_of_freedom(tmp_path):
    (tmp_path / "provenance.json").write_text('{"imported": []}')
    scores = {"A": A, "B": shift_seeds(B, 100)}
    at_limit, above_limit = (
        verify(write_scored_study(tmp_path, scores, *["A > B"] * n))[0] for n in (20, 21)
    )
    welch = stats.ttest_ind(A, B, equal_var=False)
    assert at_limit.p == pytest.approx(welch.pvalue)
    assert above_limit.p == pytest.approx(2 * stats.t.sf(welch.statistic, 7))


def test_holm_correction_of_a_worked_example():
    adjusted = apply_holm_correction([0.04, np.nan, 0.01, 0.03, 0.6])
    assert adjusted == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)


def test_the_reason_reports_significance_before_correction(tmp_path):
    assert 0.025 < stats.ttest_1samp(A, 10).pvalue < 0.05
    scores = {"A": A, "B": [10] * 8, "C": [11] * 8}
    first, _, every = verify(write_scored_study(tmp_path, scores, "A > B", "A > C", "every A > 0"))
    assert (first.verdict, first.p_adjusted) == ("inconclusive", pytest.approx(2 * first.p))
    assert "supported before Holm's correction" in first.reason
    assert np.isnan(every.p)


def test_an_inconclusive_verdict_gives_the_required_seed_count(tmp_path):
    differences = stats.zscore(A, ddof=1) + 0.5
    reason = verify_claim(tmp_path, {"A": B + differences, "B": B}, "A > B").reason
    assert (
        "about 34 held-out seeds" in reason
    )  # the standard value for paired d = 0.5 and 80% power
    scores = {"A": np.add(B, 0.5 * np.std(B, ddof=1)), "B": shift_seeds(B, 100)}
    reason = verify_imported_claim(tmp_path, scores, "A > B").reason
    assert "about 64 held-out seeds" in reason  # Cohen's table for two samples
    scores = {"A": B + differences - 0.499, "B": B}
    assert "more than 10,000" in verify_claim(tmp_path, scores, "A > B").reason


@pytest.mark.parametrize(
    ("scores", "manifest_fields", "reason"),
    [
        ({"A": A[:4], "B": B[:4]}, {}, "at least 5 runs"),
        ({"A": A[:1], "B": B[:1]}, {}, "at least 5 runs"),
        ({"A": A, "B": B[:7]}, {}, "1 planned run missing"),
        ({"A": A, "B": []}, {}, "8 planned runs missing"),
        ({"A": A, "B": B}, {"seeds": "100..107"}, "16 planned runs missing"),
        ({"A": [500.0] * 7, "B": [0.1] * 7}, {}, "zero variance"),
        ({"A": [0.3, 0.1 + 0.2] * 4, "B": [0.2] * 8}, {}, "zero variance"),
        ({"A": A, "B": [*B[:7], ""]}, {}, r"no value of eval_return \(B: 1\)"),
        ({"A": [None] * 5, "B": [None] * 5}, {}, "no value"),
        ({"A": A, "B": [*B[:7], None]}, {"column": "leakage"}, r"no value.*diverged runs \(B: 1\)"),
    ],
)
def test_insufficient_data_is_inconclusive_without_a_p_value(
    tmp_path, scores, manifest_fields, reason
):
    verdict = verify_claim(tmp_path, scores, "A > B", **manifest_fields)
    assert verdict.verdict == "inconclusive"
    assert re.search(reason, verdict.reason)
    assert np.isnan(verdict.p)


def test_one_arm_at_a_ceiling_can_still_be_tested(tmp_path):
    verdict = verify_claim(tmp_path, {"A": [20.0] * 8, "B": B}, "A > B")
    assert (verdict.verdict, verdict.p) == (
        "supported",
        pytest.approx(stats.ttest_1samp(B, 20).pvalue),
    )


def test_divergence_is_itself_a_metric(tmp_path):
    scores = {"A": [None] * 6 + [1, 1], "B": B}
    verdict = verify_claim(tmp_path, scores, {"expect": "A > B", "metric": "diverged"})
    assert (verdict.verdict, verdict.estimate) == ("supported", 0.75)


@pytest.mark.parametrize(
    ("values", "expect", "expected", "worst"),
    [
        ([0, 1e-9], "every A < 1e-6", "supported", 1e-9),
        ([0, 1e-6], "every A < 1e-6", "refuted", 1e-6),
        ([0, 1e-6], "every A <= 1e-6", "supported", 1e-6),
        ([0, -2], "every A == 0", "refuted", -2),
        ([3, 2], "every A > 1", "supported", 2),
        ([3, None], "every A > 1", "inconclusive", 3),
        ([3, ""], "every A > 1", "inconclusive", 3),
        ([3], "every A > 1", "inconclusive", 3),
        ([0], "every A > 1", "refuted", 0),
    ],
)
def test_every_requires_each_planned_run_to_satisfy_the_claim(
    tmp_path, values, expect, expected, worst
):
    verdict = verify_claim(tmp_path, {"A": values}, expect, seeds=2)
    assert (verdict.verdict, verdict.estimate) == (expected, worst)


def test_effects_and_interactions_are_contrasts_of_arm_means(tmp_path):
    means = {"a=false,b=x": 1, "a=false,b=y": 2, "a=true,b=x": 4, "a=true,b=y": 9}
    scores = {arm: np.roll([-2, -1, 0, 1, 2], mean) + mean for arm, mean in means.items()}
    claims = ["effect(a) > 0", "effect(b) < 0", "interaction(a, b) > 0"]
    a, b, interaction = verify(
        write_scored_study(tmp_path, scores, *claims, factors={"a": [True, False], "b": ["x", "y"]})
    )
    assert [v.estimate for v in (a, b, interaction)] == pytest.approx([5, 3, 4])
    assert [v.verdict for v in (a, b, interaction)] == ["supported", "refuted", "supported"]
    assert_matches_scipy(
        interaction, stats.ttest_1samp(np.dot([1, -1, -1, 1], list(scores.values())), 0)
    )


@pytest.mark.parametrize(("term", "scale"), [("f", lambda x: x), ("log(f)", np.log10)])
def test_a_numeric_factor_gives_a_least_squares_trend(tmp_path, term, scale):
    levels, arms = [64, 1, 4], [A, B, SIMILAR_TO_B]
    scores = {f"f={level}": values for level, values in zip(levels, arms, strict=True)}
    verdict = verify_claim(tmp_path, scores, f"effect({term}) > 0", factors={"f": levels})
    line = stats.linregress(scale(np.repeat(levels, 8)), np.concatenate(arms))
    assert (verdict.verdict, verdict.estimate) == ("supported", pytest.approx(line.slope))


def test_a_curve_mean_stops_at_its_limit_and_never_extrapolates(tmp_path):
    curves = {"A": [[a - 1, a + 1, 0] for a in A], "B": [[b, b, 99] for b in B]}
    claims = [
        {"expect": "A > B", "metric": f"mean(eval_return, step <= {n})"} for n in (250, 400, 50)
    ]
    early, late, empty = verify(write_curve_study(tmp_path, curves, *claims))
    assert_matches_scipy(early, stats.ttest_rel(A, B))
    assert late.verdict == empty.verdict == "inconclusive"


def test_rows_without_the_metric_have_no_weight_in_a_curve_mean(tmp_path):
    claim = {"expect": "every A == 300", "metric": "mean(eval_return, step <= 400)"}
    (verdict,) = verify(write_curve_study(tmp_path, {"A": [["", 100, "", 500]]}, claim))
    assert (verdict.verdict, verdict.estimate) == ("supported", 300)


def test_verdicts_do_not_depend_on_the_order_of_rows_or_claims(tmp_path):
    scores = {"A": A, "B": B, "C": SIMILAR_TO_B}
    claims = [{"id": text, "expect": text} for text in ("A > B", "C > B", "A > 10", "B < A")]
    verify(write_scored_study(tmp_path / "one", scores, *claims))
    runs = write_scored_study(tmp_path / "other", scores, *claims[::-1]) / "runs.csv"
    pd.read_csv(runs).sample(frac=1, random_state=0).to_csv(runs, index=False)
    verify(tmp_path / "other")
    first, second = (
        (tmp_path / name / "verdicts.csv").read_text().splitlines() for name in ("one", "other")
    )
    assert first[0] == "claim,env,verdict,estimate,low,high,p,p_adjusted,n,reason"
    assert first[1:] == second[:0:-1]


def test_special_names_are_tested_and_written_as_text(tmp_path):
    claims = [{"id": name, "expect": f"`{name}` > 0"} for name in SPECIAL_NAMES]
    verdicts = verify(write_scored_study(tmp_path, dict.fromkeys(SPECIAL_NAMES, A * 2), *claims))
    assert [verdict.verdict for verdict in verdicts] == ["supported"] * len(SPECIAL_NAMES)
    assert "\n'=x,E,supported" in (tmp_path / "verdicts.csv").read_text("utf-8")


def test_exploratory_claims_do_not_change_verdicts_csv(tmp_path):
    verify(write_scored_study(tmp_path, {"A": A, "B": B}, "A > B"))
    original = (tmp_path / "verdicts.csv").read_text()
    (tmp_path / "more.yaml").write_text("- {id: x, metric: eval_return, expect: A < B}")
    (verdict,) = verify(tmp_path, tmp_path / "more.yaml")
    assert (verdict.verdict, verdict.reason[:11]) == ("refuted", "exploratory")
    assert (tmp_path / "verdicts.csv").read_text() == original
    assert "refuted" in (tmp_path / "verdicts-exploratory.csv").read_text()


def test_a_metric_that_the_runs_lack_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"runs\.csv has no numeric column regret"):
        verify_claim(tmp_path, {"A": A}, {"expect": "A > 0", "metric": "regret"})


@pytest.mark.parametrize(
    "metric", ["success", "mean(success, step <= 100)", "steps_to(success >= 1)"]
)
@pytest.mark.parametrize("expect", ["A > B", "A > 0.5", "every A > 0.5"])
def test_success_that_no_run_reported_is_inconclusive(tmp_path, metric, expect):
    curves = {"A": [[a] for a in A], "B": [[b] for b in B]}
    claim = {"expect": expect, "metric": metric}
    absent, second = verify(write_curve_study(tmp_path, curves, claim, "A > B"))
    assert (absent.verdict, second.verdict) == ("inconclusive", "supported")
    assert "no value" in absent.reason
