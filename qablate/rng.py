"""Random number generation. Each source of randomness in a run has its own named stream.

The generator is xoshiro256++ (Blackman and Vigna 2021), whose state is four 64-bit words. Unlike a
numpy Generator, the state is a plain array, so it is cheap to pass to a kernel and to checkpoint.
"""

import math
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from qablate.kernel import kernel

type RngState = NDArray[np.uint64]
"""The [4] state of one generator, or the [S, 4] states of S generators."""


def derive_seed(seed: int, stream_name: str, *indices: int) -> int:
    """Derive a 63-bit seed from a run's `seed`, independent for each stream and `indices`."""
    spawn_key = (zlib.crc32(stream_name.encode()), *indices)
    sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def create_rng_state(seed: int) -> RngState:
    """Return the [4] initial generator state for the non-negative `seed`."""
    return np.random.SeedSequence(seed).generate_state(4, np.uint64).astype(np.uint64)


def create_rng_states(seeds: Iterable[int], stream_name: str) -> RngState:
    """Create one generator state per lane.

    Args:
        seeds: The S run seeds, such as `Stack.seeds`.
        stream_name: The name of the stream, such as "exploration". Streams with different names
            are independent.

    Returns:
        The [S, 4] states.
    """
    return np.stack([create_rng_state(derive_seed(seed, stream_name)) for seed in seeds])


@kernel
def sample_unit(rng_state: RngState) -> float:
    """Sample uniformly from [0, 1), and advance the [4] `rng_state` in place."""
    a, b, c, d = rng_state[0], rng_state[1], rng_state[2], rng_state[3]
    bits = _rotate_left(a + d, 23) + a
    c ^= a
    d ^= b
    rng_state[0], rng_state[1] = a ^ d, b ^ c
    rng_state[2], rng_state[3] = c ^ (b << np.uint64(17)), _rotate_left(d, 45)
    return float(bits >> np.uint64(11)) * 2.0**-53


@kernel
def sample_integer(rng_state: RngState, count: int) -> int:
    """Sample an integer uniformly from [0, `count`), and advance the [4] `rng_state` in place."""
    return int(sample_unit(rng_state) * count)


@kernel
def sample_normal(rng_state: RngState) -> float:
    """Sample a standard normal by Marsaglia's polar method, and advance `rng_state` in place."""
    while True:
        x, y = 2 * sample_unit(rng_state) - 1, 2 * sample_unit(rng_state) - 1
        radius_squared = x * x + y * y
        if 0 < radius_squared < 1:
            return x * math.sqrt(-2 * math.log(radius_squared) / radius_squared)


@kernel
def _rotate_left(word: np.uint64, bit_count: int) -> np.uint64:
    return (word << np.uint64(bit_count)) | (word >> np.uint64(64 - bit_count))
