"""A third-party Gymnasium environment as a `BatchedEnv`."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qablate.calls import Call, CallSequence
from qablate.envs.adapters import atari
from qablate.envs.adapters.action_masks import MaskSource, find_mask_source
from qablate.envs.adapters.bindable_env import BindableEnv
from qablate.envs.adapters.episode_metrics import EpisodeMetrics
from qablate.envs.adapters.global_rng import CallerGenerators, SubEnvGenerators
from qablate.envs.adapters.instances import (
    InstanceFactory,
    Wrapper,
    find_action_names,
    get_optional_attribute,
)
from qablate.envs.adapters.running_statistics import GymnasiumEnv, find_reward_normalizer
from qablate.envs.adapters.scripted_actions import ScriptedActionSelector
from qablate.envs.adapters.spaces import SpaceConverter, clip_parameter_rows
from qablate.envs.adapters.sub_env import SubEnv, copy_info
from qablate.envs.adapters.trial import iterate_trial_infos, validate_metrics
from qablate.envs.base import (
    Frame,
    Info,
    ScriptedPolicy,
    SubEnvError,
    create_empty_step,
)
from qablate.errors import InputError
from qablate.task import Actions, Mask, State, Step


class GymnasiumBatchedEnv(BindableEnv):
    """Steps `num_envs` instances of `spec` sequentially.

    Args:
        spec: The environment's spec, with its constructor arguments.
        num_envs: The number of sub-environments.
        max_steps: The time limit.
        parameter_sizes: The parameter count of each action.
        parameter_indices: The parameters that each action uses. Without either, the environment's
            attributes of those names apply, or else the nesting of its action space.
        extra_modules: Modules that define the environment, besides those of its classes.
        action_mask: If False, ignore the environment's action mask.
        wrappers: Applied to each instance, innermost first.
        metrics: The reduction of each `info` key in `episode_metrics`.
    """

    def __init__(
        self,
        spec: EnvSpec,
        num_envs: int,
        max_steps: int,
        parameter_sizes: Sequence[int] | None = None,
        parameter_indices: Sequence[Sequence[int]] | None = None,
        extra_modules: Sequence[str] = (),
        action_mask: bool = True,
        wrappers: Sequence[Wrapper] = (),
        metrics: Mapping[str, str] | None = None,
    ) -> None:
        self.max_steps = max_steps
        self._spec, self._ignores_masks = spec, not action_mask
        self._factory = InstanceFactory(spec, max_steps, wrappers)
        self._caller_generators = CallerGenerators()
        self._unused_instances: list[GymnasiumEnv] = []
        with self._caller_generators:
            generators = SubEnvGenerators()
            generators.seed(0)
            initial_snapshot = generators.take_snapshot()
            env = self._factory.create_first_instance()
            # If the constructor used the global generators, this instance differs from the others.
            is_reusable = generators.take_snapshot() == initial_snapshot
            self._inspect_instance(env, parameter_sizes, parameter_indices, extra_modules)
            self.mask_source: MaskSource | None = None
            if action_mask and not (self._factory.is_builtin and atari.is_atari(spec)):
                self.mask_source = find_mask_source(env, _get_reset_info(env))
                is_reusable &= self.independent_episodes
            self.raw_rewards = np.zeros(num_envs) if find_reward_normalizer(env) else None
            if is_reusable:
                self._unused_instances.append(env)
            else:
                env.close()
        self.task = task = replace(self.task, has_action_mask=self.mask_source is not None)
        self.observations = np.zeros((num_envs, task.observation_size), task.observation_dtype)
        self._last_step = create_empty_step(num_envs, task)
        self._masks = np.ones((2, num_envs, task.actions if self.mask_source else 0), np.bool_)
        if self.mask_source:
            self.action_masks, self.next_action_masks = self._masks
        self._metrics = EpisodeMetrics(metrics, num_envs) if metrics else None
        if self._metrics:
            self.metric_names, self.episode_metrics = self._metrics.names, self._metrics.results
        self._sub_envs = list(map(self._create_sub_env, range(num_envs)))
        self._scripted_selector = ScriptedActionSelector()
        # Memoryviews and prepared rows each save time in a step.
        self._outcome_views: list[Any] = [array.data for array in self._last_step[1:5]]
        self._parameters = np.zeros((num_envs, task.parameter_size))  # clipped
        self._parameter_rows = list(self._parameters)
        self._selected_index = 0
        if atari.is_atari(spec):
            self.sub_env_step_seconds, self.sub_env_bytes = 3e-4, 4 << 20

    @functools.cached_property
    def reports_success(self) -> bool:  # type: ignore[override]
        """Determined by a trial episode, so that it is independent of the runs in the stack."""
        if self._declared_reports_success is not None:
            return bool(self._declared_reports_success)
        if self._factory.is_builtin:
            return False
        # An exception recurs in training, where it is reported with the run that raised it.
        with contextlib.suppress(Exception), self._open_trial_episode() as infos:
            return any("is_success" in info for info in infos)
        return False

    def validate(self) -> None:
        try:
            with self._caller_generators, contextlib.closing(self._create_sub_env(0)) as sub_env:
                sub_env.reset(0)
            if self.metric_names:
                with self._open_trial_episode() as infos:
                    step_infos = itertools.islice(infos, 1, None)
                    validate_metrics(self.metric_names, step_infos, self.get_source_files())
        except InputError:
            raise
        except Exception:
            return  # it recurs in training, where it fails only this environment's runs

    def reset(self, env_index: int, seed: int) -> None:
        self._scripted_selector.reset(env_index, seed)
        if self._metrics:
            self._metrics.reset(env_index)
        try:
            with self._caller_generators:
                self._sub_envs[env_index].reset(seed)
        except Exception as error:
            raise SubEnvError(env_index, error) from error

    def step(self, actions: Actions, active: Mask) -> Step:
        self._bind_clipping(actions, active)()
        action_indices = actions.choices.tolist()
        with self._caller_generators:
            for self._selected_index in active.nonzero()[0].tolist():
                generators = self._sub_envs[self._selected_index].generators
                generators.activate()
                self._step_selected_sub_env(action_indices)
                generators.capture()
        if self._metrics:
            self._metrics.accumulate(self._last_step, active)
        return self._last_step

    def bind_step(self, actions: Actions, active: Mask) -> tuple[Step, Call]:
        step_sub_env = functools.partial(self._step_selected_sub_env, actions.choices.data)
        calls: list[Call] = [self._bind_clipping(actions, active), step_sub_env]
        if self._metrics:
            calls.append(self._metrics.bind_accumulator(self._last_step, active))
        return self._last_step, CallSequence(*calls)

    @contextlib.contextmanager
    def select_sub_env(self, env_index: int) -> Iterator[None]:
        self._selected_index, generators = env_index, self._sub_envs[env_index].generators
        with self._caller_generators:
            generators.activate()
            yield
            generators.capture()

    def step_scripted(self, select_action: ScriptedPolicy, active: Mask) -> tuple[Actions, Step]:
        actions = self._scripted_selector.select_actions(
            self, self.space_converter, select_action, self._get_policy_input, active
        )
        return actions, self.step(actions, active)

    def get_step_info(self, env_index: int) -> Info:
        return copy_info(self._sub_envs[env_index].step_info)

    def get_evaluation_state(self, env_index: int) -> State:
        return self._sub_envs[env_index].get_evaluation_state()

    def begin_evaluation(self, env_index: int, state: State) -> None:
        self._sub_envs[env_index].begin_evaluation(state)

    def save(self, env_index: int) -> State:
        # Metrics are stored, not replayed, since they may measure something like wall time.
        metrics_state = self._metrics.save(env_index) if self._metrics else {}
        return self._sub_envs[env_index].save() | metrics_state

    def restore(self, env_index: int, state: State) -> bool:
        try:
            if self._metrics:
                self._metrics.restore(env_index, state)
            with self._caller_generators:
                return self._sub_envs[env_index].restore(state)
        except Exception:  # once a replay has diverged, the recorded actions may be invalid
            return False

    def render(self, env_index: int) -> Frame:
        env = self._sub_envs[env_index].env
        if env is None or env.render_mode != "rgb_array":
            render_mode = None if env is None else env.render_mode
            raise InputError(
                f"render_mode of {self._spec.id} must be 'rgb_array', got {render_mode!r}"
            )
        return cast(Frame, env.render())

    def get_source_files(self) -> set[Path]:
        files = (getattr(sys.modules.get(name), "__file__", None) for name in self._source_modules)
        return {Path(file) for file in files if file}

    def close(self) -> None:
        for sub_env in self._sub_envs:
            sub_env.close()
        while self._unused_instances:
            self._unused_instances.pop().close()

    def _bind_clipping(self, actions: Actions, active: Mask) -> Call:
        if not self.task.parameter_size:
            return CallSequence()
        bounds = self.task.parameter_low, self.task.parameter_high
        return functools.partial(
            clip_parameter_rows, actions.parameters, active, *bounds, self._parameters
        )

    def _step_selected_sub_env(self, action_indices: Sequence[int]) -> None:
        # The watchdog reads the local `env_index` to identify a call that does not return.
        env_index = self._selected_index
        sub_env = self._sub_envs[env_index]
        rewards, terminated, truncated, success = self._outcome_views
        try:
            rewards[env_index], terminated[env_index], truncated[env_index], success[env_index] = (
                sub_env.step(action_indices[env_index], self._parameter_rows[env_index])
            )
            if self._metrics:
                self._metrics.read_info(env_index, sub_env.step_info)
        except Exception as error:
            raise SubEnvError(env_index, error) from error
        if self.raw_rewards is not None:
            self.raw_rewards[env_index] = sub_env.raw_reward

    def _inspect_instance(
        self,
        env: GymnasiumEnv,
        parameter_sizes: Sequence[int] | None,
        parameter_indices: Sequence[Sequence[int]] | None,
        extra_modules: Sequence[str],
    ) -> None:
        """Read the spaces and declarations of `env`, which has not been reset."""
        if parameter_sizes is None and parameter_indices is None:
            parameter_sizes = get_optional_attribute(env, "parameter_sizes")
            parameter_indices = get_optional_attribute(env, "parameter_indices")
        self.space_converter = SpaceConverter(
            env.observation_space, env.action_space, parameter_sizes, parameter_indices
        )
        task = self.space_converter.task
        action_names = find_action_names(env, task.actions) or task.action_names
        self.task = replace(task, action_names=action_names)
        self._declared_reports_success = get_optional_attribute(env, "reports_success")
        self._source_modules = {*extra_modules, *self._factory.find_source_modules(env)}
        self._sub_env_type = self._factory.select_sub_env_type(env)
        self.independent_episodes = self._sub_env_type.independent_episodes

    def _create_sub_env(self, env_index: int) -> SubEnv:
        return self._sub_env_type(
            self._acquire_instance,
            self.space_converter,
            (self.observations[env_index], self._last_step.next_observations[env_index]),
            self._masks[:, env_index],
            self.mask_source,
            self._ignores_masks,
        )

    def _get_policy_input(self, env_index: int) -> tuple[object, Info]:
        sub_env = self._sub_envs[env_index]
        return sub_env.observation, sub_env.info

    @contextlib.contextmanager
    def _open_trial_episode(self) -> Iterator[Iterator[Info]]:
        with self._caller_generators:
            SubEnvGenerators().seed(0)
            with self._acquire_instance() as env:
                yield iterate_trial_infos(env, self.space_converter, self.mask_source)

    def _acquire_instance(self) -> GymnasiumEnv:
        instances = self._unused_instances
        return instances.pop() if instances else self._factory.create_instance()


def _get_reset_info(env: GymnasiumEnv) -> Info:
    # An exception recurs in training, where it fails only this environment's runs.
    with contextlib.suppress(Exception):
        return dict(env.reset(seed=0)[1])
    return {}
