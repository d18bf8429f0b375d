import json
import shutil

import pytest

import qablate
from qablate.errors import InputError
from qablate.experiments.storage.result_directory import lock_directory
from tests.analysis.data.test_archiving import read_files
from tests.experiments.studies import (
    SCRIPTED_AGENT,
    get_result_mtimes,
    make_stairs_envs,
    read_rows,
    read_tables,
    run_study,
    write_manifest,
)

WITH_PROBE = {
    "probes": ["tests.experiments.toys:SnapshotProbe"],
    "factors": {"env.max_steps": [5, 9]},
}
CLAIM = {"id": "c", "metric": "eval_return", "expect": "every random > 0"}


def test_only_added_seeds_and_arms_are_trained(tmp_path):
    before = get_result_mtimes(directory := run_study(tmp_path))
    run_study(tmp_path, claims=[CLAIM], question="Why?")
    assert get_result_mtimes(directory) == before
    assert "every random > 0" in (directory / "study.yaml").read_text()
    extended = {"seeds": 3, "arms": {"random": {}, "short": {"env": {"max_steps": 5}}}}
    run_study(tmp_path, **extended)
    assert len(get_result_mtimes(directory)) == 6
    assert before.items() <= get_result_mtimes(directory).items()
    assert read_tables(directory) == read_tables(run_study(tmp_path / "fresh", **extended))
    assert not (directory / "set-aside").exists()


def test_rerunning_a_finished_study_changes_no_file(tmp_path):
    before = read_files(directory := run_study(tmp_path))
    run_study(tmp_path)
    assert read_files(directory) == before


@pytest.mark.parametrize(
    "change", [{"seeds": 1}, {"budget": {"steps": 61}}, {"evaluation": {"points": 2}}]
)
def test_displaced_results_are_archived_and_restored_without_training(tmp_path, capsys, change):
    directory = run_study(tmp_path, **WITH_PROBE)
    expected, mtimes = read_tables(directory), get_result_mtimes(directory)
    run_study(tmp_path, **WITH_PROBE, **change)
    (archive,) = directory.glob("set-aside/*")
    assert str(archive) in capsys.readouterr().err
    assert read_tables(archive) == expected
    assert len(qablate.load(archive).runs) == 4
    expected_new = read_tables(run_study(tmp_path / "fresh", **WITH_PROBE, **change))
    assert read_tables(directory) == expected_new
    run_study(tmp_path, **WITH_PROBE)
    assert read_tables(directory) == expected
    assert mtimes.items() <= get_result_mtimes(directory).items()


def test_committed_results_without_work_are_reused(tmp_path):
    directory = run_study(tmp_path, **WITH_PROBE)
    shutil.rmtree(directory / "work")
    committed = read_files(directory)
    run_study(tmp_path, **WITH_PROBE)
    assert committed.items() <= read_files(directory).items()
    run_study(tmp_path, seeds=3, **WITH_PROBE)
    assert len(list(directory.glob("work/runs/*/*/weights.npz"))) == 2
    expected = read_tables(run_study(tmp_path / "fresh", seeds=3, **WITH_PROBE))
    assert read_tables(directory) == expected
    assert not (directory / "set-aside").exists()


@pytest.mark.parametrize(("old", "new"), [(",done,60,", ",done,61,"), (",", ";")])
def test_edited_committed_results_are_archived_and_not_reused(tmp_path, old, new):
    directory = run_study(tmp_path)
    expected = read_tables(directory)
    shutil.rmtree(directory / "work")
    edited = (directory / "runs.csv").read_text().replace(old, new)
    (directory / "runs.csv").write_text(edited)
    run_study(tmp_path)
    assert read_tables(directory) == expected
    assert [path.read_text() for path in directory.glob("set-aside/*/runs.csv")] == [edited]


@pytest.mark.parametrize("name", ["notes.txt", "runs.csv", "study.yaml", "work/thesis.tex"])
def test_a_directory_with_unrelated_files_is_rejected_and_unchanged(tmp_path, name):
    (tmp_path / "out" / name).parent.mkdir(parents=True)
    (tmp_path / "out" / name).write_text("user")
    with pytest.raises(InputError, match="contains files that are not results"):
        run_study(tmp_path)
    assert list(read_files(tmp_path / "out").values()) == [b"user"]


def test_another_study_or_a_newer_format_is_not_overwritten(tmp_path):
    directory = run_study(tmp_path)
    with pytest.raises(InputError, match="contains the study small, expected other"):
        run_study(tmp_path, name="other")
    (directory / "provenance.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="later release"):
        run_study(tmp_path)


def test_a_locked_directory_is_rejected(tmp_path):
    with (
        lock_directory(tmp_path / "out"),
        pytest.raises(InputError, match="another qablate run is using"),
    ):
        run_study(tmp_path)
    assert len(read_rows(run_study(tmp_path))) == 2


def test_a_run_with_a_corrupt_checkpoint_and_result_is_retrained(tmp_path):
    directory = run_study(tmp_path)
    before, (result, _) = read_tables(directory), get_result_mtimes(directory)
    result.write_text("{")
    result.with_name("checkpoint.npz").write_bytes(b"PK\x03\x04 truncated")
    shutil.move(directory / "provenance.json", tmp_path)  # prevents recovery from the CSVs
    assert read_tables(run_study(tmp_path)) == before


def test_special_characters_in_names_round_trip_and_stay_inside_the_directory(
    tmp_path, monkeypatch
):
    names = ["NA", "1", "=x", "a, b", "../../up", "$x$", "模型", '"q"', "'=y"]
    arms = {name: {"fault_step": index} for index, name in enumerate(names)}
    envs = {"/etc/x": make_stairs_envs()["Stairs"]}
    manifest = write_manifest(
        tmp_path, name="../up", envs=envs, arms=arms, agent={"kind": SCRIPTED_AGENT}
    )
    monkeypatch.chdir(tmp_path)
    directory = qablate.run(manifest, workers=0, analyse=False).resolve()
    assert directory.parent == tmp_path / "results" / "local"
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert {path for path in files if directory not in path.parents} == {manifest}
    assert set(qablate.load(directory).runs["arm"]) == set(names)
    assert not any(row["arm"].startswith("=") for row in read_rows(directory))
    before = get_result_mtimes(directory)
    qablate.run(directory / "study.yaml", workers=0, analyse=False)
    assert get_result_mtimes(directory) == before
    assert not (directory / "set-aside").exists()
