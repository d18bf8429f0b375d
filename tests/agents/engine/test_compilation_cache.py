import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from qablate.agents.engine.compiler import jit
from qablate.agents.engine.program import bind_program
from qablate.cache import get_or_create_entry

SCRIPT = """\
import sys, numpy as np, torch
from qablate.agents.engine.program import bind_program

x = torch.ones(1, 3)
bind_program("compiled", torch.func.grad(lambda x: (x * x).sum()), (x,), x)(np.ones(1, bool))
print(x.tolist(), {"torch._dynamo", "torch._inductor"} & set(sys.modules), "_dynamo" in vars(torch))
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("QABLATE_CACHE", str(tmp_path))
    return tmp_path


def test_compiling_needs_neither_external_programs_nor_dynamo():
    command, variables = [sys.executable, "-P", "-c", SCRIPT], os.environ | {"PATH": ""}
    process = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[[2.0, 2.0, 2.0]] set() False\n", "")


def test_machine_code_is_shared_by_row_counts_and_constants(cache_directory, monkeypatch):
    def multiply_rows(row_count, constant):
        x = torch.ones(row_count, 3)
        program = bind_program("compiled", lambda x: x * torch.tensor(constant), (x,), x)
        program(np.ones(row_count, bool))
        assert x.tolist() == [constant] * row_count

    sources, compile_module = [], jit._compile_module
    monkeypatch.setattr(jit, "_compile_module", lambda x: sources.append(x) or compile_module(x))
    multiply_rows(1, [1.0, 2.0, 3.0])
    multiply_rows(5, [4.0, 5.0, 6.0])
    assert len(sources) == 1

    (entry,) = cache_directory.rglob("*.bin")
    os.truncate(entry, entry.stat().st_size // 2)
    multiply_rows(1, [1.0, 2.0, 3.0])
    assert len(sources) == 2


def test_concurrent_misses_create_an_entry_once():
    calls, barrier = [], threading.Barrier(3)

    def create_payload():
        calls.append(time.sleep(0.1))
        return b"code"

    def get_entry(_):
        barrier.wait()
        return get_or_create_entry("engine", "key", create_payload)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(get_entry, range(3))) == [b"code"] * 3
    assert len(calls) == 1
