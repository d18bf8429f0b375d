"""The base class for single-seed agents, and the adapter that runs one instance in each lane."""

import functools
import operator
import pickle
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import cloudpickle
import numpy as np
import torch
from numpy.typing import ArrayLike

from qablate.agents.base import Agent, Policy, Stack
from qablate.agents.common.value_functions import HasValueFunctions, ValueFunctions
from qablate.agents.networks.global_rngs import preserve_global_rngs, seed_global_rngs
from qablate.errors import InputError
from qablate.rng import derive_seed
from qablate.settings import Settings
from qablate.task import Actions, Mask, Observations, State, Step, Task

type Action = int | tuple[int, ArrayLike]
"""An action index or, if that action has parameters, (index, parameters in the task's units)."""


class Transition(NamedTuple):
    """One environment step. Its arrays are copies, so the agent may keep them.

    Attributes:
        observation: The observation [O] that was passed to `explore`.
        action: The value that `explore` returned.
        reward: The raw reward.
        next_observation: The next observation [O], or the final one if the episode ended.
        terminated: Whether a terminal state was reached. Only this should stop bootstrapping.
        truncated: Whether the episode was cut off, for example by a time limit.
    """

    observation: Observations
    action: Any
    reward: float
    next_observation: Observations
    terminated: bool
    truncated: bool


