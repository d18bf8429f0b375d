import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch import nn
from torch.distributions import Categorical, Normal

from qablate.agents.base import Stack
from qablate.agents.engine.modes import select_mode
from qablate.agents.hppo.agent import HPPO
from qablate.agents.hppo.rollout import compute_gae, sample_permutation
from qablate.agents.hppo.settings import HPPOSettings
from qablate.rng import create_rng_state
from qablate.task import Step
from tests.agents.builders import CUDA
from tests.agents.toy_envs import (
    ChainEnv,
    ConstantRewardEnv,
    HybridBanditEnv,
    assert_resumes_bitwise,
    evaluate_agent,
    train_agent,
)

FASTEST_MODE = select_mode("cpu", eager=False)
SMALL_SETTINGS = {"hidden": [32], "rollout_steps": 128, "batch_size": 32, "learning_rate": 3e-3}


def create_hppo(task, seeds=(0,), mode="eager", **settings):
    return HPPO(Stack(task, [HPPOSettings(**SMALL_SETTINGS | settings)] * len(seeds), seeds, mode))


def test_gae_stops_at_episode_ends_and_bootstraps_only_on_truncation():
    rewards, values = np.array([1.0, 2, 3, 4, 5]), np.array([1.0, 1, 1, 1, 1])
    next_values = np.array([2.0, 1000, 4, 8, 16])
    terminated, done = np.array([[0, 1, 0, 0, 0], [0, 1, 0, 1, 0]], bool)
    td_errors = [1, 1, 4, 7, 12]
    actual = compute_gae(rewards, values, next_values, terminated, done, 0.5, 0.5)
    assert actual.tolist() == [
        td_errors[0] + td_errors[1] / 4,
        1,
        td_errors[2] + td_errors[3] / 4,
        7,
        12,
    ]


def test_permutations_are_uniformly_distributed():
    rng_state, permutations = create_rng_state(0), np.zeros((6000, 3), np.int64)
    for permutation in permutations:
        sample_permutation(rng_state, permutation)
    _, counts = np.unique(permutations, axis=0, return_counts=True)
    assert counts == pytest.approx([1000] * 6, rel=0.1)


def create_reference_network(weights, name):
    hidden_weight, output_weight = (
        nn.Parameter(torch.tensor(weights[f"{name}.{layer}.weight"]))
        for layer in ("hidden.0", "output")
    )
    network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, len(output_weight)))
    network[0].weight.data, network[2].weight = hidden_weight.data.T.clone(), output_weight
    nn.init.zeros_(network[0].bias), nn.init.zeros_(network[2].bias)
    return network


