"""The part of a network that maps observations to the features that an agent's heads read."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qablate.agents.networks.mlp import Activation, Weights
from qablate.agents.networks.torso_layers import ACTIVATIONS, ConvEncoder, HiddenLayers
from qablate.agents.networks.torso_module import ModuleEncoder, ModuleFactory, load_network_type
from qablate.agents.networks.torso_settings import TorsoSettings
from qablate.agents.networks.torso_validation import validate_module
from qablate.errors import SettingError
from qablate.task import Task


class Torso:
    """An encoder of the observation, which is `conv`, `network` or the identity, and hidden layers.

    Args:
        settings: The agent's settings.
        task: The task whose observations are the input.
        hidden_sizes: The sizes of the hidden layers. The default is `settings.hidden`, or none
            after a `network`.
        activation: The activation function. The default is `settings.activation`, or else ReLU.
        gain: Initial weights are normal with variance gain / fan_in, except those of a `network`.

    Attributes:
        encoder: Maps observations [B, O] to `encoder.output_size` features.
        hidden_layers: The fully connected layers after the encoder.
        output_size: F, the number of features.
        is_stochastic: Whether `apply` draws random numbers if `is_training` is true.

    Raises:
        SettingError: `settings` do not fit `task`, or the `network` is unsupported.
    """

    def __init__(
        self,
        settings: TorsoSettings,
        task: Task,
        hidden_sizes: Sequence[int] | None = None,
        activation: Activation | None = None,
        gain: float = 2.0,
    ) -> None:
        activation = activation or ACTIVATIONS[settings.activation or "relu"]
        self.encoder: ConvEncoder | ModuleEncoder
        if settings.network:
            if hidden_sizes is None:
                _reject_hidden_layer_settings(settings)
                hidden_sizes = []
            network_type = load_network_type(settings.network)
            factory = ModuleFactory(network_type, task.observation_shape, settings.network_kwargs)
            validate_module(factory)
            self.encoder = ModuleEncoder(factory)
        else:
            self.encoder = ConvEncoder(settings, task.observation_shape, activation, gain)
        sizes = settings.hidden if hidden_sizes is None else hidden_sizes
        self.hidden_layers = HiddenLayers(sizes, activation, settings.layer_norm, gain)
        self.output_size = sizes[-1] if sizes else self.encoder.output_size
        self.is_stochastic = self.encoder.is_stochastic

    def init_weights(self, generator: torch.Generator, action_size: int = 0) -> dict[str, Weights]:
        """Return one lane's weights, as a dict to which an agent adds those of its heads.

        In a critic, the first hidden layer has `action_size` inputs after the encoder's features.
        """
        weights, input_size = self.encoder.init_weights(generator), self.encoder.output_size
        return weights | self.hidden_layers.init_weights(input_size + action_size, generator)

    def apply(self, weights: Weights, observations: Tensor, is_training: bool = False) -> Tensor:
        """Map scaled `observations` [B, O] to features [B, F]. `is_training` enables dropout."""
        features = self.encoder.apply(weights, observations, is_training)
        return self.hidden_layers.apply(weights, features)

    def apply_with_actions(
        self, weights: Weights, observations: Tensor, actions: Tensor, is_training: bool = False
    ) -> Tensor:
        """Like `apply`, for a critic with continuous `actions` [B, action_size]."""
        features = self.encoder.apply(weights, observations, is_training)
        return self.hidden_layers.apply(weights, torch.cat([features, actions], -1))


def _reject_hidden_layer_settings(settings: TorsoSettings) -> None:
    for name, default in [("layer_norm", "false"), ("activation", "null")]:
        if getattr(settings, name):
            raise SettingError(
                name,
                f"has no effect, because network={settings.network} replaces this agent's hidden "
                f"layers; set `{name}: {default}`, and put it in the module",
            )
