"""Selects each kernel's tiling in program order, and lays out its temporaries to suit it."""

import itertools
from typing import NamedTuple

from qablate.agents.engine.compiler.expressions import (
    Expression,
    list_subexpressions,
    replace_index,
)
from qablate.agents.engine.compiler.indices import Axis, Index
from qablate.agents.engine.compiler.statements import Buffer, Kernel, TorchCall
from qablate.agents.engine.compiler.tiling import CACHE_LINE_BYTES, Processor, Tiling, select_tiling

# Rows whose stride is a multiple of this map to few cache sets, so they are padded by one line.
CONFLICTING_STRIDE_BYTES = 512


class TiledKernel(NamedTuple):
    kernel: Kernel
    tiling: Tiling


class _Layout(NamedTuple):
    buffer: Buffer
    traced_index: Index  # these two are functions of the same axes
    stored_index: Index


def tile_kernels(
    steps: list[Kernel | TorchCall], processor: Processor
) -> list[TiledKernel | TorchCall]:
    free_indices = _find_free_buffers(steps)
    layouts: dict[Buffer, _Layout] = {}

    def relocate_load(load: Expression) -> Expression:
        if layout := layouts.get(load.buffer):
            solution = layout.traced_index.solve(load.index) or {}
            return replace_index(load, layout.stored_index.substitute(solution), layout.buffer)
        return load

    results: list[TiledKernel | TorchCall] = []
    for step in steps:
        if isinstance(step, TorchCall):
            results.append(step)
            continue
        free_buffers = [buffer for buffer in step.outputs if buffer in free_indices]
        kernel = step.rewrite(relocate_load)
        # A value that is stored at a fixed location needs no second copy.
        locations = {
            x.value: x.target for x in kernel.stores if x.target.buffer not in free_buffers
        }
        for store in list(kernel.stores):
            if (traced := store.target.buffer) in free_buffers and store.value in locations:
                location = locations[store.value]
                layouts[traced] = _Layout(location.buffer, free_indices[traced], location.index)
                kernel.stores.remove(store)
        kernel, merged_axes = _merge_axes(kernel, free_buffers)
        tiling = select_tiling(kernel, free_buffers, processor)
        for store in kernel.stores:
            if (traced := store.target.buffer) in free_buffers:
                buffer, index = _allocate_temporary(store.target, tiling)
                store.target = buffer.load(index)
                layouts[traced] = _Layout(
                    buffer, free_indices[traced], index.substitute(merged_axes)
                )
        results.append(TiledKernel(kernel, tiling))
    return results


def _find_free_buffers(steps: list[Kernel | TorchCall]) -> dict[Buffer, Index]:
    """Return the written index of each temporary whose readers work with any layout."""
    indices: dict[Buffer, Index] = {}
    for step in steps:
        if isinstance(step, TorchCall):
            for buffer in step.inputs:
                indices.pop(buffer, None)
            continue
        for load in (load for assignment in step.assignments for load in assignment.list_loads()):
            index = indices.get(load.buffer)
            if index and (load.operands or index.solve(load.index) is None):
                del indices[load.buffer]
        targets = (store.target for store in step.stores)
        indices |= {target.buffer: target.index for target in targets if target.buffer.definition}
    return indices


def _merge_axes(kernel: Kernel, free_buffers: list[Buffer]) -> tuple[Kernel, dict[Axis, Index]]:
    """Flatten the axes over which all accesses are contiguous, so that short rows fill vectors.

    Also returns each new axis as a function of the original ones.
    """
    merged_axes: dict[Axis, Index] = {}
    while pair := _find_mergeable_axes(kernel, free_buffers):
        outer, inner = pair
        merged = Axis(outer.size * inner.size)
        merged_axes[merged] = Index([(outer, inner.size), (inner, 1)]).substitute(merged_axes)
        substitution = {outer: Index(), inner: Index([(merged, 1)])}
        kernel = kernel.rewrite(lambda x, s=substitution: replace_index(x, x.index.substitute(s)))  # type: ignore[misc]
        kernel.axes = _replace_axes(kernel.axes, pair, merged)
        if reduction := kernel.reduction:
            reduction.reduction_axes = _replace_axes(reduction.reduction_axes, pair, merged)
    return kernel, merged_axes


def _replace_axes(axes: tuple[Axis, ...], pair: tuple[Axis, ...], merged: Axis) -> tuple[Axis, ...]:
    return tuple(merged if axis is pair[1] else axis for axis in axes if axis is not pair[0])


def _find_mergeable_axes(kernel: Kernel, free_buffers: list[Buffer]) -> tuple[Axis, ...] | None:
    roots = (x for assignment in kernel.assignments for x in (assignment.target, assignment.value))
    indices = [x.index for x in list_subexpressions(roots) if x.buffer not in free_buffers]
    for axes in (kernel.axes, kernel.reduction.reduction_axes if kernel.reduction else ()):
        for outer, inner in itertools.permutations(axes, 2):
            if all(x.get_stride(outer) == x.get_stride(inner) * inner.size for x in indices):
                return outer, inner
    return None


def _allocate_temporary(target: Expression, tiling: Tiling) -> tuple[Buffer, Index]:
    """Make the vectorized axis contiguous, and keep the traced order of the others."""
    strides = target.index.strides
    terms: list[tuple[Axis, int]] = []
    size = 1
    for axis in sorted(strides, key=lambda x: (x is not tiling.vector_axis, strides[x])):
        if len(terms) == 1 and size * target.dtype.itemsize % CONFLICTING_STRIDE_BYTES == 0:
            size += CACHE_LINE_BYTES // target.dtype.itemsize
        terms.append((axis, size))
        size *= axis.size
    return Buffer(target.dtype, size), Index(terms)
