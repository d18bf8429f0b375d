"""The arrays through which a compiled policy network receives observations and returns actions."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qablate.agents.engine.graph import Program
from qablate.calls import Call, CallSequence
from qablate.kernel import kernel
from qablate.task import Actions, Mask, Observations, Task


def get_mask_size(task: Task) -> int:
    """Return the width of the agents' mask arrays: K, or 0 on a task without action masks."""
    return task.actions if task.has_action_mask else 0


def bind_program_call(program: Program, active: Mask) -> Call:
    """Return `program(active)` as a call, which is native if `program` has a `bind` method."""
    return program.bind(active) if hasattr(program, "bind") else functools.partial(program, active)


class PolicyBuffers:
    """A program is bound to fixed addresses, so training and each evaluation policy own one set.

    Training has one row per lane, and evaluation has one row per concurrent episode.
    """

    def __init__(self, task: Task, row_count: int, actor_output_size: int = 0) -> None:
        self.active = np.zeros(row_count, bool)
        self.observations = np.zeros((row_count, task.observation_size), task.observation_dtype)
        self.action_masks = np.ones((row_count, get_mask_size(task)), bool)
        self.action_indices = np.zeros(row_count, np.int64)
        self.actor_outputs = np.zeros((row_count, actor_output_size), np.float32)
        self.actions = Actions.empty(row_count, task)  # in the task's units

    def write_inputs(self, observations: Observations, action_masks: Mask | None) -> None:
        self.observations[:] = observations
        if action_masks is not None:
            self.action_masks[:] = action_masks

    def bind_inputs(
        self, observations: Observations, action_masks: Mask | None, active: Mask
    ) -> Call:
        """Like `write_inputs`, for the active rows of arrays with the dtypes of the buffers."""
        pairs = [(observations, self.observations), (action_masks, self.action_masks)]
        return CallSequence(
            *(
                functools.partial(_copy_rows, source.view(np.uint8), target.view(np.uint8), active)
                for source, target in pairs
                if source is not None
            )
        )


@dataclass(frozen=True)
class BindablePolicy:
    """A `Policy` that can also be bound to fixed arrays, and then compiled."""

    buffers: PolicyBuffers
    program: Program
    bind_decoder: Callable[[PolicyBuffers, Mask], tuple[Actions, Call]]

    def __call__(
        self, observations: Observations, active: Mask, action_masks: Mask | None = None
    ) -> Actions:
        self.buffers.write_inputs(observations, action_masks)
        self.program(active)
        actions, decode = self.bind_decoder(self.buffers, active)
        decode()
        return actions

    def bind(
        self, observations: Observations, active: Mask, action_masks: Mask | None
    ) -> tuple[Actions, Call]:
        """Return the arrays that the policy writes, and a call of it on these arguments."""
        write_inputs = self.buffers.bind_inputs(observations, action_masks, active)
        actions, decode = self.bind_decoder(self.buffers, active)
        return actions, CallSequence(write_inputs, bind_program_call(self.program, active), decode)


@kernel
def _copy_rows(source: NDArray[np.uint8], target: NDArray[np.uint8], active: Mask) -> None:
    for row in range(len(active)):
        if active[row]:
            for j in range(target.shape[1]):
                target[row, j] = source[row, j]
