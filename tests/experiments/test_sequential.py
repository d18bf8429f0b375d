"""Training a study with `interim_seeds` in stages."""

import shutil
from collections import Counter

import gymnasium
import numpy as np
import pytest

import qablate
from qablate.experiments.sequential import TrainingStages
from tests.experiments.studies import (
    get_result_mtimes,
    read_rows,
    read_tables,
    run_study,
    write_manifest,
)


class NoisyReward(gymnasium.Env):
    """One step, whose reward is uniform on [mean, mean + 1]."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, mean=0, noise_index=0):
        self.mean, self.noise_index = mean, noise_index

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = self.mean + self.np_random.random(3)[self.noise_index]
        return np.zeros(1, np.float32), reward, True, False, {}


gymnasium.register("NoisyReward-v0", entry_point=NoisyReward)

STUDY = {
    "envs": {"E": {"id": f"{__name__}:NoisyReward-v0"}},
    "seeds": 12,
    "interim_seeds": [5, 8],
    "budget": {"steps": 2},
    "evaluation": {"points": 1, "episodes": 1, "final_episodes": 1},
    "arms": {
        "Full": {"env": {"kwargs": {"mean": 10}}},
        "Weak": {"env": {"kwargs": {"noise_index": 1}}},
        "Equal": {"env": {"kwargs": {"mean": 10, "noise_index": 2}}},
    },
}


def create_study(*expectations):
    claims = [{"id": expect, "metric": "eval_return", "expect": expect} for expect in expectations]
    return STUDY | {"claims": claims}


def count_runs(out):
    return Counter(row["arm"] for row in read_rows(out))


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("stopped"), **create_study("Full > Weak"))


@pytest.fixture(scope="module")
def continued(tmp_path_factory):
    return run_study(tmp_path_factory.mktemp("continued"), **create_study("Full > *"))


def test_an_arm_trains_while_an_undecided_claim_needs_it(stopped, continued):
    assert count_runs(stopped) == {"Full": 5, "Weak": 5, "Equal": 5}
    assert len(get_result_mtimes(stopped)) == 15
    assert count_runs(continued) == {"Full": 12, "Weak": 5, "Equal": 12}
    outcomes = [(verdict.verdict, verdict.n) for verdict in qablate.verify(continued)]
    assert outcomes == [("supported", 5), ("inconclusive", 12)]


def test_a_stopped_study_continues_only_for_an_edited_claim(tmp_path, stopped, continued):
    out = shutil.copytree(stopped, tmp_path / "out")
    mtimes = get_result_mtimes(out)
    run_study(tmp_path, **create_study("Full > Weak"))
    assert get_result_mtimes(out) == mtimes
    run_study(tmp_path, **create_study("Full > *"))
    assert mtimes.items() < get_result_mtimes(out).items()
    assert read_tables(out) == read_tables(continued)
    assert not (out / "set-aside").exists()


@pytest.mark.parametrize("lacks_first_run", [False, True])
def test_unneeded_runs_leave_the_tables_but_are_kept(tmp_path, stopped, continued, lacks_first_run):
    out = shutil.copytree(continued, tmp_path / "out")
    if lacks_first_run:
        shutil.rmtree(next(out.glob("work/runs/E--Weak--*/0")))
        (out / "runs.csv").unlink()
    run_study(tmp_path, **create_study("Full > Weak"))
    assert read_tables(out) == read_tables(stopped)
    assert len(get_result_mtimes(out)) == 29


def test_an_interrupted_study_resumes_to_the_same_tables(tmp_path, continued, monkeypatch, capsys):
    def interrupt(stages, study_content):
        raise KeyboardInterrupt

    monkeypatch.setattr(TrainingStages, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_study(tmp_path, **create_study("Full > *"))
    monkeypatch.undo()
    manifest, out = write_manifest(tmp_path, **create_study("Full > *")), tmp_path / "out"
    qablate.run(manifest, out, workers=0, eager=True, dry_run=True)
    output = capsys.readouterr().out
    assert "The next analysis is at 8 seeds, for 1 undecided of 2 verdicts" in output
    assert read_tables(run_study(tmp_path, **create_study("Full > *"))) == read_tables(continued)
