"""Compiled random graphs and their gradients against torch in float64.

Set QABLATE_GRAPH_SEEDS, such as to 0:500, to test more graphs after changing the compiler.
"""

import os
import re

import numpy as np
import pytest
import torch
from llvmlite import binding

from qablate.agents.engine import native, tracing
from qablate.agents.engine.compiler import inlining, tiling
from qablate.agents.engine.compiler.assembly import assemble_program
from qablate.agents.engine.compiler.tiling import Processor
from qablate.agents.engine.graph import trace_function
from qablate.agents.engine.lowering.graph_lowering import lower_graph
from qablate.agents.engine.program import bind_program
from tests.agents.engine.random_graphs import RandomGraph

SEEDS = range(*map(int, os.environ.get("QABLATE_GRAPH_SEEDS", "0:12").split(":")))
PROCESSORS = [Processor(16, 32), Processor(8, 16), Processor(4, 32)]  # AVX-512, AVX2 and NEON


def add_gradient_step(graph):
    def compute_step(*inputs):
        outputs, backpropagate = torch.func.vjp(graph, *inputs)
        weights = [torch.arange(x.numel()).view(x.shape).cos().to(x.dtype) for x in outputs]
        return [x - step for x, step in zip(inputs, backpropagate(weights), strict=True)] + outputs

    return compute_step


def run_in_place(function, inputs, expected):
    """Run on a row between two inactive ones. The first results overwrite `inputs`."""
    arrays = [torch.ones(3, *x.shape) for x in expected]
    program = bind_program("compiled", function, tuple(arrays[: len(inputs)]), arrays)
    for array in arrays:
        array.fill_(torch.nan)
    for array, x in zip(arrays, inputs, strict=False):
        array[1] = x
    program._workspace.fill_(255)  # NaN, which exposes a read of an element before its write
    program(np.array([False, True, False]))
    assert all(array[::2].isnan().all() for array in arrays)
    return [array[1] for array in arrays]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_and_its_gradient_match_torch(seed, monkeypatch):
    monkeypatch.setattr(native, "detect_processor", lambda: PROCESSORS[seed % 3])
    if seed % 2:  # these thresholds select the code paths of large tensors
        monkeypatch.setattr(inlining, "MIN_RECOMPUTED_SIZE", 0)
        monkeypatch.setattr(tiling, "RESIDENT_BYTES", 256)
        monkeypatch.setattr(tracing, "MAX_EXAMPLE_BYTES", 64)
    graph = RandomGraph(seed, operation_count=4 + seed % 11)
    function = add_gradient_step(graph)
    expected = function(*(x.double() for x in graph.inputs))
    actual = run_in_place(function, graph.inputs, expected)
    for result, reference, rounded in zip(actual, expected, function(*graph.inputs), strict=True):
        # torch's own error in float32 measures how ill-conditioned the graph is.
        tolerance = 2e-5 * (1 + reference.abs().max()) + 10 * (rounded - reference).abs().max()
        torch.testing.assert_close(result.double(), reference, rtol=0, atol=tolerance.item())


@pytest.mark.parametrize(
    ("triple", "cpu", "processor", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "sapphirerapids", PROCESSORS[0], r"vfmadd\w+.*%zmm"),
        ("arm64-apple-darwin", "apple-m1", PROCESSORS[2], r"fmla\.4s"),
    ],
)
def test_the_code_for_another_processor_uses_its_vector_instructions(
    triple, cpu, processor, instruction
):
    graph = RandomGraph(seed=7, operation_count=12)
    inputs = tuple(x[None] for x in graph.inputs)
    function = add_gradient_step(graph)
    traced = trace_function(function, inputs, [x[None] for x in function(*graph.inputs)])
    assembly = assemble_program(lower_graph(traced.operations, traced.output_indices), processor)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    module = binding.parse_assembly(assembly.source)
    module.triple = triple
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, jit=True)
    assert re.search(instruction, machine.emit_assembly(module))
