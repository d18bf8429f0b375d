"""Instantiates an environment once, to obtain the properties that planning needs."""

import functools
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np

from qablate.agents.base import Stack
from qablate.agents.random_agent import RandomAgent
from qablate.envs.base import BatchedEnv
from qablate.envs.simulators.base import Simulator
from qablate.experiments.inputs.fingerprint import find_modules
from qablate.experiments.inputs.recording import InputRecorder
from qablate.experiments.planning.variants import validate_eval_variant
from qablate.experiments.plugins import list_wrappers, make_environment
from qablate.manifest.schema import Budget, Environment
from qablate.settings import Settings

# Limits of the random rollout that measures the episode length.
_MAX_STEPS = 2_000
_MAX_SIMULATOR_EPISODES = 200
_MAX_THIRD_PARTY_EPISODES = 5


class EnvInfo:
    """The properties of one environment configuration.

    An exception in `reset` or `step` is ignored here. It recurs in training, where it fails only
    this environment's runs.

    Attributes:
        batched_env: A closed instance, for reading attributes only.
        modules: The modules that implement the environment.
        resolved_settings: The time limit and the simulator's arguments. They are fingerprinted by
            value, since a module that the id does not name can register them.
    """

    def __init__(self, env: Environment) -> None:
        self._env = env
        names = [env.id, *(name for name, _ in list_wrappers(env))]
        self._named_modules = {name.rpartition(":")[0] for name in names} - {"", "qablate"}
        with self._create_recorder().activate(is_new_launch=True) as recorder:
            with closing(make_environment(env, 1)) as self.batched_env:
                self.batched_env.validate()
            for name in env.eval_variants:
                validate_eval_variant(env, name, self.batched_env.task)
            recorder.exclude_changed_files()
        components = list(_iterate_components(self.batched_env))
        simulators = [component for component in components if isinstance(component, Simulator)]
        self.modules = (
            self._named_modules
            | find_modules(map(type, components), self.batched_env.get_source_files())
            | {simulator.dynamics for simulator in simulators}
        )
        self.resolved_settings = [self.batched_env.max_steps, *map(_dump_arguments, simulators)]

    @functools.cached_property
    def episode_steps(self) -> float:
        """The mean episode length under a uniform random policy, or the time limit on an error."""
        with (
            self._create_recorder().activate(),
            suppress(Exception),
            closing(make_environment(self._env, 1)) as batched_env,
        ):
            return _measure_episode_steps(batched_env)
        return self.batched_env.max_steps

    def estimate_steps(self, budget: Budget, episode_steps: float | None = None) -> int:
        """Convert `budget` to steps. `episode_steps` defaults to that of a random policy."""
        return budget.steps or round(budget.amount * (episode_steps or self.episode_steps))

    def _create_recorder(self) -> InputRecorder:
        settings = self._env.model_dump(include={"kwargs", "wrappers", "eval_variants"})
        return InputRecorder(settings, self._named_modules)


def _measure_episode_steps(env: BatchedEnv) -> float:
    agent, active = RandomAgent(Stack(env.task, [Settings()], [0])), np.ones(1, np.bool_)
    max_episodes = _MAX_SIMULATOR_EPISODES if env.is_simulator else _MAX_THIRD_PARTY_EPISODES
    masks = {} if env.action_masks is None else {"action_masks": env.action_masks}
    env.reset(0, 0)
    step_count = episode_count = 0
    while step_count < _MAX_STEPS and episode_count < max_episodes:
        step = env.step(agent.act(env.observations, active, **masks), active)
        step_count += 1
        episode_count += bool(step.terminated[0] or step.truncated[0])
    return step_count / episode_count if episode_count else env.max_steps


def _dump_arguments(simulator: Simulator) -> dict[str, Any]:
    return simulator.model_dump(mode="json", fallback=lambda value: type(value).__name__)


def _iterate_components(root: BatchedEnv | Simulator) -> Iterator[BatchedEnv | Simulator]:
    """Yield `root` and, recursively, the environments and simulators among its attributes."""
    yield root
    for attribute in vars(root).values():
        if isinstance(attribute, BatchedEnv | Simulator):
            yield from _iterate_components(attribute)
