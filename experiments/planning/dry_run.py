"""Describes a study without training it: its runs, the differences between arms, and the cost."""

from collections.abc import Iterator

from qablate.analysis.formatting import format_count
from qablate.experiments.planning.cpu_speed import measure_interpreter_slowdown, measure_slowdown
from qablate.experiments.planning.differences import describe_arms
from qablate.experiments.planning.partitioning import Partition
from qablate.experiments.planning.start_up_cost import estimate_start_up_seconds
from qablate.experiments.progress import format_duration
from qablate.experiments.storage.continuation import describe_continuation
from qablate.experiments.storage.result_directory import ResultDirectory


def describe_plan(directory: ResultDirectory, partition: Partition) -> Iterator[str]:
    """Yield the lines that `--dry-run` prints."""
    plan = directory.plan
    for env, lines in describe_arms(plan.conditions).items():
        yield f"{env}: {format_count(len(plan.document['seeds']), 'seed')} per arm"
        yield from lines
    runs, finished_count = directory.runs, len(directory.get_finished_runs())
    yield f"{format_count(len(runs), 'run')}, {finished_count:,} done in {directory.path}."
    yield from describe_continuation(directory.get_missing_runs())
    if plan.run_config.mode == "cuda":
        yield "Time and memory are not estimated for a GPU."
    elif missing_runs := directory.get_missing_runs():
        start_up_seconds = estimate_start_up_seconds(partition, plan.run_config.mode)
        start_up_seconds *= measure_interpreter_slowdown()
        seconds = start_up_seconds + partition.estimated_seconds * measure_slowdown()
        yield (
            f"Training would take about {format_duration(seconds)} "
            f"and {partition.peak_bytes / 1e9:.1f} GB on "
            f"{format_count(partition.worker_count, 'worker')}, including "
            f"{format_duration(start_up_seconds)} of start-up and compilation."
        )
        if any(run.condition.setup.budget.episodes for run in missing_runs):
            yield "The time assumes an episode length, which depends on how well the agents learn."
