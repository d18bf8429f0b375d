from pathlib import Path
from types import SimpleNamespace

import pytest

from qablate.experiments.plan import Run
from qablate.experiments.planning.partitioning import partition_runs

GB = 10**9
# Peaks in /proc/PID/status of a worker that compiled and trained P-DQN, H-PPO and PA-DDPG, with the
# CUDA build of torch 2.16 on Linux.
MEASURED_PRIVATE_BYTES = 603 * 10**6  # RssAnon
MEASURED_SHARED_BYTES = 425 * 10**6  # RssFile


def make_runs(stack_key, count, seconds=1.0, lane_bytes=1, probe_bytes=0):
    condition = SimpleNamespace(
        stack_key=stack_key,
        estimated_seconds=seconds,
        lane_bytes=lane_bytes,
        probe_bytes=probe_bytes,
        label=stack_key,
        setup=SimpleNamespace(budget=SimpleNamespace(amount=1000)),
    )
    return [Run(condition, seed, Path(stack_key, str(seed))) for seed in range(count)]


def summarize_stacks(partition):
    return [(stack[0].condition.stack_key, len(stack)) for stack in partition.stacks]


def estimate_overhead_bytes(worker_count):
    runs = make_runs("empty", 16 * worker_count, lane_bytes=0)
    return partition_runs(runs, "compiled", worker_count, 1000 * GB).peak_bytes


def test_one_stack_per_key_starts_first_in_order_of_duration():
    runs = [*make_runs("fast", 10), *make_runs("slow", 30, seconds=5), *make_runs("medium", 3, 9)]
    partition = partition_runs(runs, "compiled", 2, 100 * GB)
    assert summarize_stacks(partition) == [("slow", 15), ("medium", 3), ("fast", 10), ("slow", 15)]
    partition = partition_runs(make_runs("a", 300), "cuda", 1, 100 * GB)
    assert summarize_stacks(partition) == [("a", 300)]


@pytest.mark.parametrize(
    ("available_bytes", "worker_count", "lane_count"),
    [(3 * GB, 1, 1), (5 * GB, 2, 1), (20 * GB, 4, 3)],
)
def test_lane_and_worker_counts_are_limited_by_memory(available_bytes, worker_count, lane_count):
    runs = make_runs("large", 12, lane_bytes=GB)
    partition = partition_runs(runs, "compiled", 4, available_bytes)
    assert (partition.worker_count, max(map(len, partition.stacks))) == (worker_count, lane_count)
    expected_bytes = estimate_overhead_bytes(worker_count) + worker_count * lane_count * GB
    assert partition.peak_bytes == expected_bytes < available_bytes
    assert [run for stack in partition.stacks for run in stack] == runs


def test_probe_memory_counts_once_per_stack():
    runs = make_runs("probed", 12, lane_bytes=GB, probe_bytes=5 * GB)
    partition = partition_runs(runs, "eager", 4, 11 * GB)
    assert (partition.worker_count, summarize_stacks(partition)) == (1, [("probed", 3)] * 4)
    assert partition.peak_bytes == estimate_overhead_bytes(1) + 8 * GB


@pytest.mark.parametrize("worker_count", [1, 16])
def test_the_estimate_slightly_exceeds_the_measured_memory_of_workers(worker_count):
    measured_bytes = MEASURED_SHARED_BYTES + worker_count * MEASURED_PRIVATE_BYTES
    assert measured_bytes <= estimate_overhead_bytes(worker_count) <= 1.15 * measured_bytes


@pytest.mark.parametrize("available_bytes", [2 * GB, 4 * GB, 8 * GB, 32 * GB])
def test_the_workers_of_a_many_core_machine_fit_in_its_memory(available_bytes):
    worker_count = partition_runs(make_runs("a", 64), "compiled", 64, available_bytes).worker_count
    assert MEASURED_SHARED_BYTES + worker_count * MEASURED_PRIVATE_BYTES < available_bytes
