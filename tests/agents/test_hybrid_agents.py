"""Action masks, shared parameters, users' networks and TD3's options, against known values."""

import numpy as np
import pytest
import torch

from qablate.agents.common import td3
from qablate.agents.common.initial_policy import build_linear_policy
from qablate.agents.common.lane_state import copy_lane
from qablate.agents.common.softmax import find_best_action, sample_softmax
from qablate.agents.hppo.agent import HPPO
from qablate.agents.networks.critics import CRITIC_TYPES
from qablate.agents.networks.torso import Torso
from qablate.agents.paddpg import PADDPG
from qablate.agents.pdqn import PDQN, PDQNSettings
from qablate.agents.qpamdp.agent import QPAMDP
from qablate.agents.single_agent import SingleAgent, create_stacked_agent_type
from qablate.errors import InputError, SettingError
from qablate.rng import create_rng_state
from qablate.task import Task
from tests.agents import user_networks
from tests.agents.builders import create_agent, create_unit_task, update_with_batch
from tests.agents.toy_envs import FLOAT, ToyEnv, assert_resumes_bitwise, evaluate_agent, train_agent

DROPOUT_NETWORK = {
    "network": f"{user_networks.__name__}:Mlp",
    "network_kwargs": {"sizes": [16], "layer_norm": True, "dropout": 0.3},
}
REPLAY_SETTINGS = {"hidden": [32], "batch_size": 32, "learning_starts": 64, "replay_size": 1000}
ALL_ACTIVE = np.ones(1, bool)


class MaskedSharedEnv(ToyEnv):
    """Two steps. Action 1 shares parameter 1 with action 0, and is valid only in state 0.

    Action 0 is valid only in state 1, where it gives 1 at best. In state 0, action 1 gives 2 at
    best, so the optimal return is 3. An invalid action is an error.
    """

    task = Task(
        np.zeros(1),
        np.ones(1),
        FLOAT,
        (1, 2, 0),
        -np.ones(2),
        np.ones(2),
        parameter_indices=((1,), (1, 0), ()),
        has_action_mask=True,
    )

    def sample_state(self, rng):
        return 0

    def compute_action_masks(self, observations):
        return np.array([[state == 1, state == 0, True] for state in observations[:, 0]])

    def compute_transition(self, state, action_index, parameters):
        assert self.compute_action_masks(np.array([[state]]))[0, action_index]
        errors = np.square(parameters.clip(-1, 1) - [-0.5, 0.5]) / 2
        return 1, [1 - errors[1], 2 - errors.sum(), 0][action_index], state == 1


@pytest.mark.parametrize(
    ("agent_type", "step_count", "settings"),
    [
        (PDQN, 500, {"twin_critic": True, "policy_delay": 2, "target_noise": 0.1}),
        (PADDPG, 500, {"prioritized": True}),
        (HPPO, 1500, {"hidden": [16], "rollout_steps": 64, "epochs": 8, "learning_rate": 0.01}),
        (QPAMDP, 3000, {"initial_episodes": 200, "relearning_episodes": 100, "rollouts": 20}),
    ],
)
def test_agent_learns_a_task_with_masks_and_shared_parameters(agent_type, step_count, settings):
    if agent_type in (PDQN, PADDPG):
        rates = {"learning_rate": 0.01, "actor_learning_rate": 0.003, "tau": 0.2, "actor_tau": 0.2}
        settings = REPLAY_SETTINGS | rates | settings
    agent = create_agent(agent_type, MaskedSharedEnv.task, mode="compiled", gamma=0.5, **settings)
    train_agent(agent, MaskedSharedEnv([0]), step_count)
    assert evaluate_agent(agent, MaskedSharedEnv, 1)[0] > 2.85  # the initial parameters give 2.625
    if agent_type is PDQN:
        values, observations = agent.values(0), torch.tensor([[0.0], [1.0]])
        q_values = values.q_values(observations, values.parameters(observations))
        actual = q_values[[0, 0, 1, 1], [1, 2, 0, 2]].tolist()
        assert actual == pytest.approx([2.5, 0.5, 1, 0], abs=0.15)


