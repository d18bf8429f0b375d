"""Three architectures for Q_k(s, x), the value of action k with parameters x (Bester et al. 2019).

`observations` [B, O] and `parameters` [B, P] are scaled. The torso's encoder receives only the
observation, so neither it nor its dropout can carry one action's parameters to another's value.
H is the size of a hidden layer, and M the largest parameter count of any action.
"""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from qablate.agents.networks.action_parameters import ActionBlocks, create_index_table
from qablate.agents.networks.mlp import (
    Layer,
    Weights,
    apply_output_layer,
    init_hidden_layers,
    init_output_layer,
    one_hot,
)
from qablate.agents.networks.torso import Torso
from qablate.agents.networks.torso_layers import init_layer_norm
from qablate.task import Task

MAX_ONE_HOT_ACTIONS = 8  # up to this many actions, a one-hot product is faster than indexing
CHUNK_ACTIVATIONS = 2**17  # per layer; a chunk of this size stays in the CPU's L2 cache
MAX_CHUNK_COUNT = 64  # chunks are unrolled in the trace, so this bounds the compile time


class Critic:
    """A network with one output per action, whose inputs are the features and all parameters."""

    is_multi_pass = True  # whether the actor's objective applies the same layers once per action

    def __init__(
        self, task: Task, torso: Torso, shared_layers: int = 0, use_chunks: bool = True
    ) -> None:
        self.task, self.torso, self.shared_layers = task, torso, shared_layers
        self.parameter_blocks = self._weight_blocks = ActionBlocks(create_index_table(task))
        self._has_many_actions = task.actions > MAX_ONE_HOT_ACTIONS
        self._use_chunks = use_chunks and self._has_many_actions and self.is_multi_pass

    def init_weights(self, generator: torch.Generator, output_std: float | None) -> Weights:
        weights = self.torso.init_weights(generator, self.task.parameter_size)
        return weights | {"output": self._init_output_layer(generator, output_std)}

    def compute_q_values(
        self, weights: Weights, observations: Tensor, parameters: Tensor, is_training: bool = False
    ) -> Tensor:
        """[B, K]: the value of every action."""
        features = self.torso.apply_with_actions(weights, observations, parameters, is_training)
        return apply_output_layer(weights["output"], features)

    def compute_q_taken(
        self, weights: Weights, observations: Tensor, parameters: Tensor, action_indices: Tensor
    ) -> Tensor:
        """[B]: the value of each of `action_indices`, in training mode."""
        features = self.torso.apply_with_actions(weights, observations, parameters, True)
        if self._has_many_actions:
            return _apply_unit_per_row(_select_actions(weights["output"], action_indices), features)
        return _select_values(apply_output_layer(weights["output"], features), action_indices)

    def compute_q_sum(
        self, weights: Weights, observations: Tensor, parameters: Tensor, action_weights: Tensor
    ) -> Tensor:
        """[B]: the sum of the Q-values times `action_weights`, [K] or [B, K], in training mode."""
        q_values = self.compute_q_values(weights, observations, parameters, is_training=True)
        return (action_weights * q_values).sum(-1)

    def map_chunks(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        """Return `function(*batches)`, for a row-wise function that evaluates all K actions.

        If that stores activations [B, K, H] that exceed the cache, it runs on chunks of rows.
        """
        sizes = self.torso.hidden_layers.sizes
        activation_count = len(batches[0]) * self.task.actions * max(sizes)
        chunk_count = min(math.ceil(activation_count / CHUNK_ACTIVATIONS), MAX_CHUNK_COUNT)
        if not self._use_chunks or chunk_count == 1 or len(sizes) == 1:  # one layer stores none
            return function(*batches)
        return torch.cat(list(map(function, *(x.chunk(chunk_count) for x in batches), strict=True)))

    def _init_output_layer(self, generator: torch.Generator, std: float | None) -> Layer:
        return init_output_layer(self.torso.output_size, self.task.actions, generator, std)

    def _get_parameter_weight(self, weights: Weights) -> Tensor:
        """The rows of the first layer that multiply the parameters."""
        return weights["hidden"][0].weight[self.torso.encoder.output_size :]

    def _project_parameters(self, weights: Weights, parameters: Tensor) -> Tensor:
        """[B, K, H]: the first layer's term for the parameters of each action."""
        blocks = self.parameter_blocks.split_columns(parameters)
        weight = self._weight_blocks.split_rows(self._get_parameter_weight(weights))
        return (blocks[..., None] * weight).sum(2)

    def _project_selected_parameters(
        self, weights: Weights, parameters: Tensor, action_indices: Tensor
    ) -> Tensor:
        """[B, H]: the first layer's term for the parameters of each of `action_indices`."""
        block = self.parameter_blocks.select_columns(parameters, action_indices)
        weight = self._weight_blocks.select_rows(
            self._get_parameter_weight(weights), action_indices
        )
        return (block[..., None] * weight).sum(1)

    def _apply_multi_pass(
        self, weights: Weights, shared_term: Tensor, parameters: Tensor
    ) -> Tensor:
        """[B, K]: output k of pass k, which adds action k's term to `shared_term` [B, H]."""
        pre_activation = shared_term[:, None] + self._project_parameters(weights, parameters)
        return _apply_unit_per_row(weights["output"], self._apply_hidden(weights, pre_activation))

    def _apply_hidden(self, weights: Weights, first_pre_activation: Tensor) -> Tensor:
        layers = self.torso.hidden_layers
        return layers.apply(weights, layers.activate(weights, 0, first_pre_activation), start=1)


class JointCritic(Critic):
    """P-DQN: one forward pass, in which every Q-value depends on the parameters of all actions."""

    is_multi_pass = False

    def compute_q_sum(
        self, weights: Weights, observations: Tensor, parameters: Tensor, action_weights: Tensor
    ) -> Tensor:
        if not self._has_many_actions:
            return super().compute_q_sum(weights, observations, parameters, action_weights)
        features = self.torso.apply_with_actions(weights, observations, parameters, True)
        summed_unit = Layer(*(action_weights @ leaf for leaf in weights["output"]))
        return _apply_unit_per_row(summed_unit, features)


class BlockedJointCritic(Critic):
    """Has the values of `JointCritic`, but each term of the sum has only its own gradient."""

    def compute_q_sum(
        self, weights: Weights, observations: Tensor, parameters: Tensor, action_weights: Tensor
    ) -> Tensor:
        first_layer, detached = weights["hidden"][0], parameters.detach()
        features = self.torso.encoder.apply(weights, observations, is_training=True)
        shared_term = torch.cat([features, detached], -1) @ first_layer.weight + first_layer.bias
        q_values = self._apply_multi_pass(weights, shared_term, parameters - detached)
        return (action_weights * q_values).sum(-1)


class MultiPassCritic(Critic):
    """MP-DQN: the same network, run once per action with the other actions' parameters zeroed."""

    def compute_q_values(
        self, weights: Weights, observations: Tensor, parameters: Tensor, is_training: bool = False
    ) -> Tensor:
        shared_term = self._project_observations(weights, observations, is_training)
        return self._apply_multi_pass(weights, shared_term, parameters)

    def compute_q_taken(
        self, weights: Weights, observations: Tensor, parameters: Tensor, action_indices: Tensor
    ) -> Tensor:
        if not self._has_many_actions:
            usage = self.parameter_blocks.compute_usage(action_indices, self.task.parameter_size)
            return super().compute_q_taken(
                weights, observations, parameters * usage, action_indices
            )
        shared_term = self._project_observations(weights, observations, is_training=True)
        parameter_term = self._project_selected_parameters(weights, parameters, action_indices)
        features = self._apply_hidden(weights, shared_term + parameter_term)
        return _apply_unit_per_row(_select_actions(weights["output"], action_indices), features)

    def _project_observations(
        self, weights: Weights, observations: Tensor, is_training: bool
    ) -> Tensor:
        """[B, H]: the first layer's term that all passes share."""
        first_layer = weights["hidden"][0]
        features = self.torso.encoder.apply(weights, observations, is_training)
        return features @ first_layer.weight[: features.shape[1]] + first_layer.bias


class SplitCritic(Critic):
    """SP-DQN: one network per action, after `shared_layers` layers that encode the observation.

    The K first layers are "state" [features, K * H] and "parameters" [sum of parameter sizes, H].
    The leaves of "hidden", which are the later layers, "norm" and "output" have a leading axis K.
    """

    is_multi_pass = False

    def __init__(
        self, task: Task, torso: Torso, shared_layers: int = 0, use_chunks: bool = True
    ) -> None:
        super().__init__(task, torso, shared_layers, use_chunks)
        self._weight_blocks = ActionBlocks.from_sizes(task.parameter_sizes)
        layers = torso.hidden_layers
        self._shared = dataclasses.replace(layers, sizes=layers.sizes[:shared_layers])
        self._heads = dataclasses.replace(layers, sizes=layers.sizes[shared_layers:])

    def init_weights(self, generator: torch.Generator, output_std: float | None) -> Weights:
        task, encoder, head_sizes = self.task, self.torso.encoder, self._heads.sizes
        weights = encoder.init_weights(generator)
        shared = self._shared.init_weights(encoder.output_size, generator)
        feature_size = [encoder.output_size, *self._shared.sizes][-1]
        heads = [
            init_hidden_layers([feature_size + size, *head_sizes], generator)
            for size in task.parameter_sizes
        ]
        first_layers, *later_layers = zip(*heads, strict=True)
        weights |= {
            "shared": shared["hidden"],
            "state": Layer(
                torch.cat([layer.weight[:feature_size] for layer in first_layers], 1),
                torch.cat([layer.bias for layer in first_layers]),
            ),
            "parameters": torch.cat([layer.weight[feature_size:] for layer in first_layers]),
            "hidden": [
                Layer(*map(torch.stack, zip(*layers, strict=True))) for layers in later_layers
            ],
            "output": self._init_output_layer(generator, output_std),
        }
        if self._heads.layer_norm:
            weights["shared_norm"] = shared["norm"]
            weights["norm"] = [init_layer_norm(task.actions, size) for size in head_sizes]
        return weights

    def compute_q_values(
        self, weights: Weights, observations: Tensor, parameters: Tensor, is_training: bool = False
    ) -> Tensor:
        features = self._encode_observations(weights, observations, is_training)
        state_terms = features @ weights["state"].weight + weights["state"].bias
        parameter_terms = self._project_parameters(weights, parameters)
        return self._apply_heads(weights, state_terms.view_as(parameter_terms) + parameter_terms)

    def compute_q_taken(
        self, weights: Weights, observations: Tensor, parameters: Tensor, action_indices: Tensor
    ) -> Tensor:
        if not self._has_many_actions:
            q_values = self.compute_q_values(weights, observations, parameters, is_training=True)
            return _select_values(q_values, action_indices)
        state_layers = Layer(
            weights["state"].weight.unflatten(1, (self.task.actions, -1)).transpose(0, 1),
            weights["state"].bias.unflatten(0, (self.task.actions, -1)),
        )
        heads = {key: weights[key] for key in ("hidden", "norm", "output") if key in weights}
        heads, state_layers = _select_actions((heads, state_layers), action_indices)
        features = self._encode_observations(weights, observations, is_training=True)
        state_term = (features[..., None] * state_layers.weight).sum(1) + state_layers.bias
        parameter_term = self._project_selected_parameters(weights, parameters, action_indices)
        return self._apply_heads(heads, (state_term + parameter_term)[None])[0]

    def _get_parameter_weight(self, weights: Weights) -> Tensor:
        return weights["parameters"]

    def _encode_observations(
        self, weights: Weights, observations: Tensor, is_training: bool
    ) -> Tensor:
        features = self.torso.encoder.apply(weights, observations, is_training)
        shared = {"hidden": weights["shared"], "norm": weights.get("shared_norm")}
        return self._shared.apply(shared, features)

    def _apply_heads(self, weights: Weights, first_pre_activation: Tensor) -> Tensor:
        """[B, K]: apply head k to `first_pre_activation[:, k]`, of shape [B, K, H]."""
        x = self._heads.activate(weights, 0, first_pre_activation)
        for index, layer in enumerate(weights["hidden"], start=1):
            x = (x.transpose(0, 1) @ layer.weight).transpose(0, 1) + layer.bias
            x = self._heads.activate(weights, index, x)
        return _apply_unit_per_row(weights["output"], x)


CRITIC_TYPES = {"joint": JointCritic, "multipass": MultiPassCritic, "split": SplitCritic}


def _select_values(q_values: Tensor, action_indices: Tensor) -> Tensor:
    return (q_values * one_hot(action_indices, q_values.shape[1])).sum(-1)


def _select_actions[Tree](weights: Tree, action_indices: Tensor) -> Tree:
    """Index the leading axis K of each leaf of `weights` with `action_indices` [B]."""
    return tree_map(lambda leaf: leaf.index_select(0, action_indices), weights)


def _apply_unit_per_row(layer: Layer, features: Tensor) -> Tensor:
    """[..., N]: output unit n of `layer`, applied to row n of `features` [..., N, H]."""
    return (features * layer.weight).sum(-1) + layer.bias
