"""A user's `torch.nn.Module` as a pure function of one lane's weights."""

import copy
import pkgutil
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from qablate.agents.networks.global_rngs import fork_global_rngs
from qablate.agents.networks.mlp import Weights
from qablate.agents.networks.torso_frozen import FROZEN
from qablate.agents.networks.torso_layers import LayerCost
from qablate.errors import SettingError, suggest_name


def load_network_type(name: str) -> type[nn.Module]:
    """Import the class `name`, which has the form `module:Class`."""
    module_name, _, class_name = name.partition(":")
    try:
        network_type = pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        raise SettingError(
            "network",
            f"importing {name} failed: no module named {error.name}; put it in the manifest's "
            "directory or the working directory, or add its directory to import_from",
        ) from None
    except AttributeError as error:
        if error.name != class_name:
            raise
        members = vars(error.obj).items()
        hint = suggest_name(class_name, (key for key, value in members if _is_module_type(value)))
        raise SettingError("network", f"{module_name} has no class {class_name}; {hint}") from None
    if not _is_module_type(network_type):
        raise SettingError("network", f"{name} must be a subclass of torch.nn.Module")
    return network_type


@dataclass(frozen=True)
class ModuleFactory:
    network_type: type[nn.Module]
    observation_shape: tuple[int, ...]
    kwargs: dict[str, Any]

    def create_module(self, seed: int) -> nn.Module:
        """A new module in evaluation mode, with any lazy parameters materialized."""
        with fork_global_rngs(seed), torch.no_grad():
            module = self.network_type(self.observation_shape, **copy.deepcopy(self.kwargs))
            module.eval()
            module(torch.zeros(2, *self.observation_shape))
        return module


def extract_weights(module: nn.Module) -> dict[str, Weights]:
    """Copy the tensors of `module`. A tied parameter appears once, under its first name.

    Frozen tensors are stored as float32, because `torch.func.grad` accepts no integer inputs. One
    that is not finite would count as divergence, so it stays a constant of the module, like one
    that float32 cannot represent.
    """
    trainable, frozen = {}, {}
    for name, tensor in _get_tensors(module).items():
        stored = tensor.detach().to(torch.float32, copy=True).contiguous()
        if tensor.requires_grad:
            trainable[name] = stored
        elif stored.isfinite().all() and torch.equal(stored.to(tensor.dtype), tensor):
            frozen[name] = stored
    return {"network": trainable} | ({FROZEN: frozen} if frozen else {})


class ModuleEncoder:
    """Calls one instance of the user's module with the tensors of whichever lane is being traced.

    Attributes:
        output_size: F, the number of features.
        is_stochastic: Whether the module draws random numbers in training mode.
        layer_costs: The costs of the submodules that have their own parameters.
    """

    def __init__(self, factory: ModuleFactory) -> None:
        self._factory, self._module = factory, factory.create_module(seed=0)
        self._dtypes = {name: tensor.dtype for name, tensor in _get_tensors(self._module).items()}
        self.layer_costs: list[LayerCost] = []
        hooks = [child.register_forward_hook(self._record_cost) for child in self._module.modules()]
        observations = torch.zeros(1, *factory.observation_shape)
        with fork_global_rngs(0), torch.no_grad():
            rng_state = torch.get_rng_state()
            self.output_size: int = self._module.train()(observations).shape[1]
            self.is_stochastic = not torch.equal(rng_state, torch.get_rng_state())
        self._modifies_input = observations._version > 0
        for hook in hooks:
            hook.remove()

    def init_weights(self, generator: torch.Generator) -> dict[str, Weights]:
        seed = int(torch.randint(2**62, (), generator=generator))
        return extract_weights(self._factory.create_module(seed))

    def apply(self, weights: Weights, observations: Tensor, is_training: bool = False) -> Tensor:
        """Map `observations` [B, O] to features [B, F]."""
        frozen = {
            name: tensor.detach().to(self._dtypes[name])
            for name, tensor in weights.get(FROZEN, {}).items()
        }
        x = observations.unflatten(1, self._factory.observation_shape)
        self._module.train(is_training)
        return torch.func.functional_call(
            self._module, weights["network"] | frozen, (x.clone() if self._modifies_input else x,)
        )

    def _record_cost(self, module: nn.Module, _: Any, output: Any) -> None:
        """A weight [outputs, ...] is applied once per output position, as in a convolution."""
        if parameters := list(module.parameters(recurse=False)):
            output_size = output.numel() if isinstance(output, Tensor) else 1
            multiply_add_count = sum(
                weight.numel() * max(1, output_size // len(weight))
                for weight in parameters
                if weight.ndim > 1
            )
            parameter_count = sum(map(Tensor.numel, parameters))
            self.layer_costs.append(LayerCost(parameter_count, multiply_add_count, output_size))


def _get_tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict([*module.named_parameters(), *module.named_buffers()])


def _is_module_type(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)
