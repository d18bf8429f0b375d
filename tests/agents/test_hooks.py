"""Mistakes in hooks that would otherwise train silently on wrong targets."""

import dataclasses
import math
import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from qablate.agents.dqn import DQN, MASKED_VALUE, Target
from qablate.agents.dqn.heads import ScalarHead
from qablate.agents.pdqn import PDQN
from qablate.errors import InputError
from tests.agents.builders import create_agent, create_unit_task, update_with_batch

SETTINGS = {"hidden": [4], "batch_size": 6}
TASK = create_unit_task(2, [0, 0, 0])
MASKED_TASK = dataclasses.replace(TASK, has_action_mask=True)


def create_subclass(base, **members):
    return type("Custom", (base,), {"__module__": __name__, **members})


def create_dqn(task=TASK, **members):
    return create_agent(create_subclass(DQN, **members), task, **SETTINGS)


def create_target(**members):
    return {"target_type": create_subclass(Target, **members)}


def create_head(**members):
    return {"head_type": create_subclass(ScalarHead, **members)}


@pytest.mark.parametrize(
    ("members", "received"),
    [
        ({"next_value": lambda _, online, q, batch: q.amax(-1, keepdim=True)}, r"shape \(6, 1\)"),
        ({"next_value": lambda _, online, q, batch: q.max()}, r"shape \(\)"),
        ({"next_value": lambda _, online, q, batch: q.max(-1)}, ".*return_types.max"),
        ({"loss": lambda _, errors: errors.abs().sum()}, r"shape \(\)"),
        (create_target(compute_rewards=lambda _, q, batch: q[:, :1]), r"shape \(6, 1\)"),
        (create_head(compute_losses=lambda _, outputs, target: outputs**2), r"shape \(6, 1\)"),
    ],
)
def test_a_dqn_hook_must_return_one_value_per_transition(members, received):
    with pytest.raises(InputError, match=rf"Custom\..* of shape \(6,\), got {received}"):
        create_dqn(**members)


def test_next_actions_must_be_indices_or_probabilities():
    def select_column(self, online, target, batch):
        return target.argmax(-1, keepdim=True)

    with pytest.raises(InputError, match=r"\(6,\) or \(6, 3\), got shape \(6, 1\)"):
        create_dqn(**create_target(select_next_actions=select_column))


@pytest.mark.parametrize("name", ["next_value", "compute_q_taken", "ascent"])
def test_a_hybrid_hook_must_return_its_documented_shape(name):
    agent_type = create_subclass(PDQN, **{name: lambda *_: torch.zeros(6, 1)})
    with pytest.raises(InputError, match=r"of shape \(6,( 2)?\), got shape \(6, 1\)"):
        create_agent(agent_type, create_unit_task(2, [1, 1]), **SETTINGS)


def increment_count(agent):
    agent.count = getattr(agent, "count", 0) + 1
    return agent.count


def sample_from_attribute(agent):
    return vars(agent).setdefault("rng", np.random.default_rng(0)).normal()


@pytest.mark.parametrize(
    ("get_factor", "state_name"),
    [
        (increment_count, "self.count"),
        (sample_from_attribute, "self.rng"),
        (lambda _: np.random.normal(), "the generator of `numpy.random`"),
        (lambda _: random.random(), "the generator of `random`"),
    ],
)
def test_a_hook_cannot_advance_python_state(get_factor, state_name):
    with pytest.raises(InputError, match=f"traced once, so it must not advance {state_name};"):
        create_dqn(loss=lambda self, errors: get_factor(self) * errors**2)


def select_uniform_policy(self, online, target, batch):
    return torch.full_like(target, 1 / 3)


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"next_value": lambda _, online, q, batch: q.mean(-1)}, "Q-values of -1e"),
        ({"next_value": lambda _, online, q, batch: q.topk(2).values[:, 1]}, "Q-values of -1e"),
        ({"next_value": lambda _, x, q, b: q.logsumexp(-1) - math.log(q.shape[1])}, "their number"),
        (create_target(select_next_actions=select_uniform_policy), "Q-values of -1e"),
        (create_target(compute_rewards=lambda _, q, batch: q.std(-1)), "Q-values of -1e"),
    ],
)
def test_a_target_that_depends_on_invalid_actions_is_rejected(members, problem):
    with pytest.raises(InputError, match=f"must ignore the actions .* {problem}"):
        create_dqn(MASKED_TASK, **members)


def compute_valid_mean(self, online, target, batch):
    self.column_count = target.shape[1]  # assigning the same value in each call is harmless
    return (target * batch.next_action_masks).sum(-1) / (target > MASKED_VALUE).sum(-1)


def compute_biased_maximum(self, online, target, batch):
    return (target + torch.tensor([0, 0, -1.5])).amax(-1)


def compute_noisy_maximum(self, online, target, batch):
    return (target + 1e-6 * torch.randn_like(target)).amax(-1)


def load_mellowmax():
    return runpy.run_path(Path(__file__).parents[2] / "docs/examples/mellowmax.py")["MellowDQN"]


@pytest.mark.parametrize(
    ("agent_type", "expected_value"),
    [
        (create_subclass(DQN, next_value=compute_valid_mean), 1.1),
        (create_subclass(DQN, next_value=compute_biased_maximum), 1),
        (create_subclass(DQN, next_value=compute_noisy_maximum), 1.2),
        (load_mellowmax(), math.log((math.exp(10) + math.exp(12)) / 2) / 10),
    ],
)
def test_a_target_that_ignores_invalid_actions_bootstraps_from_the_rest(agent_type, expected_value):
    agent = create_agent(agent_type, MASKED_TASK, **SETTINGS)
    state = agent.train_states["q"]
    for weights, bias in ((state.online, 0), (state.target, [1, 50, 1.2])):
        weights["output"].weight.zero_()
        weights["output"].bias[0] = torch.tensor(bias)
    update_with_batch(agent, rewards=0, discounts=1, next_action_masks=[True, False, True])
    assert agent.statistics(0)["loss"] == pytest.approx(expected_value**2, rel=1e-4)
