"""Loads a finished run's weights, to act with its policy or to replay its final evaluation."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from qablate.agents.base import Agent, Stack
from qablate.agents.engine.modes import configure_torch, select_mode
from qablate.agents.random_agent import RandomAgent
from qablate.agents.scripted import ScriptedAgent
from qablate.envs.adapters.action_masks import MASK_KEY
from qablate.envs.adapters.running_statistics import FrozenStatistics, GymnasiumEnv
from qablate.envs.adapters.spaces import SpaceConverter
from qablate.envs.adapters.sub_env import CONSTRUCTOR_SEED_KEY
from qablate.envs.base import BatchedEnv
from qablate.envs.simulators.batched_env import SimulatorBatchedEnv
from qablate.envs.wrappers import add_decoys
from qablate.errors import InputError, suggest_name
from qablate.experiments import plugins
from qablate.experiments.discovery import find_module_directories
from qablate.experiments.storage.result_directory import find_condition_directories
from qablate.experiments.storage.run_files import read_result, read_weights
from qablate.experiments.study_loader import validate_arguments
from qablate.experiments.training.evaluation import (
    FINAL_EVALUATION,
    Evaluator,
    bind_action_masks,
    count_envs_per_lane,
    derive_episode_seeds,
    load_stored_weights,
    unpack_weights,
)
from qablate.experiments.trust import find_untrusted_names
from qablate.experiments.video import VideoRecorder
from qablate.manifest.arms import Setup
from qablate.manifest.loader import Manifest, read_manifest
from qablate.manifest.schema import Environment
from qablate.result_format import STUDY_FILE, WEIGHTS_FILE, WORK_DIRECTORY, read_run_provenance
from qablate.settings import Settings
from qablate.task import Floats, Mask, State, Task

_THIRD_PARTY_FRAME_RATE = 30
_COMPARED_STEP_COUNT = 20


class GreedyPolicy:
    """A trained policy that maps an observation of the Gymnasium environment to an action.

    If the environment normalizes its observations, take them from `freeze_statistics(env)`.
    """

    def __init__(
        self,
        agent: Agent[Any],
        space_converter: SpaceConverter,
        non_decoy_indices: Any,
        statistics: State,
        needs_statistics: bool,
    ) -> None:
        self._policy, self._space_converter = agent.policy(1), space_converter
        self._non_decoy_indices = non_decoy_indices
        self._statistics, self._needs_statistics = statistics, needs_statistics
        task = agent.task
        self._has_action_mask = task.has_action_mask
        self._observation_buffer = np.zeros((1, task.observation_size), task.observation_dtype)
        agent.begin_evaluation(0, agent.stack.seeds[0])

    def freeze_statistics(self, env: GymnasiumEnv) -> GymnasiumEnv:
        """Fix the running statistics of `env` at the run's final values.

        Args:
            env: An environment with the same normalization wrappers as in training.

        Returns:
            The wrapped environment, whose observations this policy expects.
        """
        frozen_env = FrozenStatistics(env, self._statistics)
        self._needs_statistics = False
        return frozen_env

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Select the greedy action.

        Args:
            observation: One element of the environment's `observation_space`, not batched.
            action_mask: The environment's mask for `observation`, such as `info["action_mask"]`.
                It is required if training used masks, unless `observation` contains it.

        Returns:
            One element of its `action_space`, without decoy parameters.

        Raises:
            InputError: Training normalized observations, and `freeze_statistics` was not called;
                or `action_mask` is missing, invalid or unexpected.
        """
        if self._needs_statistics:
            raise InputError(
                "this policy was trained on observations normalized by running statistics, which "
                "a new environment lacks. Call env = policy.freeze_statistics(env) first."
            )
        self._observation_buffer[0] = self._space_converter.flatten_observation(observation)
        masks = self._convert_mask(observation, action_mask)
        active = np.ones(1, np.bool_)
        action_indices, parameters = self._policy(self._observation_buffer, active, **masks)
        return self._space_converter.build_action(
            int(action_indices[0]), parameters[0, self._non_decoy_indices]
        )

    def _convert_mask(self, observation: Any, action_mask: Any) -> dict[str, Mask]:
        """Return the keyword arguments of the agent's policy."""
        if not self._has_action_mask:
            if action_mask is not None:
                raise InputError("action_mask must be None: this policy was trained without masks")
            return {}
        if action_mask is None and isinstance(observation, Mapping):
            action_mask = observation.get(MASK_KEY)
        if action_mask is None:
            raise InputError(
                "action_mask is required, since this policy was trained with masks. Call "
                "policy(observation, info['action_mask']), or pass the result of action_masks()."
            )
        return {"action_masks": self._space_converter.flatten_action_mask(action_mask)[None].copy()}


