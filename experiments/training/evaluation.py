"""Greedy evaluation, on separate environment instances so that it does not affect training."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qablate.agents.base import Agent, Policy
from qablate.agents.common.policy_buffers import BindablePolicy
from qablate.agents.scripted import ScriptedAgent
from qablate.envs.adapters.bindable_env import BindableEnv
from qablate.envs.base import BatchedEnv
from qablate.errors import InputError
from qablate.experiments.plugins import get_eval_variant, make_environment
from qablate.experiments.probes.base import Episode
from qablate.experiments.training.episode_loop import OUTCOME_SIZE, EpisodeLoop, accumulate_returns
from qablate.experiments.training.episode_recorder import EpisodeRecorder
from qablate.experiments.training.script_runner import ScriptRunner
from qablate.manifest.schema import Environment, Evaluation
from qablate.result_format import WEIGHTS_FILE
from qablate.rng import derive_seed
from qablate.task import Floats, State

FINAL_EVALUATION = 0  # The evaluations of the learning curve are numbered from 1.
_STEPS_PER_HEARTBEAT = 64
_AGENT_SEED_OFFSET = 2**62  # separates the agent's seed from the environment's in an episode
_ENVIRONMENT_PREFIX = "__environment__/"


class EvaluationResult(NamedTuple):
    """The evaluation episodes of one lane."""

    returns: Floats  # [episodes]
    successes: Floats  # [episodes]
    lengths: Floats  # [episodes], in steps
    metrics: Floats  # [episodes, M], in the order of `BatchedEnv.metric_names`
    episodes: list[Episode]  # empty unless they were recorded


def count_envs_per_lane(env: BatchedEnv, evaluation: Evaluation) -> int:
    """Return the number of evaluation episodes that each lane runs in parallel."""
    return min(evaluation.episodes, 32 if env.is_simulator else 4)


def bind_action_masks(policy: Policy, env: BatchedEnv) -> Policy:
    """Return `policy` with the masks of `env`, which are updated in place, as a keyword."""
    if not env.task.has_action_mask:
        return policy
    return functools.partial(policy, action_masks=env.action_masks)


def derive_episode_seeds(run_seed: int, evaluation_index: int, episode_count: int) -> list[int]:
    first_seed = derive_seed(run_seed, "evaluation", evaluation_index) >> 1
    return list(range(first_seed, first_seed + episode_count))


def pack_weights(agent_weights: State, evaluation_state: State) -> State:
    """Merge the agent's weights and the environment's evaluation state for weights.npz."""
    return agent_weights | {_ENVIRONMENT_PREFIX + key: a for key, a in evaluation_state.items()}


def unpack_weights(packed: State) -> tuple[State, State]:
    """Invert `pack_weights`."""
    agent_weights, evaluation_state = dict(packed), {}
    for key in packed:
        if key.startswith(_ENVIRONMENT_PREFIX):
            evaluation_state[key.removeprefix(_ENVIRONMENT_PREFIX)] = agent_weights.pop(key)
    return agent_weights, evaluation_state


def load_stored_weights(agent: Agent[Any], lane: int, weights: State, directory: Path) -> None:
    """Raise InputError if `weights`, which were read from `directory`, do not fit `agent`."""
    try:
        agent.load_weights(lane, weights)
    except (KeyError, RuntimeError, ValueError) as error:
        path = directory / WEIGHTS_FILE
        raise InputError(f"{path} does not match the agent's settings: {error}") from None


class Evaluator:
    """Runs greedy episodes, with `envs_per_lane` sub-environments for each of the agent's lanes.

    Each episode has its own seed, so its return does not depend on the sub-environment that runs
    it. Without `independent_episodes`, a lane's episodes run in order on one new instance.

    Args:
        send_heartbeat: Called periodically during the episodes. It may raise to abort them.
        get_evaluation_state: Returns the state that a lane's episodes inherit from its training
            environment, such as normalization statistics.
        records_infos: Whether recorded episodes include the `info` of each step.
    """

    def __init__(
        self,
        agent: Agent[Any],
        env_config: Environment,
        envs_per_lane: int,
        send_heartbeat: Callable[[], None],
        get_evaluation_state: Callable[[int], State],
        records_infos: bool = False,
    ) -> None:
        self._agent, self._env_config, self._envs_per_lane = agent, env_config, envs_per_lane
        self._send_heartbeat, self._get_evaluation_state = send_heartbeat, get_evaluation_state
        self._records_infos = records_infos
        self._envs: dict[tuple[int | None, str | None], BatchedEnv] = {}
        self._episode_loops: dict[BatchedEnv, EpisodeLoop] = {}
        self._script = ScriptRunner(agent) if isinstance(agent, ScriptedAgent) else None
        self._begin_episode = (self._script or agent).begin_evaluation
        if not self._script:
            self._policy = agent.policy(envs_per_lane)

    def get_env(self, max_steps: int | None = None, variant: str | None = None) -> BatchedEnv:
        """Return the environment with this time limit and variant, creating it on first use."""
        if (max_steps, variant) not in self._envs:
            env_config = (
                get_eval_variant(self._env_config, variant) if variant else self._env_config
            )
            num_envs = self._agent.lanes * self._envs_per_lane
            self._envs[max_steps, variant] = make_environment(env_config, num_envs, max_steps)
        return self._envs[max_steps, variant]

    def run_episodes(
        self,
        seeds: Mapping[int, Sequence[int]],
        record: bool = False,
        max_steps: int | None = None,
        on_step: Callable[[BatchedEnv], None] | None = None,
        variant: str | None = None,
    ) -> dict[int, EvaluationResult]:
        """Run one episode per seed, and return the results by lane index.

        Args:
            seeds: The episode seeds, by lane index.
            record: Whether to include the steps of the episodes in the results.
            max_steps: Replaces the environment's time limit.
            on_step: Called before each step.
            variant: A key of the environment's `eval_variants`.
        """
        env, envs_per_lane = self.get_env(max_steps, variant), self._envs_per_lane
        num_envs = len(env.observations)
        active, returns = np.zeros(num_envs, np.bool_), np.zeros(num_envs)
        # Episodes are numbered consecutively over all lanes.
        episode_indices, done_indices = np.zeros((2, num_envs), np.int64)
        episode_seeds = [seed for lane in seeds for seed in seeds[lane]]
        bounds = np.cumsum([0, *map(len, seeds.values())]).tolist()
        pending_episodes = {lane: iter(range(*bounds[i : i + 2])) for i, lane in enumerate(seeds)}
        outcomes = np.zeros((len(episode_seeds), OUTCOME_SIZE))
        metrics = np.zeros((len(episode_seeds), len(env.metric_names)))
        recorder = EpisodeRecorder(env, self._records_infos) if record else None
        script = self._script
        policy = None if script else bind_action_masks(self._policy, env)
        episode_loop = None if script or recorder or on_step else self._get_episode_loop(env)

        def start_next_episode(env_index: int) -> bool:
            """Return False, and deactivate the sub-environment, if its lane has no episode left."""
            episode = next(pending_episodes[env_index // envs_per_lane], None)
            active[env_index] = episode is not None
            if episode is not None:
                episode_indices[env_index] = episode
                env.reset(env_index, episode_seeds[episode])
                self._begin_episode(env_index, episode_seeds[episode] + _AGENT_SEED_OFFSET)
            return episode is not None

        def step_in_lockstep() -> int:
            """Return the number of finished episodes, as `accumulate_returns` does."""
            if on_step:
                on_step(env)
            if recorder:
                recorder.record_states(active, episode_indices)
            if script:
                actions, step = script.step(env, active)
            elif policy:
                actions = policy(env.observations, active)
                step = env.step(actions, active)
            if recorder:
                recorder.record_outcomes(actions, step, active, episode_indices)
            rewards = step.rewards if env.raw_rewards is None else env.raw_rewards
            return accumulate_returns(
                rewards, *step[2:5], active, episode_indices, returns, outcomes, done_indices
            )

        active_count = 0
        parallel_count = envs_per_lane if env.independent_episodes and not episode_loop else 1
        for lane in seeds:
            state = self._get_evaluation_state(lane)
            for env_index in range(lane * envs_per_lane, lane * envs_per_lane + parallel_count):
                env.begin_evaluation(env_index, state)
                active_count += start_next_episode(env_index)
        step_count = 0
        while active_count:
            if episode_loop:
                env_index = int(active.argmax())
                outcome = episode_loop.finish_episode(env_index, self._send_heartbeat)
                outcomes[episode_indices[env_index]] = outcome
                done_count, done_indices[0] = 1, env_index
            else:
                done_count = step_in_lockstep()
            if done_count:
                env_indices = done_indices[:done_count]
                if env.episode_metrics is not None:
                    metrics[episode_indices[env_indices]] = env.episode_metrics[env_indices]
                started_count = sum(map(start_next_episode, env_indices.tolist()))
                active_count += started_count - done_count
            step_count += 1
            if step_count % _STEPS_PER_HEARTBEAT == 0:
                self._send_heartbeat()

        episodes = recorder.pop_episodes(outcomes[:, 2]) if recorder else []
        slices = {lane: slice(*bounds[i : i + 2]) for i, lane in enumerate(seeds)}
        return {
            lane: EvaluationResult(
                outcomes[span, 0],
                outcomes[span, 1],
                outcomes[span, 3],
                metrics[span],
                episodes[span],
            )
            for lane, span in slices.items()
        }

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def _get_episode_loop(self, env: BatchedEnv) -> EpisodeLoop | None:
        """Return None if lockstep is required, or is faster: on a simulator or a GPU."""
        policy = self._policy
        is_bindable = isinstance(policy, BindablePolicy) and isinstance(env, BindableEnv)
        if not is_bindable or env.is_simulator or self._agent.stack.mode == "cuda":
            return None
        if env not in self._episode_loops:
            self._episode_loops[env] = EpisodeLoop(policy, env)  # type: ignore[arg-type]
        return self._episode_loops[env]
