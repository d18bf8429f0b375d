"""Selecting one action's entries in each row of a batch."""

from torch import Tensor

from qablate.agents.networks.mlp import one_hot


def is_sparse(action_count: int, output_count: int = 1) -> bool:
    """Whether indexing one action is faster than a one-hot product over all of them."""
    return action_count > 16 and action_count * output_count >= 256


def select_entries(outputs: Tensor, actions: Tensor) -> Tensor:
    """[B, N]: the entries of `outputs` [B, K, N] at the indices `actions` [B]."""
    _, action_count, output_count = outputs.shape
    if is_sparse(action_count, output_count):
        indices = actions.long()[:, None, None].expand(-1, 1, output_count)
        return outputs.gather(1, indices).squeeze(1)
    if output_count == 1:
        return (outputs.squeeze(-1) * one_hot(actions, action_count)).sum(-1, keepdim=True)
    return (outputs * one_hot(actions, action_count)[..., None]).sum(1)


def select_values(values: Tensor, actions: Tensor) -> Tensor:
    """[B]: the entries of `values` [B, K] at the indices `actions` [B]."""
    return select_entries(values[..., None], actions).squeeze(-1)
