import re

import pytest
from typer.testing import CliRunner

import qablate
from qablate.cli.app import app
from qablate.experiments.planning.search import generate_trials
from qablate.manifest.loader import read_manifest
from tests.experiments.studies import (
    SCRIPTED_AGENT,
    get_result_mtimes,
    make_stairs_envs,
    read_column,
    read_rows,
    write_manifest,
)

# An evaluation episode of n steps has return n * `greedy`.
STUDY = {"envs": make_stairs_envs(), "agent": {"kind": SCRIPTED_AGENT}}


def make_grid_section(space, **options):
    return {"search": "grid", "seeds": "1000..1002", "space": space, **options}


def run_tuning(directory, **changes):
    return qablate.tune(
        write_manifest(directory, **STUDY | changes), directory / "trials", workers=0, eager=True
    )


def read_tuned_values(path, setting):
    arms = read_manifest(path).arms
    return {(a.name, env): s.agent[setting] for a in arms for env, s in a.setups.items()}


def list_trials(directory, section, **changes):
    manifest = read_manifest(write_manifest(directory, tune=section, **changes))
    return generate_trials(manifest, manifest.document.tune)


def test_best_trial_is_selected_per_arm_and_env_and_tested_on_held_out_seeds(tmp_path):
    # Action 2 diverges on Overflow.
    envs = make_stairs_envs() | {"Overflow": make_stairs_envs(fault="overflow")["Stairs"]}
    manifest = write_manifest(
        tmp_path,
        **STUDY | {"envs": envs},
        factors={"training_action": [0, 1]},
        labels={"[b]Idle": {"training_action": 0}},
        tune=make_grid_section({"greedy": [0, 2, 1]}),
        claims=[{"id": "c", "metric": "train_return", "expect": "effect(training_action) > 0"}],
    )
    before, directory = manifest.read_bytes(), tmp_path / "trials"
    options = ["--out", str(directory), "--workers", "0", "--eager"]
    result = CliRunner().invoke(app, ["tune", str(manifest), *options], catch_exceptions=False)
    assert re.search(r"Stairs +\[b\]Idle +#2 +1 +6[.0]* +0 of 9 +0 of 9 +greedy=2", result.stdout)
    assert re.search(r"Overflow +training_action=1 +#3 +1 +3[.0]* +0 of 9 +3 of 9 ", result.stdout)
    assert manifest.read_bytes() == before
    assert sorted(read_column(directory, "runs.csv", "seed")) == sorted(
        ["1000", "1001", "1002"] * 12
    )
    assert set(read_column(directory, "runs.csv", "train_return", arm="training_action=1 #1")) == {
        "3"
    }

    out = qablate.run(
        directory / "tuned.yaml", tmp_path / "out", workers=0, eager=True, analyse=False
    )
    scores = {(r["env"], r["training_action"], r["seed"], r["eval_return"]) for r in read_rows(out)}
    best = [("Stairs", "6"), ("Overflow", "3")]
    assert scores == {(env, x, seed, score) for env, score in best for x in "01" for seed in "01"}
    assert len(qablate.verify(out)) == 2
    with pytest.raises(qablate.InputError, match=r"seed 1002 is also among tune\.seeds"):
        qablate.run(out, tmp_path / "other", seeds="1002..1010")
    narrowed = read_manifest(out / "study.yaml", overrides=["envs=[Overflow]"])
    assert narrowed.arms[0].setups["Overflow"].agent["greedy"] == 1


@pytest.mark.parametrize(("finalists", "expected_action"), [(1, 0), (2, 1)])
def test_finalists_are_reranked_on_more_seeds(tmp_path, capsys, finalists, expected_action):
    # Both trials return 6 on seed 1000. On any other seed they return 3 * `training_action`.
    section = make_grid_section({"training_action": [0, 1]}, metric="train_return", seeds=[1000])
    agent = {"kind": SCRIPTED_AGENT, "faulty_seed": 1000}
    changes = {"agent": agent, "arms": {"A": {}}, "seeds": [1002]}
    path = run_tuning(tmp_path, tune=section | {"finalists": finalists}, **changes)
    assert read_tuned_values(path, "training_action") == {("A", "Stairs"): expected_action}
    assert (path.parent / "finalists").exists() == (finalists > 1)
    if finalists > 1:
        assert re.search(r"A +#2 +2 +4[.0]* +0 of 3 +0 of 2 ", capsys.readouterr().out)
        assert set(read_column(path.parent / "finalists", "runs.csv", "seed")) == {"1001", "1003"}
        with pytest.raises(qablate.InputError, match=r"1003 is also among tune\.finalist_seeds"):
            read_manifest(path, seeds=[1003])


