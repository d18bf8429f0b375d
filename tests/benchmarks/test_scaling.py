"""Scaling with problem size and worker count, start-up time, and the planner's estimates."""

import os
import re
import subprocess
import sys
import time

import pytest

from tests.benchmarks.test_headline import COLD_START
from tests.benchmarks.timing import (
    CARTPOLE,
    benchmark_study,
    load_shipped_arm,
    measure_command,
    measure_study,
    override_study,
    write_manifest,
)

PEAKS = {"seeds": 10, "budget": {"steps": 2500}, "agent": {"kind": "pdqn", "hidden": [128]}}
SLOW_ENV_SOURCE = """
import time
import gymnasium

class Slow(gymnasium.Wrapper):
    def step(self, action):
        deadline = time.process_time() + 1e-3
        while time.process_time() < deadline:
            pass
        return super().step(action)

gymnasium.register("Slow-v0", lambda: Slow(gymnasium.make("CartPole-v1")))
"""


def make_cartpole_study(seeds=16, steps=20_000, **agent):
    return override_study(CARTPOLE, agent, seeds=seeds, budget={"steps": steps})


@pytest.mark.parametrize("seeds", [1, 3, 30, 300])
def test_seeds(benchmark, record_metric, seeds):
    cost = benchmark_study(benchmark, make_cartpole_study(seeds, max(2000, 100_000 // seeds)))
    record_metric(f"cartpole with {seeds} seeds, us per seed-step", cost.step_microseconds)


@pytest.mark.parametrize(
    ("width", "batch_size", "steps"),
    [(32, 32, 20_000), (100, 100, 5000), (256, 64, 2000), (64, 512, 3000), (1024, 128, 300)],
)
def test_network_size(benchmark, record_metric, width, batch_size, steps):
    cost = benchmark_study(
        benchmark, make_cartpole_study(4, steps, hidden=[width, width], batch_size=batch_size)
    )
    flop_count = 2 * 5 * width * width * batch_size  # middle layer: 3 forward passes, 1 backward
    record_metric(
        f"cartpole with width {width} and batch {batch_size}, us per seed-step",
        cost.step_microseconds,
    )
    record_metric("  GFLOPS of its middle layer alone", flop_count / cost.step_microseconds / 1e3)


@pytest.mark.parametrize("actions", [2, 10, 50])
@pytest.mark.parametrize("critic", ["joint", "multipass"])
def test_actions(benchmark, record_metric, critic, actions):
    envs = {"Peaks": {"id": "Peaks-v0", "kwargs": {"actions": actions}}}
    cost = benchmark_study(benchmark, override_study(PEAKS, {"critic": critic}, envs=envs))
    record_metric(
        f"pdqn, {critic}, with {actions} actions, us per seed-step", cost.step_microseconds
    )


@pytest.mark.parametrize(
    ("dimension", "small", "large"),
    [
        ("seeds", make_cartpole_study(10, 5000), make_cartpole_study(100, 5000)),
        ("steps", make_cartpole_study(8, 10_000), make_cartpole_study(8, 100_000)),
        (
            "replay and steps",
            make_cartpole_study(8, 100_000, replay_size=100_000, train_every=8),
            make_cartpole_study(8, 1_000_000, replay_size=1_000_000, train_every=8),
        ),
    ],
    ids=["seeds", "steps", "replay"],
)
def test_ten_times_the_work(benchmark, record_metric, dimension, small, large):
    large_cost, small_cost = benchmark_study(benchmark, large), measure_study(small)
    ratio = large_cost.cpu_seconds["training"] / small_cost.cpu_seconds["training"]
    record_metric(f"ten times the {dimension}: training time ratio", ratio, "<= 11")
    record_metric("  extra memory, MB", (large_cost.peak_bytes - small_cost.peak_bytes) / 1e6)


def test_slow_third_party_environment(benchmark, record_metric, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_ENV_SOURCE)
    cost = benchmark_study(
        benchmark, make_cartpole_study(4, 1000) | {"envs": ["slow:Slow-v0"]}, cwd=tmp_path
    )
    record_metric(
        "an environment of 1,000 us per step, us per seed-step",
        1e6 * cost.cpu_seconds["training"] / cost.step_count,
    )


def test_two_workers(benchmark, record_metric):
    """The lanes finish at different times, and the arms differ in cost."""
    study = load_shipped_arm("mpdqn-vs-pdqn", "Platform", "MP-DQN", 15, 1000)
    study["arms"] = {"one": {}, "three": {"updates_per_step": 3}}
    measure_study(study)  # compiles
    study["budget"] = {"episodes": 8000}
    two_workers, one_worker = benchmark_study(benchmark, study, core_count=2), measure_study(study)
    record_metric(
        "speedup of two workers over one, start-up included",
        one_worker.wall_seconds / two_workers.wall_seconds,
        ">= 1.8",
    )


def test_checkpoints_of_a_large_replay(benchmark, record_metric):
    """The worst case: four full replay buffers of 2^20 transitions, and little other work."""
    envs = {"E": {"id": "NoisyChain-v0", "kwargs": {"length": 31}}}  # 128 bytes, as on Atari
    study = make_cartpole_study(4, 5_000_000, replay_size=2**20, train_every=4) | {"envs": envs}
    cost = benchmark_study(benchmark, study)
    record_metric(
        "fraction of time in checkpoints, with replay_size 2^20",
        cost.cpu_seconds["checkpoints"] / cost.wall_seconds,
        "<= 0.05",
    )


def test_start_up(benchmark, record_metric, tmp_path):
    study = make_cartpole_study(16, 200)
    environ = os.environ | {"QABLATE_CACHE": str(tmp_path / "cache")}
    cold, warm = benchmark_study(benchmark, study, env=environ), measure_study(study, env=environ)
    record_metric("a tiny study on one core with nothing cached, s", cold.wall_seconds)
    record_metric("  with a warm cache, s", warm.wall_seconds, "<= 10")
    arguments = ("run", write_manifest(study, tmp_path), "--out", tmp_path / "out")
    measure_command(*arguments, core_count=2)
    record_metric(
        "  already finished, with its report, s",
        measure_command(*arguments, core_count=2).wall_seconds,
        "<= 5",
    )

    start_time = time.perf_counter()
    script = "import qablate; qablate.run('study.yaml', 'again', analyse=False)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, cwd=tmp_path)
    record_metric("  warm, through qablate.run, s", time.perf_counter() - start_time, "<= 10")


@pytest.mark.parametrize(
    ("name", "arguments", "is_cold"),
    [
        ("four hybrid arms", (), True),
        ("four hybrid arms", (), False),
        ("tuning-width", ("--seeds", 4, "--set", "budget.steps=20000"), False),
        ("mpdqn-vs-pdqn", ("--seeds", 4, "--set", "budget.episodes=3000"), False),
    ],
)
def test_dry_run_estimate(benchmark, record_metric, tmp_path, name, arguments, is_cold):
    """The studies take under 90 s, above which the estimate is rounded to minutes."""
    study = name if arguments else write_manifest(COLD_START, tmp_path)
    environ = os.environ | {"QABLATE_CACHE": str(tmp_path / "cache")}

    def run_study(output_name, *options):
        options = (*arguments, "--workers", 1, "--no-analyse", *options)
        return measure_command("run", study, "--out", tmp_path / output_name, *options, env=environ)

    if not is_cold:
        run_study("warm-up", "--seeds", 1)
    pattern = r"about ([\d.]+) (s|min) and ([\d.]+) GB"
    duration, unit, gigabytes = re.search(pattern, run_study("out", "--dry-run").stdout).groups()
    cost = benchmark.pedantic(run_study, ("out",), rounds=1)
    error = float(duration) * {"s": 1, "min": 60}[unit] / cost.wall_seconds - 1
    cache_state = "cold" if is_cold else "cached"
    record_metric(f"--dry-run's error on {name}, {cache_state}: time", abs(error), "<= 0.3")
    record_metric("  memory", abs(float(gigabytes) * 1e9 / cost.peak_bytes - 1), "<= 0.3")
