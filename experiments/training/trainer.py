"""The training loop: advances a stack of runs from their start or checkpoints to their results."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from qablate.agents.base import Stack
from qablate.agents.engine.fallback import track_fallbacks
from qablate.agents.scripted import ScriptedAgent
from qablate.experiments import plugins
from qablate.experiments.plan import Run, SharedRunConfig
from qablate.experiments.storage import run_files
from qablate.experiments.system_info import get_hardware_name
from qablate.experiments.training.control_channel import ControlChannel
from qablate.experiments.training.cpu_timer import CpuTimer
from qablate.experiments.training.episode_statistics import EpisodeStatistics
from qablate.experiments.training.evaluation import pack_weights
from qablate.experiments.training.lane import Lane, LaneMeasurement, UntrainedLane
from qablate.experiments.training.measurement import Measurer
from qablate.experiments.training.script_runner import disable_normalization
from qablate.experiments.training.step_loops import create_step_loop
from qablate.experiments.training.tensorboard import TensorBoardLogger
from qablate.result_format import CHECKPOINT_FILE, FINAL_CHECKPOINT_FILE
from qablate.rng import derive_seed
from qablate.task import State

HEARTBEAT_SECONDS = 0.25
CHECKPOINT_SECONDS = 45.0
MAX_CHECKPOINT_FRACTION = 0.04  # of the wall time; slow checkpoints lengthen the interval
MAX_RESTORE_SECONDS = 2.0  # A stack whose environments take longer to restore is not split.
MAX_LANES_PER_EVALUATION = 64  # bounds the memory of the recorded episodes


class Paused(Exception):
    """The unfinished lanes have been checkpointed at the parent's request."""


