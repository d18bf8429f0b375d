"""The cost of the commands that do not train, including start-up."""

import timeit
from pathlib import Path

import numpy as np
import pytest

import qablate
from qablate.analysis.calibration import run_calibration
from qablate.analysis.reporting.markup import format_markdown_table
from tests.analysis.studies import write_trained_study
from tests.benchmarks.timing import CARTPOLE, measure_command, override_study, write_manifest

CLAIMS = [
    {"expect": "effect(double) > 0", "metric": metric}
    for metric in ("eval_return", "eval_auc", "steps_to(eval_return >= 0.5)")
]
GRID = {"envs": ["E", "F"], "factors": {"double": [False, True], "dueling": [False, True]}}


def time_command(benchmark, *arguments):
    return benchmark.pedantic(measure_command, arguments, rounds=1, warmup_rounds=1).wall_seconds


@pytest.mark.parametrize(("name", "target"), [("--help", "<= 0.3"), ("list", "")])
def test_command_without_a_study(benchmark, record_metric, name, target):
    record_metric(f"qablate {name}, s", time_command(benchmark, name), target)


@pytest.mark.parametrize(("name", "target"), [("verify", "<= 2"), ("report", "")])
def test_thirty_seeds(benchmark, record_metric, tmp_path, name, target):
    write_trained_study(tmp_path, points=20, seeds=30, claims=CLAIMS, **GRID)
    record_metric(
        f"{name} of 8 arms with 30 seeds, s", time_command(benchmark, name, tmp_path), target
    )


def test_two_million_curve_rows(benchmark, record_metric, tmp_path):
    write_trained_study(tmp_path, points=200, seeds=1250, claims=CLAIMS, **GRID)
    costs = benchmark.pedantic(
        lambda: [measure_command(name, tmp_path) for name in ("verify", "plot")]
    )
    record_metric(
        "verify and plot of 10,000 runs, s", sum(cost.wall_seconds for cost in costs), "<= 60"
    )
    record_metric("  memory, GB", max(cost.peak_bytes for cost in costs) / 1e9, "<= 2")


def test_import(benchmark, record_metric, tmp_path):
    paths = [tmp_path / f"agent{seed}.npy" for seed in range(10)]
    for path in paths:
        np.save(path, np.random.default_rng(0).random(80_000))
    arguments = ("import", *paths, "--env", "E", "--out", tmp_path / "out")
    record_metric(
        "import of 10 runs of 80,000 episodes, s",
        benchmark.pedantic(measure_command, arguments).wall_seconds,
    )


def test_trained_policy(benchmark, record_metric, tmp_path):
    study, output_directory = override_study(CARTPOLE, seeds=1), tmp_path / "out"
    measure_command(
        "run", write_manifest(study, tmp_path), "--out", output_directory, "--no-analyse"
    )
    record_metric(
        "play of 100 episodes, s",
        time_command(benchmark, "play", output_directory, "--episodes", 100),
    )
    policy, observation = qablate.load_policy(output_directory), np.zeros(4, np.float32)
    durations = timeit.repeat(lambda: policy(observation), number=1000, repeat=3)
    record_metric("  a call of load_policy's policy, us", 1e3 * min(durations))


def test_calibration_matches_documented_rates(benchmark):
    tables, is_calibrated = benchmark.pedantic(run_calibration)
    documentation = (Path(__file__).parents[2] / "docs/statistics.md").read_text("utf-8")
    assert is_calibrated
    assert all(format_markdown_table(table) in documentation for table in tables)
