"""The progress of one run in a stack: its evaluation schedule, episode log and learning curve."""

import json
import math
from array import array
from collections import defaultdict
from typing import Any, NamedTuple, override

import numpy as np

from qablate.agents.common.step_counters import EPISODES, STEPS
from qablate.curve_metrics import compute_finite_mean, compute_schedule
from qablate.experiments.plan import Run
from qablate.experiments.storage.run_files import Columns, RunResult
from qablate.experiments.training.episode_statistics import EpisodeStatistics
from qablate.manifest.schema import Evaluation
from qablate.result_format import LEARNING_COLUMNS, RUN_KEY
from qablate.task import Floats, State


class LaneMeasurement(NamedTuple):
    """The outcome of one evaluation of a lane, including its variants and probes."""

    values: dict[str, float]  # by column
    details: dict[str, dict[str, Any]]  # as in `Measurement`
    mean_episode_steps: float


class Lane:
    """The run at `index` in a stack. Its counters are a row of the stack's `statistics`.

    Attributes:
        curve: The run's rows of curves.csv so far.
        cpu_seconds: CPU time by activity.
    """

    def __init__(
        self, run: Run, index: int, statistics: EpisodeStatistics, evaluation: Evaluation
    ) -> None:
        self.run, self.index = run, index
        self.curve: list[dict[str, float]] = []
        self.cpu_seconds: dict[str, float] = defaultdict(float)
        self._statistics, self._budget = statistics, run.condition.setup.budget
        self._evaluation_points = compute_schedule(
            self._budget.amount, evaluation.points, evaluation.every
        )
        self._episode_log = array("d")  # flattened [episodes, 3 + M]
        self._previous_metric_sums: dict[str, float] = {}  # at the latest curve point
        self._schedule_evaluation()

    @property
    def step_count(self) -> int:
        return int(self._statistics.counters[self.index, STEPS])

    @property
    def episode_count(self) -> int:
        return int(self._statistics.counters[self.index, EPISODES])

    @property
    def progress(self) -> float:
        """The completed fraction of the budget."""
        return (self.step_count if self._budget.steps else self.episode_count) / self._budget.amount

    @property
    def is_curve_complete(self) -> bool:
        return len(self.curve) == len(self._evaluation_points)

    @property
    def is_next_point_last(self) -> bool:
        return len(self.curve) == len(self._evaluation_points) - 1

    def collect_episodes(self) -> None:
        """Move the finished episodes out of the fixed-size log of `statistics`."""
        self._episode_log.frombytes(self._statistics.pop_episode_log(self.index).tobytes())

    def get_episode_log(self, first_episode: int = 0) -> Floats:
        """Return [episodes, 3 + M], as in `EpisodeStatistics`, from `first_episode` on."""
        self.collect_episodes()
        width = self._statistics.episode_log.shape[2]
        return np.array(self._episode_log[width * first_episode :]).reshape(-1, width)

    def add_curve_point(self, measurement: LaneMeasurement, metric_sums: dict[str, float]) -> None:
        """Append the values of `measurement`, and training means since the previous point.

        `metric_sums` is the agent's cumulative `statistics`.
        """
        new_episodes = self.get_episode_log(int(self.curve[-1]["episode"]) if self.curve else 0)
        point = {
            "step": self.step_count,
            "episode": self.episode_count,
            "train_return": compute_finite_mean(new_episodes[:, 1]),
        }
        previous_sums = self._previous_metric_sums
        update_count = metric_sums.get("updates", 0) - previous_sums.get("updates", 0)
        for name in LEARNING_COLUMNS:
            if update_count and name in metric_sums:
                point[name] = (metric_sums[name] - previous_sums.get(name, 0)) / update_count
        self.curve.append(point | measurement.values)
        self._previous_metric_sums = {name: float(total) for name, total in metric_sums.items()}
        self._schedule_evaluation()

    def create_result(
        self, final_measurement: LaneMeasurement | None, parameter_count: int, hardware: str
    ) -> RunResult:
        """If `final_measurement` is None, the run has diverged and the result has no scores."""
        names = dict.fromkeys(name for point in self.curve for name in point)
        curve = {name: [point.get(name, math.nan) for point in self.curve] for name in names}
        row = {
            "steps": self.step_count,
            "episodes": self.episode_count,
            "parameters": parameter_count,
            "status": "diverged",
        }
        result = RunResult(row, curve, {}, dict(self.cpu_seconds), hardware)
        result.lineage = self.run.condition.lineage
        if final_measurement:
            result.final |= {
                "status": "done",
                "train_return": compute_finite_mean(curve["train_return"]),
                "eval_auc": compute_finite_mean(curve["eval_return"]),
                **{name: curve[name][-1] for name in LEARNING_COLUMNS if name in curve},
                **final_measurement.values,
            }
            result.details = convert_details(final_measurement)
        return result

    def save_state(self) -> State:
        history = json.dumps([self.curve, self._previous_metric_sums, self.cpu_seconds])
        return {
            "episode_log": self.get_episode_log(),
            "counts": np.array([self.step_count, self.episode_count]),
            "return": np.array(self._statistics.episode_returns[self.index]),
            "history": np.frombuffer(history.encode(), np.uint8),
        }

    def restore_state(self, state: State) -> None:
        self._episode_log = array("d", state["episode_log"].tobytes())
        self._statistics.counters[self.index, [STEPS, EPISODES]] = state["counts"]
        self._statistics.episode_returns[self.index] = state["return"]
        self.curve, self._previous_metric_sums, cpu_seconds = json.loads(state["history"].tobytes())
        self.cpu_seconds.update(cpu_seconds)
        self._schedule_evaluation()

    def _schedule_evaluation(self) -> None:
        """The final evaluation is due at the same count as the last curve point."""
        points = self._evaluation_points
        next_evaluation_at = points[min(len(self.curve), len(points) - 1)]
        self._statistics.set_next_evaluation(self.index, self._budget.unit, next_evaluation_at)


