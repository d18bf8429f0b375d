"""Analysis commands archive a user's files before they replace or remove them."""

import pytest

import qablate
from qablate.archive import write_if_changed
from qablate.result_format import DIGEST_LOG_FILE
from tests.analysis.studies import write_scored_study

SCORES = {"A": [5, 6, 7, 8, 9], "B": [0, 1, 2, 1, 0]}
OTHER_SCORES = {"A": [5, 6, 7, 8, 19], "B": [0, 1, 2, 1, 0]}


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_report_archives_user_files_once_and_leaves_unrelated_ones(tmp_path, capsys):
    qablate.report(write_scored_study(tmp_path, SCORES, "A > B"))
    generated = read_files(tmp_path)
    replaced = ["verdicts.csv", "report.html", "tables/scores.tex"]
    replaced += ["figures/scores-eval_return.pdf"]
    removed = ["tables/effects.md"]  # the study has no factors, so it has no such table
    unrelated = ["tables/user.tex", "figures/user.png"]
    for name in [*replaced, *removed, *unrelated]:
        (tmp_path / name).write_text(f"my {name}")
    qablate.report(tmp_path)
    qablate.report(tmp_path)

    (archive,) = tmp_path.glob("set-aside/*")
    assert read_files(archive) == {name: f"my {name}".encode() for name in replaced + removed}
    (notice,) = capsys.readouterr().err.splitlines()
    assert all(text in notice for text in [str(archive), *replaced, *removed])
    assert all((tmp_path / name).read_bytes() == generated[name] for name in replaced)
    assert all((tmp_path / name).read_text() == f"my {name}" for name in unrelated)
    assert not (tmp_path / removed[0]).exists()


def test_generated_files_are_replaced_and_removed_silently(tmp_path, capsys):
    qablate.report(write_scored_study(tmp_path, SCORES | {"B": [0, 1, 2, 1, None]}, "A > B"))
    assert (tmp_path / "tables/diverged.md").exists()
    qablate.report(write_scored_study(tmp_path, OTHER_SCORES, "A > B"))
    assert not (tmp_path / "tables/diverged.md").exists()
    assert not (tmp_path / "set-aside").exists()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", ["verdicts.csv", "verdicts-exploratory.csv"])
def test_verify_without_a_digest_log_replaces_only_a_file_that_differs(tmp_path, capsys, name):
    claims = tmp_path / "study.yaml" if "exploratory" in name else None
    qablate.verify(write_scored_study(tmp_path, SCORES, "A > B"), claims)
    (tmp_path / DIGEST_LOG_FILE).unlink()  # as in a clone, or a directory from release 0.1
    before = read_files(tmp_path)
    qablate.verify(tmp_path, claims)
    assert (read_files(tmp_path), capsys.readouterr().err) == (before, "")
    qablate.verify(write_scored_study(tmp_path, OTHER_SCORES, "A > B"), claims)
    assert [path.read_bytes() for path in tmp_path.glob(f"set-aside/*/{name}")] == [before[name]]


def test_plot_archives_inside_its_own_output_directory(tmp_path):
    study = write_scored_study(tmp_path / "study", SCORES)
    before = read_files(study)
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/scores-eval_return.pdf").write_text("edited")
    qablate.plot(study, out=tmp_path / "paper")
    assert [path.read_text() for path in tmp_path.glob("paper/set-aside/*/*")] == ["edited"]
    assert read_files(study) == before


def test_successive_edits_each_get_an_archive(tmp_path):
    for text in ("first", "second"):
        (tmp_path / "index.html").write_text(text)
        write_if_changed(tmp_path / "index.html", "generated")
    assert {path.read_text() for path in tmp_path.glob("set-aside/*/*")} == {"first", "second"}
