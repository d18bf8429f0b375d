"""The torso against torch.nn, and the validation of users' modules."""

import dataclasses
import math
import random

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

from qablate.agents.common.cost_model import UpdateCost
from qablate.agents.networks.torso import Torso
from qablate.agents.networks.torso_frozen import drop_frozen, preserve_frozen
from qablate.agents.networks.torso_settings import TorsoSettings
from qablate.errors import SettingError
from tests.agents import user_networks
from tests.agents.builders import create_unit_task

MODULE = user_networks.__name__
CONV = [{"channels": 5, "kernel_size": 3, "stride": 2, "padding": 1}]


def create_torso(shape=(3,), **fields):
    task = create_unit_task(math.prod(shape), [0, 0])
    task = dataclasses.replace(task, image_shape=shape if len(shape) > 1 else None)
    return Torso(TorsoSettings(**fields), task)


def init_weights(torso, seed=0):
    return torso.init_weights(torch.Generator().manual_seed(seed))


def sample_normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape)))


@pytest.mark.parametrize(
    ("name", "activation"),
    {
        "relu": nn.ReLU(),
        "leaky_relu": nn.LeakyReLU(0.01),
        "tanh": nn.Tanh(),
        "elu": nn.ELU(),
        "gelu": nn.GELU(),
        "silu": nn.SiLU(),
    }.items(),
)
def test_hidden_layers_are_linear_then_layer_norm_then_activation(name, activation):
    torso = create_torso(hidden=[6], activation=name, layer_norm=True)
    weights = tree_map(lambda leaf: leaf + sample_normal(*leaf.shape), init_weights(torso))
    linear, norm, observations = nn.Linear(3, 6), nn.LayerNorm(6), sample_normal(4, 3)
    linear.weight.data, linear.bias.data = weights["hidden"][0].weight.T, weights["hidden"][0].bias
    norm.weight.data, norm.bias.data = weights["norm"][0]
    expected = activation(norm(linear(observations)))
    torch.testing.assert_close(torso.apply(weights, observations), expected)


@pytest.mark.parametrize(
    ("shape", "channels_first", "convert_to_channels_first"),
    [
        ((6, 7), None, lambda x: x[:, None]),
        ((6, 7, 2), None, lambda x: x.permute(0, 3, 1, 2)),
        ((6, 6, 9), None, lambda x: x.permute(0, 3, 1, 2)),
        ((2, 6, 7), None, lambda x: x),
        ((9, 6, 6), True, lambda x: x),
        ((4, 6, 7), False, lambda x: x.permute(0, 3, 1, 2)),
        ((2, 6, 7, 3), None, lambda x: x.permute(0, 1, 4, 2, 3).flatten(1, 2)),
        ((2, 3, 6, 7), None, lambda x: x.flatten(1, 2)),
    ],
)
def test_conv_finds_the_channel_axis(shape, channels_first, convert_to_channels_first):
    torso = create_torso(shape, conv=CONV, hidden=[], channels_first=channels_first)
    weights, observations = init_weights(torso), sample_normal(2, *shape)
    images = convert_to_channels_first(observations)
    conv = nn.Conv2d(images.shape[1], 5, 3, stride=2, padding=1)
    conv.load_state_dict(weights["conv"][0]._asdict())
    expected = conv(images).relu().flatten(1)
    torch.testing.assert_close(torso.apply(weights, observations.flatten(1)), expected)
    assert torso.output_size == expected.shape[1]


def test_module_is_seeded_without_changing_the_global_rngs():
    def draw_from_global_rngs():
        return torch.rand(()).item(), np.random.rand(), random.random()

    def seed_global_rngs():
        torch.manual_seed(5), np.random.seed(5), random.seed(5)

    seed_global_rngs()
    expected_draws = draw_from_global_rngs()
    seed_global_rngs()
    torso = create_torso(network=f"{MODULE}:MixedTensors")
    first = init_weights(torso, seed=1)
    assert draw_from_global_rngs() == expected_draws
    torch.testing.assert_close(init_weights(torso, seed=1), first, rtol=0, atol=0)
    other = init_weights(torso, seed=2)
    assert not any(map(torch.equal, tree_leaves(first), tree_leaves(other), strict=True))


