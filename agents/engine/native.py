"""The compiled CPU mode: a native loop that runs one lane's kernels for each active row.

Processing one lane at a time keeps the temporaries in the CPU's caches. It also makes every lane
execute identical instructions, so results do not depend on the stack.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qablate.agents.engine.compiler.assembly import assemble_program
from qablate.agents.engine.compiler.jit import detect_processor, load_module
from qablate.agents.engine.compiler.statements import Buffer, TorchCall
from qablate.agents.engine.fallback import report_fallback
from qablate.agents.engine.graph import Graph
from qablate.agents.engine.lowering.graph_lowering import lower_graph
from qablate.task import Ints, Mask

# PYFUNCTYPE keeps the GIL, which is cheaper than releasing it for a few microseconds.
_EntryPoint = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class NativeProgram:
    """Operations without a native form run through torch, between calls of native code."""

    def __init__(self, graph: Graph) -> None:
        outputs = lower_graph(graph.operations, graph.output_indices)
        assembly = assemble_program(outputs, detect_processor())
        self._engine = load_module(assembly.source)
        self._workspace = torch.zeros(assembly.workspace_bytes, dtype=torch.uint8)
        self._active = np.zeros(graph.row_count, bool)
        self._tensors = [_get_tensor(graph, buffer) for buffer in assembly.external_buffers]
        columns = [_compute_row_addresses(graph, tensor) for tensor in self._tensors]
        self._addresses = np.stack(
            [*columns, _compute_row_addresses(graph, self._workspace[None])], 1
        )

        def get_memory(buffer: Buffer) -> Tensor:
            start = assembly.workspace_offsets[buffer]
            stop = start + buffer.size * buffer.dtype.itemsize
            # Through numpy, it gets a storage of its own, to which storage offsets are relative.
            memory = torch.from_numpy(self._workspace[start:stop].numpy())
            return memory.view(buffer.dtype) if buffer.size else memory.to(buffer.dtype)

        self._steps = [
            _ignore_arguments(step.bind(get_memory))
            if isinstance(step, TorchCall)
            else _EntryPoint(self._engine.get_function_address(step))
            for step in assembly.steps
        ]
        self.fallback_operations = {x.name for x in assembly.steps if isinstance(x, TorchCall)}
        report_fallback(self.fallback_operations)
        self._run_active_rows = (
            self.bind(self._active) if len(self._steps) == 1 else self._run_row_by_row
        )

    def __call__(self, active: Mask) -> None:
        self._active[:] = active
        self._run_active_rows()

    def bind(self, active: Mask) -> Callable[[], None]:
        """Return a call for the contiguous `active`, which the caller updates in place.

        The call keeps the machine code and the memory alive, so it may outlive this program.
        """
        if len(self._steps) != 1:
            return functools.partial(self, active)
        arguments = self._addresses.ctypes.data, active.ctypes.data, len(self._active)
        call = functools.partial(self._steps[0], *arguments)
        vars(call)["owners"] = self._engine, self._tensors, self._workspace, self._addresses, active
        return call

    def _run_row_by_row(self) -> None:
        addresses, active = self._addresses.ctypes.data, self._active.ctypes.data
        for row_index in np.flatnonzero(self._active).tolist():
            for step in self._steps:
                step(addresses + row_index * self._addresses.strides[0], active + row_index, 1)


def _get_tensor(graph: Graph, buffer: Buffer) -> Tensor:
    """Return the memory of `buffer`, with a leading row axis."""
    if buffer.argument_index is None:
        assert buffer.constant is not None
        return buffer.constant[None]
    tensor = graph.buffers[buffer.argument_index]
    if not tensor[0].is_contiguous():
        raise ValueError(
            f"each row of a program's arrays must be contiguous, got shape {tuple(tensor.shape)} "
            f"with strides {tensor.stride()}"
        )
    return tensor


def _compute_row_addresses(graph: Graph, tensor: Tensor) -> Ints:
    rows = np.arange(graph.row_count) // graph.get_repeat_count(tensor)
    return tensor.data_ptr() + rows * tensor.stride(0) * tensor.element_size()


def _ignore_arguments(function: Callable[[], None]) -> Callable[..., None]:
    return lambda *_: function()
