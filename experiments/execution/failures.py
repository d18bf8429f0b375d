"""The ways in which a stack can fail, and the report of the failed runs."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass

from qablate.experiments.plan import Run

_MAX_SUMMARY_LINES = 20


class CodeChanged(Exception):
    """The worker's code fingerprint differs from the plan's."""


class WorkerLost(BrokenExecutor):
    """A worker left the cluster, usually for a reason that is unrelated to its stack."""


@dataclass(frozen=True)
class Failure:
    """The reason why a run has no result."""

    summary: str
    traceback: str = ""
    can_restart: bool = False  # An input changed, and a new attempt would read its new version.


def format_failure_log(failures: Mapping[Run, Failure]) -> str:
    """Return each run's label and its traceback, or its summary if it has no traceback."""
    return "\n".join(
        f"{run.label}\n{failure.traceback or failure.summary}" for run, failure in failures.items()
    )


def summarize_failures(failures: Mapping[Run, Failure]) -> list[str]:
    """Return one indented line per condition and summary, which lists the failed seeds."""
    seeds_by_cause = defaultdict(list)
    for run, failure in failures.items():
        seeds_by_cause[run.condition.label, failure.summary].append(run.seed)
    return [
        f"  {label}, seed {', '.join(map(str, sorted(seeds)))}: {summary}"
        for (label, summary), seeds in sorted(seeds_by_cause.items())[:_MAX_SUMMARY_LINES]
    ]
