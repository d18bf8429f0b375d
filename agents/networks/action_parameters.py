"""Selects the parameters that an action uses, and the weights that belong to it.

M is the largest parameter count of any action.
"""

import numpy as np
import torch
from torch import Tensor

from qablate.task import Ints, Task

NO_PARAMETER = -1


def create_index_table(task: Task) -> Ints:
    """[K, M]: each action's parameter indices, padded with NO_PARAMETER."""
    table = np.full((task.actions, max(task.parameter_sizes)), NO_PARAMETER)
    for row, indices in zip(table, task.action_parameter_indices, strict=True):
        row[: len(indices)] = indices
    return table


class ActionBlocks:
    """Arranges an axis into K blocks of size M, as `create_index_table` lists them."""

    def __init__(self, table: Ints) -> None:
        self._shape = table.shape
        self._is_reshape = np.array_equal(table.ravel(), np.arange(table.size))
        self._has_padding = bool((table == NO_PARAMETER).any())
        self._indices, self._is_used = torch.tensor(table.clip(0)), torch.tensor(table >= 0).float()

    @classmethod
    def from_sizes(cls, sizes: tuple[int, ...]) -> ActionBlocks:
        """The blocks of an axis that has `sizes[k]` consecutive entries for action k."""
        table = np.full((len(sizes), max(sizes)), NO_PARAMETER)
        table[np.arange(max(sizes)) < np.array(sizes)[:, None]] = np.arange(sum(sizes))
        return cls(table)

    def split_rows(self, weight: Tensor) -> Tensor:
        """Map `weight` [P, H] to [K, M, H], with zeros as padding."""
        blocks = self._split_axis(weight, 0)
        return blocks * self._is_used[..., None] if self._has_padding else blocks

    def split_columns(self, parameters: Tensor) -> Tensor:
        """Map `parameters` [B, P] to [B, K, M], with arbitrary values as padding."""
        return self._split_axis(parameters, 1)

    def select_rows(self, weight: Tensor, action_indices: Tensor) -> Tensor:
        """[B, M, H]: the block of `weight` [P, H] for each of `action_indices` [B]."""
        indices, is_used = self._look_up(action_indices)
        return (
            weight.index_select(0, indices.flatten()).unflatten(0, indices.shape)
            * is_used[..., None]
        )

    def select_columns(self, parameters: Tensor, action_indices: Tensor) -> Tensor:
        """[B, M]: the block of `parameters` [B, P] for each of `action_indices` [B]."""
        indices, is_used = self._look_up(action_indices)
        return parameters.gather(1, indices) * is_used

    def compute_usage(self, action_indices: Tensor, parameter_size: int) -> Tensor:
        """[B, P]: 1 for the parameters of each of `action_indices` [B], and 0 for the others."""
        indices, is_used = self._look_up(action_indices)
        return ((indices[..., None] == torch.arange(parameter_size)) * is_used[..., None]).sum(1)

    def _split_axis(self, tensor: Tensor, axis: int) -> Tensor:
        if not (self._is_reshape and tensor.shape[axis] == self._indices.numel()):
            tensor = tensor.index_select(axis, self._indices.flatten())
        return tensor.unflatten(axis, self._shape)

    def _look_up(self, action_indices: Tensor) -> tuple[Tensor, Tensor]:
        return self._indices.index_select(0, action_indices), self._is_used.index_select(
            0, action_indices
        )
