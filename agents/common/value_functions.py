"""The interface through which probes evaluate an agent's learned functions."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor


class ValueFunctions(NamedTuple):
    """One lane's learned functions. They run eagerly on the CPU and are differentiable.

    Observations are raw float32 values. Parameters are scaled so that their range is [-1, 1].

    Attributes:
        parameters: Maps observations [B, O] to the greedy parameters [B, P]. P may be 0.
        q_values: Maps observations [B, O] and parameters [B, P] to Q-values [B, K], in raw reward
            units.
        gamma: The discount factor.
        evaluated: True if `q_values` estimates the values of `Task.evaluated_policy` instead of
            the optimal values.
    """

    parameters: Callable[[Tensor], Tensor]
    q_values: Callable[[Tensor, Tensor], Tensor]
    gamma: float
    evaluated: bool = False


@runtime_checkable
class HasValueFunctions(Protocol):
    def values(self, lane: int) -> ValueFunctions: ...
