"""P-DQN and PA-DDPG with every option, written with torch.nn and torch.optim.

Each network is created from one lane's weights, and a critic makes one pass per action.
"""

import torch
from torch import nn

from tests.agents import user_networks

ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "gelu": nn.GELU}
OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def load_parameters(module, weight, bias):
    module.load_state_dict({"weight": weight, "bias": bias})
    return module


def create_linear(weight, bias):
    return load_parameters(nn.Linear(*weight.T.shape), weight, bias)


def create_hidden_layers(layers, norms, activation):
    modules = []
    for index, (weight, bias) in enumerate(layers):
        modules.append(create_linear(weight.T, bias))
        if norms:
            modules.append(load_parameters(nn.LayerNorm(len(bias)), *norms[index]))
        modules.append(activation())
    return nn.Sequential(*modules)


class ChannelLayerNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def create_encoder(weights, shape, activation):
    if "network" in weights:
        module = user_networks.MixedTensors(shape)
        module.load_state_dict(weights["network"] | weights["frozen"], strict=False)
        return module
    if "conv" not in weights:
        return nn.Identity()
    ((weight, bias),) = weights["conv"]
    conv = load_parameters(nn.Conv2d(1, len(bias), weight.shape[-1]), weight, bias)
    norms = [load_parameters(ChannelLayerNorm(len(bias)), *x) for x in weights.get("conv_norm", [])]
    return nn.Sequential(nn.Unflatten(1, (1, *shape)), conv, *norms, activation(), nn.Flatten())


class Network(nn.Module):
    """An actor or, with `actions`, a critic that makes a single pass."""

    def __init__(self, weights, task, activation):
        super().__init__()
        self.encoder = create_encoder(weights, task.observation_shape, activation)
        self.head = create_hidden_layers(weights["hidden"], weights.get("norm"), activation)
        self.head.append(create_linear(*weights["output"]))

    def forward(self, observations, *actions):
        return self.head(torch.cat([self.encoder(observations.clone()), *actions], 1))


class MultiPassCritic(Network):
    def __init__(self, weights, task, activation, is_detached=False):
        super().__init__(weights, task, activation)
        self.usage, self.is_detached = torch.tensor(task.parameter_usage), is_detached

    def forward(self, observations, parameters):
        others = parameters.detach() if self.is_detached else 0
        passes = [
            Network.forward(self, observations, torch.where(usage, parameters, others))[:, k]
            for k, usage in enumerate(self.usage)
        ]
        return torch.stack(passes, 1)


class SplitCritic(nn.Module):
    def __init__(self, weights, task, activation):
        super().__init__()
        self.indices = list(map(list, task.action_parameter_indices))
        self.encoder = nn.Sequential(
            create_encoder(weights, task.observation_shape, activation),
            create_hidden_layers(weights["shared"], weights.get("shared_norm"), activation),
        )
        state_weights, biases = (x.chunk(task.actions, -1) for x in weights["state"])
        self.heads = nn.ModuleList()
        for k, parameter_weight in enumerate(weights["parameters"].split(task.parameter_sizes)):
            layers = [(torch.cat([state_weights[k], parameter_weight]), biases[k])]
            layers += [(weight[k], bias[k]) for weight, bias in weights["hidden"]]
            norms = [(weight[k], bias[k]) for weight, bias in weights.get("norm", [])]
            head = create_hidden_layers(layers, norms, activation)
            self.heads.append(head.append(create_linear(*(x[[k]] for x in weights["output"]))))

    def forward(self, observations, parameters):
        features = self.encoder(observations.clone())
        inputs = [torch.cat([features, parameters[:, indices]], 1) for indices in self.indices]
        return torch.cat([head(x) for head, x in zip(self.heads, inputs, strict=True)], 1)


