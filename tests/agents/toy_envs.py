"""Environments with known optimal values, and minimal training and evaluation loops."""

import copy
import dataclasses

import numpy as np

from qablate.task import Step, Task

FLOAT = np.dtype(np.float32)


class ToyEnv:
    """A batch with scalar states. Subclasses define `sample_state` and `compute_transition`."""

    def __init__(self, seeds, max_steps=50):
        self.max_steps = max_steps
        self.rngs = [np.random.default_rng(seed) for seed in seeds]
        self.observations = np.array([[self.sample_state(rng)] for rng in self.rngs], np.float32)
        self.elapsed_steps = np.zeros(len(seeds), int)

    def step(self, actions, active):
        num_envs = len(active)
        flags = (np.zeros(num_envs, bool) for _ in range(3))
        ticks = np.ones(num_envs, np.int64)
        step = Step(self.observations.copy(), np.zeros(num_envs), *flags, ticks)
        for i in np.flatnonzero(active):
            state, step.rewards[i], step.terminated[i] = self.compute_transition(
                float(self.observations[i, 0]), actions.choices[i], actions.parameters[i]
            )
            step.next_observations[i] = self.observations[i] = state
            self.elapsed_steps[i] += 1
            step.truncated[i] = self.elapsed_steps[i] == self.max_steps
            if step.terminated[i] or step.truncated[i]:
                self.observations[i], self.elapsed_steps[i] = self.sample_state(self.rngs[i]), 0
        return step


class ChainEnv(ToyEnv):
    """Action 1 increments the state and 0 decrements it. State 3 terminates with reward 1."""

    task = Task(np.zeros(1), np.full(1, 3.0), FLOAT, (0, 0), np.zeros(0), np.zeros(0))

    def sample_state(self, rng):
        return 0

    def compute_transition(self, state, action_index, parameters):
        state = max(0, state + 2 * action_index - 1)
        return state, float(state == 3), state == 3


class HybridBanditEnv(ToyEnv):
    """One step from a state in [0, 100], with parameter ranges of very different magnitudes.

    The optimal return is 1. Below state 50 it needs action 0 with the parameter 300 + 4 * state,
    and otherwise action 2 with the parameters (0.006, -3).
    """

    low, high = np.array([0, 0, -5.0]), np.array([1000, 0.01, 0.0])
    task = Task(np.zeros(1), np.full(1, 100.0), FLOAT, (1, 0, 2), low, high)

    def sample_state(self, rng):
        return rng.uniform(0, 100)

    def compute_transition(self, state, action_index, parameters):
        errors = np.abs(parameters - [300 + 4 * state, 0.006, -3]) / (self.high - self.low)
        rewards = [(state < 50) - 3 * errors[0], 0.1, (state >= 50) - 3 * errors[1:].sum()]
        return state, rewards[action_index], True


class ConstantRewardEnv(ToyEnv):
    """One state, with reward 1 per step. It terminates at every step if `terminates`."""

    task = Task(np.zeros(1), np.ones(1), FLOAT, (0,), np.zeros(0), np.zeros(0))
    terminates = False

    def sample_state(self, rng):
        return 0

    def compute_transition(self, state, action_index, parameters):
        return 0, 1.0, self.terminates


class MaskedChainEnv(ChainEnv):
    """ChainEnv with action 2, which terminates with reward 1 and is valid only in state 0.

    Action 1 is invalid in state 2, so state 3 is unreachable. An invalid action is an error.
    """

    task = dataclasses.replace(ChainEnv.task, parameter_sizes=(0, 0, 0), has_action_mask=True)

    def compute_action_masks(self, observations):
        return np.array([[True, state != 2, state == 0] for state in observations[:, 0]])

    def compute_transition(self, state, action_index, parameters):
        assert self.compute_action_masks(np.array([[state]]))[0, action_index]
        if action_index == 2:
            return state, 1.0, True
        return super().compute_transition(state, action_index, parameters)


def get_mask_keywords(env, step=None):
    """The mask keyword of `act` or, given its `step`, of `observe`."""
    if not env.task.has_action_mask:
        return {}
    if step is None:
        return {"action_masks": env.compute_action_masks(env.observations)}
    return {"next_action_masks": env.compute_action_masks(step.next_observations)}


def train_agent(agent, env, step_count, active=None):
    active = np.ones(agent.lanes, bool) if active is None else np.array(active)
    for _ in range(step_count):
        step = env.step(agent.act(env.observations, active, **get_mask_keywords(env)), active)
        agent.observe(step, active, **get_mask_keywords(env, step))


def evaluate_agent(agent, env_type, episodes=50):
    """Each lane's mean greedy return."""
    seeds = list(range(episodes)) * agent.lanes
    env, policy = env_type(seeds), agent.policy(episodes)
    for row, seed in enumerate(seeds):
        agent.begin_evaluation(row, seed)
    returns, active = np.zeros(len(seeds)), np.ones(len(seeds), bool)
    while active.any():
        step = env.step(policy(env.observations, active, **get_mask_keywords(env)), active)
        returns += step.rewards
        active = active & ~step.terminated & ~step.truncated
    return returns.reshape(-1, episodes).mean(1)


def assert_resumes_bitwise(create_agent, env_type, step_counts):
    """Compare seed 5 trained alone with seed 5 trained in stacks that have one inactive lane.

    After each of `step_counts`, the stacked run is evaluated and restored in another lane of a
    new stack.
    """
    reference = create_agent([5])
    train_agent(reference, env_type([5]), sum(step_counts))

    agent, lane, env = create_agent([5, 6, 7]), 0, env_type([5, 5, 5])
    for step_count in step_counts:
        train_agent(agent, env, step_count, active=np.arange(3) != (lane + 1) % 3)
        evaluate_agent(agent, env_type, episodes=1)
        state, previous_lane = agent.save(lane), lane
        agent, lane = create_agent([8, 9, 10]), (lane + 1) % 3
        agent.restore(lane, state)
        env.rngs[lane] = copy.deepcopy(env.rngs[previous_lane])
        env.observations[lane] = env.observations[previous_lane]
        env.elapsed_steps[lane] = env.elapsed_steps[previous_lane]
    np.testing.assert_equal(agent.weights(lane), reference.weights(0))
    assert agent.statistics(lane) == reference.statistics(0)
    assert reference.statistics(0)["updates"] > 0

    agent.load_weights(lane - 1, reference.weights(0))
    assert evaluate_agent(agent, env_type, 1)[lane - 1] == evaluate_agent(reference, env_type, 1)[0]
