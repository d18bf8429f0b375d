"""Environments that block or crash, in real worker processes."""

import os
import signal
import time

import psutil
import pytest

import qablate
from qablate.experiments.execution.watchdog import CallTimer, Sample, parse_stack_dump
from qablate.experiments.execution.worker_process import WorkerProcess
from tests.experiments.studies import (
    ROOT,
    SCRIPTED_AGENT,
    STAIRS,
    has_exited,
    read_column,
    run_study,
    wait_until,
)

MODULE = "tests.experiments.faulty_envs"
TIMEOUT_MESSAGE = r"did not return within 1 s \(timeouts.environment\)"


@pytest.fixture(autouse=True)
def use_repository_root(monkeypatch):
    monkeypatch.chdir(ROOT)


def run_faulty_study(directory, env_name, kwargs, **changes):
    study = {
        "envs": {"Faulty": {"id": f"{MODULE}:{env_name}-v0", "kwargs": kwargs}},
        "agent": {"kind": SCRIPTED_AGENT, "faulty_seed": 2},
        "probes": [f"{MODULE}:Preload"],
        "seeds": 4,
        "timeouts": {"environment": 1},
    }
    return run_study(directory, workers=1, **(study | changes))


@pytest.mark.parametrize(
    ("kind", "mode", "timeout_count"),
    [
        (SCRIPTED_AGENT, "sleeping", 1),
        (f"{MODULE}:OddInEvaluation", "ignoring exceptions", 1),
        (SCRIPTED_AGENT, "holding the GIL", 2),  # the first cannot identify the lane
    ],
)
def test_a_blocked_step_fails_only_its_own_run(tmp_path, capsys, kind, mode, timeout_count):
    message = rf"Faulty, seed 2: .*step \(.*faulty_envs.py, line \d+\) {TIMEOUT_MESSAGE}"
    with pytest.raises(qablate.RunsFailed, match=message):
        run_faulty_study(
            tmp_path, "Blocking", {"mode": mode}, agent={"kind": kind, "faulty_seed": 2}
        )
    assert read_column(tmp_path / "out", "runs.csv", "seed") == ["0", "1", "3"]
    assert capsys.readouterr().err.count("did not return") == timeout_count
    assert "in block_call" in (tmp_path / "out" / "work" / "failures.log").read_text()


def test_a_reset_that_blocks_during_validation_does_not_stop_other_environments(tmp_path):
    envs = {"Faulty": {"id": f"{MODULE}:Blocking-v0", "kwargs": {"method": "reset"}}, "Ok": STAIRS}
    with pytest.raises(qablate.RunsFailed, match=f"Faulty, seed 0: .*reset .*{TIMEOUT_MESSAGE}"):
        run_faulty_study(tmp_path, "Blocking", {}, envs=envs, seeds=1)
    assert read_column(tmp_path / "out", "runs.csv", "env") == ["Ok"]


@pytest.mark.parametrize("mode", ["sleeping", "ignoring exceptions"])
def test_a_blocked_constructor_is_an_input_error(tmp_path, mode):
    with pytest.raises(qablate.InputError, match=f"Blocking.__init__ .*{TIMEOUT_MESSAGE}"):
        run_faulty_study(tmp_path, "Blocking", {"method": "__init__", "mode": mode})
    assert not (tmp_path / "out").exists()


def test_slow_compilation_and_slow_evaluation_do_not_time_out(tmp_path):
    evaluation = {"points": 1, "episodes": 1, "final_episodes": 6}  # 1.8 s
    output_directory = run_faulty_study(
        tmp_path, "Slow", {}, seeds=1, budget={"steps": 3}, evaluation=evaluation
    )
    assert read_column(output_directory, "runs.csv", "status") == ["done"]


def test_time_spent_suspended_does_not_count():
    timer, sample = CallTimer(), Sample(1, 0, [])
    for elapsed in (0.25, 8 * 3600, 0.25):
        timer.advance_clock(elapsed)
        timer.record_sample(sample)
    assert 0.25 < timer.call_seconds < 2


def test_a_stack_dump_is_an_environment_call_only_below_the_adapter_and_outside_compilers():
    from qablate.envs.adapters import sub_env

    def parse_frames(*paths):
        lines = [f'  File "{path}", line 7 in step' for path in paths]
        return parse_stack_dump("\n".join(["Current thread 0x1 (most recent call first):", *lines]))

    assert parse_frames(r"/caf\xe9/env.py", sub_env.__file__).stack == [("/café/env.py", 7, "step")]
    assert parse_frames("/project/agent.py") is None
    assert parse_frames("/site-packages/numba/core/dispatcher.py", sub_env.__file__) is None


def test_a_worker_that_dies_with_children_is_replaced_and_they_are_killed(tmp_path):
    pid_path = tmp_path / "pids"
    with pytest.raises(qablate.RunsFailed, match=r"seed 2: the worker process died \(signal 9\)"):
        run_faulty_study(
            tmp_path, "Crashing", {"pid_path": str(pid_path)}, seeds=[1, 2], timeouts={}
        )
    assert read_column(tmp_path / "out", "runs.csv", "seed") == ["1"]
    pids = list(map(int, pid_path.read_text().split()))
    assert len(pids) == 6  # from the shared stack, and from two attempts alone
    children = [process for process in psutil.process_iter() if process.pid in pids]
    wait_until(lambda: all(map(has_exited, children)))


def test_a_worker_survives_sighup_and_its_temp_directory_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("QABLATE_CACHE", str(tmp_path))
    with WorkerProcess(timeout=1) as worker:
        pid = worker.submit(os.getpid).result()
        os.kill(pid, signal.SIGHUP)
        worker.submit(time.sleep, 0.1).result()
        assert worker.submit(os.getpid).result() == pid
        assert len(list(tmp_path.glob("tmp/*"))) == 1
    assert not list(tmp_path.glob("tmp/*"))
