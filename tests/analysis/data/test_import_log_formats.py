"""Importing TensorBoard events, JSON logs, W&B exports and whole log directories."""

import json

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from qablate.analysis.data.importing.importer import import_results
from qablate.analysis.data.importing.sources import ImportOptions
from qablate.analysis.data.study import load
from qablate.errors import InputError
from tests.analysis.studies import write_scored_study

EVENT_FILE = "events.out.tfevents.1700000000.host.1.0"


def create_event(tag, step, value):
    return Event(step=step, summary=Summary(value=[Summary.Value(tag=tag, simple_value=value)]))


def write_events(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def write_monitor(path, episode_return):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [f"{episode_return},10,{index},{index >= 15}\n" for index in range(20)]
    path.write_text('#{"t_start": 1, "env_id": "Reach-v0"}\nr,l,t,is_success\n' + "".join(rows))


def write_evaluations(path, final_return):
    path.parent.mkdir(parents=True, exist_ok=True)
    results = [[0, 2], [final_return - 1, final_return + 1]]
    np.savez(path, timesteps=[100, 200], results=results, successes=[[0, 0], [0, 1]])


def import_paths(tmp_path, *paths, **options):
    notes = import_results(paths, tmp_path / "out", **options)
    return load(tmp_path / "out"), "\n".join(notes)


def get_curve(study, metric):
    return study.curves.dropna(subset=metric)[["step", metric]].to_numpy().tolist()


def test_reads_known_tags_in_both_scalar_encodings(tmp_path):
    tensor_value = Summary.Value(tag="eval/mean_reward", tensor=make_tensor_proto(8.0))
    text_value = Summary.Value(tag="hyperparameters", tensor=make_tensor_proto("gamma"))
    events = [
        create_event("rollout/ep_rew_mean", 100, 1.5),
        create_event("eval/mean_reward", 100, 4),
        create_event("time/fps", 100, 900),
        create_event("rollout/ep_rew_mean", 200, 2.5),
        Event(step=200, summary=Summary(value=[tensor_value, text_value])),
    ]
    study, _ = import_paths(tmp_path, write_events(tmp_path / EVENT_FILE, events), env="E")
    assert get_curve(study, "eval_return") == [[100, 4], [200, 8]]
    assert get_curve(study, "train_return") == [[100, 1.5], [200, 2.5]]
    assert study.runs[["eval_return", "eval_auc"]].to_numpy().tolist() == [[8, 6]]


def test_a_resumed_run_is_one_run_without_its_purged_events(tmp_path):
    first = [create_event("Score", step, step) for step in (10, 20, 30, 40)]
    restart = Event(step=21, session_log=SessionLog(status=SessionLog.START))
    write_events(tmp_path / "run" / EVENT_FILE, first)
    write_events(tmp_path / "run" / f"{EVENT_FILE}1", [restart, create_event("Score", 30, 7)])
    with pytest.raises(InputError, match=r"--column eval_return=KEY\. Its keys are score"):
        import_paths(tmp_path, tmp_path / "run", env="E")
    options = ImportOptions({"eval_return": "Score"})
    study, _ = import_paths(tmp_path, tmp_path / "run", env="E", options=options)
    assert get_curve(study, "eval_return") == [[10, 10], [20, 20], [30, 7]]


def test_two_runs_in_one_event_directory_are_rejected(tmp_path):
    for index in range(2):
        events = [create_event("eval_return", step, step + index) for step in range(1, 9)]
        write_events(tmp_path / "runs" / f"{EVENT_FILE}{index}", events)
    with pytest.raises(InputError, match=r"event 9: .* to a directory of its own"):
        import_paths(tmp_path, tmp_path / "runs", env="E")


def test_a_truncated_event_is_noted_and_a_corrupt_file_is_rejected(tmp_path):
    path = write_events(
        tmp_path / EVENT_FILE, [create_event("eval_return", n, n) for n in range(99)]
    )
    content = path.read_bytes()
    path.write_bytes(content[:100] + b"\xff" + content[101:])
    with pytest.raises(InputError, match="is corrupt"):
        import_paths(tmp_path, path, env="E")
    path.write_bytes(content[:-3])
    study, notes = import_paths(tmp_path, path, env="E")
    assert study.runs["eval_return"].tolist() == [97]
    assert "incomplete last event" in notes


def test_cleanrl_directories_name_their_env_arm_and_seed(tmp_path):
    for arm, seed in [("dqn", 3), ("c51", 4)]:
        events = [create_event("charts/episodic_return", 50, value) for value in (seed, seed + 2)]
        write_events(tmp_path / "runs" / f"Pong-v5__{arm}__{seed}__1700000000" / EVENT_FILE, events)
    study, _ = import_paths(tmp_path, tmp_path / "runs")
    assert study.runs[["env", "arm", "seed", "train_return"]].to_numpy().tolist() == [
        ["Pong-v5", "c51", 4, 5],
        ["Pong-v5", "dqn", 3, 4],
    ]


def test_the_logs_of_a_run_directory_are_one_run(tmp_path):
    for seed in (2, 10):
        directory = tmp_path / "logs" / f"seed_{seed}"
        write_monitor(directory / "0.monitor.csv", seed)
        write_monitor(directory / "eval" / "monitor.csv", -99)
        write_evaluations(directory / "eval" / "evaluations.npz", 100 + seed)
        write_events(directory / "tb" / "DQN_1" / EVENT_FILE, [create_event("eval_return", 1, -99)])
    columns = ["env", "seed", "steps", "train_return", "eval_return", "success", "train_success"]
    expected = [["Reach-v0", seed, 200, seed, 100 + seed, 0.5, 0.25] for seed in (2, 10)]
    study, _ = import_paths(tmp_path, tmp_path / "logs", arm="DQN")
    assert study.runs[columns].to_numpy().tolist() == expected
    assert get_curve(study, "success") == [[100, 0], [200, 0.5]] * 2

    # New points recompute the training columns, and must keep the evaluations.
    write_monitor(tmp_path / "other" / "monitor.csv", 1)
    study, _ = import_paths(tmp_path, tmp_path / "other", arm="PPO", points=4)
    assert study.runs[columns].to_numpy().tolist()[:2] == expected
    assert get_curve(study, "success") == [[100, 0], [200, 0.5]] * 2
    assert study.runs["train_success"].tolist() == [0.25] * 3


def test_a_progress_file_supplies_only_what_the_monitor_lacks(tmp_path):
    write_monitor(tmp_path / "run" / "monitor.csv", 3)
    (tmp_path / "run" / "progress.csv").write_text(
        "rollout/ep_rew_mean,time/total_timesteps,eval/mean_reward\n-9,100,\n-9,200,6\n"
    )
    study, _ = import_paths(tmp_path, tmp_path / "run")
    assert study.runs[["train_return", "eval_return"]].to_numpy().tolist() == [[3, 6]]


def test_unnumbered_runs_get_seeds_in_natural_order(tmp_path):
    for number in (10, 9):
        write_monitor(tmp_path / "dqn" / f"Reach-v0_{number}" / "0.monitor.csv", number)
    study, _ = import_paths(tmp_path, tmp_path / "dqn")
    assert study.runs[["seed", "train_return"]].to_numpy().tolist() == [[0, 9], [1, 10]]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["dqn/run1/monitor.csv", "ppo/run1/monitor.csv"], "named like different arms"),
        (["lr0.1_seed0/monitor.csv", "lr0.2_seed0/monitor.csv"], "named like different arms"),
        (["lr0.1/monitor.csv", "lr0.2/monitor.csv"], "named like different arms"),
        (
            ["batch32/run1/monitor.csv", "batch32/run2/monitor.csv", "batch64/run3/monitor.csv"],
            "named like different arms",
        ),
        (["seed0.monitor.csv", "seed1.monitor.csv", "evaluations.npz"], "cannot be assigned"),
        (["notes.csv"], "contains no study.yaml and no logs"),
    ],
)
def test_a_directory_that_is_not_one_arm_is_rejected(tmp_path, paths, message):
    for path in paths:
        (write_evaluations if path.endswith("npz") else write_monitor)(tmp_path / "logs" / path, 1)
    with pytest.raises(InputError, match=message):
        import_paths(tmp_path, tmp_path / "logs")


