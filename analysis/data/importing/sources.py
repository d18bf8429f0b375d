"""The options that describe other tools' logs, and the rows that are read from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from qablate.analysis.expressions import normalize_column_name


@dataclass(frozen=True)
class ImportOptions:
    """The options of `qablate import` that describe the format of the source files."""

    columns: Mapping[str, str] = field(default_factory=dict)  # target column -> source column
    wide: bool = False  # each run or arm is a column
    x: str = "step"  # the axis of a TensorBoard export's Step column
    metric: str = "train_return"  # the metric in its Value column, or in a wide file's columns
    monitors: str | None = None  # "workers" or "runs"; None infers it from the file names

    @property
    def normalized_columns(self) -> dict[str, str]:
        return {
            normalize_column_name(target): normalize_column_name(source)
            for target, source in self.columns.items()
        }


@dataclass(frozen=True)
class LogSource:
    """One run's rows in the file's order, or many runs' if they have env, arm or seed columns.

    A score is NaN where nothing was logged and +inf where a non-finite value was logged. Rows
    without step and episode columns are final scores.
    """

    path: Path
    rows: pd.DataFrame
    per_episode: bool = False  # a row is one episode, not an average
    final_return: float = np.nan  # the mean return of a separate final evaluation
    notes: Sequence[str] = ()
    log_type: str = ""  # set for the formats that one Stable-Baselines3 run can write together
    is_long: bool = False  # every row belongs to a run, so a row without a score is significant
    is_smoothed: bool = False  # train_return is a moving average
    counts_iterations: bool = False  # the step column needs a scale
    companions: Sequence[LogSource] = ()  # other logs of the same single run, with other metrics
