"""Expanding a manifest's factors and arms into the settings of each arm on each environment."""

import itertools
import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from qablate.errors import suggest_name
from qablate.manifest.ablation import FULL_ARM, format_ablation_arm, is_ablated_setting
from qablate.manifest.diagnostics import KeyPath, SourceMap, explain_validation_error, format_value
from qablate.manifest.field_types import MAX_RUNS
from qablate.manifest.layers import NON_AGENT_KEYS, Layer, find_source_key, merge_layers
from qablate.manifest.schema import MAX_EVALUATION_POINTS, Budget, Document, Environment
from qablate.merge_rules import DEPENDENT_SETTINGS

MAX_SETUPS = 5_000


@dataclass(frozen=True)
class Setup:
    """One arm on one environment: all the settings of a run except its seed."""

    agent: dict[str, Any]  # includes `kind`, excludes the defaults of that kind
    env: Environment
    budget: Budget
    layers: list[Layer] = field(repr=False, compare=False)

    def find_key(self, *setting: str) -> KeyPath:
        """Return the manifest key that sets `setting`, such as ("gamma",) or ("env", "id")."""
        return find_source_key(self.layers, setting)


@dataclass(frozen=True)
class Arm:
    """One configuration that the study compares with the others."""

    name: str
    levels: dict[str, Any]  # by factor; empty for an arm outside the factorial grid
    setups: dict[str, Setup]  # by environment name

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """The agent settings, `env` and `budget` as plain data, by environment name."""
        return {
            name: {
                **setup.agent,
                "env": setup.env.model_dump(),
                "budget": setup.budget.model_dump(exclude_none=True),
            }
            for name, setup in self.setups.items()
        }


def format_level(level: Any) -> str:
    """Format a factor's level for arm names and CSV cells."""
    return level if isinstance(level, str) else json.dumps(level, ensure_ascii=False)


def expand_arms(document: Document, source: SourceMap) -> list[Arm]:
    """Return the arms of the factorial grid or of `ablate`, then those listed under `arms`."""
    _validate_ablate(document, source)
    _validate_size(document, source)
    _validate_factors(document, source)
    _validate_labels(document, source)
    arms = {}
    for name, levels in _iter_combinations(document):
        # Changing `kind` or a key of DEPENDENT_SETTINGS drops settings of earlier layers.
        factors = sorted(levels, key=lambda f: (f != "kind", f not in DEPENDENT_SETTINGS))
        layers = [Layer(("factors", f), tuple(f.split(".")), levels[f]) for f in factors]
        if name in arms or name in document.arms:
            raise source.create_error(("factors",), f"two arms would be named {name}; rename one")
        arms[name] = Arm(name, levels, _build_setups(document, source, name, layers, {}))
    for name, (key, overrides) in collect_arm_sections(document).items():
        settings = {setting: value for setting, value in overrides.items() if setting != "per_env"}
        per_env = _build_per_env_layers(document, source, key, overrides.get("per_env") or {})
        layers = [Layer(key, (), settings)]
        arms[name] = Arm(name, {}, _build_setups(document, source, name, layers, per_env))
    _validate_tuned(document, source, arms)
    return list(arms.values())


def collect_arm_sections(document: Document) -> dict[str, tuple[KeyPath, dict[str, Any]]]:
    """Return the manifest key and the overrides of each arm outside the factorial grid, by name."""
    sections: dict[str, tuple[KeyPath, dict[str, Any]]] = {}
    if document.ablate or not (document.factors or document.arms):
        name = FULL_ARM if document.ablate else str(document.agent.get("kind"))
        sections[name] = ("arms", name), {}
    for component, overrides in document.ablate.items():
        sections[format_ablation_arm(component)] = ("ablate", component), overrides
    return sections | {name: (("arms", name), arm) for name, arm in document.arms.items()}


def _validate_ablate(document: Document, source: SourceMap) -> None:
    if document.ablate and document.factors:
        message = "ablate and factors are mutually exclusive; list other variants under arms"
        raise source.create_error(("ablate",), message)
    for component, overrides in document.ablate.items():
        if not overrides:
            message = "must have the settings that remove the component, such as {double: false}"
            raise source.create_error(("ablate", component), message)
        for name in (FULL_ARM, format_ablation_arm(component)):
            if name in document.arms:
                message = f"ablate already defines the arm {name}; set it under agent or ablate"
                raise source.create_error(("arms", name), message)


def _validate_size(document: Document, source: SourceMap) -> None:
    grid_size = math.prod(map(len, document.factors.values())) if document.factors else 0
    setup_count = (grid_size + len(collect_arm_sections(document))) * len(document.envs)
    run_count = setup_count * len(document.seeds)
    if setup_count > MAX_SETUPS or run_count > MAX_RUNS:
        raise source.create_error(
            (),
            f"a study must have at most {MAX_RUNS:,} runs and {MAX_SETUPS:,} arm-environment "
            f"pairs, got {run_count:,} runs and {setup_count:,} pairs; split the study",
        )


def _validate_reference(
    source: SourceMap, key: KeyPath, section: str, known_names: Collection[str]
) -> None:
    """Raise InputError unless the last component of `key` is a name defined in `section`."""
    if key[-1] not in known_names:
        message = f"is not among {section}; {suggest_name(key[-1], known_names)}"
        raise source.create_error(key, message)


