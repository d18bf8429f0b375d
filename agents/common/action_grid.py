"""Discretizes a hybrid action space into a grid, each cell of which is one discrete action."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qablate.agents.common.scaling import get_half_ranges
from qablate.agents.common.value_functions import ValueFunctions
from qablate.kernel import kernel
from qablate.task import Floats, Ints, Mask, Task

MAX_CELLS = 20_000


class ActionGrid(NamedTuple):
    """C cells in action order. M is the largest parameter count of an action."""

    cell_actions: Ints  # [C]
    cell_values: Floats  # [C, M]: the parameters of the cell's action, in the task's units
    parameter_indices: Ints  # [K, M]: the entries of the P parameters; padded with -1
    midpoints: Floats  # [P]: the values of the parameters that an action does not use


def count_cells(task: Task, bins: int | None) -> int:
    return sum((bins or 1) ** size for size in task.parameter_sizes)


def create_action_grid(task: Task, bins: int | None) -> ActionGrid:
    """One cell per action and combination of `bins` evenly spaced values of its parameters.

    The values include both bounds. On a discrete task, the grid has one cell per action.
    """
    low, high, max_size = task.parameter_low, task.parameter_high, max(task.parameter_sizes)
    cell_count = count_cells(task, bins)
    grid = ActionGrid(
        cell_actions=np.zeros(cell_count, np.int64),
        cell_values=np.zeros((cell_count, max_size)),
        parameter_indices=np.full((task.actions, max_size), -1),
        midpoints=(low + high) / 2,
    )
    levels, cell = np.linspace(low, high, bins or 1, axis=1), 0
    for action_index, indices in enumerate(task.action_parameter_indices):
        grid.parameter_indices[action_index, : len(indices)] = indices
        for values in itertools.product(*levels[list(indices)]):
            grid.cell_actions[cell], grid.cell_values[cell, : len(indices)] = action_index, values
            cell += 1
    return grid


@kernel
def decode_cells(
    cell_actions: Ints,
    cell_values: Floats,
    parameter_indices: Ints,
    midpoints: Floats,
    cells: Ints,
    active: Mask,
    choices: Ints,
    parameters: Floats,
) -> None:
    """Write the actions of `cells` to the active rows of `choices` and `parameters`.

    A row of `parameters` must equal `midpoints` outside the entries of its previous action. Only
    the entries of that action and of the new one are written, so the cost does not grow with P.
    """
    for row in range(len(active)):
        if active[row]:
            for index in parameter_indices[choices[row]]:
                if index >= 0:
                    parameters[row, index] = midpoints[index]
            choices[row] = cell_actions[cells[row]]
            for j, index in enumerate(parameter_indices[choices[row]]):
                if index >= 0:
                    parameters[row, index] = cell_values[cells[row], j]


def maximize_over_cells(
    cell_functions: ValueFunctions, task: Task, grid: ActionGrid
) -> ValueFunctions:
    """Value functions in which each action has the Q-value and parameters of its best cell.

    A shared parameter has its value in the best of the actions that use it.
    """
    # One entry per pair of an action and a parameter that it uses.
    entry_actions, entry_columns = map(torch.tensor, np.nonzero(grid.parameter_indices >= 0))
    entry_parameters = torch.tensor(grid.parameter_indices)[entry_actions, entry_columns]
    cell_parameters = grid.parameter_indices[grid.cell_actions]
    offsets = grid.cell_values - grid.midpoints[cell_parameters]
    scaled_values = torch.tensor(offsets / get_half_ranges(task)[cell_parameters]).float()
    is_used = torch.zeros(task.parameter_size, dtype=torch.bool).index_fill(0, entry_parameters, 1)

    def find_best_cells(observations: Tensor) -> tuple[Tensor, Tensor]:
        q_values = cell_functions.q_values(observations, observations[:, :0])
        cells = _find_segment_maxima(q_values, torch.tensor(grid.cell_actions), task.actions)
        return q_values.gather(1, cells), cells

    def compute_parameters(observations: Tensor) -> Tensor:
        q_values, cells = find_best_cells(observations)
        entries = _find_segment_maxima(q_values[:, entry_actions], entry_parameters, len(is_used))
        entry_values = scaled_values[cells[:, entry_actions], entry_columns]
        return entry_values.gather(1, entries) * is_used

    def compute_q_values(observations: Tensor, parameters: Tensor) -> Tensor:
        # The second term gives `parameters` a gradient of zero instead of None.
        return find_best_cells(observations)[0] + 0 * parameters.sum(1, keepdim=True)

    return cell_functions._replace(parameters=compute_parameters, q_values=compute_q_values)


def _find_segment_maxima(values: Tensor, segments: Tensor, segment_count: int) -> Tensor:
    """[B, segment_count]: the first column of `values` [B, N] that is largest in each segment.

    `segments` [N] holds the segment of each column. The result is 0 for an empty segment.
    """
    values, segments = values.detach(), segments.expand_as(values)
    shape, column_count = (len(values), segment_count), values.shape[1]
    maxima = values.new_zeros(shape).scatter_reduce(1, segments, values, "amax", include_self=False)
    is_smaller = values < maxima.gather(1, segments)
    columns = torch.where(is_smaller, column_count, torch.arange(column_count))
    return segments.new_zeros(shape).scatter_reduce(
        1, segments, columns, "amin", include_self=False
    )
