"""Writes each run's learning curve to TensorBoard event files in its directory."""

import math
import shutil
from collections.abc import Sequence
from typing import Any

from qablate.experiments.training.lane import Lane


class TensorBoardLogger:
    def __init__(self, lanes: Sequence[Lane]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for lane in lanes:  # A continued run starts with the events of the shorter one.
            if lane.run.source and lane.curve:
                lane.run.directory.mkdir(parents=True, exist_ok=True)
                for path in lane.run.source.glob("events.out.tfevents.*"):
                    shutil.copy(path, lane.run.directory)
        # `purge_step` discards the events that a resumed run logged after its checkpoint.
        self._writers: list[Any] = [
            SummaryWriter(str(lane.run.directory), purge_step=_get_last_logged_step(lane) + 1)
            for lane in lanes
        ]

    def log_point(self, lane: Lane, diagnostics: dict[str, float]) -> None:
        """Log the finite values of the lane's latest curve point and of `diagnostics`."""
        writer = self._writers[lane.index]
        for name, value in (lane.curve[-1] | diagnostics).items():
            if name != "step" and math.isfinite(value):
                writer.add_scalar(name, value, _get_last_logged_step(lane))
        writer.flush()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()


def _get_last_logged_step(lane: Lane) -> int:
    return int(lane.curve[-1]["step"]) if lane.curve else 0