class Trainer:
    """Trains `runs`, which must have equal stack keys, as the lanes of one agent.

    Each run resumes from its checkpoint if it has one, or else from the final checkpoint of its
    `source`. Cleanup is registered with `resources`.

    The watchdog identifies a blocked run by the local variable `lane` of these methods.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        run_config: SharedRunConfig,
        channel: ControlChannel,
        resources: ExitStack,
    ) -> None:
        self._timer = CpuTimer()
        resources.enter_context(self._timer.track_compilation())
        self._fallback_operations = resources.enter_context(track_fallbacks())
        self._run_config, self._channel = run_config, channel

        setup, seeds = runs[0].condition.setup, [run.seed for run in runs]
        agent_type = plugins.load_agent_type(setup.agent["kind"])
        settings = [plugins.parse_agent_settings(run.condition.setup.agent) for run in runs]
        self.env = env = plugins.make_environment(setup.env, len(runs))
        resources.callback(env.close)
        self.agent = agent_type(Stack(env.task, settings, seeds, run_config.mode))

        self._is_scripted = isinstance(self.agent, ScriptedAgent)
        self._measurer = Measurer(
            self.agent,
            env,
            setup.env,
            run_config,
            self._timer,
            self._send_heartbeat,
            self._get_evaluation_state,
        )
        resources.callback(self._measurer.evaluator.close)

        self._statistics = EpisodeStatistics(len(runs), len(env.metric_names))
        self._active = np.ones(len(runs), np.bool_)
        lane_type = UntrainedLane if self._is_scripted else Lane
        self._lanes = [
            lane_type(run, index, self._statistics, run_config.evaluation)
            for index, run in enumerate(runs)
        ]
        for lane in self._lanes:
            self._resume_or_start(lane)
        self._logger = TensorBoardLogger(self._lanes) if run_config.tensorboard else None
        if self._logger:
            resources.callback(self._logger.close)
        self._next_heartbeat_at = 0.0
        self._next_checkpoint_at = time.perf_counter() + CHECKPOINT_SECONDS

    def train(self) -> None:
        """Train until every run has written its result. Raises Paused if the parent requests it."""
        run_steps = create_step_loop(self.agent, self.env, self._statistics)
        self._timer.record_interval("start_up", self._lanes)
        self._evaluate_due_lanes()
        while self._active.any():
            try:
                if not self._is_scripted:
                    run_steps(self._active, self._next_heartbeat_at)
            except Exception:
                # An environment may reject the actions of a diverged agent. Any other lanes are
                # now mid-step, so the exception propagates and the scheduler splits the stack.
                if len(self._lanes) > 1 or not self._has_diverged(self._lanes[0]):
                    raise
                self._finish_run(self._lanes[0], None)
            self._timer.record_interval("training", self._get_active_lanes())
            for lane in self._get_active_lanes():
                lane.collect_episodes()
            self._evaluate_due_lanes()
            self._send_heartbeat(allow_split=True)

    def _evaluate_due_lanes(self) -> None:
        due_indices = np.flatnonzero(self._statistics.get_evaluation_mask() & self._active).tolist()
        for indices in itertools.batched(due_indices, MAX_LANES_PER_EVALUATION, strict=False):
            lanes = [self._lanes[index] for index in indices]
            # Divergence is checked only at a lane's own evaluation points, so that its result does
            # not depend on the other lanes or on interruptions.
            for lane in filter(self._has_diverged, lanes):
                self._finish_run(lane, None)
            curve_lanes = [lane for lane in lanes if not lane.is_curve_complete]
            self._keep_final_checkpoints(curve_lanes)
            for lane, measurement in self._evaluate_lanes(curve_lanes, is_final=False):
                lane.add_curve_point(measurement, self.agent.statistics(lane.index))
                if self._logger:
                    self._logger.log_point(lane, self.agent.diagnostics(lane.index))
            final_lanes = [lane for lane in lanes if lane.is_curve_complete]
            for lane, measurement in self._evaluate_lanes(final_lanes, is_final=True):
                self._finish_run(lane, measurement)

    def _keep_final_checkpoints(self, lanes: list[Lane]) -> None:
        """Checkpoint the lanes that are at the end of their budget, before they are evaluated.

        A run with a larger budget need not have a curve point here, and has no final evaluation.
        """
        if self._run_config.keep_checkpoints and not self._is_scripted:
            for lane in lanes:
                if self._active[lane.index] and lane.is_next_point_last:
                    self._write_checkpoint(lane, FINAL_CHECKPOINT_FILE)

    def _evaluate_lanes(
        self, lanes: list[Lane], is_final: bool
    ) -> Iterator[tuple[Lane, LaneMeasurement]]:
        """Yield each active lane's measurement. One with a non-finite return finishes instead."""
        lanes = [lane for lane in lanes if self._active[lane.index]]
        for lane, measurement in self._measurer.measure_lanes(lanes, is_final):
            if measurement:
                yield lane, measurement
            else:
                self._finish_run(lane, None)

    def _get_evaluation_state(self, lane_index: int) -> State:
        state = self.env.get_evaluation_state(lane_index)
        return disable_normalization(state) if self._is_scripted else state

    def _has_diverged(self, lane: Lane) -> bool:
        return not all(np.isfinite(a).all() for a in self.agent.weights(lane.index).values())

    def _finish_run(self, lane: Lane, final_measurement: LaneMeasurement | None) -> None:
        """Write the run's files and deactivate `lane`. A measurement of None marks divergence."""
        directory = lane.run.directory
        with self._timer.time_block("checkpoints", [lane]):
            state = self._get_evaluation_state(lane.index)
            run_files.write_weights(directory, pack_weights(self.agent.weights(lane.index), state))
            run_files.write_episodes(
                directory, lane.get_episode_log(), self.env.reports_success, self.env.metric_names
            )
        hardware = get_hardware_name(self._run_config.mode)
        result = lane.create_result(final_measurement, int(self.agent.parameter_count), hardware)
        result.fallback_operations = sorted(self._fallback_operations)
        run_files.write_result(directory, result)
        self._active[lane.index] = False

    def _resume_or_start(self, lane: Lane) -> None:
        checkpoint = run_files.read_checkpoint(lane.run.directory)
        if not checkpoint and lane.run.source:
            checkpoint = run_files.read_checkpoint(lane.run.source, FINAL_CHECKPOINT_FILE)
        if checkpoint and self.env.restore(lane.index, checkpoint.get("env", {})):
            self.agent.restore(lane.index, checkpoint.get("agent", {}))
            lane.restore_state(checkpoint["lane"])
        else:
            self.env.reset(lane.index, derive_seed(lane.run.seed, "environment"))

    def _send_heartbeat(self, allow_split: bool = False) -> None:
        """If a heartbeat is due, report progress, handle requests, and checkpoint on schedule."""
        if time.perf_counter() < self._next_heartbeat_at:
            return
        channel = self._channel
        channel.write_progress(
            [lane.progress if self._active[lane.index] else 1.0 for lane in self._lanes]
        )
        must_pause = channel.pop_request("stop") or (
            allow_split and channel.pop_request("split") and self._can_restore_quickly()
        )
        if must_pause or time.perf_counter() > self._next_checkpoint_at:
            self._write_checkpoints()
        if must_pause:
            raise Paused
        self._next_heartbeat_at = time.perf_counter() + HEARTBEAT_SECONDS

    def _can_restore_quickly(self) -> bool:
        """Return whether another worker could resume the lanes within MAX_RESTORE_SECONDS.

        A third-party environment may have to replay its whole history, or may not be restorable.
        """
        spare_env = self._measurer.evaluator.get_env()
        deadline = time.perf_counter() + MAX_RESTORE_SECONDS
        return all(
            spare_env.restore(0, self.env.save(lane.index)) and time.perf_counter() < deadline
            for lane in self._get_active_lanes()
        )

    def _write_checkpoints(self) -> None:
        start_time = time.perf_counter()
        for lane in self._get_active_lanes():
            self._write_checkpoint(lane, CHECKPOINT_FILE)
        end_time = time.perf_counter()
        interval = max(CHECKPOINT_SECONDS, (end_time - start_time) / MAX_CHECKPOINT_FRACTION)
        self._next_checkpoint_at = end_time + interval

    def _write_checkpoint(self, lane: Lane, file_name: str) -> None:
        with self._timer.time_block("checkpoints", [lane]):
            checkpoint = {
                "agent": self.agent.save(lane.index),
                "env": self.env.save(lane.index),
                "lane": lane.save_state(),
            }
            run_files.write_checkpoint(lane.run.directory, checkpoint, file_name)

    def _get_active_lanes(self) -> list[Lane]:
        return [self._lanes[index] for index in np.flatnonzero(self._active).tolist()]
