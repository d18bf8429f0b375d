"""Validates a manifest against its agents, environments and probes, and builds its Plan."""

import functools
import importlib.util
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from qablate.agents.base import Agent
from qablate.agents.engine.modes import select_mode
from qablate.agents.scripted import ScriptedAgent
from qablate.errors import InputError, SettingError
from qablate.experiments import plugins
from qablate.experiments.discovery import find_module_directories
from qablate.experiments.inputs.fingerprint import (
    compute_json_digest,
    convert_ints_to_floats,
    find_modules,
    find_referenced_modules,
    fingerprint_code,
)
from qablate.experiments.inputs.recording import InputRecorder
from qablate.experiments.inputs.sources import find_package_directories, select_tracked_modules
from qablate.experiments.plan import (
    Condition,
    Plan,
    SharedRunConfig,
    collect_user_settings,
)
from qablate.experiments.planning.ablation import validate_ablations
from qablate.experiments.planning.columns import validate_column_names
from qablate.experiments.planning.compatibility import validate_mask_support
from qablate.experiments.planning.defaults import dump_with_defaults
from qablate.experiments.planning.env_info import EnvInfo
from qablate.experiments.planning.lineage import compute_lineage
from qablate.experiments.plugins import dump_settings
from qablate.experiments.probes.base import compute_step_bytes
from qablate.experiments.training.evaluation import count_envs_per_lane
from qablate.manifest.arms import Arm, Setup, format_level
from qablate.manifest.diagnostics import explain_validation_error
from qablate.manifest.loader import Manifest
from qablate.manifest.schema import Budget

# If episodes that last to the time limit fit in this, their actual length is not measured.
_NEGLIGIBLE_BYTES = 20 * 10**6

type AgentType = type[Agent[Any]]


def build_plan(manifest: Manifest, device: str, eager: bool) -> Plan:
    """Import the study's code and resolve every setting. Raises InputError if one is invalid."""
    directories, tensorboard = find_module_directories(manifest), manifest.document.tensorboard
    if tensorboard and not importlib.util.find_spec("tensorboard"):
        message = "requires the tensorboard extra: pip install 'qablate[tensorboard]'"
        raise manifest.source.create_error(("tensorboard",), message)
    mode = select_mode(device, eager)
    with plugins.extend_import_path(directories), InputRecorder().activate(is_new_launch=True):
        with InputRecorder().activate():
            probes, probe_columns = _resolve_probes(manifest)
        run_config = SharedRunConfig(
            mode,
            manifest.evaluation,
            probes,
            tensorboard,
            directories,
            manifest.document.keep_checkpoints,
        )
        builder = _ConditionBuilder(manifest, run_config)
        conditions = [builder.build(arm, env) for env in manifest.envs for arm in manifest.arms]
        validate_ablations(manifest)
        document = dump_with_defaults(manifest, conditions) | {"probes": probes}
    return Plan(run_config, conditions, probe_columns, document)


def _resolve_probes(manifest: Manifest) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Return each probe's settings with defaults, and the columns of all the probes."""
    settings_by_name = {}
    columns_by_probe = {}
    for name, values in manifest.probes.items():
        key = ("probes", name)
        with (
            manifest.source.add_error_location(key, lambda *setting, key=key: (*key, *setting)),
            _convert_exceptions(),
        ):
            probe_type = plugins.load_probe_type(name)
            settings_by_name[name] = dump_settings(
                _parse_settings(probe_type.settings_type, values)
            )
        columns_by_probe[name] = probe_type.columns
    validate_column_names(manifest, columns_by_probe)
    return settings_by_name, list(itertools.chain(*columns_by_probe.values()))


