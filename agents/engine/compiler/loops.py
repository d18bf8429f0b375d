"""Emits the loop nest of a tiled kernel as an LLVM function."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qablate.agents.engine.compiler.builder import (
    FunctionBuilder,
    Vector,
    create_splat,
    format_type,
)
from qablate.agents.engine.compiler.expressions import (
    Expression,
    get_identity,
    reduce_pair,
    rewrite,
)
from qablate.agents.engine.compiler.indices import (
    Axis,
    Index,
    compute_contiguous_strides,
    count_iterations,
)
from qablate.agents.engine.compiler.statements import Assignment, Buffer, Kernel
from qablate.agents.engine.compiler.tile import Point, Position, TileEmitter, Values
from qablate.agents.engine.compiler.tiling import Tiling, is_transposable


class Function(NamedTuple):
    definition: str  # the parameter list and the body
    arguments: list[Buffer]


class _Block(NamedTuple):
    position: Position
    sizes: dict[Axis | None, int]


def emit_kernel(kernel: Kernel, tiling: Tiling, vector_length: int) -> Function:
    return _KernelEmitter(kernel, tiling, vector_length).emit_function()


class _KernelEmitter:
    def __init__(self, kernel: Kernel, tiling: Tiling, vector_length: int) -> None:
        self._kernel, self._tiling, self._length = kernel, tiling, vector_length
        self._builder = FunctionBuilder()
        self._tiles = TileEmitter(self._builder)

    def emit_function(self) -> Function:
        tiling, reduction = self._tiling, self._kernel.reduction
        block_sizes = {tiling.unrolled_axis: tiling.height, tiling.vector_axis: tiling.width}
        tiled_axes = [axis for axis in block_sizes if axis]
        axes = [axis for axis in self._kernel.axes if axis not in block_sizes]
        axes += tiled_axes[::-1] if tiling.is_vector_axis_outer else tiled_axes
        # A panel is packed once for all iterations of the axes on which it does not depend.
        outer_axes = [x for x in axes if any(x in load.axes for load in tiling.packed_loads)]
        inner_axes = [axis for axis in axes if axis not in outer_axes]
        for outer_block in self._emit_loops(outer_axes, block_sizes, _Block({}, {None: 1})):
            panels = {load: self._emit_packing(load, outer_block) for load in tiling.packed_loads}
            for block in self._emit_loops(inner_axes, block_sizes, outer_block):
                self._emit_tile(block, reduction, panels)
        parameters = ", ".join(f"ptr noalias {name}" for name in self._tiles.parameters.values())
        return Function(
            f"({parameters}) {self._builder.format_body()}", list(self._tiles.parameters)
        )

    def _emit_loops(
        self, axes: Sequence[Axis], block_sizes: dict[Axis | None, int], block: _Block
    ) -> Iterator[_Block]:
        """Yield inside a loop over the full blocks of each axis, and then for its remainder."""
        if not axes:
            with self._builder.open_scope():
                yield block
            return
        axis, block_size = axes[0], block_sizes.get(axes[0], 1)

        def emit_inner_loops(counter: str | None, start: int, size: int) -> Iterator[_Block]:
            inner = _Block(block.position | {axis: (counter, start)}, block.sizes | {axis: size})
            return self._emit_loops(axes[1:], block_sizes, inner)

        stop = axis.size - axis.size % block_size
        if stop > block_size:
            with self._builder.emit_loop(stop, block_size) as counter:
                yield from emit_inner_loops(counter, 0, block_size)
        elif stop:
            yield from emit_inner_loops(None, 0, block_size)
        if stop < axis.size:
            yield from emit_inner_loops(None, stop, axis.size - stop)

    def _split_vectors(self, block: _Block, axis: Axis | None) -> list[Point]:
        size, length = block.sizes[axis], self._length
        return [
            Point(block.position, axis, min(length, size - start)).shift(axis, start)
            for start in range(0, size, length)
        ]

    def _emit_packing(self, load: Expression, block: _Block) -> Expression:
        """Copy the elements of `load` in `block` to a new buffer, and return a load from that."""
        assert self._kernel.reduction
        vector_axis, length = self._tiling.vector_axis, self._length
        axes = [axis for axis in self._kernel.reduction.reduction_axes if axis in load.axes]
        width = -(-block.sizes[vector_axis] // length) * length
        strides = compute_contiguous_strides([*(axis.size for axis in axes), width])
        index = Index(zip([*axes, vector_axis], strides, strict=True))  # type: ignore[list-item]
        panel = Buffer(load.dtype, count_iterations(axes) * width)
        view = self._tiles.create_view(panel, block.position[vector_axis])
        copy = Assignment(view.load(index), load, ())
        unrolled_axis = next((x for x in axes if is_transposable(load, x, x.size)), None)
        for inner in self._emit_loops(axes, {unrolled_axis: length}, block):
            points = self._split_vectors(inner, vector_axis)
            values = _create_cells(len(points), inner.sizes[unrolled_axis])
            self._tiles.emit_stores([copy], points, unrolled_axis, values)
        return copy.target

    def _emit_tile(
        self, block: _Block, reduction: Assignment | None, panels: dict[Expression, Expression]
    ) -> None:
        tiling = self._tiling
        points = self._split_vectors(block, tiling.vector_axis)
        height = block.sizes[tiling.unrolled_axis]
        values = _create_cells(len(points), height)
        if reduction:
            value = rewrite(reduction.value, lambda load: panels.get(load, load))
            emit_reduction = self._emit_dot_products if tiling.dot_axis else self._emit_reduction
            totals = emit_reduction(dataclasses.replace(reduction, value=value), block)
            for (column, row), total in totals.items():
                values[column][row][reduction.target] = total
        self._tiles.emit_stores(self._kernel.stores, points, tiling.unrolled_axis, values)

    def _emit_reduction(
        self, reduction: Assignment, block: _Block
    ) -> dict[tuple[int, int], Vector]:
        """Return the total of each (column, row) of vectors in the tile."""
        vector_axis, unrolled_axis = self._tiling.vector_axis, self._tiling.unrolled_axis
        widths = [point.width for point in self._split_vectors(block, vector_axis)]
        accumulators = {
            (column, row): _Accumulator(self._builder, self._tiles, reduction, widths[column])
            for column, row in _list_cells(len(widths), block.sizes[unrolled_axis])
        }
        for inner in self._emit_loops(reduction.reduction_axes, {}, block):
            points = self._split_vectors(inner, vector_axis)
            for (column, row), accumulator in accumulators.items():
                accumulator.update(points[column].shift(unrolled_axis, row))
        return {cell: accumulator.read() for cell, accumulator in accumulators.items()}

    def _emit_dot_products(
        self, reduction: Assignment, block: _Block
    ) -> dict[tuple[int, int], Vector]:
        """Accumulate vectors for each element of the tile, and then reduce across their lanes."""
        tiling, builder = self._tiling, self._builder
        width, height = block.sizes[tiling.vector_axis], block.sizes[tiling.unrolled_axis]
        vector_count = -(-tiling.dot_width // self._length)
        accumulators = {
            cell: [
                _Accumulator(builder, self._tiles, reduction, self._length)
                for _ in range(vector_count)
            ]
            for cell in _list_cells(width, height)
        }
        axes = sorted(reduction.reduction_axes, key=lambda axis: axis is tiling.dot_axis)
        for inner in self._emit_loops(axes, {tiling.dot_axis: tiling.dot_width}, block):
            for index, point in enumerate(self._split_vectors(inner, tiling.dot_axis)):
                for (column, row), partials in accumulators.items():
                    partials[index].update(
                        point.shift(tiling.vector_axis, column).shift(tiling.unrolled_axis, row)
                    )
        combine = accumulators[0, 0][0].combine
        totals = {}
        for row in range(height):
            vectors = [
                functools.reduce(combine, (x.read() for x in accumulators[column, row]))
                for column in range(width)
            ]
            for bit in range(self._length.bit_length() - 1):
                pairs = (
                    pair if len(pair) == 2 else pair * 2
                    for pair in itertools.batched(vectors, 2, strict=False)
                )
                vectors = [
                    combine(*builder.exchange(first, second, 1 << bit)) for first, second in pairs
                ]
            totals[0, row] = builder.resize(vectors[0], width)
        return totals


class _Accumulator:
    def __init__(
        self, builder: FunctionBuilder, tiles: TileEmitter, reduction: Assignment, width: int
    ) -> None:
        assert reduction.reduction
        self._builder, self._tiles, self._value = builder, tiles, reduction.value
        dtype = reduction.value.dtype
        self._operands = (Expression("total", dtype), Expression("item", dtype))
        self._combination = reduce_pair(reduction.reduction, *self._operands)
        self._identity = create_splat(get_identity(reduction.reduction, dtype).value, dtype, width)
        self._variable = builder.allocate_variable(format_type(dtype, width))
        builder.append(f"store {self._identity}, ptr {self._variable}")

    def read(self) -> Vector:
        _, dtype, width = self._identity
        name = self._builder.emit(f"load {format_type(dtype, width)}, ptr {self._variable}", False)
        return Vector(name, dtype, width)

    def combine(self, total: Vector, item: Vector) -> Vector:
        values = dict(zip(self._operands, (total, item), strict=True))
        return self._tiles.evaluate(self._combination, Point({}, None, 1), values)

    def update(self, point: Point) -> None:
        builder, width = self._builder, self._identity.width
        item = builder.broadcast(self._tiles.evaluate(self._value, point, {}), point.width)
        if item.width < width:
            indices = [i if i < item.width else width + i for i in range(width)]
            item = builder.shuffle(builder.resize(item, width), self._identity, indices)
        builder.append(f"store {self.combine(self.read(), item)}, ptr {self._variable}")


def _create_cells(column_count: int, row_count: int) -> list[list[Values]]:
    return [[{} for _ in range(row_count)] for _ in range(column_count)]


def _list_cells(column_count: int, row_count: int) -> list[tuple[int, int]]:
    """Vary the shorter side fastest, so that fewer operands must stay in registers."""
    cells = list(itertools.product(range(column_count), range(row_count)))
    return cells if column_count > row_count else sorted(cells, key=lambda cell: cell[1])
