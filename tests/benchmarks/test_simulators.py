"""The cost per step of each task, under random actions."""

import itertools

import gymnasium
import numpy as np
import pytest

from qablate.envs.resolution import find_spec
from tests.envs.rollouts import (
    CLASSIC_CONTROL_TASKS,
    HYBRID_TASKS,
    TABULAR_TASKS,
    make_started_env,
    sample_actions,
)

NUM_ENVS = 16
STEPS = 200  # in each timed call, so that resets and long and short steps average out
THIRD_PARTY_TASKS = ["LunarLander-v3", "Berzerk-ram-v0"]


def time_steps(benchmark, step, actions, num_envs):
    def run_steps():
        for action in itertools.islice(action_cycle, STEPS):
            step(action)

    action_cycle = itertools.cycle(actions)
    run_steps()  # compiles
    benchmark(run_steps)
    if benchmark.stats:
        seconds = benchmark.stats["median"] / STEPS / num_envs
        benchmark.extra_info["microseconds_per_env_step"] = round(1e6 * seconds, 3)


def sample_space(space):
    space.seed(0)
    return [space.sample() for _ in range(1000)]


@pytest.mark.benchmark(group=f"{STEPS} steps of a batch of {NUM_ENVS}", max_time=0.3, min_rounds=3)
@pytest.mark.parametrize(
    "env_id", [*HYBRID_TASKS, *TABULAR_TASKS, *CLASSIC_CONTROL_TASKS, *THIRD_PARTY_TASKS]
)
def test_batched_env(benchmark, env_id):
    env = make_started_env(env_id, range(NUM_ENVS))
    active, rng = np.ones(NUM_ENVS, bool), np.random.default_rng(0)
    actions = [sample_actions(env.task, NUM_ENVS, rng) for _ in range(1000)]
    time_steps(benchmark, lambda action: env.step(action, active), actions, NUM_ENVS)


@pytest.mark.benchmark(group=f"{STEPS} steps through gymnasium.make", max_time=0.3, min_rounds=3)
@pytest.mark.parametrize(
    "env_id", [*HYBRID_TASKS, *TABULAR_TASKS, *CLASSIC_CONTROL_TASKS, *THIRD_PARTY_TASKS]
)
def test_gymnasium_env(benchmark, env_id):
    """qablate's Gymnasium interface, or the third-party environment that it replaces or adapts."""

    def step(action):
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()

    env = gymnasium.make(find_spec(env_id))
    env.reset(seed=0)
    time_steps(benchmark, step, sample_space(env.action_space), 1)


@pytest.mark.benchmark(
    group=f"{STEPS} steps of a VectorEnv of {NUM_ENVS}", max_time=0.3, min_rounds=3
)
@pytest.mark.parametrize("env_id", [*HYBRID_TASKS, *TABULAR_TASKS])
def test_gymnasium_vector_env(benchmark, env_id):
    envs = gymnasium.make_vec(find_spec(env_id), NUM_ENVS)
    envs.reset(seed=0)
    time_steps(benchmark, envs.step, sample_space(envs.action_space), NUM_ENVS)
