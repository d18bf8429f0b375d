"""Evaluation of environments that keep state between episodes."""

import gymnasium
import numpy as np
import pytest

import qablate
from qablate.envs.factory import make_batched_env
from qablate.experiments.playback import replay_evaluation
from qablate.experiments.training.trainer import Paused, Trainer
from tests.envs.rollouts import make_started_env, record_rollout
from tests.experiments.stateful_envs import CONSTRUCTORS, SignalEnv
from tests.experiments.studies import read_column, read_rows, run_study

MODULE = "tests.experiments.stateful_envs"
ENVS = {name: f"{MODULE}:{name}Signal-v0" for name in CONSTRUCTORS}
NORMALIZED = ["Normalized", "SumNormalized", "LazyNormalized", "SelfNormalizing"]
STUDY = {
    "envs": ENVS,
    "budget": {"steps": 40},
    "evaluation": {"points": 2, "episodes": 5, "final_episodes": 11},
    "agent": {"kind": f"{MODULE}:SignAgent"},
}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("stateful"), **STUDY)


@pytest.mark.parametrize("env", NORMALIZED)
def test_evaluation_and_play_use_the_training_statistics(output_directory, env):
    for table in ("runs.csv", "curves.csv"):
        assert set(read_column(output_directory, table, "eval_return", env=env)) == {"5"}
    assert replay_evaluation(output_directory, env=env, seed=1).tolist() == [5] * 11


@pytest.mark.parametrize("env", NORMALIZED)
def test_a_loaded_policy_requires_the_training_statistics(output_directory, env):
    policy = qablate.load_policy(output_directory, env=env, trust=True)
    plain_env = gymnasium.make(ENVS[env], disable_env_checker=True)
    with pytest.raises(qablate.InputError, match="freeze_statistics"):
        policy(plain_env.reset(seed=0)[0])
    with pytest.raises(qablate.InputError, match="expected it to include"):
        policy.freeze_statistics(SignalEnv())
    frozen_env = policy.freeze_statistics(plain_env)
    rewards = [frozen_env.step(policy(frozen_env.reset(seed=seed)[0]))[1] for seed in range(10)]
    assert rewards == [5] * 10


def test_a_loaded_policy_needs_no_statistics_that_leave_observations_unchanged(output_directory):
    policy = qablate.load_policy(output_directory, env="RewardNormalized", trust=True)
    assert policy(np.float32([0.5])) == 1


def test_returns_are_raw_under_reward_normalization(output_directory):
    for name in ("train_return", "eval_return"):
        assert read_column(output_directory, "runs.csv", name, env="RewardNormalized") == ["5"] * 2


def test_each_evaluation_uses_successive_items_and_training_skips_none(output_directory):
    (final,) = read_rows(output_directory, env="Dataset", seed=0)
    curve = read_rows(output_directory, "curves.csv", env="Dataset", seed=0)
    assert final["eval_return"] == "5"  # the mean of 0..10
    assert [point["eval_return"] for point in curve] == ["2", "2"]  # of 0..4
    assert [point["train_return"] for point in curve] == ["9.5", "29.5"]  # of 0..19 and 20..39


def test_results_are_independent_of_the_stack(output_directory, tmp_path):
    assert read_rows(run_study(tmp_path, **STUDY, seeds=[1])) == read_rows(output_directory, seed=1)


def test_results_are_independent_of_an_interruption(output_directory, tmp_path, monkeypatch):
    study = STUDY | {"envs": {name: ENVS[name] for name in ("Dataset", "RewardNormalized")}}
    send_heartbeat, paused_stacks = Trainer._send_heartbeat, set()

    def pause_once(trainer, allow_split=False):
        directory = trainer._lanes[0].run.directory.parent
        if trainer._lanes[0].curve and allow_split and directory not in paused_stacks:
            paused_stacks.add(directory)
            trainer._write_checkpoints()
            raise Paused
        send_heartbeat(trainer, allow_split)

    monkeypatch.setattr(Trainer, "_send_heartbeat", pause_once)
    resumed = run_study(tmp_path, **study)
    assert len(paused_stacks) == 2
    for env in study["envs"]:
        assert read_rows(resumed, "curves.csv", env=env) == read_rows(
            output_directory, "curves.csv", env=env
        )


def test_statistics_are_frozen_and_survive_a_checkpoint():
    training, restored, evaluation = (
        make_started_env(ENVS["Normalized"], [seed]) for seed in range(3)
    )
    record_rollout(training, 0, 20)
    assert restored.restore(0, training.save(0))
    state = training.get_evaluation_state(0)
    np.testing.assert_equal(restored.get_evaluation_state(0), state)
    evaluation.begin_evaluation(0, state)
    observations = set()
    for seed in range(10):
        evaluation.reset(0, seed)
        first_observation, (last_observation, *_) = record_rollout(evaluation, 0, 1)
        observations |= {*first_observation, *last_observation}
    mean, variance = (state[f"NormalizeObservation[0].obs_rms:{key}"] for key in ("mean", "var"))
    assert sorted(observations) == pytest.approx(([100, 101] - mean) / np.sqrt(variance))


def test_the_agent_learns_from_normalized_rewards():
    env = make_batched_env(ENVS["RewardNormalized"], {}, 1)
    env.reset(0, 0)
    rewards = {step[1] for step in record_rollout(env, 0, 20)[1::2]}
    assert len(rewards) > 2  # the raw rewards are only 0 and 5


def test_an_action_mask_is_followed_unless_ignored(tmp_path):
    envs = {
        name: {"id": "Taxi-v4", "action_mask": name == "Masked", "max_steps": 10}
        for name in ("Ignored", "Masked")
    }
    directory = run_study(tmp_path, envs=envs, seeds=1)
    ignored, masked = map(float, read_column(directory, "runs.csv", "train_return"))
    assert ignored < masked == -10  # A step has reward -1, and an invalid pickup or drop-off -10.


def test_a_nan_reward_fails_the_run_as_an_error_of_the_environment(tmp_path):
    envs = {"Stairs": {"id": "tests.experiments.toys:Stairs-v0", "kwargs": {"fault": "nan"}}}
    with pytest.raises(qablate.RunsFailed, match=r"environment's step\(2\) returned reward nan"):
        run_study(tmp_path, envs=envs)
