"""The cost of users' modules, LayerNorm and convolutions, through `qablate run`."""

import copy
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from qablate.agents.engine.modes import configure_torch
from tests.benchmarks.timing import CARTPOLE, benchmark_study, measure_fastest_round, override_study

MODULE_DIRECTORY = Path(__file__).parents[1] / "agents"
BUILT_IN = override_study(
    CARTPOLE, seeds=4, budget={"steps": 10_000}, import_from=[str(MODULE_DIRECTORY)]
)
MINATAR = {
    "envs": ["MinAtar/Breakout-v1"],
    "seeds": 2,
    "budget": {"steps": 5000},
    "agent": {
        "kind": "dqn",
        "conv": [{"channels": 16, "kernel_size": 3}],
        "hidden": [128],
        "batch_size": 32,
        "learning_starts": 0,
    },
}


@pytest.mark.parametrize(("layer_norm", "target"), [(False, "<= 1.1"), (True, "<= 1.5")])
def test_user_mlp(benchmark, record_metric, layer_norm, target):
    kwargs = {"sizes": BUILT_IN["agent"]["hidden"], "layer_norm": layer_norm}
    study = override_study(BUILT_IN, {"network": "user_networks:Mlp", "network_kwargs": kwargs})
    cost = benchmark.pedantic(measure_fastest_round, (study,))
    ratio = cost.step_microseconds / measure_fastest_round(BUILT_IN).step_microseconds
    record_metric(
        f"a user's MLP with layer_norm={layer_norm}, relative to the built-in MLP", ratio, target
    )


def measure_plain_torch_microseconds(step_count):
    """The CPU time per step of an ordinary torch DQN with the settings of MINATAR."""
    from minatar.gym import BaseEnv

    configure_torch()
    env, rng = BaseEnv("breakout", use_minimal_action_set=True), np.random.default_rng(0)
    online = nn.Sequential(
        nn.Conv2d(4, 16, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1024, 128),
        nn.ReLU(),
        nn.Linear(128, 3),
    )
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters())
    observations, actions = (
        torch.zeros(step_count + 1, 4, 10, 10),
        torch.zeros(step_count, 1).long(),
    )
    rewards, discounts = torch.zeros(2, step_count)
    env.reset(seed=0)
    start_time = time.process_time()
    for step in range(step_count):
        with torch.no_grad():
            is_random = rng.random() < 0.5
            action = int(rng.integers(3) if is_random else online(observations[[step]]).argmax())
        observation, reward, terminated, _, _ = env.step(action)
        observation = env.reset()[0] if terminated else observation
        observations[step + 1] = torch.from_numpy(observation).permute(2, 0, 1)
        actions[step], rewards[step], discounts[step] = action, reward, 0.99 * (not terminated)
        indices = torch.randint(step + 1, (32,))
        with torch.no_grad():
            targets = rewards[indices] + discounts[indices] * target(
                observations[indices + 1]
            ).amax(1)
        q_taken = online(observations[indices]).gather(1, actions[indices])[:, 0]
        optimizer.zero_grad()
        nn.functional.mse_loss(q_taken, targets).backward()
        optimizer.step()
        if step % 100 == 0:
            target.load_state_dict(online.state_dict())
    return 1e6 * (time.process_time() - start_time) / step_count


def test_minatar(benchmark, record_metric):
    pytest.importorskip("minatar")
    microseconds = benchmark_study(benchmark, MINATAR).step_microseconds
    record_metric("minatar, us per seed-step", microseconds)
    speedup = measure_plain_torch_microseconds(MINATAR["budget"]["steps"]) / microseconds
    record_metric("  speedup over a plain torch loop", speedup, ">= 4")
