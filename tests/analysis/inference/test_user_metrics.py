"""Claims on the columns that `metrics` and `eval_variants` add."""

import numpy as np
import pytest
from scipy import stats

from qablate.analysis.data.metrics import get_headline_metrics
from qablate.analysis.data.study import load
from qablate.analysis.expressions import Column
from qablate.analysis.inference.claims import validate_claims
from qablate.analysis.inference.contributions import find_best_arms
from qablate.analysis.inference.verdicts import verify
from qablate.errors import InputError
from tests.analysis.studies import verify_claim, write_csv, write_manifest, write_scored_study

ENVS = {"E": {"metrics": {"Latency": "mean"}, "eval_variants": {"heavy": {}}}}
LOW = np.random.default_rng(0).uniform(1, 2, 20).tolist()
HIGH = np.random.default_rng(1).uniform(5, 6, 20).tolist()


@pytest.mark.parametrize(
    "metric",
    ["latency", "latency_heavy", "success_heavy", "steps_to(Latency <= 2)", "mean(latency)"],
)
def test_a_claim_needs_its_column_on_each_of_its_environments(tmp_path, metric):
    claim = {"expect": "dqn > 0", "metric": metric}
    validate_claims(write_manifest(tmp_path, claims=[claim | {"env": "E"}], envs=ENVS | {"F": {}}))
    with pytest.raises(InputError, match="is not measured for dqn on F"):
        validate_claims(write_manifest(tmp_path, claims=[claim], envs=ENVS | {"F": {}}))


@pytest.mark.parametrize("column", ["latency", "latency_heavy"])
@pytest.mark.parametrize(("own", "other", "worst"), [(LOW, HIGH, 10), (HIGH, LOW, 0)])
def test_a_diverged_run_takes_the_bound_that_opposes_the_verdict(
    tmp_path, column, own, other, worst
):
    claim = {"expect": "A < B", "bounds": [0, 10]}
    scores = {"A": [*own[:-1], None], "B": other}
    verdict = verify_claim(tmp_path, scores, claim, column=column, envs=ENVS)
    assert verdict.verdict == ("supported" if own is LOW else "refuted")
    assert verdict.p == pytest.approx(
        stats.ttest_rel([*own[:-1], worst], other).pvalue, rel=1e-6, abs=0
    )


@pytest.mark.parametrize(("own", "other", "expect"), [(LOW, HIGH, "A < B"), (HIGH, LOW, "A > B")])
@pytest.mark.parametrize(("diverged_count", "expected"), [(1, "supported"), (7, "inconclusive")])
def test_without_bounds_a_diverged_run_loses_the_sign_test(
    tmp_path, own, other, expect, diverged_count, expected
):
    scores = {"A": [None] * diverged_count + own[diverged_count:], "B": other}
    verdict = verify_claim(tmp_path, scores, expect, column="latency", envs=ENVS)
    assert verdict.verdict == expected
    assert verdict.p == pytest.approx(stats.binomtest(diverged_count, 20).pvalue)
    worst = (max if own is LOW else min)(other)
    imputed = [worst] * diverged_count + own[diverged_count:]
    assert verdict.estimate == pytest.approx(np.mean(imputed) - np.mean(other))


@pytest.mark.parametrize(("maximize", "finished"), [(True, 6), (False, 5)])
def test_divergence_does_not_make_an_arm_the_best(tmp_path, maximize, finished):
    scores = {"A": [None] * 19 + [finished], "B": HIGH}
    study = load(write_scored_study(tmp_path, scores, column="latency", envs=ENVS))
    assert find_best_arms(study, "E", Column("latency"), maximize)[0] == "B"


def test_a_variant_of_a_score_is_a_score(tmp_path):
    scores = {"A": HIGH, "B": [None] * 20}
    verdict = verify_claim(tmp_path, scores, "A > B", column="eval_return_heavy", envs=ENVS)
    assert verdict.p == pytest.approx(stats.ttest_1samp(HIGH, min(HIGH)).pvalue, rel=1e-6, abs=0)
    assert get_headline_metrics(load(tmp_path)) == {Column("eval_return_heavy"): ["E"]}
    verdict = verify_claim(tmp_path, {"A": [1] * 20}, "A > 0.5", column="success_heavy", envs=ENVS)
    assert (verdict.verdict, verdict.statistic) == ("supported", "mean")


def test_curve_metrics_skip_empty_cells(tmp_path):
    metrics = ["mean(latency)", "mean(latency, step <= 400)", "steps_to(latency <= 3)"]
    claims = [{"expect": "every A > 0", "metric": metric} for metric in metrics]
    write_scored_study(tmp_path, {"A": [2]}, *claims, column="Latency", envs=ENVS)
    points = {100: 10, 200: None, 400: 2}
    key = {"env": "E", "arm": "A", "seed": 0}
    rows = [key | {"step": step, "Latency": value} for step, value in points.items()]
    write_csv(tmp_path / "curves.csv", rows)
    assert [verdict.estimate for verdict in verify(tmp_path)] == [6, 4, 400]


def test_text_in_a_metric_column_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"line 2.*slow"):
        load(write_scored_study(tmp_path, {"A": ["slow"]}, column="latency", envs=ENVS))
