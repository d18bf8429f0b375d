"""The allowlist of names that `load_policy` may import without `trust=True`.

A name is trusted only if it exactly matches a built-in agent, environment or wrapper.
"""

import re
import sys

import gymnasium.wrappers

from qablate.agents.registry import AGENT_KINDS
from qablate.envs import registration
from qablate.envs.adapters import atari
from qablate.envs.factory import NATIVE_EQUIVALENTS
from qablate.envs.registrars import get_entry_module
from qablate.envs.resolution import find_spec
from qablate.experiments.inputs.pickled_code import MODULE_PREFIX
from qablate.manifest.arms import Setup
from qablate.manifest.references import iter_code_references
from qablate.manifest.schema import Environment

# These environments import nothing that their arguments name.
_TRUSTED_ENTRY_POINTS = (
    "gymnasium.envs.box2d.",
    "gymnasium.envs.classic_control.",
    "gymnasium.envs.toy_text.",
    atari.ENTRY_POINT,
)
_TRUSTED_SIMULATORS = (
    *(f"qablate.envs.simulators.{simulator}" for simulator, _ in registration.TASKS.values()),
    *(simulator for simulator, _ in NATIVE_EQUIVALENTS.values()),
)
# RecordVideo writes to the directory that its argument names; the lowercase names are modules.
_WRAPPER_NAMES = [n for n in gymnasium.wrappers.__all__ if n != "RecordVideo" and not n.islower()]
_TRUSTED_WRAPPER = re.compile(rf"gymnasium\.wrappers(\.\w+)?:({'|'.join(_WRAPPER_NAMES)})")


def find_untrusted_names(setup: Setup) -> list[str]:
    """Return the settings of `setup` that could import code, without importing any of it."""
    env = setup.env
    references = iter_code_references([setup.agent, env.wrappers])
    names = [
        name
        for name in references
        if name not in AGENT_KINDS.values() and not _TRUSTED_WRAPPER.fullmatch(name)
    ]
    for kwargs in ({}, *env.eval_variants.values()):
        names += _find_untrusted_env_names(env.model_copy(update={"kwargs": env.kwargs | kwargs}))
    return list(dict.fromkeys(names))


def _find_untrusted_env_names(env: Environment) -> list[str]:
    module = env.id.rpartition(":")[0]
    is_pickled_here = module.startswith(MODULE_PREFIX) and module in sys.modules
    if module not in ("", "qablate", "ale_py") and not is_pickled_here:
        return [env.id]
    spec = find_spec(env.id)
    if spec.entry_point == registration.ENTRY_POINT:
        simulator = (spec.kwargs | env.kwargs).get("simulator")
        return [] if simulator in _TRUSTED_SIMULATORS else [str(simulator)]
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith(_TRUSTED_ENTRY_POINTS):
        return []
    # The caller registered this id. Its constructor may import whatever a string argument names.
    if get_entry_module(spec) not in sys.modules:
        return [str(spec.entry_point)]
    return [
        f"kwargs.{key} = {value!r}"
        for key, value in env.kwargs.items()
        if _contains_non_numeric(value)
    ]


def _contains_non_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_contains_non_numeric, value))
    return not isinstance(value, int | float | None)
