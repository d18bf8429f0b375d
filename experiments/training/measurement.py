"""Measures lanes at an evaluation point: returns, metrics, evaluation variants and probes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from qablate.agents.base import Agent
from qablate.curve_metrics import compute_finite_mean
from qablate.envs.base import BatchedEnv
from qablate.experiments import plugins
from qablate.experiments.plan import SharedRunConfig
from qablate.experiments.probes.base import Episode, Measurement, Snapshot
from qablate.experiments.training.cpu_timer import CpuTimer
from qablate.experiments.training.evaluation import (
    FINAL_EVALUATION,
    EvaluationResult,
    Evaluator,
    count_envs_per_lane,
    derive_episode_seeds,
)
from qablate.experiments.training.lane import Lane, LaneMeasurement
from qablate.manifest.schema import Environment
from qablate.result_format import get_variant_column
from qablate.rng import derive_seed
from qablate.task import State


class Measurer:
    """Evaluates the lanes of `agent`, whose training environment `env` is built from `env_config`.

    `send_heartbeat` and `get_evaluation_state` are the arguments of `Evaluator`.
    """

    def __init__(
        self,
        agent: Agent[Any],
        env: BatchedEnv,
        env_config: Environment,
        run_config: SharedRunConfig,
        timer: CpuTimer,
        send_heartbeat: Callable[[], None],
        get_evaluation_state: Callable[[int], State],
    ) -> None:
        self._agent, self._env, self._timer = agent, env, timer
        self._evaluation, self._variants = run_config.evaluation, list(env_config.eval_variants)
        probes = plugins.make_probes(run_config.probes)
        self._probes = [probe for probe in probes if probe.applies(type(agent), env)]
        self.evaluator = Evaluator(
            agent,
            env_config,
            count_envs_per_lane(env, run_config.evaluation),
            send_heartbeat,
            get_evaluation_state,
            records_infos=any(probe.reads_info for probe in self._probes),
        )

    def measure_lanes(
        self, lanes: Sequence[Lane], is_final: bool
    ) -> Iterator[tuple[Lane, LaneMeasurement | None]]:
        """Yield each lane with its measurement, which is None if a return is not finite.

        Every variant uses the episode seeds of the main evaluation.
        """
        if not lanes:
            return
        episode_count = self._evaluation.final_episodes if is_final else self._evaluation.episodes
        seeds = {lane.index: _derive_seeds(lane, is_final, episode_count) for lane in lanes}
        with self._timer.time_block("evaluation", lanes):
            results = self.evaluator.run_episodes(seeds, record=bool(self._probes))
            variant_results = {
                variant: self.evaluator.run_episodes(seeds, variant=variant)
                for variant in self._variants
            }
        for lane in lanes:
            result = results[lane.index]
            if not np.isfinite(result.returns).all():
                yield lane, None
                continue
            values = self._compute_means(result)
            for variant, results_by_lane in variant_results.items():
                means = self._compute_means(results_by_lane[lane.index])
                values |= {get_variant_column(name, variant): means[name] for name in means}
            with self._timer.time_block("probes", [lane]):
                probed = self._run_probes(lane, result.episodes, is_final)
            mean_steps = float(result.lengths.mean())
            yield lane, LaneMeasurement(values | probed.values, probed.details, mean_steps)

    def _compute_means(self, result: EvaluationResult) -> dict[str, float]:
        """A metric's mean omits the episodes that did not report it."""
        is_finite = np.isfinite(result.returns).all()
        total_return = math.fsum(result.returns) if is_finite else math.nan
        means = {"eval_return": total_return / len(result.returns)}
        if self._env.reports_success:
            means["success"] = float(result.successes.mean())
        metric_means = map(compute_finite_mean, result.metrics.T)
        return means | dict(zip(self._env.metric_names, metric_means, strict=True))

    def _run_probes(self, lane: Lane, episodes: list[Episode], is_final: bool) -> Measurement:
        def play(count: int, steps: int) -> list[Episode]:  # Snapshot.play
            seeds = {lane.index: _derive_seeds(lane, is_final, count)}
            results = self.evaluator.run_episodes(seeds, record=True, max_steps=steps)
            return results[lane.index].episodes

        values: dict[str, float] = {}
        details: dict[str, dict[str, Any]] = {}
        for probe in self._probes:
            seed = derive_seed(lane.run.seed, "probes", _get_evaluation_index(lane, is_final))
            measurement = probe.measure(
                Snapshot(self._agent, lane.index, self._env, episodes, seed, is_final, play)
            )
            if undeclared := measurement.values.keys() - probe.columns:
                raise ValueError(
                    f"{type(probe).__name__}.measure returned the values {sorted(undeclared)}, "
                    f"expected only the names in columns={probe.columns!r}"
                )
            values |= {name: float(value) for name, value in measurement.values.items()}
            details |= measurement.details
        return Measurement(values, details)


def _get_evaluation_index(lane: Lane, is_final: bool) -> int:
    """Return the number of the lane's next evaluation, which seeds it."""
    return FINAL_EVALUATION if is_final else len(lane.curve) + 1


def _derive_seeds(lane: Lane, is_final: bool, episode_count: int) -> list[int]:
    return derive_episode_seeds(lane.run.seed, _get_evaluation_index(lane, is_final), episode_count)
