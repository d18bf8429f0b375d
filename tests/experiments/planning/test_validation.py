import re

import pytest

import qablate
from qablate.errors import InputError
from qablate.experiments.execution import local_pool
from qablate.experiments.planning import cpu_speed
from tests.experiments.studies import run_study, write_manifest

DQN = {"kind": "dqn", "learning_starts": 0, "batch_size": 2}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agent": {"kind": "dqnn"}}, "agent.kind: dqnn is unknown; did you mean dqn?"),
        ({"agent": DQN | {"gama": 1}}, "agent.gama: unknown key; did you mean gamma?"),
        ({"agent": DQN, "arms": {"A": {}, "B": {"gamma": 2}}}, "arms.B.gamma: must be less"),
        ({"agent": DQN, "factors": {"n_step": [1, 0]}}, "factors.n_step: must be greater"),
        ({"agent": DQN | {"epsilon": {"start": 1, "ned": 0}}}, "epsilon.ned: unknown key; did"),
        ({"agent": {"kind": "pdqn", "dueling": True}, "envs": ["Platform-v0"]}, "agent.dueling"),
        ({"agent": DQN | {"epsilon": {"start": 1, "end": 0}}}, "steps or episodes is required"),
        ({"agent": DQN | {"n_step": True}}, "agent.n_step: must be a number, got true"),
        ({"agent": DQN, "envs": ["Platform-v0"]}, "use `kind: pdqn`"),
        ({"agent": DQN | {"learning_starts": 60}}, "budget: 60 steps end before learning starts"),
        ({"agent": {"kind": "dqn"}, "budget": {"episodes": 3}}, "end before learning starts"),
        ({"agent": {"kind": "absent:Agent"}}, "no module named absent; put it in"),
        ({"agent": {"kind": "tests.experiments.toys:ScriptedAgnt"}}, "did you mean ScriptedAgent?"),
        ({"agent": {"kind": "tests.experiments.toys:Stairs"}}, "must be a subclass"),
        ({"agent": {"kind": "qablate:SingleAgent"}}, "must implement the methods explore"),
        ({"envs": ["Cartpole-v1"]}, "did you mean CartPole-v1?"),
        ({"envs": {"P": {"id": "Platform-v0", "kwargs": {"x": 1}}}}, "envs.P.kwargs.x"),
        ({"probes": ["leakge"]}, "probes.leakge: leakge is unknown; did you mean leakage?"),
        ({"probes": [{"values": {"state": 1}}]}, "probes.values.state: unknown key; did you mean"),
        ({"factors": {"steps": [1]}}, "already have a column named steps"),
        ({"envs": {"Peaks-v0": {"metrics": ["Steps"]}}}, "metrics.Steps: the results already have"),
        (
            {"envs": {"Peaks-v0": {"metrics": ["a", "a_b"], "eval_variants": {"b": {}}}}},
            "eval_variants.b: the results already have a column named a_b",
        ),
        ({"agent": DQN, "ablate": ["double"]}, "ablate.double: changes nothing"),
        ({"agent": DQN, "ablate": {"N": {"n_step": 0}}}, "ablate.N.n_step: must be greater"),
        ({"figures": {"titel": "T"}}, "figures.titel: unknown key"),
        ({"claims": [{"id": "c", "metric": "leakage", "expect": "random > 0"}]}, "claims.0.metric"),
        ({"claims": [{"id": "c", "metric": "loss", "expect": "X > 0"}]}, "claims.0.expect"),
    ],
)
def test_an_invalid_manifest_is_rejected_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(InputError, match=r"manifest\.yaml") as caught:
        run_study(tmp_path, **changes)
    assert message in str(caught.value)
    assert not (tmp_path / "out").exists()


def test_a_run_that_exceeds_available_memory_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(local_pool, "get_usable_memory", lambda: 10**9)
    with pytest.raises(InputError, match=r"needs .* GB.*lower replay_size"):
        run_study(tmp_path, agent=DQN | {"replay_size": 10**8})


def test_a_dry_run_shows_differences_across_kinds_and_environments(tmp_path, capsys):
    agent = DQN | {"double": True, "n_step": 3}
    lake = {"id": "FrozenLake-v1"}
    arms = {
        "A": {},
        "Repeated": {"kind": "dqn"},
        "Other": DQN | {"kind": "qablate.agents.dqn:DQN"},
        "Dry": {"env": {"kwargs": {"is_slippery": False}}},
    }
    envs = {"Lake": lake, "Short": lake | {"agent": {"gamma": 0.5}}}
    manifest = write_manifest(tmp_path, agent=agent, arms=arms, envs=envs)
    qablate.run(manifest, tmp_path / "out", workers=0, dry_run=True)
    lines = capsys.readouterr().out.splitlines()
    parts = [set(re.split(r": |, | \(", line.strip(" )"))) for line in lines]
    shared = {"60 steps", "kind=dqn", "double=true", "n_step=3", "gamma=0.99"}
    assert parts[1] == shared | {"A", "env.kwargs.is_slippery unset"}
    assert parts[2] == parts[1] - {"A"} | {"Repeated", "identical to A"}
    assert parts[3] >= {"double=false", "n_step=1"}
    assert lines[3].endswith("(changes kind, so it does not inherit double, n_step)")
    assert parts[4] == shared | {"Dry", "env.kwargs.is_slippery=false"}
    assert "gamma=0.5" in parts[6]


def test_a_dry_run_shows_a_schedule_as_one_setting(tmp_path, capsys):
    arms = {"A": {}, "B": {"learning_rate": {"start": 0.5, "end": 0.25, "steps": 9}}}
    qablate.run(
        write_manifest(tmp_path, agent=DQN, arms=arms), tmp_path / "out", workers=0, dry_run=True
    )
    assert capsys.readouterr().out.splitlines()[1:3] == [
        "  A: 60 steps, learning_rate=0.001",
        '  B: 60 steps, learning_rate={"start": 0.5, "end": 0.25, "steps": 9}',
    ]


def test_a_dry_run_shows_how_the_arms_differ_and_writes_nothing(tmp_path, capsys):
    manifest = write_manifest(tmp_path, agent=DQN, arms={"A": {}, "B": {"double": True}})
    qablate.run(manifest, tmp_path / "out", workers=0, dry_run=True)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:3] == ["  A: 60 steps, double=false", "  B: 60 steps, double=true"]
    assert lines[3].startswith("4 runs, 0 done")
    assert not (tmp_path / "out").exists()


def test_dry_run_time_scales_with_cpu_speed(tmp_path, monkeypatch, capsys):
    agent = DQN | {"hidden": [1024, 1024], "batch_size": 256}
    manifest = write_manifest(tmp_path, agent=agent, budget={"steps": 10**7})

    def estimate_hours(flops):
        monkeypatch.setattr(cpu_speed, "measure_matmul_flops", lambda repeats: flops)
        qablate.run(manifest, tmp_path / "out", workers=0, dry_run=True)
        return float(re.search(r"about ([\d.]+) h", capsys.readouterr().out)[1])

    assert estimate_hours(50e9) == pytest.approx(3 * estimate_hours(150e9), rel=0.01)


def test_only_a_dry_run_times_the_cpu(tmp_path, monkeypatch):
    timings = []
    monkeypatch.setattr(
        cpu_speed, "measure_matmul_flops", lambda repeats: timings.append(repeats) or 1e11
    )
    run_study(tmp_path)
    assert not timings
    qablate.run(tmp_path / "manifest.yaml", tmp_path / "new", workers=0, dry_run=True)
    assert len(timings) == 1
