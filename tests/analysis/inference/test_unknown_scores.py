"""A diverged or censored run causes neither support nor refutation in favor of its arm."""

import numpy as np
import pytest
from scipy import stats

from qablate.analysis.data.study import load
from qablate.analysis.expressions import Column
from qablate.analysis.inference.factorial import compute_effects
from qablate.analysis.inference.verdicts import verify
from qablate.analysis.plotting.presentation import create_presentation
from qablate.analysis.reporting.tables import create_score_table
from tests.analysis.studies import verify_claim, write_curve_study, write_scored_study

STABLE = [500, 496, 491, 499, 494, 500, 488, 497, 493, 498]
WEAK = [300, 320, 310, 290, 305, 315, 295, 285, 325, 302]
TIME_METRIC = "steps_to(eval_return >= 1)"


@pytest.mark.parametrize("bounds", [None, [0, 500]])
@pytest.mark.parametrize("finished", [[], [492, 499]])
@pytest.mark.parametrize(
    "claim",
    [
        {"expect": "f=1 ~ f=0", "margin": 25},
        {"expect": "f=1 ~ 490", "margin": 25},
        {"expect": "f=1 > 475"},
        {"expect": "f=1 < 475"},
        {"expect": "f=1 > published(400, 10, 100)"},
        {"expect": "f=1 < f=0", "margin": 100},
        {"expect": "effect(f) > -100"},
        {"expect": "effect(f) ~ 0", "margin": 25},
    ],
    ids=lambda claim: claim["expect"],
)
def test_a_claim_that_depends_on_diverged_runs_is_inconclusive(tmp_path, claim, finished, bounds):
    scores = {"f=0": STABLE, "f=1": finished + [None] * (10 - len(finished))}
    verdict = verify_claim(tmp_path, scores, claim | {"bounds": bounds}, factors={"f": [0, 1]})
    assert verdict.verdict == "inconclusive"
    assert "diverged runs" in verdict.reason


def test_diverged_runs_produce_no_interaction_or_trend(tmp_path):
    # Imputing the lowest score would make b appear to help less where a is true.
    scores = {"a=0,b=0": WEAK, "a=0,b=1": STABLE, "a=1,b=0": [None] * 10, "a=1,b=1": WEAK[::-1]}
    factors = {"a": [0, 1], "b": [0, 1]}
    verdict = verify_claim(tmp_path, scores, "interaction(a, b) < 0", factors=factors)
    assert verdict.verdict == "inconclusive"
    assert compute_effects(load(tmp_path), "E", Column("eval_return"))[-1].high == np.inf
    scores = {"f=0": WEAK, "f=1": WEAK, "f=2": WEAK, "f=3": [None] * 10, "f=4": STABLE}
    verdict = verify_claim(tmp_path, scores, "effect(f) > 0", factors={"f": [0, 1, 2, 3, 4]})
    assert verdict.verdict == "inconclusive"


@pytest.mark.parametrize(("expect", "expected"), [("A > B", "supported"), ("B > A", "refuted")])
def test_a_diverged_arm_loses_a_comparison(tmp_path, expect, expected):
    verdict = verify_claim(tmp_path, {"A": STABLE, "B": [None] * 10}, expect)
    reference = stats.ttest_1samp(STABLE, min(STABLE))
    assert (verdict.verdict, verdict.p) == (expected, pytest.approx(reference.pvalue))
    study = load(tmp_path)
    assert create_score_table(study, create_presentation(study)).rows[1][-1] == "488 (10 imputed)"


@pytest.mark.parametrize(("diverged_count", "expected"), [(1, "supported"), (3, "inconclusive")])
def test_an_arm_with_diverged_runs_must_also_win_the_sign_test(tmp_path, diverged_count, expected):
    scores = {"A": STABLE[diverged_count:] + [None] * diverged_count, "B": WEAK}
    verdict = verify_claim(tmp_path, scores, "A > B")
    assert verdict.verdict == expected
    assert verdict.p == pytest.approx(stats.binomtest(diverged_count, 10).pvalue)


