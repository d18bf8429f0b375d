import subprocess
import sys

from typer.testing import CliRunner

from qablate.cli.app import app
from tests.experiments.studies import (
    ROOT,
    SCRIPTED_AGENT,
    make_stairs_envs,
    read_rows,
    run_command,
    write_manifest,
)


def run_python(arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_run_writes_figures_and_verdicts_and_play_matches_its_return(tmp_path):
    claims = [{"id": "positive", "metric": "eval_return", "expect": "every random > 0"}]
    manifest = write_manifest(tmp_path, claims=claims, profiles={"big": {"budget": {"steps": 90}}})
    options = ["--profile", "big", "--seeds", "5..7", "--set", "evaluation.points=2"]
    process = run_command("run", manifest, *options, "--workers", 1, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    output_directory = tmp_path / "results" / "local" / "small-big"
    assert [row["step"] for row in read_rows(output_directory, "curves.csv", seed=7)] == [
        "45",
        "90",
    ]
    assert "supported" in process.stdout
    assert list(output_directory.glob("figures/*.pdf"))
    play_result = CliRunner().invoke(app, ["play", str(output_directory), "--seed", "7"])
    assert (
        f"{float(read_rows(output_directory, seed=7)[0]['eval_return']):.6g} over 3 episodes"
        in play_result.stdout
    )


def test_exit_status_is_2_for_invalid_input_and_1_for_failed_run(tmp_path):
    invalid = run_command("run", write_manifest(tmp_path, agent={"kind": "randm"}), cwd=tmp_path)
    assert (invalid.returncode, invalid.stderr.count("\n")) == (2, 1)
    assert "did you mean random?" in invalid.stderr
    manifest = write_manifest(
        tmp_path,
        envs=make_stairs_envs(fault="raise"),
        agent={"kind": SCRIPTED_AGENT, "faulty_seed": 1},
    )
    options = ["--out", tmp_path / "out", "--no-analyse", "--workers", 1]
    failed = run_command(
        "run", manifest, *options, cwd=ROOT
    )  # the agent's module is found from there
    assert failed.returncode == 1
    assert "seed 1: RuntimeError: the stairs gave way" in failed.stderr
    assert "Traceback" in (tmp_path / "out" / "work" / "failures.log").read_text()


def test_script_needs_no_main_guard_and_does_not_import_torch(tmp_path):
    write_manifest(tmp_path)
    (tmp_path / "script.py").write_text(
        "import sys, qablate\n"
        "print('once')\n"
        "qablate.run('manifest.yaml', workers=1, analyse=False)\n"
        "print(sorted({'torch', 'numba'} & set(sys.modules)))\n"
    )
    process = run_python(["script.py"], cwd=tmp_path)
    assert process.stdout == "once\n[]\n", process.stderr
    assert "once" not in process.stderr


def test_cli_startup_does_not_import_large_libraries():
    libraries = "{'torch', 'numba', 'pandas', 'matplotlib', 'scipy', 'pydantic'}"
    process = run_python(
        ["-c", f"import sys, qablate.cli.app; print({libraries} & set(sys.modules))"]
    )
    assert process.stdout == "set()\n"


def test_list_names_the_shipped_studies():
    assert "mpdqn-vs-pdqn" in CliRunner().invoke(app, ["list"]).stdout
