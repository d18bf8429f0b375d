"""No row depends on two versions of an input."""

import pytest

import qablate
from qablate.experiments.training.evaluation import Evaluator
from qablate.experiments.training.trainer import Trainer
from tests.experiments.inputs.projects import READ_REWARD


def edit_after_evaluation(monkeypatch, edit):
    """Call `edit(evaluation_count)` from outside the user's code."""
    evaluate, calls = Evaluator.run_episodes, []

    def evaluate_and_edit(*args, **kwargs):
        calls.append(evaluate(*args, **kwargs))
        with monkeypatch.context() as patch:
            patch.setattr("qablate.experiments.inputs.events._listeners", [])
            edit(len(calls))
        return calls[-1]

    monkeypatch.setattr(Evaluator, "run_episodes", evaluate_and_edit)


@pytest.mark.parametrize("reward", [READ_REWARD, "read_natively(HERE / 'reward.txt')"])
def test_an_edit_during_training_restarts_the_run(project, monkeypatch, reward):
    project.write_module(reward)
    edit_after_evaluation(monkeypatch, lambda n: n == 2 and project.write_file("reward.txt", 999))
    assert project.run() == [999]
    assert set(project.read_column("eval_return", "curves.csv")) == {999}


def test_repeated_edits_during_training_fail_the_run(project, monkeypatch):
    project.write_module(READ_REWARD)
    edit_after_evaluation(monkeypatch, lambda count: project.write_file("reward.txt", count))
    with pytest.raises(qablate.RunsFailed, match=r"reward\.txt` changed after the worker had read"):
        project.run()
    assert project.read_column("eval_return") == []


def test_one_launch_never_mixes_two_versions_of_an_input(project, monkeypatch):
    project.write_module(READ_REWARD)
    envs = {name: project.describe_env(noise=name) for name in "AB"}
    edit_after_evaluation(monkeypatch, lambda n: n == 6 and project.write_file("reward.txt", 999))
    with pytest.raises(qablate.RunsFailed, match=r"another version of `file .*reward\.txt`"):
        project.run(envs=envs)
    assert project.read_column("eval_return") == [1]
    assert project.run(envs=envs) == [999, 999]


@pytest.mark.parametrize("new_reward", [1, 999])
def test_a_checkpoint_is_resumed_only_with_unchanged_inputs(project, monkeypatch, new_reward):
    def checkpoint_and_fail(trainer, *args):
        trainer._write_checkpoints()
        raise RuntimeError("interrupted")

    project.write_module(READ_REWARD)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_finish_run", checkpoint_and_fail)
        with pytest.raises(qablate.RunsFailed, match="interrupted"):
            project.run()
    project.write_file("reward.txt", new_reward)
    evaluations = []
    edit_after_evaluation(monkeypatch, evaluations.append)
    project.run()
    assert set(project.read_column("eval_return", "curves.csv")) == {new_reward}
    assert len(evaluations) == (1 if new_reward == 1 else 4)  # 3 points and the final evaluation
