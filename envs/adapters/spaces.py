"""Converts between Gymnasium spaces and the flat arrays of a `Task`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from qablate.envs.adapters.action_codec import ActionCodec
from qablate.envs.adapters.action_layout import (
    ActionLayout,
    compute_consecutive_indices,
    format_path,
    read_action_layout,
)
from qablate.envs.adapters.action_masks import MaskConverter
from qablate.envs.adapters.observations import (
    concatenate_bounds,
    create_observation_encoder,
    describe_observation_space,
    get_image_shape,
)
from qablate.errors import InputError
from qablate.kernel import kernel
from qablate.task import Floats, Mask, Observations, Task

# Parameters may have any units, but a bound near the float32 maximum means "unbounded".
_MAX_PARAMETER_BOUND = 1e30


class SpaceConverter:
    """Flattens an environment's observations and action masks, and builds its actions.

    `parameter_indices` or `parameter_sizes` assigns the parameters to the actions, for a space
    whose nesting does not.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        parameter_sizes: Sequence[int] | None = None,
        parameter_indices: Sequence[Sequence[int]] | None = None,
    ) -> None:
        layout = read_action_layout(action_space, parameter_sizes, parameter_indices)
        indices = layout.parameter_indices
        sizes = tuple(map(len, indices))
        self.task = Task(
            *describe_observation_space(observation_space),
            sizes,
            *_compute_parameter_bounds(layout),
            parameter_indices=None if indices == compute_consecutive_indices(sizes) else indices,
            image_shape=get_image_shape(observation_space),
            action_names=layout.action_names,
        )
        self.action_codec = ActionCodec(layout)
        self.mask_converter = MaskConverter(layout)
        self.encode_observation = create_observation_encoder(
            observation_space, self.task.observation_dtype
        )

    def flatten_observation(self, observation: Any) -> Observations:
        """Return [O], with Discrete parts one-hot. Raise InputError if a cast would be lossy."""
        data = self.encode_observation(observation)
        return np.frombuffer(data, self.task.observation_dtype).copy()

    def flatten_action_mask(self, action_mask: Any) -> Mask:
        """Return [K]. Raise InputError if `action_mask` is malformed or has no valid action."""
        return np.frombuffer(self.mask_converter.convert(action_mask), np.bool_).copy()

    def build_action(self, action_index: int, parameters: Floats) -> Any:
        """Return the action-space element for a zero-based `action_index` and `parameters` [P]."""
        if not 0 <= action_index < self.task.actions:
            raise create_action_index_error(action_index, self.task.actions)
        parameters = clip_parameters(parameters, self.task.parameter_low, self.task.parameter_high)
        return self.action_codec.build(int(action_index), parameters)


def clip_parameters(
    parameters: Floats, low: Floats, high: Floats, out: Floats | None = None
) -> Floats:
    """Unlike `np.clip`, this also replaces the NaN of a diverged agent with a bound."""
    return np.fmin(np.fmax(parameters, low, out), high, out)


@kernel
def clip_parameter_rows(
    parameters: Floats, active: Mask, low: Floats, high: Floats, out: Floats
) -> None:
    """`clip_parameters` for the active rows, as a kernel that a compiled loop can call."""
    if parameters.shape != out.shape:
        raise ValueError("actions.parameters must have shape (num_envs, task.parameter_size)")
    for row in range(len(active)):
        if active[row]:
            for j in range(len(low)):
                value = parameters[row, j]
                out[row, j] = min(value, high[j]) if value > low[j] else low[j]


def create_action_index_error(action_index: int, action_count: int) -> ValueError:
    return ValueError(f"action_index must be in [0, {action_count}), got {action_index}")


def _compute_parameter_bounds(layout: ActionLayout) -> tuple[Floats, Floats]:
    boxes = {
        format_path(branch.label, path): box
        for branch in layout.branches
        for path, box in branch.boxes.items()
    }
    for label, box in boxes.items():
        if not (np.abs(concatenate_bounds([box])) < _MAX_PARAMETER_BOUND).all():
            raise InputError(
                f"{label} is {box}, which is unbounded; expected a finite low and high, because "
                "agents explore within that range. A gymnasium.ActionWrapper listed in wrappers "
                "can declare narrower bounds."
            )
    return concatenate_bounds(list(boxes.values()))
