"""Calls a scripted policy, which acts in an environment's own spaces, for a batch."""

import reprlib
from collections.abc import Callable
from typing import Any

from qablate.envs.adapters.action_masks import MASK_KEY
from qablate.envs.adapters.global_rng import CallerGenerators, SubEnvGenerators
from qablate.envs.adapters.spaces import SpaceConverter, clip_parameters
from qablate.envs.base import BatchedEnv, Info, ScriptedPolicy, SubEnvError
from qablate.errors import InputError
from qablate.rng import derive_seed
from qablate.task import Actions, Mask


class ScriptedActionSelector:
    """Gives the policy its own state of the global generators in each sub-environment."""

    def __init__(self) -> None:
        self._pending_seeds: dict[int, int] = {}
        self._generators: dict[int, SubEnvGenerators] = {}

    def reset(self, env_index: int, seed: int) -> None:
        self._pending_seeds[env_index] = seed  # applied lazily: most runs have no scripted policy

    def select_actions(
        self,
        env: BatchedEnv,
        converter: SpaceConverter,
        select_action: ScriptedPolicy,
        get_policy_input: Callable[[int], tuple[Any, Info]],
        active: Mask,
    ) -> Actions:
        """Raise SubEnvError if `select_action` raises, or returns an invalid or masked action."""
        actions, masks = Actions.empty(len(active), env.task), env.action_masks
        with CallerGenerators():
            for env_index in active.nonzero()[0].tolist():
                try:
                    observation, info = get_policy_input(env_index)
                    if masks is not None and MASK_KEY not in info:
                        info = {**info, MASK_KEY: masks[env_index].copy()}
                    generators = self._activate_generators(env_index)
                    action = select_action(observation, info)
                    generators.capture()
                    index = converter.action_codec.parse(action, actions.parameters[env_index])
                    if masks is not None and not masks[env_index, index]:
                        raise InputError(
                            f"the policy returned action = {reprlib.repr(action)}, which the mask "
                            f"excludes: info[{MASK_KEY!r}] is {reprlib.repr(info[MASK_KEY])}"
                        )
                except Exception as error:
                    raise SubEnvError(env_index, error) from error
                actions.choices[env_index] = index
        low, high = converter.task.parameter_low, converter.task.parameter_high
        clip_parameters(actions.parameters, low, high, out=actions.parameters)
        return actions

    def _activate_generators(self, env_index: int) -> SubEnvGenerators:
        if env_index not in self._generators:
            self._generators[env_index] = SubEnvGenerators()
        generators = self._generators[env_index]
        if env_index in self._pending_seeds:
            generators.seed(derive_seed(self._pending_seeds.pop(env_index), "scripted"))
        else:
            generators.activate()
        return generators
