"""DQN's extensions with torch.nn and torch.optim, written as their papers state them."""

import copy
import itertools
import math

import torch
from torch import nn
from torch.nn import functional

OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop", "sgd": "SGD"}


def get_fixed_noise(size):
    """A replacement for a standard normal sample, shared by both implementations."""
    return 2 * torch.sin(torch.arange(size) * 1.7 + 1)


class NoisyLinear(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.sigma_weight = nn.Parameter(torch.zeros_like(self.weight))
        self.sigma_bias = nn.Parameter(torch.zeros_like(self.bias))

    def forward(self, x):
        f_out, f_in = (e.sign() * e.abs().sqrt() for e in (self.output_noise, self.input_noise))
        weight = self.weight + self.sigma_weight * torch.outer(f_out, f_in)
        return functional.linear(x, weight, self.bias + self.sigma_bias * f_out)


class Network(nn.Module):
    def __init__(self, settings, observation_size, action_count):
        super().__init__()
        self.settings, self.action_count = settings, action_count
        linear = NoisyLinear if settings.noisy else nn.Linear
        size_pairs = itertools.pairwise([observation_size, *settings.hidden])
        self.hidden = nn.ModuleList(linear(*pair) for pair in size_pairs)
        self.norm = nn.ModuleList(
            map(nn.LayerNorm if settings.layer_norm else nn.Identity, settings.hidden)
        )
        feature_size, atom_count = (
            settings.hidden[-1],
            (settings.distribution and settings.atoms) or 1,
        )
        if settings.dueling:
            self.value = linear(feature_size // 2, atom_count)
            self.advantage = linear(feature_size // 2, action_count * atom_count)
        else:
            self.output = linear(feature_size, action_count * atom_count)
        self.assign_noise()

    def assign_noise(self):
        """Split one noise vector among the layers, in the order of qablate's weight axes."""
        noise = iter(get_fixed_noise(10_000).tolist())
        for name, layer in self.named_modules():
            if isinstance(layer, NoisyLinear):
                sizes = {"input_noise": layer.in_features, "output_noise": layer.out_features}
                for key in sizes if "hidden" in name else reversed(sizes):
                    setattr(layer, key, torch.tensor(list(itertools.islice(noise, sizes[key]))))

    def forward(self, x):
        """[B, K, N]"""
        for layer, norm in zip(self.hidden, self.norm, strict=True):
            x = getattr(functional, self.settings.activation or "relu")(norm(layer(x)))
        if not self.settings.dueling:
            return self.output(x).view(len(x), self.action_count, -1)
        value_features, advantage_features = x.chunk(2, 1)
        advantages = self.advantage(advantage_features).view(len(x), self.action_count, -1)
        return self.value(value_features)[:, None] + advantages - advantages.mean(1, keepdim=True)

    def get_arrays(self):
        """Views of the parameters, with the keys and layouts of weights.npz."""
        arrays = {}
        for name, parameter in self.named_parameters():
            key = f"q.sigma.{name.replace('sigma_', '')}" if "sigma" in name else f"q.{name}"
            arrays[key] = parameter.data.numpy().T if "hidden" in name else parameter.data.numpy()
        return arrays


class ReferenceDQN:
    def __init__(self, settings, observation_size, action_count, weights):
        self.settings, self.online = settings, Network(settings, observation_size, action_count)
        for key, array in self.online.get_arrays().items():
            array[...] = weights[key]
        self.target = copy.deepcopy(self.online)
        options = {"eps": settings.optimizer_eps} if settings.optimizer != "sgd" else {}
        if settings.weight_decay is not None:
            options["weight_decay"] = settings.weight_decay
        optimizer_type = getattr(torch.optim, OPTIMIZERS[settings.optimizer])
        self.optimizer = optimizer_type(self.online.parameters(), settings.learning_rate, **options)
        if settings.distribution == "categorical":
            self.atoms = settings.reward_scale * torch.linspace(
                *settings.value_range, settings.atoms
            )

    def compute_q_values(self, outputs, masks=None):
        is_categorical = self.settings.distribution == "categorical"
        q_values = outputs.softmax(-1) @ self.atoms if is_categorical else outputs.mean(-1)
        return q_values if masks is None else q_values.masked_fill(~masks, -math.inf)

    def update(self, batch, importance_weights=1):
        """Returns the mean loss, the mean Q-value, and the errors that set the priorities."""
        settings, rows = self.settings, torch.arange(len(batch["rewards"]))
        with torch.no_grad():
            rewards, next_outputs = self.compute_backup(batch)
        rewards, discounts = rewards[:, None], batch["discounts"][:, None]
        outputs = self.online(batch["observations"])[rows, batch["choices"]]
        if settings.distribution == "categorical":
            targets = self.project(rewards + discounts * self.atoms, next_outputs)
            errors = losses = functional.cross_entropy(outputs, targets, reduction="none")
        elif settings.distribution == "quantile":
            u = (rewards + discounts * next_outputs)[:, None, :] - outputs[:, :, None]
            levels = (torch.arange(1, settings.atoms + 1)[:, None] - 0.5) / settings.atoms
            criterion = functional.huber_loss if settings.huber else functional.l1_loss
            distances = criterion(u, torch.zeros_like(u), reduction="none")
            errors = losses = ((levels - (u < 0).float()).abs() * distances).mean(2).sum(1)
        else:
            targets = rewards + discounts * next_outputs
            criterion = functional.huber_loss if settings.huber else functional.mse_loss
            losses = criterion(outputs, targets, reduction="none")[:, 0]
            errors = (outputs - targets)[:, 0]
        loss = (importance_weights * losses).mean()
        self.optimizer.zero_grad()
        loss.backward()
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(self.online.parameters(), settings.clip_norm)
        self.optimizer.step()
        for old, new in zip(self.target.parameters(), self.online.parameters(), strict=True):
            old.data.lerp_(new.data, settings.tau)
        return loss.item(), self.compute_q_values(outputs).mean().item(), errors.detach()

    def compute_backup(self, batch):
        """The rewards with any bonuses, and the next values, quantiles or probabilities."""
        settings, rows = self.settings, torch.arange(len(batch["rewards"]))
        outputs, masks = self.target(batch["next_observations"]), batch.get("next_action_masks")
        predictions = outputs.softmax(-1) if settings.distribution == "categorical" else outputs
        if not settings.munchausen:
            selector = self.online(batch["next_observations"]) if settings.double else outputs
            actions = self.compute_q_values(selector, masks).argmax(1)
            return batch["rewards"], predictions[rows, actions]
        tau = settings.munchausen_tau
        q_values = self.compute_q_values(
            self.target(batch["observations"]), batch.get("action_masks")
        )
        log_probs = (q_values / tau).log_softmax(1)[rows, batch["choices"]]
        bonuses = settings.munchausen_alpha * (tau * log_probs).clip(settings.munchausen_clip, 0)
        policy = (self.compute_q_values(outputs, masks) / tau).softmax(1)
        bonuses += batch["discounts"] * tau * torch.special.entr(policy).sum(1)
        return batch["rewards"] + bonuses, torch.einsum("bk,bkn->bn", policy, predictions)

    def project(self, returns, probabilities):
        """Algorithm 1 of Bellemare et al. 2017."""
        low, high, last = self.atoms[0], self.atoms[-1], len(self.atoms) - 1
        positions = (returns.clip(low, high) - low) / (high - low) * last
        lower = positions.floor().clip(max=last - 1)
        result = torch.zeros_like(probabilities)
        result.scatter_add_(1, lower.long(), probabilities * (lower + 1 - positions))
        return result.scatter_add_(1, lower.long() + 1, probabilities * (positions - lower))
