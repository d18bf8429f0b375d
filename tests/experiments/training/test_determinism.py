"""A run is a pure function of its settings and seed, for every agent."""

import numpy as np
import pandas as pd
import pytest

import qablate
from qablate.agents.registry import AGENT_KINDS
from qablate.experiments.execution.scheduler import Scheduler
from qablate.experiments.training import step_loops, trainer
from qablate.experiments.training.control_channel import ControlChannel
from tests.experiments.studies import SCRIPTED_AGENT, read_column, read_rows, read_tables, run_study

OFF_POLICY = {"hidden": [8], "batch_size": 4, "replay_size": 30, "learning_starts": 10}
AGENTS = {
    "dqn": ("CartPole-v1", OFF_POLICY | {"prioritized": True, "n_step": 2, "train_every": 2}),
    "pdqn": ("Platform-v0", OFF_POLICY | {"train_every": 4}),
    "paddpg": ("Goal-v0", OFF_POLICY | {"train_every": 4}),
    "qpamdp": ("Platform-v0", {"initial_episodes": 4, "rollouts": 3, "actor_updates": 2}),
    "hppo": ("Platform-v0", {"hidden": [8], "rollout_steps": 16, "batch_size": 8, "epochs": 1}),
    "random": ("Acrobot-v1", {}),
}
TRAINED_KINDS = [kind for kind in AGENT_KINDS if kind != "scripted"]


def read_weights(output_directory, seed):
    (path,) = output_directory.glob(f"work/runs/*/{seed}/weights.npz")
    with np.load(path) as arrays:
        return {name: arrays[name].tobytes() for name in arrays}


@pytest.fixture
def schedule_pauses(monkeypatch):
    """Pause stacks at the given heartbeats, and requeue their lanes in reverse order.

    The function returns the set of heartbeats that have not been reached yet.
    """

    def schedule_pauses(*heartbeats):
        pending, heartbeat_count, complete_job = set(heartbeats), 0, Scheduler._complete_job

        def pop_request(self, request):
            nonlocal heartbeat_count
            heartbeat_count += request == "stop"
            is_due = heartbeat_count in pending
            pending.discard(heartbeat_count)
            return is_due

        def complete_job_reversed(self, future, job):
            job.runs = job.runs[::-1]
            complete_job(self, future, job)

        monkeypatch.setattr(trainer, "HEARTBEAT_SECONDS", 0.0)
        monkeypatch.setattr(step_loops, "_TIME_SLICE_NANOSECONDS", 0)  # one step per heartbeat
        monkeypatch.setattr(ControlChannel, "pop_request", pop_request)
        monkeypatch.setattr(Scheduler, "_complete_job", complete_job_reversed)
        return pending

    return schedule_pauses


@pytest.mark.parametrize("kind", TRAINED_KINDS)
def test_training_is_independent_of_the_stack_interruptions_and_evaluation(
    tmp_path, schedule_pauses, kind
):
    env, settings = AGENTS[kind]
    study = {"envs": [env], "agent": {"kind": kind, **settings}}
    alone = run_study(tmp_path / "alone", seeds=[2], **study)
    evaluation = {"points": 7, "episodes": 1, "final_episodes": 3}
    probes = ["leakage", "values"]
    probed = run_study(
        tmp_path / "probed", seeds=[2], evaluation=evaluation, probes=probes, **study
    )
    assert read_weights(probed, 2) == read_weights(alone, 2)
    assert read_column(probed, "runs.csv", "eval_return") == read_column(
        alone, "runs.csv", "eval_return"
    )

    pending = schedule_pauses(33)
    stacked = run_study(tmp_path / "stacked", seeds=[0, 1, 2], **study)
    assert not pending
    assert read_weights(stacked, 2) == read_weights(alone, 2)
    assert read_rows(stacked, "curves.csv", seed=2) == read_rows(alone, "curves.csv")
    assert read_rows(stacked, seed=2) == read_rows(alone)
    assert read_rows(stacked, "curves.csv", seed=1) != read_rows(alone, "curves.csv")