@pytest.mark.parametrize("mode", ["eager", FASTEST_MODE, CUDA])
def test_learning_matches_a_torch_nn_reference(mode):
    # With one minibatch per epoch, shuffling has no effect. 25 epochs make the ratios clip.
    options = {"rollout_steps": 32, "epochs": 25, "reward_scale": 2.0}
    agent = create_hppo(HybridBanditEnv.task, mode=mode, **options)
    env = HybridBanditEnv([0])
    active = np.ones(1, bool)
    actor, critic = (
        create_reference_network(agent.weights(0), name) for name in ("actor", "critic")
    )
    log_deviation = nn.Parameter(torch.full([3], 0.5).log())
    groups = [*actor.parameters(), log_deviation], list(critic.parameters())
    optimizer = torch.optim.Adam([*groups[0], *groups[1]], 3e-3, eps=1e-5)

    transitions = []
    for _ in range(32):
        state = env.observations[0] / 50 - 1
        actions = agent.act(env.observations, active)
        step = env.step(actions, active)
        scaled = 2 * (actions.parameters[0] - env.low) / (env.high - env.low) - 1
        transitions.append((state, actions.choices[0], scaled, 2 * step.rewards[0]))
        agent.observe(step, active)
    states, action_indices, parameters, returns = (
        torch.tensor(np.array(column)).float() for column in zip(*transitions, strict=True)
    )

    def evaluate_actions():
        logits, means = actor(states).split(3, 1)
        categorical = Categorical(logits=logits)
        log_densities = Normal(means, log_deviation.exp()).log_prob(parameters)
        parameter_log_prob = (action_indices == 0) * log_densities[:, 0]
        parameter_log_prob += (action_indices == 2) * log_densities[:, 1:].sum(1)
        return categorical.log_prob(action_indices), parameter_log_prob, categorical.entropy()

    with torch.no_grad():
        old_log_probs, advantages = evaluate_actions()[:2], returns - critic(states)[:, 0]
        advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    for _ in range(25):
        *log_probs, entropy = evaluate_actions()
        loss = nn.functional.mse_loss(critic(states)[:, 0], returns) - 0.01 * entropy.mean()
        ratios = [(new - old).exp() for new, old in zip(log_probs, old_log_probs, strict=True)]
        for ratio in ratios:
            loss -= torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
        optimizer.zero_grad()
        loss.backward()
        for group in groups:
            nn.utils.clip_grad_norm_(group, 0.5)
        optimizer.step()

    assert all(((ratio - 1).abs() > 0.2).any() for ratio in ratios)
    expected_weights = {
        "actor.hidden.0.weight": actor[0].weight.T,
        "actor.output.weight": actor[2].weight,
        "actor.log_deviation": log_deviation,
        "critic.hidden.0.bias": critic[0].bias,
        "critic.output.weight": critic[2].weight,
    }
    for name, expected in expected_weights.items():
        assert agent.weights(0)[name] == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_exploration_samples_from_the_policy_and_greedy_evaluation_returns_its_mode():
    initial_policy = [[{"constant": 100, "observations": {0: 2}}], [], [0.001]]
    agent = create_hppo(HybridBanditEnv.task, initial_policy=initial_policy, parameter_noise=0.1)
    weights = agent.weights(0) | {"actor.output.bias": np.log([1, 1, 6, 1, 1, 1], dtype="f")}
    agent.load_weights(0, weights)
    state, active = np.full((1, 1), 50, np.float32), np.ones(1, bool)
    samples = [[array.copy() for array in agent.act(state, active)] for _ in range(1500)]
    action_indices, parameters = (np.concatenate(column) for column in zip(*samples, strict=True))
    assert np.bincount(action_indices) / 1500 == pytest.approx([0.125, 0.125, 0.75], abs=0.03)
    assert parameters.mean(0) == pytest.approx([200, 0.001, -2.5], rel=0.05)
    assert parameters.std(0) == pytest.approx([50, 5e-4, 0.25], rel=0.1)
    greedy = agent.policy(1)(state, active)
    assert greedy.choices[0] == 2
    assert greedy.parameters[0] == pytest.approx([200, 0.001, -2.5], rel=1e-5)


@pytest.mark.parametrize(("terminated", "expected_value"), [(False, 20), (True, 10)])
def test_the_critic_bootstraps_only_on_truncation_and_reports_raw_units(terminated, expected_value):
    options = {"rollout_steps": 4, "batch_size": 4, "epochs": 8, "learning_rate": 0.01}
    agent, active = create_hppo(ConstantRewardEnv.task, gamma=0.5, **options), np.ones(1, bool)
    state = np.zeros((1, 1), np.float32)
    step = Step(state, np.full(1, 10.0), active & terminated, active, ~active, np.ones(1, np.int64))
    q_sums = []
    for _ in range(4 * 25):
        agent.act(state, active)
        agent.observe(step, active)
        q_sums.append(agent.statistics(0)["mean_q"])
    assert (q_sums[-1] - q_sums[-5]) / 8 == pytest.approx(expected_value, rel=0.03)


@pytest.mark.parametrize("env_type", [HybridBanditEnv, ChainEnv])
def test_hppo_learns_a_hybrid_task_and_a_discrete_task(env_type):
    agent = create_hppo(env_type.task, [0, 1], FASTEST_MODE, rollout_steps=32, epochs=4, gamma=0.8)
    train_agent(agent, env_type([0, 1]), 6000)
    assert evaluate_agent(agent, env_type).min() > 0.8


def test_a_run_is_bitwise_identical_in_any_stack_and_across_a_checkpoint():
    def create_stack(seeds):
        return create_hppo(HybridBanditEnv.task, seeds, FASTEST_MODE, rollout_steps=32, epochs=2)

    assert_resumes_bitwise(create_stack, HybridBanditEnv, step_counts=[20, 12, 50, 30])


def test_batch_size_must_divide_rollout_steps():
    with pytest.raises(ValidationError, match="multiple of batch_size=64, got 100"):
        HPPOSettings(rollout_steps=100, batch_size=64)
