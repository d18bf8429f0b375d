"""The engine's entry point: binds a per-lane function to stacked buffers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from qablate.agents.base import Mode
from qablate.agents.engine.graph import Graph, Program, PyTree, trace_function
from qablate.task import Ints, Mask


def bind_program(
    mode: Mode,
    function: Callable[..., Any],
    inputs: tuple[PyTree, ...],
    outputs: PyTree,
    sampler_states: Ints | Tensor | None = None,
) -> Program:
    """Create a program that computes `outputs[row] = function(*inputs[row])` for the active rows.

    Args:
        mode: The backend that runs the program.
        function: Pure torch code for one lane. It is traced once, so it cannot branch on a
            tensor's value.
        inputs: Pytrees whose leaves have a leading row axis. A leaf with 1/E as many rows as the
            others is shared by E consecutive rows. Leaves are tensors on the device of `mode`, or
            numpy arrays if numba kernels access them. The program keeps their addresses, so
            modify them in place.
        outputs: A pytree with the structure of the result of `function`. A leaf may also be in
            `inputs`.
        sampler_states: [rows, 2], from `create_sampler_states`. Random operations in `function`,
            such as `torch.randn_like` and dropout, draw from the row's state and advance it.

    Raises:
        InputError: `function` cannot be traced, or it samples without `sampler_states`.
    """
    graph = trace_function(function, inputs, outputs, sampler_states)
    if mode == "compiled":
        from qablate.agents.engine.native import NativeProgram

        return NativeProgram(graph)
    if mode == "cuda":
        from qablate.agents.engine.cuda import CudaProgram

        return CudaProgram(graph)
    return _create_eager_program(graph)


def _create_eager_program(graph: Graph) -> Program:
    def run_eagerly(active: Mask) -> None:
        for row_index in np.flatnonzero(active).tolist():
            row = graph.get_row(row_index)
            # BLAS rounding depends on alignment, and copies have the same alignment in every lane.
            graph.write_outputs(row, graph.module.forward(*[tensor.clone() for tensor in row]))

    return run_eagerly
