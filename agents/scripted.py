"""The `scripted` agent: a heuristic baseline that is evaluated and never trained."""

import copy
import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, NoReturn, cast

import numpy as np
from pydantic import Field

from qablate.agents.base import Agent
from qablate.errors import SettingError
from qablate.settings import Settings
from qablate.task import Mask, Observations, State, Step, Task

type Script = Callable[[Any, dict[str, Any]], Any]


class ScriptedSettings(Settings):
    policy: str = Field(
        description="`module:function` that maps (observation, info) to an action, or a "
        "`module:Class` whose instances do."
    )
    policy_kwargs: dict[str, Any] = Field(
        {}, description="Keyword arguments of the function, or of the class's constructor."
    )


class ScriptedAgent(Agent[ScriptedSettings]):
    """Has no batched policy: a script acts in the environment's own spaces, via `create_script`."""

    settings_type = ScriptedSettings
    supports_action_masks = True  # the script reads the mask from `info`

    @classmethod
    def check(cls, settings: ScriptedSettings, task: Task) -> None:
        policy = load_policy_object(settings.policy)
        arguments = () if inspect.isclass(policy) else ("observation", "info")
        signature = inspect.signature(policy)
        try:
            signature.bind(*arguments, **_build_kwargs(settings, "rng" in signature.parameters, 0))
        except TypeError as error:
            call = ", ".join([*arguments, *(f"{name}=..." for name in settings.policy_kwargs)])
            raise SettingError(
                "policy", f"{settings.policy}{signature} cannot be called with ({call}): {error}"
            ) from None

    def create_script(self, seed: int) -> Script:
        """Return the script of one episode. `seed` seeds its argument `rng`, if it has one."""
        kwargs = _build_kwargs(self.settings, self._has_rng, seed)
        if inspect.isclass(self._policy_object):
            return cast(Script, self._policy_object(**kwargs))
        return functools.partial(self._policy_object, **kwargs)

    @functools.cached_property
    def _policy_object(self) -> Callable[..., Any]:
        return load_policy_object(self.settings.policy)

    @functools.cached_property
    def _has_rng(self) -> bool:
        return "rng" in inspect.signature(self._policy_object).parameters

    def act(self, observations: Observations, active: Mask, **masks: Mask) -> NoReturn:
        raise TypeError("a scripted agent takes no training steps")

    def observe(self, step: Step, active: Mask, **masks: Mask) -> NoReturn:
        raise TypeError("a scripted agent takes no training steps")

    def policy(self, episodes: int) -> NoReturn:
        raise TypeError("a scripted agent has no batched policy; use create_script")

    def weights(self, lane: int) -> State:
        return {}

    def load_weights(self, lane: int, weights: State) -> None:
        pass

    def save(self, lane: int) -> State:
        return {}

    def restore(self, lane: int, state: State) -> None:
        pass


def load_policy_object(name: str) -> Callable[..., Any]:
    """Import the function or class `name`. Raises SettingError if it is neither."""
    module_name, _, attribute = name.partition(":")
    if not (module_name and attribute):
        raise SettingError("policy", f"must have the form module:function, got {name!r}")
    try:
        policy = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError("policy", f"cannot import {name}: {error}") from None
    if not callable(policy):
        raise SettingError("policy", f"{name} must be callable, got {type(policy).__name__}")
    return policy


def _build_kwargs(settings: ScriptedSettings, has_rng: bool, seed: int) -> dict[str, Any]:
    kwargs = copy.deepcopy(settings.policy_kwargs)  # An episode may mutate a list or dict.
    if has_rng:
        kwargs["rng"] = np.random.default_rng(seed)
    return kwargs
