"""Compares DQN's update with the reference, for each switch and for every pair of switches."""

import dataclasses
import itertools
import random
from unittest import mock

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from qablate.agents.dqn import DQN, DQNSettings
from qablate.agents.dqn.network import QNetwork
from qablate.agents.engine import cuda, program
from qablate.agents.engine.fallback import track_fallbacks
from tests.agents.builders import CUDA, create_agent, create_unit_task, update_with_batch
from tests.agents.dqn.reference import ReferenceDQN, get_fixed_noise
from tests.agents.engine.test_cuda_mapping import create_vmapped_program

OBSERVATION_SIZE, BATCH_SIZE = 5, 24
BASE_SETTINGS = {
    "hidden": [11, 14],
    "batch_size": BATCH_SIZE,
    "learning_rate": 0.01,
    "tau": 0.2,
    "optimizer_eps": 1e-3,  # so that Adam does not amplify the rounding error of a zero gradient
    "atoms": 7,
    "value_range": [-2, 4],
    "noisy_sigma": 0.3,
    "munchausen_tau": 0.2,
    "munchausen_clip": -0.5,
}
SWITCHES = {
    **{name: {name: True} for name in ("double", "dueling", "huber", "prioritized", "noisy")},
    **{name: {name: True} for name in ("munchausen", "layer_norm")},
    **{name: {"distribution": name} for name in ("categorical", "quantile")},
    **{name: {"optimizer": name} for name in ("adamw", "rmsprop", "sgd")},
    "activation": {"activation": "gelu"},
    "weight_decay": {"weight_decay": 0.3},
    "clip_norm": {"clip_norm": 0.1},
    "reward_scale": {"reward_scale": 0.4},
    "bins": {"bins": 3},
    "masks": {},  # these two change the task
    "many_actions": {},
}
REJECTED_PAIRS = [("double", "munchausen"), ("huber", "categorical")]


def are_compatible(first, second):
    is_rejected = (first, second) in REJECTED_PAIRS or (second, first) in REJECTED_PAIRS
    return not is_rejected and SWITCHES[first].keys().isdisjoint(SWITCHES[second])


def sample_covering_sets(seed=0):
    """Random sets of compatible switches, such that each compatible pair is in at least one."""
    rng, sets = random.Random(seed), []
    pairs = [pair for pair in itertools.combinations(SWITCHES, 2) if are_compatible(*pair)]
    while pairs:
        names = list(rng.choice(pairs))
        for name in rng.sample(list(SWITCHES), 13):
            if name not in names and all(are_compatible(name, other) for other in names):
                names.append(name)
        pairs = [pair for pair in pairs if not set(pair) <= set(names)]
        sets.append(names)
    return sets


def merge_settings(names):
    return BASE_SETTINGS | {key: value for name in names for key, value in SWITCHES[name].items()}


def sample_batch(cell_actions, has_masks):
    """Returns a batch for the agent, and the same batch with one mask entry per grid cell."""
    batch = {
        "observations": torch.randn(BATCH_SIZE, OBSERVATION_SIZE),
        "choices": torch.randint(len(cell_actions), (BATCH_SIZE,)),
        "rewards": torch.randn(BATCH_SIZE),
        "discounts": 0.9 * (torch.rand(BATCH_SIZE) < 0.8),
        "next_observations": torch.randn(BATCH_SIZE, OBSERVATION_SIZE),
    }
    masks = {}
    for name in ("action_masks", "next_action_masks") if has_masks else ():
        masks[name] = torch.rand(BATCH_SIZE, cell_actions[-1] + 1) < 0.4
        masks[name][range(BATCH_SIZE), cell_actions[batch["choices"]]] = True
    return batch | masks, batch | {name: mask[:, cell_actions] for name, mask in masks.items()}


