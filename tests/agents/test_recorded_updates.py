"""Compares the agents' updates with those recorded from the original implementations."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from torch.utils._pytree import tree_map

from qablate.agents.paddpg import PADDPG
from qablate.agents.pdqn import PDQN
from tests.agents.builders import (
    assert_weights_close,
    convert_state_dict,
    create_agent,
    create_unit_task,
    set_weights,
    update_with_batch,
)

CASES = json.loads(gzip.decompress((Path(__file__).parent / "data/updates.json.gz").read_bytes()))
CRITICS = {"pdqn": "joint", "mpdqn": "multipass", "spdqn": "split"}
COMPILED_CASES = [
    "pdqn-goal_zero_index_gradients",
    "mpdqn-goal",
    "spdqn-platform_one_shared_layer",
    "paddpg-goal_two_layers",
]


def create_agent_for_case(name, case, mode):
    hyperparameters, kind = case["hyperparameters"], name.split("-")[0]
    initial_actor = case["initial_weights"]["actor"]
    rules = iter(
        {"constant": bias, "observations": dict(enumerate(row))}
        for row, bias in zip(
            initial_actor["passthrough.weight"], initial_actor["passthrough.bias"], strict=True
        )
    )
    settings = {
        "hidden": case["hidden_sizes"],
        "batch_size": 6,
        "learning_rate": hyperparameters["q_learning_rate"],
        "tau": hyperparameters["q_tau"],
        "reward_scale": 1,
        "initial_policy": [[next(rules) for _ in range(n)] for n in case["parameter_sizes"]],
    } | {key: hyperparameters[key] for key in ("actor_learning_rate", "actor_tau", "clip_norm")}
    if kind in CRITICS:
        settings |= {
            key: hyperparameters[key] for key in ("weighting", "indexed", "zero_index_gradients")
        }
        settings |= {"critic": CRITICS[kind], "shared_layers": case.get("shared_layers", 0)}
    task = create_unit_task(case["state_size"], case["parameter_sizes"])
    return create_agent(PDQN if kind in CRITICS else PADDPG, task, mode=mode, **settings)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, "eager") for name in CASES),
        *((name, "compiled") for name in COMPILED_CASES),
        *(pytest.param(name, "cuda", marks=pytest.mark.cuda) for name in COMPILED_CASES),
    ],
)
def test_three_updates_match_the_recording(name, mode):
    case = CASES[name]
    agent, hyperparameters = create_agent_for_case(name, case, mode), case["hyperparameters"]

    def convert_weights(state_dict):
        return convert_state_dict(state_dict | {"state_size": case["state_size"]})

    for key, state in agent.train_states.items():
        set_weights(state.online, convert_weights(case["initial_weights"][key]))
        set_weights(state.target, convert_weights(case["initial_weights"][f"{key}_target"]))

    for update_count, update in enumerate(case["updates"], start=1):
        batch, recorded = update["batch"], update["intermediate"]
        before = agent.statistics(0)
        update_with_batch(
            agent,
            observations=batch["states"],
            choices=batch.get("actions", 0),
            parameters=np.hstack([batch.get("action_scores", [[]] * 6), batch["parameters"]]),
            rewards=batch["rewards"],
            discounts=hyperparameters["gamma"] * (1 - np.array(batch["terminals"])),
            next_observations=batch["next_states"],
        )
        after = agent.statistics(0)
        assert after["loss"] - before["loss"] == pytest.approx(recorded["q_loss"], abs=1e-5)
        mean_q = np.mean(recorded["q_values"])
        assert after["mean_q"] - before["mean_q"] == pytest.approx(mean_q, abs=1e-5)
        for key, state in agent.train_states.items():
            assert_weights_close(state.online, convert_weights(update["weights_after"][key]))
            assert_weights_close(
                state.target, convert_weights(update["weights_after"][f"{key}_target"])
            )
            # Adam's first step is scale-invariant, so compare the gradients through its mean.
            if update_count == 1:
                norm = recorded[f"{key}_gradient_norm"]
                factor = 0.1 * min(1, hyperparameters["clip_norm"] / norm)
                gradients = convert_weights(recorded[f"{key}_gradients"])
                assert_weights_close(
                    state.optimizer_state.moments[0],
                    tree_map(lambda g, factor=factor: factor * g, gradients),
                    1e-6,
                )
