"""The Fourier basis (Konidaris, Osentoski and Thomas 2011): cos(pi c . t) for integer vectors c.

A feature is the real part of the product of exp(i pi t_d) ** c_d over the inputs d. Features are
grouped by their number of nonzero c_d. Each input extends a group to the next one, at the cost of
one complex multiplication per feature.
"""

import math

import numpy as np

from qablate.kernel import kernel
from qablate.task import Floats, Ints


def count_features(input_size: int, order: int, coupling: int) -> int:
    """The number of c in {0, ..., order}^input_size with at most `coupling` nonzero entries."""
    return sum(_get_group_sizes(input_size, order, coupling))


def plan_basis(input_size: int, order: int, coupling: int) -> tuple[Ints, Floats]:
    """The `plan` for `compute_fourier_features`, and the L2 norm of each feature's c.

    A row (input_index, source, count, target) of the plan extends the `count` features at offset
    `source` with each multiple of one input, and writes the results at offset `target`.
    """
    group_offsets = np.cumsum([0, *_get_group_sizes(input_size, order, coupling)])
    filled_counts = [1] + [0] * (len(group_offsets) - 2)
    squared_norms = np.zeros(group_offsets[-1])
    squared_multiples = np.arange(1, order + 1)[:, None] ** 2
    plan = []
    for input_index in range(input_size):
        for group in reversed(range(min(input_index + 1, coupling))):
            source, count = group_offsets[group], filled_counts[group]
            target = group_offsets[group + 1] + filled_counts[group + 1]
            extended = squared_multiples + squared_norms[source : source + count]
            squared_norms[target : target + extended.size] = extended.ravel()
            filled_counts[group + 1] += extended.size
            plan.append((input_index, source, count, target))
    return np.array(plan, np.int64).reshape(-1, 4), np.sqrt(squared_norms)


@kernel
def compute_fourier_features(
    plan: Ints, order: int, inputs: Floats, cosines: Floats, sines: Floats
) -> None:
    """Write the features of `inputs`, nominally in [0, 1], to `cosines`. `sines` is a workspace."""
    cosines[0], sines[0] = 1, 0
    phasor, previous_index = 0j, -1
    for row in range(len(plan)):
        input_index, source, count, target = plan[row]
        if input_index != previous_index:
            angle, previous_index = math.pi * inputs[input_index], input_index
            phasor = complex(math.cos(angle), math.sin(angle))
        power = phasor
        for multiple in range(order):
            # Unsigned indices have no wraparound check, which would prevent vectorization.
            read_offset, write_offset = np.uint64(source), np.uint64(target + multiple * count)
            for i in range(np.uint64(count)):
                cosine, sine = cosines[read_offset + i], sines[read_offset + i]
                cosines[write_offset + i] = cosine * power.real - sine * power.imag
                sines[write_offset + i] = cosine * power.imag + sine * power.real
            power *= phasor


def _get_group_sizes(input_size: int, order: int, coupling: int) -> list[int]:
    return [
        math.comb(input_size, nonzero_count) * order**nonzero_count
        for nonzero_count in range(min(coupling, input_size) + 1)
    ]
