"""Creates small agents, and converts weights from the layout of torch.nn."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

from qablate.agents.base import Stack
from qablate.agents.networks.mlp import Layer
from qablate.task import Task

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)
MODES = ["eager", "compiled", CUDA]


def create_unit_task(observation_size, parameter_sizes, dtype=np.float32):
    """All bounds are [-1, 1], so scaling is the identity."""
    high, parameter_high = np.ones(observation_size), np.ones(sum(parameter_sizes))
    return Task(
        -high, high, np.dtype(dtype), tuple(parameter_sizes), -parameter_high, parameter_high
    )


def create_agent(agent_type, task, seeds=(0,), mode="eager", **fields):
    settings = agent_type.settings_type(**fields)
    agent_type.check(settings, task)
    return agent_type(Stack(task, [settings] * len(seeds), list(seeds), mode))


def update_with_batch(agent, **batch):
    """Run one update of lane 0 on `batch`, bypassing replay sampling."""
    for name, values in batch.items():
        getattr(agent.replay.batch, name)[0] = values
    agent._update_program(np.arange(agent.lanes) == 0)


def convert_state_dict(state_dict):
    """Convert {"hidden0.weight": [outputs, inputs], ...} to qablate's pytree of weights."""
    if "action0.output.bias" in state_dict:
        return _convert_split_critic(state_dict)
    hidden = _read_hidden_layers(state_dict, "hidden")
    if "value.bias" in state_dict:
        heads = {name: _read_layer(state_dict, name) for name in ("value", "advantage")}
        return {"hidden": hidden, **heads}
    names = ("output", "action_output", "parameter_output")
    heads = [_read_layer(state_dict, name) for name in names if f"{name}.bias" in state_dict]
    return {"hidden": hidden, "output": _concatenate_layers(heads)}


def _convert_split_critic(state_dict):
    actions = range(sum(key.endswith("output.bias") for key in state_dict))
    heads = [_read_hidden_layers(state_dict, f"action{k}.hidden") for k in actions]
    first_layers, *later_layers = zip(*heads, strict=True)
    shared = _read_hidden_layers(state_dict, "shared")
    feature_size = len(shared[-1].bias) if shared else state_dict["state_size"]
    state_layers = [layer._replace(weight=layer.weight[:feature_size]) for layer in first_layers]
    return {
        "shared": shared,
        "state": _concatenate_layers(state_layers, weight_axis=1),
        "parameters": torch.cat([layer.weight[feature_size:] for layer in first_layers]),
        "hidden": [Layer(*map(torch.stack, zip(*layers, strict=True))) for layers in later_layers],
        "output": _concatenate_layers(
            _read_layer(state_dict, f"action{k}.output") for k in actions
        ),
    }


def _read_layer(state_dict, name):
    return Layer(*(torch.as_tensor(state_dict[f"{name}.{field}"]) for field in Layer._fields))


def _read_hidden_layers(state_dict, prefix):
    layer_count = sum(key.startswith(prefix) and key.endswith("bias") for key in state_dict)
    layers = (_read_layer(state_dict, f"{prefix}{i}") for i in range(layer_count))
    return [Layer(layer.weight.T, layer.bias) for layer in layers]


def _concatenate_layers(layers, weight_axis=0):
    weights, biases = zip(*layers, strict=True)
    return Layer(torch.cat(weights, weight_axis), torch.cat(biases))


def set_weights(stacked_weights, weights):
    """Copy `weights` into lane 0."""
    tree_map(lambda target, source: target[0].copy_(source), stacked_weights, weights)


def assert_weights_close(stacked_weights, expected_weights, tolerance=1e-5):
    def assert_close(actual, expected):
        np.testing.assert_allclose(actual[0].cpu(), expected, rtol=0, atol=tolerance)

    tree_map(assert_close, stacked_weights, expected_weights)
