"""The cost of the analysis commands on many arms and on large logs, including start-up."""

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.analysis.studies import write_trained_study
from tests.benchmarks.timing import measure_command


def measure_seconds(benchmark, *arguments):
    return benchmark.pedantic(measure_command, arguments, rounds=1).wall_seconds


def write_event_file(directory, event_count):
    directory.mkdir(parents=True)
    with (directory / "events.out.tfevents.0.host").open("wb") as file:
        writer = RecordWriter(file)
        for step in range(1, event_count + 1):
            value = {"tag": "rollout/ep_rew_mean", "simple_value": step % 97}
            writer.write(Event(step=step, summary={"value": [value]}).SerializeToString())


@pytest.mark.parametrize(("run_count", "event_count"), [(1, 200_000), (100, 500)])
def test_import_of_event_files(benchmark, record_metric, tmp_path, run_count, event_count):
    for seed in range(run_count):
        write_event_file(tmp_path / "logs" / f"seed{seed}", event_count)
    options = ("--env", "E", "--arm", "A", "--out", tmp_path / "out")
    seconds = measure_seconds(benchmark, "import", *(tmp_path / "logs").iterdir(), *options)
    record_metric(
        f"import of {run_count} event files of {event_count:,} events, s", seconds, "<= 10"
    )


@pytest.mark.parametrize(("name", "target"), [("table", "<= 5"), ("plot", "<= 30")])
def test_forty_arms(benchmark, record_metric, tmp_path, name, target):
    arms = {f"arm{index}": {"hidden": [index + 1]} for index in range(40)}
    write_trained_study(tmp_path, points=20, seeds=30, envs=["E", "F"], arms=arms)
    seconds = measure_seconds(benchmark, name, tmp_path)
    record_metric(f"{name} of 40 arms on 2 environments with 30 seeds, s", seconds, target)
