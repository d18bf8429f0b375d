import re

import qablate
from qablate.experiments.planning import dry_run, start_up_cost
from tests.experiments.studies import run_study, write_manifest


def test_the_dry_run_omits_the_compilation_of_an_earlier_study(tmp_path, monkeypatch, capsys):
    # A namespace of its own gives the test an empty cache of markers, without recompiling.
    monkeypatch.setattr(start_up_cost, "_MARKER_NAMESPACE", str(tmp_path / "markers"))
    monkeypatch.setattr(dry_run, "measure_slowdown", lambda: 1)
    monkeypatch.setattr(dry_run, "measure_interpreter_slowdown", lambda: 5)

    def estimate_seconds(env):
        manifest = write_manifest(tmp_path, envs=[env])
        qablate.run(manifest, tmp_path / "new", workers=0, eager=True, dry_run=True)
        pattern = r"about (\d+) s .* including (\d+) s of start-up"
        total, start_up = map(int, re.search(pattern, capsys.readouterr().out).groups())
        assert 0 <= total - start_up <= 1  # the study has only 120 steps
        return start_up

    cold_seconds = estimate_seconds("CartPole-v1")
    run_study(tmp_path, envs=["CartPole-v1"])
    assert 0 < estimate_seconds("CartPole-v1") < estimate_seconds("Acrobot-v1") < cold_seconds