class SingleAgent[SettingsType: Settings](ABC):
    """An agent for one run. Implement `explore`, `greedy`, `learn` and `weights`.

    `self.rng` and the global generators of `random`, numpy and torch are all seeded per run.
    Checkpoints pickle the instance. To enable the probes that read Q-values, add a method
    `values() -> ValueFunctions`.

    Attributes:
        settings_type: The model that validates the agent's keys in a manifest.
        supports_action_masks: Whether the agent accepts masks. If `task.has_action_mask`,
            `explore` and `greedy` then receive the keyword `action_mask`, and `learn` receives
            `next_action_mask`: boolean arrays [K], true for valid actions.
        task: The observation and action spaces.
        settings: This run's instance of `settings_type`.
        rng: This run's random number generator.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    supports_action_masks: ClassVar[bool] = False

    def __init__(self, task: Task, settings: SettingsType, rng: np.random.Generator) -> None:
        self.task = task
        self.settings = settings
        self.rng = rng

    @classmethod
    def check(cls, settings: Any, task: Task) -> None:
        """Validate `settings` against `task` before training.

        Raises:
            SettingError: The agent cannot run on `task` with `settings`.
        """

    @abstractmethod
    def explore(self, observation: Observations) -> Action:
        """Select an action during training.

        Args:
            observation: The raw, flattened observation [O].

        Returns:
            An index in [0, K) or, if that action has parameters, a tuple of the index and those
            parameters in the task's units.
        """

    @abstractmethod
    def greedy(self, observation: Observations) -> Action:
        """Select an action like `explore`, during evaluation. It must not modify the agent."""

    @abstractmethod
    def learn(self, transition: Transition) -> None:
        """Update the agent with the `transition` that resulted from the last `explore`."""

    @abstractmethod
    def weights(self) -> Mapping[str, Any]:
        """Return the live arrays or tensors that `greedy` needs, such as a `state_dict()`."""

    def load_weights(self, weights: State) -> None:
        """Copy `weights` into the result of `self.weights()`. Override this if that is a copy."""
        for name, array in _convert_to_arrays(self.weights()).items():
            array[...] = weights[name]


@functools.cache
def create_stacked_agent_type(single_agent_type: type[SingleAgent[Any]]) -> type[Agent[Any]]:
    """The `Agent` subclass that runs one instance of `single_agent_type` in each lane."""
    members = {
        "single_agent_type": single_agent_type,
        "settings_type": single_agent_type.settings_type,
        "supports_action_masks": single_agent_type.supports_action_masks,
        "__module__": single_agent_type.__module__,
    }
    has_values = issubclass(single_agent_type, HasValueFunctions)
    base = _SingleAgentAdapterWithValues if has_values else _SingleAgentAdapter
    return type(single_agent_type.__name__, (base,), members)


class _SingleAgentAdapter(Agent[Any]):
    single_agent_type: ClassVar[type[SingleAgent[Any]]]

    def __init__(self, stack: Stack[Any]) -> None:
        super().__init__(stack)
        self._actions = Actions.empty(self.lanes, self.task)
        self._parameter_indices = list(map(list, self.task.action_parameter_indices))
        self._pending_actions: dict[int, tuple[Observations, Action]] = {}  # by lane
        self._rngs = [np.random.default_rng(derive_seed(seed, "agent")) for seed in stack.seeds]
        self._agents = []
        with preserve_global_rngs():
            for settings, rng in zip(stack.settings, self._rngs, strict=True):
                seed_global_rngs(rng)
                self._agents.append(self.single_agent_type(self.task, settings, rng))

    @classmethod
    def check(cls, settings: Any, task: Task) -> None:
        cls.single_agent_type.check(settings, task)

    @classmethod
    def step_seconds(cls, settings: Any, task: Task) -> float:
        return 2e-4

    @property
    def parameter_count(self) -> int:
        return sum(array.size for array in self.weights(0).values())

    def act(
        self, observations: Observations, active: Mask, action_masks: Mask | None = None
    ) -> Actions:
        with preserve_global_rngs():
            for lane in np.flatnonzero(active).tolist():
                seed_global_rngs(self._rngs[lane])
                keywords = _get_mask_keywords("action_mask", action_masks, lane)
                action = self._agents[lane].explore(observations[lane].copy(), **keywords)
                self._pending_actions[lane] = observations[lane].copy(), action
                self._write_action(action, self._actions, lane, action_masks)
        return self._actions

    def observe(self, step: Step, active: Mask, next_action_masks: Mask | None = None) -> None:
        with preserve_global_rngs():
            for lane in np.flatnonzero(active).tolist():
                seed_global_rngs(self._rngs[lane])
                transition = Transition(
                    *self._pending_actions[lane],
                    float(step.rewards[lane]),
                    step.next_observations[lane].copy(),
                    bool(step.terminated[lane]),
                    bool(step.truncated[lane]),
                )
                keywords = _get_mask_keywords("next_action_mask", next_action_masks, lane)
                self._agents[lane].learn(transition, **keywords)

    def policy(self, episodes: int) -> Policy:
        actions = Actions.empty(self.lanes * episodes, self.task)
        rngs = self._evaluation_rngs = [np.random.default_rng(0) for _ in actions.choices]

        def select_actions(
            observations: Observations, active: Mask, action_masks: Mask | None = None
        ) -> Actions:
            with preserve_global_rngs():
                for row in np.flatnonzero(active).tolist():
                    keywords = _get_mask_keywords("action_mask", action_masks, row)
                    action = self._select_greedy_action(
                        row // episodes, observations[row].copy(), rngs[row], **keywords
                    )
                    self._write_action(action, actions, row, action_masks)
            return actions

        return select_actions

    def begin_evaluation(self, row: int, seed: int) -> None:
        self._evaluation_rngs[row] = np.random.default_rng(seed)

    def weights(self, lane: int) -> State:
        return _convert_to_arrays(self._agents[lane].weights())

    def load_weights(self, lane: int, weights: State) -> None:
        self._agents[lane].load_weights(weights)
        loaded = self.weights(lane)
        for name, expected in weights.items():
            if not np.array_equal(loaded.get(name, ()), expected, equal_nan=True):
                raise InputError(
                    f"{type(self).__name__}.weights()[{name!r}] does not equal the loaded array. "
                    "Return live arrays from `weights`, or override `load_weights`."
                )

    def save(self, lane: int) -> State:
        try:
            data = cloudpickle.dumps((self._agents[lane], self._rngs[lane]))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"{type(self).__name__} cannot be checkpointed: {error}. "
                "Make all of its attributes picklable, or define `__getstate__`."
            ) from error
        return {"pickle": np.frombuffer(data, np.uint8)}

    def restore(self, lane: int, state: State) -> None:
        self._agents[lane], self._rngs[lane] = pickle.loads(state["pickle"].tobytes())

    def _select_greedy_action(
        self,
        lane: int,
        observation: Observations,
        evaluation_rng: np.random.Generator,
        **keywords: Mask,
    ) -> Action:
        """Swaps in the state of `evaluation_rng`, so that the training RNG does not advance."""
        bit_generator = self._rngs[lane].bit_generator
        training_state = bit_generator.state
        bit_generator.state = evaluation_rng.bit_generator.state
        try:
            seed_global_rngs(self._rngs[lane])
            return self._agents[lane].greedy(observation, **keywords)
        finally:
            evaluation_rng.bit_generator.state = bit_generator.state
            bit_generator.state = training_state

    def _write_action(
        self, action: Action, actions: Actions, row: int, action_masks: Mask | None
    ) -> None:
        raw_index, parameters = action if isinstance(action, tuple) else (action, ())
        sizes = self.task.parameter_sizes
        try:
            index = operator.index(raw_index)
        except TypeError:
            index = -1
        if not 0 <= index < len(sizes) or np.size(parameters) != sizes[index]:
            raise InputError(
                f"an action of {type(self).__name__} must be an index in [0, {len(sizes)}), or "
                f"(index, parameters) for the parameter sizes {sizes}, got {action!r}"
            )
        if action_masks is not None and not action_masks[row, index]:
            raise InputError(
                f"an action of {type(self).__name__} must be valid under `action_mask`, which "
                f"allows the indices {np.flatnonzero(action_masks[row]).tolist()}, got {index}"
            )
        actions.choices[row] = index
        actions.parameters[row, self._parameter_indices[index]] = parameters


class _SingleAgentAdapterWithValues(_SingleAgentAdapter):
    def values(self, lane: int) -> ValueFunctions:
        return self._agents[lane].values()  # type: ignore[attr-defined]


def _get_mask_keywords(name: str, action_masks: Mask | None, row: int) -> dict[str, Mask]:
    return {} if action_masks is None else {name: action_masks[row].copy()}


def _convert_to_arrays(weights: Mapping[str, Any]) -> State:
    return {
        name: value.detach().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
        for name, value in weights.items()
    }
