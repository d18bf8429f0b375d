import json

import pandas as pd
import pytest

from qablate.analysis.data.importing.importer import import_results
from qablate.analysis.data.study import load
from qablate.errors import InputError
from tests.analysis.studies import write_trained_study

EDITED_MANIFEST = """\
# Comparison for the paper
name: out
envs:
  E: {id: CartPole-v1}  # the original id
agent: {kind: imported}
arms:
  A: {version: '2.3'}  # from the cluster
seeds: [0]  # more to come
budget:
  steps: 20

# Preregistered
claims:
- {id: x, metric: eval_return, expect: "A > 1"}
"""


def import_log(directory, arm, env="E", seed=None):
    (directory / "log.csv").write_text("step,eval_return,train_return\n10,1,5\n20,2,7\n")
    options = {"env": env, "arm": arm, "seed": seed}
    return "\n".join(import_results([directory / "log.csv"], directory / "out", **options))


def test_options_apply_to_a_result_directory(tmp_path):
    source = write_trained_study(
        tmp_path / "trained", points=2, seeds=[100, 105], diverged=[(0, 105)]
    )
    import_results([source], tmp_path / "out", env="Pole", arm="Trained", seed=7)
    study, original = load(tmp_path / "out"), load(source)
    assert study.runs[["env", "arm", "seed", "status"]].to_numpy().tolist() == [
        ["Pole", "Trained", 7, "done"],
        ["Pole", "Trained", 8, "diverged"],
    ]
    assert study.runs["final_train_return"].isna().tolist() == [False, True]
    assert study.curves["seed"].tolist() == [7, 7, 8]
    assert study.curves["eval_return"].tolist() == original.curves["eval_return"].tolist()


def test_an_option_that_would_merge_the_arms_of_a_directory_is_rejected(tmp_path):
    source = write_trained_study(tmp_path / "trained", points=2, arms={"n": {}, "N": {}})
    with pytest.raises(InputError, match="several arms"):
        import_results([source], tmp_path / "out", arm="One")
    import_results([source], tmp_path / "out")
    assert sorted(load(tmp_path / "out").arms) == ["N", "n"]


def test_a_name_that_differs_in_case_from_an_earlier_import_is_rejected(tmp_path):
    import_log(tmp_path, "DQN")
    with pytest.raises(InputError, match="'DQN' and 'dqn' differ only in case"):
        import_log(tmp_path, "dqn", seed=1)


def test_manifest_and_provenance_edits_survive_an_import(tmp_path):
    import_log(tmp_path, "A")
    manifest, provenance = tmp_path / "out/study.yaml", tmp_path / "out/provenance.json"
    manifest.write_text(EDITED_MANIFEST)
    provenance.write_text(json.dumps(json.loads(provenance.read_text()) | {"operator": "lab"}))
    import_log(tmp_path, "B", env="F", seed=1)
    lost = set(EDITED_MANIFEST.splitlines()) - set(manifest.read_text().splitlines())
    assert lost == {"seeds: [0]  # more to come"}
    assert "# more to come" in manifest.read_text()
    study = load(tmp_path / "out")
    assert (study.envs, study.arms, study.provenance["operator"]) == (["E", "F"], ["A", "B"], "lab")


@pytest.mark.parametrize(("name", "row_count"), [("runs.csv", 1), ("curves.csv", 2)])
def test_added_columns_are_kept_and_the_edited_file_is_archived(tmp_path, capsys, name, row_count):
    import_log(tmp_path, "A")
    path = tmp_path / "out" / name
    added = {"My Notes": "rerun, maybe", "Job ID": 20270107123456}
    edited = "Checked twice\n" + pd.read_csv(path).assign(**added).to_csv(index=False, sep=";")
    path.write_text(edited)
    keys = {"budget": {"steps": 20}, "evaluation": {"points": 1}, "seeds": 1}
    import_results([write_trained_study(tmp_path / "trained", points=1, **keys)], tmp_path / "out")
    import_log(tmp_path, "B")
    table = pd.read_csv(path).query("arm == 'A'")
    assert table[list(added)].to_dict("records") == [added] * row_count
    assert table["train_return"].dropna().tolist() == [6]  # resampled to the trained study's point
    (archived,) = (tmp_path / "out/set-aside").glob("*/*")
    assert (archived.name, archived.read_text()) == (name, edited)
    assert str(archived.parent) in capsys.readouterr().err
