"""The three headline workloads on one core, compared with peer libraries."""

import functools
import json
import os
import subprocess
import timeit
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from threadpoolctl import threadpool_limits

from qablate.agents.engine.modes import configure_torch
from qablate.experiments import plugins
from qablate.experiments.planning.cpu_speed import MATRIX_SIZE, measure_matmul_flops
from qablate.experiments.system_info import get_processor_name
from qablate.manifest.schema import Environment
from tests.benchmarks.timing import (
    CARTPOLE,
    load_shipped_arm,
    measure_command,
    measure_fastest_round,
    override_study,
    pin_to_cores,
    write_manifest,
)

BENCHMARK_DIRECTORY = Path(__file__).parent
PEER_VENVS = Path(os.environ.get("QABLATE_PEERS", BENCHMARK_DIRECTORY.parents[1] / ".venv-peers"))
SPEED_TABLE_PATH = BENCHMARK_DIRECTORY.parents[1] / "results" / "local" / "speed.csv"
COLD_START = {
    "envs": ["Platform-v0"],
    "seeds": 2,
    "budget": {"steps": 2500},
    "agent": {"kind": "pdqn"},
    "arms": {
        "P-DQN": {"critic": "joint"},
        "MP-DQN": {"critic": "multipass"},
        "H-PPO": {"kind": "hppo"},
        "Grid DQN": {"kind": "dqn", "bins": 5},
    },
}


@functools.cache
def run_peer(name, *arguments):
    if not (PEER_VENVS / name).exists():
        pytest.skip("the peers are not installed; use `make bench`")
    script = BENCHMARK_DIRECTORY / "peers" / f"time_{name}.py"
    command = [PEER_VENVS / name / "bin" / "python", script, *arguments]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    pin_to_cores(process, 1)
    return json.loads(process.communicate()[0].splitlines()[-1])


def measure_sb3_microseconds(workload, library="stable_baselines3"):
    return 1e6 * run_peer("sb3", workload, library)["step"]


@functools.cache
def measure_peak_flops():
    """Return the FLOPS of the fastest float32 matmul among torch's, numpy's and qablate's."""
    configure_torch()
    left, right, result = (torch.randn(MATRIX_SIZE, MATRIX_SIZE) for _ in range(3))
    matmuls = [lambda: torch.mm(left, right, out=result), lambda: left.numpy() @ right.numpy()]
    with threadpool_limits(1):
        seconds = min(min(timeit.repeat(matmul, number=1, repeat=50)) for matmul in matmuls)
    return max(2 * MATRIX_SIZE**3 / seconds, measure_matmul_flops(repeats=50))


def compute_peak_fraction(study, cost):
    (env,) = study["envs"]
    entry = study["envs"][env] if isinstance(study["envs"], dict) else {"id": env}
    task = plugins.make_environment(Environment(**entry), 1).task
    agent_type = plugins.load_agent_type(study["agent"]["kind"])
    settings = plugins.parse_agent_settings(study["agent"])
    update_cost = agent_type.estimate_update_cost(settings, task)
    flop_count = 2 * update_cost.multiply_add_count * settings.batch_size
    return flop_count / measure_peak_flops() / (1e-6 * cost.step_microseconds)


@pytest.fixture(scope="module")
def add_table_row():
    """Add a row to SPEED_TABLE_PATH. The docs' speed table is generated from its published copy."""
    rows = []

    def add_table_row(workload, study, cost, **peers):
        fraction = compute_peak_fraction(study, cost)
        rows.append(
            {"workload": workload, "qablate": cost.step_microseconds, **peers, "share": fraction}
        )

    yield add_table_row
    SPEED_TABLE_PATH.parent.mkdir(exist_ok=True)
    table = pd.DataFrame(rows).assign(
        best_gflops=measure_peak_flops() / 1e9, processor=get_processor_name()
    )
    table.to_csv(SPEED_TABLE_PATH, index=False, float_format="%.4g")