def test_timestamps_and_constant_settings_do_not_distinguish_arms(tmp_path):
    for seed, time in [(3, "2026-01-05_10-00-00"), (7, "2026-01-05_10-30-00")]:
        path = tmp_path / "logs" / f"lr0.1_seed{seed}_{time}" / "tb" / "PPO_1" / EVENT_FILE
        write_events(path, [create_event("eval_return", 10, seed)])
    study, _ = import_paths(tmp_path, tmp_path / "logs", env="E")
    assert study.runs[["seed", "eval_return"]].to_numpy().tolist() == [[3, 3], [7, 7]]


def test_the_event_subdirectories_of_a_run_are_one_run(tmp_path):
    tags = {"train": "train/reward", "eval": "test/reward", "1700000000.5": "hparam/accuracy"}
    for value, (name, tag) in enumerate(tags.items()):
        write_events(tmp_path / "run" / name / EVENT_FILE, [create_event(tag, 10, value)])
    study, _ = import_paths(tmp_path, tmp_path / "run", env="E")
    assert study.runs[["train_return", "eval_return"]].to_numpy().tolist() == [[0, 1]]


def test_a_requested_key_replaces_the_default_log(tmp_path):
    write_monitor(tmp_path / "run" / "monitor.csv", 3)
    write_evaluations(tmp_path / "run" / "evaluations.npz", 100)
    options = ImportOptions({"eval_return": "score"})
    with pytest.raises(InputError, match="has neither"):
        import_paths(tmp_path, tmp_path / "run", options=options)
    write_events(tmp_path / "run" / EVENT_FILE, [create_event("score", 200, 7)])
    study, _ = import_paths(tmp_path, tmp_path / "run", options=options)
    assert study.runs[["train_return", "eval_return"]].to_numpy().tolist() == [[3, 7]]