def test_with_bounds_a_diverged_run_scores_the_lower_bound(tmp_path):
    scores = {"A": [*STABLE[:9], None], "B": WEAK}
    verdict = verify_claim(tmp_path, scores, {"expect": "A > B", "bounds": [0, 500]})
    assert verdict.p == pytest.approx(stats.ttest_rel([*STABLE[:9], 0], WEAK).pvalue)


@pytest.mark.parametrize("bounds", [None, [0, 1]])
def test_divergence_never_lowers_the_p_value_of_an_exact_claim(tmp_path, bounds):
    rng = np.random.default_rng(0)
    scores = {arm: rng.uniform(0.7, 1, 30).tolist() for arm in "AB"}
    claims = [{"expect": "A > 0.5"}, {"expect": "A ~ B", "margin": 0.4}]
    claims = [claim | {"bounds": bounds} for claim in claims]
    p_values = []
    for seeds in rng.permutation(30)[:16].reshape(8, 2):
        p_values.append(
            [verdict.p for verdict in verify(write_scored_study(tmp_path, scores, *claims))]
        )
        scores["A"] = [None if seed in seeds else x for seed, x in enumerate(scores["A"])]
    assert (np.diff(p_values, axis=0) >= 0).all()
    assert max(p_values[0]) < 0.05 < min(p_values[-1])


def create_curve(first_success, length=60):
    """Return a curve that reaches 1 at step 100 * first_success, unless it ends earlier."""
    return [int(point >= first_success) for point in range(1, length + 1)]


def verify_times(directory, curves, *claims):
    claims = [{"metric": TIME_METRIC} | claim for claim in claims]
    return verify(write_curve_study(directory, curves, *claims))


def test_one_short_run_does_not_make_different_times_equivalent(tmp_path):
    fast = [create_curve(7 + seed % 3) for seed in range(10)]
    slow = [create_curve(50 + seed % 4) for seed in range(9)] + [create_curve(99, length=8)]
    equivalence, comparison = verify_times(
        tmp_path,
        {"Fast": fast, "Slow": slow},
        {"expect": "Fast ~ Slow", "margin": 100},
        {"expect": "Fast < Slow"},
    )
    assert (equivalence.verdict, comparison.verdict) == ("refuted", "supported")
    assert "censored runs (Slow: 1)" in equivalence.reason


def test_a_short_censored_run_does_not_hide_the_slow_runs_of_its_arm(tmp_path):
    bimodal = [create_curve(1 + 58 * (seed % 2)) for seed in range(19)] + [create_curve(99, 8)]
    constant = [create_curve(10)] * 20
    (verdict,) = verify_times(tmp_path, {"A": bimodal, "B": constant}, {"expect": "A < B"})
    assert verdict.verdict == "refuted"


@pytest.mark.parametrize("bounds", [None, [0, 6000]])
def test_runs_that_never_reach_the_threshold_only_show_a_longer_time(tmp_path, bounds):
    curves = {"A": [create_curve(57 + seed % 3) for seed in range(20)]}
    curves["B"] = curves["C"] = [create_curve(99)] * 20
    expected = {
        ("A ~ B", 1000): "inconclusive",
        ("B ~ C", 1000): "inconclusive",
        ("A < B", 1000): "inconclusive",
        ("B < 9000", None): "inconclusive",
        ("every B < 9000", None): "inconclusive",
        ("A < B", None): "supported",
        ("B > 3000", None): "supported",
        ("every B < 3000", None): "refuted",
    }
    claims = [{"expect": expect, "margin": margin, "bounds": bounds} for expect, margin in expected]
    verdicts = verify_times(tmp_path, curves, *claims)
    assert [verdict.verdict for verdict in verdicts] == list(expected.values())