def test_module_gradients_match_autograd_with_tied_frozen_and_lazy_parameters():
    torso, observations = create_torso(network=f"{MODULE}:MixedTensors"), sample_normal(5, 3)
    weights, module = init_weights(torso), user_networks.MixedTensors((3,))
    module.load_state_dict(weights["network"] | weights["frozen"], strict=False)
    module(observations.clone()).square().sum().backward()
    gradients = torch.func.grad(lambda w: torso.apply(w, observations).square().sum())(weights)
    expected = {name: x.grad for name, x in module.named_parameters() if x.requires_grad}
    torch.testing.assert_close(gradients["network"], expected)
    assert not any(gradient.any() for gradient in gradients["frozen"].values())
    assert torch.equal(observations, sample_normal(5, 3))
    assert sum(map(torch.numel, drop_frozen(weights))) == (3 + 1) * 4 + (4 + 1) * 4 + 4
    decayed = preserve_frozen(tree_map(torch.zeros_like, weights), weights)
    torch.testing.assert_close(decayed["frozen"], weights["frozen"], rtol=0, atol=0)
    assert not any(leaf.any() for leaf in decayed["network"].values())


def test_dropout_is_enabled_only_in_training():
    torso = create_torso(network=f"{MODULE}:Mlp", network_kwargs={"sizes": [64], "dropout": 0.5})
    weights, observations = init_weights(torso), sample_normal(4, 3)
    expected = nn.functional.linear(observations, *weights["network"].values()).relu()
    training_features = torso.apply(weights, observations, is_training=True)
    ratios = (training_features / expected)[expected > 0]
    assert torso.is_stochastic
    assert set(ratios.round().tolist()) == {0, 2}
    torch.testing.assert_close(torso.apply(weights, observations), expected)


def test_module_and_builtin_layers_have_the_same_cost():
    module = create_torso(network=f"{MODULE}:Mlp", network_kwargs={"sizes": [7, 5]})
    assert not module.is_stochastic
    for torso in (module, create_torso(hidden=[7, 5])):
        cost = UpdateCost.from_torso(torso, output_size=2, forward_passes=2)
        assert (cost.parameter_count, cost.multiply_add_count) == (80, 4 * 66 - 21)


@pytest.mark.parametrize(
    ("defect", "message"),
    [
        ("batch_norm", "BatchNorm1d layer `norm`"),
        ("buffer", "modifies `running_mean`"),
        ("counter", "modifies `call_count`"),
        ("noise", "random numbers in evaluation mode"),
        ("python_noise", "numpy or `random`"),
        ("branch", r"user_networks.py, line \d+.*cannot read a tensor.s value"),
        ("unregistered", "ModuleList"),
        ("squeeze", r"shape \(1, features\), got \(4,\)"),
        ("tuple", "got tuple"),
        ("batch_mean", "independently"),
        ("size", r"failed on observations of shape \(3,\).*user_networks.py, line \d+"),
    ],
)
def test_unsupported_module_is_rejected_by_name(defect, message):
    with pytest.raises(SettingError, match=f"network: Defective .*{message}"):
        create_torso(network=f"{MODULE}:Defective", network_kwargs={"defect": defect})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"network": "Mlp"}, "module:Class, got Mlp"),
        ({"network": "missing_module:Mlp"}, "no module named missing_module"),
        ({"network": f"{MODULE}:MLP"}, "did you mean Mlp"),
        ({"network": "pathlib:Path"}, "subclass of torch.nn.Module"),
        ({"network": f"{MODULE}:Mlp", "network_kwargs": {"size": 3}}, "network_kwargs: .*'size'"),
        ({"network": f"{MODULE}:Mlp", "layer_norm": True}, "layer_norm: has no effect"),
        ({"network": f"{MODULE}:Mlp", "conv": CONV}, "mutually exclusive"),
        ({"network_kwargs": {"size": 3}}, "requires network"),
        ({"hidden": []}, "at least 1 item"),
        ({"conv": CONV}, r"2 to 4 axes, got shape \(3,\)"),
        ({"conv": [{"channels": 1, "kernel_size": 5}], "shape": (4, 6)}, "height 4 and width 6"),
    ],
)
def test_invalid_settings_name_the_cause(fields, message):
    with pytest.raises((SettingError, ValidationError), match=message):
        create_torso(**fields)
