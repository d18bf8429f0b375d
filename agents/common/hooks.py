"""Calls of the methods that a user can override, with the checks that tracing cannot make."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from qablate.errors import InputError

type Shape = tuple[int, ...]

_STATE_TYPES = (int, float, np.number, np.random.Generator, np.random.RandomState, random.Random)


def call_hook(
    hook: Callable[..., Tensor], expected_shape: Shape | list[Shape], *args: Any
) -> Tensor:
    """Return `hook(*args)`, where `hook` is a bound method that is being traced.

    A list in `expected_shape` gives alternatives. qablate's own classes are not checked.

    Raises:
        InputError: The result does not have `expected_shape`, so it could broadcast silently. Or
            each call of `hook` changes Python state, which its trace would not repeat.
    """
    owner = getattr(hook, "__self__", hook)
    if type(owner).__module__.startswith("qablate."):
        return hook(*args)
    name = f"{type(owner).__name__}.{getattr(hook, '__name__', '__call__')}"
    initial_state = _dump_state(owner)
    result = hook(*args)
    shapes = expected_shape if isinstance(expected_shape, list) else [expected_shape]
    if not isinstance(result, Tensor) or result.shape not in shapes:
        expected = " or ".join(str(tuple(shape)) for shape in shapes)
        received = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result)
        raise InputError(f"{name} must return a tensor of shape {expected}, got {received}")
    if (state := _dump_state(owner)) != initial_state:  # a cache changes only on the first call
        hook(*args)
        for key, value in _dump_state(owner).items():
            if value != state.get(key):
                raise InputError(
                    f"{name} is traced once, so it must not advance {key}; sample with torch, "
                    "such as torch.randn_like, and compute only from its arguments and settings"
                )
    return result


def _dump_state(owner: object) -> dict[str, bytes]:
    attributes = vars(owner).items()
    state: dict[str, Any] = {
        **{f"self.{key}": value for key, value in attributes if isinstance(value, _STATE_TYPES)},
        "the generator of `random`": random.getstate(),
        "the generator of `numpy.random`": np.random.get_state(legacy=False),
    }
    return {key: pickle.dumps(value) for key, value in state.items()}
