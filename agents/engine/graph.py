"""Traces a per-lane function into a flat graph of tensor operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from qablate.agents.engine.sampling import find_random_operations, replace_random_operations
from qablate.agents.engine.tracing import create_module, record_operations, remove_mutations
from qablate.errors import InputError
from qablate.task import Ints, Mask

type PyTree = Any
"""Nested dicts, lists and tuples whose leaves are tensors or numpy arrays."""

type Program = Callable[[Mask], None]
"""Runs a graph on the rows where the mask is True."""


@dataclass(frozen=True)
class Graph:
    operations: fx.Graph  # maps one row of each buffer to the new rows of the output buffers
    buffers: list[Tensor]
    output_indices: list[int]  # into `buffers`

    @cached_property
    def module(self) -> fx.GraphModule:
        return create_module(self.operations)

    @property
    def row_count(self) -> int:
        return max(len(buffer) for buffer in self.buffers)

    def get_repeat_count(self, buffer: Tensor) -> int:
        """The number of consecutive rows that read the same row of `buffer`."""
        return self.row_count // len(buffer)

    def get_row(self, row_index: int) -> list[Tensor]:
        return [buffer[row_index // self.get_repeat_count(buffer)] for buffer in self.buffers]

    def write_outputs(self, row: Sequence[Tensor], outputs: list[Tensor]) -> None:
        # An output may be a view of a buffer that an earlier write would overwrite.
        copies = [output.clone() for output in outputs]
        for index, output in zip(self.output_indices, copies, strict=True):
            row[index].copy_(output)


def trace_function(
    function: Callable[..., Any],
    inputs: tuple[PyTree, ...],
    outputs: PyTree,
    sampler_states: Ints | Tensor | None = None,
) -> Graph:
    """Trace `function` on row 0 of `inputs`. An output that it returns unchanged is not written."""
    input_arrays, input_spec = pytree.tree_flatten(inputs)
    output_arrays, output_spec = pytree.tree_flatten(outputs)
    arrays = list({id(array): array for array in input_arrays + output_arrays}.values())
    index_by_id = {id(array): index for index, array in enumerate(arrays)}
    buffers = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arrays]
    output_indices: list[int] = []

    def call_flattened(*row: Tensor) -> list[Tensor]:
        arguments = input_spec.unflatten([row[index_by_id[id(array)]] for array in input_arrays])
        results = output_spec.flatten_up_to(function(*arguments))
        changed_results = {
            index_by_id[id(array)]: result
            for array, result in zip(output_arrays, results, strict=True)
            if result is not row[index_by_id[id(array)]] or result._version
        }
        output_indices.extend(changed_results)
        return [result.to(row[index].dtype) for index, result in changed_results.items()]

    operations = record_operations(call_flattened, _copy_first_row(buffers))
    if random_operations := find_random_operations(operations):
        if sampler_states is None:
            raise InputError(
                f"this traced method must be deterministic, but calls {random_operations[0]}; "
                "only a program that is bound with sampler_states, such as an update, can sample"
            )
        if len(sampler_states) != (row_count := max(map(len, buffers))):
            raise ValueError(
                f"sampler_states must have {row_count} rows, got {len(sampler_states)}"
            )
        operations = replace_random_operations(operations)
        output_indices.append(len(buffers))
        buffers.append(torch.as_tensor(sampler_states))
    return Graph(remove_mutations(operations), buffers, output_indices)


def _copy_first_row(buffers: list[Tensor]) -> list[Tensor]:
    return [
        buffer[0].to("cpu", copy=True, memory_format=torch.contiguous_format) for buffer in buffers
    ]
