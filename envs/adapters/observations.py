"""Flattens the observations of a Gymnasium space."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from qablate.envs.adapters.action_layout import (
    Space,
    SpacePath,
    find_leaves,
    format_path,
    get_children,
)
from qablate.errors import InputError
from qablate.task import Floats

MAX_OBSERVATION_SIZE = 1 << 20
# A bound of this magnitude is treated as infinite: scaling by it would map real values to about 0.
_MAX_OBSERVATION_BOUND = 1e6

type ObservationEncoder = Callable[[Any], bytes]
"""Returns the bytes of a flattened observation. Raises InputError if a cast would be lossy."""


def describe_observation_space(space: Space) -> tuple[Floats, Floats, np.dtype[Any]]:
    """Return the lower bounds [O], upper bounds [O] and dtype of a flattened observation."""
    leaves = find_leaves(space)
    if not leaves:
        raise InputError(f"observation_space is {space}; expected at least one Box or Discrete")
    for path, leaf in leaves.items():
        try:
            spaces.flatdim(leaf)
        except NotImplementedError, ValueError:
            raise InputError(
                f"{format_path('observation_space', path)} is a {type(leaf).__name__}, which has "
                f"no fixed size. {_suggest_wrapper(space, path)}"
            ) from None
    if (size := spaces.flatdim(space)) > MAX_OBSERVATION_SIZE:
        raise InputError(
            f"observation_space must flatten to at most {MAX_OBSERVATION_SIZE:,} values, got "
            f"{size:,}. Reduce it with an observation wrapper."
        )
    boxes = [spaces.flatten_space(leaf) for leaf in leaves.values()]
    low, high = concatenate_bounds(boxes)
    is_uint8 = all(box.dtype == np.uint8 for box in boxes)
    is_boolean_image = boxes[0].dtype == np.bool_ and get_image_shape(space) is not None
    return (
        np.where(low > -_MAX_OBSERVATION_BOUND, low, -np.inf),
        np.where(high < _MAX_OBSERVATION_BOUND, high, np.inf),
        np.dtype(np.uint8 if is_uint8 or is_boolean_image else np.float32),
    )


def get_image_shape(space: Space) -> tuple[int, ...] | None:
    """Return the shape of the only leaf of `space`, if it is an array with two or more axes."""
    leaf, *other_leaves = find_leaves(space).values()
    is_array = isinstance(leaf, spaces.Box | spaces.MultiBinary)
    return leaf.shape if is_array and len(leaf.shape) > 1 and not other_leaves else None


def concatenate_bounds(boxes: list[Any]) -> tuple[Floats, Floats]:
    low = np.concatenate([np.zeros(0), *(box.low.ravel() for box in boxes)])
    high = np.concatenate([np.zeros(0), *(box.high.ravel() for box in boxes)])
    return low, high


def create_observation_encoder(space: Space, dtype: np.dtype[Any]) -> ObservationEncoder:
    """Return an equivalent of `spaces.flatten`, which takes longer than many environments' steps.

    `dtype` is that of the output. Like `spaces.flatten`, the encoder first casts each leaf of a
    Tuple or Dict to the leaf's dtype.
    """
    if isinstance(space, spaces.Box):
        return _create_array_encoder(space, (), dtype, is_cast=dtype == np.uint8)
    return _create_encoder(space, (), dtype)


def _create_encoder(space: Any, path: SpacePath, dtype: np.dtype[Any]) -> ObservationEncoder:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return _create_container_encoder(space, path, dtype)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _create_array_encoder(space, path, dtype, is_cast=True)
    if isinstance(space, spaces.Discrete):
        return _create_one_hot_encoder(space, path, dtype)

    def encode_other(value: Any) -> bytes:
        if isinstance(space, spaces.MultiDiscrete):
            offsets = np.asarray(value) - space.start
            if not ((offsets >= 0) & (offsets < space.nvec) & (offsets % 1 == 0)).all():
                raise _create_error(value, space, path)
        return np.asarray(spaces.flatten(space, value), dtype).tobytes()

    return encode_other


def _create_container_encoder(
    space: spaces.Tuple | spaces.Dict, path: SpacePath, dtype: np.dtype[Any]
) -> ObservationEncoder:
    children = get_children(space).items()
    encoders = [(key, _create_encoder(child, (*path, key), dtype)) for key, child in children]

    def encode_children(value: Any) -> bytes:
        parts = []
        for key, encode in encoders:
            try:
                child = value[key]
            except LookupError, TypeError:
                raise InputError(
                    "the environment returned an observation without "
                    f"{format_path('observation', (*path, key))}; expected a member of {space}"
                ) from None
            parts.append(encode(child))
        return b"".join(parts)

    return encode_children


def _create_array_encoder(
    space: Any, path: SpacePath, dtype: np.dtype[Any], is_cast: bool
) -> ObservationEncoder:
    size, space_dtype = spaces.flatdim(space), space.dtype

    def encode_array(value: Any) -> bytes:
        array = np.asarray(value)
        if array.size != size:
            raise _create_error(array, space, path)
        if is_cast and array.dtype != space_dtype:
            if space_dtype.kind != "f":
                with np.errstate(invalid="ignore"):
                    if (array.astype(space_dtype) != array).any():
                        raise _create_error(array, space, path)
            array = array.astype(space_dtype)
        return (array if array.dtype is dtype else array.astype(dtype)).tobytes()

    return encode_array


def _create_one_hot_encoder(
    space: Any, path: SpacePath, dtype: np.dtype[Any]
) -> ObservationEncoder:
    start, size = int(space.start), int(space.n)
    zero, one = np.zeros(1, dtype).tobytes(), np.ones(1, dtype).tobytes()

    def encode_one_hot(value: Any) -> bytes:
        offset = (value if type(value) is int else np.asarray(value).item()) - start
        if not (0 <= offset < size and offset % 1 == 0):
            raise _create_error(value, space, path)
        return zero * int(offset) + one + zero * (size - 1 - int(offset))

    return encode_one_hot


def _create_error(value: Any, space: Any, path: SpacePath) -> InputError:
    array = np.asarray(value)
    return InputError(
        f"the environment returned {format_path('observation', path)} = "
        f"{np.array2string(array, threshold=10)} with dtype {array.dtype}; expected a member "
        f"of {space}, with dtype {space.dtype}. Correct observation_space or the observation."
    )


def _suggest_wrapper(space: Space, path: SpacePath) -> str:
    """Return advice for the unsupported leaf at `path`."""
    conversion = "it to a Box or Discrete with a gymnasium.ObservationWrapper, listed in wrappers."
    children = get_children(space) if isinstance(space, spaces.Tuple | spaces.Dict) else {}
    keys = [key for key in children if key != path[0]]
    if not keys:
        return f"Convert {conversion}"
    entry = f"{{gymnasium.wrappers:FilterObservation: {{filter_keys: {keys}}}}}"
    return f"Remove it with wrappers: [{entry}], or convert {conversion}"
