"""The types that agents and environments exchange.

Shapes use these letters throughout the project: S for the lanes of a stack, B for the transitions
of a batch, O for observation values, K for discrete actions, and P for the parameters of all
actions together.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]
type Observations = NDArray[Any]
type State = dict[str, NDArray[Any]]
"""The mutable state of one lane, as plain arrays that can be stored without pickle."""


@dataclass(frozen=True, eq=False)
class Task:
    """The observation and action spaces of an environment, flattened to vectors.

    Attributes:
        observation_low: [O] lower bounds; -inf where the environment has no usable bound.
        observation_high: [O] upper bounds; +inf where the environment has no usable bound.
        observation_dtype: float32, or uint8 for byte observations.
        parameter_sizes: The parameter count of each action; all zero on a discrete task.
        parameter_low: [P] finite lower bounds, in action order.
        parameter_high: [P] finite upper bounds, in action order.
        evaluated_policy: [O, K] action probabilities of the policy to evaluate, on a policy
            evaluation task with one-hot observations; otherwise None.
        parameter_indices: The entries of the P parameters that each action uses, if actions share
            some. None if each action has its own, which are consecutive and in action order.
        image_shape: The shape of an observation with two or more axes, before it was flattened in
            C order; otherwise None.
        has_action_mask: Whether the environment restricts the valid actions of each state.
        action_names: One name per action, for figures. None if the actions have only indices.
    """

    observation_low: Floats
    observation_high: Floats
    observation_dtype: np.dtype[Any]
    parameter_sizes: tuple[int, ...]
    parameter_low: Floats
    parameter_high: Floats
    evaluated_policy: Floats | None = None
    parameter_indices: tuple[tuple[int, ...], ...] | None = None
    image_shape: tuple[int, ...] | None = None
    has_action_mask: bool = False
    action_names: tuple[str, ...] | None = None

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of an observation as a network receives it."""
        return self.image_shape or (self.observation_size,)

    @property
    def observation_size(self) -> int:
        """O, the length of a flattened observation."""
        return len(self.observation_low)

    @property
    def actions(self) -> int:
        """K, the number of discrete actions."""
        return len(self.parameter_sizes)

    @property
    def parameter_size(self) -> int:
        """P, the parameter count of all actions together."""
        return len(self.parameter_low)

    @property
    def action_parameter_indices(self) -> tuple[tuple[int, ...], ...]:
        """For each action, the entries of the P parameters that it uses, in its own order."""
        offsets = itertools.pairwise(itertools.accumulate(self.parameter_sizes, initial=0))
        return self.parameter_indices or tuple(tuple(range(*span)) for span in offsets)

    @property
    def parameter_usage(self) -> Mask:
        """[K, P]; true where action k uses parameter p."""
        usage = np.zeros((self.actions, self.parameter_size), np.bool_)
        for action_index, indices in enumerate(self.action_parameter_indices):
            usage[action_index, list(indices)] = True
        return usage

    @property
    def parameter_owners(self) -> Ints:
        """[P] index of the action that each parameter belongs to, if actions share none."""
        if self.parameter_indices is None:
            return np.repeat(np.arange(self.actions), self.parameter_sizes)
        if sum(self.parameter_sizes) > self.parameter_size:
            raise ValueError(
                "parameter_owners is undefined, because actions share parameters: "
                f"parameter_indices is {self.parameter_indices}. Use parameter_usage."
            )
        return self.parameter_usage.argmax(axis=0)


class Actions(NamedTuple):
    """One action per sub-environment. Only the selected action's parameters take effect.

    Attributes:
        choices: [S] zero-based action indices.
        parameters: [S, P] float64 in the task's units; the environment clips them to its bounds.
    """

    choices: Ints
    parameters: Floats

    @classmethod
    def empty(cls, rows: int, task: Task) -> Actions:
        """Return zero-filled actions of `task` for `rows` sub-environments."""
        return cls(np.zeros(rows, np.int64), np.zeros((rows, task.parameter_size)))


class Step(NamedTuple):
    """The result of one step of each sub-environment. The next step overwrites these arrays.

    Attributes:
        next_observations: [S, O]; the final observation where an episode ended.
        rewards: [S] float64, neither clipped nor scaled.
        terminated: [S]; termination stops bootstrapping, whereas truncation does not.
        truncated: [S]; may be true together with `terminated`.
        success: [S]; true on the last step of a successful episode.
        ticks: [S] simulator ticks that the step took; 1 on a task without ticks.
    """

    next_observations: Observations
    rewards: Floats
    terminated: Mask
    truncated: Mask
    success: Mask
    ticks: Ints
