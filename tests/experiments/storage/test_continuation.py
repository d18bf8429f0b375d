"""A finished run continues under a larger budget, as if it had trained straight through."""

import csv

import pytest

import qablate
from qablate.experiments.training.trainer import Trainer
from tests.experiments.studies import read_column, read_tables, run_study, write_manifest
from tests.experiments.ticket_env import make_ticket_envs

SMALL = {"hidden": [8], "batch_size": 4, "learning_starts": 10, "train_every": 5}
EPISODE_COUNTS = {"episodes": 2, "final_episodes": 3}
STUDY = {
    "envs": make_ticket_envs(metrics={"choice": "sum"}, agent={"kind": "dqn", "n_step": 2, **SMALL})
    | {"Platform": {"id": "Platform-v0", "agent": {"kind": "pdqn", **SMALL}}},
    "keep_checkpoints": True,
    "evaluation": {"every": 20, **EPISODE_COUNTS},
    "probes": ["values"],
}


@pytest.fixture
def initial_steps(monkeypatch):
    """The step count at which each trained run started."""
    counts, train = [], Trainer.train

    def record_and_train(trainer):
        counts.extend(lane.step_count for lane in trainer._lanes)
        train(trainer)

    monkeypatch.setattr(Trainer, "train", record_and_train)
    return counts


def read_files(out, pattern):
    """Return the files of the runs that trained for the largest budget, by environment and seed."""
    fingerprints = [arm["fingerprint"] for arm in qablate.load(out).provenance["arms"]]
    return [
        path.read_bytes()
        for fingerprint in fingerprints
        for path in sorted(out.glob(f"work/runs/*{fingerprint}/*/{pattern}"))
    ]


def test_continued_rows_equal_those_of_uninterrupted_training(tmp_path, initial_steps, capsys):
    straight = run_study(tmp_path / "straight", **STUDY, budget={"steps": 70})
    assert read_column(straight, "curves.csv", "step", env="Tickets", seed=0) == [
        "20",
        "40",
        "60",
        "70",
    ]

    short_tables = read_tables(run_study(tmp_path, **STUDY, budget={"steps": 27}))
    out = run_study(tmp_path, **STUDY, budget={"steps": 40})
    manifest = write_manifest(tmp_path, **STUDY, budget={"steps": 70})
    qablate.run(manifest, out, workers=0, eager=True, dry_run=True)
    assert (
        "Continuing 4 runs from kept checkpoints: 120 of 280 steps remain."
        in capsys.readouterr().out
    )
    run_study(tmp_path, **STUDY, budget={"steps": 70})

    assert initial_steps == [0] * 8 + [27] * 4 + [40] * 4
    assert read_tables(out) == read_tables(straight)
    assert len(read_files(out, "episodes.csv")) == 4
    assert read_files(out, "episodes.csv") == read_files(straight, "episodes.csv")
    # The shorter study is archived, and its runs are still reusable.
    assert read_tables(min(out.glob("set-aside/*"))) == short_tables
    assert read_tables(run_study(tmp_path, **STUDY, budget={"steps": 27})) == short_tables
    assert len(initial_steps) == 16


@pytest.mark.parametrize(
    ("changes", "expected_step", "notice"),
    [
        ({}, 24, None),
        ({"evaluation": {"points": 5, **EPISODE_COUNTS}}, 24, None),  # the same points
        ({"evaluation": {"every": 4, **EPISODE_COUNTS}}, 0, "evaluated every 2 episodes"),
        ({"evaluation": {"every": 2, "episodes": 3}}, 0, "evaluated on 2 episodes"),
        ({"budget": {"episodes": 4}}, 0, None),
        ({"budget": {"steps": 40}}, 0, None),
        ({"envs": make_ticket_envs(kwargs={"scale": 2})}, 0, None),
        ({"envs": make_ticket_envs(metrics={"delay": "mean"})}, 0, "other columns (delay)"),
    ],
)
def test_only_a_prefix_of_the_new_run_is_continued(
    tmp_path, initial_steps, capsys, changes, expected_step, notice
):
    evaluation = {"every": 2, **EPISODE_COUNTS}
    study = {"envs": make_ticket_envs(), "seeds": 1, "evaluation": evaluation}
    run_study(tmp_path, **study, budget={"episodes": 6}, keep_checkpoints=True)
    study |= {"budget": {"episodes": 10}} | changes
    assert read_tables(run_study(tmp_path, **study)) == read_tables(
        run_study(tmp_path / "new", **study)
    )
    assert initial_steps == [0, expected_step, 0]
    messages = capsys.readouterr().err
    assert notice in messages if notice else "Not continuing" not in messages
    assert len(list(tmp_path.glob("**/*checkpoint.npz"))) == 1


def test_reordering_the_metrics_does_not_mix_the_columns_of_a_checkpoint(tmp_path, initial_steps):
    metrics = [("delay", "mean"), ("choice", "sum")]
    for step_count, items in ((10, metrics), (20, metrics[::-1])):
        study = {"seeds": 1, "keep_checkpoints": True, "evaluation": {"every": 10}}
        envs = make_ticket_envs(metrics=dict(items))
        out = run_study(tmp_path, **study, envs=envs, budget={"steps": step_count})
    assert initial_steps == [0, 10]
    (log,) = read_files(out, "episodes.csv")
    assert [row["delay"] for row in csv.DictReader(log.decode().splitlines())] == ["2.5"] * 5
