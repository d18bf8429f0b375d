"""Partitions runs into stacks that fit in memory and balance the load across workers."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from qablate.agents.base import Mode
from qablate.errors import InputError
from qablate.experiments.plan import Run

# Sized for the CUDA build of torch, with an empty compilation cache.
WORKER_BYTES = 680 * 10**6  # the private memory of one worker
_SHARED_LIBRARY_BYTES = 450 * 10**6  # resident pages of the libraries, which all workers share
_USABLE_MEMORY_FRACTION = 0.9
# Enough lanes to amortize a stack's start-up, and the Python overhead of a step in lockstep.
_MAX_LANES = {"compiled": 16, "eager": 16, "cuda": 512}


class Partition(NamedTuple):
    worker_count: int
    stacks: list[list[Run]]  # in the order in which to start them

    @property
    def estimated_seconds(self) -> float:
        """The estimated wall time on the reference CPU, with a perfectly balanced load."""
        costs = [run.estimated_seconds for stack in self.stacks for run in stack]
        return max(sum(costs) / self.worker_count, *costs) if costs else 0.0

    @property
    def peak_bytes(self) -> int:
        """The estimated memory use while the largest stacks train concurrently."""
        sizes = sorted(map(_estimate_stack_bytes, self.stacks))
        stack_bytes = sum(sizes[-self.worker_count :])
        return _SHARED_LIBRARY_BYTES + self.worker_count * WORKER_BYTES + stack_bytes


def partition_runs(
    runs: Sequence[Run], mode: Mode, max_workers: int, available_bytes: int
) -> Partition:
    """Raises InputError if a single run does not fit in `available_bytes`."""
    if not runs:
        return Partition(0, [])
    largest = max(runs, key=lambda run: _estimate_stack_bytes([run]))
    run_bytes = _estimate_stack_bytes([largest])
    usable_bytes = int(available_bytes * _USABLE_MEMORY_FRACTION)
    if run_bytes > usable_bytes:
        raise InputError(
            f"one run of {largest.condition.label} needs {run_bytes / 1e9:,.1f} GB, but only "
            f"{usable_bytes / 1e9:,.1f} GB are free; lower replay_size, hidden or batch_size"
            + (", or evaluation.final_episodes" if largest.condition.probe_bytes else "")
        )
    private_bytes = usable_bytes - _SHARED_LIBRARY_BYTES
    worker_count = max(1, min(max_workers, len(runs), private_bytes // (WORKER_BYTES + run_bytes)))
    max_stack_bytes = private_bytes // worker_count - WORKER_BYTES

    runs_by_stack_key = defaultdict(list)
    for run in runs:
        runs_by_stack_key[run.condition.stack_key].append(run)
    indexed_stacks: list[tuple[int, list[Run]]] = []
    for group in runs_by_stack_key.values():
        lane_bytes = max(1, *(run.condition.lane_bytes for run in group))
        probe_bytes = max(run.condition.probe_bytes for run in group)
        lane_count = max(1, min(_MAX_LANES[mode], (max_stack_bytes - probe_bytes) // lane_bytes))
        indexed_stacks += enumerate(split_stack(group, math.ceil(len(group) / lane_count)))
    # Start one stack of each key first, so that its later stacks find the compiled code cached.
    # Otherwise start the longest stacks first.
    indexed_stacks.sort(key=lambda pair: (pair[0] > 0, -estimate_stack_seconds(pair[1])))
    return Partition(worker_count, [stack for _, stack in indexed_stacks])


def split_stack(runs: Sequence[Run], stack_count: int) -> list[list[Run]]:
    """Split `runs` into contiguous slices, since the seeds of one arm are evaluated together."""
    bounds = [len(runs) * index // stack_count for index in range(stack_count + 1)]
    return [list(runs[start:stop]) for start, stop in itertools.pairwise(bounds)]


def estimate_stack_seconds(stack: Sequence[Run]) -> float:
    return sum(run.estimated_seconds for run in stack)


def _estimate_stack_bytes(stack: Sequence[Run]) -> int:
    """Probes measure one lane at a time, so their memory is counted once."""
    probe_bytes = max(run.condition.probe_bytes for run in stack)
    return probe_bytes + sum(run.condition.lane_bytes for run in stack)
