"""The engine's own costs: compilation, sampling, and an operation that runs through torch."""

import time
import timeit

import numpy as np
import torch

from qablate.agents.engine.modes import configure_torch
from qablate.agents.engine.program import bind_program
from qablate.agents.engine.sampling import create_sampler_states
from qablate.agents.pdqn import PDQN
from tests.agents.builders import create_agent, create_unit_task

ACTIVE = np.ones(16, bool)


def measure_row_microseconds(function, shape):
    configure_torch()
    x, states = (
        torch.randn(len(ACTIVE), *shape),
        create_sampler_states(range(len(ACTIVE)), "update"),
    )
    program = bind_program("compiled", function, (x,), torch.empty_like(x), states)
    durations = timeit.repeat(lambda: program(ACTIVE), timer=time.thread_time, number=10, repeat=30)
    return 1e6 * min(durations) / 10 / len(ACTIVE)


def test_cold_compilation(benchmark, record_metric, tmp_path, monkeypatch):
    def measure_cpu_seconds():
        start_time = time.process_time()
        create_agent(PDQN, create_unit_task(9, [1, 1, 1]), mode="compiled")
        return time.process_time() - start_time

    monkeypatch.setenv("QABLATE_CACHE", str(tmp_path))
    seconds = benchmark.pedantic(measure_cpu_seconds, rounds=1)
    record_metric("building MP-DQN's programs with an empty cache, CPU-seconds", seconds, "<= 3")
    record_metric("  with a warm cache", measure_cpu_seconds())


def test_normal_sampling(benchmark, record_metric):
    microseconds = benchmark.pedantic(measure_row_microseconds, (torch.randn_like, [1000]))
    record_metric("1,000 normal samples in an update, us", microseconds, "<= 5")


def test_unsupported_operation(benchmark, record_metric):
    def multiply_twice(x, transform):
        product = x @ x
        return (product + transform(product[0])) @ x

    def add_sorted_row(x):
        return multiply_twice(x, lambda row: row.sort().values)

    microseconds = benchmark.pedantic(measure_row_microseconds, (add_sorted_row, [64, 64]))
    baseline = measure_row_microseconds(lambda x: multiply_twice(x, torch.neg), [64, 64])
    record_metric("a sort of 64 values in an update, extra us", microseconds - baseline, "<= 25")
