"""Finite MDPs with deterministic transitions: simulated in numba, solved by dynamic programming."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from qablate.envs.simulators.base import Outcome, Simulator, create_task
from qablate.kernel import kernel
from qablate.rng import RngState, sample_integer, sample_normal
from qablate.task import Floats, Ints, Observations, Task


class TabularMDP(NamedTuple):
    """An MDP with N states, ordered with the initial states first and the terminal states last.

    The reward is `rewards` plus Gaussian noise, minus the squared difference between the action's
    parameter and `targets`.
    """

    initial_count: int
    nonterminal_count: int
    features: Observations  # [N, O], the observation of each state
    next_states: Ints  # [N, K]
    rewards: Floats  # [N, K]
    targets: Floats  # [N, K] within [-1, 1], or [N, 0] if the actions have no parameter
    noise_std: float = 0.0


type Constants = tuple[int, int, Observations, Ints, Floats, Floats, float]


class TabularSimulator(Simulator):
    """Simulates the MDP that `create_mdp` returns. The state vector holds the state's index."""

    dynamics = __name__
    state_size = 1

    @abstractmethod
    def create_mdp(self) -> TabularMDP: ...

    def task(self) -> Task:
        mdp = self.create_mdp()
        observation_bounds = zip(mdp.features.min(axis=0), mdp.features.max(axis=0), strict=True)
        parameter_bounds = [(-1.0, 1.0)] if mdp.targets.size else []
        return create_task(list(observation_bounds), [parameter_bounds] * mdp.rewards.shape[1])

    def constants(self) -> Constants:
        # numba unboxes a plain tuple several times faster than a NamedTuple.
        return (*self.create_mdp(),)

    def exact(self) -> TabularSolution:
        return TabularSolution(self.create_mdp(), self.task().evaluated_policy)


class TabularSolution:
    """The `ExactSolution` of a `TabularMDP`."""

    def __init__(self, mdp: TabularMDP, policy: Floats | None) -> None:
        self._mdp, self._policy = mdp, policy
        self.observations = mdp.features[: mdp.nonterminal_count]
        self._state_indices = {
            features.tobytes(): state for state, features in enumerate(mdp.features)
        }
        self._q_tables: dict[tuple[float, bool], Floats] = {}

    def q_values(
        self,
        gamma: float,
        observations: Observations,
        parameters: Floats | None = None,
        *,
        evaluated: bool = False,
    ) -> Floats:
        if (gamma, evaluated) not in self._q_tables:
            solve = self._evaluate_policy if evaluated else self._run_value_iteration
            self._q_tables[gamma, evaluated] = self._compute_backup(gamma, solve(gamma))
        observations = np.asarray(observations, np.float32)
        state_indices = [self._state_indices[observation.tobytes()] for observation in observations]
        values = self._q_tables[gamma, evaluated][state_indices]
        if parameters is None or not self._mdp.targets.size:
            return values
        return values - (np.clip(parameters, -1, 1) - self._mdp.targets[state_indices]) ** 2

    def _compute_backup(self, gamma: float, values: Floats) -> Floats:
        """Return Q-values [N, K] by a Bellman backup of `values` [N]; 0 in terminal states."""
        mdp = self._mdp
        q_values = mdp.rewards + gamma * values[mdp.next_states]
        q_values[mdp.nonterminal_count :] = 0
        return q_values

    def _run_value_iteration(self, gamma: float) -> Floats:
        # Transitions are deterministic and no cycle gives reward, so N sweeps converge.
        values: Floats = np.zeros(len(self._mdp.features))
        for _ in range(len(values)):
            values = self._compute_backup(gamma, values).max(axis=1)
        return values

    def _evaluate_policy(self, gamma: float) -> Floats:
        if self._policy is None:
            raise ValueError("evaluated=True requires task.evaluated_policy, got None")
        mdp, state_count = self._mdp, len(self._mdp.features)
        policy = self._policy * (np.arange(state_count) < mdp.nonterminal_count)[:, None]
        transitions = np.zeros((state_count, state_count))
        np.add.at(transitions, (np.arange(state_count)[:, None], mdp.next_states), policy)
        expected_rewards = (policy * mdp.rewards).sum(axis=1)
        return np.linalg.solve(np.eye(state_count) - gamma * transitions, expected_rewards)


@kernel
def begin(state: Floats, constants: Constants, rng_state: RngState) -> None:
    state[0] = sample_integer(rng_state, constants[0])


@kernel
def advance(
    state: Floats, constants: Constants, rng_state: RngState, action_index: int, parameters: Floats
) -> Outcome:
    _, nonterminal_count, _, next_states, rewards, targets, noise_std = constants
    state_index = int(state[0])
    reward = rewards[state_index, action_index]
    if noise_std:
        reward += noise_std * sample_normal(rng_state)
    if len(parameters):
        reward -= (parameters[0] - targets[state_index, action_index]) ** 2
    state[0] = next_states[state_index, action_index]
    return reward, state[0] >= nonterminal_count, False, 1


@kernel
def observe(state: Floats, constants: Constants, out: Observations) -> None:
    features, state_index = constants[2], int(state[0])
    for j in range(len(out)):
        out[j] = features[state_index, j]