class _ConditionBuilder:
    """Builds Conditions, and caches the work that they share."""

    def __init__(self, manifest: Manifest, run_config: SharedRunConfig) -> None:
        self._source, self._run_config = manifest.source, run_config
        self._env_infos: dict[str, EnvInfo] = {}
        self._fingerprint_modules = functools.cache(fingerprint_code)

    def build(self, arm: Arm, env_name: str) -> Condition:
        setup, run_config = arm.setups[env_name], self._run_config
        env_info = self._get_env_info(setup)
        with InputRecorder().activate():
            agent_type, settings = self._resolve_agent(setup, env_info, arm.name, env_name)
        values = dump_settings(settings)
        training_modules = _find_training_modules(agent_type, env_info, values, setup)
        code = self._fingerprint_modules(
            frozenset(training_modules | self._find_measurement_modules(setup))
        )
        user_settings = collect_user_settings(setup, run_config)
        modules = select_tracked_modules(code)
        with InputRecorder(user_settings, modules).activate(is_new_launch=True) as recorder:
            inputs = recorder.compute_known_digests()

        shared = {name: value for name, value in values.items() if name not in agent_type.per_lane}
        stack_identity = [
            agent_type.__module__,
            agent_type.__qualname__,
            convert_ints_to_floats(shared),
            dump_settings(setup.env),
        ]
        schedule = [dump_settings(setup.budget), dump_settings(run_config.evaluation)]
        all_values = convert_ints_to_floats([values, run_config.probes])
        identity = [stack_identity, schedule, [all_values, code.digest, env_info.resolved_settings]]

        env = env_info.batched_env
        envs_per_lane = count_envs_per_lane(env, run_config.evaluation)
        env_bytes = (1 + envs_per_lane * (1 + len(setup.env.eval_variants))) * env.sub_env_bytes
        episode_bytes, probe_bytes = self._estimate_probe_memory(agent_type, settings, env_info)
        step_count = env_info.estimate_steps(setup.budget, env.learner_episode_steps)
        if issubclass(agent_type, ScriptedAgent):  # It is only evaluated.
            evaluation = run_config.evaluation
            episode_count = evaluation.count_points(setup.budget) * evaluation.episodes
            step_count = round((episode_count + evaluation.final_episodes) * env_info.episode_steps)
        learning_steps = max(1, step_count - agent_type.first_update(settings))
        agent_seconds = learning_steps * agent_type.step_seconds(settings, env.task)
        condition = Condition(
            env=env_name,
            arm=arm.name,
            levels={factor: format_level(level) for factor, level in arm.levels.items()},
            setup=setup,
            settings=values,
            code=code,
            fingerprint=compute_json_digest([*identity, run_config.mode]),
            stack_key=compute_json_digest([stack_identity, code.digest]),
            estimated_seconds=step_count * env.sub_env_step_seconds + agent_seconds,
            lane_bytes=agent_type.lane_bytes(settings, env.task) + env_bytes + episode_bytes,
            probe_bytes=probe_bytes,
            inputs=inputs,
            package_directories=find_package_directories(modules),
            action_names=env.task.action_names,
        )
        lineage = compute_lineage(
            condition,
            run_config,
            training_modules,
            env_info.resolved_settings,
            self._fingerprint_modules,
        )
        return replace(condition, lineage=lineage)

    def _get_env_info(self, setup: Setup) -> EnvInfo:
        cache_key = setup.env.model_dump_json()
        if cache_key not in self._env_infos:
            find_key = functools.partial(setup.find_key, "env")
            with self._source.add_error_location(find_key("id"), find_key), _convert_exceptions():
                self._env_infos[cache_key] = EnvInfo(setup.env)
        return self._env_infos[cache_key]

    def _resolve_agent(
        self, setup: Setup, env_info: EnvInfo, arm_name: str, env_name: str
    ) -> tuple[AgentType, Any]:
        """Return the agent's class, and its settings validated against the task and budget."""
        with (
            self._source.add_error_location(setup.find_key("kind"), setup.find_key),
            _convert_exceptions(setting_suffix=f" (arm {arm_name} on {env_name})"),
        ):
            agent_type = plugins.load_agent_type(setup.agent["kind"])
            values = {name: value for name, value in setup.agent.items() if name != "kind"}
            settings = _parse_settings(agent_type.settings_type, values)
            validate_mask_support(setup.agent["kind"], agent_type, env_info.batched_env.task)
            agent_type.check(settings, env_info.batched_env.task)
            _validate_budget(setup.budget, env_info, agent_type.first_update(settings))
        return agent_type, settings

    def _find_measurement_modules(self, setup: Setup) -> set[str]:
        """Return the modules of the probes and evaluation variants."""
        probes, variants = self._run_config.probes, setup.env.eval_variants
        probe_modules = find_modules(map(plugins.load_probe_type, probes))
        return probe_modules | find_referenced_modules([probes, variants])

    def _estimate_probe_memory(
        self, agent_type: AgentType, settings: Any, env_info: EnvInfo
    ) -> tuple[int, int]:
        """Return the bytes of one lane's recorded episodes, and the peak of one measurement."""
        env, evaluation = env_info.batched_env, self._run_config.evaluation
        with (
            self._source.add_error_location(("probes",)),
            _convert_exceptions(),
            InputRecorder().activate(),
        ):
            probes = plugins.make_probes(self._run_config.probes)
            if not (probes := [probe for probe in probes if probe.applies(agent_type, env)]):
                return 0, 0
            episode_count = max(evaluation.episodes, evaluation.final_episodes)
            step_bytes = compute_step_bytes(env) * episode_count
            episode_steps: float = env.max_steps
            if episode_steps * step_bytes > _NEGLIGIBLE_BYTES:
                episode_steps = env.learner_episode_steps or env_info.episode_steps
            gamma = getattr(settings, "gamma", 1.0)
            peak_bytes = max(p.estimate_peak_bytes(env, episode_steps, gamma) for p in probes)
        return round(episode_steps * step_bytes), peak_bytes


