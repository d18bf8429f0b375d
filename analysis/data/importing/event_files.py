"""TensorBoard event files, read with TensorBoard's own record reader."""

import importlib.util
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qablate.analysis.data.csv_reader import validate_file_size
from qablate.analysis.data.importing.arrays import replace_non_finite
from qablate.analysis.data.importing.logged_keys import create_source, select_logged_keys
from qablate.analysis.data.importing.sources import ImportOptions, LogSource
from qablate.analysis.expressions import normalize_column_name
from qablate.errors import InputError

_RECORD_OVERHEAD_BYTES = 16  # a length and two checksums
_SCALAR_RECORD_BYTES = 256  # an upper bound

type _Point = tuple[int, int, float]  # event number, step, value


def is_event_file(path: Path) -> bool:
    return ".tfevents." in path.name and path.suffix != ".csv" and "profile-empty" not in path.name


def read_event_files(paths: Sequence[Path], options: ImportOptions) -> LogSource:
    """Read the scalars of one run, which has a file for each time that it was started."""
    if not importlib.util.find_spec("tensorboard"):
        raise InputError(
            f"{paths[0]} is a TensorBoard event file; install its reader with"
            " `pip install 'qablate[tensorboard]'`"
        )
    points: dict[str, list[_Point]] = defaultdict(list)
    notes: list[str] = []
    events = (event for path in sorted(paths) for event in _read_events(path, notes))
    for event_number, event in enumerate(events, start=1):
        if event.HasField("session_log") and event.session_log.status == event.session_log.START:
            # A writer with `purge_step` retracts what was logged after the run's checkpoint.
            for tag_points in points.values():
                tag_points[:] = [point for point in tag_points if point[1] < event.step]
        for tag, value in _get_scalars(event):
            points[tag].append((event_number, event.step, value))
    tags = {normalize_column_name(tag): tag for tag in points if points[tag]}
    keys = select_logged_keys(paths[0], tags, options, has_step_key=False)
    tables = [_create_rows(points[tags[key]], column, options.x) for column, key in keys.items()]
    source = create_source(paths[0], pd.concat(tables).sort_index(), keys, "events")
    return replace(source, notes=[*source.notes, *notes])


def _read_events(path: Path, notes: list[str]) -> Iterator[Any]:
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event

    unread_bytes, longest_record = validate_file_size(path), _SCALAR_RECORD_BYTES
    for record in RawEventFileLoader(str(path.absolute())).Load():
        unread_bytes -= len(record) + _RECORD_OVERHEAD_BYTES
        longest_record = max(longest_record, len(record))
        yield Event.FromString(record)
    # The loader stops silently at the first invalid record, whether it is truncated or corrupt.
    if unread_bytes > longest_record + _RECORD_OVERHEAD_BYTES:
        raise InputError(f"{path} is corrupt: its last {unread_bytes:,} bytes cannot be read")
    if unread_bytes > 0:
        notes.append(f"ignored the incomplete last event of {path.name}")


def _get_scalars(event: Any) -> Iterator[tuple[str, float]]:
    """Yield tags and values in both encodings: `simple_value`, and TensorFlow 2's tensors."""
    for value in event.summary.value:
        if value.HasField("simple_value"):
            yield value.tag, value.simple_value
        elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
            from tensorboard.util.tensor_util import make_ndarray

            if (array := make_ndarray(value.tensor)).dtype.kind in "fiub":
                yield value.tag, float(array)


def _create_rows(points: list[_Point], column: str, axis: str) -> pd.DataFrame:
    """Return a row per point. Consecutive ones at one step, as from a vector env, are averaged."""
    event_numbers, steps, values = np.array(points).T
    starts = np.flatnonzero(np.diff(steps, prepend=np.nan) != 0)
    means = np.add.reduceat(replace_non_finite(values), starts) / np.diff(starts, append=len(steps))
    index = pd.Index(event_numbers[starts].astype(int), name="event")
    return pd.DataFrame({axis: steps[starts], column: means}, index)
