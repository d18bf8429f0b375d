"""Claims with a pattern, claims passed as a list, and the differences that tables show."""

import numpy as np
import pytest
from scipy import stats

from qablate.analysis.data.study import load
from qablate.analysis.expressions import Column
from qablate.analysis.inference.claims import parse_claims
from qablate.analysis.inference.contributions import compute_contributions, find_best_arms
from qablate.analysis.inference.verdicts import group_by_claim, verify
from qablate.errors import InputError
from tests.analysis.studies import write_manifest, write_scored_study

MEANS = {"Full": 3, "w/o X": 0, "w/o Y": 2.9, "Base": 1}
SCORES = {
    arm: np.random.default_rng(index).normal(mean, 1, 12).tolist()
    for index, (arm, mean) in enumerate(MEANS.items())
}
METRIC = Column("eval_return")


def parse_weights(directory, expect):
    arms = {name: {} for name in ["Full", "w/o X", "w/o Y", "A*", "A*B", "[a]?", "ab"]}
    manifest = write_manifest(directory, claims=[{"expect": expect}], arms=arms)
    return [list(h.weights) for h in parse_claims(manifest, manifest.claims, manifest.source)]


@pytest.mark.parametrize(
    ("expect", "expected"),
    [
        ("Full > w/o *", [["Full", "w/o X"], ["Full", "w/o Y"]]),
        ("w/o * < w/o Y", [["w/o X", "w/o Y"]]),
        ("every * X > 0", [["w/o X"]]),
        ("A* > Full", [["A*", "Full"]]),
        ("`A*` > A**", [["A*", "A*B"]]),
        ("[a]* > 1", [["[a]?"]]),
    ],
)
def test_a_pattern_expands_to_the_matching_arms(tmp_path, expect, expected):
    assert parse_weights(tmp_path, expect) == expected


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ("Full > without *", "no other arm matches without"),
        ("Full > Fu*", "no other arm matches"),
        ("w/o * > *", "only one operand can be a pattern"),
        ("Full > `w/o *`", "unknown arm w/o"),
    ],
)
def test_an_invalid_pattern_is_located(tmp_path, expect, message):
    with pytest.raises(InputError, match=rf"line \d+: claims.0.expect: {message}"):
        parse_weights(tmp_path, expect)


def test_the_rows_of_a_pattern_are_one_corrected_family(tmp_path):
    verdicts = verify(write_scored_study(tmp_path, SCORES, "Full > *"))
    assert [verdict.claim for verdict in verdicts] == ["c0[w/o X]", "c0[w/o Y]", "c0[Base]"]
    assert len(group_by_claim(verdicts)) == 1
    p = [stats.ttest_rel(SCORES["Full"], SCORES[arm]).pvalue for arm in list(MEANS)[1:]]
    assert p[0] < p[2] < p[1]
    assert [v.p_adjusted for v in verdicts] == pytest.approx([3 * p[0], p[1], 2 * p[2]])


def test_verify_accepts_strings_and_mappings(tmp_path):
    claims = [
        "Full > Base",
        {"expect": "Full > Base", "margin": 9},
        {"expect": "Base > 0", "id": "a"},
    ]
    verdicts = verify(write_scored_study(tmp_path, SCORES), claims)
    assert [(verdict.claim, verdict.verdict) for verdict in verdicts[:2]] == [
        ("Full > Base in eval_return", "supported"),
        ("Full > Base in eval_return (2)", "refuted"),
    ]
    assert verdicts[2].claim == "a"
    assert [path.name for path in tmp_path.glob("verdicts*")] == ["verdicts-exploratory.csv"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: verify(path, "Full > Base"), r"pass one claim as \['Full > Base'\]"),
        (lambda path: verify(path, {"expect": "Full > Base"}), "must be a path, or a non-empty"),
        (lambda path: verify(path, []), "non-empty list"),
        (lambda path: verify(path, [3]), r"claims\[0\] must be a string"),
        (lambda path: verify(path, [{"expects": "Full > Base"}]), "did you mean expect"),
        (lambda path: verify(path, ["Full > 1", "Ful > 1"]), "claims.1.expect: unknown arm Ful"),
        (lambda path: verify([path]), "directory must be a path or a Study"),
        (lambda path: load(None), "directory must be a path or a Study, got None"),
        (lambda path: load(path).select(arms=3), "an arm must be selected by name, got 3"),
        (lambda path: load(path).read_details(3), "name must be a string, got 3"),
    ],
)
def test_a_wrong_argument_raises_input_error(tmp_path, call, message):
    with pytest.raises(InputError, match=message):
        call(write_scored_study(tmp_path, SCORES))


def test_contributions_are_paired_differences(tmp_path):
    effects = compute_contributions(load(write_scored_study(tmp_path, SCORES)), "E", METRIC, "Full")
    assert [effect.name for effect in effects] == list(MEANS)[1:]
    for name, estimate, low, high, _ in effects:
        expected = stats.ttest_rel(SCORES["Full"], SCORES[name]).confidence_interval()
        assert (low, high, estimate) == pytest.approx((*expected, np.mean(expected)))


def test_best_arms_are_corrected_for_the_number_of_arms(tmp_path):
    noise = np.tile([-1.0, 1.0], 5)
    scores = {"Best": [5.0] * 10, "Near": (4.2 + noise).tolist(), "Far": (1 - noise).tolist()}
    assert 0.025 < stats.ttest_rel(scores["Best"], scores["Near"]).pvalue < 0.05
    study = load(write_scored_study(tmp_path, scores))
    assert find_best_arms(study, "E", METRIC) == ["Best", "Near"]
    assert find_best_arms(study, "E", METRIC, arms=["Near", "Best"]) == ["Best"]
    assert find_best_arms(study, "E", METRIC, maximize=False) == ["Far"]
