import json

import pandas as pd
import pytest

import qablate
from qablate.analysis.data.importing.importer import import_results
from qablate.analysis.data.importing.sources import ImportOptions
from qablate.analysis.data.metrics import compute_run_values
from qablate.analysis.data.study import load
from qablate.analysis.expressions import parse_metric
from qablate.errors import InputError
from tests.analysis.studies import write_csv, write_scored_study, write_trained_study


def write_monitor(path, rows="10,10,1\n30,30,9\n", start_time=100, env="E", header="r,l,t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#{json.dumps({'t_start': start_time, 'env_id': env})}\n{header}\n{rows}")
    return path


def import_study(directory, paths, **options):
    import_results(paths, directory / "out", **options)
    return load(directory / "out")


@pytest.mark.parametrize(
    "template",
    [
        "{}.monitor.csv",
        "0.{}.monitor.csv",
        "ppo_worker{}.monitor.csv",
        "seed7_{}.monitor.csv",
        "env_{}/monitor.csv",
    ],
)
@pytest.mark.parametrize("listed_count", [1, 3])
def test_workers_are_one_run_even_if_only_one_is_listed(tmp_path, template, listed_count):
    paths = [
        write_monitor(tmp_path / template.format(0)),
        write_monitor(tmp_path / template.format(1), "20,20,0.5\n", start_time=105),
        write_monitor(tmp_path / template.format(2), ""),
    ]
    curves = import_study(tmp_path, paths[:listed_count]).curves.dropna()
    expected = [[0, 12, 10], [0, 30, 20], [0, 60, 30]]  # points are 3 steps apart
    assert curves[["seed", "step", "train_return"]].to_numpy().tolist() == expected


@pytest.mark.parametrize("template", ["seed{}.monitor.csv", "{}/0.monitor.csv", "{}.csv"])
def test_seeds_are_separate_runs(tmp_path, template):
    paths = [write_monitor(tmp_path / template.format(index)) for index in range(2)]
    assert import_study(tmp_path, paths).runs["steps"].tolist() == [40, 40]


@pytest.mark.parametrize(
    ("names", "start_time", "message"),
    [("01", 500, "one ended before the other started"), ("ab", 100, "written concurrently")],
)
def test_ambiguous_monitors_require_a_grouping(tmp_path, names, start_time, message):
    paths = [
        write_monitor(tmp_path / f"{names[0]}.monitor.csv"),
        write_monitor(tmp_path / f"{names[1]}.monitor.csv", start_time=start_time),
    ]
    with pytest.raises(InputError, match=message):
        import_study(tmp_path, paths)
    for grouping, expected in [("workers", [80]), ("runs", [40, 40])]:
        study = import_study(tmp_path / grouping, paths, options=ImportOptions(monitors=grouping))
        assert study.runs["steps"].tolist() == expected


def test_workers_of_different_environments_are_rejected(tmp_path):
    paths = [write_monitor(tmp_path / f"{i}.monitor.csv", env=env) for i, env in enumerate("EF")]
    with pytest.raises(InputError, match="must share env_id"):
        import_study(tmp_path, paths)


def test_two_logs_of_one_run_are_rejected(tmp_path):
    (tmp_path / "progress.csv").write_text("time/total_timesteps,rollout/ep_rew_mean\n40,20\n")
    paths = [write_monitor(tmp_path / "0.monitor.csv"), tmp_path / "progress.csv"]
    with pytest.raises(InputError, match="logs of the same run"):
        import_study(tmp_path, paths, env="E")


def test_a_non_finite_return_is_a_divergence(tmp_path):
    study = import_study(tmp_path, [write_monitor(tmp_path / "monitor.csv", "1,5,1\nnan,5,2\n")])
    assert study.runs[["status", "steps"]].to_numpy().tolist() == [["diverged", 10]]
    assert study.runs["train_return"].isna().all()


def test_training_and_evaluation_success_have_separate_columns(tmp_path):
    rows = "0,8,1,False\n1,20,2,True\n1,14,3,True\n1,18,4,True\n"
    path = write_monitor(tmp_path / "monitor.csv", rows, header="r,l,t,is_success")
    assert import_study(tmp_path, [path], arm="Monitor").runs["success"].tolist() == [0.75]
    evaluated = write_scored_study(
        tmp_path / "trained", {"Ours": [0.5]}, column="success", budget={"steps": 60}
    )
    runs = import_study(tmp_path, [evaluated]).runs
    assert runs[["success", "train_success"]].fillna(-1).to_numpy().tolist() == [
        [-1, 0.75],
        [0.5, -1],
    ]


def test_moving_averages_and_episode_returns_have_separate_columns(tmp_path):
    (tmp_path / "progress.csv").write_text("time/total_timesteps,rollout/ep_rew_mean\n40,15\n")
    study = import_study(tmp_path, [tmp_path / "progress.csv"], env="E", arm="Progress")
    assert study.runs["train_return"].tolist() == [15]
    study = import_study(tmp_path, [write_monitor(tmp_path / "monitor.csv")], arm="Monitor")
    columns = study.runs[["train_return", "final_train_return", "train_return_smoothed"]]
    assert columns.fillna(-1).to_numpy().tolist() == [[20, 30, -1], [-1, -1, 15]]
    assert study.get_curves("E", "Progress")["train_return"].isna().all()


