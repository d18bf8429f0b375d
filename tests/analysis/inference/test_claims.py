import subprocess
import sys

import pytest

from qablate.analysis.inference.claims import parse_claims, validate_claims
from qablate.errors import InputError
from tests.analysis.studies import write_manifest

FACTORS = {"double": [True, False], "critic": ["a", "b", "c"], "env.decoys": [0, 4], "gamma": [0.9]}


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ({"expect": "MPDQN > P-DQN"}, "unknown arm MPDQN; did you mean MP-DQN"),
        ({"expect": "MP-DQN beats P-DQN"}, "cannot parse"),
        ({"expect": "MP-DQN > P-DQN > 0"}, "cannot parse"),
        ({"expect": "MP-DQN >"}, "lacks an operand of >"),
        ({"expect": "MP-DQN >= P-DQN"}, "must be <, > or ~, got >="),
        ({"expect": "MP-DQN > MP-DQN"}, "MP-DQN on both sides"),
        ({"expect": "MP-DQN > 1e999"}, "finite number, got 1e999"),
        ({"expect": "1 > MP-DQN"}, "write `1`"),
        ({"expect": "MP-DQN ~ P-DQN"}, "needs a margin"),
        ({"expect": "every MP-DQN < P-DQN"}, "with a number"),
        ({"expect": "every MP-DQN < 1", "margin": 1}, "margin: is not allowed with `every`, got 1"),
        ({"expect": "MP-DQN > published(0.9)"}, r"published\(mean="),
        ({"expect": "effect(duble) > 0"}, "did you mean double"),
        ({"expect": "effect(critic) > 0"}, "exactly 2 levels, got 3"),
        ({"expect": "effect(gamma) > 0"}, "at least 2 levels, got 1"),
        ({"expect": "effect(log(env.decoys)) > 0"}, "above 0"),
        ({"expect": "effect(double) > P-DQN"}, "with a number"),
        ({"expect": "interaction(double, double) > 0"}, "two different"),
        ({"expect": "MP-DQN > 0", "env": "F"}, "env: unknown environment F"),
        ({"expect": "MP-DQN > 0", "metric": "eval_retrun"}, "did you mean eval_return"),
        ({"expect": "MP-DQN > 0", "metric": "leakage"}, "no probe adds it"),
        ({"expect": "MP-DQN > 0", "metric": "mean(eval_auc, step <= 5)"}, "curves.csv has no"),
        ({"expect": "MP-DQN > 0", "metric": "steps_to(eval_return)"}, "cannot parse"),
    ],
)
def test_invalid_claim_error_gives_file_and_line(tmp_path, claim, message):
    arms = {"P-DQN": {}, "MP-DQN": {}}
    manifest = write_manifest(tmp_path, claims=[claim], arms=arms, factors=FACTORS)
    with pytest.raises(InputError, match=rf"study.yaml, line \d+: claims\.0\..*{message}"):
        validate_claims(manifest)


def test_probe_columns_are_valid_metrics(tmp_path):
    manifest = write_manifest(tmp_path, claims=[{"expect": "dqn > 0", "metric": "leakage"}])
    validate_claims(manifest, ["leakage"])
    with pytest.raises(InputError):
        validate_claims(manifest, ["regret"])


@pytest.mark.parametrize(
    ("expect", "weights"),
    [
        ("`1` > `a > b`", {"1": 1, "a > b": -1}),
        ("x=1,y=2 < two words", {"x=1,y=2": 1, "two words": -1}),
        ("two words > 1", {"two words": 1}),
        ("`it``s`>`every one`", {"it`s": 1, "every one": -1}),
    ],
)
def test_arm_names_may_contain_special_characters(tmp_path, expect, weights):
    arms = {name: {} for name in ["1", "a > b", "x=1,y=2", "two words", "it`s", "every one"]}
    manifest = write_manifest(tmp_path, claims=[{"expect": expect}], arms=arms)
    assert parse_claims(manifest, manifest.claims, manifest.source)[0].weights == weights


def test_claim_validation_imports_no_large_library():
    libraries = {"pandas", "scipy", "matplotlib", "torch", "numba"}
    module = "qablate.analysis.inference.claims"
    code = f"import sys, {module}; sys.exit(bool({libraries} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
