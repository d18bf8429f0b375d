from pathlib import Path

import numpy as np
import pytest

from qablate.analysis.data.importing.importer import import_results
from qablate.analysis.data.importing.sources import ImportOptions
from qablate.analysis.data.study import load
from qablate.analysis.inference.verdicts import verify
from qablate.analysis.plotting.figures import plot
from qablate.analysis.reporting.report import report
from qablate.errors import InputError
from tests.analysis.studies import write_trained_study

EXTERNAL_RESULTS = Path(__file__).parents[4] / "shared" / "outside_results"
requires_external_results = pytest.mark.skipif(
    not EXTERNAL_RESULTS.is_dir(), reason="other tools' files are not distributed"
)


def import_files(directory, files, **options):
    for name, text in files.items():
        (directory / name).write_text(text)
    notes = import_results([directory / name for name in files], directory / "out", **options)
    return load(directory / "out"), "\n".join(notes)


@requires_external_results
@pytest.mark.parametrize(
    ("file", "options", "points", "expected"),
    [
        ("sb3_dqn_cartpole.monitor.csv", {}, 20, {"steps": 50_111, "episodes": 500}),
        ("sb3_dqn_acrobot.monitor.csv", {}, 20, {"steps": 99_963, "episodes": 1011}),
        ("sb3_ppo_progress.csv", {"env": "E"}, 25, {"steps": 51_200, "final_train_return": -12.21}),
        (
            "tensorboard_double_dqn.csv",
            {"env": "E", "options": ImportOptions(x="episode")},
            489,
            {"episodes": 489, "final_train_return": 17.95},
        ),
    ],
)
def test_real_files_have_their_known_values(tmp_path, file, options, points, expected):
    import_results([EXTERNAL_RESULTS / file], tmp_path, **options)
    study = load(tmp_path)
    assert len(study.curves) == points
    assert study.runs.iloc[0][list(expected)].to_dict() == pytest.approx(expected, abs=0.005)


@requires_external_results
def test_a_real_monitor_keeps_every_episode(tmp_path):
    import_results([EXTERNAL_RESULTS / "sb3_dqn_cartpole.monitor.csv"], tmp_path)
    returns = load(tmp_path).read_details("training_log")["train_return"]
    assert (len(returns), returns.tail(100).mean()) == (500, pytest.approx(158.39))


@requires_external_results
def test_a_real_log_with_restarts_is_reported(tmp_path):
    columns = {
        "env": "environment_name",
        "arm": "agent_id",
        "step": "frame",
        "eval_return": "eval_episode_return",
    }
    file = EXTERNAL_RESULTS / "dqn_zoo_layout_dqn.csv"
    notes = "\n".join(
        import_results([file], tmp_path, options=ImportOptions(columns), step_scale=0.25)
    )
    assert "122 rows repeat a step within a run, 111 with new values" in notes
    assert "backwards in 23 runs" in notes
    study = load(tmp_path)
    assert (len(study.curves), study.runs["steps"].max()) == (25 * 126, 12_500_000)
    assert study.get_runs("qbert", "dqn")["eval_return"].mean() == pytest.approx(11_528, abs=0.5)


def test_the_last_value_written_for_a_step_is_kept(tmp_path):
    study, notes = import_files(
        tmp_path, {"a.csv": "step,eval_return\n1,1\n2,2\n3,3\n2,7\n"}, env="E"
    )
    assert study.curves["eval_return"].tolist() == [1, 7, 3]
    assert "written last is kept" in notes
    assert "backwards in 1 run" in notes


def test_a_wide_file_has_one_run_per_column_and_none_is_padded(tmp_path):
    options = ImportOptions({"step": "T"}, wide=True, metric="eval_return")
    study, _ = import_files(
        tmp_path, {"a.csv": "T;one;two\n10;1,5;2\n20;3;\n"}, env="E", options=options
    )
    assert study.runs[["steps", "eval_return"]].to_numpy().tolist() == [[20, 3], [10, 2]]
    assert "differ in length" in study.notes[0]