@pytest.mark.parametrize(
    ("agent_type", "settings"),
    [
        (PDQN, {"twin_critic": True, "policy_delay": 3, "target_noise": 0.2, "prioritized": True}),
        (
            HPPO,
            {
                "rollout_steps": 4,
                "epochs": 2,
                "learning_rate": {"start": 0.01, "end": 0.001, "steps": 9},
            },
        ),
    ],
)
def test_run_with_dropout_and_masks_is_bitwise_identical_across_stacks(agent_type, settings):
    settings = settings | DROPOUT_NETWORK | {"hidden": [4], "batch_size": 4}
    settings |= {"learning_starts": 4, "replay_size": 8} if agent_type is PDQN else {}

    def create_stack(seeds):
        return create_agent(agent_type, MaskedSharedEnv.task, seeds, **settings)

    assert_resumes_bitwise(create_stack, MaskedSharedEnv, step_counts=[7, 6])


def test_dropout_affects_the_loss_but_not_the_targets():
    class ScaledPDQN(PDQN):
        def compute_q_taken(self, weights, observations, batch):
            return batch.choices * super().compute_q_taken(weights, observations, batch)

    rates = {"learning_rate": 1e-30, "actor_learning_rate": 1e-30, "tau": 1, "actor_tau": 1}
    settings = REPLAY_SETTINGS | DROPOUT_NETWORK | rates | {"actor_output_sd": 1}
    agent = create_agent(ScaledPDQN, create_unit_task(2, [1, 1]), **settings)

    def compute_loss(action_index):
        agent.metric_sums.zero_()
        update_with_batch(
            agent, observations=1, next_observations=1, discounts=1, choices=action_index
        )
        return agent.statistics(0)["loss"]

    assert compute_loss(0) == pytest.approx(compute_loss(0), rel=1e-6)  # the squared TD target
    assert compute_loss(1) != pytest.approx(compute_loss(1), rel=1e-3)


@pytest.mark.parametrize("critic_name", CRITIC_TYPES)
@pytest.mark.parametrize("settings", [{"layer_norm": True}, DROPOUT_NETWORK])
def test_only_the_joint_critic_has_gradients_for_unused_parameters(critic_name, settings):
    task, generator = MaskedSharedEnv.task, torch.Generator().manual_seed(0)
    critic = CRITIC_TYPES[critic_name](task, Torso(PDQNSettings(**settings), task, [32, 16]))
    weights, observations = critic.init_weights(generator, None), torch.tensor([[0.3], [0.8]])
    jacobian = torch.autograd.functional.jacobian(
        lambda x: critic.compute_q_values(weights, observations, x, is_training=True),
        torch.rand(2, 2, generator=generator),
    )
    expected = task.parameter_usage | (critic_name == "joint")
    np.testing.assert_array_equal(jacobian.abs().sum((0, 2)) > 0, expected)


def test_hooks_keep_their_signatures_with_masks_and_td3():
    class OverridingPDQN(PDQN):
        def activation(self, x):
            return 0 * x

        def compute_actor_output(self, actor_weights, scaling, raw_observations):
            return super().compute_actor_output(actor_weights, scaling, raw_observations) / 2

        def next_value(self, weights, observations, emitted):
            return 2 * super().next_value(weights, observations, emitted)

        def ascent(self, weights, observations, emitted, batch, *extra):
            return torch.tensor([1.0, -1]).expand_as(emitted)

    options = {"twin_critic": True, "policy_delay": 2, "output_sd": 1e-9, "learning_rate": 1e-9}
    agent = create_agent(OverridingPDQN, MaskedSharedEnv.task, **REPLAY_SETTINGS | options)
    for name, q_values in {"q": [9.0, 3, 1], "twin_q": [7.0, 1, 2]}.items():
        agent.train_states[name].target["output"].bias[0] = torch.tensor(q_values)
    actor_outputs = []
    for _ in range(2):
        update_with_batch(agent, discounts=1, next_action_masks=[False, True, True])
        actor_outputs.append(agent.values(0).parameters(torch.ones(1, 1))[0].tolist())
    assert agent.statistics(0)["loss"] == pytest.approx(2 * (2 * min(3, 2)) ** 2)
    assert actor_outputs == [[0, 0], pytest.approx([3e-4 / 2, -3e-4 / 2])]


