"""Builds `Snapshot`s of agents with given value functions."""

from types import SimpleNamespace

import numpy as np
import torch

from qablate.agents.common.value_functions import ValueFunctions
from qablate.experiments.probes.base import Episode, Snapshot
from qablate.task import Task


def make_task(parameter_sizes):
    bound = np.ones(sum(parameter_sizes))
    return Task(-np.ones(1), np.ones(1), np.dtype(np.float32), parameter_sizes, -bound, bound)


def make_episode(states, rewards=0.0, terminated=True, action_index=0):
    observations = np.asarray(states, np.float32).reshape(len(states), -1)
    step_count = len(observations)
    action_indices, parameters = np.full(step_count, action_index), np.zeros((step_count, 0))
    return Episode(
        observations, action_indices, parameters, np.zeros(step_count) + rewards, terminated
    )


def make_snapshot(
    q_values, parameter_sizes, episodes, *, greedy_parameters=0.0, gamma=0.9, final=False, play=None
):
    def compute_parameters(states):
        return torch.zeros(len(states), sum(parameter_sizes)) + torch.tensor(greedy_parameters)

    agent = SimpleNamespace(values=lambda lane: ValueFunctions(compute_parameters, q_values, gamma))
    environment = SimpleNamespace(task=make_task(parameter_sizes))
    return Snapshot(agent, 0, environment, episodes, 7, final, play)
