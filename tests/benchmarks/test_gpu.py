"""`--device cuda` compared with one CPU core of the same machine."""

import pytest

from tests.benchmarks.timing import (
    CARTPOLE,
    benchmark_study,
    load_shipped_arm,
    measure_study,
    override_study,
)

pytestmark = pytest.mark.cuda

GPU_FLAGS = ("--device", "cuda")


@pytest.mark.parametrize("name", ["cartpole", "platform"])
def test_small_networks(benchmark, record_metric, name):
    study = CARTPOLE
    if name == "platform":
        study = load_shipped_arm("mpdqn-vs-pdqn", "Platform", "MP-DQN", seeds=16, steps=15_000)
    few_seeds = benchmark_study(benchmark, study, *GPU_FLAGS)
    many_seeds = measure_study(override_study(study, seeds=512, budget={"steps": 4000}), *GPU_FLAGS)
    record_metric(f"{name} on one core, us per seed-step", measure_study(study).step_microseconds)
    record_metric("  on the GPU with 16 seeds", few_seeds.step_microseconds)
    record_metric("  with 512 seeds", many_seeds.step_microseconds)


def test_berzerk(benchmark, record_metric):
    study = override_study(
        load_shipped_arm("berzerk", "Berzerk", "D3QN", 6, 4000), {"learning_starts": 0}
    )
    one_worker = benchmark_study(benchmark, study, *GPU_FLAGS)
    four_workers = measure_study(override_study(study, seeds=24), *GPU_FLAGS, core_count=4)
    on_cpu = measure_study(override_study(study, seeds=2, budget={"steps": 1000}))
    record_metric("berzerk on one core, us per seed-step", on_cpu.step_microseconds)
    record_metric("  on the GPU with 6 seeds", one_worker.step_microseconds)
    # A worker spins while it waits for the GPU, so its CPU time equals the wall time.
    record_metric("  with 24 seeds on four workers", four_workers.step_microseconds / 4)
