"""Resolves an environment id to its `EnvSpec`.

Gymnasium has one global registry, and the last registration of an id wins. This module records what
each import registered, so that `a:Task-v0` and `b:Task-v0` stay distinct within one process.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from qablate.envs import registration
from qablate.envs.adapters import atari, deferred_registration, legacy_gym
from qablate.envs.registrars import is_gymnasium_builtin, is_registered_by
from qablate.errors import InputError, suggest_name


class _ImportRecord(NamedTuple):
    module_spec: ModuleSpec | None
    env_specs: dict[str, EnvSpec]  # registered by the import, by id
    gym_specs: dict[str, Any]  # likewise, with the old gym package
    loaded_modules: frozenset[str]  # loaded by the import; empty if the module was already loaded


_import_records: dict[str, _ImportRecord] = {}  # by module name
_overridden_specs: dict[str, EnvSpec] = {}  # by id: the spec before a module registered it again


def find_spec(env_id: str) -> EnvSpec:
    """Return the spec of `env_id`. `module:Id-v0` imports `module`, which must register `Id-v0`."""
    module, _, name = env_id.rpartition(":")
    if module == "ale_py" or name.startswith("ALE/"):
        atari.import_ale()
    registration.register_environments()
    if module not in ("", "qablate", "ale_py"):
        return _find_module_spec(module, name)
    namespace = name.rpartition("/")[0]
    if namespace and not module and name not in gymnasium.registry:
        deferred_registration.load_namespace_plugins(namespace)
    specs = gymnasium.registry | _overridden_specs
    if name not in specs and atari.RAM_ID_PATTERN.fullmatch(name):
        specs |= atari.create_ram_specs()
    if module:
        specs = {key: spec for key, spec in specs.items() if _is_provided_by(module, spec)}
    if module == "qablate":
        specs |= {
            key: spec for key in registration.TASKS if (spec := registration.create_spec(key))
        }
    if name not in specs:
        if namespace == "MinAtar" and not importlib.util.find_spec("minatar"):
            raise InputError("MinAtar games require: pip install 'qablate[minatar]'")
        hint = "" if module else f" (if your own module registers it, write module:{name})"
        raise InputError(f"unknown environment id{hint}; {suggest_name(name, specs)}")
    return specs[name]


def _is_provided_by(module: str, spec: EnvSpec) -> bool:
    """Whether the prefix `module`, which is `qablate` or `ale_py`, covers a third-party `spec`."""
    is_atari = spec.entry_point == atari.ENTRY_POINT
    return is_atari or (module == "qablate" and is_gymnasium_builtin(spec))


def _find_module_spec(module: str, name: str) -> EnvSpec:
    import_record = _import_module(module)
    module_specs = import_record.env_specs
    if name in module_specs:
        return module_specs[name]
    observed = [
        (record.env_specs[name], record.loaded_modules)
        for record in _import_records.values()
        if name in record.env_specs
    ]
    unobserved = [
        (spec, None)
        for spec in (gymnasium.registry.get(name), _overridden_specs.get(name))
        if spec and not any(spec is observed_spec for observed_spec, _ in observed)
    ]
    for spec, loaded_modules in (*observed, *unobserved):
        if is_registered_by(module, spec, loaded_modules):
            return spec
    if name in import_record.gym_specs:
        return legacy_gym.convert_spec(import_record.gym_specs[name])
    if (gym_spec := legacy_gym.get_registry().get(name)) and is_registered_by(
        module, gym_spec, None
    ):
        return legacy_gym.convert_spec(gym_spec)
    specs_before = dict(gymnasium.registry)
    deferred_registration.run_registration_functions(module)
    module_specs |= _record_registrations(specs_before)
    if name in module_specs:
        return module_specs[name]
    message = (
        f"{module} registers no {name} with Gymnasium or gym; expected importing it, or its "
        f"register_envs() function, to call gymnasium.register({name!r}, ...)."
    )
    if name in registration.TASKS:
        message += f" For qablate's simulator, write {name} without the module."
    if registered_ids := [*module_specs, *import_record.gym_specs]:
        message += f" Of the ids that {module} registers, {suggest_name(name, registered_ids)}"
    raise InputError(message)


def _import_module(module: str) -> _ImportRecord:
    specs_before, modules_before = dict(gymnasium.registry), set(sys.modules)
    gym_specs_before = legacy_gym.get_registry()
    try:
        module_spec = importlib.import_module(module).__spec__
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError) and module.startswith(str(error.name))
        hint = " Put it beside the manifest or in the working directory." if is_missing else ""
        if isinstance(error, ModuleNotFoundError) and error.name == "gym":
            hint = f" {legacy_gym.INSTALL_HINT}"
        raise InputError(
            f"importing {module} raised {type(error).__name__}: {error}.{hint}"
        ) from error
    record = _import_records.get(module)
    if record is None or record.module_spec is not module_spec:  # first import, or a reload
        record = _import_records[module] = _ImportRecord(
            module_spec,
            _record_registrations(specs_before),
            _find_new_specs(gym_specs_before, legacy_gym.get_registry()),
            frozenset(sys.modules.keys() - modules_before),
        )
    return record


def _record_registrations(specs_before: dict[str, EnvSpec]) -> dict[str, EnvSpec]:
    """Return the specs registered since `specs_before`, and keep those that they replaced."""
    env_specs = _find_new_specs(specs_before, gymnasium.registry)
    for env_id in env_specs.keys() & specs_before.keys():
        _overridden_specs.setdefault(env_id, specs_before[env_id])
    return env_specs


def _find_new_specs[Spec](before: dict[str, Spec], after: dict[str, Spec]) -> dict[str, Spec]:
    return {env_id: spec for env_id, spec in after.items() if before.get(env_id) is not spec}
