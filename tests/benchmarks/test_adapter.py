"""The time per step that `qablate run` adds to a third-party environment, besides the update."""

import time
import timeit
from pathlib import Path

import pytest

from tests.benchmarks.fixed_cost_env import FixedCostEnv
from tests.benchmarks.timing import benchmark_study, measure_fastest_round

STEP_MICROSECONDS = 20
TOTAL_STEP_COUNT = 100_000
METRICS = {"latency": "mean", "energy": "sum"}


def create_study(kind, seed_count, metrics=METRICS, **kwargs):
    kwargs |= {"step_microseconds": STEP_MICROSECONDS, "is_hybrid": kind == "pdqn"}
    env = {"id": "fixed_cost_env:FixedCost-v0", "kwargs": kwargs, "metrics": metrics}
    step_count = TOTAL_STEP_COUNT // seed_count
    return {
        "import_from": [str(Path(__file__).parent)],
        "envs": {"FixedCost": env},
        "seeds": seed_count,
        "budget": {"steps": step_count},
        # One update per run, so that updates take a negligible time.
        "agent": {"kind": kind, "hidden": [64, 64], "train_every": step_count},
    }


def compute_overhead(cpu_seconds, step_count):
    """In microseconds. The environment's own CPU time is measured, since it waits by wall time."""
    env, call_count = FixedCostEnv(STEP_MICROSECONDS), 20_000
    env_seconds = timeit.timeit(lambda: env.step(0), timer=time.process_time, number=call_count)
    return 1e6 * (cpu_seconds / step_count - env_seconds / call_count)


@pytest.mark.parametrize("seed_count", [1, 10])
@pytest.mark.parametrize("kind", ["dqn", "pdqn"])
def test_overhead_with_masks_and_metrics(benchmark, record_metric, kind, seed_count):
    """The overhead includes the adapter, the policy network and the replay buffer's writes."""
    cost = benchmark.pedantic(measure_fastest_round, (create_study(kind, seed_count),))
    overhead = compute_overhead(cost.cpu_seconds["training"], cost.step_count)
    label = f"{kind}, third-party environment, seeds={seed_count}: overhead per step (us)"
    record_metric(label, overhead, "<= 10")


def test_overhead_with_many_actions_and_metrics(benchmark, record_metric):
    metrics = {f"metric{index}": "mean" for index in range(20)}
    study = create_study("dqn", 2, metrics, action_count=1024, metric_count=len(metrics))
    cost = benchmark_study(benchmark, study)
    overhead = compute_overhead(cost.cpu_seconds["training"], cost.step_count)
    record_metric("  with 1,024 masked actions and 20 metrics (us)", overhead, "<= 30")


def test_overhead_of_evaluation(benchmark, record_metric):
    episode_count, episode_steps = 1000, 100
    evaluation = {"points": 1, "episodes": 1, "final_episodes": episode_count - 1}
    study = create_study("dqn", 1) | {"budget": {"steps": 1000}, "evaluation": evaluation}
    cost = benchmark_study(benchmark, study)
    overhead = compute_overhead(cost.cpu_seconds["evaluation"], episode_count * episode_steps)
    record_metric("  in evaluation, with one seed (us)", overhead, "<= 10")
