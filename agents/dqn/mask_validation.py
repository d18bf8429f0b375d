"""Rejects a custom target whose result depends on the actions that a mask excludes."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from qablate.agents.common.hooks import call_hook
from qablate.agents.dqn.targets import Target
from qablate.agents.networks.global_rngs import fork_global_rngs
from qablate.agents.networks.masking import MASKED_VALUE, mask_values
from qablate.agents.replay.storage import ReplayBufferSamples
from qablate.errors import InputError

type TargetFunction = Callable[[Tensor, Tensor, ReplayBufferSamples], Tensor]
"""Maps the online and the target Q-values [B, K] and the batch to values [B]."""

MAX_PLAUSIBLE_VALUE = 1e8  # of a result for Q-values in [0, 1]


def validate_mask_handling(
    next_value: TargetFunction, target: Target, batches: ReplayBufferSamples, action_count: int
) -> None:
    """Raise an InputError if the TD target includes or counts invalid actions.

    Args:
        next_value: The agent's hook.
        target: The agent's target.
        batches: The stack's batch arrays, which give the shapes of a sample batch.
        action_count: K, the number of Q-values per observation.
    """
    batch = ReplayBufferSamples(*(torch.tensor(array[0]) for array in batches))
    shape = batch.rewards.shape
    is_delegated = next_value.__module__.startswith("qablate.")
    functions: dict[str, TargetFunction] = {
        type(target).__name__ if is_delegated else next_value.__qualname__: (
            functools.partial(call_hook, next_value, shape)
        ),
        target.compute_rewards.__qualname__: (
            lambda _, *args: call_hook(target.compute_rewards, shape, *args)
        ),
    }
    for name, function in functions.items():
        _validate_function(name, function, batch, action_count)


def _validate_function(
    name: str, function: TargetFunction, batch: ReplayBufferSamples, action_count: int
) -> None:
    def compute_result(column_count: int, valid_count: int) -> Tensor:
        masks = (torch.arange(column_count) < valid_count).expand(len(batch.rewards), -1)
        values = (torch.arange(column_count) % 3 / 2).expand(masks.shape)
        online, target = (mask_values(x, masks) for x in (1 - values, values))
        return function(online, target, batch._replace(action_masks=masks, next_action_masks=masks))

    with fork_global_rngs(0):
        rng_state = torch.get_rng_state()
        expected = compute_result(action_count, action_count)
        is_random = not torch.equal(rng_state, torch.get_rng_state())
        magnitude = compute_result(action_count, 1).abs().max()
        try:
            padded = compute_result(action_count + 1, action_count)
        except RuntimeError, IndexError:  # `function` has a constant for each action
            padded = expected
    if magnitude > max(MAX_PLAUSIBLE_VALUE, 2 * expected.abs().max().item()):
        problem = f"includes their Q-values of {MASKED_VALUE:g} in its result"
    elif not is_random and not torch.allclose(padded, expected, atol=1e-5, equal_nan=True):
        problem = "changes its result with their number"
    else:
        return
    raise InputError(
        f"{name} must ignore the actions that the environment's action mask excludes, but "
        f"{problem}. Use only the actions where `target > qablate.agents.dqn.MASKED_VALUE`, or set "
        "`action_mask: false` for this environment"
    )
