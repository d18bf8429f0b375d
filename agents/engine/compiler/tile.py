"""Emits the expressions and memory accesses of one tile, which is a fully unrolled block."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from qablate.agents.engine.compiler.builder import FunctionBuilder, Vector, create_splat
from qablate.agents.engine.compiler.expressions import Expression, list_subexpressions
from qablate.agents.engine.compiler.indices import Axis, Index
from qablate.agents.engine.compiler.statements import Assignment, Buffer
from qablate.agents.engine.compiler.tiling import INTERLEAVED_VECTORS, is_strided, is_transposable

type Position = dict[Axis | None, tuple[str | None, int]]
"""The value of each axis: the name of a loop counter, if any, plus a constant."""

type Values = dict[Expression, Vector]


class Point(NamedTuple):
    """`width` consecutive iterations of `vector_axis`, starting at `position`."""

    position: Position
    vector_axis: Axis | None
    width: int

    def shift(self, axis: Axis | None, distance: int) -> Point:
        if axis is None:
            return self
        counter, constant = self.position[axis]
        return self._replace(position=self.position | {axis: (counter, constant + distance)})


class TileEmitter:
    def __init__(self, builder: FunctionBuilder) -> None:
        self._builder = builder
        self.parameters: dict[Buffer, str] = {}  # the function's pointers, in order of first use
        self._views: dict[Buffer, str] = {}

    def create_view(self, buffer: Buffer, origin: tuple[str | None, int]) -> Buffer:
        """Return an alias in which `buffer` starts at the index `origin`."""
        view, (counter, constant) = Buffer(buffer.dtype, buffer.size), origin
        shift = self._builder.emit(f"sub i64 {-constant}, {counter or 0}")
        self._views[view] = self._advance_pointer(
            self._get_pointer(buffer), shift, buffer.dtype.itemsize
        )
        return view

    def evaluate(self, expression: Expression, point: Point, values: Values) -> Vector:
        """Emit `expression`, unless it is in `values`. The result's width is 1 or `point`'s."""
        if expression not in values:
            operands = [self.evaluate(operand, point, values) for operand in expression.operands]
            match expression.operation:
                case "constant":
                    vector = create_splat(expression.value, expression.dtype, 1)
                case "index":
                    vector = self._emit_index(expression.index, point)
                case "load":
                    vector = self._emit_load(expression, point, operands)
                case operation:
                    vector = self._builder.apply(operation, expression.dtype, operands)
            values[expression] = vector
        return values[expression]

    def emit_stores(
        self,
        stores: Sequence[Assignment],
        points: Sequence[Point],
        unrolled_axis: Axis | None,
        values: list[list[Values]],
    ) -> None:
        """Emit `stores` for the rows that start at each of `points`.

        `values[column][row]` has the values that are already known in that cell of the tile.
        """
        builder, height, axis = self._builder, len(values[0]), points[0].vector_axis

        def should_transpose(access: Expression) -> bool:
            is_possible = axis in access.axes and is_transposable(access, unrolled_axis, height)
            return is_possible and is_strided(access, axis)

        def list_column_pointers(access: Expression, point: Point) -> list[str]:
            return [self._emit_pointer(access, point.shift(axis, i)) for i in range(point.width)]

        expressions = list_subexpressions(store.value for store in stores)
        for load in (x for x in expressions if x.operation == "load" and should_transpose(x)):
            for point, column_values in zip(points, values, strict=True):
                columns = [
                    builder.load(x, load.dtype, height) for x in list_column_pointers(load, point)
                ]
                for known, row in zip(column_values, builder.transpose(columns), strict=True):
                    known[load] = row
        transposed = [x for x in stores if should_transpose(x.target) and not x.accumulates]
        cells = [
            (point.shift(unrolled_axis, row), known)
            for point, column_values in zip(points, values, strict=True)
            for row, known in enumerate(column_values)
        ]
        for batch in itertools.batched(cells, INTERLEAVED_VECTORS, strict=False):
            # All loads come first, because a store may overwrite an argument in place.
            for expression, (point, known) in itertools.product(expressions, batch):
                self.evaluate(expression, point, known)
            for (point, known), store in itertools.product(batch, stores):
                if store not in transposed:
                    offsets = [self.evaluate(x, point, known) for x in store.target.operands]
                    self._emit_store(
                        store, point, offsets, builder.broadcast(known[store.value], point.width)
                    )
        for store, (point, column_values) in itertools.product(
            transposed, zip(points, values, strict=True)
        ):
            rows = [builder.broadcast(known[store.value], point.width) for known in column_values]
            pointers = list_column_pointers(store.target, point)
            for column, pointer in zip(builder.transpose(rows), pointers, strict=True):
                builder.store(column, pointer)

    def _emit_load(self, load: Expression, point: Point, offsets: list[Vector]) -> Vector:
        if point.vector_axis not in load.axes:
            point = point._replace(width=1)
        parts = [
            self._builder.load(pointer, load.dtype, width)
            for pointer, width in self._split_access(load, point, offsets)
        ]
        return parts[0] if len(parts) == 1 else self._builder.concatenate(parts)

    def _emit_store(
        self, store: Assignment, point: Point, offsets: list[Vector], vector: Vector
    ) -> None:
        builder, dtype = self._builder, vector.dtype
        for index, (pointer, width) in enumerate(self._split_access(store.target, point, offsets)):
            part = vector if width == vector.width else builder.shuffle(vector, vector, [index])
            if store.accumulates:
                previous = builder.load(pointer, dtype, width, is_reusable=False)
                part = builder.apply(
                    "or" if dtype == torch.bool else "add", dtype, [previous, part]
                )
            builder.store(part, pointer)

    def _split_access(
        self, access: Expression, point: Point, offsets: list[Vector]
    ) -> list[tuple[str, int]]:
        """Return the pointer and the width of each contiguous part of `access`."""
        axis = point.vector_axis
        count, width = (point.width, 1) if is_strided(access, axis) else (1, point.width)
        parts = []
        for index in range(count):
            pointer = self._emit_pointer(access, point.shift(axis, index))
            for vector in offsets:
                offset = self._builder.emit(f"extractelement {vector}, i32 {index % vector.width}")
                pointer = self._advance_pointer(pointer, offset, access.dtype.itemsize)
            parts.append((pointer, width))
        return parts

    def _get_pointer(self, buffer: Buffer) -> str:
        return self._views.get(buffer) or self.parameters.setdefault(
            buffer, f"%buffer{len(self.parameters)}"
        )

    def _emit_pointer(self, access: Expression, point: Point) -> str:
        variable, constant = self._emit_affine(access.index, point.position)
        pointer, item_size = self._get_pointer(access.buffer), access.dtype.itemsize
        return self._advance_pointer(
            self._advance_pointer(pointer, variable, item_size), constant, item_size
        )

    def _advance_pointer(self, pointer: str, count: str | int, item_size: int) -> str:
        if not count:
            return pointer
        return self._builder.emit(f"getelementptr [{item_size} x i8], ptr {pointer}, i64 {count}")

    def _emit_affine(self, index: Index, position: Position) -> tuple[str | int, int]:
        """Return the part of `index` that depends on loop counters, and the constant part."""
        variable: str | int = 0
        constant = index.offset
        for axis, stride in index.strides.items():
            counter, shift = position[axis]
            constant += stride * shift
            if counter:
                term = self._builder.emit(f"mul nsw i64 {counter}, {stride}")
                variable = (
                    self._builder.emit(f"add nsw i64 {variable}, {term}") if variable else term
                )
        return variable, constant

    def _emit_index(self, index: Index, point: Point) -> Vector:
        variable, constant = self._emit_affine(index, point.position)
        stride = index.get_stride(point.vector_axis)
        elements = [f"i64 {constant + stride * i}" for i in range(point.width if stride else 1)]
        start = self._builder.emit(f"bitcast i64 {variable} to <1 x i64>")
        steps = Vector(f"<{', '.join(elements)}>", torch.int64, len(elements))
        return self._builder.apply("add", torch.int64, [Vector(start, torch.int64, 1), steps])
