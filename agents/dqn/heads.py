"""Heads, which define what the network's N outputs per action mean and how they are trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from qablate.agents.dqn.settings import DQNSettings


class TDTarget(NamedTuple):
    """The terms of the Bellman target of B transitions, in scaled reward units.

    Attributes:
        rewards: The n-step rewards [B], including any bonus.
        discounts: [B]; 0 after a termination.
        next_values: The result [B] of `DQN.next_value`.
        next_predictions: The target network's predictions [B, N] for the next action, or their
            expectation if that action is random.
        offsets: `next_values` minus the values of `next_predictions`, [B]. This is 0 for a greedy
            next action, and the entropy term for Munchausen.
    """

    rewards: Tensor
    discounts: Tensor
    next_values: Tensor
    next_predictions: Tensor
    offsets: Tensor

    def compute_values(self) -> Tensor:
        """[B]: the scalar TD targets."""
        return self.rewards + self.discounts * self.next_values

    def back_up(self, next_returns: Tensor) -> Tensor:
        """Map the returns [B, N] or [N] of the next prediction to returns [B, N] of the action."""
        shifted_returns = next_returns + self.offsets[:, None]
        return self.rewards[:, None] + self.discounts[:, None] * shifted_returns


@dataclass(frozen=True)
class Head(ABC):
    """Torch code for one lane that interprets the outputs [..., N] of an action.

    Attributes:
        settings: The agent's settings.
        reward_scale: The scalar that converts raw reward units to those of values and targets.
        loss: The agent's elementwise loss of predictions minus targets.
        is_linear: Whether an action's value is a linear function of its outputs.
        loss_operations: The loss's cost per pair of outputs, for scheduling.
    """

    settings: DQNSettings
    reward_scale: Tensor
    loss: Callable[[Tensor], Tensor]

    is_linear: ClassVar[bool] = False
    loss_operations: ClassVar[int] = 0

    @classmethod
    def count_outputs(cls, settings: DQNSettings) -> int:
        """Return N, the number of outputs per action."""
        return settings.atoms

    def predict(self, outputs: Tensor) -> Tensor:
        """Convert `outputs` [..., N] to predictions [..., N], such as probabilities."""
        return outputs

    @abstractmethod
    def compute_values(self, predictions: Tensor) -> Tensor:
        """Reduce `predictions` [..., N] to Q-values [...]."""

    @abstractmethod
    def compute_losses(self, outputs: Tensor, target: TDTarget) -> Tensor:
        """Return the losses [B] of the stored actions' `outputs` [B, N]."""

    def compute_priorities(self, outputs: Tensor, target: TDTarget, losses: Tensor) -> Tensor:
        """Return the errors [B] whose absolute values prioritized replay uses."""
        return losses


class ScalarHead(Head):
    """One Q-value per action (Mnih et al. 2015)."""

    @classmethod
    def count_outputs(cls, settings: DQNSettings) -> int:
        return 1

    def compute_values(self, predictions: Tensor) -> Tensor:
        return predictions.squeeze(-1)

    def compute_losses(self, outputs: Tensor, target: TDTarget) -> Tensor:
        return self.loss(self._compute_td_errors(outputs, target))

    def compute_priorities(self, outputs: Tensor, target: TDTarget, losses: Tensor) -> Tensor:
        return self._compute_td_errors(outputs, target)

    def _compute_td_errors(self, outputs: Tensor, target: TDTarget) -> Tensor:
        return self.compute_values(outputs) - target.compute_values()


class CategoricalHead(Head):
    """C51: the logits of N evenly spaced returns (Bellemare et al. 2017)."""

    loss_operations = 3

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def compute_values(self, predictions: Tensor) -> Tensor:
        return (predictions * self._compute_atoms()).sum(-1)

    def compute_losses(self, outputs: Tensor, target: TDTarget) -> Tensor:
        atoms = self._compute_atoms()
        probabilities = project_onto_atoms(target.back_up(atoms), target.next_predictions, atoms)
        return -(probabilities * outputs.log_softmax(-1)).sum(-1)

    def _compute_atoms(self) -> Tensor:
        assert self.settings.value_range
        (low, high), count = self.settings.value_range, self.settings.atoms
        return self.reward_scale * (low + (high - low) / (count - 1) * torch.arange(count).float())


class QuantileHead(Head):
    """QR-DQN: N quantiles of the return, at levels (i + 0.5) / N (Dabney et al. 2018)."""

    is_linear = True
    loss_operations = 8

    def compute_values(self, predictions: Tensor) -> Tensor:
        return predictions.mean(-1)

    def compute_losses(self, outputs: Tensor, target: TDTarget) -> Tensor:
        return compute_quantile_loss(outputs, target.back_up(target.next_predictions), self.loss)


HEAD_TYPES: dict[str | None, type[Head]] = {
    None: ScalarHead,
    "categorical": CategoricalHead,
    "quantile": QuantileHead,
}


def project_onto_atoms(returns: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """[B, N]: split the `probabilities` [B, M] of `returns` [B, M] between their nearest `atoms`.

    This is equation 7 of Bellemare et al. 2017. A return outside `atoms` [N] is clipped.
    """
    last_index = len(atoms) - 1
    positions = ((returns - atoms[0]) * (last_index / (atoms[-1] - atoms[0]))).clamp(0, last_index)
    distances = (positions[:, :, None] - torch.arange(len(atoms)).float()).abs()
    return (probabilities[:, :, None] * (1 - distances).relu()).sum(1)


def compute_quantile_loss(
    quantiles: Tensor, returns: Tensor, loss: Callable[[Tensor], Tensor]
) -> Tensor:
    """[B]: the quantile regression loss of `quantiles` [B, N] on the samples `returns` [B, M].

    With Huber's `loss`, this is equation 10 of Dabney et al. 2018.
    """
    count = quantiles.shape[-1]
    levels = (torch.arange(count).float() + 0.5) / count
    errors = quantiles[:, None] - returns[:, :, None]
    return (torch.where(errors > 0, 1 - levels, levels) * loss(errors)).mean(1).sum(-1)


def compute_huber_loss(errors: Tensor) -> Tensor:
    """Quadratic within 1 of 0, and linear outside (Huber 1964)."""
    return torch.where(errors.abs() < 1, errors * errors / 2, errors.abs() - 0.5)
