"""The `random` agent: a baseline that samples valid actions and their parameters uniformly."""

import numpy as np

from qablate.agents.base import Agent, Policy, Stack
from qablate.agents.common.exploration import sample_valid_action
from qablate.kernel import kernel
from qablate.rng import RngState, create_rng_state, create_rng_states, sample_unit
from qablate.settings import Settings
from qablate.task import Actions, Floats, Ints, Mask, Observations, State, Step


class RandomAgent(Agent[Settings]):
    settings_type = Settings
    supports_action_masks = True

    def __init__(self, stack: Stack[Settings]) -> None:
        super().__init__(stack)
        self._exploration_rngs = create_rng_states(stack.seeds, "exploration")
        self._exploration_policy = self._create_uniform_policy(self._exploration_rngs)

    def act(
        self, observations: Observations, active: Mask, action_masks: Mask | None = None
    ) -> Actions:
        return self._exploration_policy(observations, active, action_masks)

    def observe(self, step: Step, active: Mask, next_action_masks: Mask | None = None) -> None:
        pass

    def policy(self, episodes: int) -> Policy:
        self._evaluation_rngs = np.repeat(self._exploration_rngs, episodes, axis=0)
        return self._create_uniform_policy(self._evaluation_rngs)

    def begin_evaluation(self, row: int, seed: int) -> None:
        self._evaluation_rngs[row] = create_rng_state(seed)

    def weights(self, lane: int) -> State:
        return {}

    def load_weights(self, lane: int, weights: State) -> None:
        pass

    def save(self, lane: int) -> State:
        return {"exploration_rng": self._exploration_rngs[lane]}

    def restore(self, lane: int, state: State) -> None:
        self._exploration_rngs[lane] = state["exploration_rng"]

    def _create_uniform_policy(self, rng_states: RngState) -> Policy:
        action_count, actions = self.task.actions, Actions.empty(len(rng_states), self.task)
        low, high = self.task.parameter_low, self.task.parameter_high
        empty_masks = np.zeros((len(rng_states), 0), bool)

        def select_actions(
            observations: Observations, active: Mask, action_masks: Mask | None = None
        ) -> Actions:
            masks = empty_masks if action_masks is None else action_masks
            _sample_actions(rng_states, active, action_count, masks, low, high, *actions)
            return actions

        return select_actions


@kernel
def _sample_actions(
    rng_states: RngState,
    active: Mask,
    action_count: int,
    action_masks: Mask,
    low: Floats,
    high: Floats,
    action_indices: Ints,
    parameters: Floats,
) -> None:
    for row in np.flatnonzero(active):
        action_indices[row] = sample_valid_action(rng_states[row], action_count, action_masks[row])
        for j in range(len(low)):
            parameters[row, j] = low[j] + (high[j] - low[j]) * sample_unit(rng_states[row])
