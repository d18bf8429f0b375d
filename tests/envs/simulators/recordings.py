"""Replays recordings of the original environments through a simulator's kernels."""

import importlib

import numpy as np


def use_python_kernels(monkeypatch, modules):
    """Run the kernels as plain Python, with an iterator of recorded samples as `rng_state`."""
    for module in modules:
        for name, value in vars(module).items():
            if hasattr(value, "py_func"):
                is_sampler = name in ("sample_unit", "sample_normal")
                monkeypatch.setattr(module, name, next if is_sampler else value.py_func)


class EpisodeReplayer:
    """Checks each recorded observation and reward, and that all recorded samples are used.

    `recorded_size` is the number of leading observation values in a record; None means all.
    """

    def __init__(self, env, recorded_size=None):
        self._task, self._recorded_size = env.task, recorded_size
        self._dynamics = importlib.import_module(env.simulator.dynamics)
        self._state_arguments = env.states[0], env.simulator.constants()

    def reset(self, record):
        self._dynamics.begin(*self._state_arguments, samples := iter(record["draws"]))
        self._assert_matches_record(record, samples)

    def step(self, record, parameters):
        """Return `terminated`, `success` and `ticks`."""
        reward, *outcome = self._dynamics.advance(
            *self._state_arguments, samples := iter(record["draws"]), record["action"], parameters
        )
        self._assert_matches_record(record, samples)
        assert abs(reward - record["reward"]) < 1e-9
        return outcome

    def _assert_matches_record(self, record, samples):
        assert next(samples, None) is None
        task, observation = self._task, np.zeros(self._task.observation_size)
        self._dynamics.observe(*self._state_arguments, observation)
        expected = record["observation"] + record.get("extra_features", [])
        assert np.abs(observation[: self._recorded_size] - expected).max() < 1e-9
        if "scaled_observation" in record:
            span = task.observation_high - task.observation_low
            scaled = 2 * (observation - task.observation_low) / span - 1
            assert np.abs(scaled - record["scaled_observation"]).max() < 1e-6
