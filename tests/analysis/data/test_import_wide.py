import pytest

from qablate.analysis.data.importing.importer import import_results
from qablate.analysis.data.importing.sources import ImportOptions
from qablate.analysis.data.study import load
from qablate.analysis.reporting.report import report
from qablate.errors import InputError


def import_wide(directory, text, **columns):
    (directory / "wide.csv").write_text(text)
    options = ImportOptions(columns, wide=True, metric="eval_return")
    notes = import_results([directory / "wide.csv"], directory / "out", env="E", options=options)
    return load(directory / "out"), "\n".join(notes)


def format_wandb_export(values):
    header = [name + suffix for name in values for suffix in ("", "__MIN", "__MAX")]
    cells = [str(cell) for value in values.values() for cell in value]
    return f"Step,{','.join(header)}\n1000,{','.join(cells)}\n"


WANDB_VALUES = {
    f"{run} - {metric}": [value] * 3
    for run, score in [("lower-sky-1", 400), ("mean-owl-2", 440)]
    for metric, value in [("_step", 2), ("eval/mean_reward", score)]
}


@pytest.mark.parametrize(
    ("text", "ignored"),
    [
        (format_wandb_export(WANDB_VALUES), "lower-sky-1 - eval/mean_reward__MIN"),
        ("step,a - _step,a - score,b - _step,b - score\n1,2,400,2,440\n", "a - _step"),
        ("step,a,b,Mean,Std Dev,n,CI 95%\n1,400,440,420,28,2,9\n", "Mean, Std Dev, n, CI 95%"),
        ("step,seed0_mean,seed0_std,seed1_mean,seed1_std\n1,400,3,440,4\n", "seed0_std"),
        ("step,1,2,Mittelwert,Streuung\n1,400,440,420,28.28\n", "Mittelwert, Streuung"),
        ("step,episode,wall_time,quantile_seed0,quantile_seed1\n1,7,9,400,440\n", "wall_time"),
    ],
)
def test_summary_columns_are_reported_and_not_counted_as_seeds(tmp_path, text, ignored):
    study, notes = import_wide(tmp_path, text)
    assert study.runs["eval_return"].tolist() == [400, 440]
    assert ignored in notes.partition("ignored")[2]


def test_columns_keep_the_seeds_that_they_name(tmp_path):
    study, _ = import_wide(tmp_path, "step,Seed 10,Seed 2\n1,400,440\n")
    assert study.runs[["seed", "eval_return"]].to_numpy().tolist() == [[2, 440], [10, 400]]


def test_one_metric_is_selected_from_a_wandb_export(tmp_path):
    text = format_wandb_export(WANDB_VALUES | {"lower-sky-1 - loss": [1] * 3})
    with pytest.raises(InputError, match="contains the metrics eval/mean_reward, loss"):
        import_wide(tmp_path, text)
    study, _ = import_wide(tmp_path, text, eval_return="eval/mean_reward")
    assert study.runs["eval_return"].tolist() == [400, 440]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_wandb_export({"Group: dqn - score": [420, 400, 440]}), "is an aggregate"),
        ("step,dqn_mean,dqn_std,ppo_mean\n1,2,3,4\n", "no column of a single run"),
        ("step,worker_0,worker_1\n1,2,3\n", "named as workers"),
        ("step,dqn_seed0,ppo_seed0\n1,2,3\n", "name the same seed"),
        ("step,a,b\n1,2,\n", "column 'b' is empty"),
    ],
)
def test_columns_that_are_not_seeds_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        import_wide(tmp_path, text)


def test_a_table_of_final_scores_has_an_arm_per_column(tmp_path):
    text = "seed,DQN,Quantile DQN,mean\n3,400,460,430\n4,420,nan,420\n5,380,,380\n"
    study, notes = import_wide(tmp_path, text)
    assert study.runs[["arm", "seed", "status", "eval_return"]].fillna(0).to_numpy().tolist() == [
        ["DQN", 3, "done", 400],
        ["DQN", 4, "done", 420],
        ["DQN", 5, "done", 380],
        ["Quantile DQN", 3, "done", 460],
        ["Quantile DQN", 4, "diverged", 0],
    ]
    assert "skipped 1 run without a score" in notes
    assert "differ in length" not in report(study).read_text()


def test_the_seed_is_rejected_as_an_axis(tmp_path):
    with pytest.raises(InputError, match="seed is not an axis"):
        import_wide(tmp_path, "seed,A,B\n0,1,2\n", step="seed")
