"""Loads the agents, probes and environments that a manifest names. This runs the user's code."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from qablate.agents.base import Agent
from qablate.agents.registry import AGENT_KINDS
from qablate.envs.adapters.instances import Wrapper
from qablate.envs.base import BatchedEnv, SubEnvError
from qablate.envs.factory import make_batched_env
from qablate.errors import InputError, SettingError, suggest_name
from qablate.experiments.inputs.recording import get_active_recorder
from qablate.experiments.probes.base import Probe
from qablate.experiments.probes.registry import PROBES
from qablate.manifest.schema import Environment


@contextmanager
def extend_import_path(directories: Iterable[Path]) -> Iterator[None]:
    """Prepend `directories` to `sys.path` within the block, and write no bytecode if there are any.

    Python validates bytecode by the source's size and its mtime in whole seconds, so a quick edit
    could run stale bytecode under the new source's fingerprint.
    """
    entries = [str(directory) for directory in directories]
    previous_flag = sys.dont_write_bytecode
    importlib.invalidate_caches()
    sys.path[:0] = entries
    sys.dont_write_bytecode = previous_flag or bool(entries)
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous_flag
        for entry in entries:
            sys.path.remove(entry)


def load_agent_type(kind: str) -> type[Agent[Any]]:
    """Import the agent class named by `kind`. A SingleAgent is adapted to the Agent interface."""
    agent_type = _load_class(kind, AGENT_KINDS)
    if issubclass(agent_type, Agent):
        return agent_type
    from qablate.agents.single_agent import SingleAgent, create_stacked_agent_type

    if not issubclass(agent_type, SingleAgent):
        raise InputError(f"{kind} must be a subclass of qablate.Agent or qablate.SingleAgent")
    return create_stacked_agent_type(agent_type)


def load_probe_type(name: str) -> type[Probe[Any]]:
    probe_type = _load_class(name, PROBES)
    if not issubclass(probe_type, Probe) or not hasattr(probe_type, "columns"):
        raise InputError(f"{name} must be a subclass of qablate.Probe that defines `columns`")
    return probe_type


def make_probes(settings_by_name: Mapping[str, Mapping[str, Any]]) -> list[Probe[Any]]:
    probes = []
    for name, settings in settings_by_name.items():
        probe_type = load_probe_type(name)
        probes.append(probe_type(probe_type.settings_type.model_validate(settings)))
    return probes


def parse_agent_settings(agent: Mapping[str, Any]) -> Any:
    """Validate the other items of `agent` against the settings type of `agent["kind"]`."""
    values = {name: value for name, value in agent.items() if name != "kind"}
    return load_agent_type(agent["kind"]).settings_type.model_validate(values)


def dump_settings(settings: BaseModel) -> dict[str, Any]:
    """Return `settings` as JSON-compatible data, with the keys that a manifest uses."""
    return settings.model_dump(mode="json", by_alias=True, warnings=False)


def make_environment(
    env: Environment,
    num_envs: int,
    max_steps: int | None = None,
    outer_wrappers: Sequence[Wrapper] = (),
) -> BatchedEnv:
    """Create `num_envs` instances of `env`. `max_steps` overrides its time limit."""
    if recorder := get_active_recorder():  # an earlier instance may have called os.chdir
        recorder.reset_working_directory()
    wrappers = [Wrapper(name, _load_wrapper(name), kwargs) for name, kwargs in list_wrappers(env)]
    return make_batched_env(
        env.id,
        env.kwargs,
        num_envs,
        env.decoys,
        max_steps or env.max_steps,
        env.action_mask,
        [*wrappers, *outer_wrappers],
        dict(sorted(env.metrics.items())),  # Checkpoints must not depend on the manifest's order.
        env.parameter_indices,
    )


def list_wrappers(env: Environment) -> list[tuple[str, dict[str, Any]]]:
    """Return the name and arguments of each wrapper of `env`, innermost first."""
    return [
        (entry, {}) if isinstance(entry, str) else next(iter(entry.items()))
        for entry in env.wrappers
    ]


def get_eval_variant(env: Environment, name: str) -> Environment:
    """Return `env` with the kwargs of its `eval_variants` entry `name`."""
    kwargs = env.eval_variants[name]
    max_steps = None if "max_episode_steps" in kwargs else env.max_steps
    update = {"kwargs": env.kwargs | kwargs, "max_steps": max_steps, "eval_variants": {}}
    return env.model_copy(update=update)


def describe_exception(error: BaseException) -> str:
    """Summarize `error` in one line, with the file and line number that raised it."""
    if isinstance(error, SubEnvError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, InputError | SyntaxError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if not frame.filename.startswith("<")), None)
    location = f" ({frame.filename}, line {frame.lineno})" if frame else ""
    return f"{type(error).__name__}: {error}{location}"


def _load_wrapper(name: str) -> Callable[..., Any]:
    """Import the class or function `name`, which has the form `module:Name`."""
    module_name, _, attribute = name.partition(":")
    try:
        module = _import_module(module_name)
        if not callable(wrapper := getattr(module, attribute, None)):
            names = (key for key, value in vars(module).items() if callable(value))
            hint = suggest_name(attribute, names)
            raise InputError(f"{module_name} has no class or function {attribute}; {hint}")
    except InputError as error:
        raise SettingError("wrappers", str(error)) from None
    return wrapper


def _load_class(name: str, registry: Mapping[str, str]) -> type[Any]:
    """Import the class `name`, which is a key of `registry` or has the form `module:Class`."""
    module_name, _, class_name = registry.get(name, name).partition(":")
    if not (module_name and class_name):
        hint = suggest_name(name, registry)
        raise InputError(f"{name} is unknown; {hint} (or use module:Class)")
    module = _import_module(module_name)
    loaded_class = getattr(module, class_name, None)
    if not inspect.isclass(loaded_class):
        class_names = (key for key, value in vars(module).items() if inspect.isclass(value))
        hint = suggest_name(class_name, class_names)
        raise InputError(f"{module_name} has no class {class_name}; {hint}")
    if abstract_methods := sorted(getattr(loaded_class, "__abstractmethods__", ())):
        raise InputError(f"{name} must implement the methods {', '.join(abstract_methods)}")
    return loaded_class


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except Exception as error:
        # A ModuleNotFoundError can also come from an import statement inside the module.
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"no module named {name}; put it in the manifest's directory or the working "
                "directory, or add its directory to import_from"
            ) from None
        raise InputError(f"importing {name} failed: {describe_exception(error)}") from None
