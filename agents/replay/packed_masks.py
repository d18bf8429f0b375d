"""Action masks as bits in the int32 words of a replay slot."""

import numpy as np
from numpy.typing import NDArray

from qablate.agents.replay.intrinsics import expand_bits
from qablate.kernel import kernel
from qablate.task import Mask

WORD_BITS = 32


def count_words(bit_count: int) -> int:
    return -(-bit_count // WORD_BITS)


@kernel
def pack_mask(mask: Mask, words: NDArray[np.int32], first_bit: int) -> None:
    """Write `mask` [K] to the bits of `words` from `first_bit` on."""
    start = 0
    while start < len(mask):
        word, shift = (first_bit + start) // WORD_BITS, (first_bit + start) % WORD_BITS
        count, bits = min(WORD_BITS - shift, len(mask) - start), 0
        for j in range(count):
            bits |= int(mask.flat[start + j]) << j
        words[word] = words[word] & ~((1 << count) - 1 << shift) | bits << shift
        start += count


@kernel
def unpack_mask(words: NDArray[np.int32], first_bit: int, masks: Mask, row: int) -> None:
    """Invert `pack_mask`, from the flattened `words` to `row` of `masks` flattened to [-1, K]."""
    size, start = masks.shape[-1], 0
    while start < size:
        word, shift = (first_bit + start) // WORD_BITS, (first_bit + start) % WORD_BITS
        bits, count = words.flat[word] >> shift, min(WORD_BITS - shift, size - start)
        offset = row * size + start
        if count == WORD_BITS:
            expand_bits(bits, masks, offset)
        else:
            for j in range(count):
                masks.flat[offset + j] = bits & 1 << j != 0
        start += count
