"""Every pair of options of P-DQN and PA-DDPG, against torch.nn and torch.optim."""

import dataclasses
import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from qablate.agents.common.lane_state import copy_lane
from qablate.agents.engine.fallback import track_fallbacks
from qablate.agents.networks import critics
from qablate.agents.networks.torso_frozen import drop_frozen
from qablate.agents.paddpg import PADDPG
from qablate.agents.pdqn import PDQN
from tests.agents import user_networks
from tests.agents.builders import CUDA, create_agent, create_unit_task, update_with_batch
from tests.agents.reference_hybrid import ReferenceAgent, create_network

BATCH_SIZE, IMAGE_SHAPE = 12, (3, 2)
SETTINGS = {
    "hidden": [7, 6, 5],
    "batch_size": BATCH_SIZE,
    "replay_size": BATCH_SIZE,
    "learning_rate": 0.03,
    "actor_learning_rate": 0.02,
    "optimizer_eps": 1e-3,  # otherwise Adam amplifies the rounding error of a zero gradient
    "actor_tau": 0.3,
    "actor_output_sd": 0.3,
    "clip_norm": 1,
}
AGENTS = {
    "paddpg": {},
    "joint": {"critic": "joint"},
    "blocked": {"critic": "joint", "block_false_gradients": True},
    "multipass": {"critic": "multipass"},
    "split": {"critic": "split", "shared_layers": 1},
}
PARAMETER_INDICES = {
    "unequal": ((0, 1), (), (2,)),
    "shared": ((1,), (2, 1), (), (0, 2)),
    "many": tuple((k,) for k in range(9)),
    "many_shared": tuple((k % 3, 3)[: k % 4] for k in range(9)),
}
ENCODERS = {
    "flat": {},
    "conv": {"conv": [{"channels": 3, "kernel_size": 2}]},
    "network": {"network": f"{user_networks.__name__}:MixedTensors"},
}
LEVELS = {
    "agent": list(AGENTS),
    "actions": list(PARAMETER_INDICES),
    "encoder": list(ENCODERS),
    "objective": [None, "indexed", "zero_index_gradients"],
    "has_masks": [False, True],
    "twin_critic": [False, True],
    "policy_delay": [1, 2],
    "target_noise": [0, 0.4],
    "prioritized": [False, True],
    "layer_norm": [False, True],
    "activation": [None, "gelu"],
    "optimizer": ["adam", "adamw"],
    "target_every": [None, 3],
}


def generate_pairwise_cases():
    """Greedily select seeded random cases until each pair of levels occurs in one."""
    rng = random.Random(0)
    levels = [(name, level) for name in LEVELS for level in LEVELS[name]]
    uncovered = {pair for pair in itertools.combinations(levels, 2) if pair[0][0] != pair[1][0]}
    while uncovered:
        candidates = [[(name, rng.choice(LEVELS[name])) for name in LEVELS] for _ in range(100)]
        case = max(
            candidates, key=lambda x: len(uncovered.intersection(itertools.combinations(x, 2)))
        )
        uncovered -= set(itertools.combinations(case, 2))
        yield dict(case)


def create_task(actions, has_masks):
    indices = PARAMETER_INDICES[actions]
    parameter_size = len(set(itertools.chain(*indices)))
    return dataclasses.replace(
        create_unit_task(np.prod(IMAGE_SHAPE), [parameter_size]),
        parameter_sizes=tuple(map(len, indices)),
        parameter_indices=indices if "shared" in actions else None,
        image_shape=IMAGE_SHAPE,
        has_action_mask=has_masks,
    )


def sample_batch(task, actor_output_size):
    batch = {
        "observations": torch.randn(BATCH_SIZE, task.observation_size),
        "choices": torch.randint(task.actions, (BATCH_SIZE,)),
        "parameters": torch.randn(BATCH_SIZE, actor_output_size),
        "rewards": torch.randn(BATCH_SIZE),
        "discounts": 0.9 * (torch.rand(BATCH_SIZE) < 0.8),
        "next_observations": torch.randn(BATCH_SIZE, task.observation_size),
    }
    for name in ["action_masks", "next_action_masks"] * task.has_action_mask:
        batch[name] = torch.rand(BATCH_SIZE, task.actions) < 0.4
        batch[name][torch.arange(BATCH_SIZE), batch["choices"]] = True
    return batch


def create_networks(agent, field):
    return {
        name: create_network(name, copy_lane(getattr(state, field), 0), agent.settings, agent.task)
        for name, state in agent.train_states.items()
    }


def assert_matches_reference(
    monkeypatch, mode, agent, actions, encoder, objective, has_masks, **fields
):
    torch.manual_seed(0)
    task, agent_type = create_task(actions, has_masks), PADDPG if agent == "paddpg" else PDQN
    fields |= SETTINGS | AGENTS[agent] | ENCODERS[encoder]
    fields |= {objective: True} if objective and agent_type is PDQN else {}
    fields |= {} if fields["target_every"] else {"tau": 0.2}
    standard_normal = torch.randn(BATCH_SIZE, agent_type.get_actor_output_size(task))
    with monkeypatch.context() as patch:
        patch.setattr(torch, "randn_like", lambda _: standard_normal)
        patch.setattr(critics, "CHUNK_ACTIVATIONS", 400)  # two chunks with 9 actions
        agent = create_agent(agent_type, task, [0], mode, **fields)
    for state in agent.train_states.values():
        for leaf in drop_frozen((state.online, state.target)):
            leaf += 0.1 * torch.randn(leaf.shape).to(leaf.device)
    online, target = create_networks(agent, "online"), create_networks(agent, "target")
    reference = ReferenceAgent(online, target, agent.settings, task)
    trainable = [x for network in online.values() for x in network.parameters() if x.requires_grad]
    assert agent.parameter_count == sum(map(torch.numel, trainable))

    for _ in range(4):
        batch, importance_weights = sample_batch(task, standard_normal.shape[1]), 1
        if fields["prioritized"]:
            priorities = torch.rand(BATCH_SIZE) + 0.1
            agent.replay.batch_priorities.priorities[0] = priorities
            importance_weights = priorities.min() / priorities  # beta is 1
        update_with_batch(agent, **batch)
        errors = reference.update(batch, standard_normal, importance_weights)
        if fields["prioritized"]:
            actual = agent.replay.batch_priorities.priorities[0]
            np.testing.assert_allclose(actual, errors.abs() ** 0.6, atol=1e-3)
    for field, expected_networks in {"online": online, "target": target}.items():
        for name, network in create_networks(agent, field).items():
            actual, expected = network.state_dict(), expected_networks[name].state_dict()
            torch.testing.assert_close(
                tree_leaves(actual), tree_leaves(expected), rtol=0, atol=1e-4
            )


@pytest.mark.parametrize(
    "case", list(generate_pairwise_cases()), ids=lambda case: "-".join(map(str, case.values()))
)
def test_each_pair_of_options_matches_the_reference(monkeypatch, case):
    assert_matches_reference(monkeypatch, "eager", **case)


@pytest.mark.parametrize("mode", ["compiled", CUDA])
def test_network_and_many_actions_compile_natively_and_match_the_reference(monkeypatch, mode):
    case = {name: levels[-1] for name, levels in LEVELS.items()}
    case |= {"agent": "multipass", "objective": None, "twin_critic": False, "policy_delay": 1}
    with track_fallbacks() as fallback_operations:
        assert_matches_reference(monkeypatch, mode, **case)
    assert not fallback_operations
