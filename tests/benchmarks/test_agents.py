"""The cost of every agent, probe and option, through `qablate run`."""

import pytest

from qablate.manifest.loader import read_manifest
from tests.benchmarks.timing import (
    CARTPOLE,
    MANIFEST_DIRECTORY,
    benchmark_study,
    load_shipped_arm,
    measure_study,
    override_study,
)

ARMS = ["P-DQN", "MP-DQN", "SP-DQN", "PA-DDPG", "Q-PAMDP", "H-PPO"]


@pytest.mark.parametrize("env", ["Platform", "Goal"])
@pytest.mark.parametrize("arm", ARMS)
def test_hybrid_agent(benchmark, record_metric, arm, env):
    steps = 20_000 if arm in ("Q-PAMDP", "H-PPO") else 3000
    cost = benchmark_study(benchmark, load_shipped_arm("hybrid-benchmark", env, arm, 10, steps))
    record_metric(f"{arm} on {env}, us per seed-step", cost.step_microseconds)


def test_goal_relative_to_platform(benchmark, record_metric):
    goal, platform = (
        load_shipped_arm("mpdqn-vs-pdqn", env, "MP-DQN", 16, 5000) for env in ("Goal", "Platform")
    )
    goal_cost, platform_cost = benchmark_study(benchmark, goal), measure_study(platform)
    record_metric(
        "MP-DQN's Goal step, in Platform steps",
        goal_cost.step_microseconds / platform_cost.step_microseconds,
        "<= 4",
    )
    for name, study, cost in ("Goal", goal, goal_cost), ("Platform", platform, platform_cost):
        random_step = measure_study(
            study | {"agent": {"kind": "random"}, "budget": {"steps": 30_000}}
        ).step_microseconds
        record_metric(
            f"  a random step on {name}, in updates",
            random_step / (cost.step_microseconds - random_step),
            "<= 0.1",
        )


@pytest.mark.parametrize(
    ("option", "target"),
    [({"prioritized": True}, "<= 1.3"), ({"n_step": 5}, ""), ({"dueling": True}, "")],
    ids=str,
)
def test_dqn_option(benchmark, record_metric, option, target):
    cost = benchmark_study(benchmark, override_study(CARTPOLE, option))
    record_metric(
        f"cartpole with {option}, relative to the baseline",
        cost.step_microseconds / measure_study(CARTPOLE).step_microseconds,
        target,
    )


def test_tensorboard(benchmark, record_metric):
    study = override_study(CARTPOLE, evaluation={"points": 20, "episodes": 1, "final_episodes": 1})
    study["budget"] = {"steps": 50_000}
    costs = benchmark_study(benchmark, study | {"tensorboard": True}), measure_study(study)
    with_logging, without_logging = (
        sum(cost.cpu_seconds.values()) - cost.cpu_seconds["start_up"] for cost in costs
    )
    record_metric(
        "cartpole with TensorBoard, relative to the baseline",
        with_logging / without_logging,
        "<= 1.03",
    )


@pytest.mark.parametrize(
    ("study", "env", "arm", "steps", "probes"),
    [
        ("dqn-family", "CartPole", "D3QN", 50_000, ["values"]),
        ("mpdqn-vs-pdqn", "Platform", "P-DQN", 50_000, ["leakage"]),
        (
            "overestimation",
            "Noisy chain",
            "double=true,env.kwargs.actions=8",
            20_000,
            ["exact", "values"],
        ),
    ],
)
def test_evaluation_and_probes(benchmark, record_metric, study, env, arm, steps, probes):
    evaluation = read_manifest(MANIFEST_DIRECTORY / f"{study}.yaml").evaluation.model_dump()
    cost = benchmark_study(
        benchmark,
        load_shipped_arm(study, env, arm, 8, steps) | {"probes": probes, "evaluation": evaluation},
    )
    record_metric(
        f"evaluation, probes and checkpoints in {study} on {env}", cost.overhead_fraction, "<= 0.1"
    )
