"""`run` keeps or archives whatever a user adds to a result directory."""

import re
import shutil

import pytest

import qablate
from qablate.experiments.storage.result_directory import ResultDirectory
from qablate.result_format import DIGEST_LOG_FILE
from tests.analysis.data.test_archiving import read_files
from tests.experiments.studies import (
    get_result_mtimes,
    read_rows,
    read_tables,
    run_study,
    write_manifest,
)

WITH_PROBE = {"probes": ["tests.experiments.toys:SnapshotProbe"]}
CLAIM = "claims:\n- {id: user, metric: eval_return, expect: every random > 0}\n"
COMMENT = "# Discuss on Monday.\n"
OPTIONS = {"workers": 0, "analyse": False}


def append_text(path, text):
    path.write_text(path.read_text() + text)
    return path.read_bytes()


def add_column(path):
    path.write_text("".join(f"{line},note\n" for line in path.read_text().splitlines()))
    return path.read_bytes()


def read_archived(directory, name):
    return [path.read_bytes() for path in directory.glob(f"set-aside/*/{name}")]


@pytest.mark.parametrize("has_log", [True, False])
def test_a_claim_that_the_manifest_lacks_is_archived(tmp_path, capsys, has_log):
    directory = run_study(tmp_path)
    if not has_log:
        (directory / DIGEST_LOG_FILE).unlink()
    original = (directory / "study.yaml").read_bytes()
    edited = append_text(directory / "study.yaml", CLAIM)
    run_study(tmp_path)
    assert read_archived(directory, "*") == [edited]
    assert (directory / "study.yaml").read_bytes() == original
    assert re.search(r"Archived in .*set-aside.*: study\.yaml", capsys.readouterr().err)


def test_a_comment_is_preserved_until_the_study_changes(tmp_path):
    directory = run_study(tmp_path)
    edited = append_text(directory / "study.yaml", COMMENT)
    run_study(tmp_path)
    assert (directory / "study.yaml").read_bytes() == edited
    assert not (directory / "set-aside").exists()
    run_study(tmp_path, seeds=3)
    assert read_archived(directory, "*") == [edited]


@pytest.mark.parametrize("pattern", ["runs.csv", "curves.csv", "details/*.csv"])
def test_an_added_column_is_archived_and_trains_nothing(tmp_path, capsys, pattern):
    directory = run_study(tmp_path, **WITH_PROBE)
    expected, mtimes = read_tables(directory), get_result_mtimes(directory)
    (directory / "figures").mkdir()
    (directory / "figures/user.png").write_text("user")
    (path,) = directory.glob(pattern)
    edited = add_column(path)
    run_study(tmp_path, **WITH_PROBE)
    assert read_archived(directory, pattern) == [edited]
    assert (read_tables(directory), get_result_mtimes(directory)) == (expected, mtimes)
    assert (directory / "figures/user.png").exists()
    notice = capsys.readouterr().err
    assert f"{path.name} (edited" in notice
    assert "displaces" not in notice


def test_edits_and_exploratory_verdicts_made_during_training_are_archived(tmp_path, monkeypatch):
    directory, write_results, expected = run_study(tmp_path), ResultDirectory.write_results, {}
    (tmp_path / "claims.yaml").write_text(CLAIM)

    def edit_then_write(self, launch):
        if not expected:
            expected["curves.csv"] = add_column(directory / "curves.csv")
            if with_verdicts:
                qablate.verify(directory, tmp_path / "claims.yaml")
                name = "verdicts-exploratory.csv"
                expected[name] = (directory / name).read_bytes()
        write_results(self, launch)

    monkeypatch.setattr(ResultDirectory, "write_results", edit_then_write)
    for seed_count, with_verdicts in [(3, False), (4, True)]:
        run_study(tmp_path, seeds=seed_count)
        assert len(expected) == 1 + with_verdicts
        assert all(
            read_archived(directory, name) == [content] for name, content in expected.items()
        )
        shutil.rmtree(directory / "set-aside")
        expected.clear()