def test_events_without_a_known_key_do_not_prevent_importing_a_monitor(tmp_path):
    write_monitor(tmp_path / "run" / "monitor.csv", 3)
    write_events(tmp_path / "run" / EVENT_FILE, [create_event("time/fps", 200, 900)])
    assert import_paths(tmp_path, tmp_path / "run")[0].runs["train_return"].tolist() == [3]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "algo,seed,eval_return\nA,1,2\nB,2,3\n", "--column arm=algo"),
        (
            "a.json",
            '[{"game": "A", "seed": 1, "eval_return": 2},'
            ' {"game": "B", "seed": 2, "eval_return": 3}]',
            "--column env=game",
        ),
        ("a.json", '[{"step": 1, "eval_return": []}]', "eval_return must be a number"),
        (
            "a.json",
            json.dumps([{"Iteration": n // 2, "Value": n, "Agent": "A"} for n in range(6)]),
            "record 2: Iteration repeats",
        ),
    ],
)
def test_ambiguous_records_are_rejected(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        import_paths(tmp_path, tmp_path / name, env="E", step_scale=10)


def test_importing_a_study_that_stopped_early_says_that_verdicts_ignore_it(tmp_path):
    scores = {"A": [1, 2, 3, 4, 5], "B": [0, 0, 1, 0, 0]}
    write_scored_study(tmp_path / "staged", scores, "A > B", seeds=10, interim_seeds=[5])
    _, notes = import_paths(tmp_path, tmp_path / "staged")
    assert "do not allow for" in notes
    assert "Claims are tested" not in notes


def test_dopamine_baselines_are_split_into_runs(tmp_path):
    records = [
        {"Iteration": iteration, "Value": offset + iteration, "Agent": agent}
        for agent, offset in [("DQN", 10), ("DQN", 20), ("C51", 30)]
        for iteration in range(3)
    ]
    (path := tmp_path / "berzerk.json").write_text(json.dumps(records, indent=1))
    (chart_path := tmp_path / "berzerk.vg.json").write_text('{"height": 400}')
    with pytest.raises(InputError, match="steps per iteration as --step-scale"):
        import_paths(tmp_path, path)
    study, _ = import_paths(tmp_path, path, chart_path, step_scale=250_000)
    columns = ["env", "arm", "seed", "steps", "final_train_return"]
    assert study.runs[columns].to_numpy().tolist() == [
        ["berzerk", "C51", 0, 750_000, 32],
        ["berzerk", "DQN", 0, 750_000, 12],
        ["berzerk", "DQN", 1, 750_000, 22],
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("history.csv", ",_step,global_step,eval/mean_reward\n0,0,10,1\n1,1,15,\n2,2,20,3\n"),
        (
            "history.jsonl",
            '{"_step": 0, "global_step": 10, "eval/mean_reward": 1}\n'
            '{"_step": 1, "global_step": 15}'
            '\n{"_step": 2, "global_step": 20, "eval/mean_reward": 3, "video": {}}\n',
        ),
        (
            "seeded.jsonl",
            '{"seed": 1, "_step": 10, "eval_return": 1}\n'
            '{"seed": 1, "_step": 20, "eval_return": 3}',
        ),
        ("records.json", '[{"step": 10, "eval_return": 1}, {"step": 20, "eval_return": 3}]'),
        (
            "wandb_export.csv",
            '"global_step","a - eval/mean_reward","a - eval/mean_reward__MIN",'
            '"a - eval/mean_reward__MAX"\n"10","1","1","1"\n"20","3","3","3"\n',
        ),
    ],
)
def test_exports_need_no_options(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    study, _ = import_paths(tmp_path, tmp_path / name, env="E")
    assert get_curve(study, "eval_return") == [[10, 1], [20, 3]]


def test_json_final_scores_mark_nan_as_diverged(tmp_path):
    (path := tmp_path / "scores.json").write_text(
        '[{"algo": "A", "seed": 1, "score": 2}, {"algo": "A", "seed": 2, "score": NaN}]'
    )
    options = ImportOptions({"arm": "algo", "eval_return": "score"})
    study, _ = import_paths(tmp_path, path, env="E", options=options)
    assert study.runs[["arm", "seed", "status"]].to_numpy().tolist() == [
        ["A", 1, "done"],
        ["A", 2, "diverged"],
    ]
