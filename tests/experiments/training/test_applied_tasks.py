"""Action masks, metrics, evaluation variants and scripted arms in the training loop."""

import gymnasium
import numpy as np
import pytest

import qablate
from qablate.errors import InputError, RunsFailed
from qablate.experiments.playback import replay_evaluation
from tests.experiments.studies import (
    BASE_MANIFEST,
    SCRIPTED_AGENT,
    read_column,
    read_rows,
    run_study,
)
from tests.experiments.ticket_env import TICKETS, make_ticket_envs

MODULE = "tests.experiments.ticket_env"
SMALL_DQN = {"kind": "dqn", "hidden": [8], "batch_size": 4, "learning_starts": 10, "train_every": 5}


def make_scripted_agent(name, **policy_kwargs):
    return {"kind": "scripted", "policy": f"{MODULE}:{name}", "policy_kwargs": policy_kwargs}


STUDY = {
    "arms": {
        "DQN": SMALL_DQN,
        "Random": {},
        "Highest": make_scripted_agent("select_highest"),
        "Once": make_scripted_agent("HighestOnce"),
        "Rng": make_scripted_agent("sample_with_rng"),
        "Globals": make_scripted_agent("sample_with_globals"),
    },
    "probes": ["values", f"{MODULE}:InfoProbe"],
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    envs = make_ticket_envs(
        metrics={"delay": "mean", "choice": "sum"}, eval_variants={"heavy": {"scale": 3}}
    )
    return run_study(tmp_path_factory.mktemp("applied"), envs=envs, **STUDY)


@pytest.mark.parametrize("file", ["runs.csv", "curves.csv"])
def test_metrics_and_variants_are_columns_of_both_tables(out, file):
    rows = read_rows(out, file)
    assert len(rows) == (12 if file == "runs.csv" else 36)
    for row in rows:
        assert (row["delay"], row["delay_heavy"], row["third_delay"]) == ("2.5", "7.5", "3")
        # The variant has the same episode seeds, observations and therefore actions.
        assert row["choice"] == row["choice_heavy"] == row["eval_return"]
        assert float(row["eval_return_heavy"]) == pytest.approx(3 * float(row["eval_return"]))
    assert "success_heavy" not in rows[0]


def test_the_episode_log_has_the_metrics_of_training(out):
    (directory,) = out.glob("work/runs/*--Random--*/0")
    episodes = read_rows(directory, "episodes.csv")
    assert [row["delay"] for row in episodes] == ["2.5"] * 15
    assert [row["choice"] for row in episodes] == [row["return"] for row in episodes]


def test_other_columns_do_not_depend_on_metrics_variants_or_other_seeds(out, tmp_path):
    plain = run_study(tmp_path, envs=make_ticket_envs(), seeds=[1], **STUDY)
    for file in ("runs.csv", "curves.csv"):
        expected_rows = read_rows(plain, file)
        rows = [{key: row[key] for key in expected_rows[0]} for row in read_rows(out, file, seed=1)]
        assert rows == expected_rows


@pytest.mark.parametrize("arm", ["Rng", "Globals"])
def test_a_stochastic_script_differs_between_episodes(out, arm):
    assert len(set(replay_evaluation(out, arm, episodes=10))) > 1


def test_a_scripted_arm_has_a_curve_across_the_budget_without_training(out):
    run = read_rows(out, arm="Highest")[0]
    assert (run["steps"], run["eval_return"], run["eval_auc"]) == ("0", "7", "7")
    curve = read_rows(out, "curves.csv", arm="Highest", seed=0)
    points = [(row["step"], row["episode"], row["train_return"]) for row in curve]
    assert points == [("20", "5", "7"), ("40", "10", "7"), ("60", "15", "7")]
    assert set(read_column(out, "curves.csv", "eval_return", arm="Once")) == {"3"}


def test_a_script_receives_observations_that_are_not_normalized(tmp_path):
    envs = make_ticket_envs(wrappers=["gymnasium.wrappers:NormalizeObservation"])
    out = run_study(tmp_path, envs=envs, agent=make_scripted_agent("select_from_observation"))
    assert read_column(out, "runs.csv", "eval_return") == ["4", "4"]


def test_each_episode_of_a_script_gets_a_copy_of_its_arguments(tmp_path):
    agent = make_scripted_agent("pop_action", actions=[1, 2, 0, 2])
    out = run_study(tmp_path, envs=make_ticket_envs(), agent=agent)
    assert read_column(out, "runs.csv", "eval_return") == ["5", "5"]


def test_a_metric_that_is_never_reported_is_named(tmp_path, capsys):
    class DropDelay(gymnasium.Wrapper):
        def step(self, action):
            *outcome, info = self.env.step(action)
            del info["delay"]
            return *outcome, info

    envs = make_ticket_envs(wrappers=[DropDelay], metrics={"delay": "sum", "choice": "sum"})
    qablate.run(BASE_MANIFEST | {"envs": envs}, tmp_path, workers=0, eager=True, analyse=False)
    (warning,) = (line for line in capsys.readouterr().err.splitlines() if "Warning" in line)
    assert "delay is 0 or empty in every evaluation on Tickets" in warning


def test_a_scripted_curve_converts_an_episode_budget_to_steps(tmp_path):
    agent = make_scripted_agent("select_highest")
    out = run_study(tmp_path, envs=make_ticket_envs(), agent=agent, budget={"episodes": 3 * 10**9})
    steps = read_column(out, "curves.csv", "step", seed=0)
    assert steps == [str(count * 10**9) for count in (4, 8, 12)]


@pytest.mark.parametrize(
    ("agent", "error", "message"),
    [
        ({"kind": SCRIPTED_AGENT}, InputError, "ScriptedAgent does not set supports_action_masks"),
        ({"kind": "scripted", "policy": "select"}, InputError, "module:function, got 'select'"),
        (make_scripted_agent("absent"), InputError, "has no attribute 'absent'"),
        (
            make_scripted_agent("select_constant"),
            InputError,
            "missing a required argument: 'action'",
        ),
        (
            make_scripted_agent("select_constant", action=1),
            RunsFailed,
            "1, which the mask excludes",
        ),
    ],
)
def test_an_agent_that_cannot_follow_the_mask_is_named(tmp_path, agent, error, message):
    with pytest.raises(error, match=message):
        run_study(tmp_path, envs=make_ticket_envs(), agent=agent, seeds=1)


def test_play_repeats_a_masked_evaluation(out):
    for arm in ("DQN", "Rng"):
        (score,) = read_column(out, "runs.csv", "eval_return", arm=arm, seed=1)
        assert f"{replay_evaluation(out, arm, seed=1).mean():.9g}" == score


def test_a_loaded_policy_requires_and_follows_the_mask(out):
    policy = qablate.load_policy(out, "DQN", trust=True)
    observation, _ = gymnasium.make(TICKETS).reset()
    assert [policy(observation, mask) for mask in np.eye(3, dtype=np.int8)] == [0, 1, 2]
    with pytest.raises(InputError, match="action_mask is required"):
        policy(observation)
    with pytest.raises(InputError, match=f"call {MODULE}:select_highest"):
        qablate.load_policy(out, "Highest", trust=True)
