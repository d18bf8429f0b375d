"""The extension of `BatchedEnv` that the compiled training loop uses."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext

from qablate.calls import Call
from qablate.envs.base import BatchedEnv
from qablate.task import Actions, Mask, Step


class BindableEnv(BatchedEnv):
    """An environment whose `step` can be bound to fixed arrays."""

    @abstractmethod
    def bind_step(self, actions: Actions, active: Mask) -> tuple[Step, Call]:
        """Return the arrays that `step` writes, and a call that equals `step(actions, active)`.

        Run the call inside `select_sub_env`, with only that sub-environment active.
        """

    def select_sub_env(self, env_index: int) -> AbstractContextManager[object]:
        """Prepare for consecutive steps of one sub-environment.

        The block may run with the sub-environment's state in the global random generators, so no
        other code may use them.
        """
        return nullcontext()