def test_delayed_update_does_not_trace_the_actors_objective():
    calls = []

    class RecordingPADDPG(PADDPG):
        def next_value(self, *arguments):
            calls.append("next_value")
            return super().next_value(*arguments)

        def ascent(self, *arguments):
            calls.append("ascent")
            return super().ascent(*arguments)

    create_agent(RecordingPADDPG, create_unit_task(1, [1]), **REPLAY_SETTINGS, policy_delay=2)
    assert calls.count("next_value") == 2 * calls.count("ascent") > 0


def test_target_noise_is_clipped_gaussian_within_the_actors_range():
    torch.manual_seed(0)
    actions = td3.smooth_target_action(torch.tensor([0.0, 1]).expand(20_000, 2), 0.2, 0.4)
    assert (actions[:, 0].abs() == 0.4).float().mean() == pytest.approx(0.0455, abs=0.005)
    assert (actions[:, 1] == 1).float().mean() == pytest.approx(0.5, abs=0.02)


def test_hppo_distribution_is_renormalized_over_the_valid_actions():
    agent = create_agent(HPPO, MaskedSharedEnv.task, hidden=[4], rollout_steps=2, batch_size=2)
    weights = agent.weights(0) | {"actor.output.bias": np.log([1, 6, 3, 1, 1], dtype="f")}
    agent.load_weights(0, weights)
    agent.rollout.action_masks[0] = [[True, False, True], [False, True, False]]
    agent.rollout.action_indices[0], agent.rollout.parameters[0] = [0, 1], [0.5, 1]
    batch = type(agent.rollout)(*(torch.tensor(array[0]) for array in agent.rollout))
    actor = copy_lane(agent.train_state.weights["actor"], 0)
    log_probs, entropy = agent.model._evaluate_actions(actor, lambda x: x, batch)
    densities = [-2 + np.log(2), -2.5 + 2 * np.log(2)]  # -z^2 / 2 - log(std), for std = 0.5
    np.testing.assert_allclose(log_probs.T, [np.log([0.25, 1]), densities], atol=1e-6)
    np.testing.assert_allclose(entropy, [np.log(4) - 0.75 * np.log(3), 0], atol=1e-6)


def test_softmax_and_argmax_select_only_valid_actions():
    mask, rng_state = np.array([False, True, True, False]), create_rng_state(0)
    samples = [sample_softmax(np.log([50.0, 1, 3, 50]), 1.0, mask, rng_state) for _ in range(4000)]
    assert np.bincount(samples) / 4000 == pytest.approx([0, 0.25, 0.75], abs=0.02)
    for values in (np.full(4, np.nan), np.full(4, -np.inf)):
        assert mask[sample_softmax(values, 1.0, mask, rng_state)]
        assert mask[find_best_action(values, mask)]


def test_initial_policy_follows_each_actions_parameter_order():
    for policy in ([[], [0.3, -0.2], []], [[0.3], [0.3, -0.2], []]):
        assert build_linear_policy(policy, MaskedSharedEnv.task)[1].tolist() == [-0.2, 0.3]


@pytest.mark.parametrize(
    "settings",
    [{"initial_policy": [[0.1], [0.3], []]}, {"parameter_noise": {"absolute": [1, 2, 1]}}],
)
def test_conflicting_settings_for_a_shared_parameter_raise(settings):
    with pytest.raises(SettingError, match="parameter 1"):
        create_agent(QPAMDP, MaskedSharedEnv.task, **settings)


class MaskedAgent(SingleAgent):
    supports_action_masks = True

    def explore(self, observation, action_mask):
        return [(0, [0.5]), (1, [0.5, -0.5])][action_mask.argmax()]

    greedy = explore

    def learn(self, transition, next_action_mask):
        self.next_action_mask = next_action_mask

    def weights(self):
        return {"next_action_mask": self.next_action_mask}


def test_single_agent_receives_masks_and_sets_shared_parameters():
    agent = create_agent(create_stacked_agent_type(MaskedAgent), MaskedSharedEnv.task)
    train_agent(agent, MaskedSharedEnv([0]), 1)
    assert agent.supports_action_masks
    assert agent.weights(0)["next_action_mask"].tolist() == [True, False, True]
    assert evaluate_agent(agent, MaskedSharedEnv, 1)[0] == 3
    agent._agents[0].explore = lambda observation, action_mask: (0, [0])
    with pytest.raises(InputError, match=r"allows the indices \[2\], got 0"):
        agent.act(np.zeros((1, 1)), ALL_ACTIVE, np.array([[False, False, True]]))
