"""Selects the worker pool implementation."""

import importlib.util
from typing import Any

from qablate.errors import InputError
from qablate.experiments.execution.local_pool import LocalWorkerPool
from qablate.experiments.execution.worker_pool import WorkerPool
from qablate.experiments.execution.worker_tasks import PlanRequest


def create_worker_pool(
    request: PlanRequest, max_workers: int | None, dask_scheduler: Any
) -> WorkerPool:
    """Return a pool on `dask_scheduler` (an address or a cluster), or a local one if it is None."""
    if dask_scheduler is None:
        return LocalWorkerPool(request, max_workers)
    if not importlib.util.find_spec("distributed"):
        raise InputError("--scheduler requires the dask extra: pip install 'qablate[dask]'")
    from qablate.experiments.execution.dask_pool import DaskWorkerPool

    return DaskWorkerPool(request, max_workers, dask_scheduler)
