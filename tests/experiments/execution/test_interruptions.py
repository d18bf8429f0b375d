"""Signals and disk errors, in real processes."""

import os
import random
import resource
import signal
import subprocess
import time

import psutil
import pytest

from qablate.experiments.storage.run_files import read_checkpoint
from tests.experiments.studies import (
    build_command,
    has_exited,
    read_tables,
    run_command,
    run_study,
    wait_until,
    write_manifest,
)

# This module checkpoints continually, so that signals arrive during checkpoints. SLOW_STEPS keeps
# the study from finishing early. posix.environ is not recorded as an input, so that variable does
# not invalidate the checkpoints.
AGENT_SOURCE = """\
import posix, time
from qablate.agents.random_agent import RandomAgent
from qablate.experiments.training import trainer

trainer.CHECKPOINT_SECONDS, trainer.MAX_CHECKPOINT_FRACTION, trainer.HEARTBEAT_SECONDS = 0, 1, 0.01

class SlowAgent(RandomAgent):
    def observe(self, step, active):
        if b"SLOW_STEPS" in posix.environ:
            time.sleep(0.002)
"""
STUDY = {"envs": ["Platform-v0"], "seeds": 4, "budget": {"episodes": 20_000}}


@pytest.fixture(scope="module")
def expected_tables(tmp_path_factory):
    return read_tables(run_study(tmp_path_factory.mktemp("uninterrupted"), arms={"A": {}}, **STUDY))


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "agent_module.py").write_text(AGENT_SOURCE)
    manifest = write_manifest(
        tmp_path, agent={"kind": "agent_module:SlowAgent"}, arms={"A": {}}, **STUDY
    )
    return ["run", manifest, "--out", tmp_path / "out", "--no-analyse", "--workers"]


def count_checkpointed_steps(output_directory):
    states = filter(None, map(read_checkpoint, output_directory.glob("work/runs/*/*")))
    return sum(int(state["lane"]["counts"][0]) for state in states)


def test_signals_at_random_times_lose_no_progress_and_leave_no_worker(
    tmp_path, arguments, expected_tables
):
    output_directory, rng = tmp_path / "out", random.Random(0)

    def wait_for_training():
        previous_steps = count_checkpointed_steps(output_directory)
        wait_until(lambda: count_checkpointed_steps(output_directory) > previous_steps)
        time.sleep(rng.uniform(0, 0.3))

    for send_signal, expected_status, worker_count in [
        (lambda pid: os.killpg(pid, signal.SIGINT), 130, 2),
        (lambda pid: os.kill(pid, signal.SIGTERM), 130, 1),
        (lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL, 2),
    ]:
        initial_steps = count_checkpointed_steps(output_directory)
        with subprocess.Popen(
            build_command(*arguments, worker_count),
            env=os.environ | {"SLOW_STEPS": "1"},
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as parent:
            try:
                wait_for_training()
                if worker_count == 1:
                    (worker,) = psutil.Process(parent.pid).children()
                    worker.kill()
                    wait_for_training()
                children = psutil.Process(parent.pid).children()
                send_signal(parent.pid)
                assert parent.wait(60) == expected_status
            finally:
                parent.kill()
            wait_until(lambda children=children: all(map(has_exited, children)))
            assert b"Traceback" not in parent.stderr.read()
        assert len(children) == worker_count
        assert count_checkpointed_steps(output_directory) > initial_steps

    assert run_command(*arguments, 1).returncode == 0
    assert read_tables(output_directory) == expected_tables
    assert not [*output_directory.rglob("*.tmp"), *output_directory.rglob("checkpoint.npz")]


def test_a_disk_error_stops_the_study_and_a_second_launch_completes_it(
    tmp_path, arguments, expected_tables
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    stopped = run_command(*arguments, 1, preexec_fn=limit_file_size)
    assert stopped.returncode == 1
    assert "Run the same command again" in stopped.stderr
    assert stopped.stderr.endswith("File too large\n")
    assert "Traceback" not in stopped.stderr
    assert run_command(*arguments, 1).returncode == 0
    assert read_tables(tmp_path / "out") == expected_tables
