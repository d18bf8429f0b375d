"""Loop variables, and affine functions of them."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

_serial_numbers = itertools.count()


class Axis:
    """A loop variable in range(size)."""

    def __init__(self, size: int) -> None:
        self.size, self.serial_number = size, next(_serial_numbers)


type Substitution = Mapping[Axis, Index]


class Index:
    """offset + sum(stride * axis), which is immutable."""

    __slots__ = ("_key", "offset", "strides")

    def __init__(self, terms: Iterable[tuple[Axis, int]] = (), offset: int = 0) -> None:
        strides: dict[Axis, int] = {}
        for axis, stride in sorted(terms, key=lambda term: term[0].serial_number):
            strides[axis] = strides.get(axis, 0) + stride
        self.strides = {axis: stride for axis, stride in strides.items() if stride}
        self.offset = offset
        self._key = (offset, *self.strides.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.strides.items(), self.offset + other)
        return combine_indices([self, other], [1, 1])

    def __mul__(self, factor: int) -> Index:
        return combine_indices([self], [factor])

    def get_stride(self, axis: Axis | None) -> int:
        return self.strides.get(axis, 0) if axis else 0

    def substitute(self, substitution: Substitution) -> Index:
        indices = [substitution.get(axis) or Index([(axis, 1)]) for axis in self.strides]
        return combine_indices(indices, list(self.strides.values()), self.offset)

    def solve(self, other: Index) -> Substitution | None:
        """Return the in-range values of this index's axes at which it equals `other`.

        Returns None unless they are affine. For example, 4 * i + j = k has no such solution.
        """
        remainders, offset = dict(other.strides), other.offset - self.offset
        solution = {}
        for axis, stride in sorted(self.strides.items(), key=lambda term: -term[1]):
            terms = [(x, remainder // stride) for x, remainder in remainders.items()]
            start, offset = divmod(offset, stride)
            maximum = start + sum(factor * (x.size - 1) for x, factor in terms)
            if maximum >= axis.size or any(factor < 0 for _, factor in terms):
                return None
            remainders = {x: remainder % stride for x, remainder in remainders.items()}
            solution[axis] = Index(terms, start)
        return None if offset or any(remainders.values()) else solution

    def is_dense(self) -> bool:
        """Whether this index takes each value in a range from 0 exactly once."""
        expected_stride = 1
        for axis, stride in sorted(self.strides.items(), key=lambda term: term[1]):
            if stride != expected_stride:
                return False
            expected_stride *= axis.size
        return self.offset == 0


def create_indices(shape: Iterable[int]) -> list[Index]:
    """Return one new loop variable per dimension, or the constant 0 where its size is 1."""
    return [Index() if size == 1 else Index([(Axis(size), 1)]) for size in shape]


def combine_indices(indices: Sequence[Index], factors: Sequence[int], offset: int = 0) -> Index:
    pairs = list(zip(indices, factors, strict=True))
    terms = [(axis, n * stride) for index, n in pairs for axis, stride in index.strides.items()]
    return Index(terms, offset + sum(n * index.offset for index, n in pairs))


def get_axes(indices: Iterable[Index]) -> tuple[Axis, ...]:
    return tuple({axis: None for index in indices for axis in index.strides})


def count_iterations(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def compute_contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