SHORT_THEN_LONG = [*((10 * count, 10) for count in range(1, 11)), (200, 100)]


@pytest.mark.parametrize("file_format", ["monitor", "tensorboard"])
@pytest.mark.parametrize("grid_source", ["points", "trained"])
def test_train_return_is_a_mean_over_steps_not_episodes(tmp_path, file_format, grid_source):
    path = tmp_path / "log.csv"
    if file_format == "monitor":
        write_monitor(path, "".join(f"{r},{r},{step}\n" for step, r in SHORT_THEN_LONG))
    else:
        rows = "".join(f"0,{step},{r}\n" for step, r in SHORT_THEN_LONG)
        path.write_text("Wall time,Step,Value\n" + rows)
    study = import_study(tmp_path, [path], env="E", points=2 if grid_source == "points" else None)
    if grid_source == "trained":
        keys = {"budget": {"steps": 200}, "evaluation": {"points": 2}, "seeds": 1}
        study = import_study(
            tmp_path, [write_trained_study(tmp_path / "trained", points=2, **keys)]
        )
    run = study.get_runs("E", "imported").iloc[0]
    assert run[["train_return", "final_train_return"]].tolist() == [55, 100]
    assert study.get_curves("E", "imported")["train_return"].tolist() == [10, 100]


def test_a_run_that_overshoots_the_trained_budget_has_the_same_points(tmp_path):
    path = write_monitor(tmp_path / "monitor.csv", "10,100,1\n20,95,2\n900,10,3\n")
    keys = {"budget": {"steps": 200}, "evaluation": {"points": 2}, "seeds": 1}
    study = import_study(
        tmp_path, [write_trained_study(tmp_path / "trained", points=2, **keys), path]
    )
    curve = study.get_curves("E", "imported")[["step", "train_return"]]
    assert curve.to_numpy().tolist() == [[100, 10], [200, 20]]
    assert study.get_runs("E", "imported")[["steps", "train_return"]].to_numpy().tolist() == [
        [205, 15]
    ]


def test_unaveraged_episodes_in_the_destination_are_averaged_like_new_ones(tmp_path):
    output_directory = write_scored_study(
        tmp_path / "out", {"Old": [200 / 11]}, column="train_return"
    )
    (output_directory / "provenance.json").write_text('{"imported": []}')
    run = {"env": "E", "arm": "Old", "seed": 0}
    rows = [
        run | {"step": step, "episode": episode, "train_return": value}
        for episode, (step, value) in enumerate(SHORT_THEN_LONG, 1)
    ]
    write_csv(output_directory / "curves.csv", rows)
    episodes = "".join(f"{value},{value},{step}\n" for step, value in SHORT_THEN_LONG)
    study = import_study(tmp_path, [write_monitor(tmp_path / "monitor.csv", episodes)], points=2)
    assert study.runs["train_return"].tolist() == [55, 55]
    assert study.curves["train_return"].tolist() == [10, 100, 10, 100]


@pytest.mark.parametrize("budget", ["steps: 1003", "episodes: 45"])
def test_trained_runs_exported_as_monitors_import_with_equal_scores(tmp_path, budget):
    (tmp_path / "study.yaml").write_text(
        f"name: tie\nenvs: [CartPole-v1]\nseeds: 5\nbudget: {{{budget}}}\nagent: {{kind: random}}\n"
        "evaluation: {points: 7, episodes: 1, final_episodes: 1}\n"
    )
    trained_directory = tmp_path / "trained"
    qablate.run(
        tmp_path / "study.yaml", out=trained_directory, workers=0, eager=True, analyse=False
    )
    paths = []
    for file in sorted(trained_directory.glob("work/runs/*/*/episodes.csv")):
        episodes = pd.read_csv(file)
        lengths = episodes["step"].diff().fillna(episodes["step"])
        table = pd.DataFrame({"r": episodes["return"], "l": lengths, "t": episodes["episode"]})
        path = tmp_path / f"seed{file.parent.name}/monitor.csv"
        paths.append(
            write_monitor(path, table.to_csv(header=False, index=False), env="CartPole-v1")
        )
    import_results(paths, tmp_path / "out")
    study = import_study(tmp_path, [trained_directory])
    columns = ["seed", "step", "episode", "train_return"]
    expected, actual = (study.get_curves("CartPole-v1", arm) for arm in ("random", "imported"))
    assert len(expected) == 5 * 7
    assert actual[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()
    for metric in map(parse_metric, ["train_return", "final_train_return"]):
        expected, actual = (
            compute_run_values(study, "CartPole-v1", arm, metric) for arm in ("random", "imported")
        )
        assert actual.tolist() == expected.tolist()
