"""Targets, which define the policy whose value the TD target bootstraps from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qablate.agents.dqn.selection import select_values
from qablate.agents.dqn.settings import DQNSettings
from qablate.agents.replay.storage import ReplayBufferSamples
from qablate.task import Task


@dataclass(frozen=True)
class Target:
    """The greedy policy of the target network (Mnih et al. 2015), and the base of other targets.

    `online` and `target` are the Q-values [B, K] of both networks, in scaled reward units, with
    MASKED_VALUE for invalid actions.
    """

    settings: DQNSettings
    task: Task

    def compute_rewards(self, target: Tensor, batch: ReplayBufferSamples) -> Tensor:
        """Return the rewards [B] to learn from, given the Q-values at `batch.observations`."""
        rewards: Tensor = batch.rewards
        return rewards

    def select_next_actions(
        self, online: Tensor, target: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        """Return the policy at `batch.next_observations`: indices [B] or probabilities [B, K]."""
        return target.argmax(-1)

    def compute_next_values(
        self, online: Tensor, target: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        """Return the values [B] of `batch.next_observations` under that policy."""
        policy = self.select_next_actions(online, target, batch)
        return select_values(target, policy) if policy.ndim == 1 else (policy * target).sum(-1)


class MaxTarget(Target):
    """The greedy policy, whose value needs no argmax."""

    def compute_next_values(
        self, online: Tensor, target: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        return target.amax(-1)


class DoubleTarget(Target):
    """The online network selects the action that the target evaluates (van Hasselt et al. 2016)."""

    def select_next_actions(
        self, online: Tensor, target: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        return online.argmax(-1)


class PolicyEvaluationTarget(Target):
    """Expected Sarsa (van Seijen et al. 2009) for `Task.evaluated_policy`."""

    def select_next_actions(
        self, online: Tensor, target: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        states: Tensor = batch.next_observations
        return states @ torch.tensor(self.task.evaluated_policy).float()


class MunchausenTarget(Target):
    """The softmax policy of the target network, with a log-policy bonus (Vieillard et al. 2020)."""

    def compute_rewards(self, target: Tensor, batch: ReplayBufferSamples) -> Tensor:
        settings = self.settings
        soft_values = compute_soft_values(target, settings.munchausen_tau)
        scaled_log_probs = select_values(target, batch.choices) - soft_values
        bonuses = settings.munchausen_alpha * scaled_log_probs.clamp(settings.munchausen_clip, 0)
        return super().compute_rewards(target, batch) + bonuses

    def select_next_actions(
        self, online: Tensor, target: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        return ((target - target.amax(-1, keepdim=True)) / self.settings.munchausen_tau).softmax(-1)

    def compute_next_values(
        self, online: Tensor, target: Tensor, batch: ReplayBufferSamples
    ) -> Tensor:
        return compute_soft_values(target, self.settings.munchausen_tau)


def compute_soft_values(q_values: Tensor, temperature: float) -> Tensor:
    """[B]: temperature * logsumexp(q_values / temperature), which cannot overflow."""
    maxima = q_values.amax(-1)
    return maxima + temperature * ((q_values - maxima[:, None]) / temperature).exp().sum(-1).log()


def select_target_type(settings: DQNSettings) -> type[Target]:
    if settings.policy_evaluation:
        return PolicyEvaluationTarget
    if settings.munchausen:
        return MunchausenTarget
    return DoubleTarget if settings.double else MaxTarget