def assert_matches_reference(names, mode="eager", **fields):
    torch.manual_seed(0)
    action_count = 260 if "many_actions" in names else 3
    parameter_sizes = [int("bins" in names and k % 3 == 1) for k in range(action_count)]
    cell_actions = torch.arange(action_count).repeat_interleave(3 ** torch.tensor(parameter_sizes))
    task = create_unit_task(OBSERVATION_SIZE, parameter_sizes)
    task = dataclasses.replace(task, has_action_mask="masks" in names)

    def sample_normal(*shape, generator=None, original=torch.randn):
        return original(*shape, generator=generator) if generator else get_fixed_noise(*shape)

    with mock.patch("torch.randn", sample_normal), track_fallbacks() as fallback_operations:
        agent = create_agent(DQN, task, [0, 1], mode, **merge_settings(names) | fields)
    assert not fallback_operations
    reference = ReferenceDQN(agent.settings, OBSERVATION_SIZE, len(cell_actions), agent.weights(0))
    parameter_count = sum(weight.numel() for weight in reference.online.parameters())
    assert agent.parameter_count == parameter_count
    if "layer_norm" not in names:
        assert DQN.estimate_update_cost(agent.settings, task).parameter_count == parameter_count

    expected_sums, batch_priorities = np.zeros(2), agent.replay.batch_priorities
    for _ in range(4):
        (batch, reference_batch), weights = sample_batch(cell_actions, "masks" in names), 1
        if "prioritized" in names:
            priorities = torch.rand(BATCH_SIZE) + 0.1
            batch_priorities.priorities[0], batch_priorities.beta[0] = priorities, 0.7
            weights = priorities**-0.7 / (priorities**-0.7).max()
        update_with_batch(agent, **batch)
        loss, mean_q, errors = reference.update(reference_batch, weights)
        expected_sums += loss, mean_q / agent.settings.reward_scale
        if "prioritized" in names:
            np.testing.assert_allclose(batch_priorities.priorities[0], errors.abs() ** 0.6, 0, 1e-3)
    for key, expected in reference.online.get_arrays().items():
        np.testing.assert_allclose(agent.weights(0)[key], expected, 0, 3e-5, err_msg=key)
    statistics = agent.statistics(0)
    np.testing.assert_allclose(
        [statistics["loss"], statistics["mean_q"]], expected_sums, 1e-4, 1e-5
    )


@pytest.mark.parametrize("name", SWITCHES)
def test_each_switch_matches_the_reference(name):
    assert_matches_reference([name])


@pytest.mark.parametrize("names", sample_covering_sets(), ids="+".join)
def test_every_compatible_pair_of_switches_matches_the_reference(names):
    assert_matches_reference(names)


def test_quantiles_without_huber_match_the_reference():
    assert_matches_reference(["quantile"], huber=False)


@pytest.mark.parametrize("mode", ["compiled", CUDA])
@pytest.mark.parametrize(
    "names",
    [
        ["double", "dueling", "prioritized", "noisy", "categorical"],
        ["quantile", "munchausen", "masks", "many_actions"],
    ],
    ids="+".join,
)
def test_compiled_updates_stay_native_and_match_the_reference(names, mode):
    assert_matches_reference(names, mode)


def test_the_cuda_graph_matches_the_reference_without_accumulating_by_index(monkeypatch):
    def create_program(graph):
        assert "index_add" not in graph.module.code
        return create_vmapped_program(graph)

    monkeypatch.setattr("qablate.agents.dqn.agent.QNetwork", lambda *x: QNetwork(*x[:3], True))
    monkeypatch.setattr(program, "_create_eager_program", create_program)
    monkeypatch.setattr(cuda, "compile_function", lambda function, _: function)
    assert_matches_reference(["double", "dueling", "noisy", "categorical", "masks", "many_actions"])


@pytest.mark.parametrize("pair", REJECTED_PAIRS, ids="+".join)
def test_an_undefined_pair_is_rejected_by_name(pair):
    with pytest.raises(ValidationError, match=f"{pair[0]}=true .*{pair[1]}"):
        DQNSettings(**merge_settings(pair))
