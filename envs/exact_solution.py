"""The interface of `BatchedEnv.exact`, through which probes read a task's true Q-values."""

from typing import Protocol

from qablate.task import Floats, Observations


class ExactSolution(Protocol):
    """True Q-values of the raw rewards. Like bootstrapped estimates, they ignore the time limit."""

    @property
    def observations(self) -> Observations:
        """[N, O] observations of all non-terminal states."""

    def q_values(
        self,
        gamma: float,
        observations: Observations,
        parameters: Floats | None = None,
        *,
        evaluated: bool = False,
    ) -> Floats:
        """Compute the expected return of each action, followed by the optimal policy.

        Args:
            gamma: The discount factor.
            observations: [B, O].
            parameters: [B, P] action parameters in the task's units. If None, each action has its
                optimal parameters, so the maximum over actions is the optimal state value.
            evaluated: Follow `task.evaluated_policy` instead of the optimal policy.

        Returns:
            [B, K] Q-values.

        Raises:
            ValueError: If `evaluated` is True and `task.evaluated_policy` is None.
        """
