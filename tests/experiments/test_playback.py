import av
import gymnasium
import numpy as np
import pytest
from PIL import Image

import qablate
from qablate.errors import InputError
from qablate.experiments.playback import replay_evaluation
from tests.experiments.studies import (
    SCRIPTED_AGENT,
    STAIRS,
    make_stairs_envs,
    read_column,
    run_study,
)
from tests.experiments.ticket_env import make_ticket_envs

SMALL_AGENT = {"hidden": [8], "batch_size": 4, "learning_starts": 10, "train_every": 5}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    envs = {
        "Pole": {"id": "CartPole-v1", "agent": {"kind": "dqn", **SMALL_AGENT}},
        "Platform": {"id": "Platform-v0", "decoys": 2, "agent": {"kind": "pdqn", **SMALL_AGENT}},
    }
    return run_study(tmp_path_factory.mktemp("playback"), envs=envs, arms={"A": {}})


@pytest.mark.parametrize("env", ["Pole", "Platform"])
def test_replay_matches_the_stored_final_evaluation(out, env):
    (score,) = read_column(out, "runs.csv", "eval_return", env=env, seed=1)
    assert f"{replay_evaluation(out, seed=1, env=env).mean():.9g}" == score


def test_a_policy_takes_the_actions_of_its_stored_weights(out):
    (path,) = out.glob("work/runs/Pole*/1/weights.npz")
    original = path.read_bytes()
    try:
        for action in (0, 1):
            with np.load(path) as stored:
                arrays = {name: stored[name] for name in stored}
            (bias,) = (array for array in arrays.values() if array.shape == (2,))
            bias[:] = 1e6 * (np.arange(2) == action)
            np.savez(path, **arrays)
            observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
            assert qablate.load_policy(out, seed=1, env="Pole")(observation) == action
    finally:
        path.write_bytes(original)


def test_a_hybrid_policy_acts_in_the_plain_environment_without_its_decoys(out):
    policy, env = qablate.load_policy(out, env="Platform"), gymnasium.make("qablate:Platform-v0")
    assert policy(env.reset(seed=0)[0]) in env.action_space


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("load_policy", {"directory": 3}, "directory must be a path, got 3"),
        ("load_policy", {"seed": "0"}, "seed must be an integer, got '0'"),
        ("load_policy", {"trust": "no"}, "trust must be True or False, got 'no'"),
        ("reproduce", {"workers": "2"}, "workers must be an integer, got '2'"),
    ],
)
def test_an_argument_of_the_wrong_type_raises_input_error(out, function, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(qablate, function)(**{"directory": out} | arguments)


def test_a_user_defined_agent_loads_only_when_trusted(tmp_path):
    out = run_study(tmp_path, envs=make_stairs_envs(), agent={"kind": SCRIPTED_AGENT, "greedy": 2})
    with pytest.raises(InputError, match="trust=True"):
        qablate.load_policy(out)
    assert qablate.load_policy(out, trust=True)(gymnasium.make(STAIRS).reset()[0]) == 2


def test_a_gif_has_a_frame_for_each_step(out, tmp_path):
    # CartPole's return is its episode length.
    (steps,) = replay_evaluation(out, env="Pole", save=tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        durations = [gif.seek(frame) or gif.info["duration"] for frame in range(gif.n_frames)]
    assert sum(durations) == 20 * steps  # Pillow merges identical frames


def test_a_video_has_a_frame_for_each_step(out, tmp_path):
    (steps,) = replay_evaluation(out, env="Pole", save=tmp_path / "a.mp4")
    assert (tmp_path / "a.mp4").read_bytes()[4:8] == b"ftyp"
    with av.open(tmp_path / "a.mp4") as container:
        assert len(list(container.decode(video=0))) == steps


def test_load_policy_rejects_missing_runs_and_invalid_weights(tmp_path):
    out = run_study(tmp_path, arms={"A": {}, "B": {}})
    (path,) = out.glob("work/runs/*/0/weights.npz")
    for prepare, options, message in [
        (None, {}, "arm is required; choose from A, B"),
        (None, {"arm": "A", "seed": 5}, "no seed 5"),
        (lambda: np.savez(path, **{"about/format_version": 2}), {"arm": "A"}, "later release"),
        (lambda: np.savez(path, x=np.array([object()])), {"arm": "A"}, "as plain arrays"),
        (path.unlink, {"arm": "A"}, "has no weights"),
    ]:
        if prepare:
            prepare()
        with pytest.raises(InputError, match=message):
            qablate.load_policy(out, **options)


class DivideByMaximum(gymnasium.ObservationWrapper):
    maximum = 1.0

    def observation(self, observation):
        self.maximum = max(self.maximum, observation.item())
        return observation / self.maximum


def test_a_policy_needs_statistics_that_leave_the_first_observation_unchanged(tmp_path):
    out = run_study(
        tmp_path, envs=make_ticket_envs(wrappers=[f"{__name__}:DivideByMaximum"]), seeds=1
    )
    with pytest.raises(InputError, match="freeze_statistics"):
        qablate.load_policy(out, trust=True)(np.float32([0]), [0, 1, 1])
