"""Exploration kernels, which modify the greedy actions of the active lanes in place."""

import numpy as np

from qablate.agents.common.schedules import get_schedule_value
from qablate.kernel import kernel
from qablate.rng import RngState, sample_integer, sample_unit
from qablate.task import Floats, Ints, Mask


@kernel
def sample_valid_action(rng_state: RngState, action_count: int, action_mask: Mask) -> int:
    """Sample uniformly from the true entries of `action_mask`, or from all if it has no entries."""
    if not len(action_mask):
        return sample_integer(rng_state, action_count)
    remaining_count = sample_integer(rng_state, int(action_mask.sum()))
    for action_index in range(action_count - 1):
        remaining_count -= action_mask[action_index]
        if remaining_count < 0:
            return action_index
    return action_count - 1


@kernel
def apply_epsilon_greedy(
    rng_states: RngState,
    active: Mask,
    epsilon_table: Floats,
    counters: Ints,
    cell_actions: Ints,
    action_masks: Mask,
    cells: Ints,
) -> None:
    """With probability epsilon, replace a lane's cell with a uniformly sampled valid one.

    `cell_actions` has the action index of each cell. On a discrete task, the cells are the actions.
    """
    for lane in range(len(active)):
        if active[lane]:
            epsilon = get_schedule_value(epsilon_table, counters, lane)
            if sample_unit(rng_states[lane]) < epsilon:
                mask = action_masks[lane]
                cell_mask = np.empty(len(cell_actions) if len(mask) else 0, np.bool_)
                for cell in range(len(cell_mask)):
                    cell_mask[cell] = mask[cell_actions[cell]]
                cells[lane] = sample_valid_action(rng_states[lane], len(cell_actions), cell_mask)
