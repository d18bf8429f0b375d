"""`load_policy` imports nothing that a result directory names, unless `trust=True`."""

import shutil
import sys

import gymnasium
import pytest
import yaml
from gymnasium.envs.registration import EnvSpec

import qablate
from tests.experiments.studies import run_study

MODULE = "untrusted_module"


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    study = {"envs": {"Task": {"id": "Peaks-v0"}}, "arms": {"A": {}}, "seeds": 1}
    return run_study(tmp_path_factory.mktemp("trust"), **study)


@pytest.fixture
def edit_study(result_directory, tmp_path, monkeypatch):
    (tmp_path / f"{MODULE}.py").write_text(
        "from qablate.envs.simulators.tabular_tasks import Peaks"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for spec in (EnvSpec("Lazy-v0", f"{MODULE}:Env"), EnvSpec("Plugin-v0", __import__)):
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)

    def write_changes(changes):
        directory = shutil.copytree(result_directory, tmp_path / "copy")
        study = yaml.safe_load((directory / "study.yaml").read_text())
        if "kind" in changes:
            study["agent"] = changes
        else:
            study["envs"]["Task"] |= changes
        (directory / "study.yaml").write_text(yaml.safe_dump(study))
        return directory

    yield write_changes
    sys.modules.pop(MODULE, None)


@pytest.mark.parametrize(
    "changes",
    [
        {"kwargs": {"simulator": f"{MODULE}:Peaks"}},
        {"kwargs": {"simulator": f"{MODULE}.Peaks"}},
        {"kwargs": {"simulator": MODULE}},
        {"kwargs": {"simulator": "qablate:__main__"}},
        {"id": f"{MODULE}:Peaks-v0"},
        {"id": f"qablate:{MODULE}:Peaks-v0"},
        {"id": "Lazy-v0"},
        {"id": "Plugin-v0", "kwargs": {"name": MODULE}},
        {"kind": f"{MODULE}:Agent"},
        {"kind": "qablate.agents.other:Agent"},
        {"kind": "dqn", "network": f"{MODULE}:Network"},
        {"kind": "scripted", "policy": f"{MODULE}:select_action"},
        {"wrappers": [f"{MODULE}:Wrapper"]},
        {"wrappers": [{"gymnasium.wrappers:RecordVideo": {"video_folder": "videos"}}]},
        {"eval_variants": {"other": {"simulator": f"{MODULE}.Peaks"}}},
    ],
)
def test_an_untrusted_name_is_rejected_before_any_import(edit_study, changes):
    with pytest.raises(qablate.InputError, match="trust=True"):
        qablate.load_policy(edit_study(changes))
    assert MODULE not in sys.modules


def test_a_trusted_name_is_imported(edit_study):
    qablate.load_policy(edit_study({"kwargs": {"simulator": f"{MODULE}.Peaks"}}), trust=True)
    assert MODULE in sys.modules