def test_the_arms_of_ablate_are_tuned(tmp_path):
    agent = {"kind": SCRIPTED_AGENT, "training_action": 1}
    section = make_grid_section({"greedy": [0, 1]}, seeds=[50], finalists=1)
    path = run_tuning(tmp_path, agent=agent, ablate={"Step": {"training_action": 0}}, tune=section)
    assert read_tuned_values(path, "greedy") == {("Full", "Stairs"): 1, ("w/o Step", "Stairs"): 1}
    assert list(read_tuned_values(path, "training_action").values()) == [1, 0]
    assert read_manifest(path).ablation_arms == {"Step": "w/o Step"}


def test_a_diverged_run_takes_the_lowest_score_and_is_not_dropped(tmp_path):
    # Only seed 1000 can diverge. Dropping it would leave a tie, which the first trial would win.
    agent = {"kind": SCRIPTED_AGENT, "faulty_seed": 1000}
    space = {"diverges": [True, False], "greedy": [2, 0]}
    path = run_tuning(tmp_path, agent=agent, arms={"A": {}}, tune=make_grid_section(space))
    assert read_manifest(path).document.tuned == {"A": {"Stairs": {"diverges": False, "greedy": 2}}}
    with pytest.raises(qablate.InputError, match=r"no trial of A on Stairs .* \(3 runs diverged\)"):
        run_tuning(
            tmp_path,
            envs=make_stairs_envs(fault="overflow"),
            arms={"A": {}},
            tune=make_grid_section({"greedy": [2]}),
        )


def test_goal_min_with_a_per_arm_space(tmp_path):
    section = make_grid_section(
        {"greedy": [2, 1]}, metric="recorded_return", goal="min", finalist_seeds=[50]
    )
    section["arms"] = {"B": {"greedy": [0, 2]}}
    probes = ["tests.experiments.toys:SnapshotProbe"]
    path = run_tuning(tmp_path, arms={"A": {}, "B": {}}, tune=section, probes=probes)
    assert read_tuned_values(path, "greedy") == {("A", "Stairs"): 1, ("B", "Stairs"): 0}


def test_more_trials_train_only_the_new_ones_and_no_earlier_manifest_is_replaced(tmp_path):
    section = {
        "trials": 2,
        "seeds": [50],
        "space": {"fault_step": {"log": [1, 999], "integer": True}},
    }
    section["finalists"] = 1
    first = run_tuning(tmp_path, tune=section)
    trained = get_result_mtimes(first.parent)
    assert run_tuning(tmp_path, tune=section) == first
    first.write_text(edited := first.read_text() + "# edited\n")
    second = run_tuning(tmp_path, tune=section | {"trials": 3})
    assert (second.name, first.read_text()) == ("tuned-2.yaml", edited)
    assert len(trained) == 2
    assert len(get_result_mtimes(first.parent).items() - trained.items()) == 1


def test_a_grid_spaces_its_ranges_evenly(tmp_path):
    space = {"a": {"log": [1e-4, 1e-2], "points": 3}, "b": {"linear": [0.999, 0.9999], "points": 3}}
    (points,) = list_trials(tmp_path, make_grid_section(space)).values()
    assert points == [
        {"a": a, "b": b} for a in (1e-4, 1e-3, 1e-2) for b in (0.999, 0.99945, 0.9999)
    ]


def test_random_trials_are_seeded_distinct_shared_by_arms_and_distributed_as_declared(tmp_path):
    space = {"a": {"log": [1e-4, 1]}, "b": {"linear": [0, 1]}, "c": [[8], [8, 8]]}
    section = {"trials": 400, "space": space}
    first, second = list_trials(tmp_path, section, arms={"A": {}, "B": {}}).values()
    assert first == second == list_trials(tmp_path, section)["random"]
    assert first != list_trials(tmp_path, section | {"search_seed": 1})["random"]
    for in_lower_half in (lambda t: t["a"] < 1e-2, lambda t: t["b"] < 0.5, lambda t: t["c"] == [8]):
        assert 160 < sum(map(in_lower_half, first)) < 240
    exhaustive = list_trials(tmp_path, {"trials": 5, "space": {"a": [1, 2, 3, 4, 5]}})["random"]
    assert sorted(trial["a"] for trial in exhaustive) == [1, 2, 3, 4, 5]


