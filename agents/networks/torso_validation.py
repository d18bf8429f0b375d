"""Rejects a user's module whose behavior a traced, pure function cannot reproduce."""

import copy
import inspect
import pickle
import random
import traceback
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_flatten

from qablate.agents.engine.tracing import record_operations, run_graph
from qablate.agents.networks.global_rngs import fork_global_rngs
from qablate.agents.networks.torso_module import ModuleEncoder, ModuleFactory, extract_weights
from qablate.errors import InputError, SettingError

BATCH_SIZE = 3

_validated_factories: set[tuple[Any, ...]] = set()


def validate_module(factory: ModuleFactory) -> None:
    """Raise a SettingError that names the unsupported layer, tensor or call."""
    key = (factory.network_type, factory.observation_shape, repr(factory.kwargs))
    if key in _validated_factories:
        return
    _check_signature(factory)
    try:
        with fork_global_rngs(0):
            module = factory.create_module(seed=1)
            observations = torch.rand(BATCH_SIZE, *factory.observation_shape)
            _check_layers(module)
            _check_purity(module, observations)
            _check_outputs(module, observations)
            _check_trace(ModuleEncoder(factory), module, observations)
    except SettingError:
        raise
    except Exception as error:
        raise SettingError("network", _describe_failure(factory, error)) from error
    _validated_factories.add(key)


def _check_signature(factory: ModuleFactory) -> None:
    try:
        inspect.signature(factory.network_type).bind(factory.observation_shape, **factory.kwargs)
    except TypeError as error:
        raise SettingError(
            "network_kwargs" if factory.kwargs else "network",
            f"cannot call {factory.network_type.__name__}(observation_shape, **network_kwargs) "
            f"with network_kwargs={factory.kwargs}: {error}",
        ) from None


def _check_layers(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, _BatchNorm):
            _reject(
                module,
                f"has the {type(layer).__name__} layer `{name}`, which depends on batch "
                "statistics; use torch.nn.LayerNorm or torch.nn.GroupNorm",
            )
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and parameter.dtype != torch.float32:
            _reject(module, f"must have float32 parameters, but `{name}` is {parameter.dtype}")


def _check_purity(module: nn.Module, observations: Tensor) -> None:
    """`forward` may change no state, except torch's RNG in training mode."""
    for is_training in (True, False):
        module.train(is_training)
        old_state, torch_rng_state = copy.deepcopy(_get_state(module)), torch.get_rng_state()
        other_rng_states = _dump_other_rng_states()
        with torch.no_grad():
            module(observations.clone())
        for name, value in _get_state(module).items():
            if name in old_state and not np.array_equal(value, old_state[name], equal_nan=True):
                _reject(module, f"must not modify its state in `forward`, but modifies `{name}`")
        if other_rng_states != _dump_other_rng_states():
            _reject(module, "samples with numpy or `random` in `forward`; use torch.rand_like")
        if not is_training and not torch.equal(torch_rng_state, torch.get_rng_state()):
            _reject(
                module,
                "draws random numbers in evaluation mode, but greedy actions and targets must be "
                "deterministic; sample only if `self.training` is true",
            )


@torch.no_grad()
def _check_outputs(module: nn.Module, observations: Tensor) -> None:
    outputs = []
    for batch in (observations, observations[:1]):
        output = module(batch.clone())
        shape = tuple(output.shape) if isinstance(output, Tensor) else None
        if shape is None or len(shape) != 2 or shape[0] != len(batch) or not shape[1]:
            _reject(
                module,
                f"must map observations of shape {tuple(batch.shape)} to a tensor of shape "
                f"({len(batch)}, features), got {shape or type(output).__name__}",
            )
        if output.dtype != torch.float32:
            _reject(module, f"must return float32 features, got {output.dtype}")
        outputs.append(output[0])
    if not _is_close(*outputs):
        _reject(module, "must process each observation independently of the rest of its batch")


def _check_trace(encoder: ModuleEncoder, module: nn.Module, observations: Tensor) -> None:
    """A trace of `encoder` on other values must reproduce `module`, which has another seed."""
    leaves, spec = tree_flatten(extract_weights(module))

    def compute_features(observations: Tensor, *leaves: Tensor) -> list[Tensor]:
        return [encoder.apply(spec.unflatten(leaves), observations)]

    def compute_gradients(observations: Tensor, *leaves: Tensor) -> Any:
        def compute_loss(leaves: tuple[Tensor, ...]) -> Tensor:
            return encoder.apply(spec.unflatten(leaves), observations, is_training=True).sum()

        return torch.func.grad(compute_loss)(leaves)

    inputs = [observations.flatten(1), *leaves]
    example_inputs = [torch.rand_like(inputs[0]), *map(torch.clone, leaves)]
    if leaves:
        record_operations(compute_gradients, example_inputs)
    (features,) = run_graph(record_operations(compute_features, example_inputs), inputs)
    if not _is_close(features, module(observations.clone())):
        _reject(
            module,
            "gives other features when traced. Register every layer and random tensor, with "
            "torch.nn.ModuleList or register_buffer, and do not convert tensors to numpy or lists",
        )


def _get_state(module: nn.Module) -> dict[str, Any]:
    """The parameters, buffers and numeric attributes of `module` and its submodules."""
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor.detach().double().numpy() for name, tensor in tensors} | {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, layer in module.named_modules()
        for name, value in vars(layer).items()
        if isinstance(value, int | float)
    }


def _dump_other_rng_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    return torch.allclose(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=True)


def _describe_failure(factory: ModuleFactory, error: Exception) -> str:
    """Name the last line of the module's own source file that `error` passed through."""
    frames = [
        f" ({frame.f_code.co_filename}, line {line_number})"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == factory.network_type.__module__
    ]
    name, location = factory.network_type.__name__, "".join(frames[-1:])
    if isinstance(error, InputError):
        return f"{name} cannot be traced{location}: {error}"
    return (
        f"{name} failed on observations of shape {factory.observation_shape}: "
        f"{type(error).__name__}: {error}{location}"
    )


def _reject(module: nn.Module, problem: str) -> NoReturn:
    raise SettingError("network", f"{type(module).__name__} {problem}")
