import random
import threading

import numpy as np
import pytest
import torch

from qablate.agents.base import Stack
from qablate.agents.common.value_functions import HasValueFunctions
from qablate.agents.single_agent import SingleAgent, create_stacked_agent_type
from qablate.errors import InputError
from tests.agents.toy_envs import ChainEnv, HybridBanditEnv, evaluate_agent, train_agent


class TabularAgent(SingleAgent):
    """Q-learning on a task whose only observation is the state index."""

    def __init__(self, task, settings, rng):
        super().__init__(task, settings, rng)
        self.q = np.zeros((int(task.observation_high[0]) + 1, task.actions))

    def explore(self, observation):
        return self.rng.integers(self.task.actions)

    def greedy(self, observation):
        return self.q[int(observation[0])].argmax()

    def learn(self, transition):
        state, next_state = int(transition.observation[0]), int(transition.next_observation[0])
        next_value = 0 if transition.terminated else self.q[next_state].max()
        self.q[state, transition.action] = transition.reward + 0.5 * next_value

    def weights(self):
        return {"q": self.q}


class GlobalRngAgent(SingleAgent):
    """Samples from every global RNG, also in `greedy`, and accumulates the samples in its bias."""

    def __init__(self, task, settings, rng):
        super().__init__(task, settings, rng)
        self.layer = torch.nn.Linear(1, 1)

    def sample_all_rngs(self):
        return random.random() + np.random.randn() + torch.rand(1).item() + self.rng.random()

    def explore(self, observation):
        return 0, [self.sample_all_rngs()]

    greedy = explore

    def learn(self, transition):
        self.layer.bias.data += transition.action[1][0] + self.sample_all_rngs()

    def weights(self):
        return self.layer.state_dict()


def create_agent(agent_type, env, seeds):
    return create_stacked_agent_type(agent_type)(
        Stack(env.task, [agent_type.settings_type()] * len(seeds), seeds)
    )


def get_bias(agent, lane):
    return agent.weights(lane)["bias"].item()


def test_a_tabular_agent_learns_the_exact_values_despite_truncation():
    agent = create_agent(TabularAgent, ChainEnv, [0, 1])
    train_agent(agent, ChainEnv([0, 1], max_steps=4), 1000)
    for lane in range(2):
        assert agent.weights(lane)["q"][:3].tolist() == [[0.125, 0.25], [0.125, 0.5], [0.25, 1]]


def test_a_run_depends_only_on_its_seed_even_if_it_uses_global_rngs():
    single = create_agent(GlobalRngAgent, HybridBanditEnv, [5])
    stacked = create_agent(GlobalRngAgent, HybridBanditEnv, [3, 5])
    train_agent(single, HybridBanditEnv([5]), 20)
    env = HybridBanditEnv([3, 5])
    train_agent(stacked, env, 10)
    evaluate_agent(stacked, HybridBanditEnv)
    train_agent(stacked, env, 10)
    assert get_bias(single, 0) == get_bias(stacked, 1) != get_bias(stacked, 0)
    assert evaluate_agent(single, HybridBanditEnv)[0] == evaluate_agent(stacked, HybridBanditEnv)[1]


def test_a_restored_run_resumes_bitwise():
    original = create_agent(GlobalRngAgent, HybridBanditEnv, [5])
    restored = create_agent(GlobalRngAgent, HybridBanditEnv, [8, 9])
    train_agent(original, HybridBanditEnv([5]), 10)
    restored.restore(1, original.save(0))
    train_agent(original, HybridBanditEnv([5]), 10)
    train_agent(restored, HybridBanditEnv([8, 5]), 10)
    assert get_bias(original, 0) == get_bias(restored, 1)


def test_the_callers_global_rng_states_are_preserved():
    def sample_after(callback):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        callback()
        return random.random(), np.random.rand(), torch.rand(1).item()

    def run_agent():
        agent = create_agent(GlobalRngAgent, HybridBanditEnv, [0])
        train_agent(agent, HybridBanditEnv([0]), 2)
        evaluate_agent(agent, HybridBanditEnv)

    assert sample_after(run_agent) == sample_after(lambda: None)


def test_weights_load_into_live_tensors_and_a_copy_raises():
    class CopyingAgent(TabularAgent):
        def weights(self):
            return {"q": self.q.copy()}

    agent = create_agent(GlobalRngAgent, HybridBanditEnv, [0, 1])
    agent.load_weights(1, {"weight": np.ones((1, 1)), "bias": np.array([7.0])})
    assert get_bias(agent, 1) == 7
    with pytest.raises(InputError, match="override `load_weights`"):
        create_agent(CopyingAgent, ChainEnv, [0]).load_weights(0, {"q": np.ones((4, 2))})


@pytest.mark.parametrize("action", [3, -1, 0, (1, [0.0]), (2, [0.0]), 0.5, None, ("a", [1.0])])
def test_an_invalid_action_raises(action):
    class InvalidActionAgent(GlobalRngAgent):
        def explore(self, observation):
            return action

    with pytest.raises(InputError, match=r"InvalidActionAgent must be .* \(1, 0, 2\), got "):
        train_agent(create_agent(InvalidActionAgent, HybridBanditEnv, [0]), HybridBanditEnv([0]), 1)


def test_saving_an_unpicklable_agent_raises():
    class LocalAgent(TabularAgent):
        lock = threading.Lock()

    with pytest.raises(InputError, match="LocalAgent cannot be checkpointed"):
        create_agent(LocalAgent, ChainEnv, [0]).save(0)


def test_the_adapter_has_values_only_if_the_agent_does():
    class AgentWithValues(TabularAgent):
        def values(self):
            return self.q

    assert not issubclass(create_stacked_agent_type(TabularAgent), HasValueFunctions)
    agent = create_agent(AgentWithValues, ChainEnv, [0, 1])
    assert agent.values(1) is agent.weights(1)["q"]
