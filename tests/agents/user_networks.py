"""Modules as a user writes them for the `network` setting."""

import math
import random

import numpy as np
import torch
from torch import nn


class Mlp(nn.Module):
    def __init__(self, observation_shape, sizes=(8,), layer_norm=False, dropout=0.0):
        super().__init__()
        layers, input_size = [nn.Flatten()], math.prod(observation_shape)
        for size in sizes:
            layers += [nn.Linear(input_size, size), *[nn.LayerNorm(size)] * layer_norm]
            layers += [nn.ReLU(inplace=True), *[nn.Dropout(dropout)] * bool(dropout)]
            input_size = size
        self.layers = nn.Sequential(*layers)

    def forward(self, observations):
        return self.layers(observations)


class MixedTensors(nn.Module):
    """Has lazy, tied and frozen parameters, and buffers from each global RNG."""

    def __init__(self, observation_shape):
        super().__init__()
        self.lazy, self.first, self.second = nn.LazyLinear(4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.fixed = nn.Linear(4, 4).requires_grad_(False)
        self.register_buffer("permutation", torch.randperm(4))
        self.register_buffer("offset", torch.tensor(np.random.rand(4)).float() + random.random())
        self.register_buffer("lower_bound", torch.tensor([-math.inf, 0, -math.inf, 0]))

    def forward(self, observations):
        observations /= 2
        x = self.first(self.lazy(observations.flatten(1)).tanh())[:, self.permutation]
        return self.second(self.fixed(x + self.offset)).maximum(self.lower_bound)


class Defective(nn.Module):
    """`defect` selects one thing that a trace cannot reproduce."""

    def __init__(self, observation_shape, defect):
        super().__init__()
        self.defect, self.call_count = defect, 0
        self.linear = nn.Linear(observation_shape[0] + (defect == "size"), 4)
        self.unregistered = [nn.Linear(4, 4)]
        self.register_buffer("running_mean", torch.zeros(4))
        if defect == "batch_norm":
            self.norm = nn.BatchNorm1d(4)

    def forward(self, observations):
        x = self.linear(observations)
        match self.defect:
            case "buffer" if self.training:
                self.running_mean += x.detach().mean(0)
            case "counter":
                self.call_count += 1
            case "noise":
                return x + torch.randn_like(x)
            case "python_noise":
                return x + random.random()
            case "branch":
                return x if x.sum() > 0 else -x
            case "unregistered":
                return self.unregistered[0](x)
            case "squeeze":
                return x.squeeze()
            case "tuple":
                return x, x
            case "batch_mean":
                return x - x.mean(0)
        return x
