"""Runs the episodes of a scripted agent, each with its own instance of the script."""

from typing import Any

import numpy as np

from qablate.agents.scripted import Script, ScriptedAgent
from qablate.envs.adapters.global_rng import CallerGenerators, SubEnvGenerators
from qablate.envs.adapters.sub_env import CONSTRUCTOR_SEED_KEY
from qablate.envs.base import BatchedEnv
from qablate.task import Actions, Mask, State, Step

_IDENTITY_MOMENTS = {"mean": 0, "var": 1}


class ScriptRunner:
    """A script's state, and its samples from any generator, depend only on its episode's seed."""

    def __init__(self, agent: ScriptedAgent) -> None:
        self._agent = agent
        self._scripts: dict[int, Script] = {}  # by sub-environment
        self._constructor_generators = (
            SubEnvGenerators()
        )  # the environment seeds those of the calls

    def begin_evaluation(self, env_index: int, seed: int) -> None:
        with CallerGenerators():
            self._constructor_generators.seed(seed)
            self._scripts[env_index] = self._agent.create_script(seed)

    def step(self, env: BatchedEnv, active: Mask) -> tuple[Actions, Step]:
        env_indices = iter(np.flatnonzero(active).tolist())  # `env` calls the script in this order

        def select_action(observation: Any, info: dict[str, Any]) -> Any:
            return self._scripts[next(env_indices)](observation, info)

        return env.step_scripted(select_action, active)


def disable_normalization(evaluation_state: State) -> State:
    """Return the state with zero means and unit variances, and without other statistics.

    A script expects observations in the environment's units, and has no training from which to
    inherit statistics.
    """
    state = {key: array for key, array in evaluation_state.items() if key == CONSTRUCTOR_SEED_KEY}
    for key, array in evaluation_state.items():
        if (moment := key.rpartition(":")[2]) in _IDENTITY_MOMENTS:
            state[key] = np.full_like(array, _IDENTITY_MOMENTS[moment])
    return state
