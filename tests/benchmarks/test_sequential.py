"""The cost of the commands that test or plan interim analyses, including start-up."""

from tests.analysis.studies import write_trained_study
from tests.benchmarks.test_commands import CLAIMS, GRID, time_command


def test_verify_with_interim_analyses(benchmark, record_metric, tmp_path):
    # The rows of `every` stay undecided, so each analysis evaluates them.
    claims = [*CLAIMS, *(claim | {"expect": "every * > -1000"} for claim in CLAIMS)]
    write_trained_study(
        tmp_path, points=20, seeds=30, interim_seeds=[10, 20], claims=claims, **GRID
    )
    seconds = time_command(benchmark, "verify", tmp_path)
    record_metric("verify of 30 seeds with two interim analyses, s", seconds, "<= 2")


def test_power(benchmark, record_metric):
    arguments = ("power", "--gap", 0.5, "--sd", 1, "--interim-seeds", "20,40")
    record_metric("power with two interim analyses, s", time_command(benchmark, *arguments))
