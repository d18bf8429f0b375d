"""How the user's modules are found, and which runs an edit to them retrains."""

import pytest

import qablate
from qablate.errors import InputError
from tests.experiments.studies import get_result_mtimes, read_column, run_command, write_manifest

MAZE = """\
from pathlib import Path

import gymnasium

from . import rules

BONUS = float(Path(__file__).with_name("bonus.txt").read_text())


class Maze(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.reward = float(Path(__file__).with_name("reward.txt").read_text())
        with Path(__file__).with_name("visits.log").open("a+") as log:
            log.write("made")

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        print("debug output")
        return 0, rules.REWARD + self.reward + BONUS, True, False, {}


gymnasium.register("Maze-v0", entry_point=Maze)
"""

AGENT = """\
from qablate.agents.random_agent import RandomAgent

class Custom(RandomAgent):
    pass
"""


@pytest.fixture
def project(tmp_path):
    sources = {
        "envs/__init__.py": "",
        "envs/maze.py": MAZE,
        "envs/rules.py": "REWARD = 1\n",
        "envs/reward.txt": "10",
        "envs/bonus.txt": "100",
        "agents/__init__.py": "",
        "agents/custom.py": AGENT,
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    envs = {"Maze": "envs.maze:Maze-v0", "Pole": "CartPole-v1"}
    write_manifest(
        tmp_path,
        envs=envs,
        seeds=1,
        arms={"Builtin": {}, "Custom": {"kind": "agents.custom:Custom"}},
    )
    return tmp_path


def test_an_edit_retrains_exactly_the_affected_runs(project, tmp_path_factory):
    def edit_and_run(name, text):
        before = get_result_mtimes(out)
        (project / name).write_text(text)
        qablate.run(project / "manifest.yaml", out, workers=1, analyse=False)
        retrained = dict(get_result_mtimes(out).items() - before.items())
        return sorted(path.parts[-3].rpartition("--")[0] for path in retrained)

    out = project / "out"
    assert len(edit_and_run("unrelated.py", "1 / 0")) == 4
    assert edit_and_run("envs/rules.py", "REWARD = 2\n") == ["Maze--Builtin", "Maze--Custom"]
    assert read_column(out, "runs.csv", "eval_return", env="Maze") == ["112", "112"]
    assert edit_and_run("envs/rules.py", '"""Rules."""\n\nREWARD = (2)  # a comment\n') == []
    assert edit_and_run("agents/custom.py", AGENT + "    x = 1\n") == [
        "Maze--Custom",
        "Pole--Custom",
    ]
    assert edit_and_run("envs/reward.txt", "20") == ["Maze--Builtin", "Maze--Custom"]
    assert edit_and_run("envs/bonus.txt", "200") == ["Maze--Builtin", "Maze--Custom"]

    other_directory = tmp_path_factory.mktemp("other_directory")
    process = run_command(
        "run", out / "study.yaml", "--no-analyse", "--workers", 1, cwd=other_directory
    )
    assert process.returncode == 0, process.stderr
    rerun_directory = other_directory / "results" / "local" / "small"
    assert (rerun_directory / "runs.csv").read_bytes() == (out / "runs.csv").read_bytes()

    with pytest.raises(InputError, match=r"imports envs\.maze:Maze-v0; pass trust=True"):
        qablate.load_policy(out, "Builtin", env="Maze")


def test_a_worker_that_starts_after_an_edit_does_not_train(project):
    # The agent kills its worker after changing its own source, so the next worker loads the change.
    (project / "agents" / "custom.py").write_text(
        AGENT + "    def observe(self, step, active):\n"
        "        import os\n"
        "        print('EDITED = 1', file=open(__file__, 'a'), flush=True)\n"
        "        os._exit(3)\n"
    )
    manifest = write_manifest(project, seeds=1, agent={"kind": "agents.custom:Custom"})
    with pytest.raises(qablate.RunsFailed, match="the code was edited while the study ran"):
        qablate.run(manifest, project / "out", workers=1, analyse=False)
