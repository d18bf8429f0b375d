"""The interface between the parent process and the workers that train stacks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future

from qablate.agents.base import Mode
from qablate.experiments.execution.failures import Failure
from qablate.experiments.plan import Plan, Run, SharedRunConfig
from qablate.experiments.planning.partitioning import Partition
from qablate.experiments.training.control_channel import ControlChannel


class Worker(ABC):
    """Trains one stack at a time."""

    @abstractmethod
    def submit_stack(
        self, runs: Sequence[Run], run_config: SharedRunConfig, channel: ControlChannel
    ) -> Future[Failure | None]:
        """Start training `runs`, with progress reports and requests passing through `channel`.

        The future completes once the results of the finished runs are in their directories. Its
        result is a Failure if the stack raised an exception, and None if it finished or paused.
        It raises CodeChanged if the worker's code differs from the plan's, and BrokenExecutor
        (including EnvironmentTimeout and WorkerLost) if the worker must be replaced.
        """

    @abstractmethod
    def shutdown(self) -> None:
        """Stop the worker. It accepts no further stacks."""


class WorkerPool(ABC):
    """A set of workers, on this machine or on a cluster.

    The runner calls the methods in this order: `prestart_workers` (optional), `build_plan`,
    `partition_runs`, `start_workers`, `close`. Between the last two, the scheduler uses `workers`
    and `replace_worker`. `partition_runs` and `start_workers` are repeated for each stage.
    """

    @abstractmethod
    def prestart_workers(self, run_count: int) -> None:
        """Hint that up to `run_count` runs need training, so that start-up can overlap planning."""

    @abstractmethod
    def build_plan(self) -> Plan:
        """Validate the manifest in a worker and return its plan. Raises InputError if invalid."""

    @abstractmethod
    def partition_runs(self, runs: Sequence[Run], mode: Mode) -> Partition:
        """Group `runs` into stacks that fit the pool's memory, and choose the worker count."""

    @abstractmethod
    def start_workers(self, worker_count: int) -> None:
        """Provide the workers of the partition, and return once one accepts stacks."""

    @property
    @abstractmethod
    def workers(self) -> list[Worker]:
        """The workers that are available now, idle or busy. A cluster may temporarily have none."""

    @abstractmethod
    def replace_worker(self, worker: Worker) -> None:
        """Shut down a broken `worker`. Its replacement, if any, appears in `workers`."""

    @abstractmethod
    def close(self) -> None:
        """Shut down all workers. Calling this again has no effect."""
