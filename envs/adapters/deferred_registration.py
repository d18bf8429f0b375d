"""Calls the functions through which some packages register their ids, instead of on import."""

import contextlib
import functools
import importlib.metadata
import inspect
import sys
from collections.abc import Callable, Iterator

from gymnasium.envs.registration import namespace

from qablate.errors import InputError

_ENTRY_POINT_GROUP = "gymnasium.envs"  # Gymnasium loaded these plugins until version 1.0


def load_namespace_plugins(name: str) -> None:
    """Load the plugins that provide the namespace `name`, as in `name/Task-v0`."""
    for plugin in importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP, name=name):
        _load_plugin(plugin)


def run_registration_functions(module: str) -> None:
    """Load the plugins of the package of `module`, or else call its `register*()` functions."""
    package = module.partition(".")[0]
    plugins = importlib.metadata.entry_points(group=_ENTRY_POINT_GROUP)
    if own_plugins := [plugin for plugin in plugins if plugin.module.split(".")[0] == package]:
        for plugin in own_plugins:
            _load_plugin(plugin)
        return
    for name, function in list(vars(sys.modules[module]).items()):
        if not (name.startswith("register") and inspect.isfunction(function)):
            continue
        is_own = function.__module__.partition(".")[0] == package
        if is_own and not _has_required_parameters(function):
            with _convert_exception(f"{module}.{name}()"):
                function()


@functools.cache
def _load_plugin(plugin: importlib.metadata.EntryPoint) -> None:
    with (
        _convert_exception(plugin.value),
        contextlib.nullcontext() if plugin.name == "__root__" else namespace(plugin.name),
    ):
        plugin.load()()


def _has_required_parameters(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


@contextlib.contextmanager
def _convert_exception(description: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f"{description} raised {type(error).__name__}: {error}") from error
