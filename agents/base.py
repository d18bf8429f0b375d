"""The agent interface that the training loop and the probes use."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Concatenate, Literal

from qablate.calls import Call
from qablate.settings import Settings
from qablate.task import Actions, Mask, Observations, State, Step, Task

type Mode = Literal["compiled", "eager", "cuda"]

type Policy = Callable[Concatenate[Observations, Mask, ...], Actions]
"""Maps observations [S * E, O] and a mask [S * E] to the greedy actions of the active rows.

With E episodes per lane, row r belongs to lane r // E. On a task with action masks, it also
receives the keyword `action_masks` [S * E, K].
"""


@dataclass(frozen=True)
class Stack[SettingsType: Settings]:
    """The runs that one agent object trains together, one per lane.

    Attributes:
        task: The observation and action spaces.
        settings: Each lane's settings. They differ only in the agent's `per_lane` fields.
        seeds: Each lane's seed.
        mode: The backend that runs traced torch code.
    """

    task: Task
    settings: Sequence[SettingsType]
    seeds: Sequence[int]
    mode: Mode = "compiled"


class Agent[SettingsType: Settings](ABC):
    """S independent learners, one per lane of a `Stack`.

    A lane's results must depend only on its own settings, seed and experience. The training loop
    calls `act`, steps the environment, and calls `observe`. Neither method may modify an inactive
    lane, because lanes can be at different steps.

    Attributes:
        settings_type: The model that validates the agent's keys in a manifest.
        per_lane: The settings that may differ between the lanes of a stack. It is not inherited.
        supports_action_masks: Whether the agent accepts masks. If `task.has_action_mask`, `act`
            and the policy then receive the keyword `action_masks`, and `observe` receives
            `next_action_masks`: boolean arrays with one row per observation and K columns, true
            for valid actions. On other tasks neither is passed. It becomes false in a subclass
            whose `act` or `observe` lacks its keyword.
        stack: The runs being trained.
        task: The observation and action spaces.
        settings: The settings of lane 0.
        lanes: The number of lanes, S.
    """

    settings_type: ClassVar[type[Settings]]
    per_lane: ClassVar[frozenset[str]] = frozenset()
    supports_action_masks: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # A subclass may read `self.settings.gamma`, which is lane 0's value, so it has to opt in.
        super().__init_subclass__()
        cls.per_lane = vars(cls).get("per_lane", frozenset())
        # An override without the mask's keyword could not receive it.
        for method, keyword in [(cls.act, "action_masks"), (cls.observe, "next_action_masks")]:
            arguments = inspect.getfullargspec(method)
            has_keyword = arguments.varkw or keyword in arguments.args + arguments.kwonlyargs
            if not (has_keyword or getattr(method, "__isabstractmethod__", False)):
                cls.supports_action_masks = False

    def __init__(self, stack: Stack[SettingsType]) -> None:
        self.stack = stack
        self.task = stack.task
        self.settings = stack.settings[0]
        self.lanes = len(stack.seeds)

    @classmethod
    def check(cls, settings: Any, task: Task) -> None:
        """Validate `settings` against `task` before training.

        Raises:
            SettingError: The agent cannot run on `task` with `settings`.
        """

    @classmethod
    def first_update(cls, settings: Any) -> int:
        """Return the environment step of the first update."""
        return 0

    @classmethod
    def lane_bytes(cls, settings: Any, task: Task) -> int:
        """Estimate the peak memory of one lane, in bytes."""
        return 0

    @classmethod
    def step_seconds(cls, settings: Any, task: Task) -> float:
        """Estimate the CPU time of one lane's step, for balancing the load between workers."""
        return 1e-6

    @property
    def parameter_count(self) -> int:
        """The number of trainable parameters in one lane."""
        return 0

    @abstractmethod
    def act(self, observations: Observations, active: Mask) -> Actions:
        """Select actions with exploration, and store what the next `observe` needs.

        Args:
            observations: Raw observations [S, O]. The next environment step overwrites them.
            active: The lanes [S] that take a step.

        Returns:
            One action per lane. Those of inactive lanes are ignored.
        """

    @abstractmethod
    def observe(self, step: Step, active: Mask) -> None:
        """Record `step` for the lanes in `active`, and run any scheduled updates.

        Args:
            step: The result of the actions from the last `act`.
            active: The mask [S] that was passed to the last `act`.
        """

    @abstractmethod
    def policy(self, episodes: int) -> Policy:
        """Create the greedy policy. It uses the latest weights, and must not affect training.

        Args:
            episodes: The number of concurrent evaluation episodes per lane, E.
        """

    def begin_evaluation(self, row: int, seed: int) -> None:
        """Start an episode in `row` of the policy. A stochastic policy reseeds it from `seed`."""

    def statistics(self, lane: int) -> dict[str, float]:
        """Return the running sums of `lane` since the start of the run, without resetting them.

        Returns:
            The update count as `updates`, and the sums of `loss` and `mean_q` over the updates.
        """
        return {}

    def diagnostics(self, lane: int) -> dict[str, float]:
        """Return current values of `lane` to log, such as `epsilon`."""
        return {}

    @abstractmethod
    def weights(self, lane: int) -> State:
        """Return all arrays that the policy of `lane` needs. A non-finite value is divergence."""

    @abstractmethod
    def load_weights(self, lane: int, weights: State) -> None:
        """Load the result of the method `weights` into `lane`."""

    @abstractmethod
    def save(self, lane: int) -> State:
        """Return the complete state of `lane`. The arrays may be views of live state.

        It is called only between `observe` and the next `act`.
        """

    @abstractmethod
    def restore(self, lane: int, state: State) -> None:
        """Resume in `lane` from the result of `save`, which may come from any other stack."""


class BindableAgent[SettingsType: Settings](Agent[SettingsType]):
    """An agent whose `act` and `observe` can be bound to fixed arrays, and then compiled.

    The bound calls must not use the global random generators.
    """

    @property
    @abstractmethod
    def can_bind(self) -> bool:
        """Whether to train through the bound calls, one lane at a time."""

    @abstractmethod
    def bind_act(
        self, observations: Observations, active: Mask, action_masks: Mask | None
    ) -> tuple[Actions, Call]:
        """Return the arrays that `act` writes, and a call that equals `act` on these arguments."""

    @abstractmethod
    def bind_observe(self, step: Step, active: Mask, next_action_masks: Mask | None) -> Call:
        """Return a call that equals `observe` with these arguments."""
