"""Seeds the global generators of `random`, numpy and torch for users' code, which lanes share."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.random import mtrand


def seed_global_rngs(rng: np.random.Generator) -> None:
    """Make numpy draw from `rng`, and seed the other two generators from it."""
    mtrand.set_bit_generator(rng.bit_generator)
    random.seed(rng.bit_generator.random_raw())
    torch.default_generator.manual_seed(rng.bit_generator.random_raw())


@contextmanager
def preserve_global_rngs() -> Iterator[None]:
    """Undo any `seed_global_rngs` within the block."""
    numpy_generator = mtrand.get_bit_generator()
    python_state, torch_state = random.getstate(), torch.get_rng_state()
    try:
        yield
    finally:
        mtrand.set_bit_generator(numpy_generator)
        random.setstate(python_state)
        torch.set_rng_state(torch_state)


@contextmanager
def fork_global_rngs(seed: int) -> Iterator[None]:
    """Seed the generators with `seed` within the block, and then restore them."""
    with preserve_global_rngs():
        seed_global_rngs(np.random.default_rng(seed))
        yield
