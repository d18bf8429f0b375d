"""The compiled loop and the lockstep loop give identical results."""

import pytest

from qablate.agents.dqn import DQN
from qablate.agents.pdqn import PDQN
from qablate.experiments.training import step_loops
from tests.experiments import studies

SMALL = {"hidden": [4], "batch_size": 4, "learning_starts": 9, "train_every": 7}
TICKETS = {"id": "tests.experiments.ticket_env:Tickets-v0"}
PLATFORM = {"id": "Platform-v0", "decoys": 3, "metrics": {"ticks": "sum"}}


class CountingDQN(DQN):
    call_count = 0

    def act(self, observations, active, **masks):
        CountingDQN.call_count += 1
        return super().act(observations, active, **masks)


class CountingPDQN(PDQN):
    call_count = 0

    def observe(self, step, active):
        CountingPDQN.call_count += 1
        super().observe(step, active)


def read_outputs(directory, kind, env, fields):
    output_directory = studies.run_study(
        directory, envs={"E": env}, agent={"kind": kind, **SMALL, **fields}
    )
    paths = sorted(output_directory.glob("work/runs/*/*/episodes.csv"))
    curves = [
        {column: row[column] for column in row if column not in ("arm", "kind")}
        for row in studies.read_rows(output_directory, "curves.csv")
    ]
    return curves, [path.read_bytes() for path in paths]


@pytest.mark.parametrize(
    ("kind", "subclass", "env", "fields"),
    [
        ("dqn", CountingDQN, TICKETS, {"updates_per_step": 2, "target_every": {"steps": 10}}),
        ("pdqn", CountingPDQN, PLATFORM, {}),
    ],
)
def test_an_override_is_called_and_gives_the_compiled_loops_results(
    tmp_path, monkeypatch, kind, subclass, env, fields
):
    expected = read_outputs(tmp_path / "lockstep", f"{__name__}:{subclass.__name__}", env, fields)
    assert subclass.call_count == studies.BASE_MANIFEST["budget"]["steps"]

    monkeypatch.delattr(step_loops, "_run_in_lockstep")
    monkeypatch.setattr(step_loops, "_TIME_SLICE_NANOSECONDS", 50_000)  # several steps
    assert read_outputs(tmp_path / "compiled", kind, env, fields) == expected