def _find_training_modules(
    agent_type: AgentType, env_info: EnvInfo, agent_settings: dict[str, Any], setup: Setup
) -> set[str]:
    classes = [
        agent_type,
        getattr(agent_type, "single_agent_type", agent_type),
        agent_type.settings_type,
    ]
    settings: list[Any] = [
        setup.agent["kind"],
        agent_settings,
        dump_settings(setup.env) | {"eval_variants": {}},
    ]
    return env_info.modules | find_modules(classes) | find_referenced_modules(settings)


def _validate_budget(budget: Budget, env_info: EnvInfo, first_update_step: int) -> None:
    if (step_count := env_info.estimate_steps(budget)) <= first_update_step:
        estimate = "" if budget.steps else f" (about {step_count:,} steps)"
        raise SettingError(
            "budget",
            f"{budget.amount:,} {budget.unit}{estimate} end before learning starts, after "
            f"{first_update_step:,} steps; raise the budget or lower learning_starts",
        )


@contextmanager
def _convert_exceptions(setting_suffix: str = "") -> Iterator[None]:
    """Re-raise any exception from the user's code as an InputError.

    A SettingError keeps its key, and its message is extended by `setting_suffix`.
    """
    try:
        yield
    except SettingError as error:
        raise SettingError(error.key, error.message + setting_suffix) from None
    except (Exception, SystemExit) as error:
        raise InputError(plugins.describe_exception(error)) from None


def _parse_settings(settings_type: type[BaseModel], values: dict[str, Any]) -> Any:
    try:
        settings = settings_type.model_validate(values)
    except ValidationError as error:
        key, message = explain_validation_error(error, settings_type, values)
        raise SettingError(".".join(key), message) from None
    for name, value in values.items():  # pydantic coerces `n_step: true` to 1
        if isinstance(value, bool) and type(getattr(settings, name, None)) in (int, float):
            raise SettingError(name, f"must be a number, got {format_level(value)}")
    return settings