def _validate_tuned(document: Document, source: SourceMap, arm_names: Collection[str]) -> None:
    for arm, settings_by_env in document.tuned.items():
        _validate_reference(source, ("tuned", arm), "arms", arm_names)
        for env, settings in settings_by_env.items():
            _validate_reference(source, ("tuned", arm, env), "envs", document.envs)
            if "kind" in settings:
                message = "cannot be tuned; set it in the arm"
                raise source.create_error(("tuned", arm, env, "kind"), message)
            for setting in settings:
                if is_ablated_setting(document.ablate, arm, env, setting):
                    message = "would override what ablate sets for this arm; remove it"
                    raise source.create_error(("tuned", arm, env, setting), message)


def _validate_factors(document: Document, source: SourceMap) -> None:
    for factor, levels in document.factors.items():
        key = ("factors", factor)
        if factor.startswith("agent."):
            message = f"must not start with `agent.`; use {factor.removeprefix('agent.')}"
            raise source.create_error(key, message)
        for index, level in enumerate(levels):
            if level in levels[:index]:
                message = f"the level {format_value(level)} is repeated; keep only one"
                raise source.create_error(key, message)


def _validate_labels(document: Document, source: SourceMap) -> None:
    factors, labels = document.factors, document.labels
    for name, levels in labels.items():
        for factor, level in levels.items():
            key = ("labels", name, factor)
            _validate_reference(source, key, "factors", factors)
            if level not in factors[factor]:
                message = f"must be one of {format_level(factors[factor])}, got {level!r}"
                raise source.create_error(key, message)
        if missing_factors := [factor for factor in factors if factor not in levels]:
            message = f"must set a level for every factor; missing {', '.join(missing_factors)}"
            raise source.create_error(("labels", name), message)
        if (first_name := next(other for other in labels if labels[other] == levels)) != name:
            message = f"has the same levels as {first_name}; keep only one"
            raise source.create_error(("labels", name), message)


def _iter_combinations(document: Document) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the arm name and the levels of each point of the factorial grid."""
    factors = document.factors
    for combination in itertools.product(*factors.values()) if factors else ():
        levels = dict(zip(factors, combination, strict=True))
        default_name = ",".join(f"{factor}={format_level(levels[factor])}" for factor in factors)
        labels = (label for label, labeled in document.labels.items() if labeled == levels)
        yield next(labels, default_name), levels


def _build_per_env_layers(
    document: Document, source: SourceMap, arm_key: KeyPath, per_env: Any
) -> dict[str, Layer]:
    key = (*arm_key, "per_env")
    if not isinstance(per_env, dict):
        message = f"must map environment names to settings, got {format_value(per_env)}"
        raise source.create_error(key, message)
    for env, settings in per_env.items():
        _validate_reference(source, (*key, env), "envs", document.envs)
        if not isinstance(settings or {}, dict):
            message = f"must be a mapping, got {format_value(settings)}"
            raise source.create_error((*key, env), message)
    return {env: Layer((*key, env), (), settings or {}) for env, settings in per_env.items()}


def _build_setups(
    document: Document,
    source: SourceMap,
    arm: str,
    arm_layers: list[Layer],
    per_env_layers: dict[str, Layer],
) -> dict[str, Setup]:
    setups = {}
    for env, entry in document.envs.items():
        layers = [
            Layer(("budget",), ("budget",), document.budget.model_dump(exclude_none=True)),
            Layer(("agent",), (), document.agent),
            Layer(("envs", env), ("env",), entry.model_dump(exclude={"agent", "budget"})),
            Layer(("envs", env, "agent"), (), entry.agent),
        ]
        if entry.budget:
            budget = entry.budget.model_dump(exclude_none=True)
            layers.append(Layer(("envs", env, "budget"), ("budget",), budget))
        layers += arm_layers
        if env in per_env_layers:
            layers.append(per_env_layers[env])
        for key, value in document.tuned.get(arm, {}).get(env, {}).items():
            layers.append(Layer(("tuned", arm, env, key), tuple(key.split(".")), value))
        setups[env] = setup = _build_setup(layers, source)
        if (point_count := document.evaluation.count_points(setup.budget)) > MAX_EVALUATION_POINTS:
            raise source.create_error(
                ("evaluation", "every"),
                f"must give at most {MAX_EVALUATION_POINTS:,} evaluation points, got "
                f"{point_count:,} in {setup.budget.amount:,} {setup.budget.unit}",
            )
    return setups


def _build_setup(layers: list[Layer], source: SourceMap) -> Setup:
    settings = merge_layers(layers)
    if not isinstance(kind := settings.get("kind"), str):
        message = f"requires a kind, such as dqn, pdqn or module:Class, got {format_value(kind)}"
        raise source.create_error(find_source_key(layers, ("kind",)), message)

    def validate_section[Model: BaseModel](model: type[Model], name: str) -> Model:
        try:
            return model.model_validate(settings[name])
        except ValidationError as error:
            key, message = explain_validation_error(error, model, settings[name])
            raise source.create_error(find_source_key(layers, (name, *key)), message) from None

    agent = {name: value for name, value in settings.items() if name not in NON_AGENT_KEYS}
    env, budget = validate_section(Environment, "env"), validate_section(Budget, "budget")
    return Setup(agent, env, budget, layers)
