"""The three changes of TD3 (Fujimoto, van Hoof and Meger 2018), for any deterministic actor."""

import functools
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from qablate.agents.common.policy_buffers import bind_program_call
from qablate.agents.engine.graph import Program
from qablate.agents.networks.train_state import TrainState
from qablate.calls import Call, CallSequence, ConditionalCall
from qablate.kernel import kernel
from qablate.task import Ints, Mask


def compute_clipped_double_q(next_values: Iterable[Tensor]) -> Tensor:
    """Clipped double Q-learning: the minimum of the target critics' values, each [B]."""
    return functools.reduce(torch.minimum, next_values)


def smooth_target_action(actor_output: Tensor, noise_std: float, noise_clip: float) -> Tensor:
    """Target policy smoothing: add clipped Gaussian noise, and clip the sum to [-1, 1]."""
    if not noise_std:
        return actor_output
    noise = (noise_std * torch.randn_like(actor_output)).clamp(-noise_clip, noise_clip)
    return (actor_output + noise).clamp(-1, 1)


def update_only_hard_target(critic: TrainState) -> TrainState:
    """Polyak averaging is delayed with the actor, but hard copies keep their own schedule."""
    hard_tau = critic.tau * (critic.tau == 1)
    return critic._replace(target=critic._replace(tau=hard_tau).update_target().target)


class DelayedPolicyUpdates:
    """A program that runs `full_program` on every `policy_delay`-th update of a lane.

    Args:
        critic_program: Updates only the critics, so it has none of the actor's arithmetic.
        full_program: Updates the critics and the actor.
        policy_delay: The number of updates per run of `full_program`.
        update_counts: Each lane's number of updates [S], which this program increments.
    """

    def __init__(
        self, critic_program: Program, full_program: Program, policy_delay: int, update_counts: Ints
    ) -> None:
        masks = np.zeros((2, len(update_counts)), bool)
        self._split_arguments = (policy_delay, update_counts, masks[0], masks[1])
        self._calls = [
            ConditionalCall(mask, bind_program_call(program, mask))
            for program, mask in zip((critic_program, full_program), masks, strict=True)
        ]

    def __call__(self, update_mask: Mask) -> None:
        self.bind(update_mask)()

    def bind(self, update_mask: Mask) -> Call:
        split_lanes = functools.partial(_split_lanes, update_mask, *self._split_arguments)
        return CallSequence(split_lanes, *self._calls)


@kernel
def _split_lanes(
    update_mask: Mask, policy_delay: int, update_counts: Ints, critic_mask: Mask, full_mask: Mask
) -> None:
    for lane in range(len(update_mask)):
        update_counts[lane] += update_mask[lane]
        full_mask[lane] = update_mask[lane] and update_counts[lane] % policy_delay == 0
        critic_mask[lane] = update_mask[lane] and not full_mask[lane]
