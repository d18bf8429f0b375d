"""Writes the text of an LLVM function. Every value is a vector, so a scalar has one element."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

INTEGER_DTYPES = {
    torch.bool,
    torch.uint8,
    torch.uint16,
    torch.uint32,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
}
FLOAT_TYPES = {torch.float32: "float", torch.float64: "double"}
NATIVE_DTYPES = {*INTEGER_DTYPES, *FLOAT_TYPES}  # any other dtype can only be copied

# By operation: for floats, signed integers and unsigned integers. Any other is an LLVM intrinsic.
_INSTRUCTIONS = {
    "add": ("fadd contract", "add", "add"),
    "sub": ("fsub contract", "sub", "sub"),
    "mul": ("fmul contract", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "fmod": ("frem", "srem", "urem"),
    "neg": ("fneg", "", ""),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}


class Vector(NamedTuple):
    name: str
    dtype: torch.dtype
    width: int

    def __str__(self) -> str:
        return f"{format_type(self.dtype, self.width)} {self.name}"


def format_type(dtype: torch.dtype, width: int) -> str:
    element = "i1" if dtype == torch.bool else FLOAT_TYPES.get(dtype) or f"i{8 * dtype.itemsize}"
    return f"<{width} x {element}>"


def create_splat(value: float, dtype: torch.dtype, width: int) -> Vector:
    element = format_type(dtype, 1).removeprefix("<1 x ").removesuffix(">")
    literal = f"0x{struct.pack('>d', value).hex()}" if dtype in FLOAT_TYPES else int(value)
    return Vector(f"splat ({element} {literal})", dtype, width)


class FunctionBuilder:
    """Emits instructions, and reuses the result of one that an enclosing scope already has."""

    def __init__(self) -> None:
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._results: dict[str, str] = {}
        self._names = (f"%v{number}" for number in itertools.count())

    def format_body(self) -> str:
        return "{\n" + "\n".join([*self._allocations, *self._lines]) + "\nret void\n}"

    def append(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, instruction: str, is_reusable: bool = True) -> str:
        if not is_reusable or instruction not in self._results:
            self._results[instruction] = next(self._names)
            self.append(f"{self._results[instruction]} = {instruction}")
        return self._results[instruction]

    def allocate_variable(self, llvm_type: str) -> str:
        name = next(self._names)
        self._allocations.append(f"{name} = alloca {llvm_type}")
        return name

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        results = dict(self._results)
        yield
        self._results = results

    @contextmanager
    def emit_loop(self, stop: int | str, step: int = 1) -> Iterator[str]:
        """Emit `for counter in range(0, stop, step)`. The range must not be empty."""
        variable, body, end = self.allocate_variable("i64"), next(self._names), next(self._names)
        self.append(f"store i64 0, ptr {variable}\nbr label {body}\n{body[1:]}:")
        with self.open_scope():
            counter = self.emit(f"load i64, ptr {variable}")
            yield counter
            following = self.emit(f"add nsw i64 {counter}, {step}")
            has_more = self.emit(f"icmp slt i64 {following}, {stop}")
        self.append(f"store i64 {following}, ptr {variable}")
        self.append(f"br i1 {has_more}, label {body}, label {end}\n{end[1:]}:")

    @contextmanager
    def emit_branch(self, condition: str) -> Iterator[None]:
        body, end = next(self._names), next(self._names)
        self.append(f"br i1 {condition}, label {body}, label {end}\n{body[1:]}:")
        with self.open_scope():
            yield
        self.append(f"br label {end}\n{end[1:]}:")

    def load(
        self, pointer: str, dtype: torch.dtype, width: int, is_reusable: bool = True
    ) -> Vector:
        stored_dtype = torch.uint8 if dtype == torch.bool else dtype
        name = self.emit(
            f"load {format_type(stored_dtype, width)}, ptr {pointer}, align 1", is_reusable
        )
        vector = Vector(name, stored_dtype, width)
        if dtype == torch.bool:
            return self.apply("ne", dtype, [vector, create_splat(0, stored_dtype, width)])
        return vector

    def store(self, vector: Vector, pointer: str) -> None:
        if vector.dtype == torch.bool:
            vector = self._cast(vector, torch.uint8)
        self.append(f"store {vector}, ptr {pointer}, align 1")

    def apply(self, operation: str, dtype: torch.dtype, operands: Sequence[Vector]) -> Vector:
        width = max(operand.width for operand in operands)
        first, *others = operands = [self.broadcast(operand, width) for operand in operands]
        result_type = format_type(dtype, width)
        if operation == "cast":
            return self._cast(first, dtype)
        if operation == "bitcast":
            instruction = f"bitcast {first} to {result_type}"
        elif operation == "select":
            instruction = f"select {', '.join(map(str, operands))}"
        elif operation in _INSTRUCTIONS:
            kind = 0 if first.dtype in FLOAT_TYPES else 1 if _is_signed(first.dtype) else 2
            arguments = ", ".join([str(first), *(other.name for other in others)])
            instruction = f"{_INSTRUCTIONS[operation][kind]} {arguments}"
        else:
            instruction = f"call {result_type} @llvm.{operation}({', '.join(map(str, operands))})"
        return Vector(self.emit(instruction), dtype, width)

    def broadcast(self, vector: Vector, width: int) -> Vector:
        if vector.width == width or vector.name.startswith("splat"):
            return vector._replace(width=width)
        return self.shuffle(vector, vector, [0] * width)

    def resize(self, vector: Vector, width: int) -> Vector:
        """Truncate `vector`, or extend it with unspecified elements."""
        if vector.width == width:
            return vector
        return self.shuffle(vector, vector, [i if i < vector.width else None for i in range(width)])

    def shuffle(self, first: Vector, second: Vector, indices: Sequence[int | None]) -> Vector:
        mask = ", ".join(f"i32 {'poison' if index is None else index}" for index in indices)
        name = self.emit(f"shufflevector {first}, {second}, <{len(indices)} x i32> <{mask}>")
        return Vector(name, first.dtype, len(indices))

    def concatenate(self, scalars: Sequence[Vector]) -> Vector:
        width = len(scalars)
        result = self.resize(scalars[0], width)
        for index, scalar in enumerate(scalars[1:], 1):
            indices = [width if i == index else i for i in range(width)]
            result = self.shuffle(result, self.resize(scalar, width), indices)
        return result

    def exchange(self, first: Vector, second: Vector, distance: int) -> tuple[Vector, Vector]:
        """Transpose the 2 x 2 blocks, of `distance` elements each, of the two rows."""
        width = first.width
        low = [width + i - distance if i & distance else i for i in range(width)]
        high = [width + i if i & distance else i + distance for i in range(width)]
        return self.shuffle(first, second, low), self.shuffle(first, second, high)

    def transpose(self, rows: Sequence[Vector]) -> list[Vector]:
        size = 1 << (max(len(rows), rows[0].width) - 1).bit_length()
        vectors = [self.resize(row, size) for row in rows]
        vectors += [vectors[0]._replace(name="poison")] * (size - len(rows))
        for distance in (1 << bit for bit in range(size.bit_length() - 1)):
            for i in (i for i in range(size) if not i & distance):
                vectors[i], vectors[i + distance] = self.exchange(
                    vectors[i], vectors[i + distance], distance
                )
        return [self.resize(vector, len(rows)) for vector in vectors[: rows[0].width]]

    def _cast(self, vector: Vector, dtype: torch.dtype) -> Vector:
        source, width = vector.dtype, vector.width
        is_wider = dtype.itemsize > source.itemsize or source == torch.bool
        if source in FLOAT_TYPES and dtype not in FLOAT_TYPES:
            # An out-of-range conversion is poison, which must not reach an address.
            wide_dtype = dtype if dtype == torch.int32 else torch.int64
            name = self.emit(f"fptosi {vector} to {format_type(wide_dtype, width)}")
            frozen = self.emit(f"freeze {Vector(name, wide_dtype, width)}")
            return self._cast(Vector(frozen, wide_dtype, width), dtype)
        if source in FLOAT_TYPES:
            opcode = "fpext" if is_wider else "fptrunc"
        elif dtype in FLOAT_TYPES:
            opcode = "sitofp" if _is_signed(source) else "uitofp"
        elif is_wider:
            opcode = "sext" if _is_signed(source) else "zext"
        else:
            opcode = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        return Vector(self.emit(f"{opcode} {vector} to {format_type(dtype, width)}"), dtype, width)


def _is_signed(dtype: torch.dtype) -> bool:
    return dtype != torch.bool and dtype.is_signed
