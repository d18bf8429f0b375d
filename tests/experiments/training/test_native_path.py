"""Shipped agents compile to native code, and a run that does not reports it."""

import json

import pytest

from qablate.agents.dqn import DQN
from qablate.agents.registry import AGENT_KINDS
from tests.experiments import studies

SMALL = {"hidden": [19], "batch_size": 9, "learning_starts": 10}
ARMS = {
    "dqn": {"kind": "dqn", "bins": 2, **SMALL},
    "d3qn": {
        "kind": "dqn",
        "bins": 2,
        "double": True,
        "dueling": True,
        "prioritized": True,
        **SMALL,
    },
    "pdqn": {"kind": "pdqn", **SMALL},
    "mpdqn": {"kind": "pdqn", "critic": "multipass", "hidden": [16]},
    "spdqn": {"kind": "pdqn", "critic": "split", **SMALL},
    "paddpg": {"kind": "paddpg", **SMALL},
    "hppo": {"kind": "hppo"},
    "qpamdp": {"kind": "qpamdp"},
    "random": {"kind": "random"},
}


class MedianDQN(DQN):
    def next_value(self, online, target, batch):
        return target.sort(-1).values[:, target.shape[-1] // 2]


def read_fallback_operations(output_directory):
    arms = json.loads((output_directory / "provenance.json").read_text())["arms"]
    return [arm["fallback_operations"] for arm in arms]


def test_the_arms_cover_every_trained_agent():
    assert {arm["kind"] for arm in ARMS.values()} == set(AGENT_KINDS) - {"scripted"}


@pytest.mark.parametrize("name", ARMS)
def test_a_shipped_agent_takes_the_native_path(tmp_path, name):
    output_directory = studies.run_study(
        tmp_path, eager=False, envs=["Platform-v0"], budget={"steps": 2100}, agent=ARMS[name]
    )
    assert json.loads((output_directory / "provenance.json").read_text())["mode"] == "compiled"
    assert read_fallback_operations(output_directory) == [[]]


def test_a_fallback_is_reported_once_and_recorded(tmp_path, capsys):
    agent = {"kind": f"{__name__}:MedianDQN", **SMALL}
    output_directory = studies.run_study(
        tmp_path, eager=False, agent=agent, factors={"gamma": [0.5, 0.9]}
    )
    assert "".join(capsys.readouterr()).count("Unsupported operations: aten.sort") == 1
    for operations in read_fallback_operations(output_directory):
        assert [name.split(".")[1] for name in operations] == ["sort"]