def test_notes_in_provenance_and_verdicts_and_a_hidden_file_survive(tmp_path):
    directory = run_study(tmp_path)
    qablate.verify(directory)
    provenance = (directory / "provenance.json").read_text().replace("{", '{"note": "user",', 1)
    (directory / "provenance.json").write_text(provenance)
    verdicts = add_column(directory / "verdicts.csv")
    (directory / ".draft.tmp").write_text("user")
    run_study(tmp_path, seeds=3)
    assert read_archived(directory, "provenance.json") == [provenance.encode()]
    assert read_archived(directory, "verdicts.csv") == [verdicts]
    assert (directory / ".draft.tmp").exists()


@pytest.mark.parametrize("seed_count", [1, 3])
def test_exploratory_verdicts_are_archived_with_their_runs(tmp_path, seed_count):
    directory = run_study(tmp_path)
    (tmp_path / "claims.yaml").write_text(CLAIM)
    qablate.verify(directory, tmp_path / "claims.yaml")
    expected = (directory / "verdicts-exploratory.csv").read_bytes()
    run_study(tmp_path, question="Does this change any run?")
    assert (directory / "verdicts-exploratory.csv").read_bytes() == expected
    run_study(tmp_path, seeds=seed_count)
    assert not (directory / "verdicts-exploratory.csv").exists()
    (archive,) = directory.glob("set-aside/*")
    assert (archive / "verdicts-exploratory.csv").read_bytes() == expected
    assert list(qablate.load(archive).runs["seed"]) == [0, 1]


def test_dry_run_lists_the_files_that_the_launch_archives(tmp_path, capsys):
    directory = run_study(tmp_path)
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/user.pdf").write_text("user")
    (directory / "figures").symlink_to("../paper")
    (directory / "tables").mkdir()
    (directory / "tables/user.tex").write_text("user")
    before = read_files(directory)
    qablate.run(directory, dry_run=True, **OPTIONS)
    assert "would archive nothing" in capsys.readouterr().out
    qablate.run(directory, dry_run=True, workers=0)
    assert re.search(r"Analysis would archive .*tables/user\.tex", capsys.readouterr().out)

    expected = "displaces 1 finished run; figures/user.pdf, tables/user.tex (edited"
    qablate.run(directory, seeds=1, dry_run=True, **OPTIONS)
    assert expected in capsys.readouterr().out
    assert read_files(directory) == before
    qablate.run(directory, seeds=1, **OPTIONS)
    assert expected in capsys.readouterr().err
    assert read_archived(directory, "*/user.*") == [b"user", b"user"]


def test_a_result_directory_resumes_in_place_in_its_stored_mode(tmp_path, monkeypatch):
    directory = run_study(tmp_path, eager=True)
    mtimes = get_result_mtimes(directory)
    study_path = directory / "study.yaml"
    study_path.write_text(study_path.read_text().replace("0..1", "0..2"))
    edited = append_text(study_path, COMMENT + CLAIM)
    monkeypatch.chdir(tmp_path)
    assert qablate.run("out", **OPTIONS).resolve() == directory
    assert [row["seed"] for row in read_rows(directory)] == ["0", "1", "2"]
    assert mtimes.items() <= get_result_mtimes(directory).items()
    assert study_path.read_bytes() == edited
    assert not (directory / "set-aside").exists()
    assert not (tmp_path / "results").exists()


def test_a_directory_with_only_a_manifest_is_not_resumed(tmp_path, monkeypatch):
    write_manifest(tmp_path / "project").rename(tmp_path / "project/study.yaml")
    monkeypatch.chdir(tmp_path)
    assert qablate.run("project", **OPTIONS).as_posix() == "results/local/small"
    assert list(read_files(tmp_path / "project")) == ["study.yaml"]
