"""A real Dask scheduler and real workers, on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest

import qablate
from tests.experiments.studies import (
    build_command,
    has_exited,
    read_tables,
    run_study,
    wait_until,
    write_manifest,
)

pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# Each node has its own copy. It logs its steps, and is slow while the log is executable.
# A flag file or an environment variable would be an input of the run, and invalidate checkpoints.
AGENT_SOURCE = """\
import os, time
from qablate.agents.random_agent import RandomAgent
from qablate.experiments.training import trainer

trainer.CHECKPOINT_SECONDS, trainer.MAX_CHECKPOINT_FRACTION = 0, 1

class LoggingAgent(RandomAgent):
    def observe(self, step, active):
        with open("steps", "a") as file:
            file.write("." * int(active.sum()))
            if os.fstat(file.fileno()).st_mode & 0o100:
                time.sleep(0.02)
"""
STUDY = {"envs": ["Platform-v0"], "seeds": 3, "budget": {"steps": 3000}, "arms": {"A": {}}}
TOTAL_STEPS = 3 * 3000


@contextmanager
def start_dask_process(program, *arguments, **options):
    module = f"distributed.cli.dask_{program}"
    command = [sys.executable, "-m", module, *LOOPBACK_OPTIONS, *arguments]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Node:
    """A Dask worker with its own working directory, temporary directory and agent module."""

    def __init__(self, directory, address, resources, agent_source=AGENT_SOURCE, is_slow=False):
        self.directory = directory
        directory.mkdir()
        (directory / "logging_agent.py").write_text(agent_source)
        (directory / "steps").touch(0o700 if is_slow else 0o600)
        options = ["--no-nanny", "--nthreads", "1", "--local-directory", "temp"]
        worker = start_dask_process("worker", address, *options, cwd=directory)
        self.process = psutil.Process(resources.enter_context(worker).pid)

    @property
    def step_count(self):
        return (self.directory / "steps").stat().st_size


@pytest.fixture(scope="module")
def scheduler_address(tmp_path_factory):
    path = tmp_path_factory.mktemp("scheduler") / "address.json"
    with start_dask_process("scheduler", "--port", "0", "--scheduler-file", path):
        wait_until(lambda: path.exists() and path.read_text().endswith("}"))
        yield json.loads(path.read_text())["address"]


@pytest.fixture(scope="module")
def local_results(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("local"), **STUDY)


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_node(tmp_path, scheduler_address, resources):
    return lambda name, **options: Node(tmp_path / name, scheduler_address, resources, **options)


@pytest.fixture
def launch_study(tmp_path, scheduler_address, resources):
    project_directory = tmp_path / "project"
    agent = {"kind": "logging_agent:LoggingAgent"}
    manifest = write_manifest(project_directory, agent=agent, **STUDY)
    (project_directory / "modules").mkdir()
    (project_directory / "modules" / "logging_agent.py").write_text(AGENT_SOURCE)
    # An inherited PYTHONPATH is kept, so that the parent and the nodes import the same qablate.
    import_paths = [str(project_directory / "modules"), os.environ.get("PYTHONPATH")]

    def launch_study(output_directory, *options):
        options = ["--no-analyse", "--scheduler", scheduler_address, *options]
        parent = subprocess.Popen(
            build_command("run", manifest, "--out", output_directory, *options),
            cwd=project_directory,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, import_paths))},
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        resources.enter_context(parent)
        resources.callback(parent.kill)
        return parent

    return launch_study


def read_run_files(output_directory):
    return {
        (path.parent.name, name): path.read_bytes()
        for name in ("episodes.csv", "weights.npz")
        for path in output_directory.glob(f"work/runs/*/*/{name}")
    }


def wait_while_running(parent, condition):
    """Wait for `condition`. If `parent` exits first, fail at once and show its messages."""
    wait_until(lambda: condition() or parent.poll() is not None)
    assert parent.poll() is None, parent.stderr.read()


def has_reported_progress(output_directory):
    return any(output_directory.glob("work/live/[0-9]"))


def test_without_a_shared_disk_results_are_transferred_and_a_lost_stack_restarts(
    tmp_path, start_node, launch_study, local_results
):
    first_node, output_directory = start_node("first", is_slow=True), tmp_path / "project" / "out"
    # Each process resolves this path in its own working directory, which emulates separate disks.
    parent = launch_study("/proc/self/cwd/out")
    wait_while_running(parent, lambda: list(first_node.directory.glob("temp/**/checkpoint.npz")))
    wait_while_running(parent, lambda: has_reported_progress(output_directory))
    children = first_node.process.children()
    first_node.process.kill()
    second_node = start_node("second")
    assert parent.wait(120) == 0, parent.stderr.read()
    assert read_tables(output_directory) == read_tables(local_results)
    assert read_run_files(output_directory) == read_run_files(local_results)
    assert len(read_run_files(output_directory)) == 6
    assert second_node.step_count == TOTAL_STEPS
    assert not (second_node.directory / "out").exists()
    wait_until(lambda: all(map(has_exited, children)) and not second_node.process.children())
    assert not list(second_node.directory.glob("temp/**/*.npz"))


def test_with_a_shared_disk_runs_resume_after_a_worker_loss_and_an_interrupt(
    tmp_path, start_node, launch_study, local_results
):
    first_node, output_directory = start_node("first", is_slow=True), tmp_path / "out"
    parent = launch_study(output_directory)
    wait_while_running(parent, lambda: first_node.step_count > 300)
    first_node.process.kill()
    second_node = start_node("second", is_slow=True)
    wait_while_running(parent, lambda: second_node.step_count > 150)
    parent.send_signal(signal.SIGINT)
    assert parent.wait(60) == 130
    assert "Traceback" not in parent.stderr.read()
    wait_until(lambda: not second_node.process.children())
    (second_node.directory / "steps").chmod(0o600)
    assert launch_study(output_directory).wait(120) == 0
    assert read_tables(output_directory) == read_tables(local_results)
    assert second_node.step_count < TOTAL_STEPS


def test_a_cluster_with_no_workers_left_times_out(tmp_path, start_node, launch_study):
    node = start_node("only", is_slow=True)
    parent = launch_study(tmp_path / "out", "--set", "timeouts.cluster=1")
    wait_while_running(parent, lambda: node.step_count > 0)
    node.process.kill()
    assert parent.wait(60) == 1
    assert parent.stderr.read().endswith("no workers for 1 s (timeouts.cluster)\n")


def test_a_worker_whose_code_differs_is_rejected(tmp_path, start_node, launch_study):
    stale_node = start_node("stale", agent_source=AGENT_SOURCE.replace("0.02", "0.03"))
    parent = launch_study(tmp_path / "out")
    assert parent.wait(120) == 2
    message = parent.stderr.read()
    assert "Rejected worker tcp://127.0.0.1:" in message
    assert "code for A on Platform-v0 differs" in message
    assert "Traceback" not in message
    assert stale_node.step_count == 0


def test_an_unreachable_scheduler_is_an_input_error_and_leaves_no_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("qablate.experiments.execution.dask_pool.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    with pytest.raises(qablate.InputError, match=f"cannot reach a Dask scheduler at {address}"):
        qablate.run(write_manifest(tmp_path), tmp_path / "out", scheduler=address)
    with pytest.raises(qablate.InputError, match="scheduler must be an address"):
        qablate.run(write_manifest(tmp_path), tmp_path / "out", scheduler="")
    assert not (tmp_path / "out").exists()


def test_a_local_run_opens_no_port(tmp_path, resources):
    def list_sockets(process):
        return [c for p in [process, *process.children(True)] for c in p.net_connections("inet")]

    with socket.create_server(("127.0.0.1", 0)):
        assert list_sockets(psutil.Process())  # The check can detect an open port.
    manifest, output_directory = write_manifest(tmp_path, budget={"steps": 10**9}), tmp_path / "out"
    command = build_command("run", manifest, "--out", output_directory, "--workers", 1)
    parent = resources.enter_context(subprocess.Popen(command))
    resources.callback(parent.kill)
    wait_until(lambda: has_reported_progress(output_directory))
    assert not list_sockets(psutil.Process(parent.pid))
