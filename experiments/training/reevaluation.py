"""Repeats the final evaluation of finished runs from their weights, to measure new columns."""

import itertools
import math
import shutil
from collections import Counter
from dataclasses import replace
from typing import override

from qablate.experiments.plan import Lineage
from qablate.experiments.storage import run_files
from qablate.experiments.storage.run_files import RunResult
from qablate.experiments.training.evaluation import load_stored_weights, unpack_weights
from qablate.experiments.training.lane import Lane, LaneMeasurement, convert_details
from qablate.experiments.training.trainer import MAX_LANES_PER_EVALUATION, Trainer
from qablate.files import atomic_path
from qablate.result_format import EPISODES_FILE, WEIGHTS_FILE
from qablate.task import State


class Reevaluator(Trainer):
    """Writes each run as a copy of its `source`, with the new columns of the final evaluation.

    The source directories are only read.
    """

    @override
    def train(self) -> None:
        self._timer.record_interval("start_up", self._lanes)
        self._stored_results: dict[int, RunResult] = {}
        self._evaluation_states: dict[int, State] = {}
        for lane in self._lanes:
            self._load_source(lane)
        for lanes in itertools.batched(
            self._get_active_lanes(), MAX_LANES_PER_EVALUATION, strict=False
        ):
            for lane, measurement in self._measurer.measure_lanes(lanes, is_final=True):
                self._finish_run(lane, measurement)

    def _load_source(self, lane: Lane) -> None:
        """Load the weights of the source. A diverged source is copied without an evaluation."""
        source = lane.run.source
        assert source
        stored = run_files.read_result(source)
        assert stored
        self._stored_results[lane.index] = stored
        if stored.final["status"] == "diverged":
            self._finish_run(lane, None)
            return
        weights, self._evaluation_states[lane.index] = unpack_weights(
            run_files.read_weights(source)
        )
        load_stored_weights(self.agent, lane.index, weights, source)

    @override
    def _finish_run(self, lane: Lane, final_measurement: LaneMeasurement | None) -> None:
        run, stored = lane.run, self._stored_results[lane.index]
        assert run.source
        for file_name in (WEIGHTS_FILE, EPISODES_FILE):
            with atomic_path(run.directory / file_name) as temp_path:
                shutil.copyfile(run.source / file_name, temp_path)
        result = _merge_results(stored, run.condition.lineage, final_measurement)
        result.seconds = dict(Counter(stored.seconds) + Counter(lane.cpu_seconds))
        run_files.write_result(run.directory, result)
        self._active[lane.index] = False

    @override
    def _resume_or_start(self, lane: Lane) -> None:
        """The training environment is never stepped."""

    @override
    def _get_evaluation_state(self, lane_index: int) -> State:
        return self._evaluation_states[lane_index]

    @override
    def _write_checkpoints(self) -> None:
        """An interrupted evaluation restarts."""


def _merge_results(
    stored: RunResult, lineage: Lineage, measurement: LaneMeasurement | None
) -> RunResult:
    """Return `stored` with the measured values of the columns that it lacks.

    A stored column is kept unless its definition has changed. The code of a probe is compared only
    if the training code is current: otherwise it may differ only by the release of qablate.
    """
    old_lineage = stored.lineage
    old_settings, old_code = (
        old_lineage.get("column_settings", {}),
        old_lineage.get("column_code", {}),
    )
    is_current = "continuation_fingerprint" in lineage
    outdated_columns = {
        column
        for column in old_settings
        if old_settings[column] != lineage["column_settings"].get(column)
        or (is_current and old_code.get(column) != lineage["column_code"].get(column))
    }
    result = replace(
        stored,
        final={name: value for name, value in stored.final.items() if name not in outdated_columns},
        curve={name: cells for name, cells in stored.curve.items() if name not in outdated_columns},
        lineage=lineage,
    )
    if measurement:
        result.final = measurement.values | result.final
        result.details = convert_details(measurement) | ({} if outdated_columns else stored.details)
        result.reevaluated_return = measurement.values["eval_return"]
    elif stored.final["status"] == "done":
        result.reevaluated_return = math.nan
    return result