def test_cartpole(benchmark, record_metric, add_table_row):
    cost = benchmark.pedantic(measure_fastest_round, (CARTPOLE | {"budget": {"steps": 10_000}},))
    seed_count, rejax = min(
        run_peer("rejax", "1", "4", "16", "64").items(), key=lambda item: item[1]["step"]
    )
    record_metric("peak matmul rate, GFLOPS", measure_peak_flops() / 1e9)
    record_metric("cartpole, us per seed-step", cost.step_microseconds)
    record_metric(f"  rejax at its best seed count ({seed_count}), us", 1e6 * rejax["step"])
    record_metric("  Stable-Baselines3, us", measure_sb3_microseconds("cartpole"))
    sbx_microseconds = measure_sb3_microseconds("cartpole", "sbx")
    record_metric("  SBX, us", sbx_microseconds)
    record_metric("  speedup over SBX", sbx_microseconds / cost.step_microseconds, ">= 4.2")
    record_metric("  speedup over rejax", 1e6 * rejax["step"] / cost.step_microseconds, ">= 4.2")
    record_metric(
        "  speedup over Stable-Baselines3",
        measure_sb3_microseconds("cartpole") / cost.step_microseconds,
        ">= 45",
    )
    record_metric(
        "  fraction of peak matmul FLOPS", compute_peak_fraction(CARTPOLE, cost), ">= 0.75"
    )
    record_metric("  rejax's compilation, s", rejax["start"])
    peers = {"rejax": 1e6 * rejax["step"], "sb3": measure_sb3_microseconds("cartpole")}
    add_table_row("Double DQN on CartPole, 16 seeds", CARTPOLE, cost, **peers, sbx=sbx_microseconds)


def test_one_seed_of_cartpole(benchmark, record_metric, add_table_row):
    study = override_study(CARTPOLE, seeds=1, budget={"steps": 100_000})
    cost = benchmark.pedantic(measure_fastest_round, (study,))
    record_metric("cartpole with one seed, us per step", cost.step_microseconds)
    record_metric(
        "  speedup over Stable-Baselines3",
        measure_sb3_microseconds("cartpole") / cost.step_microseconds,
        ">= 5",
    )
    add_table_row("The same, one seed", CARTPOLE, cost, sb3=measure_sb3_microseconds("cartpole"))


def test_platform(benchmark, record_metric, add_table_row):
    study = load_shipped_arm("mpdqn-vs-pdqn", "Platform", "MP-DQN", seeds=16, steps=7500)
    cost = benchmark.pedantic(measure_fastest_round, (study,))
    record_metric("platform, us per seed-step", cost.step_microseconds)
    record_metric(
        "  speedup over Stable-Baselines3's cartpole",
        measure_sb3_microseconds("cartpole") / cost.step_microseconds,
        ">= 25",
    )
    record_metric("  fraction of peak matmul FLOPS", compute_peak_fraction(study, cost), ">= 0.55")
    add_table_row("MP-DQN on Platform, 16 seeds", study, cost)


def test_berzerk(benchmark, record_metric, add_table_row):
    study = load_shipped_arm("berzerk", "Berzerk", "D3QN", seeds=2, steps=800)
    study = override_study(study, {"learning_starts": 0})
    cost = benchmark.pedantic(measure_fastest_round, (study,))
    plain_study = override_study(study, {"double": False, "dueling": False})
    plain_cost = measure_fastest_round(plain_study)
    record_metric("berzerk, us per seed-step", cost.step_microseconds)
    record_metric("  fraction of peak matmul FLOPS", compute_peak_fraction(study, cost), ">= 0.8")
    record_metric("  with plain DQN, us", plain_cost.step_microseconds)
    record_metric("  Stable-Baselines3, us", measure_sb3_microseconds("berzerk"))
    target = ">= 2" if torch.backends.cpu.get_cpu_capability() == "AVX512" else ">= 1.4"
    record_metric(
        "  speedup over Stable-Baselines3",
        measure_sb3_microseconds("berzerk") / plain_cost.step_microseconds,
        target,
    )
    add_table_row("D3QN on Berzerk-RAM, 2 seeds", study, cost)
    add_table_row(
        "The same, plain DQN",
        plain_study,
        plain_cost,
        sb3=measure_sb3_microseconds("berzerk"),
        sbx=measure_sb3_microseconds("berzerk", "sbx"),
    )


def test_cold_start(benchmark, record_metric, tmp_path):
    manifest_path = write_manifest(COLD_START, tmp_path)

    def measure_cpu_seconds(output_name):
        start_times = os.times()
        environment = os.environ | {"QABLATE_CACHE": str(tmp_path / "cache")}
        options = ("--out", tmp_path / output_name, "--workers", 1, "--no-analyse")
        measure_command("run", manifest_path, *options, env=environment)
        return sum(os.times()[2:4]) - sum(start_times[2:4])  # of all finished descendants

    cold_seconds = benchmark.pedantic(measure_cpu_seconds, ("cold",), rounds=1)
    record_metric("four hybrid arms with an empty cache, CPU-seconds", cold_seconds)
    sb3_steps = 1e6 * cold_seconds / measure_sb3_microseconds("cartpole")
    record_metric("  in thousands of Stable-Baselines3 steps", sb3_steps / 1000, "<= 24")
    record_metric("  with a warm cache, CPU-seconds", measure_cpu_seconds("warm"))