def load_policy(
    directory: str | PathLike[str],
    arm: str | None = None,
    seed: int | None = None,
    env: str | None = None,
    *,
    trust: bool = False,
) -> GreedyPolicy:
    """Load the final greedy policy of one run. The weights are plain arrays, never pickles.

    Args:
        directory: A result directory that still has its work/ subdirectory.
        arm: The arm's name. Required if the study has several.
        seed: The run's seed. Defaults to the study's first.
        env: The environment's name. Required if the study has several.
        trust: Allow importing the user modules that the study names, which runs their code.

    Returns:
        A callable that maps one observation to one action.

    Raises:
        InputError: The run or its weights are missing, or it needs `trust=True`.
    """
    validate_arguments(directory=directory, arm=arm, seed=seed, env=env, trust=trust)
    run = _load_run(Path(directory).expanduser(), arm, seed, env)
    if not trust and (untrusted_names := find_untrusted_names(run.setup)):
        raise InputError(
            f"loading this run imports {', '.join(untrusted_names)}; "
            "pass trust=True if you trust that code"
        )
    config, state = run.env_config, run.evaluation_state
    statistics = {key: array for key, array in state.items() if key != CONSTRUCTOR_SEED_KEY}
    with plugins.extend_import_path(find_module_directories(run.manifest) if trust else ()):
        config_without_decoys = config.model_copy(update={"decoys": 0})
        with closing(plugins.make_environment(config_without_decoys, 1)) as batched_env:
            task, converter = batched_env.task, batched_env.space_converter  # type: ignore[attr-defined]
            needs_statistics = bool(statistics) and _affects_observations(batched_env, state)
        task, non_decoy_indices = (
            add_decoys(task, config.decoys) if config.decoys else (task, slice(None))
        )
        agent = run.create_agent(task)
        if isinstance(agent, ScriptedAgent):
            raise InputError(
                f"this arm is scripted, and has no weights; call {agent.settings.policy}"
            )
        return GreedyPolicy(agent, converter, non_decoy_indices, statistics, needs_statistics)


def _affects_observations(env: BatchedEnv, state: State) -> bool:
    """Return whether the statistics in `state` change the observations of a random episode.

    The first observation is not enough: scaling does not change an initial state of zeros.
    """
    observations, active = [], np.ones(1, np.bool_)
    for evaluation_state in (state, {CONSTRUCTOR_SEED_KEY: state[CONSTRUCTOR_SEED_KEY]}):
        policy = bind_action_masks(RandomAgent(Stack(env.task, [Settings()], [0])).act, env)
        env.begin_evaluation(0, evaluation_state)
        env.reset(0, 0)
        observations.append(env.observations.tobytes())
        for _ in range(_COMPARED_STEP_COUNT):
            step = env.step(policy(env.observations, active), active)
            if step.terminated[0] or step.truncated[0]:
                break
            observations[-1] += env.observations.tobytes()
    return observations[0] != observations[1]


