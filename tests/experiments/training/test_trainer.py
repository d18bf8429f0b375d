"""The training loop, on toy environments and agents with known results."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qablate.errors import RunsFailed
from tests.experiments.studies import (
    SCRIPTED_AGENT,
    get_result_mtimes,
    make_stairs_envs,
    read_column,
    read_rows,
    read_tables,
    run_study,
)

SNAPSHOT_PROBE = "tests.experiments.toys:SnapshotProbe"


def test_every_column_has_its_analytic_value(tmp_path):
    agent = {"kind": SCRIPTED_AGENT, "training_action": 2}
    output_directory = run_study(
        tmp_path, envs=make_stairs_envs(length=5), seeds=[4], budget={"steps": 10}, agent=agent
    )
    # Points at ceil(10/3), ceil(20/3) and 10. No episode has ended by the first.
    assert (output_directory / "curves.csv").read_text() == (
        "env,arm,seed,step,episode,train_return,eval_return,success,loss,mean_q\n"
        f"Stairs,{SCRIPTED_AGENT},4,4,0,,5,1,2.5,7\n"
        f"Stairs,{SCRIPTED_AGENT},4,7,1,10,5,1,6,7\n"
        f"Stairs,{SCRIPTED_AGENT},4,10,2,10,5,1,9,7\n"
    )
    assert (output_directory / "runs.csv").read_text() == (
        "env,arm,seed,status,steps,episodes,parameters,train_return,eval_auc,eval_return,"
        "success,loss,mean_q\n"
        f"Stairs,{SCRIPTED_AGENT},4,done,10,2,0,10,5,5,1,9,7\n"
    )
    (episodes_path,) = output_directory.glob("work/runs/*/4/episodes.csv")
    assert episodes_path.read_text() == "episode,step,return,success\n1,5,10,0\n2,10,10,0\n"


def test_lanes_of_one_stack_stop_at_their_own_budgets(tmp_path):
    budgets = {"few": {"episodes": 2}, "many": {"episodes": 1700}, "steps": {"steps": 7}}
    arms = {name: {"budget": budget} for name, budget in budgets.items()}
    output_directory = run_study(
        tmp_path,
        envs=make_stairs_envs(length=2),
        seeds=1,
        agent={"kind": SCRIPTED_AGENT},
        arms=arms,
    )
    assert [(r["steps"], r["episodes"]) for r in read_rows(output_directory)] == [
        ("4", "2"),
        ("3400", "1700"),
        ("7", "3"),
    ]
    assert read_column(output_directory, "curves.csv", "episode", arm="few") == ["1", "2"]
    (episodes_path,) = output_directory.glob("work/runs/*many*/0/episodes.csv")
    assert episodes_path.read_text().splitlines()[1:] == [
        f"{n},{2 * n},0,0" for n in range(1, 1701)
    ]


def test_an_episode_that_never_ends_is_truncated(tmp_path):
    evaluation = {"points": 1, "episodes": 1, "final_episodes": 1}
    envs, budget = make_stairs_envs(length=-1), {"episodes": 1}
    output_directory = run_study(tmp_path, envs=envs, seeds=1, budget=budget, evaluation=evaluation)
    assert read_column(output_directory, "runs.csv", "steps") == ["10000"]


def test_a_probe_receives_the_evaluation_episodes_and_can_replay_them(tmp_path):
    evaluation = {"points": 1, "episodes": 2, "final_episodes": 7}
    agent = {"kind": SCRIPTED_AGENT}
    output_directory = run_study(
        tmp_path,
        envs=make_stairs_envs(),
        seeds=1,
        agent=agent,
        probes=[SNAPSHOT_PROBE],
        evaluation=evaluation,
    )
    assert read_column(output_directory, "curves.csv", "recorded_episodes") == ["2"]
    (row,) = read_rows(output_directory)
    assert (row["recorded_episodes"], row["replayed_steps"]) == ("7", "2")
    details = read_rows(output_directory, "details/first.csv")
    assert [(r["seen"], r["ended"], r["note"]) for r in details] == [(t, "1", "'=x") for t in "012"]


def test_recorded_episodes_of_unequal_lengths_are_assigned_to_their_own_runs(tmp_path):
    output_directory = run_study(tmp_path, seeds=5, probes=[SNAPSHOT_PROBE])
    returns = read_column(output_directory, "curves.csv", "eval_return")
    assert len(set(returns)) > 5
    assert read_column(output_directory, "curves.csv", "recorded_return") == returns


def test_returns_are_independent_of_the_number_of_evaluation_envs(tmp_path):
    def compute_final_returns(episodes):
        evaluation = {"points": 1, "episodes": episodes, "final_episodes": 40}
        return read_column(
            run_study(tmp_path / str(episodes), evaluation=evaluation), "runs.csv", "eval_return"
        )

    assert compute_final_returns(1) == compute_final_returns(7)


def test_a_diverged_lane_stops_at_its_next_point_without_affecting_the_others(tmp_path):
    agent = {"kind": SCRIPTED_AGENT, "faulty_seed": 1, "fault_step": 25, "diverges": True}
    output_directory = run_study(tmp_path / "a", envs=make_stairs_envs(), seeds=3, agent=agent)
    (row,) = read_rows(output_directory, seed=1)
    assert (row["status"], row["steps"], row["eval_return"]) == ("diverged", "40", "")
    assert read_column(output_directory, "curves.csv", "step", seed=1) == ["20"]
    healthy = run_study(
        tmp_path / "b", envs=make_stairs_envs(), seeds=[0, 2], agent={"kind": SCRIPTED_AGENT}
    )
    assert read_rows(output_directory, status="done") == read_rows(healthy)


@pytest.mark.parametrize("seeds", [[1], [0, 1, 2]])
def test_an_environment_that_rejects_a_diverged_agent_is_not_a_failure(tmp_path, seeds):
    agent = {"kind": SCRIPTED_AGENT, "faulty_seed": 1, "fault_step": 25, "diverges": True}
    output_directory = run_study(
        tmp_path, envs=make_stairs_envs(fault="raise"), seeds=seeds, agent=agent
    )
    assert [(r["seed"], r["steps"]) for r in read_rows(output_directory, status="diverged")] == [
        ("1", "25")
    ]


def test_returns_that_are_not_finite_mark_a_run_diverged(tmp_path):
    output_directory = run_study(
        tmp_path,
        envs=make_stairs_envs(fault="overflow"),
        agent={"kind": SCRIPTED_AGENT, "greedy": 2},
    )
    assert read_column(output_directory, "runs.csv", "status") == ["diverged"] * 2


@pytest.mark.parametrize(
    ("dies", "cause"),
    [(False, r"RuntimeError: the stairs gave way \(.*toys.py"), (True, "the worker process died")],
)
def test_a_failure_names_its_run_and_does_not_affect_the_rest_of_the_stack(tmp_path, dies, cause):
    study = {"envs": make_stairs_envs(fault="raise"), "arms": {"A": {}}}
    agent = {"kind": SCRIPTED_AGENT, "faulty_seed": 1, "fault_step": 25, "dies": dies}
    with pytest.raises(RunsFailed, match=f"1 of 3 runs failed(?s:.*)A on Stairs, seed 1: {cause}"):
        run_study(tmp_path / "a", workers=int(dies), seeds=3, agent=agent, **study)
    healthy = run_study(tmp_path / "b", seeds=[0, 2], agent=agent, **study)
    assert read_tables(tmp_path / "a" / "out") == read_tables(healthy)


def test_arms_with_equal_settings_are_trained_once(tmp_path):
    output_directory = run_study(tmp_path, arms={"A": {}, "B": {}})
    assert (len(read_rows(output_directory)), len(get_result_mtimes(output_directory))) == (4, 2)


def test_tensorboard_logs_each_curve_point(tmp_path):
    output_directory = run_study(
        tmp_path, envs=make_stairs_envs(), seeds=1, agent={"kind": SCRIPTED_AGENT}, tensorboard=True
    )
    (run_directory,) = output_directory.glob("work/runs/*/0")
    events = EventAccumulator(str(run_directory)).Reload()
    assert {"train_return", "eval_return", "mean_q", "epsilon"} <= set(events.Tags()["scalars"])
    losses = [(event.step, event.value) for event in events.Scalars("loss")]
    assert losses == [(20, 10.5), (40, 30.5), (60, 50.5)]


def test_provenance_counts_steps_and_time_by_activity(tmp_path):
    (arm,) = json.loads(
        (run_study(tmp_path, budget={"steps": 9000}) / "provenance.json").read_text()
    )["arms"]
    assert (arm["runs"], arm["steps"]) == (2, 18_000)
    assert arm["cpu_seconds"]["training"] > 0
    assert min(arm["cpu_seconds"].values()) >= 0
