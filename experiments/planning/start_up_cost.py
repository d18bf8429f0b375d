"""Estimates the time before a study's first steps: imports, planning, tracing and compilation.

A cache key is known only once the code has been traced. A worker that has trained a stack therefore
leaves markers in the cache, from which a dry run infers what is compiled already.
"""

import functools
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version

from qablate.agents.base import Mode
from qablate.cache import read_entry, write_entry
from qablate.experiments.plan import Condition, Run
from qablate.experiments.planning.partitioning import Partition

# CPU-seconds on the reference CPU.
_LAUNCH_SECONDS = 6.0  # the imports of the parent and then of a worker, and planning
_RUN_SECONDS = 0.02  # initializing a run's networks and writing its files
_STACK_SECONDS = 0.45  # tracing the agent's programs, and loading their code
_PROGRAM_COMPILE_SECONDS = 0.4  # per stack key
_KERNEL_COMPILE_SECONDS = {  # of the kernels that a module calls
    "qablate.experiments.training.trainer": 1.0,
    "qablate.agents.off_policy": 3.0,
    "qablate.agents.actor_critic": 2.0,
    "qablate.agents.dqn.agent": 0.8,
    "qablate.agents.hppo.agent": 3.5,
    "qablate.agents.qpamdp.agent": 7.5,
}
_SIMULATOR_COMPILE_SECONDS = 1.5

_MARKER_NAMESPACE = "compiled"


def estimate_start_up_seconds(partition: Partition, mode: Mode) -> float:
    """Return the wall time on the reference CPU that start-up adds to `partition`."""
    runs = [run for stack in partition.stacks for run in stack]
    compile_seconds = {
        name: seconds
        for name, seconds in _list_compilations(runs, mode).items()
        if read_entry(_MARKER_NAMESPACE, _create_marker_key(name)) is None
    }
    # Workers wait for each other's kernels, but compile different programs in parallel.
    stack_keys = {run.condition.stack_key for run in runs}
    program_seconds = sum(compile_seconds.pop(key, 0) for key in stack_keys)
    traced_count = sum(_has_programs(stack[0].condition) for stack in partition.stacks)
    parallel_seconds = program_seconds + traced_count * _STACK_SECONDS + len(runs) * _RUN_SECONDS
    serial_seconds = _LAUNCH_SECONDS + sum(compile_seconds.values())
    return serial_seconds + parallel_seconds / partition.worker_count


def mark_as_compiled(runs: Sequence[Run], mode: Mode) -> None:
    """Record that the code of `runs` is in the cache."""
    for key in map(_create_marker_key, _list_compilations(runs, mode)):
        if read_entry(_MARKER_NAMESPACE, key) is None:
            write_entry(_MARKER_NAMESPACE, key, b"")


def _list_compilations(runs: Iterable[Run], mode: Mode) -> dict[str, float]:
    """Return the compile time of each module and stack key that `runs` need."""
    seconds: dict[str, float] = {}
    for condition in {run.condition for run in runs}:
        modules = _KERNEL_COMPILE_SECONDS.keys() & condition.code.modules
        seconds |= {module: _KERNEL_COMPILE_SECONDS[module] for module in modules}
        seconds |= dict.fromkeys(
            filter(_is_simulator, condition.code.roots), _SIMULATOR_COMPILE_SECONDS
        )
        if mode == "compiled" and _has_programs(condition):
            seconds[condition.stack_key] = _PROGRAM_COMPILE_SECONDS
    return seconds


def _is_simulator(module: str) -> bool:
    package, _, name = module.rpartition(".")
    return package == "qablate.envs.simulators" and name not in ("base", "batched_env")


def _has_programs(condition: Condition) -> bool:
    return "qablate.agents.engine.program" in condition.code.modules


def _create_marker_key(name: str) -> str:
    return repr((name, sys.version, _get_versions()))


@functools.cache
def _get_versions() -> tuple[str, ...]:
    return tuple(map(version, ("qablate", "numba", "numpy")))