def test_mpdqn_arrays_give_arm_seed_and_evaluation(tmp_path):
    np.save(tmp_path / "PDDQN7.npy", np.arange(200.0))
    np.save(tmp_path / "PDDQN7e.npy", [0.5, 1.0])
    import_results(list(tmp_path.iterdir()), tmp_path / "out", env="Platform")
    run = load(tmp_path / "out").runs.iloc[0]
    assert run[["arm", "seed", "episodes", "final_train_return", "eval_return"]].tolist() == [
        "PDDQN",
        7,
        200,
        194.5,  # the last of 20 points: episodes 190 to 199
        0.75,
    ]


def test_a_pickled_array_is_rejected(tmp_path):
    np.save(tmp_path / "a1.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="array of numbers"):
        import_results([tmp_path / "a1.npy"], tmp_path / "out", env="E")


def test_claims_survive_a_later_import_and_compare_imported_with_trained_runs(tmp_path):
    files = {f"{seed}.csv": f"step,eval_return\n500,0\n1000,{5 + seed / 10}\n" for seed in range(5)}
    import_files(tmp_path, files, env="E", arm="1")
    with (tmp_path / "out/study.yaml").open("a") as file:
        file.write("claims:  # user comment\n- {id: x, metric: eval_return, expect: '`1` > dqn'}\n")
    import_results([write_trained_study(tmp_path / "trained", points=3)], tmp_path / "out")
    (verdict,) = verify(tmp_path / "out")
    assert (verdict.verdict, verdict.n) == ("supported", 5)
    assert "# user comment" in report(tmp_path / "out").read_text()


def test_existing_runs_are_not_overwritten(tmp_path):
    files = {"a.csv": "step,eval_return\n1,1\n"}
    import_files(tmp_path, files, env="E")
    with pytest.raises(InputError, match="two runs of imported on E with seed 0"):
        import_files(tmp_path, files, env="E")
    with pytest.raises(InputError, match="other than imported runs"):
        import_results([tmp_path / "a.csv"], write_trained_study(tmp_path / "trained"), env="E")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n", {"env": "E"}, "unknown format"),
        ("step,eval_return\n1,2\n2,3\n3,\n", {"env": "E"}, "no score from step 3 on"),
        ("seed,step,eval_return\n0,1,2\n1,1,\n", {"env": "E"}, r"seed 1\) has rows but no"),
        ("step,eval_return\n1,2\n2,5\n1,3\n2,4\n", {"env": "E"}, "line 4: .* seed column"),
        ("step,eval_return\n1,2\n1,3\n2,5\n2,4\n", {"env": "E"}, "line 3: .* seed column"),
        ("step,eval_return\n0,0\n9,5\n0,0\n9,4\n", {"env": "E"}, "line 4: .* seed column"),
        (
            "step,train_return\n17,1\n90,2\n400,3\n23,4\n70,5\n380,6\n",
            {"env": "E"},
            "line 5: .* seed column",
        ),
        ("run,step,eval_return\na,1,2\nb,2,3\n", {"env": "E"}, "--column seed=run"),
        ("algo,step,eval_return\na,1,2\nb,2,3\n", {"env": "E"}, "--column arm=algo"),
        ("seed,eval_return\n0,1\n0,2\n", {"env": "E"}, "line 3: .* no step or episode"),
        ("seed,step,eval_return\n-1,1,2\n", {"env": "E"}, "line 2: seed must .* got -1"),
        ("arm,step,eval_return\nA,1,2\n,2,2\n", {"env": "E"}, "line 3: the arm is empty"),
        ("arm,step,eval_return\nDQN,1,2\ndqn,1,3\n", {"env": "E"}, "'DQN' and 'dqn' differ only"),
        ("env,step,eval_return\n\u00e9,1,2\ne\u0301,1,3\n", {}, "env names .* Unicode form"),
        ("step,eval_return\n1,2\n", {}, "pass --env"),
        ("env,step,eval_return\nE,1,2\nF,1,3\n", {"env": "E"}, "several envs"),
        ("step,score\n1,2\n", {"env": "E"}, "contains no scores"),
        ("step,eval_return\n1,2\n,3\n", {"env": "E"}, "line 3: a score has no step"),
        (
            "step,x\n1,2\n",
            {"env": "E", "options": ImportOptions({"eval_return": "y"})},
            "no column y",
        ),
        (
            "step,x\n1,2\n",
            {"env": "E", "options": ImportOptions({"status": "x"})},
            "cannot be named status",
        ),
    ],
)
def test_an_invalid_source_raises_and_writes_nothing(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        import_files(tmp_path, {"a.csv": text}, **options)
    assert not (tmp_path / "out").exists()


def test_runs_with_different_axes_get_one_figure_per_axis(tmp_path):
    files = {f"{x}.csv": f"{x},train_return\n1,1\n2,2\n" for x in ("step", "episode")}
    study, _ = import_files(tmp_path, files, env="E")
    assert {"curve-train_return-by-step", "curve-train_return-by-episode"} < {
        file.stem for file in plot(study)
    }


@pytest.mark.parametrize("order", [[3, 2, 1, 0], [2, 0, 3, 1], [0, 1, 2, 3, 0, 1, 2, 3]])
def test_reordered_or_duplicated_rows_are_one_run(tmp_path, order):
    rows = "".join(f"{100 * (index + 1)},{index}\n" for index in order)
    study, _ = import_files(tmp_path, {"a.csv": "step,eval_return\n" + rows}, env="E")
    assert study.curves["eval_return"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("values", "status", "final_score", "point_count"),
    [
        ("120 480 nan nan", "diverged", None, 2),
        ("120 480 500 -inf", "diverged", None, 3),
        ("NaN NaN", "diverged", None, 0),
        ("nan nan 120 480 nan", "diverged", None, 2),
        ("nan nan 120 480", "done", 480, 2),
        ("nan nan 120 nan nan 480 nan", "done", 480, 2),  # padding between evaluations
        ("nan 120 nan 480 nan nan", "diverged", None, 2),
    ],
)
def test_a_score_that_stays_non_finite_is_a_divergence(
    tmp_path, values, status, final_score, point_count
):
    rows = "".join(f"1,{step},{value}\n" for step, value in enumerate(values.split(), 1))
    study, _ = import_files(tmp_path, {"a.csv": "seed,step,eval_return\n0,1,5\n" + rows}, env="E")
    run = study.runs.replace(np.nan, None).iloc[1]
    assert (run["status"], run["eval_return"]) == (status, final_score)
    assert (study.curves["seed"] == 1).sum() == point_count


def test_interleaved_progress_rows_count_only_for_their_metric(tmp_path):
    header = "time/total_timesteps,rollout/ep_rew_mean,eval/mean_reward\n"
    rows = "100,20,\n1000,,100\n1900,200,\n2000,,500\n2000,260,\n"
    study, notes = import_files(tmp_path, {"progress.csv": header + rows}, env="E")
    scores = study.runs.iloc[0][["eval_auc", "eval_return", "train_return"]]
    assert scores.tolist() == [300, 500, 160]
    assert study.curves["step"].tolist() == [100, 1000, 1900, 2000]
    assert "repeat" not in notes


@pytest.mark.parametrize(
    ("rows", "expected"), [("0,-900\n50,10\n100,30\n", 20), ("10,0\n20,0\n100,50\n", 40)]
)
def test_eval_auc_is_the_mean_over_training_steps(tmp_path, rows, expected):
    study, _ = import_files(tmp_path, {"a.csv": "step,eval_return\n" + rows}, env="E")
    assert study.runs["eval_auc"].tolist() == [expected]


def test_evaluations_npz_gives_means_over_episodes(tmp_path):
    arrays = {"results": [[10, 30], [480, 500]], "successes": [[False, False], [True, False]]}
    np.savez(tmp_path / "evaluations.npz", timesteps=[1000, 2000], **arrays)
    import_results([tmp_path / "evaluations.npz"], tmp_path / "out", env="E")
    curves = load(tmp_path / "out").curves[["step", "eval_return", "success"]]
    assert curves.to_numpy().tolist() == [[1000, 20, 0], [2000, 490, 0.5]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{\n"runs": {}\n}', "JSON of an unknown format"),
        ("a.log", b'{"step": 1}\n{"step": \n', "not valid JSON: .* in line 2"),
        ("run-abc.wandb", b":W&B\xe1\xbe\x00", "W&B run file format"),
        ("a.xlsx", b"PK\x03\x04\xff", "workbook format is unsupported"),
        ("a.bin", b"\x80\x04\x95\x00", "binary file of unknown format"),
        ("a.npz", b"\x80\x04", "cannot read .* as arrays"),
        ("a.csv", "step,eval_return\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unsupported_format_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        import_results([tmp_path / name], tmp_path / "out", env="E")
