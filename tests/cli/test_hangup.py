"""A study whose terminal closes: writes to it fail, and SIGHUP reaches the whole process group."""

import os
import pty
import signal
import subprocess
from contextlib import contextmanager

import psutil

from qablate.experiments.storage.run_files import read_checkpoint
from tests.experiments.studies import build_command, has_exited, wait_until, write_manifest

# No periodic checkpoint is due during a test, so any checkpoint results from the signal.
AGENT_SOURCE = """\
import time
from qablate.agents.random_agent import RandomAgent
from qablate.experiments.training import trainer

trainer.CHECKPOINT_SECONDS = 10**6

class VerboseAgent(RandomAgent):
    def observe(self, step, active):
        print(".", end="", flush=True)
        time.sleep(0.05)
"""


def read_progress(output_directory):
    path = output_directory / "work/live/0"
    return path.read_text() if path.exists() else None


@contextmanager
def start_study_and_close_terminal(directory, hangup_disposition):
    (directory / "verbose.py").write_text(AGENT_SOURCE)
    manifest = write_manifest(
        directory, agent={"kind": "verbose:VerboseAgent"}, budget={"steps": 10**6}
    )
    output_directory = directory / "out"
    master, terminal = pty.openpty()
    with subprocess.Popen(
        build_command("run", manifest, "--out", output_directory, "--workers", 1, "--eager"),
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, hangup_disposition),
    ) as process:
        try:
            os.close(terminal)
            while not read_progress(output_directory):
                assert os.read(master, 65536)  # a full terminal buffer would block the study
            os.close(master)
            yield process, output_directory
        finally:
            process.kill()


def wait_for_progress(output_directory):
    for _ in range(2):
        previous = read_progress(output_directory)
        wait_until(
            lambda previous=previous: read_progress(output_directory) not in (previous, None)
        )


def test_repeated_sighup_checkpoints_every_run(tmp_path):
    with start_study_and_close_terminal(tmp_path, signal.SIG_DFL) as (process, output_directory):
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGHUP)
        stop_request = output_directory / "work/live/0.stop"
        wait_until(lambda: stop_request.exists() or process.poll() is not None)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 130
    wait_until(lambda: all(map(has_exited, workers)))
    assert [bool(read_checkpoint(path)) for path in output_directory.glob("work/runs/*/*")] == [
        True,
        True,
    ]


def test_training_continues_if_sighup_is_ignored_as_under_nohup(tmp_path):
    with start_study_and_close_terminal(tmp_path, signal.SIG_IGN) as (process, output_directory):
        os.killpg(process.pid, signal.SIGHUP)
        wait_for_progress(output_directory)
        assert process.poll() is None
        assert not list(output_directory.rglob("checkpoint.npz"))
