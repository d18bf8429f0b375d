"""A separate state of the global `numpy.random` and `random` generators per sub-environment.

Whether an environment uses them is known only after a call, so its state is swapped in around every
call. `getstate` and `setstate` convert 625 integers each time, which is slower than the `step` of
many environments, so the Mersenne Twister states are copied as bytes instead.
"""

import _random
import ctypes
import math
import random
from typing import Any, NamedTuple

import numpy as np
from numpy.random import get_bit_generator, set_bit_generator

from qablate.task import State

_MT19937_BYTES = 4 * 625  # numpy's mt19937_state: 624 words and the position

# `random.random` and the other module functions are methods of this instance. Its C struct is the
# object header followed by the Mersenne Twister state, with no pointers.
_PYTHON_GENERATOR: Any = random.seed.__self__  # type: ignore[attr-defined]
_PYTHON_MEMORY = (
    ctypes.c_char * (_random.Random.__basicsize__ - object.__basicsize__)
).from_address(id(_PYTHON_GENERATOR) + object.__basicsize__)


class GeneratorSnapshot(NamedTuple):
    """Both generators sample normal variates in pairs, and cache the second as a `gaussian`."""

    python_bytes: bytes
    python_gaussian: float | None
    numpy_bytes: bytes
    numpy_gaussian: float | None

    def to_state(self) -> State:
        return {
            "python_rng": np.frombuffer(self.python_bytes, np.uint8),
            "numpy_rng": np.frombuffer(self.numpy_bytes, np.uint8),
            "gaussians": np.array([self.python_gaussian, self.numpy_gaussian], float),  # None: NaN
        }

    @classmethod
    def from_state(cls, state: State) -> GeneratorSnapshot:
        python_gaussian, numpy_gaussian = (
            None if math.isnan(value) else value for value in state["gaussians"].tolist()
        )
        python_bytes, numpy_bytes = state["python_rng"].tobytes(), state["numpy_rng"].tobytes()
        return cls(python_bytes, python_gaussian, numpy_bytes, numpy_gaussian)


class CallerGenerators:
    """A context manager that restores the caller's global generators on exit. Not reentrant."""

    def __enter__(self) -> None:
        self._saved = _PYTHON_MEMORY.raw, _PYTHON_GENERATOR.gauss_next, get_bit_generator()

    def __exit__(self, *exception: object) -> None:
        _PYTHON_MEMORY.raw, _PYTHON_GENERATOR.gauss_next, bit_generator = self._saved
        set_bit_generator(bit_generator)


class SubEnvGenerators:
    """One sub-environment's generators. Call every method inside a `CallerGenerators` block.

    `activate`, `seed` and `restore` make them the global ones; `capture` records their state.
    """

    def __init__(self) -> None:
        self._bit_generator = np.random.MT19937(0)
        address = self._bit_generator.ctypes.state_address
        self._numpy_memory = (ctypes.c_char * _MT19937_BYTES).from_address(address)
        self._python_bytes, self._numpy_bytes = b"", b""
        self._python_gaussian: float | None = None
        self._numpy_gaussian: float | None = None

    def seed(self, seed: int) -> None:
        set_bit_generator(self._bit_generator)
        # Without the third word, numpy and `random` would produce the same sequence.
        np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])
        random.seed(seed)

    def activate(self) -> None:
        _PYTHON_MEMORY.raw = self._python_bytes
        _PYTHON_GENERATOR.gauss_next = self._python_gaussian
        set_bit_generator(self._bit_generator)  # clears numpy's cached gaussian
        if self._numpy_gaussian is not None:
            words = np.frombuffer(self._numpy_bytes, np.uint32)
            np.random.set_state(("MT19937", words[:-1], int(words[-1]), 1, self._numpy_gaussian))

    def capture(self) -> None:
        """Record the state. This consumes numpy's cached gaussian, so `activate` must follow."""
        self._python_bytes = _PYTHON_MEMORY.raw
        self._python_gaussian = _PYTHON_GENERATOR.gauss_next
        numpy_bytes = self._numpy_memory.raw
        if numpy_bytes != self._numpy_bytes or self._numpy_gaussian is not None:
            gaussian = np.random.standard_normal()
            was_cached = self._numpy_memory.raw == numpy_bytes
            self._numpy_gaussian = gaussian if was_cached else None
            self._numpy_memory.raw = self._numpy_bytes = numpy_bytes

    def take_snapshot(self) -> GeneratorSnapshot:
        """Return the state of these generators, which must be active and remain so."""
        self.capture()
        self.activate()
        return GeneratorSnapshot(
            self._python_bytes, self._python_gaussian, self._numpy_bytes, self._numpy_gaussian
        )

    def restore(self, snapshot: GeneratorSnapshot) -> None:
        self._python_bytes, self._python_gaussian = snapshot[:2]
        self._numpy_bytes, self._numpy_gaussian = snapshot[2:]
        self._numpy_memory.raw = self._numpy_bytes
        self.activate()