class UntrainedLane(Lane):
    """A run that takes no training steps, so each of its evaluations is due immediately.

    Its curve has the positions that training with its policy would have: the evaluation points
    on the budget's axis, and their conversion by the mean episode length on the other axis.
    """

    @property
    @override
    def progress(self) -> float:
        return len(self.curve) / (len(self._evaluation_points) + 1)

    @override
    def add_curve_point(self, measurement: LaneMeasurement, metric_sums: dict[str, float]) -> None:
        """The policy does not explore, so `train_return` repeats `eval_return`."""
        axis, other_axis = ("step", "episode") if self._budget.steps else ("episode", "step")
        previous = self.curve[-1] if self.curve else {"step": 0, "episode": 0}
        position = self._evaluation_points[len(self.curve)]
        scale = measurement.mean_episode_steps ** (-1 if self._budget.steps else 1)
        point = {
            axis: position,
            other_axis: previous[other_axis] + round((position - previous[axis]) * scale),
            "train_return": measurement.values["eval_return"],
        }
        self.curve.append(point | measurement.values)

    @override
    def _schedule_evaluation(self) -> None:
        self._statistics.set_next_evaluation(self.index, "steps", 0)


def convert_details(measurement: LaneMeasurement) -> dict[str, Columns]:
    return {name: _broadcast_columns(table) for name, table in measurement.details.items()}


def _broadcast_columns(table: dict[str, Any]) -> Columns:
    """Convert a probe's details to lists of equal length, repeating each scalar."""
    if reserved_names := table.keys() & RUN_KEY:
        raise ValueError(
            f"the column name {reserved_names.pop()!r} in Measurement.details is reserved; "
            f"expected a name other than {', '.join(RUN_KEY)}"
        )
    columns = np.broadcast_arrays(*(np.ravel(column) for column in table.values()))
    return {name: column.tolist() for name, column in zip(table, columns, strict=True)}
