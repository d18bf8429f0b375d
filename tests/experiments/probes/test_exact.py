from types import SimpleNamespace

import pytest
import torch

from qablate.agents.common.value_functions import ValueFunctions
from qablate.agents.dqn import DQN
from qablate.agents.random_agent import RandomAgent
from qablate.envs.factory import make_batched_env
from qablate.experiments.probes.base import Snapshot
from qablate.experiments.probes.exact import ExactProbe
from qablate.settings import Settings

PROBE = ExactProbe(Settings())


def run_probe(env, q_values, parameters=lambda states: states[:, :0], gamma=0.5, evaluated=False):
    agent = SimpleNamespace(
        values=lambda lane: ValueFunctions(parameters, q_values, gamma, evaluated)
    )
    return PROBE.measure(Snapshot(agent, 0, env, [], 0, False, None)).values


def test_zero_mean_errors_still_cause_max_bias_and_regret():
    # Reward 1 comes from action 1 in the first state, and from action 0 in the second.
    env = make_batched_env("NoisyChain-v0", {"actions": 2, "length": 2, "gap": 1}, 1)
    true_q = torch.tensor([[0.5, 1.5], [1, 0], [0, 0]])
    errors = torch.tensor([[3, -3], [1, -1], [0, 0]])
    assert run_probe(env, lambda states, parameters: states @ (true_q + errors)) == pytest.approx(
        {"q_error": 5**0.5, "q_bias": 0, "max_bias": (2 + 1) / 2, "regret": 1 / 2}
    )


@pytest.mark.parametrize("decoys", [0, 2])
@pytest.mark.parametrize(("actor_output", "clipped"), [(0.0, 0), (0.5, 0.5), (7.0, 1)])
def test_a_suboptimal_parameter_causes_regret_but_no_q_error(decoys, actor_output, clipped):
    env = make_batched_env("Peaks-v0", {"actions": 1, "horizon": 1}, 1, decoys=decoys)

    def critic(states, parameters):
        return (1 + states[:, :1]) / 2 - (clipped - 0.7 * states[:, 1:2]) ** 2

    values = run_probe(
        env, critic, lambda states: torch.full((len(states), 1 + decoys), actor_output)
    )
    assert values["q_error"] == pytest.approx(0, abs=1e-6)
    assert values["regret"] == pytest.approx(clipped**2 + 0.7**2 / 2)


def test_policy_evaluation_is_compared_with_the_evaluated_policys_values():
    env = make_batched_env("Corridor-v0", {"epsilon": 0.5}, 1)
    exact = env.exact.q_values(0.9, env.exact.observations, evaluated=True)

    def measure_q_error(evaluated):
        values = run_probe(
            env, lambda states, parameters: torch.tensor(exact), gamma=0.9, evaluated=evaluated
        )
        return values["q_error"]

    assert measure_q_error(evaluated=True) == 0
    assert measure_q_error(evaluated=False) > 0.01


def test_applies_to_agents_with_value_functions_on_tasks_with_exact_values():
    tabular_env, cartpole_env = (
        make_batched_env(name, {}, 1) for name in ("Corridor-v0", "CartPole-v1")
    )
    assert PROBE.applies(DQN, tabular_env)
    assert not PROBE.applies(DQN, cartpole_env)
    assert not PROBE.applies(RandomAgent, tabular_env)
