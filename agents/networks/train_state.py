"""A network's weights together with its target network and optimizer state."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from qablate.agents.networks.mlp import Weights
from qablate.agents.networks.optimizers import (
    Optimizer,
    OptimizerState,
    clip_grad_norm,
    polyak_update,
)
from qablate.agents.networks.torso_frozen import preserve_frozen


class TrainState(NamedTuple):
    """The hyperparameters are tensors, so that they can differ between the lanes of a stack."""

    online: Weights
    target: Weights
    optimizer_state: OptimizerState
    learning_rate: Tensor
    tau: Tensor  # 1 for hard target updates
    target_every: Tensor  # in gradient steps; 1 for Polyak averaging

    def apply_gradients(
        self,
        gradients: Weights,
        max_grad_norm: float | None,
        optimizer: Optimizer,
        update_target: bool = True,
    ) -> TrainState:
        """Clip `gradients`, take a step of `optimizer`, and then optionally update the target."""
        gradients = clip_grad_norm(gradients, max_grad_norm)
        online, optimizer_state = optimizer.apply(
            self.online, gradients, self.optimizer_state, self.learning_rate
        )
        state = preserve_frozen(self._replace(online=online, optimizer_state=optimizer_state), self)
        return state.update_target() if update_target else state

    def update_target(self) -> TrainState:
        """Move the target network by `tau`, if the step count is a multiple of `target_every`."""
        tau = self.tau * (self.optimizer_state.step % self.target_every == 0)
        target = preserve_frozen(polyak_update(self.target, self.online, tau), self.target)
        return self._replace(target=target)


def init_train_state(
    weights: Weights,
    learning_rate: float,
    tau: float | None,
    target_every: int | None,
    optimizer: Optimizer,
) -> TrainState:
    """One lane's state, whose target network starts as a copy of `weights`."""
    return TrainState(
        online=weights,
        target=tree_map(torch.clone, weights),
        optimizer_state=optimizer.init_state(weights),
        learning_rate=torch.tensor(learning_rate),
        tau=torch.tensor(tau or 1.0),
        target_every=torch.tensor(target_every or 1),
    )
