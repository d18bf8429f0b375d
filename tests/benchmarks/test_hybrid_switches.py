"""The cost of the hybrid agents' switches, and of many actions, through `qablate run`."""

import pytest

from tests.benchmarks.test_headline import compute_peak_fraction
from tests.benchmarks.timing import benchmark_study, measure_study, override_study

PLATFORM = {
    "envs": ["Platform-v0"],
    "seeds": 4,
    "budget": {"steps": 5000},
    "agent": {"batch_size": 128, "learning_starts": 0},
}
SWITCHES = [  # with the limit of their cost, relative to the agent without them
    ({"twin_critic": True}, "<= 1.7"),
    ({"policy_delay": 2}, "<= 0.85"),
    ({"target_noise": 0.2}, "<= 1.1"),
    ({"prioritized": True}, "<= 1.15"),
    ({"layer_norm": True}, "<= 1.5"),
]


@pytest.fixture(scope="module", params=["pdqn", "paddpg"])
def baseline(request):
    study = override_study(PLATFORM, {"kind": request.param})
    return study, measure_study(study).step_microseconds


@pytest.mark.parametrize(("switch", "target"), SWITCHES, ids=str)
def test_switch(benchmark, record_metric, baseline, switch, target):
    study, microseconds = baseline
    ratio = (
        benchmark_study(benchmark, override_study(study, switch)).step_microseconds / microseconds
    )
    record_metric(
        f"{study['agent']['kind']} with {switch}, relative to the baseline", ratio, target
    )


@pytest.mark.parametrize("actuator_count", [8, 10])
@pytest.mark.parametrize("critic", ["multipass", "joint"])
def test_many_actions(benchmark, record_metric, critic, actuator_count):
    study = override_study(
        PLATFORM,
        {"kind": "pdqn", "critic": critic, "replay_size": 1000},
        envs={"HardMove": {"id": "HardMove-v0", "kwargs": {"actuators": actuator_count}}},
        seeds=1,
        budget={"steps": 300 if critic == "multipass" else 3000},
    )
    cost = benchmark_study(benchmark, study)
    record_metric(
        f"{critic} critic with {2**actuator_count} actions, us per step", cost.step_microseconds
    )
    record_metric("  fraction of peak matmul FLOPS", compute_peak_fraction(study, cost), ">= 0.5")