GREEDY = {"greedy": [0, 1]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "has no `tune` section"),
        ({"tune": make_grid_section(GREEDY, seeds=5)}, "seed 0 is also among tune.seeds"),
        ({"tune": {"space": GREEDY}}, "trials is required"),
        ({"tune": {"space": GREEDY, "trials": 3}}, "2 points, too few for 3 trials"),
        ({"tune": make_grid_section(GREEDY, trials=3)}, "the grid has 2 points but trials is 3"),
        (
            {"tune": make_grid_section({"gredy": [0]})},
            "tune.space.gredy: unknown key; did you mean greedy?",
        ),
        ({"tune": make_grid_section({"greedy": 1})}, "tune.space.greedy: must be a valid list"),
        (
            {"tune": make_grid_section({"greedy": [1, 1]})},
            "tune.space.greedy: the value 1 is repeated",
        ),
        ({"tune": make_grid_section({"greedy": {"log": [0, 1]}})}, "a log range must have low > 0"),
        (
            {"tune": make_grid_section({"greedy": {"lg": [1, 2]}})},
            "greedy.lg: unknown key; did you mean log?",
        ),
        ({"tune": make_grid_section({"greedy": {"log": [1, 2]}})}, "needs `points` in a grid"),
        ({"tune": make_grid_section({"budget.steps": [9]})}, "only agent settings can be tuned"),
        ({"tune": make_grid_section(GREEDY, metric="loss")}, "needs goal: min or goal: max"),
        ({"tune": make_grid_section(GREEDY, metric="los", goal="min")}, "did you mean loss?"),
        ({"tune": make_grid_section(GREEDY, goal="min")}, "must be max for eval_auc, got min"),
        ({"tune": make_grid_section(GREEDY), "factors": GREEDY}, "is a factor of the study"),
        (
            {"tune": make_grid_section(GREEDY), "ablate": {"G": {"greedy": 0}}},
            "tune.space.greedy: ablate sets it for w/o G",
        ),
        ({"tune": make_grid_section(GREEDY, finalist_seeds=[1001])}, "but both have 1001"),
        ({"tune": make_grid_section(GREEDY, arms={"Z": {}})}, "tune.arms.Z: is not among arms"),
        (
            {
                "tune": make_grid_section(GREEDY, arms={"B": {"training_action": [0, 1]}}),
                "arms": {"A": {}, "B": {}},
            },
            "the grids differ (A: 2, B: 4)",
        ),
        (
            {"tune": make_grid_section(GREEDY), "arms": {"A": {"greedy": 0}, "B": {"greedy": 1}}},
            "A and B differ only in settings that would be tuned",
        ),
        (
            {"tune": make_grid_section(GREEDY), "arms": {"A": {"explors": 1}}},
            "line 1: arms.A.explors: unknown key",
        ),
    ],
)
def test_an_invalid_tune_section_is_rejected_before_training(tmp_path, changes, message):
    with pytest.raises(qablate.InputError, match=re.escape(message)):
        run_tuning(tmp_path, **changes)
    assert not (tmp_path / "trials").exists()


def test_a_baseline_is_not_tuned_but_stays_in_the_study(tmp_path):
    arms = {"Random": {"kind": "random"}, "Learner": {}}
    path = run_tuning(tmp_path, arms=arms, tune=make_grid_section({"greedy": [0, 2]}))
    manifest = read_manifest(path)
    assert [arm.name for arm in manifest.arms] == ["Random", "Learner"]
    assert manifest.document.tuned == {"Learner": {"Stairs": {"greedy": 2}}}


def test_a_baseline_is_tuned_only_over_its_own_space(tmp_path):
    arms = {"Heuristic": {"kind": "scripted", "policy": "m:f"}, "DQN": {"kind": "dqn"}}
    own_spaces = {"Heuristic": {"policy_kwargs.threshold": [1, 2]}}
    section = make_grid_section({"gamma": [0.5, 0.9]}, arms=own_spaces)
    assert list_trials(tmp_path, section, agent={}, arms=arms) == {
        "Heuristic": [{"policy_kwargs.threshold": 1}, {"policy_kwargs.threshold": 2}],
        "DQN": [{"gamma": 0.5}, {"gamma": 0.9}],
    }
