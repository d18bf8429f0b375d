"""Helpers that step a `BatchedEnv` in tests."""

import numpy as np

from qablate.envs.factory import make_batched_env
from qablate.task import Actions

HYBRID_TASKS = ["Platform-v0", "Goal-v0", "Moving-v0", "Sliding-v0"]
TABULAR_TASKS = ["Corridor-v0", "NoisyChain-v0", "Peaks-v0"]
CLASSIC_CONTROL_TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]


def make_started_env(env_id, seeds, kwargs=None, **options):
    env = make_batched_env(env_id, kwargs or {}, len(seeds), **options)
    for env_index, seed in enumerate(seeds):
        env.reset(env_index, seed)
    return env


def sample_actions(task, num_envs, rng):
    shape = (num_envs, task.parameter_size)
    parameters = rng.uniform(task.parameter_low, task.parameter_high, shape)
    return Actions(rng.integers(task.actions, size=num_envs), parameters)


def step_all(env, action_indices, parameters=0.0):
    num_envs = len(env.observations)
    actions = Actions.empty(num_envs, env.task)
    actions.choices[:], actions.parameters[:] = action_indices, parameters
    return env.step(actions, np.ones(num_envs, bool))


def record_rollout(env, env_index, step_count, seed=0):
    """Step all sub-environments with the same random actions.

    Return the observations and `Step` fields of `env_index`, alternating.
    """
    rng, rollout = np.random.default_rng(seed), []
    for _ in range(step_count):
        rollout.append(env.observations[env_index].tolist())
        step = step_all(env, *sample_actions(env.task, 1, rng))
        rollout.append([field[env_index].tolist() for field in step])
    return rollout


def run_first_episodes(env, policy):
    """Return each sub-environment's return, length and success under `policy(observations, t)`."""
    num_envs = len(env.observations)
    active, success = np.ones(num_envs, bool), np.zeros(num_envs, bool)
    returns, lengths = np.zeros(num_envs), np.zeros(num_envs, int)
    while active.any():
        step = env.step(policy(env.observations.astype(float), lengths.max()), active)
        returns += step.rewards * active
        lengths += active
        success |= step.success & active
        active &= ~(step.terminated | step.truncated)
    return returns, lengths, success