def replay_evaluation(
    directory: Path,
    arm: str | None = None,
    seed: int | None = None,
    env: str | None = None,
    episodes: int | None = None,
    save: Path | None = None,
) -> Floats:
    """Rerun a run's final evaluation, and return the episode returns, of shape (episodes,).

    `save` is the path of a video to record. `episodes` defaults to 1 with `save`, and otherwise to
    `evaluation.final_episodes`.
    """
    run = _load_run(directory, arm, seed, env)
    config, evaluation = run.env_config, run.manifest.evaluation
    video = VideoRecorder(save) if save else None
    if video:
        config = config.model_copy(update={"kwargs": config.kwargs | {"render_mode": "rgb_array"}})
    episode_count = episodes or (1 if video else evaluation.final_episodes)
    episode_seeds = derive_episode_seeds(run.seed, FINAL_EVALUATION, episode_count)
    configure_torch()
    with plugins.extend_import_path(find_module_directories(run.manifest)):
        with closing(plugins.make_environment(config, 1)) as batched_env:
            num_envs = 1 if video else count_envs_per_lane(batched_env, evaluation)
        agent = run.create_agent(batched_env.task)
        evaluator = Evaluator(agent, config, num_envs, lambda: None, lambda _: run.evaluation_state)
        with closing(evaluator):
            record_frame = (lambda env: video.add_frame(env.render(0))) if video else None
            returns = evaluator.run_episodes({0: episode_seeds}, on_step=record_frame)[0].returns
    if video:
        video.save(_get_frame_rate(batched_env))
    return returns


def _get_frame_rate(batched_env: BatchedEnv) -> int:
    if isinstance(batched_env, SimulatorBatchedEnv):
        return batched_env.simulator.frames_per_second
    return _THIRD_PARTY_FRAME_RATE


@dataclass(frozen=True)
class _FinishedRun:
    manifest: Manifest
    setup: Setup
    env_config: Environment  # as in training
    seed: int
    directory: Path
    eager: bool
    weights: State
    evaluation_state: State

    def create_agent(self, task: Task) -> Agent[Any]:
        settings = plugins.parse_agent_settings(self.setup.agent)
        stack = Stack(task, [settings], [self.seed], select_mode("cpu", self.eager))
        agent = plugins.load_agent_type(self.setup.agent["kind"])(stack)
        load_stored_weights(agent, 0, self.weights, self.directory)
        return agent


def _load_run(directory: Path, arm: str | None, seed: int | None, env: str | None) -> _FinishedRun:
    provenance = read_run_provenance(directory) if directory.is_dir() else {}
    if not provenance:
        raise InputError(f"{directory} is not a result directory written by qablate run")
    manifest = read_manifest(directory / STUDY_FILE)
    setups_by_arm = {entry.name: entry.setups for entry in manifest.arms}
    env = _resolve_argument("env", env, list(manifest.envs))
    arm = _resolve_argument("arm", arm, list(setups_by_arm))
    seed = manifest.seeds[0] if seed is None else _resolve_argument("seed", seed, manifest.seeds)
    fingerprints = {(row["env"], row["arm"]): row["fingerprint"] for row in provenance["arms"]}
    parent = find_condition_directories(directory).get(fingerprints.get((env, arm), ""))
    if parent is None or not (parent / str(seed) / WEIGHTS_FILE).exists():
        raise InputError(
            f"{directory} has no weights for {arm} on {env}, seed {seed}. They are stored in "
            f"{WORK_DIRECTORY}/ when a run finishes; to retrain it: qablate run "
            f"{directory / STUDY_FILE} --seeds {seed}..{seed} --out NEW_DIRECTORY"
        )
    run_directory, eager = parent / str(seed), provenance["mode"] == "eager"
    weights, evaluation_state = unpack_weights(read_weights(run_directory))
    setup = setups_by_arm[arm][env]
    result = read_result(run_directory)
    # A run without a lineage is from a release that had no masks, whatever study.yaml implies.
    is_unmasked = result is not None and not result.lineage
    env_config = setup.env.model_copy(update={"action_mask": False} if is_unmasked else {})
    return _FinishedRun(
        manifest, setup, env_config, seed, run_directory, eager, weights, evaluation_state
    )


def _resolve_argument[T: (str, int)](name: str, value: T | None, choices: list[T]) -> T:
    """Return `value` if it is in `choices`. It may be None if there is only one choice."""
    if value is None and len(choices) == 1:
        return choices[0]
    if value is None or value not in choices:
        message = f"{name} is required" if value is None else f"the study has no {name} {value}"
        hint = suggest_name(value if isinstance(value, str) else "", map(str, choices))
        raise InputError(f"{message}; {hint}")
    return value
