"""The cost of each of DQN's switches, and of many actions, through `qablate run`."""

import pytest

from qablate.agents.dqn import DQN, DQNSettings
from tests.agents.builders import create_unit_task
from tests.benchmarks.timing import CARTPOLE, benchmark_study, measure_study, override_study

PLAIN = override_study(CARTPOLE, {"double": False}, seeds=8, budget={"steps": 10_000})
C51 = {"distribution": "categorical", "value_range": [0, 100]}
SWITCHES = {
    **{name: {name: True} for name in ("double", "huber", "noisy", "munchausen", "layer_norm")},
    **{name: {"optimizer": name} for name in ("adamw", "rmsprop", "sgd")},
    "categorical": C51,
    "quantile": {"distribution": "quantile"},
    "gelu": {"activation": "gelu"},
    "weight_decay": {"weight_decay": 1e-4},
    "learning-rate schedule": {"learning_rate": {"start": 1e-3, "end": 0, "steps": 10_000}},
    "target_every in steps": {"target_every": {"steps": 100}},
    "Rainbow": {"n_step": 3, **C51}
    | dict.fromkeys(["double", "dueling", "prioritized", "noisy"], True),
}


@pytest.fixture(scope="module")
def plain_microseconds():
    return measure_study(PLAIN).step_microseconds


def estimate_seconds(agent):
    settings = DQNSettings(**{key: value for key, value in agent.items() if key != "kind"})
    return DQN.step_seconds(settings, create_unit_task(4, [0, 0]))


@pytest.mark.parametrize("name", SWITCHES)
def test_switch(benchmark, record_metric, plain_microseconds, name):
    study = override_study(PLAIN, SWITCHES[name])
    ratio = benchmark_study(benchmark, study).step_microseconds / plain_microseconds
    record_metric(f"cartpole with {name}, relative to plain DQN", ratio)
    estimated_ratio = estimate_seconds(study["agent"]) / estimate_seconds(PLAIN["agent"])
    record_metric("  relative to the cost model's ratio", ratio / estimated_ratio, "<= 2")


@pytest.mark.parametrize("actuator_count", [8, 10])
@pytest.mark.parametrize("agent", [{}, {"double": True, "dueling": True}], ids=["DQN", "D3QN"])
def test_many_actions(benchmark, record_metric, agent, actuator_count):
    def create_study(count):
        envs = {"HardMove": {"id": "HardMove-v0", "kwargs": {"actuators": count}}}
        return override_study(PLAIN, agent | {"bins": 2}, envs=envs, budget={"steps": 2000})

    cost = benchmark_study(benchmark, create_study(actuator_count))
    small_cost = measure_study(create_study(1))
    # One pass through the output layer is necessary; with 4 cells, an update makes about 4 passes
    # through a hidden layer. Both have 64 inputs.
    arithmetic_ratio = 1 + 2 * 2**actuator_count / (4 * 64)
    record_metric(
        f"{2**actuator_count} actions with {agent}, relative to the growth of the arithmetic",
        cost.step_microseconds / small_cost.step_microseconds / arithmetic_ratio,
        "<= 1.5",
    )
