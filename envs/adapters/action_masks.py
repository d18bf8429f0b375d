"""Finds an environment's action mask, and converts it to one flag per action."""

import functools
import operator
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from qablate.envs.adapters.action_layout import ActionLayout, get_component_sizes
from qablate.envs.adapters.running_statistics import GymnasiumEnv, list_layers
from qablate.envs.base import Info, compute_slices
from qablate.errors import InputError

type MaskSource = Literal["info", "method", "observation"]
type MaskGetter = Callable[[Any, Info], Any]  # (observation, info) -> the environment's mask

MASK_KEY = "action_mask"
IGNORE_MASK_HINT = (
    "To train without the mask, set action_mask: false in the environment's manifest entry."
)

_BINARY_VALUES = frozenset((0, 1))


def find_mask_source(env: GymnasiumEnv, reset_info: Info) -> MaskSource | None:
    """A wrapper's method takes precedence, because the wrapper may have changed the actions."""
    owner = _find_method_owner(env)
    if reset_info.get(MASK_KEY) is not None and not isinstance(owner, gymnasium.Wrapper):
        return "info"
    if owner is not None:
        return "method"
    return "observation" if any(map(_observes_mask, list_layers(env))) else None


def create_mask_getter(env: GymnasiumEnv, source: MaskSource) -> MaskGetter:
    if source == "info":
        return lambda _, info: info.get(MASK_KEY)
    if source == "observation":
        return _create_observation_mask_getter(env)
    owner: Any = _find_method_owner(env)

    def call_method(observation: Any, info: Info) -> Any:
        attribute = owner.action_masks
        return attribute() if callable(attribute) else attribute

    return call_method


class _MaskRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the mask of the last observation, which an outer wrapper flattens or removes."""

    mask: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self.mask = result[0][MASK_KEY]
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.mask = result[0][MASK_KEY]
        return result


def _create_observation_mask_getter(env: Any) -> MaskGetter:
    if _observes_mask(env):
        return lambda observation, _: observation[MASK_KEY]
    while not _observes_mask(env.env):
        env = env.env
    env.env = recorder = _MaskRecorder(env.env)
    return lambda observation, info: recorder.mask


def _observes_mask(env: GymnasiumEnv) -> bool:
    space = env.observation_space
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


def _find_method_owner(env: GymnasiumEnv) -> GymnasiumEnv | None:
    return next((layer for layer in list_layers(env) if hasattr(layer, "action_masks")), None)


class MaskConverter:
    """Converts a mask to K bytes, 1 for each valid action, which are cheaper than an array.

    If the actions are combinations of several components, a mask may cover the combinations, or
    each component separately: concatenated as in SB3-Contrib, or nested as in `Space.sample`.
    """

    def __init__(self, layout: ActionLayout) -> None:
        self._action_count = action_count = len(layout.parameter_indices)
        self._branch = None if layout.is_one_of else layout.branches[0]
        self._sizes = self._branch.component_sizes if self._branch else (action_count,)
        self._concatenated_shape = (sum(self._sizes),)
        self._shapes = {self._concatenated_shape, self._sizes, (action_count,)}
        self._has_components = len(self._sizes) > 1
        self._combine_components = functools.lru_cache(256)(self._compute_combinations)
        self.all_valid = b"\1" * action_count

    def convert(self, mask: Any, is_required: bool = True) -> bytes:
        """Unless `is_required`, a missing mask or one without a valid action gives `all_valid`."""
        if mask is None:
            if is_required:
                raise InputError(
                    "the action mask is missing or None; expected one after reset and after every "
                    f"step that does not end the episode. {IGNORE_MASK_HINT}"
                )
            return self.all_valid
        array = mask if type(mask) is np.ndarray else self._convert_to_array(mask)
        if array.shape not in self._shapes:
            raise self._create_format_error(mask)
        flags = array.tobytes()
        if array.itemsize != 1 or flags.strip(b"\0\1"):
            if array.dtype.kind not in "iuf" or not _BINARY_VALUES.issuperset(
                array.ravel().tolist()
            ):
                raise InputError(
                    f"the action mask is {reprlib.repr(array.tolist())}; expected only 1 or True "
                    "for a valid action, and 0 or False for an invalid one"
                )
            flags = array.astype(np.bool_).tobytes()
        if self._has_components and array.shape == self._concatenated_shape:
            flags = self._combine_components(flags)
        if 1 in flags:
            return flags
        if is_required:
            raise InputError(
                "the action mask has no valid action; expected at least one in every state that "
                "does not end the episode. Terminate the episode there, or add a no-op action."
            )
        return self.all_valid

    def _convert_to_array(self, mask: Any) -> np.ndarray[Any, Any]:
        is_sequence = isinstance(mask, tuple | list) and len(mask) > 0
        if isinstance(mask, Mapping) or (is_sequence and not np.isscalar(mask[0])):
            try:
                return self._concatenate_components(mask)
            except LookupError, TypeError, ValueError:
                pass  # It may be a nested list with one flag per combination.
        try:
            return np.asarray(mask)
        except ValueError:  # a ragged list
            raise self._create_format_error(mask) from None

    def _concatenate_components(self, mask: Any) -> np.ndarray[Any, Any]:
        """Read a mask with the nesting of the action space, in which None allows every value."""
        if self._branch is None:
            raise ValueError("a OneOf has no components")
        components = []
        for path, space in self._branch.discrete_spaces.items():
            part, sizes = functools.reduce(operator.getitem, path, mask), get_component_sizes(space)
            if part is None:
                components.append(np.ones(sum(sizes), np.bool_))
            elif np.isscalar(part[0]) and len(part) == sum(sizes):
                components.append(part)
            elif list(map(len, part)) == sizes:
                components += part
            else:
                raise ValueError(f"expected masks of lengths {sizes}")
        return np.concatenate(components)

    def _compute_combinations(self, flags: bytes) -> bytes:
        array = np.frombuffer(flags, np.bool_)
        components = [array[span] for span in compute_slices(self._sizes)]
        return functools.reduce(np.logical_and.outer, components).tobytes()

    def _create_format_error(self, mask: Any) -> InputError:
        expected = f"shape ({self._action_count},), one flag per action"
        if self._has_components:
            expected = (
                f"shape {self._sizes}, one flag per combination; or one mask per component, as a "
                f"tuple or concatenated to shape {self._concatenated_shape}"
            )
        received = (
            f"has shape {mask.shape}" if hasattr(mask, "shape") else f"is {reprlib.repr(mask)}"
        )
        return InputError(
            f"the action mask {received}; expected {expected}. A wrapper that changes action_space "
            f"must define action_masks() for its own actions. {IGNORE_MASK_HINT}"
        )
