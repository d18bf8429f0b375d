"""Reference implementations of the deep agents' updates, with torch.nn and torch.optim."""

import copy
import itertools

import torch
from torch import nn
from torch.nn import functional

from tests.agents.builders import convert_state_dict


class MLP(nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.depth = len(sizes) - 2
        for i, pair in enumerate(itertools.pairwise(sizes[:-1])):
            self.add_module(f"hidden{i}", nn.Linear(*pair))
        self.output = nn.Linear(*sizes[-2:])

    def extract_features(self, x):
        for i in range(self.depth):
            x = self.get_submodule(f"hidden{i}")(x).relu()
        return x

    def forward(self, x):
        return self.output(self.extract_features(x))


class DuelingMLP(MLP):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        del self.output
        self.value = nn.Linear(sizes[-2] // 2, 1)
        self.advantage = nn.Linear(sizes[-2] // 2, sizes[-1])

    def forward(self, x):
        value_features, advantage_features = self.extract_features(x).chunk(2, 1)
        advantages = self.advantage(advantage_features)
        return self.value(value_features) + advantages - advantages.mean(1, keepdim=True)


class Critic(nn.Module):
    """One forward pass per action, as the papers define it."""

    def __init__(self, kind, state_size, parameter_sizes, hidden):
        super().__init__()
        self.kind, self.parameter_sizes, self.state_size = kind, parameter_sizes, state_size
        if kind == "split":
            for k, size in enumerate(parameter_sizes):
                self.add_module(f"action{k}", MLP(state_size + size, *hidden, 1))
        else:
            self.mlp = MLP(state_size + sum(parameter_sizes), *hidden, len(parameter_sizes))

    def forward(self, states, parameters):
        blocks = parameters.split(self.parameter_sizes, 1)
        q_values = []
        for k, block in enumerate(blocks):
            if self.kind == "split":
                head = self.get_submodule(f"action{k}")
                q_values.append(head(torch.cat([states, block], 1))[:, 0])
            else:
                inputs = [x if j == k else self.mask_block(x) for j, x in enumerate(blocks)]
                q_values.append(self.mlp(torch.cat([states, *inputs], 1))[:, k])
        return torch.stack(q_values, 1)

    def mask_block(self, block):
        """The input that a pass receives for another action's parameters."""
        if self.kind == "multipass":
            return torch.zeros_like(block)
        return block.detach() if self.kind == "blocked" else block


class Learner:
    """An online network, a randomly perturbed target network, and an optimizer."""

    def __init__(self, online, learning_rate, clip_norm, tau=1.0, target_every=1):
        self.online, self.target = online, copy.deepcopy(online)
        with torch.no_grad():
            for weight in self.target.parameters():
                weight.add_(0.2 * torch.randn_like(weight))
        self.optimizer = torch.optim.Adam(online.parameters(), learning_rate)
        self.clip_norm, self.tau, self.target_every = clip_norm, tau, target_every
        self.update_count = 0

    def minimize_loss(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.online.parameters(), self.clip_norm)
        self.optimizer.step()
        self.update_count += 1
        if self.update_count % self.target_every == 0:
            for old, new in zip(self.target.parameters(), self.online.parameters(), strict=True):
                old.data.lerp_(new.data, self.tau)

    def get_weights(self):
        """The online and the target weights, in qablate's layout."""
        return [
            convert_state_dict(
                getattr(network, "mlp", network).state_dict()
                | {"state_size": getattr(network, "state_size", 0)}
            )
            for network in (self.online, self.target)
        ]


def update_dqn(q, batch, double=False, huber=False, importance_weights=1):
    """Returns the TD errors."""
    with torch.no_grad():
        selector = q.online if double else q.target
        next_actions = selector(batch["next_observations"]).argmax(1, keepdim=True)
        next_values = q.target(batch["next_observations"]).gather(1, next_actions)[:, 0]
        targets = batch["rewards"] + batch["discounts"] * next_values
    values = q.online(batch["observations"]).gather(1, batch["choices"][:, None])[:, 0]
    criterion = functional.huber_loss if huber else functional.mse_loss
    q.minimize_loss((importance_weights * criterion(values, targets, reduction="none")).mean())
    return (values - targets).detach()


def update_pdqn(q, actor, batch, action_weights=1):
    states, next_states = batch["observations"], batch["next_observations"]
    with torch.no_grad():
        next_values = q.target(next_states, actor.target(next_states)).amax(1)
    values = q.online(states, batch["parameters"]).gather(1, batch["choices"][:, None])[:, 0]
    targets = batch["rewards"] + batch["discounts"] * next_values
    q.minimize_loss(functional.mse_loss(values, targets))

    x = actor.online(states).detach().requires_grad_()
    (gradient,) = torch.autograd.grad((action_weights * q.online(states, x)).sum(1).mean(), x)
    bound_distance = torch.where(gradient > 0, 1 - x, x + 1).detach() / 2
    actor.minimize_loss(-(gradient * bound_distance * actor.online(states)).sum())
