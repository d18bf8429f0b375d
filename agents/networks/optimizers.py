"""Optimizers, gradient clipping and Polyak averaging, as pure functions of one lane's tensors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from qablate.agents.networks.mlp import Weights

BETA_1, BETA_2 = 0.9, 0.999
RMSPROP_DECAY = 0.99


class OptimizerState(NamedTuple):
    moments: tuple[Weights, ...]  # each has the structure of the weights, and starts at 0
    step: Tensor  # the number of steps taken


@dataclass(frozen=True)
class Optimizer(ABC):
    """A first-order optimizer. The subclasses match their namesakes in `torch.optim`."""

    eps: float = 1e-8
    weight_decay: float = 0.0

    moment_count: ClassVar[int] = 0
    default_weight_decay: ClassVar[float] = 0.0

    def init_state(self, weights: Weights) -> OptimizerState:
        moments = tuple(tree_map(torch.zeros_like, weights) for _ in range(self.moment_count))
        return OptimizerState(moments, torch.zeros((), dtype=torch.int64))

    def apply(
        self, weights: Weights, gradients: Weights, state: OptimizerState, learning_rate: Tensor
    ) -> tuple[Weights, OptimizerState]:
        """Take one step, and return the new weights and state."""
        if self.weight_decay:
            weights, gradients = self.apply_weight_decay(weights, gradients, learning_rate)
        state = state._replace(step=state.step + 1)
        weights, moments = self.take_step(weights, gradients, state, learning_rate)
        return weights, state._replace(moments=moments)

    def apply_weight_decay(
        self, weights: Weights, gradients: Weights, learning_rate: Tensor
    ) -> tuple[Weights, Weights]:
        """Add the gradient of an L2 penalty to `gradients`."""
        return weights, tree_map(lambda g, w: g + self.weight_decay * w, gradients, weights)

    @abstractmethod
    def take_step(
        self, weights: Weights, gradients: Weights, state: OptimizerState, learning_rate: Tensor
    ) -> tuple[Weights, tuple[Weights, ...]]:
        """Return the new weights and moments. `state.step` is 1 in the first step."""


class SGD(Optimizer):
    """Stochastic gradient descent without momentum."""

    def take_step(
        self, weights: Weights, gradients: Weights, state: OptimizerState, learning_rate: Tensor
    ) -> tuple[Weights, tuple[Weights, ...]]:
        return tree_map(lambda w, g: w - learning_rate * g, weights, gradients), ()


class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton 2012), uncentered and without momentum."""

    moment_count = 1

    def take_step(
        self, weights: Weights, gradients: Weights, state: OptimizerState, learning_rate: Tensor
    ) -> tuple[Weights, tuple[Weights, ...]]:
        square_avg = _average_squares(state.moments[0], gradients, RMSPROP_DECAY)

        def update_weight(weight: Tensor, gradient: Tensor, v: Tensor) -> Tensor:
            return weight - learning_rate * gradient / (v.sqrt() + self.eps)

        return tree_map(update_weight, weights, gradients, square_avg), (square_avg,)


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015)."""

    moment_count = 2

    def take_step(
        self, weights: Weights, gradients: Weights, state: OptimizerState, learning_rate: Tensor
    ) -> tuple[Weights, tuple[Weights, ...]]:
        exp_avg = tree_map(lambda m, g: BETA_1 * m + (1 - BETA_1) * g, state.moments[0], gradients)
        exp_avg_sq = _average_squares(state.moments[1], gradients, BETA_2)
        step_size = learning_rate / (1 - BETA_1 ** state.step.double()).float()
        rms_correction = (1 - BETA_2 ** state.step.double()).rsqrt().float()

        def update_weight(weight: Tensor, m: Tensor, v: Tensor) -> Tensor:
            return weight - step_size * m / (v.sqrt() * rms_correction + self.eps)

        return tree_map(update_weight, weights, exp_avg, exp_avg_sq), (exp_avg, exp_avg_sq)


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    default_weight_decay = 0.01

    def apply_weight_decay(
        self, weights: Weights, gradients: Weights, learning_rate: Tensor
    ) -> tuple[Weights, Weights]:
        factor = 1 - learning_rate * self.weight_decay
        return tree_map(lambda weight: weight * factor, weights), gradients


OPTIMIZER_TYPES: dict[str, type[Optimizer]] = {
    "adam": Adam,
    "adamw": AdamW,
    "rmsprop": RMSprop,
    "sgd": SGD,
}


def _average_squares(average: Weights, gradients: Weights, decay: float) -> Weights:
    return tree_map(lambda v, g: decay * v + (1 - decay) * g * g, average, gradients)


def clip_grad_norm(gradients: Weights, max_norm: float | None) -> Weights:
    """Scale `gradients` so that their global L2 norm is at most `max_norm`, unless that is None."""
    if max_norm is None:
        return gradients
    squared_norms = [(gradient * gradient).sum() for gradient in tree_leaves(gradients)]
    factor = (max_norm / (sum(squared_norms[1:], squared_norms[0]).sqrt() + 1e-6)).clamp(max=1)
    return tree_map(lambda gradient: gradient * factor, gradients)


def polyak_update(target: Weights, online: Weights, tau: Tensor) -> Weights:
    """(1 - tau) * target + tau * online. This is exact for tau = 0 and for tau = 1."""
    return tree_map(lambda old, new: (1 - tau) * old + tau * new, target, online)
