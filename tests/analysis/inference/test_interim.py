"""Verdicts of a study with interim analyses."""

import numpy as np
import pytest
from scipy import stats

from qablate.analysis.data.study import load
from qablate.analysis.expressions import Column
from qablate.analysis.inference.contributions import compute_contributions
from qablate.analysis.inference.verdicts import verify
from qablate.analysis.reporting.terminal import print_verdicts
from tests.analysis.studies import verify_claim, write_scored_study

DESIGN = {"seeds": 40, "interim_seeds": [10, 20]}
LEVELS = {10: 0.0125, 20: 0.0125, 40: 0.025}


def sample_scores(seed, **means):
    rng = np.random.default_rng(seed)
    return {arm: rng.normal(mean, 1, 40).tolist() for arm, mean in means.items()}


def truncate_scores(scores, seed_count):
    return {arm: values[:seed_count] for arm, values in scores.items()}


def decide_with_scipy(scores):
    """Return the verdict and seed count of `A > arm` for each other arm, by Holm's step-down."""
    undecided, outcomes = [arm for arm in scores if arm != "A"], {}
    for count, level in LEVELS.items():
        tests = {
            arm: stats.ttest_rel(scores["A"][:count], scores[arm][:count]) for arm in undecided
        }
        for arm in sorted(tests, key=lambda arm: tests[arm].pvalue):
            if tests[arm].pvalue >= level / len(undecided):
                break
            outcomes[arm] = "supported" if tests[arm].statistic > 0 else "refuted", count
            undecided.remove(arm)
    return outcomes | dict.fromkeys(undecided, ("inconclusive", 40))


def test_verdicts_and_intervals_match_scipy(tmp_path):
    seen = set()
    for seed in range(6):
        scores = sample_scores(seed, A=0, B=-2, C=-1, D=0.8, E=0)
        expected = decide_with_scipy(scores)
        for verdict in verify(write_scored_study(tmp_path, scores, "A > *", **DESIGN)):
            arm, count = verdict.hypothesis.matched_arm, verdict.n
            assert (verdict.verdict, count) == expected[arm]
            test = stats.ttest_rel(scores["A"][:count], scores[arm][:count])
            interval = test.confidence_interval(1 - LEVELS[count])
            assert (verdict.p, verdict.low, verdict.high) == pytest.approx((test.pvalue, *interval))
            assert ("used all 40" if count == 40 else f"stopped at {count} of 40") in verdict.reason
            seen.update(expected[arm])
    assert seen == {"supported", "refuted", "inconclusive", 10, 20, 40}


def test_later_and_unlisted_seeds_change_no_verdict(tmp_path):
    scores = truncate_scores(sample_scores(0, A=5, B=0), 10)
    verify(write_scored_study(tmp_path, scores, "A > B", **DESIGN))
    expected = (tmp_path / "verdicts.csv").read_text()
    study = load(tmp_path)
    assert not study.is_partial
    assert "10 of 40 seeds" in study.size_summary
    extended = {"A": scores["A"] + [None] * 35, "B": scores["B"] + [99.0] * 17}
    verify(write_scored_study(tmp_path, extended, "A > B", **DESIGN))
    assert (tmp_path / "verdicts.csv").read_text() == expected


def test_analyses_follow_the_manifest_order_of_seeds(tmp_path):
    scores = sample_scores(0, A=5, B=0)
    design = DESIGN | {"seeds": list(range(39, -1, -1))}
    verdict = verify_claim(tmp_path, scores, "A > B", **design)
    assert verdict.estimate == pytest.approx(np.mean(scores["A"][30:]) - np.mean(scores["B"][30:]))


def test_an_incomplete_analysis_decides_nothing(tmp_path):
    scores = {"A": [1, -1] * 5 + [9, 10] * 15, "B": [0] * 19}
    verdict = verify_claim(tmp_path, scores, "A > B", **DESIGN)
    assert (verdict.verdict, verdict.n) == ("inconclusive", 10)
    assert verdict.reason == "undecided at 10 seeds, and the analysis at 20 seeds lacks 1 run"
    assert load(tmp_path).notes[0] == "Partial study: 59 of 60 planned runs finished."


def test_a_study_that_ends_between_two_analyses_is_announced_as_partial(tmp_path, capsys):
    write_scored_study(tmp_path, {"A": [1, -1] * 5, "B": [0] * 10}, "A > B", **DESIGN)
    print_verdicts(load(tmp_path), verify(tmp_path))
    assert "Partial study: some claims need more seeds" in capsys.readouterr().out


def test_a_row_without_runs_stays_in_the_family(tmp_path):
    scores = truncate_scores(sample_scores(0, A=5, B=0), 10) | {"C": []}
    tested, untested = verify(write_scored_study(tmp_path, scores, "A > *", **DESIGN))
    assert tested.p_adjusted == pytest.approx(tested.p * 2 * 4, rel=1e-6, abs=0)
    assert np.isnan([untested.p, untested.p_adjusted]).all()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1] * 20, ("inconclusive", 20)),
        ([1] * 40, ("supported", 40)),
        ([1] * 14 + [0] * 26, ("refuted", 20)),
    ],
)
def test_every_is_refuted_early_but_supported_only_by_all_seeds(tmp_path, values, expected):
    verdict = verify_claim(tmp_path, {"A": values}, "every A > 0", **DESIGN)
    assert (verdict.verdict, verdict.n) == expected


def test_an_exact_test_uses_the_level_of_its_analysis(tmp_path):
    # With 9 of 10 above the threshold p is 0.021, which only a single analysis would accept.
    verdict = verify_claim(tmp_path, {"A": [0] + [2] * 39}, "A > 1", **DESIGN)
    assert verdict.n == 20
    assert verdict.p_adjusted == pytest.approx(stats.binomtest(1, 20).pvalue * 4)


def test_contributions_use_the_last_common_analysis(tmp_path):
    scores = sample_scores(0, A=5, B=0)
    scores["B"] = scores["B"][:20]
    study = load(write_scored_study(tmp_path, scores, "A > B", **DESIGN))
    (effect,) = compute_contributions(study, "E", Column("eval_return"), "A")
    interval = stats.ttest_rel(scores["A"][:20], scores["B"]).confidence_interval(1 - LEVELS[20])
    assert (effect.low, effect.high, effect.run_count) == pytest.approx((*interval, 20))
