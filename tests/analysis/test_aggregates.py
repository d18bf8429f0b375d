import json
from pathlib import Path

import numpy as np
import pytest

from qablate.analysis import aggregates
from qablate.analysis.data.study import load
from qablate.analysis.plotting.presentation import create_presentation
from qablate.analysis.reporting.tables import create_aggregate_table
from tests.analysis.studies import write_csv, write_manifest

RLIABLE = json.loads(Path(__file__).with_name("rliable.json").read_text())


@pytest.mark.parametrize(
    ("name", "argument_names", "tolerance"),
    [
        ("interquartile_mean", [], 0.003),
        ("probability_of_improvement", ["baseline"], 0.01),
        ("performance_profile", ["thresholds"], 1.01 / 33),  # one run changes a fraction by 1/33
    ],
)
def test_aggregates_match_rliable(name, argument_names, tolerance):
    arguments = [np.array(RLIABLE[key]) for key in ["scores", *argument_names]]
    value, *interval = getattr(aggregates, name)(*arguments, draws=20_000)
    assert value == pytest.approx(RLIABLE[name][0], rel=1e-12)
    assert np.array(interval) == pytest.approx(np.array(RLIABLE[name][1:]), abs=tolerance)


def test_intervals_do_not_depend_on_the_order_of_runs():
    scores = np.array(RLIABLE["scores"])
    assert aggregates.interquartile_mean(scores) == aggregates.interquartile_mean(scores[::-1])


def test_scores_are_normalized_by_score_ranges_or_the_observed_range(tmp_path):
    write_manifest(tmp_path, envs=["E", "F"], seeds=3, score_ranges={"E": [-100, 100]})
    returns = {"E": [0, 50, 100], "F": [2, 3, 6]}
    rows = [
        {"env": env, "arm": "dqn", "seed": seed, "status": "done", "eval_return": value}
        for env, values in returns.items()
        for seed, value in enumerate(values)
    ]
    write_csv(tmp_path / "runs.csv", rows)
    assert aggregates.compute_normalized_scores(load(tmp_path))["dqn"].tolist() == [
        [0.5, 0],
        [0.75, 0.25],
        [1, 1],
    ]


@pytest.mark.parametrize("score_ranges", [{}, {"E": [0, 500], "F": [0, 500]}])
def test_a_diverged_run_scores_zero_and_loses_ties(tmp_path, score_ranges):
    arms = {"stable": ("done", 500), "unstable": ("diverged", "")}
    write_manifest(
        tmp_path, envs=["E", "F"], seeds=3, arms={a: {} for a in arms}, score_ranges=score_ranges
    )
    rows = [
        {"env": env, "arm": arm, "seed": seed, "status": status, "eval_return": value}
        for env in "EF"
        for arm, (status, value) in arms.items()
        for seed in range(3)
    ]
    write_csv(tmp_path / "runs.csv", rows)
    study = load(tmp_path)
    assert create_aggregate_table(study, create_presentation(study)).rows[1] == [
        "unstable",
        "3",
        "0",
        "0",
    ]