@pytest.mark.cuda
@pytest.mark.parametrize("kind", TRAINED_KINDS)
def test_an_interrupted_study_on_a_gpu_matches_the_cpu_within_tolerance(
    tmp_path, schedule_pauses, kind
):
    env, settings = AGENTS[kind]
    agent, probes = {"kind": kind, **settings}, ["leakage", "values"]
    study = {"envs": [env], "agent": agent, "seeds": 3, "probes": probes}
    on_cpu = qablate.load(run_study(tmp_path / "cpu", **study))
    pending = schedule_pauses(33)
    on_gpu = qablate.load(run_study(tmp_path / "gpu", eager=False, device="cuda", **study))
    assert not pending
    pd.testing.assert_frame_equal(on_gpu.curves, on_cpu.curves, rtol=1e-3, atol=1e-4)
    pd.testing.assert_frame_equal(on_gpu.runs, on_cpu.runs, rtol=1e-3, atol=1e-4)


def test_a_pause_at_any_step_or_within_an_evaluation_changes_nothing(tmp_path, schedule_pauses):
    study = {"envs": {"Acrobot-v1": {"max_steps": 70}}, "budget": {"steps": 9}}
    uninterrupted = run_study(tmp_path / "uninterrupted", **study)
    pending = schedule_pauses(*range(1, 20, 3))
    assert read_tables(run_study(tmp_path / "paused", **study)) == read_tables(uninterrupted)
    assert len(pending) < 3


def test_a_run_whose_environment_cannot_be_restored_restarts(tmp_path, schedule_pauses):
    envs = ["tests.experiments.toys:Unrepeatable-stairs-v0"]
    uninterrupted = run_study(tmp_path / "uninterrupted", envs=envs, agent={"kind": SCRIPTED_AGENT})
    pending = schedule_pauses(30)
    paused = run_study(tmp_path / "paused", envs=envs, agent={"kind": SCRIPTED_AGENT})
    assert not pending
    assert read_tables(paused) == read_tables(uninterrupted)
    assert read_weights(paused, 0) == read_weights(uninterrupted, 0)


@pytest.mark.parametrize(("env", "job_count"), [("Stairs-v0", 2), ("Unrepeatable-stairs-v0", 1)])
def test_a_stack_pauses_for_a_split_only_if_it_can_resume(tmp_path, monkeypatch, env, job_count):
    polled_channels = {}  # by identity, since a path that test code uses is recorded as an input

    def pop_request(self, request):
        if request != "split":
            return False
        is_first_poll = not polled_channels
        polled_channels[id(self)] = self
        return is_first_poll

    monkeypatch.setattr(trainer, "HEARTBEAT_SECONDS", 0.0)
    monkeypatch.setattr(ControlChannel, "pop_request", pop_request)
    run_study(tmp_path, envs=[f"tests.experiments.toys:{env}"])
    assert len(polled_channels) == job_count


def test_thirty_seeds_on_two_workers_match_one_seed_in_this_process(tmp_path):
    study = {"envs": ["Platform-v0", "CartPole-v1"], "budget": {"episodes": 50}}
    parallel = run_study(tmp_path / "parallel", workers=2, seeds=30, **study)
    alone = run_study(tmp_path / "alone", seeds=[23], **study)
    assert read_rows(parallel, "curves.csv", seed=23) == read_rows(alone, "curves.csv")
    assert read_rows(parallel, seed=23) == read_rows(alone)


def test_study_yaml_contains_the_defaults_and_reproduces_the_study(tmp_path):
    agent = {"kind": "dqn", **OFF_POLICY, "train_every": 10}
    arms = {"Hard": {}, "Soft": {"tau": 0.1}, "Other": {"kind": SCRIPTED_AGENT}}
    output_directory = run_study(tmp_path, seeds=[3], agent=agent, arms=arms)
    document = qablate.load(output_directory).manifest.document
    assert (document.agent["gamma"], document.arms["Other"]["greedy"]) == (0.99, 1)
    reproduced = qablate.run(
        output_directory / "study.yaml",
        tmp_path / "reproduced",
        workers=0,
        eager=True,
        analyse=False,
    )
    assert read_tables(reproduced) == read_tables(output_directory)
    assert (reproduced / "study.yaml").read_text() == (output_directory / "study.yaml").read_text()
    assert {p.name for p in reproduced.glob("work/runs/*")} == {
        p.name for p in output_directory.glob("work/runs/*")
    }