def create_network(name, weights, settings, task):
    critic = getattr(settings, "critic", None)
    activation = ACTIVATIONS[settings.activation or ("relu" if critic else "leaky_relu")]
    if name == "actor" or not critic:
        return Network(weights, task, activation)
    if critic == "split":
        return SplitCritic(weights, task, activation)
    if critic == "multipass" or settings.block_false_gradients:
        return MultiPassCritic(weights, task, activation, settings.block_false_gradients)
    return Network(weights, task, activation)


class ReferenceAgent:
    """`online` and `target` map the names q, twin_q and actor to modules."""

    def __init__(self, online, target, settings, task):
        self.online, self.target, self.settings, self.task = online, target, settings, task
        self.is_pdqn, self.update_count = hasattr(settings, "critic"), 0
        self.optimizers = {
            name: OPTIMIZERS[settings.optimizer](
                network.parameters(),
                settings.actor_learning_rate if name == "actor" else settings.learning_rate,
                eps=settings.optimizer_eps,
            )
            for name, network in online.items()
        }

    def update(self, batch, standard_normal, importance_weights):
        """Returns the TD errors of the first critic."""
        settings, critic_names = self.settings, [name for name in self.online if name != "actor"]
        with torch.no_grad():
            actions = self.target["actor"](batch["next_observations"])
            if settings.target_noise:
                noise = (settings.target_noise * standard_normal).clamp(-0.5, 0.5)
                actions = (actions + noise).clamp(-1, 1)
            next_values = [self.compute_next_value(name, actions, batch) for name in critic_names]
            targets = batch["rewards"] + batch["discounts"] * torch.stack(next_values).amin(0)
        errors = {}
        for name in critic_names:
            q_values = self.online[name](batch["observations"], batch["parameters"])
            columns = batch["choices"] if self.is_pdqn else 0
            errors[name] = q_values[torch.arange(len(targets)), columns] - targets
            self.minimize_loss(name, (importance_weights * errors[name].square()).mean())

        self.update_count += 1
        trains_actor = self.update_count % settings.policy_delay == 0
        if trains_actor:
            self.update_actor(batch)
            self.update_target("actor", settings.actor_tau)
        for name in critic_names:
            if settings.tau and trains_actor:
                self.update_target(name, settings.tau)
            elif not settings.tau and self.update_count % settings.target_every == 0:
                self.update_target(name, 1.0)
        return errors["q"].detach()

    def compute_next_value(self, name, actions, batch):
        masks = batch.get("next_action_masks")
        q_values = self.target[name](batch["next_observations"], self.mask_scores(actions, masks))
        if self.is_pdqn and masks is not None:
            q_values[~masks] = -torch.inf
        return q_values.amax(1)

    def update_actor(self, batch):
        masks = batch.get("action_masks")
        actions = self.mask_scores(self.online["actor"](batch["observations"]), masks)
        x = actions.detach().requires_grad_()
        q_values = self.online["q"](batch["observations"], x)
        if self.is_pdqn and self.settings.indexed:
            q_values = q_values.gather(1, batch["choices"][:, None])
        elif self.is_pdqn and masks is not None:
            q_values = q_values[masks]
        (gradient,) = torch.autograd.grad(q_values.sum() / len(x), x)
        if self.is_pdqn and self.settings.zero_index_gradients:
            gradient *= torch.tensor(self.task.parameter_usage)[batch["choices"]]
        bound_distance = torch.where(gradient > 0, 1 - x, x + 1).detach() / 2
        self.minimize_loss("actor", -(gradient * bound_distance * actions).sum())

    def mask_scores(self, actions, masks):
        if self.is_pdqn or masks is None:
            return actions
        scores, parameters = actions.split([self.task.actions, self.task.parameter_size], 1)
        return torch.cat([scores.masked_fill(~masks, -1), parameters], 1)

    def minimize_loss(self, name, loss):
        self.optimizers[name].zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.online[name].parameters(), self.settings.clip_norm)
        self.optimizers[name].step()

    def update_target(self, name, tau):
        pairs = zip(self.target[name].parameters(), self.online[name].parameters(), strict=True)
        for old, new in pairs:
            old.data.lerp_(new.data, tau)
