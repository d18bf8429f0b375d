"""Selects how a kernel is vectorized and unrolled, with a model of its cycle count.

The choice depends only on the kernel and on the processor's features, never on a measurement,
because it determines the order of floating-point additions.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from qablate.agents.engine.compiler.expressions import Expression, list_loads, list_subexpressions
from qablate.agents.engine.compiler.indices import Axis, count_iterations
from qablate.agents.engine.compiler.statements import Buffer, Kernel

ISSUE_WIDTH = 2  # vector operations per cycle, and also vector loads per cycle
LATENCY_CYCLES = 4  # between two updates of one accumulator
INTERLEAVED_VECTORS = 4  # whose operations alternate, to hide the latency of a long expression
TRANSPOSE_CYCLES = 2.5  # per vector
MIN_TRANSPOSED_HEIGHT = 4  # fewer rows are loaded element by element
CACHE_LINE_BYTES = 64
RESIDENT_BYTES = 16 * 1024  # an operand up to this size stays in the L1 cache between tiles
MAX_UNPACKED_STRIDE_BYTES = 256
MAX_SHORT_REDUCTION = 20


class Processor(NamedTuple):
    vector_length: int  # float32 elements per SIMD register
    register_count: int


class Tiling(NamedTuple):
    """A tile covers `width` iterations of `vector_axis` and `height` of `unrolled_axis`."""

    vector_axis: Axis | None
    width: int
    unrolled_axis: Axis | None
    height: int
    # If set, the reduction is vectorized over this axis instead, as a dot product.
    dot_axis: Axis | None = None
    dot_width: int = 1
    # These operands of the reduction are copied into a contiguous panel that several tiles reuse.
    packed_loads: tuple[Expression, ...] = ()
    is_vector_axis_outer: bool = False


def select_tiling(kernel: Kernel, free_buffers: list[Buffer], processor: Processor) -> Tiling:
    """Return the fastest tiling. The layouts of `free_buffers` will be chosen to suit it."""
    model = _CostModel(kernel, free_buffers, processor)
    return min(model.list_tilings(), key=model.estimate_cycles)


def is_transposable(access: Expression, unrolled_axis: Axis | None, height: int) -> bool:
    """Whether a strided `access` can use vectors along `unrolled_axis`, and shuffle them."""
    is_contiguous = access.index.get_stride(unrolled_axis) == 1 and not access.operands
    return is_contiguous and height >= MIN_TRANSPOSED_HEIGHT


def is_strided(access: Expression, axis: Axis | None) -> bool:
    has_varying_offset = any(axis in offset.axes for offset in access.operands)
    return has_varying_offset or access.index.get_stride(axis) != 1


class _CostModel:
    def __init__(self, kernel: Kernel, free_buffers: list[Buffer], processor: Processor) -> None:
        self._kernel, self._free_buffers = kernel, free_buffers
        self._length, self._register_count = processor
        reduction = kernel.reduction
        self._reduction_axes = reduction.reduction_axes if reduction else ()
        body = [reduction.value] if reduction else []
        epilogue = [x for store in kernel.stores for x in (store.value, *store.target.operands)]
        self._body_loads, self._epilogue_loads = list_loads(body), list_loads(epilogue)
        self._body_operations = _count_operations(body)
        self._epilogue_operations = _count_operations(epilogue)
        self._epilogue_depth = max((x.depth for x in epilogue), default=0)
        if reduction:
            if (reduction.reduction, reduction.value.operation) != ("sum", "mul"):
                self._body_operations[frozenset(kernel.axes + self._reduction_axes)] += 1
            self._register_count //= math.ceil(reduction.value.dtype.itemsize / 4)

    def list_tilings(self) -> Iterator[Tiling]:
        axes, length = self._kernel.axes, self._length
        pairs: list[tuple[Axis | None, ...]] = [(axis, None) for axis in axes] or [(None, None)]
        for vector_axis, unrolled_axis in pairs + list(itertools.permutations(axes, 2)):
            column_count, row_count = _get_size(vector_axis), _get_size(unrolled_axis)
            if not self._kernel.reduction:
                for vector_count, height in ((1, 1), (4, 1), (1, length), (2, 2), (2, 4), (4, 2)):
                    width = min(vector_count * length, column_count)
                    yield Tiling(vector_axis, width, unrolled_axis, min(height, row_count))
                continue
            for width in _clip_sizes([length * n for n in (1, 2, 3, 4, 8)], column_count):
                for height in self._list_heights(row_count, math.ceil(width / length)):
                    yield self._plan_reuse(Tiling(vector_axis, width, unrolled_axis, height))
            for dot_axis in self._reduction_axes:
                for width in _clip_sizes([2, 4, length], column_count):
                    for height in self._list_heights(row_count, width):
                        vector_count = max(1, ISSUE_WIDTH * LATENCY_CYCLES // (width * height))
                        dot_width = min(dot_axis.size, vector_count * length)
                        tile = (vector_axis, width, unrolled_axis, height)
                        yield Tiling(*tile, dot_axis, dot_width, (), column_count > row_count)

    def estimate_cycles(self, tiling: Tiling) -> float:
        cycles = sum(self._estimate_packing(load, tiling) for load in tiling.packed_loads)
        for width, column_count in _split_into_blocks(tiling.vector_axis, tiling.width):
            for height, row_count in _split_into_blocks(tiling.unrolled_axis, tiling.height):
                tile = tiling._replace(width=width, height=height)
                tile_cycles = self._estimate_epilogue(tile) + self._estimate_reduction(tile)
                cycles += column_count * row_count * tile_cycles * self._count_outer_loops(tiling)
        return cycles

    def _list_heights(self, row_count: int, vector_count: int) -> list[int]:
        # After a short loop, a large tile's epilogue no longer overlaps with the next tile.
        is_short = count_iterations(self._reduction_axes) <= MAX_SHORT_REDUCTION
        fractions = (0.5,) if is_short else (0.5, 0.75)
        limits = [max(1, int(self._register_count * x) // vector_count) for x in fractions]
        balanced = [math.ceil(row_count / math.ceil(row_count / limit)) for limit in limits]
        return _clip_sizes(limits + balanced, row_count)

    def _count_outer_loops(self, tiling: Tiling) -> int:
        return count_iterations(set(self._kernel.axes) - {tiling.vector_axis, tiling.unrolled_axis})

    def _plan_reuse(self, tiling: Tiling) -> Tiling:
        """Choose the loop order, and pack the operands that are reused but slow to load."""
        axis, unrolled_axis = tiling.vector_axis, tiling.unrolled_axis
        panels = [x for x in self._body_loads if axis in x.axes and unrolled_axis not in x.axes]
        is_resident = (
            sum(count_iterations(x.axes) * x.dtype.itemsize for x in panels) <= RESIDENT_BYTES
        )
        packed_loads = []
        for load in panels:
            reuse_count = count_iterations(set(self._kernel.axes) - load.axes) / tiling.height
            stride = min(abs(load.index.get_stride(x)) for x in self._reduction_axes)
            is_scattered = stride * load.dtype.itemsize > MAX_UNPACKED_STRIDE_BYTES
            if is_strided(load, axis) or (is_scattered and not is_resident and reuse_count > 4):
                packed_loads.append(load)
        return tiling._replace(
            packed_loads=tuple(packed_loads),
            is_vector_axis_outer=bool(packed_loads) or not is_resident,
        )

    def _misses_cache(self, load: Expression) -> bool:
        """Whether a reduction reads more distinct cache lines of `load` than stay resident."""
        stride = min(abs(load.index.get_stride(x)) for x in self._reduction_axes)
        step_bytes = min(stride * load.dtype.itemsize, CACHE_LINE_BYTES)
        return step_bytes * count_iterations(self._reduction_axes) > 2 * RESIDENT_BYTES

    def _estimate_packing(self, load: Expression, tiling: Tiling) -> float:
        cycles: float = 1
        if is_strided(load, tiling.vector_axis):
            can_transpose = any(is_transposable(load, x, x.size) for x in self._reduction_axes)
            cycles += TRANSPOSE_CYCLES if can_transpose else self._length
        return cycles * count_iterations(load.axes) / min(self._length, tiling.width)

    def _estimate_reduction(self, tile: Tiling) -> float:
        if not self._kernel.reduction:
            return 0
        axis, width = tile.vector_axis, tile.width
        counts = {axis: width, tile.unrolled_axis: tile.height}
        iteration_count: float = count_iterations(self._reduction_axes)
        if tile.dot_axis:
            axis, width = tile.dot_axis, tile.dot_width
            vectors_per_row = math.ceil(axis.size / self._length)
            iteration_count *= vectors_per_row / math.ceil(width / self._length) / axis.size
        counts[axis] = math.ceil(width / self._length)
        accumulator_count = math.prod(counts.values())
        load_count = shuffle_cycles = 0.0
        for load in self._body_loads:
            count = _count_instances(load.axes, counts)
            load_count += count
            if axis in load.axes and load not in tile.packed_loads:
                shuffle_cycles += count * self._estimate_shuffles(load, axis, width, None, 1)
            elif axis not in load.axes and self._misses_cache(load):
                shuffle_cycles += 1
        operation_count = sum(
            n * _count_instances(x, counts) for x, n in self._body_operations.items()
        )
        # The operands that are shared along the longer side of the tile stay in registers.
        longer_axis = max(counts, key=counts.__getitem__)
        live_count = accumulator_count + sum(
            1 if longer_axis in load.axes else _count_instances(load.axes, counts)
            for load in self._body_loads
        )
        spill_cycles = 2 * max(0, live_count - self._register_count)
        cycles = max(operation_count / ISSUE_WIDTH, load_count / ISSUE_WIDTH, LATENCY_CYCLES)
        cycles += shuffle_cycles + spill_cycles + 0.05 * load_count  # prefer fewer loads in a tie
        return iteration_count * cycles + accumulator_count * (2 if tile.dot_axis else 0.25)

    def _estimate_epilogue(self, tile: Tiling) -> float:
        axis = tile.vector_axis
        counts = {axis: math.ceil(tile.width / self._length), tile.unrolled_axis: tile.height}
        vector_count = math.prod(counts.values())
        shape = (axis, tile.width, tile.unrolled_axis, tile.height)
        load_count = shuffle_cycles = 0.0
        for load in self._epilogue_loads:
            count = _count_instances(load.axes, counts)
            load_count += count
            if axis in load.axes:
                shuffle_cycles += count * self._estimate_shuffles(load, *shape)
        for target in (store.target for store in self._kernel.stores):
            if target.buffer not in self._free_buffers:
                shuffle_cycles += vector_count * self._estimate_shuffles(target, *shape)
            elif any(
                n == 1 and x is not axis and x.size >= self._length
                for x, n in target.index.strides.items()
            ):
                shuffle_cycles += vector_count * TRANSPOSE_CYCLES  # a reader may have to undo it
        operation_count = sum(
            n * _count_instances(x, counts) for x, n in self._epilogue_operations.items()
        )
        store_count = vector_count * len(self._kernel.stores)
        latency = self._epilogue_depth * math.ceil(vector_count / INTERLEAVED_VECTORS)
        cycles = max(operation_count / ISSUE_WIDTH, load_count / ISSUE_WIDTH, store_count, latency)
        cycles += 0.1 * load_count
        # Unrolling costs compile time, so it has to pay for itself.
        return (cycles + shuffle_cycles) * (1 + 0.01 * vector_count)

    def _estimate_shuffles(
        self,
        access: Expression,
        axis: Axis | None,
        width: int,
        unrolled_axis: Axis | None,
        height: int,
    ) -> float:
        """Return the extra cycles per vector of a strided or partial access."""
        width = min(width, self._length)
        if not is_strided(access, axis):
            return width.bit_count() - 1
        if is_transposable(access, unrolled_axis, height):
            return TRANSPOSE_CYCLES * self._length / min(height, self._length)
        return width - 1


def _count_operations(roots: list[Expression]) -> Counter[frozenset[Axis]]:
    """Count the arithmetic instructions by the axes on which they depend."""
    return Counter(
        x.axes
        for x in list_subexpressions(roots)
        if x.operands
        and not (x.operation in ("add", "sub") and any(y.operation == "mul" for y in x.operands))
    )


def _count_instances(axes: frozenset[Axis], counts: dict[Axis | None, int]) -> int:
    return math.prod(count for axis, count in counts.items() if axis in axes)


def _split_into_blocks(axis: Axis | None, block_size: int) -> list[tuple[int, int]]:
    """Return the size and the number of the full blocks, and of the remainder if there is one."""
    count, remainder = divmod(_get_size(axis), block_size)
    return [(block_size, count), (remainder, 1)] if remainder else [(block_size, count)]


def _clip_sizes(sizes: list[int], maximum: int) -> list[int]:
    return sorted({min(size, maximum) for size in sizes})


def _get_size(axis: Axis | None) -> int:
    return axis.size if axis else 1
