"""The CUDA mode: the per-lane graph is vmapped over rows, compiled, and run as a CUDA graph."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from qablate.agents.engine.cuda_operations import adapt_operations, use_reproducible_kernels
from qablate.agents.engine.graph import Graph
from qablate.agents.engine.inductor import compile_function
from qablate.task import Mask


class CudaProgram:
    def __init__(self, graph: Graph) -> None:
        with use_reproducible_kernels(graph.operations):
            self._capture_graph(graph)

    def _capture_graph(self, graph: Graph) -> None:
        active = torch.zeros(graph.row_count, dtype=torch.bool)
        buffers = [*graph.buffers, active]
        self._active = active.numpy()
        self._device_buffers = [buffer.cuda() for buffer in buffers]
        self._compiled_function = compile_for_all_rows(graph, self._device_buffers)

        # Host buffers are staged in pinned memory, so that the CUDA graph includes the transfers.
        pinned = {i: buffer.pin_memory() for i, buffer in enumerate(buffers) if not buffer.is_cuda}
        host_output_indices = [i for i in graph.output_indices if i in pinned]
        self._uploads = [(buffers[i].numpy(), pinned[i].numpy()) for i in pinned]
        self._downloads = [(buffers[i].numpy(), pinned[i].numpy()) for i in host_output_indices]

        self._compiled_function(*self._device_buffers)  # warm-up with no active row
        self._cuda_graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._cuda_graph):
            for i in pinned:
                self._device_buffers[i].copy_(pinned[i], non_blocking=True)
            self._compiled_function(*self._device_buffers)
            for i in host_output_indices:
                pinned[i].copy_(self._device_buffers[i], non_blocking=True)
        self._completion_event = torch.cuda.Event()

    def __call__(self, active: Mask) -> None:
        if not active.any():
            return
        self._active[:] = active
        self._completion_event.synchronize()  # the last launch may still be reading pinned memory
        for array, pinned in self._uploads:
            pinned[...] = array
        self._cuda_graph.replay()
        self._completion_event.record()
        if self._downloads:  # outputs on the device need no wait, because the stream orders them
            self._completion_event.synchronize()
        for array, pinned in self._downloads:
            array[...] = pinned


def compile_for_all_rows(graph: Graph, example_inputs: list[Tensor]) -> Callable[..., None]:
    """Compile a function of (*buffers, active) for the device of `example_inputs`.

    It computes every row, which costs little extra on a GPU, and writes only the active rows.
    """
    device = example_inputs[0].device
    adapt_operations(graph.module, device)
    lane_count = min(len(buffer) for buffer in graph.buffers)
    in_dims = tuple(0 if graph.get_repeat_count(buffer) == 1 else None for buffer in graph.buffers)
    vmapped_module = torch.vmap(torch.vmap(graph.module.to(device), in_dims=in_dims))

    def update_active_rows(*tensors: Tensor) -> None:
        *buffers, active = tensors
        buffers_by_lane = (
            buffer if in_dim is None else buffer.unflatten(0, (lane_count, -1))
            for buffer, in_dim in zip(buffers, in_dims, strict=True)
        )
        results = (result.flatten(0, 1) for result in vmapped_module(*buffers_by_lane))
        outputs = [
            torch.where(active.view(-1, *[1] * (result.ndim - 1)), result, buffers[index])
            for index, result in zip(graph.output_indices, results, strict=True)
        ]
        graph.write_outputs(buffers, outputs)

    with warnings.catch_warnings():
        # Inductor suggests lowering the precision or filing a report; users can act on neither.
        warnings.filterwarnings("ignore", r"TensorFloat32|\s*Online softmax")
        return compile_function(update_active_rows, example_inputs)
