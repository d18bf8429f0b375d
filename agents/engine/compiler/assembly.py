"""Compiles statements into an LLVM module whose entry points loop over the rows of a stack."""

import itertools
from typing import NamedTuple

from qablate.agents.engine.compiler.builder import FunctionBuilder
from qablate.agents.engine.compiler.fusion import fuse_statements
from qablate.agents.engine.compiler.inlining import inline_buffers
from qablate.agents.engine.compiler.layout import tile_kernels
from qablate.agents.engine.compiler.loops import Function, emit_kernel
from qablate.agents.engine.compiler.statements import Assignment, Buffer, TorchCall
from qablate.agents.engine.compiler.tiling import CACHE_LINE_BYTES, Processor


class Assembly(NamedTuple):
    """Each entry point is `void(ptr addresses, ptr active, i64 row_count)`.

    A row of the int64 table `addresses` has the address of each of `external_buffers`, and then
    that of the workspace, which holds all temporaries.
    """

    source: str
    steps: list[str | TorchCall]  # a string names an entry point
    external_buffers: list[Buffer]
    workspace_offsets: dict[Buffer, int]
    workspace_bytes: int


def assemble_program(outputs: list[Assignment], processor: Processor) -> Assembly:
    calls = [
        step if isinstance(step, TorchCall) else emit_kernel(*step, processor.vector_length)
        for step in tile_kernels(fuse_statements(inline_buffers(outputs)), processor)
    ]
    used_buffers = [
        x.inputs + x.outputs if isinstance(x, TorchCall) else x.arguments for x in calls
    ]
    external_buffers = [
        x for x in dict.fromkeys(itertools.chain(*used_buffers)) if not _is_temporary(x)
    ]
    offsets, workspace_bytes = _allocate_workspace(used_buffers)
    definitions = dict.fromkeys(call.definition for call in calls if isinstance(call, Function))
    names = {definition: f"kernel{index}" for index, definition in enumerate(definitions)}
    sources = [f"define internal void @{name}{definition}" for definition, name in names.items()]
    steps: list[str | TorchCall] = []
    for step_type, group in itertools.groupby(calls, type):
        if step_type is TorchCall:
            steps += group  # type: ignore[arg-type]
            continue
        steps.append(f"run{len(steps)}")
        body = _emit_row_loop(list(group), names, external_buffers, offsets)  # type: ignore[arg-type]
        sources.append(f"define void @{steps[-1]}(ptr %addresses, ptr %active, i64 %count) {body}")
    return Assembly("\n".join(sources), steps, external_buffers, offsets, workspace_bytes)


def _is_temporary(buffer: Buffer) -> bool:
    return buffer.argument_index is None and buffer.constant is None


def _allocate_workspace(used_buffers: list[list[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Give each temporary the lowest free offset, so that the workspace stays in the cache."""
    last_uses = {buffer: step for step, buffers in enumerate(used_buffers) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live_ranges: list[tuple[int, int, int]] = []  # start, stop and last use
    total_bytes = 0
    for step, buffers in enumerate(used_buffers):
        live_ranges = [entry for entry in live_ranges if entry[2] >= step]
        for buffer in filter(_is_temporary, buffers):
            if buffer in offsets:
                continue
            size = -(-buffer.size * buffer.dtype.itemsize // CACHE_LINE_BYTES) * CACHE_LINE_BYTES
            offset = 0
            for start, stop, _ in sorted(live_ranges):
                if offset + size <= start:
                    break
                offset = max(offset, stop)
            offsets[buffer], total_bytes = offset, max(total_bytes, offset + size)
            live_ranges.append((offset, offset + size, last_uses[buffer]))
    return offsets, total_bytes


def _emit_row_loop(
    calls: list[Function],
    names: dict[str, str],
    external_buffers: list[Buffer],
    offsets: dict[Buffer, int],
) -> str:
    builder, column_count = FunctionBuilder(), len(external_buffers) + 1

    def emit_address(buffer: Buffer, row: str) -> str:
        column = column_count - 1 if buffer in offsets else external_buffers.index(buffer)
        cell = builder.emit(
            f"getelementptr [{column_count} x ptr], ptr %addresses, i64 {row}, i64 {column}"
        )
        base = builder.emit(f"load ptr, ptr {cell}")
        return builder.emit(f"getelementptr i8, ptr {base}, i64 {offsets.get(buffer, 0)}")

    with builder.emit_loop("%count") as row:
        flag = builder.emit(
            f"load i8, ptr {builder.emit(f'getelementptr i8, ptr %active, i64 {row}')}"
        )
        with builder.emit_branch(builder.emit(f"icmp ne i8 {flag}, 0")):
            for call in calls:
                with builder.open_scope():
                    arguments = ", ".join(f"ptr {emit_address(x, row)}" for x in call.arguments)
                    builder.append(f"call void @{names[call.definition]}({arguments})")
    return builder.format_body()
