import math

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from qablate.analysis.inference.seed_plans import plan_seeds
from qablate.cli.app import app
from qablate.errors import InputError
from tests.analysis.studies import write_scored_study

PILOT = {
    arm: np.random.default_rng(index).normal(mean, 2, 8).tolist()
    for index, (arm, mean) in enumerate({"A": 3, "B": 0, "C": 1}.items())
}


def compute_paired_power(effect_size, seed_count, level):
    critical_t = stats.t.isf(level / 2, seed_count - 1)
    return stats.nct.sf(critical_t, seed_count - 1, effect_size * math.sqrt(seed_count))


@pytest.mark.parametrize(
    ("gap", "expected"), [(0.2, 199), (0.5, 34), (0.8, 15), (50, 5), (1e99, 5)]
)
def test_seed_counts_match_the_tables_of_the_paired_t_test(gap, expected):
    # With a correlation of 0.5, the differences have the standard deviation of one arm.
    assert plan_seeds(gap=gap, sd=1, correlation=0.5)[0].seeds == expected


def test_a_tiny_gap_exceeds_the_limit():
    assert plan_seeds(gap=1e-3, sd=1, interim_seeds=[10])[0].seeds == math.inf


def test_interim_plan_matches_a_simulation_of_whole_samples():
    (plan,) = plan_seeds(gap=1, sd=1, tests=3, interim_seeds=[10, 20], power=0.9)
    differences = np.random.default_rng(1).normal(1, math.sqrt(2), (20_000, plan.seeds))

    def simulate(seed_count):
        counts = [10, 20, seed_count]
        levels = np.diff(counts, prepend=0) / seed_count * 0.05 / 3
        p = [stats.ttest_1samp(differences[:, :count], 0, axis=1).pvalue for count in counts]
        is_rejected = np.transpose(p) < levels
        used = np.where(is_rejected.any(1), np.take(counts, is_rejected.argmax(1)), seed_count)
        return is_rejected.any(1).mean(), used.mean()

    power, mean_count = simulate(plan.seeds)
    assert simulate(plan.seeds - 2)[0] < 0.9 < power + 0.006
    assert plan.expected_seeds == pytest.approx(mean_count, rel=0.01)


@pytest.mark.parametrize("claims", [["A > *"], []])
@pytest.mark.parametrize("gap", [None, 1.5])
def test_a_pilot_gives_the_standard_deviation_and_the_family_size(tmp_path, claims, gap):
    plans = plan_seeds(write_scored_study(tmp_path, PILOT, *claims), gap=gap)
    for plan, arm in zip(plans, "BC", strict=True):
        differences = np.subtract(PILOT["A"], PILOT[arm])
        effect_size = (gap or differences.mean()) / differences.std(ddof=1)
        powers = [compute_paired_power(effect_size, plan.seeds - i, 0.025) for i in (1, 0)]
        assert powers[0] < 0.8 <= powers[1]


def test_a_threshold_claim_is_planned_for_the_sign_test(tmp_path):
    pilot = write_scored_study(tmp_path, {"A": list(range(10))}, "A > 1.5")

    def compute_sign_power(seed_count, level):
        return stats.binom.sf(stats.binom.isf(level / 2, seed_count, 0.5), seed_count, 0.8)

    expected = next(n for n in range(5, 99) if compute_sign_power(n, 0.05) >= 0.8)
    assert plan_seeds(pilot)[0].seeds == expected
    expected = next(n for n in range(11, 99) if compute_sign_power(n, 0.05 * (1 - 10 / n)) >= 0.8)
    assert plan_seeds(pilot, interim_seeds=[10])[0].seeds == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sd": None}, "gap and sd are required"),
        ({"gap": -1}, "gap must be a number in .*, got -1"),
        ({"sd": math.nan}, "sd must be a number"),
        ({"power": 80}, r"power must be a number in \[0.5, 0.999\], got 80"),
        ({"tests": 2.5}, "tests must be an integer"),
        ({"interim_seeds": "10"}, "must be a list"),
        ({"interim_seeds": [20, 10]}, "ascending"),
        ({"interim_seeds": [2]}, "each entry of interim_seeds"),
        ({"metric": "eval_auc"}, "require a pilot"),
        ({"pilot": "."}, "estimated from the pilot"),
    ],
)
def test_a_wrong_argument_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        plan_seeds(**{"gap": 1, "sd": 1} | arguments)


def test_a_gap_needs_a_single_metric(tmp_path):
    write_scored_study(tmp_path, PILOT, "A > B", {"expect": "A > B", "metric": "diverged"})
    with pytest.raises(InputError, match="select one with metric"):
        plan_seeds(tmp_path, gap=1)
    assert [plan.claim for plan in plan_seeds(tmp_path, gap=1, metric="eval_return")] == ["c0"]


def test_the_command_prints_the_plan():
    result = CliRunner().invoke(app, ["power", "--gap", "5", "--sd", "10", "--correlation", "0.5"])
    assert "80% power, with 1 test:\n  34 seeds, for a gap of 5" in result.output
