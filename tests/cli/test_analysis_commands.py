import pytest
from typer.testing import CliRunner

from qablate.cli.app import app
from qablate.errors import InputError
from tests.analysis.studies import write_scored_study

SCORES = {"[red]A": [5, 6, 7, 8, 9], "B": [0, 1, 2, 1, 0]}


def invoke_cli(*arguments, **env):
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)


@pytest.mark.parametrize(
    ("expect", "exit_code"), [("[red]A > B", 0), ("[red]A < B", 1), ("B > 1", 1)]
)
def test_unsupported_claim_fails_only_with_strict(tmp_path, expect, exit_code):
    write_scored_study(tmp_path, SCORES, expect)
    assert invoke_cli("verify", tmp_path).exit_code == 0
    assert invoke_cli("verify", tmp_path, "--strict").exit_code == exit_code


@pytest.mark.parametrize("is_terminal", ["0", "1"])
def test_verify_escapes_markup_and_control_codes(tmp_path, is_terminal):
    write_scored_study(tmp_path, SCORES, {"expect": "[red]A > B", "text": "It \x1b[2Jwins."})
    output = invoke_cli("verify", tmp_path, TTY_COMPATIBLE=is_terminal).output
    assert "E: [red]A minus B = 6.2 [4.0, 8.4]" in output  # 0.8 * t(df=4) = 2.22
    assert "\x1b[2J" not in output


def test_partial_study_is_reported(tmp_path):
    write_scored_study(tmp_path, SCORES, "B > 1", seeds=6)
    for command in ("verify", "plot"):
        assert "Partial study: 10 of 12 planned runs" in invoke_cli(command, tmp_path).output


def test_report_writes_index_in_parent_directory(tmp_path):
    for name in "abc":
        write_scored_study(tmp_path / name, SCORES, "B > 1")
    invoke_cli("report", tmp_path)
    assert (tmp_path / "index.html").read_text().count("/report.html") == 3


def test_invalid_directory_does_not_stop_the_others(tmp_path):
    for name in "ab":
        write_scored_study(tmp_path / name, SCORES, "B > 1")
    (tmp_path / "a/runs.csv").write_text("")
    with pytest.raises(InputError, match="has no column env"):
        invoke_cli("verify", tmp_path)
    assert (tmp_path / "b/verdicts.csv").exists()


def test_import_maps_columns(tmp_path):
    (tmp_path / "log.csv").write_text("frame,score\n4,1\n8,3\n")
    columns = ["--column", "step=frame", "--column", "eval_return=score", "--step-scale", 0.25]
    invoke_cli("import", tmp_path / "log.csv", "--out", tmp_path / "out", "--env", "E", *columns)
    assert "E,imported,0,done,2,,3,2" in (tmp_path / "out/runs.csv").read_text()
